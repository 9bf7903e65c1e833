//! Turns the bytes of a worker's connections into rounds, and gives those their tickets.
//!
//! Invariant: a connection has at most one batch in flight. Its batch ends at a command whose
//! outcome decides how the next is read or run, so all that an op needs of its connection is known
//! when it is planned.

use super::dispatcher::{Dispatcher, Next};
use super::fast_path::FastPath;
use super::memcached_fast_path::MemcachedFastPath;
use super::{Stop, memcached};
use crate::Offloaded;
use crate::execute::coalescing;
use crate::gate::{LinkTable, Stale};
use crate::observe::large;
use crate::rounds::{Input, Op, Plan, Work};
use crate::{Batch, ConnectionState, Engine, Host, Round, Task};
use arc_swap::{ArcSwap, Cache};
use ostraca_buffers::Blob;
use ostraca_keyspace::client::CallerFlags;
use ostraca_keyspace::{RuntimeState, Scratch, cron};
use ostraca_order::{Plan as _, ShardSet};
use ostraca_protocol::Limits;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Mutex;
use std::sync::atomic::AtomicIsize;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

/// A round takes no more connections once it has this many ops, or bytes of requests.
const FULL_OPS: usize = 2048;
const FULL_BYTES: usize = 128 * 1024;
/// Connections that were read together may still join a full round, but not one of this size. One
/// batch adds little over 2 GiB, so every offset into a round fits in 32 bits.
const OVERFULL_BYTES: usize = 16 << 20;

/// With many shards a round grows to this many ops per shard, to spread the fixed cost of a shard
/// batch.
const OPS_PER_SHARD: usize = 32;
/// With this many rounds uncommitted, workers stop reading.
const MAX_UNCOMMITTED: u64 = 4096;
const POOLED_ROUNDS: usize = 16;
/// The pools of all workers together keep about one part in this many of `maxmemory`.
const POOL_SHARE: usize = 128;
/// The most reply bytes for one batch, whatever `client-output-buffer-limit` allows.
const MAX_OUTPUT_BUDGET: usize = 4 << 30;

pub struct Planner<'s> {
    worker: usize,
    /// The round being filled, which no other thread can see yet.
    open: Arc<Round>,
    pool: VecDeque<Arc<Round>>,
    links: Arc<LinkTable>,
    last_ticket: u64,
    published: Cache<&'s ArcSwap<RuntimeState>, Arc<RuntimeState>>,
    dispatcher: Dispatcher<'s>,
    fast_path: FastPath,
    memcached_fast_path: MemcachedFastPath,
}

impl<'s> Planner<'s> {
    pub fn new(engine: &'s Engine, host: &'s dyn Host, worker: usize) -> Self {
        let stats = &engine.shared.stats[worker];
        Self {
            worker,
            open: new_round(engine, worker),
            pool: VecDeque::new(),
            links: Arc::default(),
            last_ticket: 0,
            published: Cache::new(&engine.state),
            fast_path: FastPath::default(),
            memcached_fast_path: MemcachedFastPath::default(),
            dispatcher: Dispatcher {
                engine,
                host,
                stats,
                scratch: Scratch::new(engine.state()),
                now: 0,
                growth: 0,
            },
        }
    }

    /// The newest runtime state.
    #[inline]
    pub fn state(&mut self) -> &RuntimeState {
        self.dispatcher.scratch.adopt_state(self.published.load());
        &self.dispatcher.scratch.state
    }

    /// The runtime state as this worker last saw it.
    #[inline]
    pub fn known_state(&self) -> &RuntimeState {
        &self.dispatcher.scratch.state
    }

    #[inline]
    pub fn limits(&mut self, connection: &ConnectionState) -> Limits {
        let flags = connection.caller.flags;
        let config = &self.state().config;
        Limits {
            max_bulk: if flags.contains(CallerFlags::REPLAY) {
                u32::MAX as usize
            } else if connection.client.peer.is_memcached {
                config.memcached_max_item_size
            } else {
                config.proto_max_bulk_len.min(u32::MAX as usize)
            },
            authenticated: !flags.contains(CallerFlags::UNAUTHENTICATED),
        }
    }

