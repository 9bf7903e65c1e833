use super::t_digest::{Centroid, Digest};
use super::*;

fn filled(mut filter: bloom::Filter, items: u32) -> bloom::Filter {
    for item in 0..items {
        filter.add(&item.to_le_bytes(), u64::MAX).unwrap();
    }
    filter
}

fn bloom(capacity: u64) -> bloom::Filter {
    bloom::Filter::new(0.01, capacity, 2, true, u64::MAX).unwrap()
}

fn to_bytes(filter: &bloom::Filter) -> Vec<u8> {
    let bits = filter.layers().iter().flat_map(|layer| layer.bits.pieces());
    filter.header().into_iter().chain(bits.flatten().copied()).collect()
}

#[test]
fn pages_read_as_a_vector_would_and_a_clone_sees_no_later_write() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut pages, mut model) = (Pages::zeros(2_200_001), vec![0; 2_200_001]);
    let mut clones = Vec::new();
    for turn in 0..40 {
        let bytes = vec![random.u8(..3); random.usize(..30_000)];
        let offset = if turn == 0 { model.len() - bytes.len() } else { random.usize(..2_170_000) };
        pages.write(offset, &bytes);
        model[offset..][..bytes.len()].copy_from_slice(&bytes);
        pages.defragment(turn * 7);
        clones.extend((turn % 10 == 9).then(|| (pages.clone(), model.clone())));
    }
    for (pages, model) in clones {
        assert!(pages.pieces().collect::<Vec<_>>().concat() == model);
    }
}

#[test]
fn defragmenting_moves_every_layer_and_ends() {
    let mut filter = Bloom::new(filled(bloom(20_000), 70_000));
    let addresses = |filter: &Bloom| -> Vec<_> {
        filter.layers().iter().map(|it| it.bits.pieces().last().unwrap().as_ptr()).collect()
    };
    let (bytes, before) = (to_bytes(&filter), addresses(&filter));
    let mut cursor = filter.defragment(0).unwrap();
    while cursor != 0 {
        cursor = filter.defragment(cursor).unwrap();
    }
    assert!(to_bytes(&filter) == bytes);
    assert!(addresses(&filter).iter().zip(&before).all(|(new, old)| new != old));
}

#[test]
fn a_bloom_filter_grown_fivefold_loses_nothing_and_keeps_the_rate() {
    for capacity in [1000, 20_000] {
        for empty in
            [bloom(capacity.into()), bloom::Filter::legacy(0.01, capacity.into(), 2).unwrap()]
        {
            let filter = filled(empty, 5 * capacity);
            assert_eq!(filter.layers().len(), 3);
            assert!((0..5 * capacity).all(|item| filter.contains(&item.to_le_bytes())));
            let wrong = (0..50_000u64).filter(|item| filter.contains(&item.to_le_bytes())).count();
            assert!(wrong <= 600, "{wrong} at capacity {capacity}");
        }
    }
}

#[test]
fn what_cannot_fit_is_refused() {
    let new = |capacity, room| bloom::Filter::new(0.01, capacity, 2, true, room).err();
    assert_eq!([new(u64::MAX, u64::MAX), new(1000, 1000)], [Some(Refusal::TooLarge); 2]);
    for (expansion, refusal) in [(0, Refusal::Full), (2, Refusal::TooLarge)] {
        let mut filter = bloom::Filter::new(1e-9, 1, expansion, true, 100).unwrap();
        let outcomes = [b"a", b"a", b"b"].map(|item| filter.add(item, 0));
        assert_eq!(outcomes, [Ok(true), Ok(false), Err(refusal)]);
        let shape = cuckoo::Shape::new(2, 1, 5, expansion as u16);
        let mut filter = cuckoo::Filter::new(shape, 2).unwrap();
        assert_eq!([b"a"; 3].map(|item| filter.add(item, 0))[2], Err(refusal));
        assert!(filter.contains(b"a"));
    }
}

#[test]
fn compaction_frees_a_large_layer_only_once_it_is_empty() {
    let mut filter = cuckoo::Filter::new(cuckoo::Shape::new(1024, 1, 1, 32768), u64::MAX).unwrap();
    for _ in 0..3 {
        filter.add(b"item", u64::MAX).unwrap();
    }
    filter.compact(true);
    assert_eq!((filter.layers().len(), filter.count(b"item")), (2, 3));
    assert!(filter.remove(b"item"));
    assert_eq!((filter.layers().len(), filter.count(b"item")), (1, 2));
}

#[test]
fn the_first_releases_format_never_changes_and_damage_to_it_is_noticed() {
    let filter = filled(bloom::Filter::legacy(0.01, 10, 2).unwrap(), 25);
    let mut bytes = to_bytes(&filter);
    assert_eq!(xxhash_rust::xxh3::xxh3_64(&bytes), 2009726501111008541);
    assert_eq!(to_bytes(&bloom::Filter::from_legacy_bytes(&bytes).unwrap()), bytes);
    assert!(bloom::Filter::from_legacy_bytes(&bytes[..bytes.len() - 1]).is_none());
    for index in 0..filter.header().len() {
        bytes[index] ^= 1;
        assert!(bloom::Filter::from_legacy_bytes(&bytes).is_none());
        bytes[index] ^= 1;
    }
}

#[test]
fn a_top_k_finds_the_heavy_items_among_many_light_ones() {
    let shape = top_k::Shape { width: 50, depth: 4, decay: 0.9 };
    let mut ranking = top_k::Ranking::new(5, shape, u64::MAX).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for turn in 0..40_000 {
        // The heavy items come only once the light ones hold every cell.
        let is_heavy = turn > 5000 && random.u8(..4) == 0;
        let item = if is_heavy { random.u16(..5) } else { random.u16(5..) };
        ranking.add(&item.to_le_bytes(), 1);
    }
    assert!((0..5u16).all(|item| ranking.is_leader(&item.to_le_bytes())));
    assert!(ranking.leaders().iter().all(|(_, count)| (1500..1900).contains(count)));
}

#[test]
fn a_digest_is_close_at_any_compression_and_knows_a_single_value() {
    for compression in [100, 1000] {
        let mut digest = Digest::new(compression, u64::MAX).unwrap();
        for number in 0..20_011u32 {
            digest.add(Centroid { mean: (number * 7919 % 20_011).into(), weight: 1 }).unwrap();
            if number == 0 {
                digest.merge_pending();
                assert_eq!((digest.quantile(0.5), digest.cdf(0.0)), (0.0, 0.5));
            }
        }
        digest.merge_pending();
        for share in [0.001, 0.1, 0.5, 0.99] {
            assert!((digest.quantile(share) / 20_011.0 - share).abs() < 0.005, "{share}");
            assert!((digest.cdf(share * 20_011.0) - share).abs() < 0.005, "{share}");
        }
    }
}
