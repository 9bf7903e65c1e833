use super::*;
use crate::Random;

/// Long runs of one byte, so that whole blocks are skipped.
fn bitmap(random: &mut Random) -> Vec<u8> {
    let mut bytes = vec![[0, 0xff][random.usize(..2)]; random.usize(1..700)];
    let noise = random.usize(..bytes.len());
    random.fill(&mut bytes[noise..]);
    bytes
}

#[test]
fn counts_and_positions_agree_with_single_bits() {
    let mut random = Random::with_seed(1);
    for _ in 0..300 {
        let bytes = bitmap(&mut random);
        let end = random.u64(..=8 * bytes.len() as u64);
        let bits = random.u64(..=end) / random.u64(1..3)..end;
        let ones = bits.clone().filter(|&at| get(&bytes, at)).count();
        assert_eq!(count(&bytes, bits.clone()), ones as u64);
        for bit in [false, true] {
            let first = bits.clone().find(|&at| get(&bytes, at) == bit);
            assert_eq!(position(&bytes, bit, bits.clone()), first);
        }
    }
}

#[test]
fn operators_agree_with_single_bits() {
    use Operator::*;
    let mut random = Random::with_seed(2);
    for operator in [And, Or, Xor, Not, Diff, Diff1, AndOr, One].repeat(5) {
        let owned: Vec<_> = (0..random.u8(1..5)).map(|_| bitmap(&mut random)).collect();
        let sources: Vec<_> = owned.iter().map(Vec::as_slice).collect();
        let result = combine(operator, &sources);
        assert_eq!(Some(result.len()), owned.iter().map(Vec::len).max());
        for at in 0..8 * result.len() as u64 {
            let first = get(sources[0], at);
            let ones = sources.iter().filter(|source| get(source, at)).count();
            let expected = match operator {
                And => ones == sources.len(),
                Or => ones > 0,
                Xor => ones % 2 == 1,
                Not => !first,
                Diff => first && ones == 1,
                Diff1 => !first && ones > 0,
                AndOr => first && ones > 1,
                One => ones == 1,
            };
            assert_eq!(get(&result, at), expected, "{operator:?}");
        }
    }
}

#[test]
fn fields_agree_with_single_bits() {
    let mut random = Random::with_seed(3);
    for _ in 0..2000 {
        let signed = random.bool();
        let width = random.u32(1..=63 + u32::from(signed));
        let field = Field { signed, width, offset: random.u64(..30) };
        let mut bytes = [random.u8(..); 12];
        let (mut model, number) = (bytes, random.i64(..));
        field.write(&mut bytes, number);
        for bit in 0..width {
            set(&mut model, field.offset + u64::from(width - 1 - bit), number >> bit & 1 == 1);
        }
        assert_eq!(bytes, model);
        assert_eq!(Some(field.read(&bytes)), field.fit(number.into(), Overflow::Wrap));
    }
}

#[test]
fn overflow_wraps_saturates_or_fails() {
    let fit = |signed, width, number| {
        let field = Field { signed, width, offset: 0 };
        [Overflow::Wrap, Overflow::Saturate, Overflow::Fail].map(|mode| field.fit(number, mode))
    };
    assert_eq!(fit(true, 8, 128), [Some(-128), Some(127), None]);
    assert_eq!(fit(false, 8, -1), [Some(255), Some(0), None]);
    assert_eq!(fit(true, 64, 1 << 63), [Some(i64::MIN), Some(i64::MAX), None]);
    assert_eq!(fit(true, 1, -1), [Some(-1); 3]);
}
