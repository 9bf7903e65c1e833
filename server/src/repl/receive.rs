//! A replica's side of a full sync: loads the primary's snapshot, and swaps it in.
//!
//! ```text
//! socket ─▶ beside the old data ──────────────────────────────────────────────▶ swap
//!             └─ memory is full ─▶ the rest to disk ─▶ drop the old data ─▶ load on ─┘
//! ```
//!
//! A snapshot does not say how large it is, so the decision falls while it loads.
//!
//! Invariant: the files change only after the swap, and the old data is dropped only for a snapshot
//! that has arrived whole, unless `repl-diskless-load` is `flushdb`.

use super::link::{Link, in_term};
use super::{Replication, at_commit};
use crate::durability::{Aside, Durability, Outcome};
use ostraca_config::{Config, DisklessLoad, available_memory};
use ostraca_engine::GlobalContext;
use ostraca_keyspace::{Keyspace, budget, databases};
use ostraca_persistence::Input;
use ostraca_replication::{Backlog, KEEPALIVE, SnapshotBody, SnapshotHeader};
use ostraca_runtime::Instant;
use ostraca_runtime::threads::receive_within;
use ostraca_storage::memory;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

const KEEPALIVE_PERIOD: Duration = Duration::from_secs(1);
const SPOOL_PIECE: usize = 128 * 1024;

/// Replaces the data with the snapshot that follows on `link`, which is that of `offset`.
pub fn load(link: &mut Link<'_>, replid: String, offset: u64) -> Outcome {
    let mut header = SnapshotHeader::default();
    let body = loop {
        if let Some(body) = link.feed(|input| header.receive(input))? {
            break body;
        }
    };
    log::info!("Loading a snapshot from the primary");
    let (replication, started) = (link.replication, Instant::now());
    let memory_limit = memory_limit(&replication.engine.state().config);
    let mut snapshot = Snapshot {
        link,
        body,
        last_keepalive: started,
        received: 0,
        memory_limit,
        spool: None,
        has_dropped: false,
    };
    let outcome = snapshot.load(replid, offset);
    if snapshot.has_dropped {
        replication.engine.run_global_and_wait(|db| db.change_state(|state| state.loading = false));
    }
    if outcome.is_ok() {
        let seconds = started.elapsed().as_secs_f64();
        log::info!("Loaded the primary's {} bytes in {seconds:.3} seconds", snapshot.received);
    } else if snapshot.has_dropped {
        log::warn!("This replica is empty until a full sync succeeds. Its files are unchanged");
    }
    outcome
}

/// The memory within which the old data and the new may lie side by side.
fn memory_limit(config: &Config) -> Option<usize> {
    if config.repl_diskless_load == DisklessLoad::SwapDb {
        return None;
    }
    let limits = [config.maxmemory, available_memory() / 4 * 3];
    limits.into_iter().filter(|limit| *limit > 0).min().map(|limit| limit as usize)
}

/// The part of the link's input that is a snapshot.
struct Snapshot<'l, 's> {
    link: &'l mut Link<'s>,
    body: SnapshotBody,
    last_keepalive: Instant,
    received: u64,
    /// Past this, the old data must go. `None` if that is no longer a question.
    memory_limit: Option<usize>,
    /// What had not been loaded when the limit was reached. The file has no name.
    spool: Option<File>,
    has_dropped: bool,
}

impl Snapshot<'_, '_> {
    fn load(&mut self, replid: String, offset: u64) -> Outcome {
        let replication = self.link.replication;
        let mut input = Input::new("the primary's snapshot", Box::new(&mut *self), u64::MAX);
        let aside = Aside::read(&replication.durability, &mut input)?;
        drop(input);
        while self.receive(&mut [0; 1024])? > 0 {}
        self.spool = None;

        let backlog = Backlog::starting_at(replid, offset, aside.stream_database);
        self.run_alone(Aside::prepare, |replication, db| {
            aside.swap_in(&replication.durability, db)?;
            db.change_state(|state| {
                state.role.is_emptied = false;
                state.role.may_differ = false;
            });
            replication.link().has_diverged = false;
            replication.link().needs_full_sync = false;
            at_commit(db, |primary, _| primary.replace_backlog(backlog));
            Ok(())
        })
    }

