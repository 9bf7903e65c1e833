//! RedisJSON's paths: JSONPath in its dialect, and the legacy form without a `$`.
//!
//! Invariant: finding a path's matches takes no more steps than its caller allows, whatever the
//! path and the document.

mod parse;
mod select;

pub use parse::{MAX_LENGTH, PathError};
pub use select::TooMuchWork;

use super::Json;
use std::borrow::Cow;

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
