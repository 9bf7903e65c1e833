//! JSON documents.
//!
//! ```text
//! Json ─┬─ Packed: one value, with all that it holds, in about a kilobyte at most
//!       └─ Large ─┬─ a long string
//!                 └─ an array or object: chunks ─┬─ a run of packed items, up to 4 KB
//!                                                └─ one item that is a Json of its own
//! ```
//!
//! Invariant: a clone never sees a later write. Large values and runs are shared and copied on
//! write, so a change rewrites one run, and at most the lists of chunks above it.

mod builder;
mod cbor;
mod change;
mod large;
mod names;
mod node;
mod number;
mod packed;
mod parse;
pub mod path;
mod print;
mod sequence;
#[cfg(test)]
mod tests;

pub use change::{Change, Step};
pub use names::Name;
pub use node::{Children, Node, View};
pub use number::{Number, Precision};
pub use parse::{ParseError, Parsed};
pub use print::{Printer, Style};

use crate::ValueType;
use crate::collections::cow::{CowArc, array_bytes, shared_bytes};
use large::Large;

/// How many arrays and objects may lie within each other.
pub const MAX_DEPTH: usize = 127;

/// A negative index counts from the end, and stops at the start.
pub fn from_either_end(index: i64, length: usize) -> usize {
    usize::try_from(index).unwrap_or_else(|_| length.saturating_add_signed(index as isize))
}

/// A JSON value. The default is `null`.
#[derive(Clone, Default)]
pub struct Json(Form);

#[derive(Clone)]
enum Form {
    /// Empty for a `null` that was never allocated.
    Packed(Box<[u8]>),
    Large(CowArc<Large>),
}

impl Default for Form {
    fn default() -> Self {
        Self::Packed(Box::default())
    }
}

impl Json {
    fn packed(bytes: impl Into<Box<[u8]>>) -> Self {
        Self(Form::Packed(bytes.into()))
    }

    fn large(large: Large) -> Self {
        Self(Form::Large(CowArc::new(large)))
    }

    pub fn empty_array() -> Self {
        Self::packed(packed::header(packed::ARRAY, 0))
    }

    pub fn empty_object() -> Self {
        Self::packed(packed::header(packed::OBJECT, 0))
    }

    /// `text` must be UTF-8.
    fn string(text: &[u8]) -> Self {
        let mut builder = builder::Builder::for_input(text.len());
        let large = builder.string(text, packed::is_plain(text));
        builder.finish(large)
    }

    /// Whether its parts are shared with its clones.
    pub fn is_large(&self) -> bool {
        matches!(self.0, Form::Large(_))
    }

    #[inline]
    pub fn node(&self) -> Node<'_> {
        match &self.0 {
            Form::Packed(bytes) if bytes.is_empty() => Node::packed(&[packed::NULL]),
            Form::Packed(bytes) => Node::packed(bytes),
            Form::Large(large) => Node::large(large),
        }
    }
}

impl From<bool> for Json {
    fn from(truth: bool) -> Self {
        Self::packed([if truth { packed::TRUE } else { packed::FALSE }])
    }
}

impl From<Number> for Json {
    fn from(number: Number) -> Self {
        let mut bytes = Vec::with_capacity(16);
        packed::push_number(&mut bytes, number);
        Self::packed(&bytes[..])
    }
}

impl ValueType for Json {
    const NAME: &str = "ReJSON-RL";

    fn encoding(&self) -> &'static str {
        "raw"
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::Packed(bytes) => array_bytes::<u8>(bytes.len()),
            Form::Large(large) => shared_bytes::<Large>() + large.heap_bytes(),
        }
    }

    fn defragment(&mut self, cursor: u64) -> Option<u64> {
        match &mut self.0 {
            Form::Packed(bytes) => {
                *bytes = bytes.clone();
                Some(0)
            }
            Form::Large(shared) => {
                let large = CowArc::get_mut(shared)?;
                let next = large.defragment(cursor);
                if next == 0 && large.is_worth_moving() {
                    *shared = CowArc::new(large.clone());
                }
                Some(next)
            }
        }
    }
}
