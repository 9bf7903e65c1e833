//! A primary's snapshot, loaded beside the data that it is to replace.
//!
//! Invariant: no write after the swap joins an AOF that began before it.

use super::rewrite::stop_aof;
use super::{Outcome, load};
use crate::client::CallerFlags;
use crate::engine::{Database, Keyspace};
use crate::scripting::Functions;
use crate::server::Server;
use crate::unshared;
use ostraca_lua::RestorePolicy;
use ostraca_persistence::Input;
use std::sync::Mutex;

pub struct Aside {
    shards: Vec<Mutex<Vec<Database>>>,
    libraries: Vec<Vec<u8>>,
    /// The database in which the primary's stream goes on.
    pub stream_database: u32,
}

impl Aside {
    pub fn read(server: &Server, input: &mut Input<'_>) -> Outcome<Self> {
        let shards: Vec<_> = server.sharding.data().iter().map(|_| Mutex::default()).collect();
        let mut rest = Mutex::default();
        load::begin(server, 0);
        let outcome = load::read(server, input, &shards, &rest, true);
        ostraca_storage::memory::publish();
        let load::Rest { libraries, stream_database } = std::mem::take(unshared(&mut rest));
        outcome.map(|()| Self { shards, libraries, stream_database })
    }

    /// Ends the AOF. The snapshotter begins another, with a new base, once it is free.
    pub fn prepare(server: &Server) {
        stop_aof(server);
    }

    /// The step must hold everything, and no snapshot may be running.
    pub fn swap_in(mut self, db: &mut Keyspace<'_>) -> Outcome {
        db.caller.flags |= CallerFlags::REPLAY;
        Functions::restore(db, &self.libraries, RestorePolicy::Flush)
            .map_err(|error| format!("its functions do not load: {error}"))?;
        db.flush(None);
        for (shard, loaded) in db.shards_mut().zip(&mut self.shards) {
            shard.databases = std::mem::take(unshared(loaded));
            shard.changes += 1;
        }
        db.server.persistence.status().is_save_scheduled |= !db.config().save.is_empty();
        Ok(())
    }
}
