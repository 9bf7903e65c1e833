//! Fills an empty server from files.
//!
//! Each RDB has a thread, which sorts its keys by shard into databases that no worker can see yet.
//! So the worker count may differ from the one that wrote the files, and nothing is served from a
//! file whose checksum is wrong.

use super::replay::Replay;
use super::snapshot::STREAM_DATABASE;
use super::status::Loading;
use super::{Outcome, in_parallel};
use crate::durability::Durability;
use ostraca_keyspace::Database;
use ostraca_keyspace::packing::Loader;
use ostraca_keyspace::usage::UsageCodec;
use ostraca_persistence::aof::{Ending, RedisAofReader};
use ostraca_persistence::rdb::{Reader, Record};
use ostraca_persistence::{Data, Fault, Import, Input, Saved};
use ostraca_protocol::encode_command;
use ostraca_runtime::{clock, lock};
use ostraca_storage::{Content, Extension, Meta, Value, ValueRef, hash};
use ostraca_text::{parse_i64, quote};
use std::ops::Range;
use std::sync::Mutex;

/// Keys are inserted this many at a time, so that their cache misses overlap.
const BATCH: usize = 64;
const LIGHT_BYTES: usize = 1024;
/// Progress is published after this many bytes.
const PROGRESS_BYTES: u64 = 1 << 20;

/// Loads `data`, and returns where ostraca's own AOF ended. `is_continued` says that the AOF or a
/// replication stream will go on from there.
pub fn data(durability: &Durability, data: Data, is_continued: bool) -> Outcome<Ending> {
    match data {
        Data::Own(saved) => own(durability, saved, is_continued),
        Data::Import(files) => import(durability, files, is_continued).map(|()| Ending::default()),
        Data::Nothing => Ok(Ending::default()),
    }
}

fn own(
    durability: &Durability,
    Saved { mut snapshot, mut aof }: Saved,
    is_continued: bool,
) -> Outcome<Ending> {
    begin(durability, snapshot.iter().map(Input::size).sum::<u64>() + aof.size());
    // An AOF or a stream removes expired keys itself, and until then may rely on their being there.
    snapshots(durability, &mut snapshot, is_continued || aof.size() > 0)?;
    let hint = |error| format!("{error}. `ostraca check --repair` can cut the AOF there");
    Replay::new(durability, false)
        .run(|out| Ok(aof.next_round(out).map_err(hint)?.then(|| aof.offset())))?;
    let ending = aof.ending();
    for name in &ending.emptied {
        check_truncation_allowed(durability, name, 0)?;
        log::warn!("{name} has been emptied, so the AOF is loaded only up to its first write");
    }
    for file in ending.torn() {
        check_truncation_allowed(durability, &file.name, file.kept)?;
        log::warn!("Leaving out what follows byte {} of {}", file.kept, file.name);
    }
    end(durability);
    Ok(ending)
}

fn import(
    durability: &Durability,
    Import { mut snapshot, is_aof, aofs }: Import,
    is_continued: bool,
) -> Outcome {
    begin(durability, snapshot.iter().chain(&aofs).map(Input::size).sum());
    snapshots(durability, snapshot.as_mut_slice(), is_aof || is_continued)?;
    let mut aof = RedisAofReader::new(snapshot.filter(|_| is_aof).into_iter().chain(aofs));
    let start = aof.offset();
    Replay::of_redis(durability)
        .run(|out| Ok(aof.next_commands(out)?.then(|| aof.offset() - start)))?;
    if let Some(file) = aof.torn() {
        check_truncation_allowed(durability, &file.name, file.kept)?;
        log::warn!("Leaving out the unfinished command at byte {} of {}", file.kept, file.name);
    }
    end(durability);
    Ok(())
}

fn check_truncation_allowed(durability: &Durability, name: &str, kept: u64) -> Outcome {
    if durability.engine.state().config.aof_load_truncated {
        return Ok(());
    }
    Err(format!("{name} has a torn tail from byte {kept}, and aof-load-truncated is no").into())
}

