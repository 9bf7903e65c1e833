//! Point-in-time snapshots, taken while the shards keep serving.
//!
//! Invariant: every key alive when the snapshot began is written exactly once, with the value and
//! the database it had then.
//!
//! A cursor saves a slice of a shard whenever the writer asks for one. The door saves an entry that
//! is about to change first, and a flush hands over the whole database. A large value is only
//! cloned, and the writer's thread encodes it. Nothing here opens a file: a [`Source`] fills any
//! RDB writer, from one shard or from all.

use crate::engine::{Database, Keyspace, Shard, usage};
use crate::memory::Uncounted;
use crate::server::Server;
use crate::threads::receive;
use ostraca_order::{Lane, LaneSet};
use ostraca_persistence::rdb::{
    Attributes, Chunk, FUNCTIONS_VERSION, NEWEST_VERSION, OLDEST_VERSION, Target, ValueRef, Writer,
};
use ostraca_storage::{Content, Entry, SlotId, Value};
use ostraca_text::quote;
use std::io::{self, Write};
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

pub const STREAM_DATABASE: &str = "repl-stream-db";
/// A heavier value is cloned instead of being encoded on its shard.
const LARGE: usize = 8 * 1024;
const PIECE_BYTES: usize = 96 * 1024;
const PIECE_LARGE_VALUES: usize = 64;
/// The steps of a cursor in one slice, each over about a hundred entries.
const SLICE_STEPS: usize = 24;
/// So that a shard fills one piece while the writer has another.
const SLICES_AHEAD: usize = 2;
/// With this many of a shard's pieces unwritten, a write to an unsaved key waits for the disk.
const BACKLOG: usize = 32;

/// A database that a snapshot has yet to finish. It stays with the keys through SWAPDB.
#[derive(Clone, Copy)]
pub struct Walk {
    number: usize,
    cursor: u64,
}

struct Piece {
    bytes: Vec<u8>,
    large: Vec<(Box<[u8]>, Value, Attributes)>,
    /// The shard whose cursor made the piece, if it has more.
    unfinished: Option<Lane>,
    _evicted: Uncounted,
}

/// How a snapshot writes keys.
#[derive(Clone, Copy)]
pub struct Style {
    pub compress: bool,
    usage: usage::Saver,
    /// The kind of replica that will read it, if it is for a full sync.
    replica: Option<Target>,
}

impl Style {
    pub fn of(db: &Keyspace<'_>) -> Self {
        Self {
            compress: db.config().rdbcompression,
            replica: None,
            usage: usage::Saver::new(db.config(), db.now(), &db.server.memory.model),
        }
    }

