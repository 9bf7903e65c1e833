//! What the 24 bits of usage in each entry mean: the second of the key's last use.

const MASK: i64 = (1 << 24) - 1;

#[inline]
pub fn used_at(now: i64) -> u32 {
    ((now / 1000) & MASK) as u32
}

pub fn idle_seconds(usage: u32, now: i64) -> i64 {
    (i64::from(used_at(now)) - i64::from(usage)) & MASK
}
