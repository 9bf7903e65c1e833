//! The identifier of a stream entry.

use std::fmt;

/// Ordered by time, then by sequence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub millis: u64,
    pub sequence: u64,
}

impl Id {
    /// No entry has this identifier.
    pub const ZERO: Id = Id::new(0, 0);
    pub const MAX: Id = Id::new(u64::MAX, u64::MAX);

    pub const fn new(millis: u64, sequence: u64) -> Self {
        Self { millis, sequence }
    }

    pub fn next(self) -> Option<Id> {
        u128::from(self).checked_add(1).map(Id::from)
    }

    pub fn previous(self) -> Option<Id> {
        u128::from(self).checked_sub(1).map(Id::from)
    }
}

impl From<Id> for u128 {
    fn from(id: Id) -> u128 {
        u128::from(id.millis) << 64 | u128::from(id.sequence)
    }
}

impl From<u128> for Id {
    fn from(number: u128) -> Id {
        Id::new((number >> 64) as u64, number as u64)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.millis, self.sequence)
    }
}
