//! A primary and a replica, wired together in memory, with a clock that the test moves.

mod sharing;

use crate::resp::{UNLIMITED, command};
use crate::*;
use ostraca_buffers::Part;
use ostraca_config::{Config, OutputLimit};
use ostraca_persistence::rdb::Target;
use ostraca_protocol::{Args, Parsed, parse};
use ostraca_runtime::Instant;
use std::time::Duration;

const ID: u64 = 7;
const RDB: &[u8] = b"REDIS0009 and the data";

struct Socket;

impl Connection for Socket {
    type Handle = u64;

    fn handle(&self) -> u64 {
        ID
    }

    fn id(&self) -> u64 {
        ID
    }

    fn address(&self) -> &str {
        "127.0.0.1:50000"
    }

    fn bytes_received(&self) -> u64 {
        0
    }
}

impl Transmit<u64> for Vec<u8> {
    fn transmit(&mut self, _: u64, bytes: Part<'_>) {
        self.extend_from_slice(&bytes.contiguous());
    }
}

fn words(request: &[u8]) -> Vec<String> {
    let mut spans = Vec::new();
    assert!(matches!(parse(request, 0, UNLIMITED, &mut spans), Ok(Parsed::Array { .. })));
    Args::new(request, &spans).iter().map(|word| String::from_utf8_lossy(word).into()).collect()
}

fn encode(text: &str) -> Vec<u8> {
    command(&text.split(' ').collect::<Vec<_>>())
}

fn resolve_set(args: Args<'_>) -> Option<()> {
    (&args[0] == b"SET").then_some(())
}

struct Pair {
    config: Config,
    limit: OutputLimit,
    now: Instant,
    primary: Primary<Socket>,
    conf: ReplicaConf,
    /// The bytes on their way to the replica.
    wire: Vec<u8>,
    /// The replica's own backlog, which it would pass on from.
    replica: Primary<Socket>,
    splitter: Splitter<()>,
    acks: Acks,
}

impl Pair {
    fn new() -> Self {
        let now = Instant::now();
        let mut config = Config::default();
        config.repl_diskless_sync_delay = 0;
        let mut pair = Self {
            config,
            limit: OutputLimit::default(),
            now,
            primary: Primary::default(),
            conf: ReplicaConf {
                takes_end_mark: true,
                takes_new_replid: true,
                is_ostraca: true,
                ..ReplicaConf::default()
            },
            wire: Vec::new(),
            replica: Primary::default(),
            splitter: Splitter::new(0),
            acks: Acks::new(now),
        };
        pair.pass(0);
        pair
    }

    fn online() -> Self {
        let mut pair = Self::new();
        let backlog = pair.begin_full_sync();
        pair.finish_full_sync(backlog, &SnapshotEnd::random_mark());
        pair.acknowledge(None);
        pair.pass(0);
        pair
    }

    /// Puts the primary's bytes on the wire, and returns its other actions.
    fn actions(&mut self) -> Vec<Action<u64>> {
        let mut others = Vec::new();
        while let Some(action) = self.primary.poll_action() {
            match action {
                Action::Send(_, bytes) => self.wire.extend(&*bytes.whole().contiguous()),
                other => others.push(other),
            }
        }
        others
    }

    fn pass(&mut self, seconds: u64) -> Vec<Action<u64>> {
        self.now = self.now + Duration::from_secs(seconds);
        self.primary.cron(&self.config, self.limit, self.now);
        self.actions()
    }

    /// Commits one request.
    fn write(&mut self, database: u32, commands: &[&str]) {
        for text in commands {
            self.primary.push(1, database, encode(text)[..].into());
        }
        self.primary.flush(&mut self.wire);
    }

    /// Gives a state machine the wire a byte at a time, until it has an answer.
    fn feed<T>(&mut self, mut receive: impl FnMut(&mut &[u8]) -> Option<T>) -> Option<T> {
        while !self.wire.is_empty() {
            if let Some(answer) = receive(&mut &[self.wire.remove(0)][..]) {
                return Some(answer);
            }
        }
        None
    }

