//! The contents of a round: its requests, the steps made of them, and a part for each lane.
//!
//! Invariant: a step's index is its place in the round. Sealing sorts the steps into parts without
//! changing the order of any two that share a shard. From then on the plan is read-only, apart
//! from each part's output, which belongs to the thread that runs that part.

use super::effects::Effects;
use super::transaction::Exec;
use super::{Keyspace, Shard};
use crate::client::{Caller, Client};
use crate::commands::{Merge, Registered};
use crate::{lock, unshared};
use ostraca_order::{Lane, LaneSet};
use ostraca_protocol::{Args, Reply, Span};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

pub type Round = ostraca_order::Round<Plan>;

/// A recycled round gives up a buffer that has grown past this.
const KEPT_BYTES: usize = 1 << 20;

type Job = Box<dyn FnOnce(&mut Keyspace<'_>) + Send>;

/// The server's own work, which takes a place in the order like a command.
pub struct Task {
    pub(super) lanes: LaneSet,
    job: Mutex<Option<Job>>,
}

impl Task {
    pub fn new(lanes: LaneSet, job: impl FnOnce(&mut Keyspace<'_>) + Send + 'static) -> Self {
        Self { lanes, job: Mutex::new(Some(Box::new(job))) }
    }

    pub(super) fn run(&self, db: &mut Keyspace<'_>) {
        let job = lock(&self.job).take();
        job.expect("a step runs once")(db);
    }
}

#[derive(Clone, Copy)]
pub(super) enum Work {
    Command(&'static Registered),
    /// The first piece of a scattered command: an index into [`Plan::scatters`].
    Scatter(&'static Registered, u32),
    /// A later piece.
    Piece(&'static Registered),
    /// An index into [`Plan::execs`].
    Exec(&'static Registered, u32),
    /// An index into [`Plan::tasks`]. Has no reply.
    Task(u32),
    /// Only prefetches a key for a step that follows. Has no reply.
    Hint,
    /// The planner wrote the reply.
    Answered,
}

pub(super) struct Scatter {
    pub merge: Merge,
    pub pieces: usize,
    /// Its first piece. The others follow at once.
    pub first_step: u32,
    /// The time that its pieces took, as far as it may matter to SLOWLOG.
    pub nanoseconds: AtomicU64,
    /// The whole request.
    pub spans: Range<u32>,
}

pub(super) struct Step {
    pub work: Work,
    /// The request, in [`Plan::spans`].
    pub spans: Range<u32>,
    /// A key on `lane`, to hash ahead and prefetch.
    pub key: Option<Span>,
    pub caller: Caller,
    /// An index into [`Plan::batches`], unless the step is a task.
    pub batch: u16,
    pub lane: u16,
    /// Set by sealing.
    pub part: u16,
    /// Needs more shards than its lane's.
    pub is_wide: bool,
    /// May make a key ready for a waiter.
    pub wakes: bool,
    /// Takes too little time to be worth timing alone.
    pub is_brief: bool,
    /// Is a brief command on one leading key, which is not wide and always answers at once.
    pub is_plain: bool,
    /// Probably looks for one member of a collection.
    pub visits_member: bool,
}

/// How a connection waits for a reply that its round did not bring.
#[derive(Clone, Copy)]
pub struct Parked {
    /// The lanes of a command that is blocked on keys. Otherwise the reply was deferred.
    pub lanes: Option<LaneSet>,
    /// Monotonic milliseconds.
    pub deadline: Option<i64>,
    /// CLIENT REPLY has turned the reply off.
    pub is_silent: bool,
}

/// One connection's run of steps.
pub struct Batch {
    pub client: Arc<Client>,
    pub steps: Range<usize>,
    /// The reply bytes that the connection may still be given, by all shards together.
    pub(super) allowance: AtomicIsize,
    /// Set if the last command did not answer.
    pub parked: OnceLock<Box<Parked>>,
    /// The log has one of its writes. Set at retirement.
    pub(super) is_logged: AtomicBool,
    pub(super) is_refused: AtomicBool,
    /// The last command may have changed the session.
    pub changes_session: bool,
}

impl Batch {
    /// Whether it was answered BUSY while it waited. Its connection may since have gone on, or left.
    #[inline]
    pub fn is_refused(&self) -> bool {
        self.is_refused.load(Relaxed)
    }

    /// Whether the replies outgrew the connection's limit, and so are incomplete.
    pub fn overflowed(&self) -> bool {
        self.allowance.load(Relaxed) < 0
    }
}

#[derive(Default)]
pub(super) struct Replies {
    pub reply: Reply,
    /// Where each step's reply ends.
    pub ends: Vec<usize>,
}

impl Replies {
    pub fn clear(&mut self) {
        recycle(self.reply.bytes_mut());
        recycle(&mut self.ends);
    }
}

#[derive(Default)]
pub(super) struct Output {
    pub replies: Replies,
    pub effects: Effects,
}

#[derive(Default)]
#[repr(align(64))]
pub(super) struct Part {
    pub steps: Vec<u32>,
    /// How many of the steps come before the rendezvous.
    pub before: usize,
    pub output: Mutex<Output>,
}

/// The steps from the first wide one to the last, and all the lanes that those need.
#[derive(Clone, Default)]
struct Rendezvous {
    steps: Range<usize>,
    lanes: LaneSet,
}

impl Rendezvous {
    fn include(&mut self, step: usize, lanes: LaneSet) {
        let start = if self.lanes.is_empty() { step } else { self.steps.start.min(step) };
        self.steps = start..self.steps.end.max(step + 1);
        self.lanes |= lanes;
    }
}

pub struct Plan {
    /// The worker that planned the round, and sends its replies.
    pub worker: usize,
    /// Monotonic milliseconds. The timeouts of its commands count from here.
    pub planned_at: i64,
    /// Requests, in the first `filled` bytes. The rest stays initialised, for the next read.
    pub(super) input: Vec<u8>,
    pub(super) filled: usize,
    pub(super) spans: Vec<Span>,
    pub batches: Vec<Batch>,
    pub(super) steps: Vec<Step>,
    pub(super) scatters: Vec<Scatter>,
    pub(super) execs: Vec<Exec>,
    /// The commands of all transactions.
    pub(super) queued: Vec<(&'static Registered, Range<u32>)>,
    pub(super) tasks: Vec<Task>,
    /// One for each lane, then the rendezvous's, then the planner's.
    pub(super) parts: Box<[Part]>,
    /// Whether any step `wakes`, and so depends on the links.
    pub(super) wakes: bool,
    /// Whether any step `visits_member`. Set by sealing.
    pub(super) visits_members: bool,
    /// What the wide steps need, before links are taken into account.
    needed: Rendezvous,
    lanes: LaneSet,
    gathered: LaneSet,
    is_held: AtomicBool,
    has_effects: AtomicBool,
}

impl Plan {
    pub(super) fn new(worker: usize, lanes: usize) -> Self {
        Self {
            worker,
            planned_at: 0,
            input: Vec::new(),
            filled: 0,
            spans: Vec::new(),
            batches: Vec::new(),
            steps: Vec::new(),
            scatters: Vec::new(),
            execs: Vec::new(),
            queued: Vec::new(),
            tasks: Vec::new(),
            parts: (0..lanes + 2).map(|_| Part::default()).collect(),
            wakes: false,
            visits_members: false,
            needed: Rendezvous::default(),
            lanes: LaneSet::default(),
            gathered: LaneSet::default(),
            is_held: AtomicBool::new(false),
            has_effects: AtomicBool::new(false),
        }
    }

    pub(super) fn rendezvous_part(&self) -> usize {
        self.parts.len() - 2
    }

    pub(super) fn planner_part(&self) -> usize {
        self.parts.len() - 1
    }

    /// The parts that may have output.
    pub(super) fn used_parts(&self) -> impl Iterator<Item = usize> + use<> {
        let rendezvous = (!self.gathered.is_empty()).then(|| self.rendezvous_part());
        self.lanes.iter().chain(rendezvous).chain([self.planner_part()])
    }

    #[inline(always)]
    pub(super) fn args(&self, spans: &Range<u32>) -> Args<'_> {
        Args::new(&self.input, &self.spans[spans.start as usize..spans.end as usize])
    }

    /// The first step of the request that a step belongs to.
    #[inline]
    pub(super) fn request_of(&self, step: u32) -> u32 {
        let Work::Piece(_) = self.steps[step as usize].work else { return step };
        self.scatters[self.scatters.partition_point(|it| it.first_step <= step) - 1].first_step
    }

    /// Room for `length` more bytes of requests.
    #[inline]
    pub(super) fn spare_input(&mut self, length: usize) -> &mut [u8] {
        let end = self.filled + length;
        if self.input.len() < end {
            self.input.resize(end, 0);
        }
        &mut self.input[self.filled..end]
    }

    /// Copies in a request that did not arrive in this form, and returns its spans.
    pub(super) fn add_request<'a>(&mut self, words: impl Iterator<Item = &'a [u8]>) -> Range<u32> {
        let first = self.spans.len() as u32;
        for word in words {
            self.spare_input(word.len()).copy_from_slice(word);
            self.spans.push(Span::new(self.filled..self.filled + word.len()));
            self.filled += word.len();
        }
        first..self.spans.len() as u32
    }

    #[inline(always)]
    pub(super) fn add_step(&mut self, step: Step) {
        self.wakes |= step.wakes;
        self.steps.push(step);
    }

    /// Adds a step that needs all of `lanes`, which must include its own.
    pub(super) fn add_step_over(&mut self, lanes: LaneSet, step: Step) {
        let is_wide = lanes.len() > 1;
        if is_wide {
            self.needed.include(self.steps.len(), lanes);
        }
        self.add_step(Step { is_wide, ..step });
    }

    /// Gives `lanes` too to the command or transaction that was planned last.
    pub(super) fn widen_last_step(&mut self, mut lanes: LaneSet) {
        let index = self.steps.len() - 1;
        let step = &mut self.steps[index];
        if let Work::Command(_) | Work::Exec(..) = step.work {
            lanes.insert(step.lane.into());
            step.is_plain = false;
            if lanes.len() > 1 {
                step.is_wide = true;
                self.needed.include(index, lanes);
            }
        }
    }

    pub(super) fn add_task(&mut self, task: Task) {
        let lane = task.lanes.iter().next().expect("a task needs a lane");
        let step = self.step(Work::Task(self.tasks.len() as u32), lane, Caller::default());
        self.add_step_over(task.lanes, Step { is_brief: false, ..step });
        self.tasks.push(task);
    }

    /// Sorts the steps into parts, given the lanes that are linked. May be done again.
    pub(super) fn seal(&mut self, links: LaneSet) {
        let mut rendezvous = self.needed.clone();
        if self.wakes && !links.is_empty() {
            let wide_steps_are_linked = self.needed.lanes.intersects(&links);
            for (index, step) in self.steps.iter().enumerate().filter(|(_, step)| step.wakes) {
                if links.contains(step.lane.into()) || step.is_wide && wide_steps_are_linked {
                    rendezvous.include(index, links);
                }
            }
        }
        self.used_parts().for_each(|part| self.parts[part].steps.clear());
        let (rendezvous_part, planner_part) = (self.rendezvous_part(), self.planner_part());
        self.lanes = rendezvous.lanes;
        self.gathered = rendezvous.lanes;
        let mut visits_members = false;
        for (index, step) in self.steps.iter_mut().enumerate() {
            let lane = Lane::from(step.lane);
            let joins = rendezvous.steps.contains(&index) && rendezvous.lanes.contains(lane);
            let part = if joins { rendezvous_part } else { lane };
            step.part = part as u16;
            visits_members |= step.visits_member;
            if part != planner_part {
                let steps = &mut self.parts[part].steps;
                if steps.is_empty() {
                    self.lanes.insert(lane);
                }
                steps.push(index as u32);
            }
        }
        self.visits_members = visits_members;
        if !unshared(&mut self.parts[planner_part].output).effects.items.is_empty() {
            self.note_effects();
        }
        if self.lanes.is_empty() && (self.is_held() || self.has_effects()) {
            // Only a round with a lane has a ticket, and so a place at which to retire.
            self.lanes.insert(self.worker);
        }
        for lane in self.lanes.iter() {
            let Part { steps, before, .. } = &mut self.parts[lane];
            *before = match rendezvous.lanes.contains(lane) {
                true => steps.partition_point(|step| (*step as usize) < rendezvous.steps.start),
                false => steps.len(),
            };
        }
    }

    /// Makes the round's replies wait for its retirement.
    pub(super) fn hold(&self) {
        self.is_held.store(true, Relaxed);
    }

    pub(super) fn is_held(&self) -> bool {
        self.is_held.load(Relaxed)
    }

    pub(super) fn note_effects(&self) {
        self.has_effects.store(true, Relaxed);
    }

    pub(super) fn has_effects(&self) -> bool {
        self.has_effects.load(Relaxed)
    }

    /// Empties the plan for another round.
    pub(super) fn clear(&mut self) {
        for part in self.used_parts() {
            let part = &mut self.parts[part];
            recycle(&mut part.steps);
            let output = unshared(&mut part.output);
            output.replies.clear();
            output.effects.clear();
        }
        if self.input.capacity() > KEPT_BYTES {
            self.input = Vec::new();
        }
        self.filled = 0;
        recycle(&mut self.spans);
        recycle(&mut self.steps);
        recycle(&mut self.queued);
        self.batches.clear();
        self.scatters.clear();
        self.execs.clear();
        self.tasks.clear();
        self.wakes = false;
        self.needed = Rendezvous::default();
        (self.lanes, self.gathered) = Default::default();
        (self.is_held, self.has_effects) = Default::default();
    }
}

/// Empties a buffer, and frees it if one large request made it grow.
#[inline]
pub fn recycle<T>(buffer: &mut Vec<T>) {
    if buffer.capacity() * size_of::<T>() > KEPT_BYTES {
        *buffer = Vec::new()
    } else {
        buffer.clear()
    }
}

impl ostraca_order::Plan for Plan {
    type Shard = Shard;

    fn lanes(&self) -> LaneSet {
        self.lanes
    }

    fn gathered(&self) -> LaneSet {
        self.gathered
    }

    fn resumes(&self, lane: Lane) -> bool {
        self.parts[lane].before < self.parts[lane].steps.len()
    }
}
