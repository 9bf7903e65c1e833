//! A shard's side of a point-in-time snapshot, which is taken while the shard keeps serving.
//!
//! Invariant: every key alive when the snapshot began is written exactly once, with the value and
//! the database it had then.
//!
//! A cursor saves a slice of the shard whenever the writer asks for one. The write hooks save an
//! entry that is about to change first, and a flush hands over the whole database. A large value is
//! only cloned, and the writer's thread encodes it. Nothing here opens a file.

use crate::database::{Database, Walk};
use crate::usage::UsageCodec;
use crate::{Lazyfree, Uncounted};
use ostraca_config::Config;
use ostraca_order::ShardId;
use ostraca_persistence::rdb::{
    Attributes, Chunk, FUNCTIONS_VERSION, OLDEST_VERSION, Target, ValueRef,
};
use ostraca_storage::{Content, Entry, SlotId, Value};
use ostraca_text::quote;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::SyncSender;

/// A heavier value is cloned instead of being encoded on its shard.
const LARGE: usize = 8 * 1024;
const CHUNK_BYTES: usize = 96 * 1024;
const CHUNK_LARGE_VALUES: usize = 64;
/// The cursor steps in one slice, each over about a hundred entries.
const SLICE_STEPS: usize = 24;

/// Keys on their way from a shard to the writer.
pub struct SnapshotChunk {
    pub bytes: Vec<u8>,
    pub large: Vec<(Box<[u8]>, Value, Attributes)>,
    /// The shard whose cursor made this chunk, if it has more to send.
    pub unfinished: Option<ShardId>,
    _evicted: Uncounted,
}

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

/// A shard's side of the running snapshot.
pub struct ShardSnapshot {
    version: NeededVersion,
    options: SnapshotOptions,
    chunk: Chunk,
    large: Vec<(Box<[u8]>, Value, Attributes)>,
    /// The size of the evicted keys in `chunk` and `large`. If it counted against `maxmemory`,
    /// evicting them would have freed nothing.
    evicted: Uncounted,
    /// Databases that were flushed before they were saved.
    flushed: Vec<Database>,
    writer: SyncSender<SnapshotChunk>,
}

impl ShardSnapshot {
    pub fn new(
        options: SnapshotOptions,
        version: NeededVersion,
        writer: SyncSender<SnapshotChunk>,
    ) -> Self {
        Self {
            version,
            options,
            chunk: Chunk::for_target(options.target(), options.compress),
            large: Vec::new(),
            evicted: Uncounted::default(),
            flushed: Vec::new(),
            writer,
        }
    }

    /// Sends the writer one more chunk. Returns whether that was the last.
    pub(crate) fn slice(
        &mut self,
        shard: ShardId,
        databases: &mut [Database],
        lazyfree: &Lazyfree,
    ) -> bool {
        let mut steps = SLICE_STEPS;
        while let Some(mut flushed) = self.flushed.pop() {
            if !self.walk(&mut flushed, &mut steps) {
                self.flushed.push(flushed);
                self.send(Some(shard));
                return false;
            }
            let (keys, bytes) = (flushed.table.len(), flushed.table.entry_bytes());
            lazyfree.discard(flushed, keys, bytes);
        }
        let is_done = databases.iter_mut().all(|database| self.walk(database, &mut steps));
        self.send((!is_done).then_some(shard));
        is_done
    }

    #[inline]
    fn save(&mut self, database: usize, entry: Entry<'_>) {
        let (value, attributes) = (ValueRef::from(entry), self.options.attributes(database, entry));
        if let Some(replica) = self.options.replica {
            if matches!(value, ValueRef::Bloom(_)) && replica != Target::Ostraca {
                log::warn!(
                    "Only ostraca replicas will load the Bloom filter {}",
                    ostraca_runtime::redact::user_data(quote(entry.key()))
                );
            }
            // The writer's thread refuses the snapshot when it meets this value.
            if replica.lacks(value).is_some()
                && let Content::Value(value) = entry.content()
            {
                return self.large.push((entry.key().into(), value, attributes));
            }
        }
        self.version.admit(value);
        if value.weight() > LARGE
            && let Content::Value(value) = entry.content()
        {
            self.large.push((entry.key().into(), value, attributes));
        } else {
            self.chunk.key(entry.key(), value, &attributes);
        }
    }

    fn is_full(&self) -> bool {
        self.chunk.size() >= CHUNK_BYTES
            || self.large.len() >= CHUNK_LARGE_VALUES
            || self.evicted.bytes() >= CHUNK_BYTES
    }

    fn send(&mut self, unfinished: Option<ShardId>) {
        let bytes = self.chunk.take(CHUNK_BYTES + CHUNK_BYTES / 4);
        let (large, _evicted) = (take(&mut self.large), take(&mut self.evicted));
        let chunk = SnapshotChunk { bytes, large, unfinished, _evicted };
        self.writer.send(chunk).expect("a source reads to the end");
    }

    /// Continues through a database while the slice has `steps` and room. Returns whether it is
    /// done.
    fn walk(&mut self, database: &mut Database, steps: &mut usize) -> bool {
        while let Some(Walk { number, cursor }) = database.walk {
            if *steps == 0 || self.is_full() {
                return false;
            }
            *steps -= 1;
            let cursor = database.table.scan_unsaved(cursor, |entry| self.save(number, entry));
            database.walk = (cursor != 0).then_some(Walk { number, cursor });
        }
        true
    }
}

/// Saves an entry that is about to change, unless it has been saved already.
#[inline(never)]
pub(crate) fn save_early(
    saving: &mut Option<Box<ShardSnapshot>>,
    database: &mut Database,
    slot: SlotId,
    is_evicted: bool,
) {
    if let Some((saving, walk)) = saving.as_mut().zip(database.walk)
        && let Some(entry) = database.table.take_unsaved(slot)
    {
        saving.save(walk.number, entry);
        if is_evicted {
            saving.evicted.raise_to(saving.evicted.bytes() + entry.total_bytes());
        }
        if saving.is_full() {
            saving.send(None);
        }
    }
}

/// Takes a flushed database, and gives it back unless a snapshot still needs it.
pub(crate) fn keep_flushed(
    saving: &mut Option<Box<ShardSnapshot>>,
    database: Database,
) -> Option<Database> {
    let Some(saving) = saving.as_mut().filter(|_| database.walk.is_some()) else {
        return Some(database);
    };
    saving.flushed.push(database);
    None
}
