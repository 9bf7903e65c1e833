use super::{Array, Number};
use crate::collections::cow::{self, Observer};
use crate::collections::testing::{follow, for_each_case};
use crate::{Random, ValueType};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

type Model = BTreeMap<u64, Vec<u8>>;

fn assert_equal(array: &Array, model: &Model) {
    assert!(array.iter().eq(model.iter().map(|(index, value)| (*index, &value[..]))));
    assert_eq!(array.count(), model.len());
    assert_eq!(array.end(), model.keys().next_back().map_or(0, |last| last + 1));
}

fn index(random: &mut Random, step: usize) -> u64 {
    match random.u8(..8) {
        0 => random.u64(..Array::LAST_INDEX) >> random.u8(..64),
        1 => Array::LAST_INDEX - random.u64(..20),
        2 => step as u64 / 8,
        3 => 100_000 - step as u64 / 8,
        _ => random.u64(..=step as u64 / 4),
    }
}

#[test]
fn an_array_and_its_clones_agree_with_a_map() {
    for_each_case(|case| {
        let (mut array, mut model, mut clones) = (Array::default(), Model::new(), Vec::new());
        for step in 0..case.steps {
            let from = index(&mut case.random, step);
            let reach = if case.random.u8(..50) == 0 { 300 } else { 3 };
            let to = from.saturating_add_signed(case.random.i64(-reach..=reach));
            let within = from.min(to)..=from.max(to);
            let mut expected: Vec<_> = model.range(within).map(|it| (*it.0, &it.1[..])).collect();
            if from > to {
                expected.reverse();
            }
            assert_eq!(array.range(from, to).collect::<Vec<_>>(), expected);
            assert_eq!(array.measure(from, to).count, expected.len());
            assert_eq!(array.get(from), model.get(&from).map(Vec::as_slice));
            let indexes: Vec<_> = expected.iter().map(|it| it.0).collect();
            if case.grows(step) {
                let value = case.element();
                assert_eq!(array.set(from, &value), model.insert(from, value).is_none());
            } else {
                assert_eq!(array.remove(from, to), indexes.len());
                for index in indexes {
                    model.remove(&index);
                }
            }
            if case.is_checkpoint(step) {
                follow(|cursor| array.defragment(cursor).unwrap_or(0));
                clones.push((array.clone(), model.clone()));
            }
        }
        assert_eq!(
            array.remove(1, Array::LAST_INDEX - 1),
            model.range(1..Array::LAST_INDEX).count()
        );
        model.retain(|index, _| matches!(*index, 0 | Array::LAST_INDEX));
        assert_equal(&array, &model);
        for (array, model) in &clones {
            assert_equal(array, model);
        }
    });
}

fn of(indexes: impl Iterator<Item = u64>) -> Array {
    let mut array = Array::default();
    for index in indexes {
        array.set(index, b"value");
    }
    array
}

#[test]
fn memory_follows_the_elements_in_any_order_and_at_any_distance() {
    let dense = of(0..6000).heap_bytes();
    assert!(of((0..6000).rev()).heap_bytes() < dense * 2);
    assert!(of((0..6).chain((6..6000).rev())).heap_bytes() < dense * 2);
    assert!(of((0..6000).map(|it| it << 50)).heap_bytes() < dense * 2);
    let mut thinned = of(0..60_000);
    for start in (0..60_000).step_by(100) {
        thinned.remove(start, start + 98);
    }
    assert!(thinned.heap_bytes() < dense);
}

#[test]
fn a_write_copies_only_its_path_and_a_removal_leaves_the_rest_to_the_clone() {
    struct Count(AtomicUsize);
    impl Observer for Count {
        fn left_behind(&self, bytes: usize) {
            self.0.fetch_add(bytes, Relaxed);
        }
    }
    let mut array = of(0..20_000);
    array.set(10_001, &[0; 1 << 20]);
    let (clone, count) = (array.clone(), Arc::new(Count(0.into())));
    cow::observe(Some(count.clone()));
    array.set(10_000, b"other");
    array.remove(10_002, 10_002);
    assert!((1..5000).contains(&count.0.load(Relaxed)));
    array.remove(0, Array::LAST_INDEX);
    cow::observe(None);
    assert_eq!(count.0.load(Relaxed), clone.heap_bytes());
}

#[test]
fn only_text_that_prints_back_is_a_number() {
    for text in ["0", "-7", "2305843009213693951", "1.5", "3.0", "-0.0", "0.09999999999999998"] {
        let mut printed = Vec::new();
        Number::of(text.as_bytes()).unwrap().write(&mut printed);
        assert_eq!(printed, text.as_bytes());
    }
    for text in ["", "-0", "05", "2305843009213693952", "1.50", ".5", "0.1", "1e+20", "inf"] {
        assert_eq!(Number::of(text.as_bytes()), None, "{text}");
    }
}