    fn target(self) -> Target {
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
    fn admit(&self, value: ValueRef<'_>) {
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
pub struct Saving {
    version: NeededVersion,
    style: Style,
    chunk: Chunk,
    large: Vec<(Box<[u8]>, Value, Attributes)>,
    /// The size of the keys in those two that have been evicted. Were it counted, evicting them
    /// would have freed nothing.
    evicted: Uncounted,
    /// Flushed before they were saved.
    flushed: Vec<Database>,
    writer: SyncSender<Piece>,
}

impl Saving {
    #[inline]
    fn save(&mut self, database: usize, entry: Entry<'_>) {
        let (value, attributes) = (ValueRef::from(entry), self.style.attributes(database, entry));
        if let Some(replica) = self.style.replica {
            if matches!(value, ValueRef::Bloom(_)) && replica != Target::Ostraca {
                log::warn!(
                    "Only ostraca replicas will load the Bloom filter {}",
                    crate::logging::user_data(quote(entry.key()))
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
        self.chunk.size() >= PIECE_BYTES
            || self.large.len() >= PIECE_LARGE_VALUES
            || self.evicted.bytes() >= PIECE_BYTES
    }

    fn send(&mut self, unfinished: Option<Lane>) {
        let bytes = self.chunk.take(PIECE_BYTES + PIECE_BYTES / 4);
        let (large, _evicted) = (take(&mut self.large), take(&mut self.evicted));
        let piece = Piece { bytes, large, unfinished, _evicted };
        self.writer.send(piece).expect("a source reads to the end");
    }

    /// Goes on through a database while the slice has `steps` and room. Returns whether it is done.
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

impl Shard {
    /// The door calls this before it changes an entry, while a snapshot runs.
    #[inline(never)]
    pub fn save_before_change(&mut self, db: u32, position: SlotId) {
        self.save_early(db, position, false);
    }

    #[inline(never)]
    pub fn save_before_eviction(&mut self, db: u32, position: SlotId) {
        self.save_early(db, position, true);
    }

    #[inline]
    fn save_early(&mut self, db: u32, position: SlotId, is_evicted: bool) {
        let database = &mut self.databases[db as usize];
        if let Some((saving, walk)) = self.saving.as_mut().zip(database.walk)
            && let Some(entry) = database.table.take_unsaved(position)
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
    pub fn keep_for_snapshot(&mut self, database: Database) -> Option<Database> {
        let Some(saving) = self.saving.as_mut().filter(|_| database.walk.is_some()) else {
            return Some(database);
        };
        saving.flushed.push(database);
        None
    }
}

fn slice(db: &mut Keyspace<'_>) {
    let (server, mut steps) = (db.server, SLICE_STEPS);
    let Shard { lane, saving: running, databases, .. } = db.home();
    let Some(saving) = running else { return };
    while let Some(mut flushed) = saving.flushed.pop() {
        if !saving.walk(&mut flushed, &mut steps) {
            saving.flushed.push(flushed);
            return saving.send(Some(*lane));
        }
        let (keys, bytes) = (flushed.table.len(), flushed.table.entry_bytes());
        server.disposal.discard(flushed, keys, bytes);
    }
    if databases.iter_mut().all(|database| saving.walk(database, &mut steps)) {
        saving.send(None);
        *running = None;
    } else {
        saving.send(Some(*lane));
    }
}

/// The keys of some shards, as they were at one place in the order. It must be drained, by
/// [`Source::write`] or [`Source::discard`], before another snapshot begins.
pub struct Source {
    pub version: NeededVersion,
    lanes: LaneSet,
    pieces: Receiver<Piece>,
    style: Style,
    /// Those of the whole server, in the source that has the first shard.
    libraries: Vec<Vec<u8>>,
    /// The database in which a replica's stream goes on. Retirement says, so it comes last.
    stream_database: Option<Receiver<u32>>,
}

impl Source {
    /// Begins a snapshot of the shards in `lanes`. The step must hold everything.
    pub fn begin(db: &mut Keyspace<'_>, lanes: LaneSet) -> Self {
        Self::begin_in(db, lanes, Style::of(db))
    }

    pub fn begin_for_replicas(
        db: &mut Keyspace<'_>,
        target: Target,
        stream_database: Receiver<u32>,
    ) -> Self {
        let lanes = db.server.sharding.data();
        let style = Style { replica: Some(target), ..Style::of(db) };
        Self { stream_database: Some(stream_database), ..Self::begin_in(db, lanes, style) }
    }

    fn begin_in(db: &mut Keyspace<'_>, lanes: LaneSet, style: Style) -> Self {
        let (writer, pieces) = sync_channel(BACKLOG * lanes.len());
        let libraries = if lanes.contains(0) { function_libraries(db) } else { Vec::new() };
        let version = NeededVersion::new(&libraries);
        for shard in db.shards_mut().filter(|shard| lanes.contains(shard.lane)) {
            for (number, database) in shard.databases.iter_mut().enumerate() {
                database.table.begin_snapshot();
                database.walk = Some(Walk { number, cursor: 0 });
            }
            let (chunk, writer) =
                (Chunk::for_target(style.target(), style.compress), writer.clone());
            let (large, evicted, flushed) = Default::default();
            let saving =
                Saving { version: version.clone(), style, chunk, large, evicted, flushed, writer };
            assert!(shard.saving.replace(Box::new(saving)).is_none(), "one snapshot at a time");
        }
        Self { version, lanes, pieces, style, libraries, stream_database: None }
    }

    /// Writes one whole RDB. Not for a worker to call. A key that its replica cannot hold is an error
    /// of the kind `Unsupported`.
    pub fn write<W: Write>(mut self, server: &Server, sink: W, version: u16) -> io::Result<W> {
        let stream_database = self.stream_database.take();
        let mut writer = start_file(sink, version, self.style, &self.libraries);
        let target = self.style.target();
        self.drain(server, |Piece { bytes, large, .. }| {
            let Ok(file) = &mut writer else { return };
            let written = file.chunk(&bytes).and_then(|()| {
                large.iter().try_for_each(|(key, value, rest)| {
                    ensure_fit(target, key, value.into())?;
                    file.key(key, value.into(), rest)
                })
            });
            if let Err(error) = written {
                writer = Err(error);
            }
        });
        let mut writer = writer?;
        if let Some(database) = stream_database.and_then(|database| receive(&database)) {
            writer.auxiliary(STREAM_DATABASE, database.to_string().as_bytes())?;
        }
        writer.finish()
    }

    pub fn discard(self, server: &Server) {
        self.drain(server, drop);
    }

    fn drain(self, server: &Server, mut consume: impl FnMut(Piece)) {
        let ask = |lane| server.run(LaneSet::of(lane), slice);
        (0..SLICES_AHEAD).for_each(|_| self.lanes.iter().for_each(ask));
        while let Some(piece) = receive(&self.pieces) {
            if let Some(lane) = piece.unfinished {
                ask(lane);
            }
            consume(piece);
        }
    }
}

fn ensure_fit(target: Target, key: &[u8], value: ValueRef<'_>) -> io::Result<()> {
    let Some(feature) = target.lacks(value) else { return Ok(()) };
    let key = crate::logging::user_data(quote(&key[..key.len().min(200)]));
    let reason = format!("the key {key} has {}, which {target} lacks", feature.name);
    Err(io::Error::new(io::ErrorKind::Unsupported, reason))
}

/// The source of each library of functions.
pub fn function_libraries(db: &mut Keyspace<'_>) -> Vec<Vec<u8>> {
    db.control().functions.list().map(|library| library.source.clone()).collect()
}

fn start_file<W: Write>(
    sink: W,
    version: u16,
    style: Style,
    libraries: &[Vec<u8>],
) -> io::Result<Writer<W>> {
    let mut writer = Writer::for_target(style.target(), sink, version, style.compress)?;
    writer.auxiliary("ostraca-ver", crate::startup::VERSION.as_bytes())?;
    writer.auxiliary("ctime", crate::clock::since_epoch().as_secs().to_string().as_bytes())?;
    libraries.iter().try_for_each(|source| writer.function_library(source))?;
    Ok(writer)
}

/// Writes shards that nothing can change meanwhile. Another snapshot may be running on them.
pub fn write_held<W: Write>(
    shards: &[&mut Shard],
    sink: W,
    style: Style,
    libraries: &[Vec<u8>],
    version: &NeededVersion,
) -> io::Result<W> {
    let mut writer = start_file(sink, NEWEST_VERSION, style, libraries)?;
    for (number, database) in shards.iter().flat_map(|shard| shard.databases.iter().enumerate()) {
        for entry in database.table.iter() {
            version.admit(entry.into());
            writer.key(entry.key(), entry.into(), &style.attributes(number, entry))?;
        }
    }
    writer.finish()
}
