//! The contents of a round: its requests, the ops made of them, and a shard batch for each shard.
//!
//! Invariant: an op's index is its position in the round. Sealing sorts the ops into shard batches
//! without changing the order of any two that share a shard. From then on the plan is read-only,
//! apart from each shard batch's output, which belongs to the thread that runs that shard batch.

use super::barriers::Barriers;
use super::{Batch, Context, ControlContext, Exec, GlobalContext, Guess, Input, Op, Scatter, Work};
use crate::gate::{FunctionUse, LinkTable};
use ostraca_commands::{Flag, Registered, Routing};
use ostraca_keyspace::client::Caller;
use ostraca_keyspace::{Effects, Shard, Sharding, recycle};
use ostraca_order::{Phase, ShardId, ShardSet};
use ostraca_protocol::{Args, Reply, Span};
use ostraca_runtime::{lock, unshared};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub type Round = ostraca_order::Round<Plan>;

type Job = Box<dyn FnOnce(&mut Context<'_>) + Send>;

/// The server's own work, which takes a position in the order like a command.
pub struct Task {
    pub(crate) shards: ShardSet,
    /// Its event in LATENCY.
    pub(crate) name: &'static str,
    job: Mutex<Option<Job>>,
}

impl Task {
    pub fn new(shards: ShardSet, job: impl FnOnce(&mut Context<'_>) + Send + 'static) -> Self {
        Self { shards, name: "task", job: Mutex::new(Some(Box::new(job))) }
    }

    /// Names it for LATENCY. A task that can take long needs this.
    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// A task with the control shard held.
    pub fn control(
        sharding: &Sharding,
        job: impl FnOnce(&mut ControlContext<'_, '_>) + Send + 'static,
    ) -> Self {
        Self::new(ShardSet::of(sharding.control()), |db| job(&mut ControlContext(db)))
    }

    /// A task with every shard held.
    pub fn global(
        sharding: &Sharding,
        job: impl FnOnce(&mut GlobalContext<'_, '_>) + Send + 'static,
    ) -> Self {
        Self::new(sharding.everything(), |db| job(&mut GlobalContext(ControlContext(db))))
    }

    pub(crate) fn lowest_shard(&self) -> ShardId {
        self.shards.iter().next().expect("a task needs a shard")
    }

    pub(crate) fn run(&self, db: &mut Context<'_>) {
        let job = lock(&self.job).take();
        job.expect("a task runs once")(db);
    }
}

pub(crate) struct Replies {
    pub reply: Reply,
    /// Where each op's reply ends.
    pub ends: Vec<usize>,
    /// What each sub-op counted, or None if its reply is an error.
    pub counts: Vec<Option<usize>>,
    /// The last batch whose replies outgrew their limit.
    pub discarded: Option<u16>,
}

impl Default for Replies {
    fn default() -> Self {
        Self { reply: Reply::sharing(), ends: Vec::new(), counts: Vec::new(), discarded: None }
    }
}

impl Replies {
    #[inline]
    pub fn clear(&mut self) {
        if !self.ends.is_empty() {
            self.recycle();
        }
    }

    fn recycle(&mut self) {
        self.reply.recycle();
        recycle(&mut self.ends);
        recycle(&mut self.counts);
        self.discarded = None;
    }
}

#[derive(Default)]
pub(crate) struct Output {
    /// In a box, since the merger swaps it out and back for every round.
    pub replies: Box<Replies>,
    pub effects: Effects,
}

#[derive(Default)]
#[repr(align(64))]
pub(crate) struct ShardBatch {
    pub ops: Vec<u32>,

    pub output: Mutex<Output>,
}

pub struct Plan {
    /// The worker that planned the round, and sends its replies.
    pub worker: usize,
    /// Monotonic milliseconds. The timeouts of its commands count from here.
    pub planned_at: i64,
    /// In cluster mode, the version of the oldest routes that its ops were checked against.
    pub(crate) routed_by: u64,
    /// Requests, in the first `filled` bytes. The rest stays initialised, for the next read.
    pub(crate) input: Input,
    pub(crate) filled: usize,
    pub(crate) spans: Vec<Span>,
    pub batches: Vec<Batch>,
    pub(crate) ops: Vec<Op>,
    pub(crate) scatters: Vec<Scatter>,
    pub(crate) execs: Vec<Exec>,
    /// The commands of all transactions.
    pub(crate) queued: Vec<(&'static Registered, Range<u32>)>,
    pub(crate) tasks: Vec<Task>,
    /// In order of op.
    pub(crate) guesses: Vec<Guess>,
    /// One for each shard, then the planner's.
    pub(crate) shard_batches: Box<[ShardBatch]>,
    /// Whether any op `wakes`, and so depends on the links.
    pub(crate) wakes: bool,
    pub(crate) functions: FunctionUse,
    /// Whether any op `visits_member`. Set by sealing.
    pub(crate) visits_members: bool,
    /// The multi-shard ops, by index, and the shards that each needs before links add to them.
    needed: Vec<(usize, ShardSet)>,
    shards: ShardSet,
    pub(crate) barriers: Barriers,
    awaits_commit: AtomicBool,
    has_effects: AtomicBool,
}

impl Plan {
    pub(crate) fn new(worker: usize, shard_count: usize) -> Self {
        Self {
            worker,
            planned_at: 0,
            routed_by: u64::MAX,
            input: Input::default(),
            filled: 0,
            spans: Vec::new(),
            batches: Vec::new(),
            ops: Vec::new(),
            scatters: Vec::new(),
            execs: Vec::new(),
            queued: Vec::new(),
            tasks: Vec::new(),
            guesses: Vec::new(),
            shard_batches: (0..shard_count + 1).map(|_| ShardBatch::default()).collect(),
            wakes: false,
            functions: FunctionUse::default(),
            visits_members: false,
            needed: Vec::new(),
            shards: ShardSet::default(),
            barriers: Barriers::default(),
            awaits_commit: AtomicBool::new(false),
            has_effects: AtomicBool::new(false),
        }
    }

    pub(crate) fn planner_batch(&self) -> usize {
        self.shard_batches.len() - 1
    }

    /// The shard batches that may have output.
    pub(crate) fn used_batches(&self) -> impl Iterator<Item = usize> + use<> {
        self.shards.iter().chain([self.planner_batch()])
    }

    #[inline(always)]
    pub(crate) fn args(&self, spans: &Range<u32>) -> Args<'_> {
        Args::new(&self.input, &self.spans[spans.start as usize..spans.end as usize])
    }

    /// A default op on one shard, for the batch that is being planned.
    #[inline(always)]
    pub(crate) fn op(&self, work: Work, shard_id: ShardId, caller: Caller) -> Op {
        Op {
            work,
            spans: 0..0,
            key: None,
            caller,
            batch: self.batches.len() as u16,
            shard_id: shard_id as u16,
            shard_batch: 0,
            is_multi_shard: false,
            wakes: false,
            is_brief: true,
            is_plain: false,
            visits_member: false,
            follows_writers: false,
        }
    }

    /// Adds an op that `write` answers here and now. It is also given the op's index.
    pub(crate) fn answer(
        &mut self,
        caller: Caller,
        spans: Range<u32>,
        write: impl FnOnce(Args<'_>, &mut Output, u32),
    ) {
        let (batch, index) = (self.planner_batch(), self.ops.len() as u32);
        self.add_op(self.op(Work::Answered, batch, caller));
        let output = unshared(&mut self.shard_batches[batch].output);
        output.replies.reply.begin(caller.protocol, usize::MAX);
        write(
            Args::new(&self.input, &self.spans[spans.start as usize..spans.end as usize]),
            output,
            index,
        );
        output.replies.ends.push(output.replies.reply.mark());
    }

    pub(crate) fn answer_with(&mut self, caller: Caller, write: impl FnOnce(&mut Reply)) {
        self.answer(caller, 0..0, |_, output, _| write(&mut output.replies.reply));
    }

    /// Whether the batch that is being planned has a command that is yet to run.
    pub(crate) fn batch_has_work(&self) -> bool {
        let is_own = |op: &&Op| usize::from(op.batch) == self.batches.len();
        let mut own = self.ops.iter().rev().take_while(is_own);
        own.any(|op| matches!(op.work, Work::Command(_) | Work::Scatter(..) | Work::Exec(..)))
    }

    /// The shards that an op must hold in order to follow all that may free memory in the batch that is
    /// being planned.
    pub(crate) fn earlier_writers(&self) -> ShardSet {
        let is_own = |op: &&Op| usize::from(op.batch) == self.batches.len();
        let mut shards = ShardSet::default();
        for op in self.ops.iter().rev().take_while(is_own) {
            let may_write = match op.work {
                // On a full server, such a store only runs if an earlier writer on its shard made room.
                Work::Command(command)
                    if command.is(Flag::DenyOom) && op.follows_writers && !op.is_multi_shard =>
                {
                    false
                }
                Work::Command(command) | Work::Scatter(command, _) | Work::SubOp(command) => {
                    !command.is(Flag::ReadOnly)
                }
                work => matches!(work, Work::Exec(..)),
            };
            if may_write {
                shards.insert(op.shard_id.into());
                if op.follows_writers {
                    break;
                }
            }
        }
        shards
    }

    /// The first op of the request that an op belongs to.
    #[inline]
    pub(crate) fn request_of(&self, op: u32) -> u32 {
        let Work::SubOp(_) = self.ops[op as usize].work else { return op };
        self.scatters[self.scatters.partition_point(|it| it.first_op <= op) - 1].first_op
    }

    /// Room for `length` more bytes of requests.
    #[inline]
    pub(crate) fn spare_input(&mut self, length: usize) -> &mut [u8] {
        self.input.room(self.filled, self.filled + length)
    }

    /// Copies in a request that did not arrive in this form, and returns its spans.
    pub(crate) fn add_request<'a>(&mut self, words: impl Iterator<Item = &'a [u8]>) -> Range<u32> {
        let first = self.spans.len() as u32;
        for word in words {
            self.spare_input(word.len()).copy_from_slice(word);
            self.spans.push(Span::new(self.filled..self.filled + word.len()));
            self.filled += word.len();
        }
        first..self.spans.len() as u32
    }

    #[inline(always)]
    pub(crate) fn add_op(&mut self, op: Op) {
        self.wakes |= op.wakes;
        self.ops.push(op);
    }

    /// Adds an op that needs all of `shards`, which must include its own.
    pub(crate) fn add_op_over(&mut self, shards: ShardSet, op: Op) {
        let is_multi_shard = shards.len() > 1;
        if is_multi_shard {
            self.needed.push((self.ops.len(), shards));
            // Functions change only with every shard held, and never in a script.
            self.functions.may_replace |= shards.len() == self.planner_batch()
                && (matches!(op.work, Work::Task(_))
                    || self.runs(&op, |it| it.is(Flag::Write) && it.keys.is_empty()));
        }
        self.add_op(Op { is_multi_shard, ..op });
    }

    /// Adds `shards` to those of the command or transaction that was planned last.
    pub(crate) fn widen_last_op(&mut self, mut shards: ShardSet) {
        let index = self.ops.len() - 1;
        let op = &mut self.ops[index];
        if let Work::Command(_) | Work::Exec(..) = op.work {
            shards.insert(op.shard_id.into());
            op.is_plain = false;
            if shards.len() > 1 {
                op.is_multi_shard = true;
                if let Some((_, earlier)) = self.needed.pop_if(|(op, _)| *op == index) {
                    shards |= earlier;
                }
                self.needed.push((index, shards));
            }
        }
    }

    /// Whether the op's command passes the test, or one in its transaction does.
    fn runs(&self, op: &Op, test: impl Fn(&Registered) -> bool) -> bool {
        match op.work {
            Work::Command(command) => test(command),
            Work::Exec(_, exec) => {
                self.queued[self.execs[exec as usize].commands.clone()].iter().any(|it| test(it.0))
            }
            _ => false,
        }
    }

    /// Adds shards to those of the ops with these indexes.
    pub(super) fn widen(&mut self, mut wider: BTreeMap<usize, ShardSet>) {
        let Some((&first, _)) = wider.first_key_value() else { return };
        while let Some((index, shards)) = self.needed.pop_if(|(index, _)| *index >= first) {
            *wider.entry(index).or_default() |= shards;
        }
        for index in wider.keys() {
            self.ops[*index].is_multi_shard = true;
        }
        self.needed.extend(wider);
    }

    /// Gives every shard to each op that may call a function.
    #[cold]
    pub(crate) fn widen_functions(&mut self, sharding: &Sharding) {
        let calls = |op: &Op| self.runs(op, |it| matches!(it.routing, Routing::Script));
        let callers = self.ops.iter().enumerate().filter(|(_, op)| calls(op));
        self.widen(callers.map(|(index, _)| (index, sharding.everything())).collect());
        self.functions.looked_up_at = None;
    }

    pub(crate) fn add_task(&mut self, task: Task) {
        let shard_id = task.lowest_shard();
        let op = self.op(Work::Task(self.tasks.len() as u32), shard_id, Caller::default());
        self.add_op_over(task.shards, Op { is_brief: false, ..op });
        self.tasks.push(task);
    }

    /// Sorts the ops into shard batches and barriers. It is repeated if the links change.
    pub(crate) fn seal(&mut self, links: &LinkTable) {
        for shard_batch in self.used_batches() {
            self.shard_batches[shard_batch].ops.clear();
        }
        let planner_batch = self.planner_batch();
        self.shards = ShardSet::default();
        let mut visits_members = false;
        for (index, op) in self.ops.iter_mut().enumerate() {
            let shard_id = ShardId::from(op.shard_id);
            op.shard_batch = op.shard_id;
            visits_members |= op.visits_member;
            if shard_id != planner_batch {
                let ops = &mut self.shard_batches[shard_id].ops;
                if ops.is_empty() {
                    self.shards.insert(shard_id);
                }
                ops.push(index as u32);
            }
        }
        self.visits_members = visits_members;
        self.barriers.clear();
        let links = Some(links).filter(|links| self.wakes && !links.is_empty());
        if links.is_some() || !self.needed.is_empty() {
            self.place_barriers(links);
        }
        if !unshared(&mut self.shard_batches[planner_batch].output).effects.items.is_empty() {
            self.note_effects();
        }
        if self.shards.is_empty() && (self.awaits_commit() || self.has_effects()) {
            // Only a round with a shard has a ticket, and so a position at which to commit.
            self.shards.insert(self.worker);
        }
    }

    #[inline(never)]
    fn place_barriers(&mut self, links: Option<&LinkTable>) {
        let mut barriers = std::mem::take(&mut self.barriers);
        let mut needed = self.needed.iter().peekable();
        for (index, op) in self.ops.iter().enumerate() {
            let mut shards = needed.next_if(|it| it.0 == index).map(|it| it.1);
            if let Some(links) = links.filter(|_| op.wakes) {
                self.for_each_key(op, |key| {
                    if let Some(linked) = links.shards_for(key) {
                        *shards.get_or_insert(ShardSet::of(op.shard_id.into())) |= linked;
                    }
                });
            }
            if let Some(shards) = shards {
                barriers.include(&self.ops, index, shards);
            }
        }
        barriers.claim_ops(&mut self.ops);
        for shards in barriers.shards() {
            self.shards |= shards;
        }
        self.barriers = barriers;
    }

    /// Calls back with each key that an op declares.
    fn for_each_key(&self, op: &Op, mut visit: impl FnMut(&[u8])) {
        let mut visit_command = |command: &Registered, spans| {
            let args = self.args(spans);
            command.for_each_key(args, |index, _| visit(&args[index]));
        };
        match op.work {
            Work::Command(command) => visit_command(command, &op.spans),
            Work::Exec(_, exec) => {
                for (command, spans) in &self.queued[self.execs[exec as usize].commands.clone()] {
                    visit_command(command, spans);
                }
            }
            _ => {}
        }
    }

    /// The ops that a shard runs alone in this phase.
    #[inline]
    pub(crate) fn ops_of(&self, shard_id: ShardId, phase: Phase) -> &[u32] {
        let ops = &self.shard_batches[shard_id].ops;
        if self.barriers.is_empty() { ops } else { self.barriers.part(ops, shard_id, phase) }
    }

    /// Makes the round's replies wait for its commit.
    pub(crate) fn hold_replies(&self) {
        self.awaits_commit.store(true, Relaxed);
    }

    pub(crate) fn awaits_commit(&self) -> bool {
        self.awaits_commit.load(Relaxed)
    }

    pub(crate) fn note_effects(&self) {
        self.has_effects.store(true, Relaxed);
    }

    pub(crate) fn has_effects(&self) -> bool {
        self.has_effects.load(Relaxed)
    }

    /// Empties the plan for another round.
    pub(crate) fn clear(&mut self) {
        for shard_batch in self.used_batches() {
            let shard_batch = &mut self.shard_batches[shard_batch];
            recycle(&mut shard_batch.ops);
            let output = unshared(&mut shard_batch.output);
            output.replies.clear();
            output.effects.clear();
        }
        self.input.recycle();
        self.filled = 0;
        self.routed_by = u64::MAX;
        recycle(&mut self.spans);
        recycle(&mut self.ops);
        recycle(&mut self.queued);
        self.batches.clear();
        self.scatters.clear();
        self.execs.clear();
        self.tasks.clear();
        self.guesses.clear();
        self.wakes = false;
        self.functions = FunctionUse::default();
        recycle(&mut self.needed);
        self.shards = ShardSet::default();
        self.barriers.clear();
        self.awaits_commit = AtomicBool::new(false);
        self.has_effects = AtomicBool::new(false);
    }
}

impl ostraca_order::Plan for Plan {
    type Shard = Shard;

    fn shard_ids(&self) -> ShardSet {
        self.shards
    }

    #[inline]
    fn next_barrier(&self, shard_id: ShardId, phase: Phase) -> Option<usize> {
        self.barriers.next(shard_id, phase)
    }

    fn barrier_shards(&self, barrier: usize) -> ShardSet {
        self.barriers.get(barrier).shards
    }

    fn resumes(&self, shard_id: ShardId, barrier: usize) -> bool {
        let phase = Phase::After(barrier);
        self.barriers.next(shard_id, phase).is_some() || !self.ops_of(shard_id, phase).is_empty()
    }
}
