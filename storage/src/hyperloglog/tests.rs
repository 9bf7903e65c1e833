use super::*;
use crate::Random;

#[test]
fn both_encodings_agree_with_an_array_and_estimate_well() {
    let (mut bytes, mut model) = (empty(), Registers::default());
    for element in 1..=20_000u32 {
        let seen = Observation::of(&element.to_le_bytes());
        assert_eq!(seen.is_news(&bytes), Ok(seen.value > model.0[seen.index]));
        seen.apply(&mut bytes, 3000).unwrap();
        model.0[seen.index] = seen.value.max(model.0[seen.index]);
        if element % 500 == 0 {
            assert!(is_valid(&bytes) && is_dense(&bytes) == (element > 1500));
            assert_eq!(Registers::of(&bytes).unwrap().0, model.0);
            assert!(model.count().abs_diff(element.into()) < u64::from(element) / 30);
        }
    }
}

#[test]
fn runs_that_miss_the_last_register_are_corrupt() {
    let mut random = Random::with_seed(1);
    for _ in 0..500 {
        let mut bytes = empty();
        bytes.resize(HEADER + random.usize(..12), 0);
        random.fill(&mut bytes[HEADER..]);
        let covered: usize = runs(&bytes).map(|run| run.length).sum();
        assert_eq!(Registers::of(&bytes).is_ok(), covered == REGISTERS);
        let seen = Observation { index: random.usize(..REGISTERS), value: random.u8(1..=32) };
        assert_eq!(seen.apply(&mut bytes, 3000).is_ok(), seen.index < covered);
    }
}
