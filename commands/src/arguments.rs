//! Reads arguments, with Redis's errors.

use ostraca_keyspace::{Call, CommandError, error};
use ostraca_protocol::Args;
use ostraca_text::{parse_f64, parse_i64};
use std::ops::{Deref, RangeInclusive};

#[inline]
pub fn integer(text: &[u8]) -> Result<i64, CommandError> {
    parse_i64(text).ok_or(CommandError::NotInteger)
}

/// An integer in `range`, or else `error`, whatever is wrong with it.
pub fn integer_or(
    text: &[u8],
    range: RangeInclusive<i64>,
    error: &'static str,
) -> Result<i64, CommandError> {
    parse_i64(text).filter(|number| range.contains(number)).ok_or(error.into())
}

/// An integer, with Redis's general error if it is outside `range`.
pub fn integer_in(text: &[u8], range: RangeInclusive<i64>) -> Result<i64, CommandError> {
    let (number, low, high) = (integer(text)?, range.start(), range.end());
    if range.contains(&number) {
        return Ok(number);
    }
    Err(error!("ERR value is out of range, value must between {low} and {high}"))
}

#[inline]
pub fn float(text: &[u8]) -> Result<f64, CommandError> {
    parse_f64(text).ok_or(CommandError::NotFloat)
}

/// The number of an existing database.
pub fn database(db: &Call<'_>, text: &[u8]) -> Result<u32, CommandError> {
    existing_database(db, integer_in(text, i32::MIN.into()..=i32::MAX.into())?)
}

pub fn existing_database(db: &Call<'_>, number: i64) -> Result<u32, CommandError> {
    let exists = (0..db.config().databases as i64).contains(&number);
    if exists { Ok(number as u32) } else { Err("ERR DB index is out of range".into()) }
}

/// Refuses a command that is about other databases, of which a cluster has none.
pub fn outside_cluster(db: &Call<'_>, name: &str) -> Result<(), CommandError> {
    if db.config().cluster_enabled {
        return Err(ostraca_keyspace::error!("ERR {name} is not allowed in cluster mode"));
    }
    Ok(())
}

/// Whether an argument is this word, in any letter case.
#[inline]
pub fn is(argument: &[u8], word: &str) -> bool {
    argument.eq_ignore_ascii_case(word.as_bytes())
}

/// An argument in lower case, for `match &*word { b"nx" => .. }`. An argument too long to be a
/// keyword becomes empty.
pub struct Word {
    bytes: [u8; 32],
    length: usize,
}

impl Word {
    #[inline]
    pub fn new(argument: &[u8]) -> Self {
        let mut bytes = [0; 32];
        let length = if argument.len() <= bytes.len() { argument.len() } else { 0 };
        for (lower, byte) in bytes.iter_mut().zip(argument) {
            *lower = byte.to_ascii_lowercase();
        }
        Self { bytes, length }
    }
}

impl Deref for Word {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

/// A cursor over a command's options.
pub struct Options<'a> {
    args: Args<'a>,
    next: usize,
}

impl<'a> Options<'a> {
    /// The options are the arguments from `start` on.
    #[inline]
    pub fn new(args: Args<'a>, start: usize) -> Self {
        Self { args, next: start }
    }

    #[inline]
    pub fn word(&mut self) -> Option<Word> {
        self.value().ok().map(Word::new)
    }

    /// The next argument, which must be there.
    #[inline]
    pub fn value(&mut self) -> Result<&'a [u8], CommandError> {
        let value = self.args.get(self.next).ok_or(CommandError::Syntax)?;
        self.next += 1;
        Ok(value)
    }

    /// The argument that was read last, as it came.
    pub fn last(&self) -> &'a [u8] {
        self.args.at(self.next - 1)
    }

    /// The arguments that have not been read.
    pub fn rest(&self) -> Args<'a> {
        self.args.from(self.next)
    }

    /// The next `count` arguments, which must be there.
    pub fn take(&mut self, count: usize) -> Result<Args<'a>, CommandError> {
        let rest = self.rest();
        if count > rest.len() {
            return Err(CommandError::Syntax);
        }
        self.next += count;
        Ok(rest.slice(0..count))
    }
}
