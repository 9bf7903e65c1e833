use super::*;

fn filled(capacity: u64, items: u32) -> Bloom {
    let mut bloom = Bloom::new(0.01, capacity, 2, u64::MAX).unwrap();
    for item in 0..items {
        bloom.add(&item.to_le_bytes(), u64::MAX).unwrap();
    }
    bloom
}

fn to_bytes(bloom: &Bloom) -> Vec<u8> {
    bloom.header().into_iter().chain(bloom.pages().flatten().copied()).collect()
}

#[test]
fn growing_fivefold_loses_nothing_and_keeps_the_rate() {
    for capacity in [100, 1000, 20_000] {
        let bloom = filled(capacity.into(), 5 * capacity);
        assert_eq!(bloom.layers(), 3);
        assert!((0..5 * capacity).all(|item| bloom.contains(&item.to_le_bytes())));
        let false_positives = (0..100_000u64).filter(|i| bloom.contains(&i.to_le_bytes())).count();
        assert!(false_positives <= 1200, "{false_positives} at capacity {capacity}");
    }
}

#[test]
fn what_cannot_fit_is_refused() {
    assert_eq!(Bloom::new(0.01, u64::MAX, 2, u64::MAX).err(), Some(Refusal::TooLarge));
    assert_eq!(Bloom::new(0.01, 1000, 2, 1000).err(), Some(Refusal::TooLarge));
    for (expansion, refusal) in [(0, Refusal::Full), (2, Refusal::TooLarge)] {
        let mut bloom = Bloom::new(1e-9, 1, expansion, 100).unwrap();
        assert_eq!(
            [b"a", b"a", b"b"].map(|i| bloom.add(i, 0)),
            [Ok(true), Ok(false), Err(refusal)]
        );
    }
}

#[test]
fn bytes_round_trip_and_damage_is_noticed() {
    let bloom = filled(13_000, 14_000);
    let mut bytes = to_bytes(&bloom);
    assert_eq!(to_bytes(&Bloom::from_bytes(&bytes).unwrap()), bytes);
    assert!(Bloom::from_bytes(&bytes[..bytes.len() - 1]).is_none());
    for index in 0..bloom.header().len() {
        bytes[index] ^= 1;
        assert!(Bloom::from_bytes(&bytes).is_none());
        bytes[index] ^= 1;
    }
}

#[test]
fn a_clone_sees_no_later_item() {
    let mut bloom = filled(100, 0);
    let clone = bloom.clone();
    assert_eq!(bloom.add(b"item", 0), Ok(true));
    assert!(!clone.contains(b"item"));
}

#[test]
fn the_stored_format_never_changes() {
    assert_eq!(xxhash_rust::xxh3::xxh3_64(&to_bytes(&filled(10, 25))), 2009726501111008541);
}
