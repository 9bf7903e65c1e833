//! All that one shard owns.
//!
//! Invariant: one thread at a time holds a shard. Commands reach it only through a
//! [`crate::Keyspace`].

use crate::database::{Database, Walk};
use crate::snapshot::ShardSnapshot;
use crate::victims::ClockHand;
use crate::waiters::Waiters;
use crate::watches::Watches;
use crate::{Attachments, Lazyfree, RuntimeState, Sharding};
use ostraca_order::ShardId;
use ostraca_storage::eviction::Ghosts;
use ostraca_storage::{DefragCursor, Table};
use std::sync::Arc;

pub struct Shard {
    pub id: ShardId,
    /// The runtime state as of this shard's position in the order.
    pub state: Arc<RuntimeState>,
    /// The databases up to the highest that has been written to.
    pub databases: Vec<Database>,
    pub watches: Watches,
    pub waiters: Waiters,
    /// Counts every change to a key.
    pub changes: u64,
    /// Counts the ops run while it was held, as a measure of its load.
    pub ops: u64,
    /// Set while a snapshot still needs keys from this shard.
    pub saving: Option<Box<ShardSnapshot>>,
    /// Some database may have leases or absences.
    pub(crate) has_notes: bool,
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
            changes: 0,
            ops: 0,
            saving: None,
            has_notes: false,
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
        assert!(self.saving.replace(Box::new(saving)).is_none(), "one snapshot at a time");
    }

    /// Sends the running snapshot's writer one more chunk, if any is left.
    pub fn snapshot_slice(&mut self, lazyfree: &Lazyfree) {
        self.saving.take_if(|saving| saving.slice(self.id, &mut self.databases, lazyfree));
    }

    #[cold]
    fn add_databases(&mut self, last: u32) {
        self.databases.resize_with(last as usize + 1, Database::default);
    }
}

/// What a shard keeps for eviction and defragmentation.
#[derive(Default)]
pub struct ShardMemory {
    pub ghosts: Ghosts,
    pub(crate) hand: ClockHand,
    pub(crate) defragmentation: Defragmentation,
}

/// Where a shard's pass over its values stands.
#[derive(Default)]
pub(crate) struct Defragmentation {
    /// The database, the cursor in it, and when the pass began.
    pub pass: Option<(usize, DefragCursor, i64)>,
    pub rests_until: i64,
}
