//! Reads a value where it lies.

use super::large::Large;
use super::names::{self, Name};
use super::packed::{self, ARRAY, FALSE, NULL, OBJECT, PLAIN, SMALL, TRUE};
use super::sequence::Chunk;
use super::{Form, Json, Number, Step};
use crate::collections::cow::CowArc;
use std::slice;

/// A borrowed value: a whole document, or any part of one.
#[derive(Clone, Copy)]
pub struct Node<'a>(pub(super) Place<'a>);

#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Packed(&'a [u8]),
    Large(&'a CowArc<Large>),
}

/// A value's type, with its contents unless it is a container.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum View<'a> {
    Null,
    Boolean(bool),
    Number(Number),
    /// UTF-8, without escapes.
    String(&'a [u8]),
    Array,
    Object,
}

impl<'a> Node<'a> {
    #[inline]
    pub(super) fn packed(bytes: &'a [u8]) -> Self {
        Self(Place::Packed(bytes))
    }

    #[inline]
    pub(super) fn large(large: &'a CowArc<Large>) -> Self {
        Self(Place::Large(large))
    }

    #[inline]
    pub fn view(self) -> View<'a> {
        match self.0 {
            Place::Packed(bytes) => match bytes[0] {
                ..SMALL => View::String(&bytes[1..]),
                NULL => View::Null,
                tag @ (FALSE | TRUE) => View::Boolean(tag == TRUE),
                ARRAY..OBJECT => View::Array,
                OBJECT..PLAIN => View::Object,
                PLAIN.. => View::String(&bytes[2..]),
                _ => View::Number(packed::number(bytes)),
            },
            Place::Large(large) => match &**large {
                Large::String(string) => View::String(string),
                Large::Container(container) if container.items.is_named => View::Object,
                Large::Container(_) => View::Array,
            },
        }
    }

    #[inline]
    pub fn is_array(self) -> bool {
        matches!(self.view(), View::Array)
    }

    #[inline]
    pub fn is_object(self) -> bool {
        matches!(self.view(), View::Object)
    }

    /// The elements or members, in order. Any other value has none.
    #[inline]
    pub fn children(self) -> Children<'a> {
        self.children_from(0)
    }

    #[inline]
    pub fn children_from(self, index: usize) -> Children<'a> {
        match self.0 {
            Place::Packed(bytes @ [ARRAY..PLAIN, ..]) => {
                Children::new(bytes[0] >= OBJECT, &bytes[2..], &[]).skipping(index)
            }
            Place::Large(large) if let Large::Container(container) = &**large => {
                container.items.iter_from(index)
            }
            _ => Children::new(false, &[], &[]),
        }
    }

    /// The number of its children.
    pub fn count(self) -> usize {
        match self.0 {
            Place::Large(large) if let Large::Container(container) = &**large => {
                container.items.len()
            }
            _ => self.children().count(),
        }
    }

    /// The position and the value of an object's member.
    #[inline]
    pub fn member(self, name: &[u8]) -> Option<(usize, Self)> {
        if let Place::Large(large) = self.0
            && let Large::Container(container) = &**large
        {
            return container.member(name);
        }
        self.children().search(name)
    }

    /// The position and the value of the child that `step` leads to.
    pub fn follow(self, step: &Step) -> Option<(usize, Self)> {
        match step {
            Step::Name(name) => self.member(name),
            Step::Index(index) if self.is_array() => {
                Some((*index, self.children_from(*index).next()?.1))
            }
            Step::Index(_) => None,
        }
    }

    pub fn at(self, location: &[Step]) -> Option<Self> {
        location.iter().try_fold(self, |node, step| Some(node.follow(step)?.1))
    }

    /// About the bytes that it takes.
    #[inline]
    pub fn weight(self) -> usize {
        match self.0 {
            Place::Packed(bytes) => bytes.len(),
            Place::Large(large) => large.heap_bytes(),
        }
    }

    /// A copy for another place in a document. It shares nothing, so each place is paid for at once.
    pub fn copy(self) -> Json {
        match self.0 {
            Place::Packed(bytes) => Json::packed(bytes),
            Place::Large(large) => Json::large(large.copy()),
        }
    }

    /// A clone, which shares what is large.
    pub fn share(self) -> Json {
        match self.0 {
            Place::Packed(bytes) => Json::packed(bytes),
            Place::Large(large) => Json(Form::Large(large.clone())),
        }
    }
}

/// The order of members does not count, and an integer never equals a float.
impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self.view(), other.view()) {
            (View::Array, View::Array) => {
                self.children().map(|child| child.1).eq(other.children().map(|child| child.1))
            }
            (View::Object, View::Object) => {
                self.count() == other.count()
                    && self.children().all(|(name, own)| {
                        other.member(name.bytes()).is_some_and(|(_, other)| own == other)
                    })
            }
            (own, other) => own == other,
        }
    }
}

#[derive(Clone)]
pub struct Children<'a> {
    is_named: bool,
    /// The packed items that come before `chunks`.
    pub(super) run: &'a [u8],
    chunks: slice::Iter<'a, Chunk>,
}

impl<'a> Children<'a> {
    #[inline]
    pub(super) fn new(is_named: bool, run: &'a [u8], chunks: &'a [Chunk]) -> Self {
        Self { is_named, run, chunks: chunks.iter() }
    }

    #[inline]
    pub(super) fn skipping(mut self, count: usize) -> Self {
        if count > 0 {
            self.nth(count - 1);
        }
        self
    }

    #[inline]
    pub(super) fn search(self, wanted: &[u8]) -> Option<(usize, Node<'a>)> {
        if !self.is_named {
            return None;
        }
        let mut members = self.enumerate();
        members.find(|(_, (name, _))| name.bytes() == wanted).map(|(at, (_, node))| (at, node))
    }
}

impl<'a> Iterator for Children<'a> {
    type Item = (Name<'a>, Node<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.run.is_empty() {
            match self.chunks.next()? {
                Chunk::Run(run) => self.run = &run.0,
                Chunk::Own(name, value) => return Some((Name(name), value.node())),
            }
        }
        let (name, rest) = self.run.split_at(if self.is_named { names::size(self.run) } else { 0 });
        let (value, rest) = rest.split_at(packed::size(rest));
        self.run = rest;
        Some((Name(name), Node::packed(value)))
    }
}
