use super::*;
use crate::{Random, hash};
use std::collections::{HashMap, HashSet};

type Model = HashMap<Vec<u8>, (Vec<u8>, Meta)>;

fn key(number: usize) -> Vec<u8> {
    // A few keys pass the limits of the one-byte length and of the slab.
    let width = [0, 254, 255, 2000].get(number % 500).copied().unwrap_or(0);
    format!("{number:0width$}").into_bytes()
}

fn position(table: &Table, key: &[u8]) -> Option<SlotId> {
    table.find(hash(key), key).map(|(position, _)| position)
}

fn put(table: &mut Table, key: &[u8], value: &[u8], meta: Meta) {
    match position(table, key) {
        Some(position) => drop(table.replace(position, Content::String(value), &meta)),
        None => drop(table.insert(hash(key), key, Content::String(value), &meta)),
    }
}

fn remove(table: &mut Table, key: &[u8]) {
    position(table, key).map(|position| table.remove(position));
}

fn filled(count: usize) -> Table {
    let mut table = Table::default();
    for number in 0..count {
        put(&mut table, &key(number), b"old", Meta::default());
    }
    table
}

fn assert_same(table: &Table, model: &Model) {
    assert_eq!(table.len(), model.len());
    assert_eq!(table.iter().count(), model.len());
    let volatile = model.values().filter(|(_, meta)| meta.deadline.is_some());
    assert_eq!(table.volatile_len(), volatile.count());
    for (key, (value, meta)) in model {
        let (_, entry) = table.find(hash(key), key).expect("a key of the model");
        assert_eq!((entry.string(), entry.meta()), (Some(value.as_slice()), *meta));
    }
}

#[test]
fn behaves_like_a_map_while_it_grows_shrinks_expires_and_compacts() {
    let random = &mut Random::with_seed(1);
    let (mut table, mut model) = (Table::default(), Model::new());
    for (now, removals) in (0..).step_by(100).zip([5, 5, 90, 99, 20, 100, 100, 5]) {
        for _ in 0..30_000 {
            let key = key(random.usize(..12_000));
            let meta = Meta {
                deadline: random.bool().then(|| now + random.i64(0..400)),
                extension: (random.u8(..8) == 0).then(|| Extension {
                    flags: random.u32(..),
                    version: random.u64(..),
                    fresh_until: -now,
                }),
                usage: random.u32(..1 << 24),
            };
            let length =
                if random.u8(..50) == 0 { random.usize(1000..1050) } else { random.usize(..70) };
            match (position(&table, &key), random.u8(..3)) {
                _ if random.u8(..100) < removals => {
                    remove(&mut table, &key);
                    model.remove(&key);
                }
                (Some(position), 0) => {
                    table.set_meta(position, &meta);
                    model.get_mut(&key).unwrap().1 = meta;
                }
                (Some(position), 1) => {
                    let value = &mut model.get_mut(&key).unwrap().0;
                    value.resize(value.len().max(length + 1), 0);
                    value[length] = 7;
                    table.edit_string(position, length + 1).unwrap()[length] = 7;
                }
                _ => {
                    let value = vec![random.u8(..); length];
                    put(&mut table, &key, &value, meta);
                    model.insert(key, (value, meta));
                }
            }
        }
        assert_same(&table, &model);
        while table.earliest_deadline() < now + 100 {
            let mut due = Vec::new();
            table.report_due(now + 100, 500, |key| due.push(key.to_vec()));
            for key in due.iter() {
                remove(&mut table, key);
            }
        }
        model.retain(|_, (_, meta)| meta.deadline.is_none_or(|deadline| deadline >= now + 100));
        while table.compact() {}
        assert_same(&table, &model);
    }
}

#[test]
fn a_scan_sees_every_lasting_key_across_growth_and_shrinking() {
    let mut table = filled(2000);
    let (mut seen, mut cursor) = (HashSet::new(), 0);
    for step in 0.. {
        cursor = table.scan(cursor, |entry| _ = seen.insert(entry.key().to_vec()));
        if cursor == 0 {
            break;
        }
        for number in (2000..20_000).filter(|_| step % 100 == 0) {
            match step % 200 {
                0 => put(&mut table, &key(number), b"", Meta::default()),
                _ => remove(&mut table, &key(number)),
            }
        }
    }
    assert!((0..2000).all(|number| seen.contains(&key(number))));
}