    /// Runs `prepare`, and then `work` with every shard held, while no snapshot of ours runs.
    fn run_alone(
        &mut self,
        prepare: fn(&Durability),
        work: impl FnOnce(&Replication, &mut GlobalContext<'_, '_>) -> Outcome + Send + 'static,
    ) -> Outcome {
        let (term, (sender, done)) = (self.link.term, channel());
        self.link.replication.run_alone(move |replication| {
            prepare(&replication.durability);
            let outcome = in_term(replication, term, work);
            _ = sender.send(outcome.unwrap_or_else(|| Err("the role has changed".into())));
        });
        self.wait(&done)
    }

    /// Waits for another thread, and keeps the primary from timing out meanwhile.
    fn wait<T>(&mut self, done: &Receiver<T>) -> T {
        loop {
            if let Some(result) = receive_within(done, KEEPALIVE_PERIOD) {
                return result;
            }
            // No other sync may begin before that work ends, so a failure waits for the next read.
            _ = self.link.write(KEEPALIVE);
        }
    }

    fn keep_alive(&mut self) -> io::Result<()> {
        if self.last_keepalive.elapsed() < KEEPALIVE_PERIOD {
            return Ok(());
        }
        self.last_keepalive = Instant::now();
        self.link.write(KEEPALIVE)
    }

    /// Reads from the socket. Returns 0 at the end of the snapshot.
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.body.room(buffer.len());
        let mut count = 0;
        while count == 0 && room > 0 {
            self.keep_alive()?;
            count = self.link.read(&mut buffer[..room])?;
        }
        self.body.receive(&buffer[..count]);
        self.received += count as u64;
        self.link.replication.primary().counts.bytes_in += count as u64;
        self.link.replication.link().sync_bytes = (self.body.length().unwrap_or(0), self.received);
        Ok(count)
    }

    /// Drops the old data, if there is any.
    fn make_room(&mut self) -> Outcome {
        let engine = &self.link.replication.engine;
        if !engine.run_global_and_wait(|db| has_keys(db)) {
            return Ok(());
        }
        let config = &engine.state().config;
        if config.repl_diskless_load != DisklessLoad::FlushDb {
            log::info!("The snapshot does not fit beside the old data, so the rest goes to disk");
            self.spool = Some(self.receive_rest(config)?);
        }
        self.run_alone(|_| {}, drop_old_data)?;
        self.has_dropped = true;
        log::info!("The old data is dropped, to make room for the snapshot");
        let (sender, freed) = channel();
        engine.shared.lazyfree.then(move || {
            memory::release_free(true);
            _ = sender.send(());
        });
        self.wait(&freed);
        Ok(())
    }

    fn receive_rest(&mut self, config: &Config) -> Outcome<File> {
        let cannot_write = |error: io::Error| {
            format!(
                "it fits neither in memory beside the old data nor in {} ({error}). Make room, or \
                 set repl-diskless-load to flushdb",
                config.dir.display()
            )
        };
        let mut file = tempfile::tempfile_in(&config.dir).map_err(cannot_write)?;
        let mut piece = vec![0; SPOOL_PIECE];
        while let count @ 1.. = self.receive(&mut piece)? {
            file.write_all(&piece[..count]).map_err(cannot_write)?;
        }
        file.rewind()?;
        Ok(file)
    }
}

impl Read for Snapshot<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let shared = &self.link.replication.engine.shared;
        if self.memory_limit.take_if(|limit| budget::counted(shared) > *limit).is_some() {
            self.make_room().map_err(io::Error::other)?;
        }
        let Some(spool) = &mut self.spool else { return self.receive(buffer) };
        let count = spool.read(buffer)?;
        // The snapshot is whole, and is worth loading even if the primary has gone.
        _ = self.keep_alive();
        Ok(count)
    }
}

fn has_keys(db: &Keyspace<'_>) -> bool {
    db.shards().flat_map(|shard| &shard.databases).any(|database| !database.table.is_empty())
}

/// Empties memory alone: neither the AOF nor a replica is told to do the same.
fn drop_old_data(_: &Replication, db: &mut GlobalContext<'_, '_>) -> Outcome {
    if db.state().loading {
        return Err("the data is being loaded again".into());
    }
    db.change_state(|state| {
        state.loading = true;
        state.role.is_emptied = true;
    });
    databases::flush(db, None);
    at_commit(db, |primary, _| primary.replace_backlog(Backlog::default()));
    Ok(())
}