    /// Runs the handshake until the primary has PSYNC.
    fn connect(&mut self) -> Handshake {
        self.primary.forget_closed(|_| false);
        self.wire.clear();
        let mut handshake = Handshake::new(&self.config, self.replica.backlog(), false);
        loop {
            let request = words(&handshake.poll_transmit().unwrap());
            assert_eq!(handshake.poll_transmit(), None, "one request at a time");
            if request[0] == "PSYNC" {
                let replid = request[1].clone().into();
                let psync =
                    Some(Psync { replid, offset: request[2].parse().unwrap(), filtered: None });
                let conf = self.conf.clone();
                self.primary.attach(Socket, conf, psync, &self.config, self.now, &mut self.wire);
                return handshake;
            }
            assert_eq!(handshake.receive(&mut &b"+OK\r\n"[..]), Ok(None));
        }
    }

    fn psync_reply(&mut self, mut handshake: Handshake) -> Option<PsyncReply> {
        self.feed(|input| handshake.receive(input).unwrap())
    }

    /// Returns the backlog that the replica will have after the snapshot.
    fn begin_full_sync(&mut self) -> Backlog {
        let handshake = self.connect();
        assert_eq!(self.actions(), [Action::StartFullSync]);
        let target = self.primary.choose_full_sync(false).unwrap();
        self.primary.begin_feeding();
        self.wire.extend(KEEPALIVE);
        for (_, reply) in self.primary.begin_full_sync(target, self.now) {
            self.wire.extend(reply);
        }
        let Some(PsyncReply::FullResync { replid, offset }) = self.psync_reply(handshake) else {
            panic!("a full sync was due");
        };
        Backlog::starting_at(replid, offset as u64, 0)
    }

    fn finish_full_sync(&mut self, backlog: Backlog, end: &SnapshotEnd) {
        self.wire.extend([&end.header(), RDB, &end.trailer()].concat());
        self.primary.finish_full_sync(ID, RDB.len() as u64, end, self.now);
        self.actions();
        let mut header = SnapshotHeader::default();
        let mut body = self.feed(|input| header.receive(input).unwrap()).unwrap();
        let mut received = Vec::new();
        while body.room(7) > 0 {
            let piece: Vec<_> = self.wire.drain(..body.room(7).min(self.wire.len())).collect();
            assert!(!piece.is_empty(), "the end was missed");
            body.receive(&piece);
            received.extend(piece);
        }
        assert_eq!(received, [RDB, &end.trailer()].concat());
        self.replica.replace_backlog(backlog);
    }

    /// Applies the wire in reads of `size` bytes. Returns each batch's writes, as `database:key`.
    fn apply(&mut self, size: usize) -> Vec<String> {
        let mut batches = Vec::new();
        for piece in std::mem::take(&mut self.wire).chunks(size) {
            self.splitter.buffer().unwrap()[..piece.len()].copy_from_slice(piece);
            self.splitter.advance(piece.len());
            let Some(batch) = self.splitter.next_batch(16, resolve_set).unwrap() else { continue };
            self.replica.relay(batch.bytes[..].into(), batch.database, &mut Vec::new());
            let writes = batch.commands.iter().map(|write| {
                let args = Args::new(&batch.bytes, &batch.spans[write.spans.clone()]);
                format!("{}:{}", write.database, args[1].escape_ascii())
            });
            if !batch.commands.is_empty() {
                batches.push(writes.collect::<Vec<_>>().join(" "));
            }
        }
        batches
    }

    /// Delivers an ACK if one is due. `aof` is the replica's position, and how far it is synced.
    fn acknowledge(&mut self, aof: Option<(u64, u64)>) -> bool {
        if self.splitter.take_ack_request() {
            self.acks.request();
        }
        let offset = self.replica.backlog().offset();
        let is_durable = |position| aof.is_some_and(|(_, synced)| synced >= position);
        let ack = self.acks.poll_transmit(self.now, offset, aof.map(|it| it.0), is_durable);
        let Some(ack) = ack.as_deref().map(words) else { return false };
        let durable = ack.get(4).map(|offset| offset.parse().unwrap());
        self.primary.acknowledge(ID, ack[2].parse().unwrap(), durable, self.now);
        self.actions();
        true
    }

    fn assert_same_offset(&self) {
        assert_eq!(self.replica.backlog().offset(), self.primary.backlog().offset());
    }
}

