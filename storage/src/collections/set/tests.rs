use super::{Members, Set};
use crate::Random;
use crate::ValueType;
use crate::collections::Limits;
use crate::collections::testing::{follow, for_each_case};
use std::collections::{BTreeMap, BTreeSet};

type Model = BTreeSet<Vec<u8>>;

fn assert_same(set: &Set, model: &Model) {
    assert_eq!(set.len(), model.len());
    assert_eq!(&set.iter().map(|member| member.to_vec()).collect::<Model>(), model);
}

fn numbered(count: usize) -> Set {
    Set::from_members(&(0..count).map(|n| format!("m{n}")).collect::<Vec<_>>(), &Limits::default())
}

#[test]
fn behaves_like_a_tree_set() {
    for_each_case(|case| {
        let (mut set, mut model, mut clones) = (Set::default(), Model::new(), Vec::new());
        for step in 0..case.steps {
            let member = case.element();
            assert_eq!(set.contains(&member), model.contains(&member));
            if case.grows(step) {
                assert_eq!(set.insert(&member, &case.limits), model.insert(member));
            } else if case.random.bool() {
                assert_eq!(set.remove(&member), model.remove(&member));
            } else {
                set.pop(2, &mut case.random, |member| assert!(model.remove(member)));
            }
            if case.is_checkpoint(step) {
                follow(|cursor| set.defragment(cursor).unwrap());
                clones.push((set.clone(), model.clone()));
            }
        }
        for (set, model) in clones.iter() {
            assert_same(set, model);
        }
        for window in clones.windows(3) {
            let [(a, x), (b, y), (c, z)] = window else { unreachable!() };
            let check = |found: Members, model| assert_same(&found.into_set(&case.limits), &model);
            check(Set::intersection(&[a, b, c]), &(x & y) & z);
            check(Set::union(&[a, b, c]), &(x | y) | z);
            check(Set::difference(&[a, b, c, c, c, b]), &(x - y) - z);
            assert_eq!(Set::intersection_len(&[a, b], 7), (x & y).len().min(7));
        }
    });
}

#[test]
fn converts_as_redis_does() {
    let limits = Limits::default();
    let mut set = Set::from_members(&["3", "-70000", "1"], &limits);
    assert_eq!(set.encoding(), "intset");
    set.insert(b"01", &limits);
    assert_eq!(set.encoding(), "listpack");
    assert!(set.iter().map(|m| m.to_vec()).eq(["-70000", "1", "3", "01"].map(Vec::from)));
    set.insert(&[b'x'; 65], &limits);
    assert_eq!(set.encoding(), "hashtable");
    assert_eq!([128, 129].map(|count| numbered(count).encoding()), ["listpack", "hashtable"]);
}

#[test]
fn a_scan_survives_growth_and_shrinking() {
    let (mut set, mut seen, mut step) = (numbered(1000), Vec::new(), 0);
    follow(|cursor| {
        for n in 0..500 {
            let passing = format!("passing {} {n}", step % 20);
            match step / 20 % 2 {
                0 => set.insert(passing.as_bytes(), &Limits::default()),
                _ => set.remove(passing.as_bytes()),
            };
        }
        step += 1;
        set.scan(cursor, 50, |member| {
            seen.extend(member.starts_with(b"m").then(|| member.to_vec()))
        })
    });
    assert!(step > 40);
    assert_eq!(seen.len(), 1000);
    assert_same(&numbered(1000), &seen.into_iter().collect());
}

#[test]
fn picks_are_uniform() {
    let random = &mut Random::with_seed(1);
    for len in [100, 1590] {
        let mut set = Set::default();
        for member in numbered(len).iter() {
            set.insert(&member, &Limits::default());
        }
        let mut picks: Vec<_> = set.picks(random).take(len * 20).collect();
        for _ in 0..len * 2 {
            picks.extend(set.sample(10, random));
        }
        let mut counts = BTreeMap::new();
        for member in picks.iter() {
            *counts.entry(&**member).or_insert(0.0) += 1.0;
        }
        let chi_squared: f64 = counts.values().map(|n| (n - 40.0) * (n - 40.0) / 40.0).sum();
        assert_eq!(counts.len(), len);
        assert!(chi_squared < len as f64 + 7.0 * (2.0 * len as f64).sqrt());
    }
}

#[test]
fn the_size_estimate_holds_at_any_fill() {
    let mut set = Set::default();
    for n in 1..=30_000 {
        set.insert(format!("m:{n:010}").as_bytes(), &Limits::default());
        assert!(n < 1000 || (22..36).contains(&(set.heap_bytes() / n)), "at {n} members");
    }
}
