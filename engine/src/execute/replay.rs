//! Replays writes from the AOF or from a primary.
//!
//! Invariant: a batch is one round of tasks, so no reader sees a part of it. Each task holds only the
//! shards that its writes need.

use super::prefetch;
use super::schedule::{Entry, Reach, schedule};
use crate::{Context, Engine, Task};
use ostraca_buffers::{Blob, Slice};
use ostraca_commands::Registered;
use ostraca_keyspace::Located;
use ostraca_keyspace::client::{Caller, CallerFlags, Client};
use ostraca_order::ShardSet;
use ostraca_protocol::{Args, Protocol, Reply, Span};
use ostraca_runtime::redact;
use ostraca_text::quote;
use std::ops::Range;
use std::sync::Arc;

/// The number of keys that are prefetched together.
const WINDOW: usize = 32;

pub struct ReplayBatch {
    /// If one large value takes nearly all of this buffer, the table keeps it instead of a copy.
    bytes: Arc<Blob>,
    spans: Vec<Span>,
    entries: Vec<Entry>,
}

impl ReplayBatch {
    pub fn new(bytes: Vec<u8>, spans: Vec<Span>) -> Self {
        Self { bytes: Arc::new(bytes.into()), spans, entries: Vec::new() }
    }

    /// A reference to all of its bytes.
    pub fn share(&self) -> Slice {
        Slice::of(&self.bytes, self.bytes.whole()).expect("they are its own")
    }

    #[inline]
    pub fn args(&self, spans: &Range<usize>) -> Args<'_> {
        Args::new(self.bytes.whole(), &self.spans[spans.clone()])
    }

    #[inline]
    pub fn add(
        &mut self,
        engine: &Engine,
        command: &'static Registered,
        database: u32,
        spans: Range<usize>,
    ) {
        let reach = Reach::of(engine, command, self.args(&spans));
        self.entries.push(Entry { command, database, spans, continues: false, reach });
    }

    /// Puts the last write in one transaction with the one before it.
    #[inline]
    pub fn continue_transaction(&mut self) {
        if let Some(last) = self.entries.last_mut() {
            last.continues = true;
        }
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
        let task = |(shards, entries): (ShardSet, Vec<Entry>)| {
            let (batch, source, fail) = (Arc::clone(self), Arc::clone(source), fail.clone());
            Task::new(shards, move |db| {
                if is_wanted(db) {
                    let held = db.held_shards().len();
                    play(&mut db.subcontext(0..held), &batch, &entries, &source, fail);
                }
            })
            .named("replay")
        };
        let scheduled = schedule(engine, &self.entries, |entry| self.args(&entry.spans));
        scheduled.into_iter().map(task).collect()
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
        for (Entry { command, database, spans, .. }, key) in window.iter().zip(keys) {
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
                fail(db, format!("replaying {} failed: {error}", redact::command(args.iter())));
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