#[test]
fn a_snapshot_takes_each_old_entry_once_despite_writes() {
    let random = &mut Random::with_seed(2);
    let mut table = filled(10_000);
    table.begin_snapshot();
    let (mut saved, mut cursor) = (Vec::new(), 0);
    let mut save =
        |entry: Entry<'_>| saved.push((entry.key().to_vec(), entry.string().unwrap().to_vec()));
    loop {
        cursor = table.scan_unsaved(cursor, &mut save);
        if cursor == 0 {
            break;
        }
        for _ in 0..200 {
            let key = key(random.usize(..30_000));
            position(&table, &key).and_then(|position| table.take_unsaved(position)).map(&mut save);
            if random.bool() {
                remove(&mut table, &key)
            } else {
                put(&mut table, &key, b"new", Meta::default())
            }
        }
    }
    saved.sort();
    let mut expected: Vec<_> = (0..10_000).map(|number| (key(number), b"old".to_vec())).collect();
    expected.sort();
    assert_eq!(saved, expected);
}

#[test]
fn memory_follows_the_keys_down() {
    let mut table = filled(60_000);
    let full_index = table.index_bytes();
    for number in (0..60_000).filter(|number| number % 20 != 7) {
        remove(&mut table, &key(number));
    }
    assert!(table.index_bytes() < full_index / 5);
    let idle = table.idle_bytes();
    while table.compact() {}
    assert!(table.idle_bytes() < idle / 3, "{} of {idle}", table.idle_bytes());
}

#[test]
fn every_key_can_be_sampled() {
    let (table, random) = (filled(50), &mut Random::with_seed(3));
    let mut seen = HashSet::new();
    for _ in 0..500 {
        table.sample(random, false, |entry| _ = seen.insert(entry.key()));
    }
    assert_eq!(seen.len(), 50);
    table.sample(random, true, |_| panic!("no key has a deadline"));
}

#[test]
fn adjoining_ranges_fetch_each_entry_once() {
    for keys in [3_u32, 5000] {
        let mut table = Table::default();
        for key in (0..keys).map(u32::to_le_bytes) {
            let meta = Meta { deadline: (key[0] % 3 == 0).then_some(i64::MAX), ..Meta::default() };
            table.insert(crate::hash(&key), &key, Content::String(b""), &meta);
        }
        for (is_volatile, count) in [(false, table.len()), (true, table.volatile_len())] {
            for ranges in [1, 64] {
                let (width, mut seen) = ((1_u128 << 64) / ranges, Vec::new());
                for start in
                    (0..ranges).map(|range| (u128::from(u64::MAX / 3) + range * width) as u64)
                {
                    table.fetch_range(start, width, is_volatile, |entry| seen.push(entry.key()));
                }
                assert_eq!(seen.len(), count);
                seen.sort_unstable();
                seen.dedup();
                assert_eq!(seen.len(), count);
            }
        }
    }
}

#[test]
fn a_stale_or_foreign_hint_changes_no_answer() {
    let (mut table, mut other) = (filled(3000), filled(3000));
    let hints = |table: &Table| {
        let hint = |number| {
            let mut hint = table.locate_bucket(hash(&key(number)));
            table.locate_slot(&mut hint);
            hint
        };
        (0..3000).map(hint).collect::<Vec<_>>()
    };
    let hints = hints(&table);
    for number in 0..3000 {
        put(&mut other, &key(number), b"new", Meta::default());
    }
    for number in (0..3000).filter(|number| number % 10 > 0) {
        remove(&mut table, &key(number));
    }
    for (number, hint) in hints.iter().enumerate() {
        let (key, kept) = (key(number), (number % 10 == 0).then_some(b"old".as_slice()));
        assert_eq!(table.get_hinted(hint, hash(&key), &key).and_then(Entry::string), kept);
        assert_eq!(table.find_hinted(hint, hash(&key), &key).and_then(|it| it.1.string()), kept);
        let foreign = other.get_hinted(hint, hash(&key), &key);
        assert_eq!(foreign.and_then(Entry::string), Some(b"new".as_slice()));
    }
}

#[test]
fn a_stale_or_foreign_position_panics_or_names_another_key() {
    let large = filled(5000);
    let positions = (0..5000).step_by(50).filter_map(|number| position(&large, &key(number)));
    let (mut table, mut removed) = (filled(150), 0);
    for position in positions {
        let remove = std::panic::AssertUnwindSafe(|| drop(table.remove(position)));
        removed += usize::from(std::panic::catch_unwind(remove).is_ok());
    }
    assert!((0..100).contains(&removed));
    let left = (0..150).filter(|number| position(&table, &key(*number)).is_some()).count();
    assert_eq!((left, table.len(), table.iter().count()), (150 - removed, left, left));
}
