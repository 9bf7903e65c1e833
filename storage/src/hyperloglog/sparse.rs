//! Runs of equal registers.
//!
//! ```text
//! 00llllll           1 to 64 zeros
//! 01llllll llllllll  1 to 16384 zeros
//! 1vvvvvll           1 to 4 registers of a value from 1 to 32
//! ```
//!
//! The same registers can be written in several ways. Editing runs where they stand, and joining
//! only those nearby, gives the bytes that Redis would have.

use super::{Corrupt, HEADER, Observation};
use std::ops::Range;

const LARGEST_VALUE: u8 = 32;
const LONGEST_OF_A_VALUE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub value: u8,
    pub length: usize,
}

impl Run {
    /// Returns the run that starts `at`, and where the next one starts.
    fn decode(bytes: &[u8], at: usize) -> Option<(Run, usize)> {
        let byte = *bytes.get(at)?;
        let low = usize::from(byte & 63);
        let (value, length, size) = match byte >> 6 {
            0 => (0, low, 1),
            1 => (0, low << 8 | usize::from(*bytes.get(at + 1)?), 2),
            _ => ((byte >> 2 & 31) + 1, low & 3, 1),
        };
        Some((Run { value, length: length + 1 }, at + size))
    }

    /// An empty run takes no bytes.
    pub(super) fn encode(self, bytes: &mut Vec<u8>) {
        match (self.value, self.length.checked_sub(1)) {
            (_, None) => {}
            (0, Some(length @ 0..64)) => bytes.push(length as u8),
            (0, Some(length)) => bytes.extend((0x4000 | length as u16).to_be_bytes()),
            (value, Some(length)) => bytes.push(0x80 | (value - 1) << 2 | length as u8),
        }
    }
}

/// Each run with the bytes that it takes.
pub fn runs(bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, Run)> {
    let mut at = HEADER;
    std::iter::from_fn(move || {
        let (run, next) = Run::decode(bytes, at)?;
        Some((std::mem::replace(&mut at, next)..next, run))
    })
}

pub struct Found {
    pub run: Run,
    bytes: Range<usize>,
    /// How many of the run's registers precede the one that was sought.
    before: usize,
    /// Where the run before starts, or this one if it is the first.
    previous: usize,
}

pub fn find(bytes: &[u8], index: usize) -> Result<Found, Corrupt> {
    let (mut before, mut previous) = (index, HEADER);
    for (bytes, run) in runs(bytes) {
        if before < run.length {
            return Ok(Found { run, bytes, before, previous });
        }
        (before, previous) = (before - run.length, bytes.start);
    }
    Err(Corrupt)
}

/// Returns false, and changes nothing, if the string must become dense first.
pub fn raise(bytes: &mut Vec<u8>, seen: Observation, limit: usize) -> Result<bool, Corrupt> {
    if seen.value > LARGEST_VALUE {
        return Ok(false);
    }
    let Found { run, bytes: old, before, previous } = find(bytes, seen.index)?;
    if run.value >= seen.value {
        return Ok(true);
    }
    let mut new = Vec::with_capacity(5);
    Run { length: before, ..run }.encode(&mut new);
    Run { value: seen.value, length: 1 }.encode(&mut new);
    Run { length: run.length - before - 1, ..run }.encode(&mut new);
    if new.len() > old.len() && bytes.len() + new.len() - old.len() > limit {
        return Ok(false);
    }
    bytes.splice(old, new);
    join_equal_runs(bytes, previous);
    Ok(true)
}

fn join_equal_runs(bytes: &mut Vec<u8>, mut at: usize) {
    for _ in 0..5 {
        let Some((run, next)) = Run::decode(bytes, at) else { return };
        let equal = Run::decode(bytes, next).filter(|(other, _)| other.value == run.value);
        match equal.map(|(other, _)| other.length) {
            Some(length) if run.value > 0 && run.length + length <= LONGEST_OF_A_VALUE => {
                bytes[at] += length as u8;
                bytes.remove(next);
            }
            _ => at = next,
        }
    }
}
