//! The stream is kept once, and large values are never copied.

use super::*;
use ostraca_buffers::{Blob, Chain, Queue, Slice};
use std::sync::Arc;

/// The output of connections that take nothing, in the order in which they are sent to.
struct Stalled {
    queues: Vec<Queue>,
    pushes: usize,
}

impl Transmit<u64> for Stalled {
    fn transmit(&mut self, _: u64, bytes: Part<'_>) {
        let index = self.pushes % self.queues.len();
        self.queues[index].push(bytes);
        self.pushes += 1;
    }
}

/// Two ostraca replicas and a stock one.
fn three_replicas() -> (Pair, Stalled) {
    let mut pair = Pair::new();
    pair.primary.begin_feeding();
    for is_ostraca in [true, true, false] {
        let conf = ReplicaConf { is_ostraca, ..pair.conf.clone() };
        let psync = Some(Psync {
            replid: pair.primary.backlog().replid().into(),
            offset: 1,
            filtered: None,
        });
        pair.primary.attach(Socket, conf, psync, &pair.config, pair.now, &mut Vec::new());
    }
    (pair, Stalled { queues: (0..3).map(|_| Queue::default()).collect(), pushes: 0 })
}

/// A command with its long words by reference, and the request that they lie in.
fn large(words: &[&[u8]]) -> (Chain, Arc<Blob>) {
    let request = Arc::new(Blob::from(command(words)));
    let (mut chain, mut spans) = (Chain::default(), Vec::new());
    parse(request.whole(), 0, UNLIMITED, &mut spans).unwrap();
    let words = Args::new(request.whole(), &spans).iter();
    ostraca_protocol::encode_shared_command(&mut chain, words, |word| Slice::of(&request, word));
    (chain, request)
}

fn addresses(queue: &mut Queue) -> Vec<*const u8> {
    queue.tail().whole().runs().filter_map(|(_, slice)| Some(slice?.as_ptr())).collect()
}

#[test]
fn stalled_replicas_share_the_blocks_of_small_writes() {
    let (mut pair, mut out) = three_replicas();
    let mut expected = encode("SELECT 0");
    for number in 0..10_000 {
        let write = encode(&format!("SET key {number}"));
        pair.primary.push(1, 0, write[..].into());
        pair.primary.flush(&mut out);
        expected.extend(write);
    }
    let blocks = addresses(&mut out.queues[0]);
    assert!((5..16).contains(&blocks.len()), "{} blocks", blocks.len());
    for queue in &mut out.queues {
        assert_eq!(addresses(queue), blocks);
        assert!(queue.tail().mark() <= blocks.len(), "at most a byte of each block is copied");
        assert!(queue.tail().whole().contiguous() == expected);
    }
}

#[test]
fn a_huge_value_is_shared_and_goes_once_the_replicas_have_it() {
    let (mut pair, mut out) = three_replicas();
    let (write, request) = large(&[b"SET", b"key", &vec![b'v'; 3 << 20], b"PXAT", b"1"]);
    pair.primary.push(1, 0, write.whole());
    pair.primary.push(1, 0, encode("DEL other")[..].into());
    pair.primary.flush(&mut out);
    let value = write.whole().runs().find_map(|(_, slice)| slice).unwrap().as_ptr();
    let around = ["MULTI", "SELECT 0", "DEL other", "EXEC"].map(encode);
    let expected = [&around[0], &around[1], request.whole(), &around[2], &around[3]].concat();
    for queue in &mut out.queues {
        assert!(addresses(queue).contains(&value));
        assert!(queue.tail().whole().contiguous() == expected);
    }
    drop((write, out));
    assert_eq!(Arc::strong_count(&request), 1);
}

#[test]
fn the_filter_edits_commands_that_span_segments_live_and_on_a_resync() {
    let mut pair = Pair::new();
    pair.conf.is_ostraca = false;
    let backlog = pair.begin_full_sync();
    pair.finish_full_sync(backlog, &SnapshotEnd::Length(RDB.len() as u64));
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..3000 {
        let value = vec![b'v'; if number % 300 == 0 { 20_000 } else { random.usize(..200) }];
        let name: &[u8] = if random.bool() { b"SET" } else { b"BF.ADD" };
        pair.primary.push(number, 0, large(&[name, b"key", &value]).0.whole());
        if random.u8(..8) == 0 {
            pair.primary.flush(&mut pair.wire);
        }
    }
    pair.primary.flush(&mut pair.wire);
    let live = pair.wire.clone();
    let count = |bytes: &[u8], name: &[u8]| bytes.windows(3).filter(|it| *it == name).count();
    let unfiltered = pair.primary.backlog().stream().read(0..pair.primary.backlog().offset());
    assert_eq!((live.len(), count(&live, b"BF.")), (unfiltered.len(), 0));
    assert_eq!(count(&live, b"SET"), count(&unfiltered, b"SET"));
    let handshake = pair.connect();
    assert!(matches!(pair.psync_reply(handshake), Some(PsyncReply::Continue { .. })));
    assert!(pair.wire == live);
}

#[test]
fn a_replica_reads_a_large_command_into_the_buffer_of_its_batch() {
    for (size, options) in [(300_000, ""), (5 << 20, ""), (5 << 20, " PXAT 1")] {
        let write = encode(&format!("SET key {}{options}", "v".repeat(size)));
        let stream = [encode("SET a 1"), write.clone(), encode("SET b 1").repeat(9000)].concat();
        let (mut splitter, mut rest, mut batches) = (Splitter::new(0), &stream[..], Vec::new());
        while !rest.is_empty() {
            let room = splitter.buffer().unwrap();
            let read_into = room.as_ptr();
            let count = std::io::Read::read(&mut rest, room).unwrap();
            splitter.advance(count);
            let Some(batch) = splitter.next_batch(16, resolve_set).unwrap() else { continue };
            if batch.bytes.len() > size {
                assert!(batch.bytes.as_ptr_range().contains(&read_into));
                assert!(batch.bytes.capacity() <= write.len() + 256);
            }
            batches.push(batch.bytes);
        }
        assert!(batches.concat() == stream);
    }
}
