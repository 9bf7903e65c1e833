use super::{End, List};
use crate::ValueType;
use crate::collections::Limits;
use crate::collections::testing::{follow, for_each_case};

#[test]
fn behaves_like_a_vector() {
    for_each_case(|case| {
        let (mut list, mut model) = (List::default(), Vec::<Vec<u8>>::new());
        let (limits, mut clones) = (case.limits, Vec::new());
        for step in 0..case.steps.min(4000) {
            let item = case.element();
            let end = if case.random.bool() { End::Front } else { End::Back };
            let at = case.random.usize(..=model.len());
            match (case.grows(step * case.steps.div_ceil(4000)), case.random.u8(..8)) {
                (true, 0) => {
                    list.insert(at, &item, &limits);
                    model.insert(at, item);
                }
                (true, 1) => {
                    assert_eq!(list.set(at, &item, &limits), at < model.len());
                    if let Some(old) = model.get_mut(at) {
                        old.clone_from(&item);
                    }
                }
                (true, _) => {
                    list.push(end, &item, &limits);
                    model.insert(if end == End::Front { 0 } else { model.len() }, item);
                }
                (false, 0) => {
                    let mut copies = (0..model.len()).filter(|&i| model[i] == item);
                    let mut doomed: Vec<_> = (0..3).filter_map(|_| end.next(&mut copies)).collect();
                    doomed.sort_unstable();
                    assert_eq!(list.remove(&item, end, 3, &limits), doomed.len());
                    for &i in doomed.iter().rev() {
                        model.remove(i);
                    }
                }
                (false, 1) if model.len() > 3 => {
                    list.trim(1..model.len() - 2, &limits);
                    model.truncate(model.len() - 2);
                    model.remove(0);
                }
                (false, count) => {
                    let expected = model.len().min(usize::from(count / 3));
                    let popped = list.pop(end, usize::from(count / 3), &limits, |item| {
                        assert_eq!(
                            item,
                            model.remove(if end == End::Front { 0 } else { model.len() - 1 })
                        );
                    });
                    assert_eq!(popped, expected);
                }
            }
            assert_eq!(list.len(), model.len());
            assert_eq!(list.get(at), model.get(at).map(Vec::as_slice));
            assert_eq!(list.peek(end), end.next(&mut model.iter()).map(Vec::as_slice));
            assert!(list.range(at..at + 9).rev().eq(model.iter().skip(at).take(9).rev()));
            if case.is_checkpoint(step) {
                follow(|cursor| list.defragment(cursor).unwrap());
                clones.push((list.clone(), model.clone()));
            }
        }
        assert!(clones.iter().all(|(list, model)| list.iter().eq(model)));
    });
}

#[test]
fn converts_at_the_size_limit_and_back_at_half() {
    let (mut list, limits) = (List::default(), Limits::default());
    while list.encoding() == "listpack" {
        list.push(End::Back, b"twelve bytes", &limits);
    }
    assert_eq!(list.len(), 585);
    while list.encoding() == "quicklist" {
        list.pop(End::Back, 1, &limits, |_| {});
    }
    assert_eq!(list.len(), 292);
}