    pub fn is_full(&self) -> bool {
        let most_ops =
            FULL_OPS.max(OPS_PER_SHARD * self.dispatcher.engine.shared.sharding.shards());
        self.open.ops.len() >= most_ops || self.open.filled >= FULL_BYTES
    }

    /// Whether the worker should stop reading because too many rounds wait to commit. It never does
    /// while a script is busy, or SCRIPT KILL could not be read.
    pub fn is_throttled(&mut self) -> bool {
        self.last_ticket > self.dispatcher.engine.committed() + MAX_UNCOMMITTED
            && self.state().busy.is_none()
    }

    /// Room in the open round for `length` bytes of one connection's input.
    #[inline]
    pub fn window(&mut self, length: usize) -> &mut [u8] {
        plan_of(&mut self.open).spare_input(length)
    }

    /// Makes the buffer of one large request the window. The open round must be empty, and must be
    /// submitted after the next [`Self::add_batch`].
    pub fn adopt(&mut self, request: Vec<u8>) {
        self.adopt_shared(Arc::new(request.into()));
    }

    /// Like [`Self::adopt`], for a request that has run ahead. Returns its length.
    pub fn adopt_offloaded(&mut self, offloaded: &Offloaded) -> usize {
        self.adopt_shared(Arc::clone(offloaded.request()));
        offloaded.request().whole().len()
    }

    fn adopt_shared(&mut self, request: Arc<Blob>) {
        let plan = plan_of(&mut self.open);
        assert_eq!(plan.filled, 0, "the round has other requests");
        plan.input = Input::adopting(request);
    }

