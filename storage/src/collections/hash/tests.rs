use super::{Deadline, Field, Hash};
use crate::ValueType;
use crate::collections::Limits;
use crate::collections::testing::{follow, for_each_case};
use std::collections::BTreeMap;

type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<u64>)>;

fn owned(field: Field<'_>) -> (Vec<u8>, (Vec<u8>, Option<u64>)) {
    (field.name.to_vec(), (field.value.to_vec(), field.deadline))
}

#[test]
fn behaves_like_a_map() {
    for_each_case(|case| {
        let (mut hash, mut model, mut clones) = (Hash::default(), Model::new(), Vec::new());
        for step in 0..case.steps {
            let (name, value, time) = (case.element(), case.element(), case.random.u64(..1000));
            let old = model.get(&name).cloned();
            assert_eq!(hash.get(&name).map(|field| owned(field).1), old);
            match (case.grows(step), case.random.usize(..40)) {
                (true, choice) => {
                    let kept = old.as_ref().and_then(|old| old.1);
                    let choices = [
                        (Deadline::Keep, kept),
                        (Deadline::Clear, None),
                        (Deadline::At(time), Some(time)),
                    ];
                    let (deadline, time) = choices[choice % if step < 50 { 2 } else { 3 }];
                    assert_eq!(hash.insert(&name, &value, deadline, &case.limits), old.is_none());
                    model.insert(name, (value, time));
                }
                (false, 0) => {
                    let due = model.values().filter(|old| old.1.is_some_and(|t| t <= time)).count();
                    assert_eq!(hash.count_due(time), due);
                    let removed = hash.remove_due(time, 9, |name| {
                        assert!(model.remove(name).unwrap().1.unwrap() <= time);
                    });
                    assert_eq!(removed, due.min(9));
                    assert_eq!(hash.next_deadline(), model.values().filter_map(|old| old.1).min());
                }
                (false, 1..10) => {
                    let time = case.random.bool().then_some(time);
                    assert_eq!(hash.set_deadline(&name, time), old.is_some());
                    model.entry(name).and_modify(|old| old.1 = time);
                }
                (false, _) => assert_eq!(hash.remove(&name), model.remove(&name).is_some()),
            }
            if case.is_checkpoint(step) {
                follow(|cursor| hash.defragment(cursor).unwrap());
                clones.push((hash.clone(), model.clone()));
            }
        }
        for (hash, model) in clones {
            let mut scanned = Model::new();
            follow(|cursor| hash.scan(cursor, 100, |field| scanned.extend([owned(field)])));
            assert_eq!((hash.len(), &scanned), (model.len(), &model));
            assert_eq!(hash.iter().map(owned).collect::<Model>(), model);
            let sample: Model = hash.sample(7, &mut case.random).into_iter().map(owned).collect();
            assert_eq!(sample.len(), model.len().min(7));
        }
    });
}

#[test]
fn a_small_hash_orders_its_fields_as_redis_does() {
    let (mut hash, limits) = (Hash::default(), Limits::default());
    let names = |hash: &Hash| hash.iter().map(|field| field.name[0]).collect::<Vec<_>>();
    for name in b"abcde".chunks(1) {
        hash.insert(name, b"1", Deadline::Clear, &limits);
    }
    assert_eq!(hash.encoding(), "listpack");
    for (name, time) in [(b"c", 9), (b"b", 9), (b"e", 8)] {
        hash.set_deadline(name, Some(time));
    }
    assert_eq!(names(&hash), b"ebcad");
    hash.set_deadline(b"e", None);
    hash.insert(b"c", b"2", Deadline::Clear, &limits);
    assert_eq!((&names(&hash)[..], hash.encoding()), (&b"badec"[..], "listpackex"));
    hash.insert(b"a", &[0; 65], Deadline::Keep, &limits);
    assert_eq!((hash.encoding(), hash.next_deadline()), ("hashtable", Some(9)));
}
