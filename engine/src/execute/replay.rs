//! Replays writes from the AOF or from a primary.
//!
//! Invariant: a batch is one round of tasks. Its commands run in parallel on their own shards, up
//! to the first that needs several. The rest run in order, with every shard held.

use super::prefetch;
use crate::coordinator::shards_to_replay;
use crate::{Context, Engine, Task};
use ostraca_buffers::Blob;
use ostraca_commands::Registered;
use ostraca_keyspace::Located;
use ostraca_keyspace::client::{Caller, CallerFlags, Client};
use ostraca_order::ShardSet;
use ostraca_protocol::{Args, Protocol, Reply, Span};
use ostraca_text::quote;
use std::ops::Range;
use std::sync::Arc;

/// The number of keys that are prefetched together.
const WINDOW: usize = 32;

struct Entry {
    command: &'static Registered,
    database: u32,
    spans: Range<usize>,
}

pub struct ReplayBatch {
    /// If one large value takes nearly all of this buffer, the table keeps it instead of a copy.
    bytes: Arc<Blob>,
    spans: Vec<Span>,
    /// A list of commands for each shard, then one of those that run with every shard held.
    lists: Vec<Vec<Entry>>,
}

impl ReplayBatch {
    pub fn new(engine: &Engine, bytes: Vec<u8>, spans: Vec<Span>) -> Self {
        let lists = (0..=engine.sharding().everything().len()).map(|_| Vec::new()).collect();
        Self { bytes: Arc::new(bytes.into()), spans, lists }
    }

    pub fn bytes(&self) -> &[u8] {
        self.bytes.whole()
    }

    #[inline]
    pub fn args(&self, spans: &Range<usize>) -> Args<'_> {
        Args::new(self.bytes(), &self.spans[spans.clone()])
    }

    #[inline]
    pub fn add(
        &mut self,
        engine: &Engine,
        command: &'static Registered,
        database: u32,
        spans: Range<usize>,
    ) {
        let (args, rest) = (self.args(&spans), self.lists.len() - 1);
        let list = if !self.lists[rest].is_empty() {
            rest
        } else if command.has_one_leading_key {
            engine.sharding().shard_of(&args[1])
        } else {
            let shards = shards_to_replay(engine, command, args);
            shards.iter().next().filter(|_| shards.len() == 1).unwrap_or(rest)
        };
        self.lists[list].push(Entry { command, database, spans });
    }

    /// The tasks that run this batch as the client `source`. Each does nothing unless `is_wanted`
    /// at its position. The caller must send them in one mail, so that they share a round.
    pub fn tasks(
        self: &Arc<Self>,
        engine: &Engine,
        source: &Arc<Client>,
        is_wanted: impl Fn(&Context<'_>) -> bool + Copy + Send + 'static,
        fail: impl Fn(&Context<'_>, String) + Clone + Send + 'static,
    ) -> Vec<Task> {
        let everything = engine.sharding().everything();
        let shards = everything.iter().map(ShardSet::of).chain([everything]).enumerate();
        let task = |(list, shards): (usize, ShardSet)| {
            let (batch, source, fail) = (Arc::clone(self), Arc::clone(source), fail.clone());
            Task::new(shards, move |db| {
                if is_wanted(db) {
                    let held = db.held_shards().len();
                    play(&mut db.subcontext(0..held), &batch, &batch.lists[list], &source, fail);
                }
            })
        };
        shards.filter(|(list, _)| !self.lists[*list].is_empty()).map(task).collect()
    }
}

fn play<'a>(
    db: &mut Context<'a>,
    batch: &'a ReplayBatch,
    ops: &[Entry],
    source: &'a Arc<Client>,
    fail: impl Fn(&Context<'_>, String),
) {
    let mut reply = Reply::new(Protocol::Resp2);
    db.large_request = Some(&batch.bytes);
    for window in ops.chunks(WINDOW) {
        let keys = locate_keys(db, batch, window);
        for (Entry { command, database, spans }, key) in window.iter().zip(keys) {
            let args = batch.args(spans);
            let caller = Caller { db: *database, flags: CallerFlags::REPLAY, ..Caller::default() };
            let position = db.position();
            db.begin_op(position, source, caller);
            db.prime(args.get(1).filter(|_| command.has_one_leading_key), key);
            if db.state().fast.is_observed {
                db.call(command, args, &mut reply);
            } else {
                db.invoke(command, args, &mut reply);
                db.stats.commands[command.id].calls.add((!db.state().loading).into());
            }
            if let [b'-', error @ ..] = reply.bytes() {
                let error = quote(error.trim_ascii_end());
                fail(db, format!("replaying {} failed: {error}", describe(args)));
            }
            reply.truncate(0);
        }
    }
}

fn locate_keys(db: &Context<'_>, batch: &ReplayBatch, window: &[Entry]) -> [Located; WINDOW] {
    let mut all = [Located::default(); WINDOW];
    let keys = &mut all[..window.len()];
    for (op, located) in window.iter().zip(&mut *keys) {
        if op.command.has_one_leading_key {
            let name = batch.args(&op.spans).at(1);
            *located = match db.held_shards().len() {
                1 => Located::of(name, 0, op.database),
                _ => Located { database: op.database, ..db.locate(name) },
            };
        }
    }
    prefetch::fetch_buckets(keys, db.held_shards());
    prefetch::fetch_entries(keys, db.held_shards());
    all
}

/// A command's name and first argument, for the server log.
pub fn describe(args: Args<'_>) -> String {
    let mut words = args.iter().map(|word| quote(&word[..word.len().min(200)]));
    let (name, key) = (words.next(), words.next().map(ostraca_runtime::redact::user_data));
    name.into_iter().chain(key).collect::<Vec<_>>().join(" ")
}