    /// Plans the requests in the first `length` bytes of the window, as one batch whose replies may
    /// take `output_budget` bytes. Returns whether it made a batch, the unplanned input, and why it
    /// stopped.
    pub fn add_batch(
        &mut self,
        connection: &mut ConnectionState,
        length: usize,
        output_budget: usize,
        now: i64,
    ) -> (bool, &[u8], Stop) {
        let epoch = self.state().epoch;
        if connection.epoch != Some(epoch) {
            connection.identify(&self.dispatcher.scratch.state);
            connection.epoch = Some(epoch);
        }
        connection.may_be_held =
            self.dispatcher.engine.holds.are_any() && connection.offloaded.is_none();
        let limits = self.limits(connection);
        let is_skipping =
            |connection: &ConnectionState| connection.caller.flags.contains(CallerFlags::SKIPPING);
        let most_ops = if is_skipping(connection) { 0 } else { connection.most_ops };
        self.dispatcher.now = now;
        self.dispatcher.growth = 0;
        let plan = plan_of(&mut self.open);
        let (mut at, end) = (plan.filled, plan.filled + length);
        if at > OVERFULL_BYTES {
            return (false, &plan.input[at..end], Stop::Later);
        }
        plan.filled = end;
        let start = at;
        let (first_op, first_guess) = (plan.ops.len(), plan.guesses.len());
        let was_listening = connection.caller.flags.intersects(CallerFlags::LISTENING);
        let (mut requests, mut changes_session) = (0, false);
        let is_memcached = connection.client.peer.is_memcached;
        let stop = loop {
            if !connection.transaction.is_open() {
                let (dispatcher, before) = (&self.dispatcher, plan.ops.len());
                let (window, most_ops) = (at..end, first_op + most_ops);
                at = if is_memcached {
                    self.memcached_fast_path.plan(dispatcher, plan, connection, window, most_ops)
                } else {
                    let Dispatcher { engine, scratch, .. } = dispatcher;
                    self.fast_path.plan(engine, &scratch.state, plan, connection, window, most_ops)
                };
                requests += (plan.ops.len() - before) as u64;
                if at == end {
                    break Stop::Drained;
                }
            }
            let planned = if is_memcached {
                memcached::plan_request(&mut self.dispatcher, plan, connection, at..end, limits)
            } else {
                self.dispatcher.plan_resp(plan, connection, at..end, limits)
            };
            let (next_request, next) = match planned {
                Ok(planned) => planned,
                Err(stop) => break stop,
            };
            match next {
                Next::Pause(until) => break Stop::Paused(until),
                Next::Drop => break Stop::Broken,
                _ => {}
            }
            if let Some(guess) = plan.guesses.last_mut().filter(|guess| guess.input.is_empty()) {
                guess.input = at..next_request;
                guess.requests.start = requests;
            }
            at = next_request;
            requests += 1;
            match next {
                Next::End { changes_session: changes } => changes_session = changes,
                _ if plan.ops.len() - first_op < most_ops => continue,
                _ => {}
            }
            break Stop::Later;
        };

        assert!(u32::try_from(plan.filled).is_ok(), "offsets into a round have 32 bits");
        if plan.guesses.len() > first_guess {
            let (engine, can_restart) = (self.dispatcher.engine, stop != Stop::Broken);
            plan.close_guesses(
                first_guess,
                (at, requests),
                can_restart,
                engine.sharding(),
                |work| {
                    if let Work::Command(command) = work {
                        engine.observations.note_all_shards("cmd", command.full_name.as_bytes());
                    }
                },
            );
        }
        if connection.offloaded.is_none() {
            connection.client.activity.commands.add(requests);
            let Dispatcher { engine, scratch, .. } = &self.dispatcher;
            if at - start > scratch.state.fast.large_request && !is_memcached {
                let requests = &plan.input[start..at];
                large::note_requests(engine, &scratch.state, &connection.client, requests, limits);
            }
        }
        if is_skipping(connection) && requests > 0 {
            connection.count_skipped();
        }
        let has_batch = plan.ops.len() > first_op;
        if has_batch {
            if let Some(routes) = &self.dispatcher.scratch.state.routes {
                crate::checks::cluster::mark_unsettled(
                    self.dispatcher.engine,
                    routes,
                    plan,
                    first_op,
                );
            }
            if changes_session || was_listening {
                plan.hold_replies();
            }
            let config = &self.dispatcher.scratch.state.config;
            let may_hold_last = !config.coalesce_misses.is_empty()
                && coalescing::mark(config, plan, first_op, at == end);
            plan.batches.push(Batch {
                client: Arc::clone(&connection.client),
                ops: first_op..plan.ops.len(),
                output_budget: AtomicIsize::new(output_budget.min(MAX_OUTPUT_BUDGET) as isize),
                blocked: OnceLock::new(),
                has_written: false.into(),
                is_refused: false.into(),
                withdrawn_from: u32::MAX.into(),
                changes_session,
                may_hold_last,
                offloaded: connection.offloaded.take().map(|it| Mutex::new(Some(it))),
            });
        }
        (has_batch, &plan.input[at..end], stop)
    }

    pub fn add_task(&mut self, task: Task) {
        plan_of(&mut self.open).add_task(task);
    }

    /// Seals the open round, unless it is empty, and gives it its ticket. The caller must then
    /// drive the round's shards; a round without shards is already done. An expiry round may be
    /// returned first, so the caller repeats until it gets `None`. `now` is monotonic.
    pub fn submit(&mut self, now: i64) -> Option<Arc<Round>> {
        if self.open.ops.is_empty() {
            if self.open.filled > 0 {
                plan_of(&mut self.open).clear();
            }
            return None;
        }
        let Dispatcher { engine, stats, .. } = self.dispatcher;
        let plan = plan_of(&mut self.open);
        plan.planned_at = now;
        plan.seal(&self.links);
        if !self.open.shard_ids().is_empty() {
            let counters = &stats.counters;
            counters.ostraca_rounds.add(1);
            let sample = counters.ostraca_rounds.get().is_multiple_of(64).then(Instant::now);
            while let Err(stale) = engine.sequencer.submit(&self.open, |gate, ticket| {
                crate::recorder::planned();
                gate.admit(self.open.wakes.then_some(&self.links), self.open.functions, ticket)
            }) {
                match stale {
                    Stale::Links(links) => self.links = links,
                    Stale::Functions => plan_of(&mut self.open).widen_functions(engine.sharding()),
                    Stale::ClockWentBack => return Some(self.submit_expiry(now)),
                }
                plan_of(&mut self.open).seal(&self.links);
            }
            crate::recorder::ticketed(&self.open);
            if let Some(start) = sample {
                counters.ostraca_ticket_sample_nanoseconds.add(start.elapsed().as_nanos() as u64);
                counters.ostraca_ticket_samples.add(1);
            }
            self.last_ticket = self.open.ticket();
        }
        if let Some(trace) = engine.trace.get() {
            trace.submitted(&self.open);
        }
        let next = self.spare_round();
        Some(std::mem::replace(&mut self.open, next))
    }

