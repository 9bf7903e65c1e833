//! Integers of any width at any bit offset.

use std::ops::RangeInclusive;

/// Up to 64 bits if signed and 63 if not, so that every value is an `i64`.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub signed: bool,
    pub width: u32,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

impl Field {
    /// The length of the shortest string that holds the field.
    pub fn end_byte(self) -> usize {
        (self.offset + u64::from(self.width)).div_ceil(8) as usize
    }

    /// The indexes of the bytes that the field touches.
    pub fn bytes(self) -> std::ops::Range<usize> {
        self.window().0
    }

    /// The indexes of the bytes that the field touches, and how many of their bits follow it.
    fn window(self) -> (std::ops::Range<usize>, u32) {
        let spare = self.end_byte() as u64 * 8 - self.offset - u64::from(self.width);
        ((self.offset / 8) as usize..self.end_byte(), spare as u32)
    }

    fn load(self, bytes: &[u8]) -> u128 {
        let window = self.window().0.map(|index| bytes.get(index).copied().unwrap_or(0));
        window.fold(0, |number, byte| number << 8 | u128::from(byte))
    }

    fn wrap(self, number: i128) -> i64 {
        let spare = 128 - self.width;
        let high = number << spare;
        if self.signed { (high >> spare) as i64 } else { (high as u128 >> spare) as i64 }
    }

    fn values(self) -> RangeInclusive<i128> {
        let least = if self.signed { -(1 << (self.width - 1)) } else { 0 };
        least..=least + (1 << self.width) - 1
    }

    pub fn read(self, bytes: &[u8]) -> i64 {
        self.wrap((self.load(bytes) >> self.window().1) as i128)
    }

    /// The field must be within `bytes`.
    pub fn write(self, bytes: &mut [u8], value: i64) {
        let (window, spare) = self.window();
        let mask = ((1 << self.width) - 1) << spare;
        let number = self.load(bytes) & !mask | (value as u128) << spare & mask;
        bytes[window.clone()].copy_from_slice(&number.to_be_bytes()[16 - window.len()..]);
    }

    /// What the field would hold in place of `number`.
    pub fn fit(self, number: i128, overflow: Overflow) -> Option<i64> {
        let values = self.values();
        match overflow {
            Overflow::Wrap => Some(self.wrap(number)),
            Overflow::Saturate => Some(number.clamp(*values.start(), *values.end()) as i64),
            Overflow::Fail => values.contains(&number).then_some(number as i64),
        }
    }
}
