//! What the commands of lists, sets, sorted sets and hashes have in common.

pub(super) mod picks;
pub(super) mod pops;
pub(super) mod scan;

use crate::prelude::*;
use std::ops::Range;

/// The positions from `start` to `stop`, both included and counted from the end if negative, that
/// exist among `length` items.
pub(super) fn positions(start: i64, stop: i64, length: usize) -> Range<usize> {
    let length = length as i64;
    let from_front = |index: i64| if index < 0 { index + length } else { index };
    let end = from_front(stop).saturating_add(1).clamp(0, length);
    from_front(start).clamp(0, end) as usize..end as usize
}

/// An integer from 0 up, or else `error`.
pub(super) fn count_or(text: &[u8], error: &'static str) -> Result<usize, CommandError> {
    integer_or(text, 0..=i64::MAX, error).map(|count| count as usize)
}

/// The count that may follow the key of LPOP and its like.
#[inline]
pub(super) fn optional_count(
    args: Args<'_>,
    too_many: CommandError,
) -> Result<Option<usize>, CommandError> {
    match args.len() {
        2 => Ok(None),
        3 => count_or(&args[2], "ERR value is out of range, must be positive").map(Some),
        _ => Err(too_many),
    }
}

/// An integer whose sign gives a direction, and so must have an opposite.
pub(super) fn signed_count(text: &[u8]) -> Result<i64, CommandError> {
    integer_in(text, -i64::MAX..=i64::MAX)
}

pub(super) fn key_count(text: &[u8]) -> Result<usize, CommandError> {
    integer_or(text, 1..=i64::MAX, "ERR numkeys should be greater than 0").map(|keys| keys as usize)
}

/// A limit for which 0 means none.
pub(super) fn or_unlimited(limit: usize) -> usize {
    if limit == 0 { usize::MAX } else { limit }
}

/// The `[LIMIT limit]` of SINTERCARD and ZINTERCARD.
pub(super) fn cardinality_limit(mut options: Options<'_>) -> Result<usize, CommandError> {
    let mut limit = 0;
    while let Some(word) = options.word() {
        match &*word {
            b"limit" => limit = count_or(options.value()?, "ERR LIMIT can't be negative")?,
            _ => return Err(CommandError::Syntax),
        }
    }
    Ok(or_unlimited(limit))
}
