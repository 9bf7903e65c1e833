//! A shard's side of a point-in-time snapshot, which is taken while the shard keeps serving.
//!
//! Invariant: every key alive when the snapshot began is written exactly once, with the value and
//! the database it had then.
//!
//! A cursor saves a slice of the shard whenever the writer asks for one. The write hooks save an
//! entry that is about to change first, and a flush hands over the whole database. A large value is
//! only pinned, and the writer's thread encodes it. Nothing here opens a file.
//!
//! All that the snapshot keeps alive is charged to its [`Ledger`]. Past the ledger's limit, a shard
//! sends first what frees memory, and waits a little for the writer after each write that adds more.
//! A snapshot for replicas is abandoned instead, since its writer goes at their pace.

mod ledger;
mod output;

pub use crate::database::pins::{Pin, Pinned};
pub use ledger::Ledger;
pub use output::{ChunkSender, SnapshotChunk};

use crate::Shared;
use crate::database::{Database, Walk};
use crate::uncounted::Charge;
use crate::usage::UsageCodec;
use ostraca_config::Config;
use ostraca_order::ShardId;
use ostraca_persistence::rdb::{Attributes, FUNCTIONS_VERSION, OLDEST_VERSION, Target, ValueRef};
use ostraca_runtime::{Instant, threads};
use ostraca_storage::{Entry, SlotId};
use output::Output;
use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The cursor steps in one slice, each over about a hundred entries.
const SLICE_STEPS: usize = 24;
/// Past the limit, a write that made the snapshot keep more waits this long at most.
pub(crate) const WRITE_WAIT: Duration = Duration::from_millis(20);
/// New keys can take the snapshot past its limit too, so the shard also waits for most of each tick.
pub(crate) const TICK_WAIT: Duration = Duration::from_millis(80);
const POLL_PERIOD: Duration = Duration::from_micros(200);
/// A waiting shard keeps so many chunks of a flushed database ahead of the writer.
const CHUNKS_AHEAD: usize = 4;

/// How a snapshot writes keys.
#[derive(Clone, Copy)]
pub struct SnapshotOptions {
    pub compress: bool,
    usage: UsageCodec,
    /// The kind of replica that will read it, if it is for a full sync.
    pub replica: Option<Target>,
}

impl SnapshotOptions {
    pub fn new(config: &Config, usage: UsageCodec) -> Self {
        Self { compress: config.rdbcompression, replica: None, usage }
    }

    pub fn target(self) -> Target {
        self.replica.unwrap_or(Target::NEWEST)
    }

    #[inline]
    pub fn attributes(self, database: usize, entry: Entry<'_>) -> Attributes {
        let usage = self.usage.save(entry.usage());
        Attributes { database, deadline: entry.deadline(), extension: entry.extension(), usage }
    }
}

/// The oldest RDB version that holds everything written so far.
#[derive(Clone)]
pub struct NeededVersion(Arc<AtomicU16>);

impl NeededVersion {
    pub fn new(libraries: &[Vec<u8>]) -> Self {
        Self(Arc::new(if libraries.is_empty() { OLDEST_VERSION } else { FUNCTIONS_VERSION }.into()))
    }

    #[inline]
    pub fn admit(&self, value: ValueRef<'_>) {
        let version = Target::NEWEST.version_of(value);
        if version > self.get() {
            self.0.fetch_max(version, Relaxed);
        }
    }

    pub fn get(&self) -> u16 {
        self.0.load(Relaxed)
    }
}

/// A shard's side of the running snapshot. It lasts until the writer has dropped every pin.
pub struct ShardSnapshot {
    ledger: Arc<Ledger>,
    is_for_replicas: bool,
    /// `None` once the last chunk is sent, which tells the writer that no more will come.
    output: Option<Output>,
    /// Has a clone in `output`, and in each chunk that is not written yet.
    unwritten: Arc<()>,
    /// Databases that were flushed before they were saved.
    flushed: Vec<(Database, Charge)>,
}

impl ShardSnapshot {
    pub fn new(
        ledger: &Arc<Ledger>,
        options: SnapshotOptions,
        version: NeededVersion,
        writer: ChunkSender,
    ) -> Self {
        let unwritten = Arc::default();
        Self {
            ledger: Arc::clone(ledger),
            is_for_replicas: options.replica.is_some(),
            output: Some(Output::new(ledger, options, version, Arc::clone(&unwritten), writer)),
            unwritten,
            flushed: Vec::new(),
        }
    }