pub fn begin(durability: &Durability, total_bytes: u64) {
    durability.status().loading =
        Loading { started: clock::now(), total_bytes, ..Loading::default() };
}

/// Counts loaded bytes, and notes each tenth of a large load in the server log.
pub fn advance(durability: &Durability, bytes: u64) {
    let loading = &mut durability.status().loading;
    let before = loading.loaded_bytes;
    let total = loading.total_bytes;
    loading.loaded_bytes += bytes;
    if total > 100 * PROGRESS_BYTES && loading.loaded_bytes * 10 / total > before * 10 / total {
        log::info!("Loading: {}%", loading.loaded_bytes * 100 / total);
    }
}

fn end(durability: &Durability) {
    let Loading { started, total_bytes, .. } = durability.status().loading;
    if total_bytes > 0 {
        log::info!(
            "Loaded {total_bytes} bytes in {:.3} seconds",
            (clock::now() - started) as f64 / 1e3
        );
    }
}

fn snapshots(durability: &Durability, inputs: &mut [Input<'_>], keeps_expired: bool) -> Outcome {
    let shards: Vec<_> =
        durability.engine.sharding().data().iter().map(|_| Mutex::default()).collect();
    let rest = Mutex::default();
    in_parallel(inputs, |input| read(durability, input, &shards, &rest, keeps_expired), || Ok(()))?;
    durability.engine.run_global_and_wait(move |db| {
        for (shard, loaded) in db.shards_mut().zip(&shards) {
            shard.databases = std::mem::take(&mut lock(loaded));
        }
    });
    let mut libraries = std::mem::take(&mut lock(&rest).libraries).into_iter();
    Replay::new(durability, true).run(|out| {
        Ok(libraries.next().map(|source| {
            encode_command(
                &mut out.open,
                [b"FUNCTION".as_slice(), b"LOAD", b"REPLACE", &source].iter(),
            );
            0
        }))
    })
}

/// What a snapshot holds beside keys.
#[derive(Default)]
pub struct Rest {
    pub libraries: Vec<Vec<u8>>,
    pub stream_database: u32,
}

/// Reads one RDB: its keys into `shards`, and everything else into `rest`.
pub fn read(
    durability: &Durability,
    input: &mut Input<'_>,
    shards: &[Mutex<Vec<Database>>],
    rest: &Mutex<Rest>,
    keeps_expired: bool,
) -> Outcome {
    let state = durability.engine.state();
    let now = clock::now();
    let usage = UsageCodec::new(&state.config, now, &durability.engine.shared.memory.model);
    let mut batches: Vec<_> = shards.iter().map(|_| Batch::default()).collect();
    let mut loader = Loader::new(&durability.engine.shared, &state);
    let (mut keys, mut expired_keys, mut published) = (0, 0, 0);
    Reader::read(input, state.fast.limits, |record, offset| {
        match record {
            Record::Key { attributes, .. } if attributes.database >= state.config.databases => {
                let database = attributes.database;
                return Err(Fault::Unsupported(format!(
                    "database {database} needs `databases` raised"
                )));
            }
            Record::Key { attributes, .. }
                if !keeps_expired && attributes.deadline.is_some_and(|at| at < now) =>
            {
                expired_keys += 1;
            }
            Record::Key { key, content, attributes } => {
                let meta = Meta {
                    deadline: attributes.deadline,
                    // This process could give a saved CAS version again, so the item gets a new one.
                    extension: attributes.extension.map(|it| Extension { version: 0, ..it }),
                    usage: usage.load(attributes.usage),
                };
                let shard_id = durability.engine.sharding().shard_of(key);
                if let Content::Value(value) = &content
                    && let members @ Some(_) = ValueRef::from(value).ordered_len()
                {
                    let large_keys = &durability.engine.shared.large_keys;
                    large_keys.note(hash(key), members, state.fast.offload_from);
                }
                // Keys that wait in a batch cannot be packed.
                let is_heavy = loader.is_some()
                    && !matches!(content, Content::String(string) if string.len() <= LIGHT_BYTES);
                batches[shard_id].push(attributes.database, key, content, meta);
                if batches[shard_id].keys.len() == BATCH || is_heavy {
                    batches[shard_id].insert_into(
                        shard_id,
                        &mut lock(&shards[shard_id]),
                        &mut loader,
                    )?;
                }
                keys += 1;
                if state.config.key_load_delay > 0 {
                    // CONFIG SET may end the delay while the load goes on.
                    let delay = durability.engine.state().config.key_load_delay.max(0);
                    ostraca_runtime::threads::sleep(std::time::Duration::from_micros(delay as u64));
                }
            }
            Record::FunctionLibrary(source) => lock(rest).libraries.push(source.into()),
            Record::Auxiliary { name, value } if name == STREAM_DATABASE.as_bytes() => {
                let known = 0..state.config.databases as i64;
                let number = parse_i64(value).filter(|number| known.contains(number));
                lock(rest).stream_database = number.unwrap_or(0) as u32;
            }
            Record::ModuleData { module } => {
                log::warn!("Leaving out the settings of the module {module}")
            }
            Record::Auxiliary { .. } => {}
        }
        if offset - published >= PROGRESS_BYTES {
            advance(durability, offset - published);
            published = offset;
        }
        Ok(())
    })?;
    for (shard_id, (batch, shard)) in batches.iter_mut().zip(shards).enumerate() {
        batch
            .insert_into(shard_id, &mut lock(shard), &mut loader)
            .map_err(|fault| format!("{}: {fault}", input.name()))?;
    }
    advance(durability, input.offset() - published);
    let loading = &mut durability.status().loading;
    loading.keys += keys;
    loading.expired_keys += expired_keys;
    Ok(())
}

/// Keys on their way to one shard.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    keys: Vec<Key>,
}

