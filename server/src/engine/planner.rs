//! Turns the bytes of a worker's connections into rounds, and gives those their tickets.
//!
//! Invariant: a connection has at most one batch in flight. Its batch ends at a command whose
//! outcome decides how the next is read or run, so all that a step needs of its connection is known
//! when it is planned.

use super::desk::{Desk, Next};
use super::gate::Stale;
use super::keyspace::Workbench;
use super::links::LinkHold;
use super::openings::Openings;
use super::plan::{Batch, Plan, Round, Task};
use super::transaction::Transaction;
use super::{Regime, housekeeping};
use crate::client::{Caller, CallerFlags, Client};
use crate::commands::{Reach, Registered, Verb};
use crate::scripting::ScriptWait;
use crate::server::Server;
use ostraca_acl::User;
use ostraca_order::{LaneSet, Plan as _};
use ostraca_protocol::Limits;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::atomic::AtomicIsize;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

/// A round takes no more connections once it has this many steps, or bytes of requests.
const FULL_STEPS: usize = 2048;
const FULL_BYTES: usize = 128 * 1024;
/// Connections that were read together may still join a full round, but not one of this size. One
/// batch adds little over 2 GiB, so every offset into a round fits in 32 bits.
const OVERFULL_BYTES: usize = 16 << 20;
/// One connection's batch ends at this many steps.
const BATCH_STEPS: usize = 1024;
/// With many shards it takes this many steps for each, since a part has a cost of its own.
const STEPS_PER_PART: usize = 32;
/// With this many rounds unretired, workers stop reading.
const MAX_UNRETIRED: u64 = 4096;
const POOLED_ROUNDS: usize = 16;
/// The most reply bytes for one batch, whatever `client-output-buffer-limit` allows.
const MAX_ALLOWANCE: usize = 4 << 30;

/// What the planner keeps of a connection between its batches.
pub struct Dialogue {
    pub client: Arc<Client>,
    pub caller: Caller,
    /// As of `epoch`. None if it has been removed.
    pub(super) user: Option<Arc<User>>,
    /// That of the regime in which the user was looked up, if the session is still the same.
    epoch: Option<u64>,
    pub transaction: Transaction,
    /// Held while a command may be blocked on several shards.
    pub link: Option<LinkHold>,
    /// The bytes still to come of a memcached item that was refused.
    pub skip: usize,
    pub(super) script_wait: ScriptWait,
}

impl Dialogue {
    pub fn new(client: Arc<Client>) -> Self {
        let caller = client.session().caller();
        Self {
            client,
            caller,
            user: None,
            epoch: None,
            transaction: Transaction::default(),
            link: None,
            skip: 0,
            script_wait: ScriptWait::default(),
        }
    }

    /// CLIENT CACHING holds for one command other than CLIENT, or for one whole transaction.
    pub(super) fn spend_caching(&mut self, command: Option<&Registered>) {
        let is_spent = || match command.map(|command| command.reach) {
            Some(Reach::Transaction(Verb::Exec | Verb::Discard)) => true,
            Some(Reach::Transaction(Verb::Multi)) => false,
            _ => {
                !self.transaction.is_open()
                    && command.is_none_or(|it| !it.full_name.starts_with("client|"))
            }
        };
        if self.caller.flags.contains(CallerFlags::CACHING) && is_spent() {
            self.caller.flags -= CallerFlags::CACHING;
            self.client.session().flags -= CallerFlags::CACHING;
        }
    }

    /// Takes in what a command did to the session.
    pub fn refresh(&mut self) {
        self.caller = self.client.session().caller();
        self.epoch = None;
    }

    /// Takes in the session, and what the regime lets its user do.
    pub(super) fn identify(&mut self, regime: &Regime) {
        let session = self.client.session();
        (self.caller, self.user) = (session.caller(), regime.user_of(&session).cloned());
        let is_free = self.user.as_deref().is_some_and(User::is_unrestricted);
        self.caller.flags.set(CallerFlags::LIMITED, !is_free);
        if !regime.requires_login() {
            self.caller.flags -= CallerFlags::UNAUTHENTICATED;
        }
    }

