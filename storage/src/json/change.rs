//! Changes to a document, each of which has an inverse.

use super::large::{Container, Large};
use super::node::{Place, View};
use super::packed::{self, ARRAY, MAX_BODY, MAX_ITEMS, OBJECT};
use super::sequence::{Item, Sequence};
use super::{Form, Json, Node, names};
use crate::ValueType;
use crate::collections::cow::CowArc;
use std::ops::Range;

/// The way from a container to one of its children. A *location* is the steps from the root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Name(Box<[u8]>),
    Index(usize),
}

/// A change must suit the value at its location: the type, the range and the names.
pub enum Change {
    Replace(Json),
    /// Replaces a range of an array's elements.
    Splice(Range<usize>, Vec<Json>),
    /// Gives an object a new member at a position. The member that was there moves to the end.
    Insert(usize, Box<[u8]>, Json),
    /// Removes the member at a position. As in RedisJSON, the last member takes its place.
    Remove(usize),
    /// Keeps so many bytes of a string, and appends these.
    Append(usize, Box<[u8]>),
}

impl Change {
    /// The change that takes this one back, given the value before it.
    pub fn inverse(&self, node: Node<'_>) -> Self {
        match self {
            Self::Replace(_) => Self::Replace(node.share()),
            Self::Splice(range, added) => {
                let removed = node.children_from(range.start).take(range.len());
                let removed = removed.map(|(_, element)| element.share()).collect();
                Self::Splice(range.start..range.start + added.len(), removed)
            }
            Self::Insert(position, ..) => Self::Remove(*position),
            Self::Remove(position) => {
                let (name, value) = node.children_from(*position).next().expect("it suits");
                Self::Insert(*position, name.bytes().into(), value.share())
            }
            Self::Append(kept, _) => Self::Append(*kept, string_of(node)[*kept..].into()),
        }
    }

    /// About the memory that it holds.
    pub fn weight(&self) -> usize {
        match self {
            Self::Replace(value) => value.heap_bytes(),
            Self::Splice(_, values) => {
                values.iter().map(|value| size_of::<Json>() + value.heap_bytes()).sum()
            }
            Self::Insert(_, name, value) => name.len() + value.heap_bytes(),
            Self::Remove(_) => 0,
            Self::Append(_, bytes) => bytes.len(),
        }
    }
}

fn string_of(node: Node<'_>) -> &[u8] {
    let View::String(string) = node.view() else { unreachable!("a change suits its value") };
    string
}

impl Json {
    /// The location must exist.
    pub fn apply(&mut self, location: &[Step], change: Change) {
        if let Some((step, rest)) = location.split_first() {
            let (position, _) = self.node().follow(step).expect("the location exists");
            return self.update(position, |child| child.apply(rest, change));
        }
        match change {
            Change::Replace(value) => *self = value,
            Change::Splice(range, values) => {
                self.splice(range, values.into_iter().map(|value| (Vec::new(), value)).collect());
            }
            Change::Insert(position, name, value) => {
                let (count, mut item) =
                    (self.node().count(), (names::encode(&name, position), value));
                if position < count {
                    let moved = self.take(position);
                    self.splice(position..position + 1, vec![std::mem::replace(&mut item, moved)]);
                }
                self.splice(count..count, vec![item]);
            }
            Change::Remove(position) => {
                let last = self.node().count() - 1;
                let moved = (position < last).then(|| self.take(last));
                self.splice(last..last + 1, Vec::new());
                if let Some(moved) = moved {
                    self.splice(position..position + 1, vec![moved]);
                }
            }
            Change::Append(kept, bytes) => self.append(kept, &bytes),
        }
    }

    /// An item that is about to be removed. A large value moves, so that it is never shared.
    fn take(&mut self, position: usize) -> Item {
        let (name, node) = self.node().children_from(position).next().expect("the item exists");
        let name = name.0.to_vec();
        if let Place::Packed(bytes) = node.0 {
            return (name, Self::packed(bytes));
        }
        let mut value = Self::default();
        self.update(position, |child| value = std::mem::take(child));
        (name, value)
    }

    fn append(&mut self, kept: usize, bytes: &[u8]) {
        if let Form::Large(large) = &mut self.0
            && let Large::String(string) = CowArc::make_mut(large)
        {
            string.truncate(kept);
            if string.capacity() - kept < bytes.len() {
                string.reserve_exact(bytes.len() + kept / 8);
            }
            string.extend_from_slice(bytes);
        } else {
            *self = Self::string(&[&string_of(self.node())[..kept], bytes].concat());
        }
    }

    fn update(&mut self, position: usize, edit: impl FnOnce(&mut Self)) {
        let Form::Packed(bytes) = &mut self.0 else {
            return self.container().items.update(position, edit);
        };
        let mut items = Node::packed(bytes).children_from(position);
        let (name, old) = items.next().expect("the item exists");
        let end = bytes.len() - items.run.len();
        let (place, mut value) = (end - old.weight()..end, old.share());
        edit(&mut value);
        match value.node().0 {
            Place::Packed(new) if new.len() == place.len() => bytes[place].copy_from_slice(new),
            Place::Packed(new) if bytes.len() - 2 - place.len() + new.len() <= MAX_BODY => {
                *self = repack(bytes, place, new);
            }
            _ => {
                let item = (name.0.to_vec(), value);
                self.container().splice(position..position + 1, vec![item]);
            }
        }
    }

    fn splice(&mut self, range: Range<usize>, items: Vec<Item>) {
        if let Form::Packed(bytes) = &self.0
            && let Some(spliced) = splice_packed(bytes, range.clone(), &items)
        {
            *self = spliced;
        } else {
            self.container().splice(range, items);
        }
    }

    /// The array or object in its large form.
    fn container(&mut self) -> &mut Container {
        if let Form::Packed(bytes) = &self.0 {
            let mut items = Sequence::new(self.node().is_object());
            items.push_run(&bytes[2..], self.node().count());
            *self = Self::large(Large::Container(Container::new(items)));
        }
        if let Form::Large(large) = &mut self.0
            && let Large::Container(container) = CowArc::make_mut(large)
        {
            return container;
        }
        unreachable!("a change suits its value")
    }
}

/// The packed container with a range of its bytes replaced.
fn repack(bytes: &[u8], place: Range<usize>, new: &[u8]) -> Json {
    let tag = if bytes[0] >= OBJECT { OBJECT } else { ARRAY };
    let header = packed::header(tag, bytes.len() - 2 - place.len() + new.len());
    Json::packed([&header, &bytes[2..place.start], new, &bytes[place.end..]].concat())
}

/// `None` if the result is too large to pack.
fn splice_packed(bytes: &[u8], range: Range<usize>, items: &[Item]) -> Option<Json> {
    let removed = Node::packed(bytes).children_from(range.start);
    let after = removed.clone().skipping(range.len());
    let place = bytes.len() - removed.run.len()..bytes.len() - after.run.len();
    if range.start + items.len() + after.count() > MAX_ITEMS {
        return None;
    }
    let mut new = Vec::new();
    for (name, value) in items {
        let Place::Packed(value) = value.node().0 else { return None };
        new.extend_from_slice(name);
        new.extend_from_slice(value);
    }
    (bytes.len() - 2 - place.len() + new.len() <= MAX_BODY).then(|| repack(bytes, place, &new))
}
