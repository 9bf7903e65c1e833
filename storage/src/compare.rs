//! Comparison of keys and members.

/// Most keys are short enough for a call to `memcmp` to cost more than the comparison.
#[inline]
pub fn are_equal(one: &[u8], other: &[u8]) -> bool {
    fn ends_match<const N: usize>(one: &[u8], other: &[u8]) -> bool {
        (one.first_chunk::<N>() == other.first_chunk())
            & (one.last_chunk::<N>() == other.last_chunk())
    }
    match one.len() {
        length if length != other.len() => false,
        8..=16 => ends_match::<8>(one, other),
        17..=32 => ends_match::<16>(one, other),
        _ => one == other,
    }
}
