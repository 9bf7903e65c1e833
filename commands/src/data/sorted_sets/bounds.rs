//! The two ends of a range of a sorted set. Whatever they are given in, they become ranks.

use crate::data::collections::positions;
use crate::prelude::*;
use ostraca_storage::collections::SortedSet;
use ostraca_text::parse_f64_lax;
use std::ops::{Bound, Range};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Rank,
    Score,
    Lex,
}

#[derive(Clone, Copy)]
pub enum Bounds<'a> {
    Ranks(i64, i64),
    Scores(Bound<f64>, Bound<f64>),
    Members(Bound<&'a [u8]>, Bound<&'a [u8]>),
    /// From `+`, or up to `-`.
    Nothing,
}

impl<'a> Bounds<'a> {
    pub fn parse(by: By, min: &'a [u8], max: &'a [u8]) -> Result<Self, CommandError> {
        Ok(match by {
            By::Rank => Self::Ranks(integer(min)?, integer(max)?),
            By::Score => Self::Scores(score_bound(min)?, score_bound(max)?),
            By::Lex => match (member_bound(min)?, member_bound(max)?) {
                _ if min[0] == b'+' || max[0] == b'-' => Self::Nothing,
                (min, max) => Self::Members(min, max),
            },
        })
    }

    pub fn ranks(self, set: &SortedSet) -> Range<usize> {
        match self {
            Self::Ranks(start, stop) => positions(start, stop, set.len()),
            Self::Scores(min, max) => set.score_range(min, max),
            Self::Members(min, max) => set.lex_range(min, max),
            Self::Nothing => 0..0,
        }
    }
}

fn score_bound(text: &[u8]) -> Result<Bound<f64>, CommandError> {
    let bound = match text {
        [b'(', score @ ..] => parse_f64_lax(score).map(Bound::Excluded),
        score => parse_f64_lax(score).map(Bound::Included),
    };
    bound.ok_or("ERR min or max is not a float".into())
}

fn member_bound(text: &[u8]) -> Result<Bound<&[u8]>, CommandError> {
    match text {
        [b'+' | b'-'] | [b'+' | b'-', 0, ..] => Ok(Bound::Unbounded),
        [b'(', member @ ..] => Ok(Bound::Excluded(member)),
        [b'[', member @ ..] => Ok(Bound::Included(member)),
        _ => Err("ERR min or max not valid string range item".into()),
    }
}
