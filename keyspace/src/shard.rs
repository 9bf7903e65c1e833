//! All that one shard owns. Commands reach it only through a [`super::Keyspace`].

use crate::database::{Database, Walk};
use crate::snapshot::Saving;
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
    /// As of its own position in the order.
    pub state: Arc<RuntimeState>,
    /// Up to the highest that was ever written to.
    pub databases: Vec<Database>,
    pub watches: Watches,
    pub waiters: Waiters,
    /// Counts every change to a key.
    pub changes: u64,
    /// Counts the ops that it was on loan to, which is its load.
    pub ops: u64,
    /// While a snapshot has keys left to take from here.
    pub saving: Option<Box<Saving>>,
    /// Some database may have leases or absences.
    pub(crate) has_notes: bool,
    pub memory: ShardMemory,

    /// Only the control shard has these, and it has no keys.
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
    pub fn database_mut(&mut self, db: u32) -> &mut Database {
        if self.databases.len() <= db as usize {
            self.add_databases(db);
        }
        &mut self.databases[db as usize]
    }

    /// Every key that is here now will go to the snapshot, as it is now.
    pub fn begin_snapshot(&mut self, saving: Saving) {
        for (number, database) in self.databases.iter_mut().enumerate() {
            database.table.begin_snapshot();
            database.walk = Some(Walk { number, cursor: 0 });
        }
        assert!(self.saving.replace(Box::new(saving)).is_none(), "one snapshot at a time");
    }

    /// Sends the running snapshot's writer one more piece, if it has any left to send.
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