    /// Submits a round that removes every expired key, so that time may go back after it.
    #[cold]
    fn submit_expiry(&mut self, now: i64) -> Arc<Round> {
        let engine = self.dispatcher.engine;
        let mut round = self.spare_round();
        let plan = plan_of(&mut round);
        for shard_id in engine.shared.sharding.data().iter() {
            plan.add_task(
                Task::new(ShardSet::of(shard_id), |db| cron::expire_all(db)).named("expire-cycle"),
            );
        }
        plan.planned_at = now;
        plan.seal(&self.links);
        let Ok(()) = engine.sequencer.submit(&round, |gate, _| Ok::<_, Infallible>(gate.rewind()));
        if let Some(trace) = engine.trace.get() {
            trace.submitted(&round);
        }
        round
    }

    /// Takes back an answered round for reuse. Commit may still refer to it for a while.
    pub fn recycle(&mut self, mut round: Arc<Round>) {
        if let Some(unshared) = Arc::get_mut(&mut round) {
            unshared.plan.clear();
            if self.open.ops.is_empty() && self.open.filled == 0 {
                // This round's buffers are still in the CPU cache, so it is filled next.
                std::mem::swap(&mut self.open, &mut round);
            }
            self.pool.push_front(round);
        } else {
            self.pool.push_back(round);
        }
        self.pool.truncate(POOLED_ROUNDS);
        let limit = self.dispatcher.scratch.state.config.maxmemory as usize;
        if limit > 0 {
            self.fit_pool(limit);
        }
    }

    /// Drops the pooled rounds that exceed this worker's share of `limit`. Full pools take 2 MB a
    /// worker, which would evict half of a small cache on a large machine.
    fn fit_pool(&mut self, limit: usize) {
        // A round that has read no requests: its shard batches, and as much for their buffers.
        let bare = 2 * size_of_val(&*self.open.shard_batches);
        // One of those always fits, since every submission takes a round from the pool.
        let mut room = bare + limit / POOL_SHARE / self.dispatcher.engine.mail.workers();
        self.pool.retain(|round| {
            let bytes = match round.input.len() {
                0 => bare,
                input => bare + input + round.ops.capacity() * size_of::<Op>(),
            };
            let fits = bytes <= room;
            if fits {
                room -= bytes;
            }
            fits
        });
    }

    /// Frees the buffers that a burst of traffic left behind.
    pub fn shrink(&mut self) {
        self.pool.clear();
        if self.open.ops.is_empty() {
            self.open = new_round(self.dispatcher.engine, self.worker);
        }
    }

    fn spare_round(&mut self) -> Arc<Round> {
        let free = self.pool.iter_mut().position(|round| Arc::get_mut(round).is_some());
        let Some(mut round) = free.and_then(|index| self.pool.remove(index)) else {
            return new_round(self.dispatcher.engine, self.worker);
        };
        if !round.ops.is_empty() {
            plan_of(&mut round).clear();
        }
        round
    }
}

fn new_round(engine: &Engine, worker: usize) -> Arc<Round> {
    Arc::new(Round::new(Plan::new(worker, engine.shared.sharding.everything().len())))
}

#[inline]
fn plan_of(open: &mut Arc<Round>) -> &mut Plan {
    &mut Arc::get_mut(open).expect("a round is not shared before its ticket").plan
}
