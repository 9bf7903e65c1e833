//! A slow write or script: it runs ahead on clones of its keys, and is then planned again.
//!
//! ```text
//! first op: hold the keys ─▶ a task clones them ─▶ the pool runs it ─▶ its connection plans it again
//!                                  ▲                                            │
//!                                  └───────────── not valid ◀───── second op ◀──┘──▶ installed
//! ```
//!
//! Invariant: the op that installs the outcome is the command's position, and has passed every
//! check that any command passes. The ops before it change nothing and answer nothing. After
//! [`ATTEMPTS`] failures, the command runs on its shards.

use super::holds::Hold;
use super::read::keys_of;
use crate::{Batch, Context, Engine, Host, Mail, Round};
use ostraca_buffers::Blob;
use ostraca_commands::{Flag, Registered};
use ostraca_keyspace::client::{Caller, CallerFlags, Client};
use ostraca_keyspace::offload::{Clones, Sandbox, SandboxOutcome, WriteOffload};
use ostraca_keyspace::{CommandError, Garbage, Uncounted};
use ostraca_order::ShardSet;
use ostraca_protocol::{Args, Limits, Reply, Span, encode_command, parse};
use ostraca_runtime::{Instant, lock};
use ostraca_storage::memory;
use std::sync::Arc;

const ATTEMPTS: u8 = 2;

/// A request that is on its way to the pool.
struct Attempt {
    command: &'static Registered,
    /// In RESP, with where its words lie.
    request: Arc<Blob>,
    words: Vec<Span>,
    client: Arc<Client>,
    caller: Caller,
    budget: usize,
    failures: u8,
    _hold: Hold,
}

/// A request that has run on the pool, and must be planned again.
pub struct Offloaded {
    attempt: Attempt,
    /// One that is not installed may be huge.
    result: Garbage<Finished>,
    nanoseconds: u64,
}

struct Finished {
    outcome: SandboxOutcome,
    reply: Reply,
    /// The outcome is no data yet, and must not make the server refuse its own command.
    memory: Uncounted,
}

impl Offloaded {
    pub(crate) fn request(&self) -> &Arc<Blob> {
        &self.attempt.request
    }
}

/// Runs op `index`, whose command has the flag `Offloads`. Returns whether the caller should count
/// it as a call.
#[inline(never)]
pub(crate) fn run(
    round: &Round,
    batch: &Batch,
    command: &'static Registered,
    args: Args<'_>,
    db: &mut Context<'_>,
    reply: &mut Reply,
) -> bool {
    let mut earlier = batch.offloaded.as_ref().and_then(|offloaded| lock(offloaded).take());
    let is_valid = earlier.as_ref().is_some_and(|it| it.result.outcome.is_valid(db));
    let has_given_up = earlier.as_ref().is_some_and(|it| {
        !is_valid && (it.result.outcome.is_spoiled() || it.attempt.failures + 1 >= ATTEMPTS)
    });
    // MONITOR would show each attempt, and CLIENT REPLY SKIP and ASKING cover only the first.
    let is_plain = !db.state().fast.is_observed
        && !db
            .caller
            .flags
            .intersects(CallerFlags::SILENT | CallerFlags::ASKING | CallerFlags::REPLAY);
    db.write_offload = if has_given_up || !(is_plain || is_valid) || !db.engine.shared.has_pool() {
        WriteOffload::Never
    } else if db.position().1 as usize + 1 == batch.ops.end {
        WriteOffload::Allowed
    } else {
        WriteOffload::NotLast
    };
    let counters = &db.stats.counters;
    let (hits, misses) = (counters.keyspace_hits.get(), counters.keyspace_misses.get());
    let (start, mut is_call) = (reply.mark(), true);
    db.invoke_with::<false, _>(
        command,
        || args,
        reply,
        |db, reply| {
            match db.run_handler(command, args, reply) {
                Err(CommandError::OffloadWrite) => {}
                outcome => return outcome,
            }
            // The run in the sandbox counts these, and publishes the misses.
            counters.keyspace_hits.set(hits);
            counters.keyspace_misses.set(misses);
            db.forget_misses();
            reply.truncate(start);
            is_call = false;
            match earlier.take() {
                Some(offloaded) if is_valid => install(db, *offloaded, args, reply),
                earlier => withdraw(
                    db,
                    round,
                    earlier.map(|it| it.attempt),
                    command,
                    args,
                    reply.output_budget(),
                ),
            }
            Ok(())
        },
    );
    db.write_offload = WriteOffload::Never;
    counters.ostraca_offloads_abandoned.add(has_given_up.into());
    is_call
}

