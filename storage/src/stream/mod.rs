//! Streams: entries in order of identifier, consumer groups, and idempotent producers.
//!
//! Invariant: identifiers ascend within and across nodes, and none exceeds the last identifier.
//! A clone never sees a later write: nodes, groups and producers are shared until written.
//!
//! To save a stream, read [`Stream::nodes`], [`Stream::counters`], [`Stream::groups`] and
//! [`Stream::producers`]. To load one, call [`Stream::restore_record`] for each record, then
//! [`Stream::restore_counters`], [`Stream::add_group`] and [`Stream::producers_mut`].

mod checkpoint;
mod group;
mod id;
mod node;
mod ordered;
mod producers;
mod progress;
#[cfg(test)]
mod tests;
mod trim;

pub use checkpoint::Checkpoint;
pub use group::{Consumer, Group, Pending};
pub use id::Id;
pub use node::{Fields, LARGEST_ENTRY, Node, NodeLimits, Record};
pub use producers::{Producers, content_id};
pub use trim::{References, Threshold, Trim};

use crate::collections::cow::{CowArc, Part, array_bytes};
use crate::value_type::ValueType;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Stream(Option<CowArc<State>>);

#[derive(Clone, Default)]
struct State {
    nodes: VecDeque<CowArc<Node>>,
    length: u64,
    counters: Counters,
    groups: BTreeMap<Arc<[u8]>, CowArc<Group>>,
    producers: Producers,
}

static EMPTY: State = State {
    nodes: VecDeque::new(),
    length: 0,
    counters: Counters { last_id: Id::ZERO, max_deleted_id: Id::ZERO, entries_added: 0 },
    groups: BTreeMap::new(),
    producers: Producers::EMPTY,
};

/// What a stream remembers of entries that it may no longer hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub last_id: Id,
    pub max_deleted_id: Id,
    pub entries_added: u64,
}

impl Stream {
    fn state(&self) -> &State {
        self.0.as_deref().unwrap_or(&EMPTY)
    }

    fn state_mut(&mut self) -> &mut State {
        CowArc::make_mut(self.0.get_or_insert_default())
    }

    pub fn len(&self) -> u64 {
        self.state().length
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn counters(&self) -> Counters {
        self.state().counters
    }

    /// That of the oldest entry, or zero.
    pub fn first_id(&self) -> Id {
        let node = self.nodes().find(|node| node.live() > 0);
        node.map_or(Id::ZERO, |node| node.record(node.undeleted_span().start).id)
    }

    /// A node may hold only deleted records.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.state().nodes.iter().map(|node| &**node)
    }