#[test]
fn writes_during_a_full_sync_follow_its_snapshot() {
    for end in [SnapshotEnd::random_mark(), SnapshotEnd::Length(RDB.len() as u64)] {
        let mut pair = Pair::new();
        pair.write(0, &["SET before 1"]);
        let backlog = pair.begin_full_sync();
        pair.write(3, &["SET during 1"]);
        assert_eq!(pair.wire, b"");
        pair.finish_full_sync(backlog, &end);
        assert_eq!(pair.wire.is_empty(), matches!(end, SnapshotEnd::Mark(_)));
        pair.acknowledge(None);
        pair.write(0, &["SET after 1"]);
        assert_eq!(pair.apply(1), ["3:during", "0:after"]);
        assert_eq!(pair.replica.backlog().replid(), pair.primary.backlog().replid());
        pair.assert_same_offset();
    }
}

#[test]
fn no_size_of_read_splits_a_transaction() {
    for size in 1..200 {
        let mut pair = Pair::online();
        pair.write(0, &["SET a 1"]);
        pair.write(2, &["SET b 1", "SET c 1", "SET d 1"]);
        pair.write(0, &["SET e 1"]);
        let batches = pair.apply(size);
        assert_eq!(batches.join(" "), "0:a 2:b 2:c 2:d 0:e");
        assert!(batches.iter().any(|batch| batch.contains("2:b 2:c 2:d")), "{size}: {batches:?}");
        pair.assert_same_offset();
    }
}

#[test]
fn a_replica_resumes_from_the_backlog_also_after_a_promotion() {
    let mut pair = Pair::online();
    pair.write(0, &["SET seen 1"]);
    pair.apply(64);
    pair.write(0, &["SET lost 1"]);
    pair.primary.promote();
    assert_eq!(pair.actions(), [Action::Disconnect(ID)]);
    let handshake = pair.connect();
    let replid = pair.primary.backlog().replid().to_owned();
    assert_ne!(replid, pair.replica.backlog().replid());
    assert_eq!(pair.psync_reply(handshake), Some(PsyncReply::Continue { replid }));
    assert_eq!(pair.apply(64), ["0:lost"]);
    pair.assert_same_offset();
}

#[test]
fn a_replica_behind_the_backlog_gets_a_full_sync() {
    let mut pair = Pair::online();
    pair.write(0, &[&format!("SET large {}", "x".repeat(pair.config.repl_backlog_size))]);
    assert_eq!(pair.begin_full_sync().offset(), pair.primary.backlog().offset());
    assert_eq!(pair.primary.counts.refused_partial_syncs, 1);
}

#[test]
fn acks_come_on_request_and_when_the_aof_is_synced() {
    let mut pair = Pair::online();
    pair.write(0, &["SET a 1"]);
    pair.apply(64);
    assert!(!pair.acknowledge(Some((1, 0))));
    assert_eq!(pair.primary.replicas_with_every_write(None), 0);
    pair.primary.request_acks(&mut pair.wire);
    pair.apply(64);
    assert!(pair.acknowledge(Some((1, 0))));
    assert_eq!(pair.primary.replicas_with_every_write(None), 1);
    assert_eq!(pair.primary.replicas_with_every_write_durable(None), 0);
    assert!(pair.acknowledge(Some((1, 1))));
    assert_eq!(pair.primary.replicas_with_every_write_durable(None), 1);
}

#[test]
fn a_full_sync_waits_for_its_delay_and_is_asked_for_once() {
    let mut pair = Pair::new();
    pair.config.repl_diskless_sync_delay = 5;
    pair.connect();
    assert_eq!(pair.pass(4), []);
    assert_eq!(pair.wire, KEEPALIVE);
    assert_eq!(pair.pass(1), [Action::StartFullSync]);
    assert_eq!(pair.pass(1), []);
}

#[test]
fn a_silent_replica_is_dropped_and_later_the_backlog() {
    let mut pair = Pair::online();
    assert_eq!(pair.primary.healthy_replicas(), 1);
    assert_eq!(pair.pass(60), [Action::HealthChanged, Action::Ping]);
    assert_eq!(pair.primary.healthy_replicas(), 0);
    assert_eq!(pair.pass(1), [Action::Disconnect(ID)]);
    assert_eq!(pair.pass(3599), []);
    assert_eq!(pair.pass(1), [Action::DropBacklog]);
}