fn install(db: &mut Context<'_>, mut offloaded: Offloaded, args: Args<'_>, reply: &mut Reply) {
    let Finished { outcome, reply: made, .. } = &mut *offloaded.result;
    outcome.install(db);
    if made.is_full() || made.size() > reply.output_budget() {
        reply.overflow();
    } else {
        reply.take_reply(made);
    }
    db.stats.counters.ostraca_offloaded_writes.add(1);
    db.count_time(offloaded.attempt.command, args, offloaded.nanoseconds);
    // The values are data now, and must count at once.
    offloaded.result.memory = Uncounted::default();
}

/// Takes the running command out of the order, and starts an attempt.
fn withdraw(
    db: &mut Context<'_>,
    round: &Round,
    earlier: Option<Attempt>,
    command: &'static Registered,
    args: Args<'_>,
    budget: usize,
) {
    let (engine, client) = (db.engine, db.client());
    db.defer().expect("the command came from a client");
    if let Some(trace) = engine.trace.get() {
        trace.withdrawn(db.position(), client.reference.id);
    }
    if let Some(earlier) = earlier {
        return Attempt { failures: earlier.failures + 1, ..earlier }.begin(db);
    }
    let request =
        round.input.large_request().filter(|it| it.whole()[0] == b'*').cloned().unwrap_or_else(
            || {
                let mut request = Vec::new();
                encode_command(&mut request, args.iter());
                Arc::new(request.into())
            },
        );
    let (mut words, limits) = (Vec::new(), Limits { max_bulk: usize::MAX, authenticated: true });
    parse(request.whole(), 0, limits, &mut words).expect("the request was parsed before");
    let (client, caller) = (Arc::clone(client), db.caller);
    let hold = Hold::new(engine, caller.db, command, args);
    let attempt =
        Attempt { command, request, words, client, caller, budget, failures: 0, _hold: hold };

    // The keys are cloned at a later ticket, after the writes that were planned before the hold.
    // What cannot be repeated also waits for the round that each other worker is planning.
    let keys = keys_of(command, args).into_iter();
    let mut shards: ShardSet = keys.map(|key| engine.sharding().shard_of(key)).collect();
    if shards.is_empty() {
        shards.insert(round.worker);
    }
    if !command.is(Flag::External) {
        return engine.run(shards, move |db| attempt.begin(db));
    }
    for (worker, attempt) in
        std::iter::repeat_n(Arc::new(attempt), engine.mail.workers()).enumerate()
    {
        engine.run_on(worker, move |db| {
            if let Some(attempt) = Arc::into_inner(attempt) {
                db.engine.run(shards, move |db| attempt.begin(db));
            }
        });
    }
}

impl Attempt {
    fn args(&self) -> Args<'_> {
        Args::new(self.request.whole(), &self.words)
    }

    /// Clones the keys, whose shards must be held, and hands the request to the pool.
    fn begin(self, outer: &mut Context<'_>) {
        let (position, shards) = (outer.position(), outer.held_shards().len());
        let mut db = outer.subcontext(0..shards);
        db.begin_op(position, &self.client, self.caller);
        let keys = keys_of(self.command, self.args());
        if db.state().may_remove_keys() {
            // What has expired goes now, or both the sandbox and the second op would remove it.
            for key in &keys {
                db.lookup_write_keeping_note(key);
            }
        }
        let clones = Clones::take(&mut db, keys.into_iter(), false);
        drop(db);
        outer.engine.pool_for(&clones).submit(move |engine, host| self.run(engine, host, clones));
    }

    fn run(self, engine: &Engine, host: &dyn Host, clones: Clones) {
        let (started, scratch) = (Instant::now(), memory::Scratch::begin());
        let mut sandbox = Sandbox::new(clones, &engine.shared, engine.commands.all().len());
        let mut reply = Reply::default();
        reply.begin(self.caller.protocol, self.budget);
        let mut db = Context::new(sandbox.keyspace(&engine.shared), engine, host);
        db.large_request = Some(&self.request);
        db.invoke(self.command, self.args(), &mut reply);
        drop(db);
        let (outcome, mut memory) = (sandbox.finish(&engine.shared), Uncounted::default());
        memory.raise_to(scratch.bytes());
        drop(scratch);
        let nanoseconds = Instant::now().nanoseconds_since(started);
        engine.shared.note_offloaded(&keys_of(self.command, self.args()), nanoseconds);
        let offloaded = Offloaded {
            result: engine.shared.lazyfree.guard(Finished { outcome, reply, memory }),
            nanoseconds,
            attempt: self,
        };
        let client = offloaded.attempt.client.reference;
        engine.mail.send(client.worker as usize, Mail::Offloaded(client, Box::new(offloaded)));
    }
}
