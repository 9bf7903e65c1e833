//! All that one shard owns.
//!
//! Invariant: one thread at a time holds a shard. Commands reach it only through a
//! [`crate::Keyspace`].

use crate::database::{Database, Walk};
use crate::hit_curve::Events;
use crate::packing::ShardPacking;
use crate::snapshot::{ShardSnapshot, TICK_WAIT, WRITE_WAIT};
use crate::victims::ClockHand;
use crate::view::Readers;
use crate::view::loads::Loads;
use crate::waiters::Waiters;
use crate::watches::Watches;
use crate::{Attachments, RuntimeState, Sharding, Shared};
use ostraca_order::ShardId;
use ostraca_storage::eviction::Ghosts;
use ostraca_storage::{DefragCursor, SlotId, Table};
use std::sync::Arc;

pub struct Shard {
    pub id: ShardId,
    /// The runtime state as of this shard's position in the order.
    pub state: Arc<RuntimeState>,
    /// The databases up to the highest that has been written to.
    pub databases: Vec<Database>,
    pub watches: Watches,
    pub waiters: Waiters,
    pub(crate) readers: Readers,
    /// Counts every change to a key.
    pub changes: u64,
    /// Counts the ops run while it was held, as a measure of its load.
    pub ops: u64,
    /// The time that those ops took.
    pub busy_nanoseconds: u64,
    /// Set while a snapshot still needs keys from this shard, or has some of its values pinned.
    pub saving: Option<Box<ShardSnapshot>>,
    pub(crate) loads: Loads,
    /// There may be leases, absences or loads.
    pub(crate) has_notes: bool,
    /// Some database may have slow commands that observe its keys.
    pub(crate) has_observers: bool,
    pub memory: ShardMemory,

    /// The state that belongs to no key. Only the control shard has it.
    pub control: Option<Attachments>,
}

impl Shard {
    pub fn new(shard_id: ShardId, sharding: &Sharding, state: &Arc<RuntimeState>) -> Self {
        Self {
            id: shard_id,
            state: Arc::clone(state),
            databases: Vec::new(),
            watches: Watches::default(),
            waiters: Waiters::default(),
            readers: Readers::default(),
            changes: 0,
            ops: 0,
            busy_nanoseconds: 0,
            saving: None,
            loads: Loads::default(),
            has_notes: false,
            has_observers: false,
            memory: ShardMemory::default(),

            control: (shard_id == sharding.control()).then(Attachments::new),
        }
    }

    #[inline]
    pub fn table(&self, db: u32) -> Option<&Table> {
        self.databases.get(db as usize).map(|database| &database.table)
    }

    #[inline]
    pub(crate) fn database_mut(&mut self, db: u32) -> &mut Database {
        if self.databases.len() <= db as usize {
            self.add_databases(db);
        }
        &mut self.databases[db as usize]
    }

    /// Starts a snapshot of every key that is here now, with the value that it has now.
    pub fn begin_snapshot(&mut self, saving: ShardSnapshot) {
        for (number, database) in self.databases.iter_mut().enumerate() {
            database.table.begin_snapshot();
            database.walk = Some(Walk { number, cursor: 0 });
        }
        let previous = self.saving.replace(Box::new(saving));
        assert!(previous.is_none_or(|previous| previous.has_sent_all()), "one snapshot at a time");
    }

    /// Sends the running snapshot's writer one more chunk, if any is left.
    pub fn snapshot_slice(&mut self, shared: &Shared) {
        let Some(saving) = &mut self.saving else { return };
        saving.slice(self.id, &mut self.databases, shared);
        if saving.has_flushed() {
            self.wait_for_snapshot(shared);
        }
        self.forget_written();
    }

    pub(crate) fn snapshot_cron(&mut self, shared: &Shared) {
        let Some(saving) = &mut self.saving else { return };
        saving.catch_up(shared, self.state.config.maxmemory, TICK_WAIT);
        self.forget_written();
    }

    /// Forgets the pins that have been written, and the snapshot once all of it has.
    fn forget_written(&mut self) {
        self.saving.take_if(|saving| saving.is_written());
        for database in &mut self.databases {
            database.pins.forget_written();
        }
    }

    /// Follows a write that made the snapshot keep more, and waits if that is now too much.
    pub(crate) fn wait_for_snapshot(&mut self, shared: &Shared) {
        if let Some(saving) = &mut self.saving {
            saving.catch_up(shared, self.state.config.maxmemory, WRITE_WAIT);
        }
    }

    /// Saves an entry that is about to change, unless it has been saved already.
    #[inline(never)]
    pub(crate) fn save_early(&mut self, shared: &Shared, db: u32, slot: SlotId) {
        let database = &mut self.databases[db as usize];
        if self.saving.as_mut().is_some_and(|saving| saving.save_early(database, slot)) {
            self.wait_for_snapshot(shared);
        }
    }

    /// Like [`Self::save_early`], for a value that is about to leave its key.
    #[inline(never)]
    pub(crate) fn save_before_removal(&mut self, shared: &Shared, db: u32, slot: SlotId) {
        self.save_early(shared, db, slot);
        let Database { table, pins, .. } = &mut self.databases[db as usize];
        if pins.give_up(table.entry(slot).key()) {
            self.wait_for_snapshot(shared);
        }
    }

    #[cold]
    fn add_databases(&mut self, last: u32) {
        self.databases.resize_with(last as usize + 1, Database::default);
    }
}

/// What a shard keeps for eviction, the hit curve, defragmentation and packing.
#[derive(Default)]
pub struct ShardMemory {
    pub ghosts: Ghosts,
    pub(crate) hand: ClockHand,
    pub(crate) events: Events,
    pub(crate) defragmentation: Defragmentation,
    pub(crate) packing: Option<Box<ShardPacking>>,
}

/// Where a shard's pass over its values stands.
#[derive(Default)]
pub(crate) struct Defragmentation {
    /// The database, the cursor in it, and when the pass began.
    pub pass: Option<(usize, DefragCursor, i64)>,
    pub rests_until: i64,
}