    /// Counts a request against CLIENT REPLY SKIP.
    #[cold]
    fn count_skipped(&mut self) {
        let mut session = self.client.session();
        session.skipped_requests = session.skipped_requests.saturating_sub(1);
        if session.skipped_requests == 0 {
            session.flags -= CallerFlags::SILENT | CallerFlags::SKIPPING;
        }
        drop(session);
        self.refresh();
    }
}

/// Why a batch ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// No whole request is left.
    Drained,
    /// The rest may be planned in a later round, once the batch is answered.
    Paused,
    /// The next command must wait until this time, or until the regime changes.
    Postponed(i64),
    /// The input makes no sense: send the replies, and close.
    Broken,
}

pub struct Planner<'s> {
    worker: usize,
    /// The round being filled. Nobody else has it.
    open: Arc<Round>,
    pool: VecDeque<Arc<Round>>,
    links: LaneSet,
    last_ticket: u64,
    epoch: u64,
    desk: Desk<'s>,
    openings: Openings,
}

impl<'s> Planner<'s> {
    pub fn new(server: &'s Server, worker: usize) -> Self {
        let epoch = server.regime.epoch();
        let stats = &server.workers[worker].stats;
        Self {
            worker,
            open: new_round(server, worker),
            pool: VecDeque::new(),
            links: LaneSet::default(),
            last_ticket: 0,
            epoch,
            openings: Openings::default(),
            desk: Desk { server, stats, bench: Workbench::new(server), now: 0 },
        }
    }

    /// The newest regime.
    #[inline]
    pub fn regime(&mut self) -> &Regime {
        let published = &self.desk.server.regime;
        let epoch = published.epoch();
        if epoch != self.epoch {
            (self.epoch, self.desk.bench.regime) = (epoch, published.get());
        }
        &self.desk.bench.regime
    }

    #[inline]
    pub fn limits(&mut self, dialogue: &Dialogue) -> Limits {
        let flags = dialogue.caller.flags;
        let max_bulk = self.regime().config.proto_max_bulk_len.min(u32::MAX as usize);
        Limits {
            max_bulk: if flags.contains(CallerFlags::REPLAY) {
                u32::MAX as usize
            } else {
                max_bulk
            },
            authenticated: !flags.contains(CallerFlags::UNAUTHENTICATED),
        }
    }

    pub fn is_full(&self) -> bool {
        let most_steps = FULL_STEPS.max(STEPS_PER_PART * self.desk.server.sharding.shards());
        self.open.steps.len() >= most_steps || self.open.filled >= FULL_BYTES
    }

    /// Whether too many rounds are waiting to retire. SCRIPT KILL must be read all the same.
    pub fn is_throttled(&mut self) -> bool {
        self.last_ticket > self.desk.server.retirement.retired() + MAX_UNRETIRED
            && self.regime().busy.is_none()
    }

    /// Room in the open round for `length` bytes of one connection's input.
    #[inline]
    pub fn window(&mut self, length: usize) -> &mut [u8] {
        plan_of(&mut self.open).spare_input(length)
    }

