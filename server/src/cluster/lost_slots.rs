//! Removes the keys of slots that another node has taken, in slices between which commands run.
//!
//! Invariant: no client can reach such a key. If its slot comes back before the work is done, the
//! rest goes at once, in the op that changes the routes. So it does before a manual failover or a
//! shutdown, since neither a replica nor the next start knows of the work.

use super::Member;
use ostraca_cluster::{Slot, SlotSet};
use ostraca_engine::GlobalContext;
use ostraca_keyspace::routes::Routes;
use ostraca_keyspace::{Event, Keyspace};
use ostraca_protocol::Names;
use ostraca_runtime::lock;
use std::collections::BTreeSet;
use std::sync::Arc;

/// About a fifth of a millisecond's worth.
const SLICE_KEYS: usize = 256;

#[derive(Default)]
pub struct LostSlots {
    slots: BTreeSet<Slot>,
    is_slice_queued: bool,
}

/// Removes up to `most` keys of a slot, whose shard must be held. Returns how many.
pub fn remove_keys(db: &mut Keyspace<'_>, slot: Slot, most: usize) -> usize {
    let mut removed = 0;
    while removed < most {
        let entries = db.tables().flat_map(|table| table.group(slot));
        let keys: Names = entries.take(SLICE_KEYS.min(most - removed)).map(|it| it.key()).collect();
        if keys.is_empty() {
            break;
        }
        for key in keys.iter() {
            if db.lookup_write(key).remove(Event::NONE) {
                db.propagate([b"DEL", key]);
            }
        }
        removed += keys.len();
    }
    removed
}

/// Like [`remove_keys`], outside a command. The running one, if any, is not propagated for it.
fn remove_unasked(db: &mut Keyspace<'_>, slot: Slot, most: usize) -> usize {
    let held = db.held_shards().len();
    remove_keys(&mut db.subview(0..held), slot, most)
}

impl Member {
    pub(super) fn note_lost(
        self: &Arc<Self>,
        db: &mut GlobalContext<'_, '_>,
        new: &SlotSet,
        routes: &Routes,
    ) {
        let mut lost = lock(&self.lost);
        lost.slots.extend(new.iter().filter(|slot| db.tables().any(|it| it.group_len(*slot) > 0)));
        if db.state().is_replica() {
            // Its primary's snapshot replaces all of the data.
            lost.slots.clear();
        }
        let is_back = |slot: &Slot| routes.is_in_shard(*slot) || routes.importing.contains(slot);
        let back: Vec<_> = lost.slots.extract_if(.., is_back).collect();
        drop(lost);
        for slot in back {
            remove_unasked(db, slot, usize::MAX);
        }
        self.request_slice();
    }

    /// Returns whether any key was left.
    pub fn remove_all_lost(&self, db: &mut GlobalContext<'_, '_>) -> bool {
        let slots = std::mem::take(&mut lock(&self.lost).slots);
        slots.into_iter().map(|slot| remove_unasked(db, slot, usize::MAX)).sum::<usize>() > 0
    }

    /// Queues a slice, if there is work and none is queued.
    pub(super) fn request_slice(self: &Arc<Self>) {
        let mut lost = lock(&self.lost);
        let Some(&slot) = lost.slots.first().filter(|_| !lost.is_slice_queued) else { return };
        lost.is_slice_queued = true;
        let member = Arc::clone(self);
        self.engine.run_on(usize::from(slot) % self.engine.sharding().shards(), move |db| {
            // During a pause the stream must stand still. The bus's next tick asks again.
            let may_remove = db.state().may_remove_keys();
            let is_lost = may_remove && lock(&member.lost).slots.contains(&slot);
            let is_done = is_lost && remove_unasked(db, slot, SLICE_KEYS) < SLICE_KEYS;
            let mut lost = lock(&member.lost);
            lost.is_slice_queued = false;
            if is_done {
                lost.slots.remove(&slot);
            }
            drop(lost);
            if may_remove {
                member.request_slice();
            }
        });
    }
}
