//! Takes a snapshot's pieces from the shards, and writes them as an RDB.
//!
//! Nothing here opens a file: a [`Source`] fills any writer, from one shard or from all.

use super::cold_keys::ColdKeys;
use crate::durability::Durability;
use crate::scripts::Functions;
use crate::version::VERSION;
use ostraca_engine::{ControlContext, GlobalContext, Task};
use ostraca_keyspace::snapshot::{
    ChunkSender, Ledger, NeededVersion, Pinned, ShardSnapshot, SnapshotChunk, SnapshotOptions,
};
use ostraca_keyspace::{Keyspace, Shard, Shared};
use ostraca_order::ShardSet;
use ostraca_persistence::rdb::{
    Attributes, NEWEST_VERSION, Target, ValueRef, Writer, buffer_bytes,
};
use ostraca_runtime::clock;
use ostraca_runtime::redact::user_data;
use ostraca_runtime::threads::receive;
use ostraca_text::quote;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel, sync_channel};

pub const STREAM_DATABASE: &str = "repl-stream-db";
/// Two slices are requested ahead, so a shard fills one piece while the writer has the other.
const SLICES_AHEAD: usize = 2;
/// With this many of a shard's pieces unwritten, a write to an unsaved key waits for the disk.
const MAX_UNWRITTEN_PIECES: usize = 32;

pub fn style_of(db: &Keyspace<'_>) -> SnapshotOptions {
    SnapshotOptions::new(db.config(), db.usage_codec())
}

/// The keys of some shards, as they were at one position in the order. It must be drained, by
/// [`Source::write`] or [`Source::discard`], before another snapshot begins.
pub struct Source {
    pub version: NeededVersion,
    pub ledger: Arc<Ledger>,
    shard_ids: ShardSet,
    pieces: Receiver<SnapshotChunk>,
    style: SnapshotOptions,
    /// The server's function libraries. Only the source with the first shard has them.
    libraries: Vec<Vec<u8>>,
    /// The database that the replication stream has selected, in a snapshot for replicas.
    pub stream_database: Option<u32>,
}

impl Source {
    /// Begins a snapshot of the shards in `shard_ids`.
    pub fn begin(
        db: &mut GlobalContext<'_, '_>,
        ledger: &Arc<Ledger>,
        shard_ids: ShardSet,
    ) -> Self {
        Self::begin_in(db, ledger, shard_ids, style_of(db))
    }

    pub fn begin_for_replicas(
        durability: &Durability,
        db: &mut GlobalContext<'_, '_>,
        target: Target,
    ) -> Self {
        let shard_ids = db.engine.sharding().data();
        let mut style = style_of(db);
        style.replica = Some(target);
        let ledger = durability.status().begin_ledger();
        Self::begin_in(db, &ledger, shard_ids, style)
    }

    fn begin_in(
        db: &mut GlobalContext<'_, '_>,
        ledger: &Arc<Ledger>,
        shard_ids: ShardSet,
        style: SnapshotOptions,
    ) -> Self {
        const IS_READ: &str = "a source reads to the end";
        debug_assert!(!db.is_purging(), "a snapshot would hold purged keys");
        let (writer, pieces): (ChunkSender, _) = if style.replica.is_some() {
            // No shard may wait for a replica, so only the ledger bounds this queue.
            let (writer, pieces) = channel();
            (Arc::new(move |piece| writer.send(piece).expect(IS_READ)), pieces)
        } else {
            let (writer, pieces) = sync_channel(MAX_UNWRITTEN_PIECES * shard_ids.len());
            (Arc::new(move |piece| writer.send(piece).expect(IS_READ)), pieces)
        };
        let libraries = if shard_ids.contains(0) { function_libraries(db) } else { Vec::new() };
        let version = NeededVersion::new(&libraries);
        for shard in db.shards_mut().filter(|shard| shard_ids.contains(shard.id)) {
            shard.begin_snapshot(ShardSnapshot::new(
                ledger,
                style,
                version.clone(),
                writer.clone(),
            ));
        }
        Self {
            version,
            ledger: Arc::clone(ledger),
            shard_ids,
            pieces,
            style,
            libraries,
            stream_database: None,
        }
    }

    /// Writes one whole RDB. A worker that called this would hang. A key that the replica cannot
    /// hold is an error of the kind `Unsupported`, and a snapshot that was abandoned at its memory
    /// limit one of the kind `OutOfMemory`.
    pub fn write<W: Write>(self, durability: &Durability, sink: W, version: u16) -> io::Result<W> {
        let stream_database = self.stream_database;
        let ledger = Arc::clone(&self.ledger);
        let mut buffers = ledger.charge(buffer_bytes(0));
        let sink = Abandonable { sink, ledger: &ledger };
        let mut writer = start_file(sink, version, self.style, &self.libraries);
        buffers.set(writer.as_ref().map_or(0, Writer::heap_bytes));
        let (target, is_for_replicas) = (self.style.target(), self.style.replica.is_some());
        let mut cold = ColdKeys::new(&durability.engine.shared);
        self.drain(durability, |mut chunk| {
            let Ok(file) = &mut writer else { return };
            if let Some(longest) = chunk.pinned.iter().map(weight).max() {
                buffers.set(file.heap_bytes() + buffer_bytes(longest));
            }
            let written = file.chunk(&chunk.bytes).and_then(|()| {
                chunk
                    .pinned
                    .drain(..)
                    .try_for_each(|pinned| write_pinned(file, target, pinned, &mut cold))
            });
            buffers.set(file.heap_bytes());
            if let Err(error) = written {
                writer = Err(error);
                if is_for_replicas {
                    ledger.abandon();
                }
            }
        });
        let mut writer = writer?;
        cold.finish(&mut writer)?;
        if let Some(database) = stream_database {
            writer.auxiliary(STREAM_DATABASE, database.to_string().as_bytes())?;
        }
        Ok(writer.finish()?.sink)
    }

