//! The form of a small hash.
//!
//! Invariant: the payload is [`pairs`] of a name and a value, in order of insertion. Once a field
//! has had a deadline, the tag is `TIMED` and each record is three elements, the last of them the
//! deadline, or nothing. Fields with deadlines then come first, soonest first, as Redis shows them.

use super::{Field, pairs};
use crate::collections::packed::Packed;
use either::Either;
use std::ops::Range;

pub const TIMED: usize = 1;

fn plain((span, [name, value]): (Range<usize>, [&[u8]; 2])) -> (Range<usize>, Field<'_>) {
    (span, Field { name, value, deadline: None })
}

fn timed((span, [name, value, time]): (Range<usize>, [&[u8]; 3])) -> (Range<usize>, Field<'_>) {
    (span, Field { name, value, deadline: time.try_into().ok().map(u64::from_le_bytes) })
}

/// Each field, with the span it fills.
pub fn fields(packed: &Packed) -> impl Iterator<Item = (Range<usize>, Field<'_>)> {
    match packed.tag() {
        TIMED => Either::Right(packed.records().map(timed)),
        _ => Either::Left(pairs::records(packed).map(plain)),
    }
}

#[inline]
pub fn find<'a>(packed: &'a Packed, name: &[u8]) -> Option<(Range<usize>, Field<'a>)> {
    match packed.tag() {
        TIMED => packed.find(name).map(timed),
        _ => pairs::find(packed, name).map(plain),
    }
}

/// Writes a field over `span`, leaving the count alone.
pub fn write(packed: &mut Packed, span: Range<usize>, field: Field<'_>) {
    if packed.tag() != TIMED {
        return pairs::write(packed, span, field.name, field.value);
    }
    let time = field.deadline.map(u64::to_le_bytes);
    packed.replace(span, &[field.name, field.value, time.as_ref().map_or(&[], |time| time)]);
}

/// Adds an absent field in its place.
pub fn insert(packed: &mut Packed, field: Field<'_>) {
    let mut at = packed.payload().len();
    if let Some(time) = field.deadline {
        if packed.tag() != TIMED {
            let mut wider = Packed::default();
            for (_, old) in fields(packed) {
                wider.push(&[old.name, old.value, &[]]);
            }
            wider.label(packed.count(), TIMED);
            *packed = wider;
        }
        let sooner =
            fields(packed).take_while(|(_, old)| old.deadline.is_some_and(|old| old < time));
        at = sooner.last().map_or(0, |(span, _)| span.end);
    }
    write(packed, at..at, field);
    packed.set_count(packed.count() + 1);
}
