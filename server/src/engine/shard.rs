//! All that one lane owns. Commands reach it only through a [`super::Keyspace`].

use super::waiters::Waiters;
use super::watches::Watches;
use super::{Regime, Sharding};
use crate::memory::ShardMemory;
use crate::messaging::Audience;
use crate::persistence::{Saving, Walk};
use crate::scripting::Functions;
use ostraca_order::Lane;
use ostraca_storage::Table;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

pub struct Shard {
    pub lane: Lane,
    pub(super) regime: Arc<Regime>,
    /// Up to the highest that was ever written to.
    pub databases: Vec<Database>,
    pub watches: Watches,
    pub waiters: Waiters,
    /// Counts every change to a key.
    pub changes: u64,
    /// Counts the steps that it was on loan to, which is its load.
    pub steps: u64,
    /// While a snapshot has keys left to take from here.
    pub saving: Option<Box<Saving>>,
    /// Some database may have leases or absences.
    pub(super) has_notes: bool,
    pub memory: ShardMemory,
    /// Housekeeping has work left here, and is coming back for it.
    pub(super) is_sweeping: bool,
    /// Only in the control shard, which has no keys.
    pub(super) control: Option<Box<Control>>,
}

/// State without keys, whose changes need a place in the order.
#[derive(Default)]
pub struct Control {
    pub functions: Functions,
    pub audience: Audience,
}

impl Shard {
    pub fn new(lane: Lane, sharding: &Sharding, regime: &Arc<Regime>) -> Self {
        Self {
            lane,
            regime: Arc::clone(regime),
            databases: Vec::new(),
            watches: Watches::default(),
            waiters: Waiters::default(),
            changes: 0,
            steps: 0,
            saving: None,
            has_notes: false,
            memory: ShardMemory::default(),
            is_sweeping: false,
            control: (lane == sharding.control()).then(Box::default),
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

    #[cold]
    fn add_databases(&mut self, last: u32) {
        self.databases.resize_with(last as usize + 1, Database::default);
    }
}

#[derive(Default)]
pub struct Database {
    pub table: Table,
    pub field_deadlines: FieldDeadlines,
    /// Leases and absences.
    pub(super) notes: Option<Box<Table>>,
    pub walk: Option<Walk>,
}

/// For each hash with expiring fields, a time no later than the first of their deadlines.
#[derive(Default)]
pub struct FieldDeadlines {
    by_key: HashMap<Arc<[u8]>, u64>,
    by_time: BTreeSet<(u64, Arc<[u8]>)>,
}

impl FieldDeadlines {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub fn set(&mut self, key: &[u8], deadline: Option<u64>) {
        if self.by_key.get(key).copied() == deadline {
            return;
        }
        if let Some((key, old)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(old, key));
        }
        if let Some(deadline) = deadline {
            let key: Arc<[u8]> = key.into();
            self.by_key.insert(Arc::clone(&key), deadline);
            self.by_time.insert((deadline, key));
        }
    }

    /// A key that has a field due.
    pub fn first_due(&self, now: u64) -> Option<Arc<[u8]>> {
        self.by_time
            .first()
            .filter(|(deadline, _)| *deadline <= now)
            .map(|(_, key)| Arc::clone(key))
    }
}