    pub(crate) fn has_sent_all(&self) -> bool {
        self.output.is_none()
    }

    pub(crate) fn is_written(&self) -> bool {
        self.has_sent_all() && self.unwritten_chunks() == 0
    }

    pub(crate) fn has_flushed(&self) -> bool {
        !self.flushed.is_empty()
    }

    /// Sends the writer one more chunk, if any is left.
    pub(crate) fn slice(&mut self, shard: ShardId, databases: &mut [Database], shared: &Shared) {
        let mut steps = SLICE_STEPS;
        let is_done = self.walk_flushed(shared, &mut steps);
        let Some(output) = &mut self.output else { return };
        let is_done = is_done && databases.iter_mut().all(|it| walk(output, it, &mut steps));
        output.send((!is_done).then_some(shard));
        if is_done {
            self.output = None;
        }
    }

    /// Saves an entry, unless it has been saved already. Returns whether that sent a chunk.
    pub(crate) fn save_early(&mut self, database: &mut Database, slot: SlotId) -> bool {
        let Some((output, walk)) = self.output.as_mut().zip(database.walk) else { return false };
        let Some(entry) = database.table.take_unsaved(slot) else { return false };
        output.save(walk.number, entry, &mut database.pins);
        let is_full = output.is_full();
        if is_full {
            output.send(None);
        }
        is_full
    }

    fn unwritten_chunks(&self) -> usize {
        Arc::strong_count(&self.unwritten) - 1 - usize::from(self.output.is_some())
    }

    /// Continues through the flushed databases, and frees each that is done. Returns whether all are.
    fn walk_flushed(&mut self, shared: &Shared, steps: &mut usize) -> bool {
        while let Some((output, (database, _))) = self.output.as_mut().zip(self.flushed.last_mut())
        {
            if !self.ledger.is_abandoned() && !walk(output, database, steps) {
                return false;
            }
            let (mut database, charge) = self.flushed.pop().expect("it was just seen");
            let bytes = charge.bytes().saturating_sub(database.pins.give_up_all());
            let keys = database.table.len();
            shared.lazyfree.discard(database, keys, bytes);
        }
        true
    }

    /// While the snapshot is past its limit, helps the writer to free what this shard left to it.
    /// A snapshot for replicas is abandoned instead.
    pub(crate) fn catch_up(&mut self, shared: &Shared, maxmemory: u64, patience: Duration) {
        let mut started = None;
        while self.ledger.account().bytes() > self.ledger.limit(shared, maxmemory)
            && !self.ledger.is_abandoned()
        {
            if self.is_for_replicas {
                return self.ledger.abandon();
            }
            if started.get_or_insert_with(Instant::now).elapsed() >= patience {
                return;
            }
            let unwritten = self.unwritten_chunks();
            let has_more = self.has_flushed() || self.output.as_ref().is_some_and(Output::has_pins);
            if has_more && unwritten < CHUNKS_AHEAD {
                self.walk_flushed(shared, &mut { SLICE_STEPS });
                self.output.as_mut().expect("the last chunk is not sent").send(None);
            } else if unwritten > 0 {
                threads::sleep(POLL_PERIOD);
            } else {
                // Other shards hold the rest, and this thread may be keeping them from running.
                return;
            }
        }
    }
}

/// Continues through a database while the slice has `steps` and room. Returns whether it is done.
fn walk(output: &mut Output, database: &mut Database, steps: &mut usize) -> bool {
    let Database { table, walk, pins, .. } = database;
    while let Some(Walk { number, cursor }) = *walk {
        if *steps == 0 || output.is_full() {
            return false;
        }
        *steps -= 1;
        let cursor = table.scan_unsaved(cursor, |entry| output.save(number, entry, pins));
        *walk = (cursor != 0).then_some(Walk { number, cursor });
    }
    true
}

/// Takes a flushed database, and gives it back unless a snapshot still needs it.
pub(crate) fn keep_flushed(
    saving: &mut Option<Box<ShardSnapshot>>,
    mut database: Database,
) -> Option<Database> {
    let Some(saving) = saving.as_mut().filter(|_| database.walk.is_some()) else {
        database.pins.give_up_all();
        return Some(database);
    };
    // Nothing keeps a total of what the values hold, so this takes a pass over the keys.
    let charge = saving.ledger.charge(database.table.iter().map(Entry::total_bytes).sum());
    saving.flushed.push((database, charge));
    None
}