    /// The entries from `start` to `end`, both included.
    pub fn range(&self, start: Id, end: Id) -> impl DoubleEndedIterator<Item = Record<'_>> + Clone {
        let nodes = &self.state().nodes;
        let from = nodes.partition_point(|node| node.last_id() < start);
        let to = nodes.partition_point(|node| node.record(0).id <= end).max(from);
        nodes
            .range(from..to)
            .flat_map(move |node| node.span(start, end).map(|index| node.record(index)))
            .filter(|record| !record.is_deleted())
    }

    pub fn entries(&self) -> impl DoubleEndedIterator<Item = Record<'_>> + Clone {
        self.range(Id::ZERO, Id::MAX)
    }

    pub fn get(&self, id: Id) -> Option<Record<'_>> {
        self.range(id, id).next()
    }

    /// Adds an entry of at most [`LARGEST_ENTRY`] bytes, whose `id` exceeds the last identifier.
    pub fn append<'a>(&mut self, id: Id, fields: impl Fields<'a>, limits: NodeLimits) {
        let state = self.state_mut();
        assert!(id > state.counters.last_id);
        let bytes = fields.clone().map(|(name, value)| name.len() + value.len()).sum();
        // XSETID can move the last identifier back, to before some deleted records.
        state.forget_deleted_from(id);
        let fits = state.nodes.back().is_some_and(|node| node.has_room(bytes, limits));
        state.push(!fits, id, fields);
        state.counters.last_id = id;
        state.counters.entries_added = state.counters.entries_added.wrapping_add(1);
    }

    /// Adds a saved record, in a node of its own if `starts_node`. Returns false, and changes
    /// nothing, if it is out of order or its node is impossibly large.
    #[must_use]
    pub fn restore_record<'a>(
        &mut self,
        starts_node: bool,
        id: Id,
        is_deleted: bool,
        fields: impl Fields<'a>,
    ) -> bool {
        let state = self.state_mut();
        let no_limits = NodeLimits { bytes: 0, entries: 0 };
        let valid = state.nodes.back().map_or(id > Id::ZERO, |node| {
            id > node.last_id() && (starts_node || node.has_room(0, no_limits))
        });
        if !valid {
            return false;
        }
        let node = state.push(starts_node, id, fields);
        if is_deleted {
            node.delete(node.undeleted_span().end - 1);
            state.length -= 1;
        } else {
            state.counters.last_id = id;
        }
        true
    }

    /// Returns false, and changes nothing, if the last identifier is below an entry's.
    #[must_use]
    pub fn restore_counters(&mut self, counters: Counters) -> bool {
        let valid = self.entries().next_back().is_none_or(|last| last.id <= counters.last_id);
        if valid {
            self.state_mut().counters = counters;
        }
        valid
    }

    /// In order of name.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = (&[u8], &Group)> {
        self.state().groups.iter().map(|(name, group)| (&**name, &**group))
    }

    pub fn group(&self, name: &[u8]) -> Option<&Group> {
        self.state().groups.get(name).map(|group| &**group)
    }

    pub fn group_mut(&mut self, name: &[u8]) -> Option<&mut Group> {
        self.state_mut().groups.get_mut(name).map(CowArc::make_mut)
    }

    /// Returns false, and changes nothing, if the name is taken.
    pub fn add_group(&mut self, name: &[u8], group: Group) -> bool {
        self.group(name).is_none()
            && self.state_mut().groups.insert(name.into(), CowArc::new(group)).is_none()
    }

    pub fn remove_group(&mut self, name: &[u8]) -> bool {
        self.state_mut().groups.remove(name).is_some()
    }

    pub fn producers(&self) -> &Producers {
        &self.state().producers
    }

    pub fn producers_mut(&mut self) -> &mut Producers {
        &mut self.state_mut().producers
    }
}

impl ValueType for Stream {
    const NAME: &str = "stream";

    #[inline]
    fn ordered_len(&self) -> Option<usize> {
        Some(self.len() as usize)
    }

    fn encoding(&self) -> &'static str {
        "stream"
    }

    /// An estimate from a few nodes and groups.
    fn heap_bytes(&self) -> usize {
        let State { nodes, groups, producers, .. } = self.state();
        let some_groups: usize = groups.values().take(8).map(|group| group.heap_bytes()).sum();
        size_of::<State>()
            + crate::collections::estimate(nodes.len(), |index| nodes[index].heap_bytes())
            + some_groups * groups.len() / groups.len().clamp(1, 8)
            + producers.heap_bytes()
    }
}

impl State {
    fn push<'a>(&mut self, starts_node: bool, id: Id, fields: impl Fields<'a>) -> &mut Node {
        self.length += 1;
        match self.nodes.back_mut() {
            Some(node) if !starts_node => CowArc::make_mut(node).push(id, fields),
            last => {
                if let Some(full) = last.and_then(CowArc::get_mut) {
                    full.seal();
                }
                self.nodes.push_back(CowArc::new(Node::new(id, fields)));
            }
        }
        let last = self.nodes.len() - 1;
        CowArc::make_mut(&mut self.nodes[last])
    }

    fn forget_deleted_from(&mut self, id: Id) {
        while let Some(node) = self.nodes.back_mut().filter(|node| node.last_id() >= id) {
            if node.live() == 0 {
                self.nodes.pop_back();
            } else {
                CowArc::make_mut(node).forget_last();
            }
        }
    }
}

impl Part for State {
    fn own_bytes(&self) -> usize {
        array_bytes::<usize>(self.nodes.capacity())
            + 48 * self.groups.len()
            + self.producers.own_bytes()
    }
}