struct Key {
    database: usize,
    hash: u64,
    /// Where the name is in the batch's bytes. A string value follows it, up to `end`.
    name: Range<usize>,
    end: usize,
    object: Option<Value>,
    meta: Meta,
}

impl Batch {
    #[inline]
    fn push(&mut self, database: usize, key: &[u8], content: Content<'_>, meta: Meta) {
        let name = self.bytes.len()..self.bytes.len() + key.len();
        self.bytes.extend_from_slice(key);
        let mut object = None;
        match content {
            Content::String(string) => self.bytes.extend_from_slice(string),
            Content::Value(value) => object = Some(value),
        }
        self.keys.push(Key {
            database,
            hash: hash(key),
            name,
            end: self.bytes.len(),
            object,
            meta,
        });
    }

    fn insert_into(
        &mut self,
        shard_id: usize,
        databases: &mut Vec<Database>,
        loader: &mut Option<Loader<'_>>,
    ) -> Result<(), Fault> {
        for key in &self.keys {
            if databases.len() <= key.database {
                databases.resize_with(key.database + 1, Database::default);
            }
            databases[key.database].table.locate_bucket(key.hash).prefetch_bucket();
        }
        for Key { database, hash, name, end, object, meta } in self.keys.drain(..) {
            let Database { table, field_deadlines, .. } = &mut databases[database];
            let string = &self.bytes[name.end..end];
            let key = &self.bytes[name];
            if table.find(hash, key).is_some() {
                return Err(Fault::Unsupported(format!("the key {} is there twice", quote(key))));
            }
            if let Some(Value::Hash(fields)) = &object {
                field_deadlines.set(key, fields.next_deadline());
            }
            let content = object.map_or(Content::String(string), Content::Value);
            let slot = table.insert(hash, key, content, &meta);
            if let Some(loader) = loader {
                loader.compress(database as u32, &mut databases[database], slot);
            }
        }
        self.bytes.clear();
        if let Some(loader) = loader {
            // One long value must not leave its size behind in each shard's batch.
            self.bytes.shrink_to(BATCH * LIGHT_BYTES);
            loader.make_room(shard_id, databases);
        }
        Ok(())
    }
}
