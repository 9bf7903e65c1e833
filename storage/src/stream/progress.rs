//! How far a group has read, counted in entries.
//!
//! Identifiers do not say how many entries lie between them, so the count is known only at the
//! stream's ends, or while no entry ahead of the group was deleted. A loaded stream may bring any
//! counts, so they wrap, as they do in Redis.

use super::{Group, Id, Stream};

impl Stream {
    /// How many entries the stream had ever held up to `id`, if that is known.
    fn position(&self, id: Id) -> Option<u64> {
        let (counters, first) = (self.counters(), self.first_id());
        if counters.entries_added == 0 || id == counters.last_id {
            return Some(counters.entries_added);
        }
        if self.is_empty() && id < counters.last_id {
            return Some(counters.entries_added);
        }
        let has_gaps = counters.max_deleted_id != Id::ZERO && counters.max_deleted_id >= first;
        let behind_deletion = id != Id::ZERO && id < counters.max_deleted_id;
        (id <= first && id < counters.last_id && !has_gaps && !behind_deletion).then(|| {
            counters.entries_added.wrapping_sub(self.len()).wrapping_add((id == first).into())
        })
    }

    /// The group's own count, unless a deletion or a trim has invalidated it.
    fn trusted_count(&self, last_delivered: Id, entries_read: Option<u64>) -> Option<u64> {
        let deleted = self.counters().max_deleted_id;
        let gap_ahead = !self.is_empty() && deleted != Id::ZERO && deleted >= last_delivered;
        entries_read.filter(|_| last_delivered >= self.first_id() && !gap_ahead)
    }

    /// A group's `entries_read` once it has gone on from `last_delivered` to the entry `id`.
    pub fn read_after(&self, last_delivered: Id, entries_read: Option<u64>, id: Id) -> Option<u64> {
        match self.trusted_count(last_delivered, entries_read) {
            Some(count) => Some(count.wrapping_add(1)),
            None => self.position(id),
        }
    }

    /// How many entries a group has yet to read, if that is known.
    pub fn lag(&self, group: &Group) -> Option<i64> {
        let (counters, first) = (self.counters(), self.first_id());
        if counters.entries_added == 0 || self.is_empty() {
            return Some(0);
        }
        if group.last_delivered < first && counters.max_deleted_id < first {
            return Some(self.len() as i64);
        }
        let deleted = counters.max_deleted_id;
        let counted =
            group.entries_read.filter(|_| deleted == Id::ZERO || deleted < group.last_delivered);
        let read = counted.or_else(|| self.position(group.last_delivered))?;
        Some(counters.entries_added.wrapping_sub(read) as i64)
    }
}
