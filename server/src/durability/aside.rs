//! A primary's snapshot, loaded beside the data that it is to replace.
//!
//! Invariant: no write after the swap joins an AOF that began before it.

use super::rewrite::stop_aof;
use super::{Outcome, load};
use crate::durability::Durability;
use crate::scripts::Functions;
use ostraca_engine::GlobalContext;
use ostraca_keyspace::client::CallerFlags;
use ostraca_keyspace::{Database, databases};
use ostraca_lua::RestorePolicy;
use ostraca_persistence::Input;
use ostraca_runtime::unshared;
use std::sync::Mutex;

pub struct Aside {
    shards: Vec<Mutex<Vec<Database>>>,
    libraries: Vec<Vec<u8>>,
    /// The database that the primary's stream has selected where the snapshot ends.
    pub stream_database: u32,
}

impl Aside {
    pub fn read(durability: &Durability, input: &mut Input<'_>) -> Outcome<Self> {
        let shards: Vec<_> =
            durability.engine.sharding().data().iter().map(|_| Mutex::default()).collect();
        let mut rest = Mutex::default();
        load::begin(durability, 0);
        durability.status().loading.is_from_primary = true;
        let outcome = load::read(durability, input, &shards, &rest, true);
        durability.status().loading.is_from_primary = false;
        ostraca_storage::memory::publish();
        let load::Rest { libraries, stream_database } = std::mem::take(unshared(&mut rest));
        outcome.map(|()| Self { shards, libraries, stream_database })
    }

    /// Stops the AOF before a swap. The snapshotter starts a new one as soon as it is idle.
    pub fn prepare(durability: &Durability) {
        stop_aof(durability);
    }

    /// Replaces the server's data and functions. No snapshot may be running.
    pub fn swap_in(mut self, durability: &Durability, db: &mut GlobalContext<'_, '_>) -> Outcome {
        db.caller.flags |= CallerFlags::REPLAY;
        Functions::restore(&durability.scripts, db, &self.libraries, RestorePolicy::Flush)
            .map_err(|error| format!("its functions do not load: {error}"))?;
        databases::flush(db, None);
        for (shard, loaded) in db.shards_mut().zip(&mut self.shards) {
            shard.databases = std::mem::take(unshared(loaded));
            shard.changes += 1;
        }
        if !db.config().save.is_empty() {
            durability.status().schedule_save("the data of a full sync");
        }
        Ok(())
    }
}
