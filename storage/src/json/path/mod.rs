//! RedisJSON's paths: JSONPath in its dialect, and the legacy form without a `$`.
//!
//! Invariant: finding a path's matches takes no more steps and memory than its caller allows,
//! whatever the path and the document.

mod parse;
mod regexes;
mod select;

pub use parse::{MAX_LENGTH, PathError};

use super::Json;
use std::borrow::Cow;

/// Passing so many bytes of a string or a name is one step.
const BYTES_PER_STEP: usize = 16;

/// What searches may still use.
#[derive(Clone, Copy)]
pub struct Budget {
    /// A step is about the work of passing one value.
    pub steps: usize,
    /// For the matches of one search, and the locations of all, since a write keeps those.
    pub bytes: usize,
}

/// The part of a [`Budget`] that was not enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exceeded {
    Steps,
    Bytes,
}

impl Budget {
    pub fn of_steps(steps: usize) -> Self {
        Self { steps, bytes: usize::MAX }
    }

    #[inline]
    fn spend(&mut self, steps: usize) -> Result<(), Exceeded> {
        self.steps = self.steps.checked_sub(steps).ok_or(Exceeded::Steps)?;
        Ok(())
    }
}

pub struct Path<'p> {
    selectors: Vec<Selector<'p>>,
}

enum Selector<'p> {
    Name(Cow<'p, [u8]>),
    Index(i64),
    /// Several names, or several indexes.
    Union(Vec<Selector<'p>>),
    Slice {
        start: i64,
        end: i64,
        step: usize,
    },
    Wildcard,
    /// The value itself, and all that lies within it.
    Descent,
    Filter(Box<Filter<'p>>),
}

enum Filter<'p> {
    Any(Vec<Self>),
    All(Vec<Self>),
    Exists(Term<'p>),
    Compare(Term<'p>, Operator, Term<'p>),
}

enum Term<'p> {
    Literal(Json),
    Current(Vec<Selector<'p>>),
    Root(Vec<Selector<'p>>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Matches,
}

/// A legacy path stands for one value, and most commands answer it in another shape.
pub fn is_legacy(text: &[u8]) -> bool {
    !matches!(text, [b'$'] | [b'$', b'.' | b'[', ..])
}

pub fn is_root(text: &[u8]) -> bool {
    matches!(text, b"$" | b".")
}

impl<'p> Path<'p> {
    /// Whether it has only single names and indexes, and so at most one match.
    pub fn is_definite(&self) -> bool {
        self.selectors.iter().all(|it| matches!(it, Selector::Name(_) | Selector::Index(_)))
    }

    /// The path before its last selector and that selector's name, if it ends in a single name.
    pub fn into_parent(mut self) -> Option<(Self, Cow<'p, [u8]>)> {
        let Selector::Name(name) = self.selectors.pop()? else { return None };
        Some((self, name))
    }
}
