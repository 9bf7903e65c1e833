//! Applies a primary's stream, on all shards in parallel.
//!
//! Invariant: each batch becomes one round, and no batch ends inside a transaction. A reader has a
//! ticket before that round or after it, so it sees the primary's data as of some offset. The same
//! round advances the offset, and passes the bytes on unchanged.

use super::link::Link;
use super::{Replication, at_commit};
use crate::durability::Outcome;
use ostraca_buffers::Chain;
use ostraca_commands::{Flag, Registered};
use ostraca_config::PropagationErrors;
use ostraca_engine::{Context, Engine, Mail, ReplayBatch, Task};
use ostraca_keyspace::{UNREADABLE, packing};
use ostraca_order::ShardSet;
use ostraca_protocol::Args;
use ostraca_replication::{Acks, Batch, Splitter, StreamCommand};
use ostraca_runtime::threads::{receive, sleep};
use ostraca_runtime::{Instant, redact};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

const ROUNDS_AHEAD: usize = 8;
/// How often to check whether CLIENT PAUSE has ended.
const PAUSE_PERIOD: Duration = Duration::from_millis(10);

pub struct Applier<'s> {
    link: Link<'s>,
    splitter: Splitter<&'static Registered>,
    acks: Acks,
    /// Each channel closes when its round commits.
    running: VecDeque<Receiver<()>>,
}

impl<'s> Applier<'s> {
    pub fn new(link: Link<'s>, database: u32) -> Self {
        Self {
            link,
            splitter: Splitter::new(database),
            acks: Acks::new(Instant::now()),
            running: VecDeque::new(),
        }
    }

    pub fn run(mut self) -> Outcome<Infallible> {
        let engine = &self.link.replication.engine;
        loop {
            self.acknowledge()?;
            let count = self.link.read(self.splitter.buffer()?)?;
            self.splitter.advance(count);
            let mut state = engine.state();
            while state.active_pause().is_some() && state.role.term == self.link.term {
                sleep(PAUSE_PERIOD);
                self.acknowledge()?;
                state = engine.state();
            }
            if self.link.replication.link().needs_full_sync {
                return Err("a write needed a value that the disk tier has lost".into());
            }
            if state.loading {
                return Err("the data is being loaded again".into());
            }
            let resolve = |args: Args<'_>| resolve_write(engine, args);
            if let Some(batch) = self.splitter.next_batch(state.config.databases, resolve)? {
                packing::wait_for_room(&engine.shared, || engine.state());
                self.submit(batch);
                self.wait(ROUNDS_AHEAD);
            }
        }
    }

    fn submit(&mut self, batch: Batch<&'static Registered>) {
        let Link { replication, term, .. } = self.link;
        let Batch { bytes, spans, commands, database } = batch;
        self.link.client.activity.commands.add(commands.len() as u64);
        let mut replay = ReplayBatch::new(bytes, spans);
        for StreamCommand { write, database, spans, continues } in commands {
            match write {
                Some(command) => {
                    replay.add(&replication.engine, command, database, spans);
                    if continues {
                        replay.continue_transaction();
                    }
                }
                None => {
                    let name = redact::command(replay.args(&spans).iter());
                    note_failure(replication, format!("{name} is no write that ostraca knows"));
                }
            }
        }

        // The reference is taken first, so that a value which the batch also removes is in transit.
        let bytes = replay.share();
        let replay = Arc::new(replay);
        let is_current = move |db: &Context<'_>| db.state().role.term == term;
        let shared = replication.share();
        let fail = move |_: &Context<'_>, failure| note_failure(&shared, failure);
        let mut tasks = replay.tasks(&replication.engine, &self.link.client, is_current, fail);
        let (committed, receiver) = channel();
        tasks.push(Task::new(ShardSet::of(0), move |db| {
            if is_current(db) {
                at_commit(db, move |primary, stream| {
                    let mut chain = Chain::default();
                    chain.share_anywhere(bytes);
                    primary.relay(chain.whole(), database, stream);
                    drop(committed);
                });
            }
        }));
        replication.engine.mail.send(0, Mail::Tasks(tasks));
        self.running.push_back(receiver);
    }

    /// Waits until at most this many rounds have yet to commit.
    fn wait(&mut self, at_most: usize) {
        let excess = self.running.len().saturating_sub(at_most);
        for round in self.running.drain(..excess) {
            receive(&round);
        }
    }

    /// Tells the primary how much has committed, and how much of that is in a synced AOF.
    fn acknowledge(&mut self) -> Outcome {
        if self.splitter.take_ack_request() {
            self.acks.request();
        }
        if self.acks.is_requested() {
            self.wait(0);
        }
        let now = Instant::now();
        if !self.acks.needs_poll(now) {
            return Ok(());
        }
        // Commit holds the AOF's lock, so the offset and the position belong together.
        let aof = self.link.replication.durability.aof();
        let offset = self.link.replication.primary().backlog().offset();
        let ack = self.acks.poll_transmit(now, offset, aof.position(), |it| aof.is_durable(it));
        drop(aof);
        if let Some(ack) = ack {
            self.link.write(&ack)?;
        }
        Ok(())
    }
}

fn resolve_write(engine: &Engine, args: Args<'_>) -> Option<&'static Registered> {
    let command = engine.commands.resolve(args).ok()?;
    // Redis 6 also propagates changes to its cache of scripts.
    let is_write = command.is(Flag::Write)
        || command.is(Flag::MayReplicate)
        || command.is(Flag::Replayed)
        || args[0].eq_ignore_ascii_case(b"script");
    is_write.then_some(command)
}

fn note_failure(replication: &Replication, failure: String) {
    log::error!("This replica now differs from its primary: {failure}");
    if replication.engine.state().config.propagation_error_behavior != PropagationErrors::Ignore {
        log::error!("Stopping, as propagation-error-behavior asks");
        std::process::exit(1);
    }
    let mut primary = replication.primary();
    primary.counts.failed_commands += 1;
    let mut link = replication.link();
    link.needs_full_sync |= failure.contains(UNREADABLE);
    link.last_failed_command = Some(failure);
    link.has_diverged = true;
}