#[test]
fn the_stream_behind_a_snapshot_has_limits() {
    let hard = OutputLimit { hard: 40, ..OutputLimit::default() };
    let soft = OutputLimit { hard: 0, soft: 40, soft_seconds: 2 };
    for (limit, seconds) in [(hard, 0), (soft, 3)] {
        let mut pair = Pair::new();
        pair.limit = limit;
        pair.begin_full_sync();
        pair.write(0, &["SET a 1"]);
        for _ in 0..seconds {
            assert_eq!(pair.pass(1), []);
        }
        assert_eq!(pair.pass(1), [Action::Disconnect(ID)]);
    }
}

#[test]
fn a_stock_replica_keeps_its_offset_or_loses_its_link() {
    let mut pair = Pair::new();
    pair.conf.is_ostraca = false;
    let backlog = pair.begin_full_sync();
    assert_eq!(pair.primary.replicas()[0].target, Target::RedisFrom((6, 2)));
    pair.finish_full_sync(backlog, &SnapshotEnd::Length(RDB.len() as u64));
    pair.write(0, &["BF.ADD filter item", "SET a 1"]);
    assert_eq!(pair.apply(64), ["0:a"]);
    pair.assert_same_offset();
    pair.write(0, &["DELEX a"]);
    assert_eq!(pair.actions(), [Action::Disconnect(ID)]);
    assert_eq!(pair.wire, b"");
    let reason = pair.primary.last_unfit().unwrap();
    assert!(reason.contains("needs DELEX, which Redis 6.2 or later lacks"), "{reason}");
}

#[test]
fn a_stock_replica_far_behind_gets_the_same_from_a_filter_that_ran_ahead() {
    let resume = |filters_ahead: bool| {
        let mut pair = Pair::online();
        pair.primary.forget_closed(|_| false);
        pair.conf.is_ostraca = false;
        let replid = pair.primary.backlog().replid().into();
        let mut psync = Psync { replid, offset: 1, filtered: None };
        pair.write(0, &["CACHE.SET early value"]);
        assert!(pair.primary.missed(&pair.conf, &psync, &pair.config).is_none());
        pair.write(0, &[&format!("SET key {}", "v".repeat(300_000))]);
        let missed = pair.primary.missed(&pair.conf, &psync, &pair.config).unwrap();
        pair.write(0, &["CACHE.SET meanwhile value"]);
        psync.filtered = filters_ahead.then(|| missed.filter());
        let (Pair { mut primary, conf, config, now, .. }, mut wire) = (pair, Vec::new());
        primary.attach(Socket, conf, Some(psync), &config, now, &mut wire);
        String::from_utf8(wire).unwrap().split_once("\r\n").unwrap().1.to_owned()
    };
    let stream = resume(true);
    assert!(stream.len() > 300_000 && !stream.contains("CACHE.SET") && stream == resume(false));
}

#[test]
fn the_handshake_fails_on_auth_and_psync_but_not_on_replconf() {
    let run = |config: &Config, reply: &[u8]| {
        let mut handshake = Handshake::new(config, &Backlog::default(), false);
        loop {
            let request = words(&handshake.poll_transmit().unwrap());
            if let Err(error) = handshake.receive(&mut &*reply) {
                return (request.join(" "), error);
            }
        }
    };
    let mut config = Config::default();
    let psync = |reply: &str| ("PSYNC ? -1".into(), LinkError::Psync(reply.into()));
    assert_eq!(run(&config, b"-ERR no\r\n"), psync("-ERR no"));
    assert_eq!(run(&config, b"+CONTINUE\r\n"), psync("+CONTINUE"));
    assert_eq!(run(&config, &[b'x'; 5000]).1, LinkError::LongLine);
    config.masterauth = Some(b"secret".into());
    assert_eq!(run(&config, b"-NO\r\n"), ("AUTH secret".into(), LinkError::Auth("-NO".into())));
}

#[test]
fn a_stream_that_cannot_be_followed_is_an_error() {
    let error_of = |stream: &[u8]| {
        let mut splitter = Splitter::new(0);
        splitter.buffer().unwrap()[..stream.len()].copy_from_slice(stream);
        splitter.advance(stream.len());
        splitter.next_batch(16, resolve_set).err()
    };
    assert_eq!(error_of(b"SET a 1\r\n"), Some(LinkError::Inline));
    assert!(matches!(error_of(&encode("SELECT 16")), Some(LinkError::Database(_))));
    assert!(matches!(error_of(b"*x\r\n"), Some(LinkError::Protocol(_))));
}