    /// Plans the requests in the first `length` bytes of the window, as one batch that may answer
    /// with `allowance` bytes. Returns whether it made a batch, the input it left, and why.
    pub fn add_batch(
        &mut self,
        dialogue: &mut Dialogue,
        length: usize,
        allowance: usize,
        now: i64,
    ) -> (bool, &[u8], Stop) {
        self.regime();
        if dialogue.epoch != Some(self.epoch) {
            dialogue.identify(&self.desk.bench.regime);
            dialogue.epoch = Some(self.epoch);
        }
        let limits = self.limits(dialogue);
        let is_skipping =
            |dialogue: &Dialogue| dialogue.caller.flags.contains(CallerFlags::SKIPPING);
        let most_steps = if is_skipping(dialogue) { 0 } else { BATCH_STEPS };
        self.desk.now = now;
        let plan = plan_of(&mut self.open);
        let (mut at, end) = (plan.filled, plan.filled + length);
        if at > OVERFULL_BYTES {
            return (false, &plan.input[at..end], Stop::Paused);
        }
        plan.filled = end;
        let first_step = plan.steps.len();
        let was_listening = dialogue.caller.flags.intersects(CallerFlags::LISTENING);
        let (mut requests, mut changes_session) = (0, false);
        let is_memcached = dialogue.client.peer.is_memcached;
        let stop = loop {
            if !is_memcached && !dialogue.transaction.is_open() {
                let (Desk { server, bench, .. }, before) = (&self.desk, plan.steps.len());
                at = self.openings.plan(
                    server,
                    &bench.regime,
                    plan,
                    dialogue,
                    at..end,
                    first_step + most_steps,
                );
                requests += (plan.steps.len() - before) as u64;
                if at == end {
                    break Stop::Drained;
                }
            }
            let planned = match is_memcached {
                true => self.desk.plan_memcached(plan, dialogue, at..end),
                false => self.desk.plan_resp(plan, dialogue, at..end, limits),
            };
            let (next_request, next) = match planned {
                Ok(planned) => planned,
                Err(stop) => break stop,
            };
            match next {
                Next::Postpone(until) => break Stop::Postponed(until),
                Next::Drop => break Stop::Broken,
                _ => {}
            }
            at = next_request;
            requests += 1;
            match next {
                Next::End { changes_session: changes } => changes_session = changes,
                _ if plan.steps.len() - first_step < most_steps => continue,
                _ => {}
            }
            break Stop::Paused;
        };

        assert!(u32::try_from(plan.filled).is_ok(), "offsets into a round have 32 bits");
        dialogue.client.activity.commands.add(requests);
        if is_skipping(dialogue) && requests > 0 {
            dialogue.count_skipped();
        }
        let has_batch = plan.steps.len() > first_step;
        if has_batch {
            if changes_session || was_listening {
                plan.hold();
            }
            plan.batches.push(Batch {
                client: Arc::clone(&dialogue.client),
                steps: first_step..plan.steps.len(),
                allowance: AtomicIsize::new(allowance.min(MAX_ALLOWANCE) as isize),
                parked: OnceLock::new(),
                is_logged: false.into(),
                is_refused: false.into(),
                changes_session,
            });
        }
        (has_batch, &plan.input[at..end], stop)
    }

    pub fn add_task(&mut self, task: Task) {
        plan_of(&mut self.open).add_task(task);
    }

    /// Closes the open round, if it has anything in it, and gives it its ticket. The caller must
    /// visit its lanes; if it has none, it is done already. Another round may be returned first, so
    /// the caller goes on until there is none. `now` is monotonic.
    pub fn submit(&mut self, now: i64) -> Option<Arc<Round>> {
        if self.open.steps.is_empty() {
            if self.open.filled > 0 {
                plan_of(&mut self.open).clear();
            }
            return None;
        }
        let Desk { server, stats, .. } = self.desk;
        let plan = plan_of(&mut self.open);
        plan.planned_at = now;
        plan.seal(self.links);
        if !self.open.lanes().is_empty() {
            let counters = &stats.counters;
            counters.ostraca_rounds.add(1);
            let sample = counters.ostraca_rounds.get().is_multiple_of(64).then(Instant::now);
            while let Err(stale) = server
                .sequencer
                .submit(&self.open, |gate| gate.admit(self.open.wakes.then_some(&self.links)))
            {
                let Stale::Links(links) = stale else { return Some(self.submit_expiry(now)) };
                self.links = links;
                plan_of(&mut self.open).seal(links);
            }
            if let Some(start) = sample {
                counters.ostraca_ticket_sample_nanoseconds.add(start.elapsed().as_nanos() as u64);
                counters.ostraca_ticket_samples.add(1);
            }
            self.last_ticket = self.open.ticket();
        }
        #[cfg(test)]
        crate::simulation::note_round(&self.open);
        let next = self.spare_round();
        Some(std::mem::replace(&mut self.open, next))
    }

