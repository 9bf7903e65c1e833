//! The memory that one snapshot keeps alive on all shards, and its bound.
//!
//! Invariant: whatever is charged here does not count against `maxmemory`.

use crate::uncounted::{Account, Charge};
use crate::{Shared, budget};
use ostraca_storage::memory;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Any snapshot may keep this much, and [`SHARD_BYTES`] for each shard's chunks and writer.
const LEAST_BYTES: usize = 16 << 20;
const SHARD_BYTES: usize = 1 << 20;

pub struct Ledger {
    account: Arc<Account>,
    used_at_start: usize,
    is_abandoned: AtomicBool,
}

impl Ledger {
    pub fn begin() -> Arc<Self> {
        let used_at_start = memory::used();
        Arc::new(Self { account: Arc::default(), used_at_start, is_abandoned: false.into() })
    }

    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    pub fn charge(&self, bytes: usize) -> Charge {
        Charge::new(&self.account, bytes)
    }

    /// The bytes that the snapshot may keep: the part of `maxmemory` that the data leaves free, and
    /// a quarter of it more. Without `maxmemory`, as much as a fork could copy.
    pub fn limit(&self, shared: &Shared, maxmemory: u64) -> usize {
        let least = LEAST_BYTES + SHARD_BYTES * shared.sharding.shards();
        match maxmemory as usize {
            0 => self.used_at_start + least,
            limit => {
                limit.saturating_sub(budget::counted(shared)).saturating_add(least.max(limit / 4))
            }
        }
    }

    /// Whether the snapshot was for replicas, and has been given up.
    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Relaxed)
    }

    /// Fails, with the kind `OutOfMemory`, once the snapshot is abandoned.
    pub fn ensure_kept(&self) -> io::Result<()> {
        if self.is_abandoned() {
            let reason = "writes made it keep more memory than ostraca_current_cow_limit in INFO";
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, reason));
        }
        Ok(())
    }

    /// Has the shards keep nothing more for a snapshot for replicas.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, Relaxed);
    }
}
