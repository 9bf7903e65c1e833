//! The only places where a table brings its slots and its slab together.
//!
//! Invariant: the slots in a table's segments own exactly the blocks that its slab has handed out.
//! The table makes a slot only in [`Table::insert`], from its own slab, and puts it in one of its
//! own segments. Slots move only among those, and leave only here, to be freed. Neither a slot nor
//! the slab is ever borrowed from outside the table, so a borrow of the table is a borrow of all of
//! them.
#![allow(unsafe_code)]

use super::entry::Entry;
use super::slot::SlotMut;
use super::{SlotId, Table};
use crate::value::Value;

impl Table {
    #[inline]
    pub(super) fn slot_mut(&mut self, id: SlotId) -> SlotMut<'_> {
        let slot = self.segments[id.segment as usize].slot_mut(id.place());
        // SAFETY: the slot is in this table, so it is empty or its block is from this slab.
        unsafe { SlotMut::new(slot, &mut self.slab) }
    }

    /// Takes a slot out of its segment and frees its block. Returns the object that it held, if any.
    #[inline]
    pub(super) fn free_slot(&mut self, id: SlotId) -> Option<Value> {
        let slot = self.segments[id.segment as usize].remove(id.place());
        // SAFETY: the slot was in this table, so its block is from this slab.
        unsafe { slot.free(&mut self.slab) }
    }

    /// The key's hash and the address of each entry that is worth moving out of a sparse page.
    pub(super) fn entries_to_move(&mut self) -> Vec<(u64, usize)> {
        let mut entries = Vec::new();
        // SAFETY: the slab asks only about blocks that are handed out, and each holds a whole entry
        // that was allocated for a size of this class.
        let blocks = unsafe { self.slab.blocks_to_move(|block| Entry::new(block).block_size()) };
        for block in blocks {
            // SAFETY: the block is handed out, so a slot of this table owns a whole entry there, and
            // the table is borrowed exclusively.
            let entry = unsafe { Entry::new(block) };
            entries.push((crate::hash(entry.key()), block.addr().get()));
        }
        entries
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        for segment in &mut self.segments {
            for slot in segment.take_slots() {
                // SAFETY: the slot was in this table, so its block is from this slab.
                drop(unsafe { slot.free(&mut self.slab) });
            }
        }
    }
}