    pub fn discard(self, durability: &Durability) {
        self.drain(durability, drop);
    }

    fn drain(self, durability: &Durability, mut consume: impl FnMut(SnapshotChunk)) {
        let ask = |shard_id| {
            let slice = Task::new(ShardSet::of(shard_id), |db| {
                let engine = db.engine;
                db.home().snapshot_slice(&engine.shared);
            });
            durability.engine.mail.send_task(slice.named("snapshot"));
        };
        for _ in 0..SLICES_AHEAD {
            for shard_id in self.shard_ids.iter() {
                ask(shard_id);
            }
        }
        while let Some(piece) = receive(&self.pieces) {
            if let Some(shard_id) = piece.unfinished {
                ask(shard_id);
            }
            consume(piece);
        }
    }
}

/// Fails once the snapshot is abandoned, so that the writer lets go of a value in its middle.
struct Abandonable<'a, W> {
    sink: W,
    ledger: &'a Ledger,
}

impl<W: Write> Write for Abandonable<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.ledger.ensure_kept()?;
        self.sink.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

/// No string in the value is much longer than this.
fn weight(pinned: &Pinned) -> usize {
    pinned.value.as_ref().map_or(pinned.pin.string_length(), |value| ValueRef::from(value).weight())
}

/// Takes the value, so that its memory is free as soon as it is written.
fn write_pinned<W: Write>(
    file: &mut Writer<W>,
    target: Target,
    pinned: Pinned,
    cold: &mut ColdKeys<'_>,
) -> io::Result<()> {
    let Pinned { key, attributes, value, pin } = &pinned;
    let Some(value) = value else {
        return file.key_in_pieces(key, pin.string_length(), attributes, |range, written, out| {
            pin.read_string(range, written, out);
        });
    };
    ensure_fit(target, key, value.into())?;
    write_key(file, key, value.into(), *attributes, cold)
}

fn write_key<W: Write>(
    file: &mut Writer<W>,
    key: &[u8],
    value: ValueRef<'_>,
    attributes: Attributes,
    cold: &mut ColdKeys<'_>,
) -> io::Result<()> {
    match value {
        ValueRef::Packed(string) if string.is_on_disk() => cold.add(file, key, string, attributes),
        _ => file.key(key, value, &attributes),
    }
}

fn ensure_fit(target: Target, key: &[u8], value: ValueRef<'_>) -> io::Result<()> {
    let Some(feature) = target.lacks(value) else { return Ok(()) };
    let key = user_data(quote(&key[..key.len().min(200)]));
    let reason = format!("the key {key} has {}, which {target} lacks", feature.name);
    Err(io::Error::new(io::ErrorKind::Unsupported, reason))
}

/// The source of each library of functions.
pub fn function_libraries(db: &mut ControlContext<'_, '_>) -> Vec<Vec<u8>> {
    db.control::<Functions>().list().map(|library| library.source.clone()).collect()
}

fn start_file<W: Write>(
    sink: W,
    version: u16,
    style: SnapshotOptions,
    libraries: &[Vec<u8>],
) -> io::Result<Writer<W>> {
    let mut writer = Writer::for_target(style.target(), sink, version, style.compress)?;
    writer.auxiliary("ostraca-ver", VERSION.as_bytes())?;
    writer.auxiliary("ctime", clock::since_epoch().as_secs().to_string().as_bytes())?;
    for source in libraries {
        writer.function_library(source)?;
    }
    Ok(writer)
}

/// Writes shards that nothing can change meanwhile. Another snapshot may be running on them.
pub fn write_held<W: Write>(
    shared: &Shared,
    shards: &[&mut Shard],
    sink: W,
    style: SnapshotOptions,
    libraries: &[Vec<u8>],
    version: &NeededVersion,
) -> io::Result<W> {
    let mut writer = start_file(sink, NEWEST_VERSION, style, libraries)?;
    let mut cold = ColdKeys::new(shared);
    for (number, database) in shards.iter().flat_map(|shard| shard.databases.iter().enumerate()) {
        for entry in database.table.iter() {
            version.admit(entry.into());
            write_key(
                &mut writer,
                entry.key(),
                entry.into(),
                style.attributes(number, entry),
                &mut cold,
            )?;
        }
    }
    cold.finish(&mut writer)?;
    writer.finish()
}