    /// Submits a round that removes every expired key, so that time may go back after it.
    #[cold]
    fn submit_expiry(&mut self, now: i64) -> Arc<Round> {
        let server = self.desk.server;
        let mut round = self.spare_round();
        let plan = plan_of(&mut round);
        for lane in server.sharding.data().iter() {
            plan.add_task(Task::new(LaneSet::of(lane), housekeeping::expire_all));
        }
        plan.planned_at = now;
        plan.seal(LaneSet::default());
        let Ok(()) = server.sequencer.submit(&round, |gate| Ok::<_, Infallible>(gate.rewind()));
        #[cfg(test)]
        crate::simulation::note_round(&round);
        round
    }

    /// Takes back a round that has been answered. Retirement may still have it for a while.
    pub fn recycle(&mut self, mut round: Arc<Round>) {
        if let Some(unshared) = Arc::get_mut(&mut round) {
            unshared.plan.clear();
            if self.open.steps.is_empty() && self.open.filled == 0 {
                // Its buffers are still in the cache.
                std::mem::swap(&mut self.open, &mut round);
            }
            self.pool.push_front(round);
        } else {
            self.pool.push_back(round);
        }
        self.pool.truncate(POOLED_ROUNDS);
    }

    /// Frees the buffers that a busy spell left behind.
    pub fn shrink(&mut self) {
        self.pool.clear();
        if self.open.steps.is_empty() {
            self.open = new_round(self.desk.server, self.worker);
        }
    }

    fn spare_round(&mut self) -> Arc<Round> {
        let free = self.pool.iter_mut().position(|round| Arc::get_mut(round).is_some());
        let Some(mut round) = free.and_then(|index| self.pool.remove(index)) else {
            return new_round(self.desk.server, self.worker);
        };
        if !round.steps.is_empty() {
            plan_of(&mut round).clear();
        }
        round
    }
}

fn new_round(server: &Server, worker: usize) -> Arc<Round> {
    Arc::new(Round::new(Plan::new(worker, server.sharding.everything().len())))
}

#[inline]
fn plan_of(open: &mut Arc<Round>) -> &mut Plan {
    &mut Arc::get_mut(open).expect("a round is not shared before its ticket").plan
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::{ClientRef, Peer, Session};
    use crate::commands::Registry;
    use crate::net::{Listeners, WAKER};

    fn add(planner: &mut Planner<'_>, dialogue: &mut Dialogue, input: &[u8]) -> usize {
        planner.window(input.len()).copy_from_slice(input);
        planner.add_batch(dialogue, input.len(), usize::MAX, 0).1.len()
    }

    #[test]
    fn huge_transactions_do_not_share_a_round() {
        let config = ostraca_config::Config::default();
        let users = crate::access::load_users(&config, &[]).unwrap();
        let waker = mio::Waker::new(mio::Poll::new().unwrap().registry(), WAKER).unwrap();
        let (commands, listeners) = (Registry::new(&[]).unwrap(), Listeners::none().unwrap());
        let server =
            Server::new(Regime::new(config, users), None, commands, listeners, vec![waker]);
        let mut planner = Planner::new(&server, 0);

        let mut queued = b"MULTI\r\n".to_vec();
        let value = vec![0; OVERFULL_BYTES];
        ostraca_protocol::encode_command(&mut queued, [b"SET", &b"key"[..], &value].iter());
        let [mut first, mut second] = [1, 2].map(|id| {
            let reference = ClientRef { id, worker: 0, slot: id as u32 };
            let client = Client::new(reference, Peer::default(), Session::default(), 0);
            let mut dialogue = Dialogue::new(Arc::new(client));
            assert_eq!(add(&mut planner, &mut dialogue, &queued), 0);
            planner.submit(0);
            dialogue
        });

        assert_eq!(add(&mut planner, &mut first, b"EXEC\r\n"), 0);
        assert_eq!(add(&mut planner, &mut second, b"EXEC\r\n"), 6);
        assert_eq!(planner.submit(0).unwrap().batches.len(), 1);
        assert_eq!(add(&mut planner, &mut second, b"EXEC\r\n"), 0);
    }
}
