//! Builds a value in one pass, for the readers of text and of CBOR.
//!
//! Values are packed onto one buffer as they come. A container that outgrows the packed form moves
//! its items out to chunks, so the buffer holds at most about one run for each level.
//!
//! A method that makes a value returns it if it is large, and otherwise leaves it in the buffer.

use super::large::{Container, Large, has_repeats};
use super::names;
use super::node::Children;
use super::packed::{self, ARRAY, ESCAPED, MAX_BODY, MAX_ITEMS, OBJECT, PLAIN, SMALL};
use super::sequence::{RUN_BYTES, Sequence};
use super::{Change, Form, Json, Step};
use crate::collections::cow::CowArc;

pub type Built = Option<CowArc<Large>>;

pub struct Builder {
    pub out: Vec<u8>,
}

/// An array or object whose items are still coming.
pub struct Open {
    is_named: bool,
    /// Where its body, and its current item, start in the buffer.
    body: usize,
    item: usize,
    /// The items in the buffer, before the current one.
    count: usize,
    moved: Option<Box<Sequence>>,
    /// A bit for each name's hash, so that few names need a search for a repeat.
    seen: [u64; 8],
    may_repeat: bool,
}

impl Builder {
    pub fn for_input(length: usize) -> Self {
        Self { out: Vec::with_capacity(length.min(2 * RUN_BYTES) + 64) }
    }

    pub fn finish(self, value: Built) -> Json {
        value.map_or_else(|| Json::packed(&self.out[..]), |large| Json(Form::Large(large)))
    }

    /// The plain string in the first `length` bytes of `source`.
    #[inline]
    pub fn plain_string(&mut self, source: &[u8], length: usize) -> Built {
        if length >= SMALL.into() {
            return self.string(&source[..length], true);
        }
        self.out.push(length as u8);
        packed::push_start(&mut self.out, source, length);
        None
    }

    pub fn string(&mut self, text: &[u8], is_plain: bool) -> Built {
        if text.len() > MAX_BODY {
            return Some(CowArc::new(Large::String(text.into())));
        }
        if is_plain && text.len() < SMALL.into() {
            self.out.push(text.len() as u8);
        } else {
            self.out.extend(packed::header(if is_plain { PLAIN } else { ESCAPED }, text.len()));
        }
        self.out.extend_from_slice(text);
        None
    }

    #[inline]
    pub fn open(&mut self, is_named: bool) -> Open {
        self.out.extend_from_slice(&[0; 2]);
        let body = self.out.len();
        Open { is_named, body, item: body, count: 0, moved: None, seen: [0; 8], may_repeat: false }
    }

    /// Begins a member.
    #[inline]
    pub fn name(&mut self, open: &mut Open, name: &[u8]) {
        let hash = names::hash(name);
        let (word, bit) = (&mut open.seen[(hash >> 12) as usize % 8], 1 << ((hash >> 15) % 64));
        if *word & bit != 0 && !open.may_repeat {
            let earlier = Children::new(true, &self.out[open.body..], &[]);
            open.may_repeat = open.moved.is_some() || earlier.search(name).is_some();
        }
        *word |= bit;
        let position = open.count + open.moved.as_ref().map_or(0, |moved| moved.len());
        names::push(&mut self.out, name, hash, position);
    }

    /// Ends an item with its value.
    #[inline]
    pub fn add(&mut self, open: &mut Open, value: Built) {
        if value.is_some() || open.count == MAX_ITEMS || self.out.len() - open.body > RUN_BYTES {
            self.move_out(open, value);
        } else {
            open.count += 1;
        }
        open.item = self.out.len();
    }

    /// Moves the earlier items to a run, and the current one too if it is large.
    #[inline(never)]
    fn move_out(&mut self, open: &mut Open, value: Built) {
        let moved = open.moved.get_or_insert_with(|| Box::new(Sequence::new(open.is_named)));
        moved.push_run(&self.out[open.body..open.item], open.count);
        open.count = usize::from(value.is_none());
        if let Some(large) = value {
            moved.push_own(&self.out[open.item..], Json(Form::Large(large)));
            self.out.truncate(open.body);
        } else {
            self.out.drain(open.body..open.item);
        }
    }

    #[inline]
    pub fn close(&mut self, open: &mut Open) -> Built {
        let length = self.out.len() - open.body;
        if open.moved.is_some() || length > MAX_BODY || open.may_repeat {
            return self.close_large(open);
        }
        let header = packed::header(if open.is_named { OBJECT } else { ARRAY }, length);
        self.out[open.body - 2..open.body].copy_from_slice(&header);
        None
    }

    #[inline(never)]
    fn close_large(&mut self, open: &mut Open) -> Built {
        let mut items = open.moved.take().map_or_else(|| Sequence::new(open.is_named), |it| *it);
        items.push_run(&self.out[open.body..], open.count);
        self.out.truncate(open.body - 2);
        if !open.may_repeat || !has_repeats(items.iter_from(0).map(|(name, _)| name)) {
            items.shrink_to_fit();
            return Some(CowArc::new(Large::Container(Container::new(items))));
        }
        match without_repeats(items.iter_from(0)).0 {
            Form::Large(large) => Some(large),
            Form::Packed(bytes) => {
                self.out.extend_from_slice(&bytes);
                None
            }
        }
    }
}

/// A name keeps its first position and its last value.
#[cold]
fn without_repeats(members: Children<'_>) -> Json {
    let mut object = Json::empty_object();
    for (name, value) in members {
        let (name, value) = (name.bytes(), value.share());
        if object.node().member(name).is_some() {
            object.apply(&[Step::Name(name.into())], Change::Replace(value));
        } else {
            object.apply(&[], Change::Insert(object.node().count(), name.into(), value));
        }
    }
    object
}
