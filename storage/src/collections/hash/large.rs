//! The large form of a hash.
//!
//! Invariant: `deadlines` holds exactly the fields of the table that have one, scored by it. It
//! allocates nothing until one does.

use super::{Deadline, Field};
use crate::collections::cow::Part;
use crate::collections::index::short_hash;
use crate::collections::table::Table;
use crate::collections::{Limits, SortedSet, chunks};
use crate::prefetch::PrefetchMember;
use crate::value_type::ValueType;

#[derive(Clone)]
pub struct Large {
    pub table: Table<2>,
    pub deadlines: SortedSet,
}

impl Large {
    #[inline]
    pub fn field<'a>(&self, [name, value]: [&'a [u8]; 2]) -> Field<'a> {
        let deadline = if self.deadlines.is_empty() { None } else { self.deadlines.score(name) };
        Field { name, value, deadline: deadline.map(|time| time as u64) }
    }

    #[inline]
    pub fn insert(&mut self, name: &[u8], value: &[u8], deadline: Deadline) -> bool {
        match deadline {
            Deadline::Keep => {}
            Deadline::Clear => self.set_deadline(name, None),
            Deadline::At(time) => self.set_deadline(name, Some(time)),
        }
        self.table.insert(short_hash(name), [name, value])
    }

    #[inline]
    pub fn set_deadline(&mut self, name: &[u8], deadline: Option<u64>) {
        if let Some(time) = deadline {
            // The deadlines stay packed only while a lookup among them costs no more than hashing.
            let limits = Limits { zset_max_listpack_entries: 16, ..Limits::default() };
            self.deadlines.insert(name, time as f64, &limits);
        } else if !self.deadlines.is_empty() {
            self.deadlines.remove(name);
            self.forget_empty_deadlines();
        }
    }

    pub fn forget_empty_deadlines(&mut self) {
        if self.deadlines.is_empty() {
            self.deadlines = SortedSet::default();
        }
    }

    pub fn defragment(&mut self, cursor: u64) -> u64 {
        chunks::defragment_both(
            cursor,
            |cursor| self.table.defragment(cursor),
            |cursor| self.deadlines.defragment(cursor).unwrap_or(0),
        )
    }
}

impl PrefetchMember for Large {
    #[inline]
    fn prefetch_member(&self, hash: u32, level: u8) -> bool {
        self.table.prefetch_member(hash, level)
    }
}

impl Part for Large {
    fn own_bytes(&self) -> usize {
        self.table.own_bytes()
    }

    fn whole_bytes(&self) -> usize {
        self.table.heap_bytes() + self.deadlines.heap_bytes()
    }
}
