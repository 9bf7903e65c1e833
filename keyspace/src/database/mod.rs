//! One shard's share of one numbered database.

pub(crate) mod pins;

use crate::offload::Observers;
use ostraca_storage::Table;
use pins::Pins;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static INDEXES_SLOTS: AtomicBool = AtomicBool::new(false);

/// Has every database that this process makes from now on index its keys by slot.
pub fn index_slots() {
    INDEXES_SLOTS.store(true, Relaxed);
}

pub struct Database {
    pub table: Table,
    /// For each hash with expiring fields, a time no later than the first of their deadlines.
    pub field_deadlines: Deadlines,
    /// The expiring keys that a replica's own clients wrote, which no primary will remove.
    pub local_deadlines: Option<Box<Deadlines>>,
    /// Leases and absence markers. See [`crate::notes`].
    pub(crate) notes: Option<Box<Table>>,
    pub(crate) observers: Option<Box<Observers>>,
    pub walk: Option<Walk>,
    pub(crate) pins: Pins,
}

impl Default for Database {
    fn default() -> Self {
        let indexes_slots = INDEXES_SLOTS.load(Relaxed);
        Self {
            table: if indexes_slots { Table::grouped_by(crate::slot_of) } else { Table::default() },
            field_deadlines: Deadlines::default(),
            local_deadlines: None,
            notes: None,
            observers: None,
            walk: None,
            pins: Pins::default(),
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some(observers) = self.observers.take() {
            observers.end(&self.table);
        }
    }
}

/// Keys in order of a time.
#[derive(Default)]
pub struct Deadlines {
    by_key: HashMap<Arc<[u8]>, u64>,
    by_time: BTreeSet<(u64, Arc<[u8]>)>,
}

impl Deadlines {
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

    pub fn first_due(&self, now: u64) -> Option<Arc<[u8]>> {
        self.by_time
            .first()
            .filter(|(deadline, _)| *deadline <= now)
            .map(|(_, key)| Arc::clone(key))
    }
}

/// How far a snapshot has got in a database. It stays with the keys through SWAPDB.
#[derive(Clone, Copy)]
pub struct Walk {
    pub(crate) number: usize,
    pub(crate) cursor: u64,
}
