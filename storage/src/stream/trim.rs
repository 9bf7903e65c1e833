//! Removing entries: one by its identifier, or the oldest.

use super::{Id, State, Stream};
use crate::collections::cow::CowArc;

/// What deleting an entry means for the groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum References {
    /// It stays pending where it was.
    #[default]
    Keep,
    /// It stops being pending.
    Delete,
    /// It is not deleted until every group has read and acknowledged it.
    Respect,
}

#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    MaxLength(u64),
    MinId(Id),
}

#[derive(Clone, Copy, Debug)]
pub struct Trim {
    pub threshold: Threshold,
    /// Stop at the first node that cannot go whole.
    pub approximate: bool,
    /// The most entries to remove. Zero is no limit.
    pub limit: u64,
    pub references: References,
}

impl Stream {
    /// Whether some group has yet to read the entry, or to acknowledge it.
    pub fn is_needed(&self, id: Id) -> bool {
        self.state().is_needed(id)
    }

    /// Acknowledges an entry in every group. Returns whether it was pending in any.
    pub fn acknowledge_everywhere(&mut self, id: Id) -> bool {
        self.state_mut().acknowledge_everywhere(id)
    }

    /// Returns whether the entry was there.
    pub fn delete(&mut self, id: Id) -> bool {
        if self.get(id).is_none() {
            return false;
        }
        let state = self.state_mut();
        let index = state.nodes.partition_point(|node| node.last_id() < id);
        if state.nodes[index].live() == 1 {
            state.nodes.remove(index);
        } else {
            let node = CowArc::make_mut(&mut state.nodes[index]);
            node.delete(node.span(id, id).start);
        }
        state.length -= 1;
        state.counters.max_deleted_id = state.counters.max_deleted_id.max(id);
        true
    }

    /// Returns the number of entries removed.
    pub fn trim(&mut self, trim: Trim) -> u64 {
        let state = self.state_mut();
        let before = state.length;
        let mut index = 0;
        while let Some(node) = state.nodes.get(index) {
            let live = node.live() as u64;
            let whole = match trim.threshold {
                Threshold::MaxLength(length) if state.length <= length => break,
                Threshold::MaxLength(length) => state.length - live >= length,
                Threshold::MinId(id) => node.last_id() < id,
            };
            let at_once = trim.references == References::Keep;
            if (trim.limit != 0 && before - state.length + live > trim.limit)
                || (trim.approximate && at_once && !whole)
            {
                break;
            }
            if whole && at_once {
                state.length -= live;
                state.nodes.remove(index);
                continue;
            }
            state.trim_within(index, trim);
            if !whole {
                break;
            }
            match state.nodes[index].live() {
                0 => drop(state.nodes.remove(index)),
                _ => index += 1,
            }
        }
        before - state.length
    }
}

impl State {
    fn is_needed(&self, id: Id) -> bool {
        self.groups.values().any(|group| group.needs(id))
    }

    fn acknowledge_everywhere(&mut self, id: Id) -> bool {
        let holders = self.groups.values_mut().filter(|group| group.pending(id).is_some());
        holders.fold(false, |any, group| CowArc::make_mut(group).acknowledge(id) | any)
    }

    fn trim_within(&mut self, node: usize, trim: Trim) {
        for index in self.nodes[node].undeleted_span() {
            let record = self.nodes[node].record(index);
            let id = record.id;
            match trim.threshold {
                Threshold::MaxLength(length) if self.length <= length => break,
                Threshold::MinId(least) if id >= least => break,
                _ if record.is_deleted() => continue,
                _ => {}
            }
            match trim.references {
                References::Respect if self.is_needed(id) => continue,
                References::Delete => drop(self.acknowledge_everywhere(id)),
                _ => {}
            }
            CowArc::make_mut(&mut self.nodes[node]).delete(index);
            self.length -= 1;
        }
    }
}
