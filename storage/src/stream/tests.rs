use super::*;
use crate::Random;

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

fn contents<'a>(records: impl Iterator<Item = Record<'a>>) -> Vec<(Id, Pairs)> {
    let owned = |record: Record| record.fields().map(|(n, v)| (n.to_vec(), v.to_vec())).collect();
    records.map(|record| (record.id, owned(record))).collect()
}

fn restored(stream: &Stream) -> Stream {
    let mut copy = Stream::default();
    for (index, record) in stream.nodes().flat_map(|node| node.records().enumerate()) {
        let fields: Vec<_> = record.fields().collect();
        assert!(copy.restore_record(
            index == 0,
            record.id,
            record.is_deleted(),
            fields.into_iter()
        ));
    }
    assert!(copy.restore_counters(stream.counters()));
    copy
}

#[test]
fn entries_agree_with_a_map_and_clones_stay_put() {
    let mut random = Random::with_seed(1);
    let limits = NodeLimits { bytes: 400, entries: 5 };
    let (mut stream, mut model) = (Stream::default(), BTreeMap::<Id, Pairs>::new());
    for _ in 0..3000 {
        let (clone, before) = (stream.clone(), Vec::from_iter(model.clone()));
        let last = stream.counters().last_id;
        let mut near = || Id::new(last.millis.saturating_sub(random.u64(..40)), random.u64(..2));
        let (id, other) = (near(), near());
        let trim = |threshold| Trim {
            threshold,
            approximate: false,
            limit: 0,
            references: References::Keep,
        };
        match random.u8(..40) {
            0 => {
                model.retain(|key, _| *key >= id);
                stream.trim(trim(Threshold::MinId(id)));
            }
            1 => {
                model = model.into_iter().rev().take(12).collect();
                stream.trim(trim(Threshold::MaxLength(12)));
            }
            2 => stream = restored(&stream),
            3..6 => {
                let valid = model.keys().all(|key| *key <= id);
                let counters = Counters { last_id: id, ..stream.counters() };
                assert_eq!(stream.restore_counters(counters), valid);
            }
            6..22 => assert_eq!(stream.delete(id), model.remove(&id).is_some()),
            _ => {
                let id = Id::new(last.millis + 1, random.u64(..2));
                let pairs: Pairs = (0..random.u8(1..3))
                    .map(|_| (vec![random.u8(..2)], vec![b'7'; random.usize(..140)]))
                    .collect();
                stream.append(id, pairs.iter().map(|(n, v)| (&n[..], &v[..])), limits);
                model.insert(id, pairs);
            }
        }
        assert_eq!(contents(clone.entries()), before);
        assert_eq!(stream.len(), model.len() as u64);
        assert_eq!(stream.first_id(), model.keys().next().copied().unwrap_or_default());
        let within = model.clone().into_iter().filter(|entry| (id..=other).contains(&entry.0));
        assert_eq!(contents(stream.range(id, other).rev()), Vec::from_iter(within.rev()));
    }
}

#[test]
fn pending_entries_agree_with_a_list() {
    let mut random = Random::with_seed(2);
    let mut group = Group::default();
    // In order of delivery: the entry, its owner and the time.
    let mut model: Vec<(Id, Option<u8>, i64)> = Vec::new();
    for _ in 0..3000 {
        let (id, name, at) = (Id::new(random.u64(..60), 0), random.u8(..3), random.i64(..9).max(0));
        let was_pending = model.iter().any(|item| item.0 == id);
        group.add_consumer(&[name], 0, -1);
        match random.u8(..40) {
            0 => {
                let count = model.extract_if(.., |item| item.1 == Some(name)).count();
                assert_eq!(group.remove_consumer(&[name]), Some(count));
            }
            action => {
                model.retain(|item| item.0 != id);
                if action < 12 {
                    assert_eq!(group.acknowledge(id), was_pending);
                } else if action < 16 {
                    group.release(id, 1);
                    model.push((id, None, -1));
                } else {
                    assert!(group.deliver(id, &[name], at, 1));
                    model.push((id, Some(name), at));
                }
            }
        }
        let mut sorted = model.clone();
        sorted.sort_by_key(|item| item.2);
        assert!(group.delivered_by(at).eq(sorted.iter().filter(|i| i.2 <= at).map(|i| i.0)));
        sorted.sort();
        sorted.retain(|item| item.0 >= id);
        let owners = group.pending_from(id).map(|(id, p)| (id, p.owner().map(|name| name[0])));
        assert!(owners.eq(sorted.iter().map(|item| (item.0, item.1))));
        for (name, consumer) in group.consumers() {
            let own = sorted.iter().filter(|item| item.1 == Some(name[0]));
            assert!(consumer.pending_from(id).eq(own.map(|item| item.0)));
        }
    }
}

#[test]
fn producers_forget_by_count_and_by_age() {
    let mut producers = Producers::default();
    assert!(!producers.configure(0, 2) && producers.configure(1, 2));
    for message in 0..3 {
        producers.record(b"p", &[message], Id::new(5000 + u64::from(message), 0));
    }
    assert_eq!(producers.find(b"p", &[0], 5002), None);
    assert_eq!(producers.find(b"p", &[1], 6000), Some(Id::new(5001, 0)));
    assert_eq!(producers.find(b"p", &[1], 6001), None);
    assert_eq!(producers.tracked(6001), (1, 1));
    producers.expire(7000);
    assert_eq!(producers.iter().len(), 0);
}

#[test]
fn records_out_of_order_are_not_restored() {
    let mut stream = Stream::default();
    let mut restore = |millis| {
        stream.restore_record(true, Id::new(millis, 0), false, [(&b"a"[..], &b"b"[..])].into_iter())
    };
    assert_eq!([0, 2, 2, 1, 3].map(&mut restore), [false, true, false, false, true]);
}

#[test]
fn content_ids_are_those_in_a_dump_from_redis() {
    let id = |fields: &[(&[u8], &[u8])]| u128::from_be_bytes(content_id(fields.iter().copied()));
    assert_eq!(id(&[(b"abc", b"defg")]), 0x28dc9d911337f159acb9d6bcf4bf318b);
    assert_eq!(id(&[(b"x", b"y")]), 0x4476fbf34cef8a2f598f5083bef85236);
    assert_eq!(id(&[(b"", b"")]), 0x1a9f7ebbaea1d61d30b6b8daa3e38da7);
    assert_eq!(id(&[(b"ab", b"cdefg")]), 0xe73f8623892531a1a3974fa12c0e6a10);
    assert_eq!(id(&[(b"x", b"y"), (b"abc", b"defg")]), 0xac9942005fd96588f549493fc100fdad);
}

#[test]
fn the_largest_counts_that_can_be_loaded_wrap() {
    let mut stream = Stream::default();
    assert!(stream.restore_counters(Counters { entries_added: u64::MAX, ..stream.counters() }));
    let (first, second) = (Id::new(1, 0), Id::new(2, 0));
    for id in [first, second] {
        stream.append(id, [(&b"field"[..], &b"value"[..])].into_iter(), Default::default());
    }
    assert_eq!(stream.read_after(Id::ZERO, None, first), Some(0));
    assert_eq!(stream.read_after(first, Some(u64::MAX), second), Some(0));
}
