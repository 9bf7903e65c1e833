//! Replays recorded rounds on ideal cores, one for each worker, as a discrete-event simulation.
//!
//! Invariant: a core, a shard, the ticket lock, commit and the AOF's write each do one thing at a
//! time. Shards and commit take rounds in the order of the tickets that the replay gives out.
//!
//! A worker plans and delivers its own rounds, and plans one as soon as its connections have their
//! earlier replies. Any idle core runs any shard batch that is ready. As in the engine, the core
//! that ends a round's last shard batch encodes and commits it, and then writes the AOF. It keeps the
//! shard meanwhile, unless the round awaits its commit.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};
use std::ops::Range;

use super::record::Round;

/// A core commits this many groups in a row at most, as in the engine.
const MOST_GROUPS: usize = 8;

/// How long the replay took, and for how much of that each resource was in use, in nanoseconds.
#[derive(Debug, Default, PartialEq)]
pub struct Replay {
    pub elapsed: u64,
    /// The sum over all cores, without their waits for the ticket lock.
    pub work: u64,
    pub ticket_lock: u64,
    /// Commit or the AOF's write, whichever is in use for longer.
    pub commit: u64,
    /// With the time for which the shard waits at barriers.
    pub busiest_shard: u64,
    /// Planning and delivery, which no other core can take over.
    pub busiest_worker: u64,
}

/// A round's ticket, and the index of one of its runs.
type RunId = (usize, usize);

enum Step {
    Plan(usize),
    Ticket(usize),
    Run(RunId),
    Encode { ticket: usize, held: Option<usize> },
    Commit { tickets: Range<usize>, groups: usize, held: Option<usize> },
    Write(Range<usize>),
    Deliver(usize),
}

#[derive(Default)]
struct Core {
    step: Option<Step>,
    to_plan: VecDeque<usize>,
    to_deliver: VecDeque<usize>,
    own_work: u64,
}

#[derive(Default)]
struct Shard {
    /// The first is running, or is the next to run.
    queue: VecDeque<RunId>,
    held_since: u64,
    held: u64,
}

/// A round that has its ticket.
struct Ticketed {
    round: usize,
    /// For each run, how many of its shards have yet to reach it.
    missing: Vec<usize>,
    runs_left: usize,
    is_encoded: bool,
}

#[derive(Default)]
struct Model<'a> {
    rounds: &'a [Round],
    now: u64,
    /// When each busy core ends its step.
    ends: BinaryHeap<Reverse<(u64, usize)>>,
    cores: Vec<Core>,
    shards: Vec<Shard>,
    tickets: Vec<Ticketed>,
    ready: BTreeSet<RunId>,
    lock_free_at: u64,
    next_commit: usize,
    is_committing: bool,
    /// The rounds that have committed, and that no write has taken yet.
    unwritten: Range<usize>,
    is_writing: bool,
    write_time: u64,
    is_delivered: Vec<bool>,
    totals: Replay,
}

pub fn replay(rounds: &[Round], workers: usize) -> Replay {
    let mut model = Model { rounds, is_delivered: vec![false; rounds.len()], ..Model::default() };
    model.cores.resize_with(workers, Core::default);
    // The last is the control shard.
    model.shards.resize_with(workers + 1, Shard::default);
    for (index, round) in rounds.iter().enumerate() {
        model.cores[round.worker].to_plan.push_back(index);
    }
    loop {
        for core in 0..workers {
            if model.cores[core].step.is_none() {
                model.find_work(core);
            }
        }
        let Some(Reverse((time, core))) = model.ends.pop() else { break };
        model.now = time;
        model.end_step(core);
    }
    assert!(model.is_delivered.iter().all(|&it| it), "the replay is stuck");
    Replay {
        elapsed: model.now,
        commit: model.totals.commit.max(model.write_time),
        busiest_shard: model.shards.iter().map(|shard| shard.held).max().unwrap_or(0),
        busiest_worker: model.cores.iter().map(|core| core.own_work).max().unwrap_or(0),
        ..model.totals
    }
}

impl<'a> Model<'a> {
    fn round(&self, ticket: usize) -> &'a Round {
        &self.rounds[self.tickets[ticket].round]
    }

    fn begin(&mut self, core: usize, step: Step, start: u64, time: u64) {
        if let Step::Plan(_) | Step::Deliver(_) = step {
            self.cores[core].own_work += time;
        }
        self.totals.work += time;
        self.cores[core].step = Some(step);
        self.ends.push(Reverse((start + time, core)));
    }

    fn find_work(&mut self, core: usize) {
        if self.try_commit(core, 0, None) || self.try_write(core) {
            return;
        }
        let (rounds, is_delivered) = (self.rounds, &self.is_delivered);
        let may_plan = |round: &mut usize| rounds[*round].after.iter().all(|&it| is_delivered[it]);
        if let Some((ticket, index)) = self.ready.pop_first() {
            let run = &self.round(ticket).runs[index];
            if let [shard] = run.shards[..] {
                self.shards[shard].held_since = self.now;
            }
            self.begin(core, Step::Run((ticket, index)), self.now, run.time);
        } else if let Some(round) = self.cores[core].to_deliver.pop_front() {
            self.begin(core, Step::Deliver(round), self.now, rounds[round].deliver);
        } else if let Some(round) = self.cores[core].to_plan.pop_front_if(may_plan) {
            self.begin(core, Step::Plan(round), self.now, rounds[round].plan);
        }
    }

    fn end_step(&mut self, core: usize) {
        match self.cores[core].step.take().expect("only a busy core has an end") {
            Step::Plan(round) => {
                let (start, time) = (self.now.max(self.lock_free_at), self.rounds[round].ticket);
                self.lock_free_at = start + time;
                self.totals.ticket_lock += time;
                self.begin(core, Step::Ticket(round), start, time);
            }
            Step::Ticket(round) => self.enqueue(round),
            Step::Run(run) => self.end_run(core, run),
            Step::Encode { ticket, held } => {
                self.tickets[ticket].is_encoded = true;
                self.commit_or_release(core, 0, held);
            }
            Step::Commit { tickets, groups, held } => {
                self.is_committing = false;
                self.unwritten.end = tickets.end;
                self.commit_or_release(core, groups, held);
            }
            Step::Write(tickets) => {
                self.is_writing = false;
                for ticket in tickets {
                    if self.round(ticket).awaits_commit {
                        self.mail(ticket);
                    }
                }
            }
            Step::Deliver(round) => self.is_delivered[round] = true,
        }
    }

    fn enqueue(&mut self, round: usize) {
        let (ticket, runs) = (self.tickets.len(), &self.rounds[round].runs);
        let missing = runs.iter().map(|run| run.shards.len()).collect();
        self.tickets.push(Ticketed { round, missing, runs_left: runs.len(), is_encoded: false });
        for (index, run) in runs.iter().enumerate() {
            for &shard in &run.shards {
                self.shards[shard].queue.push_back((ticket, index));
                if self.shards[shard].queue.len() == 1 {
                    self.arrive(shard);
                }
            }
        }
    }

    /// The shard has reached the first run in its queue.
    fn arrive(&mut self, shard: usize) {
        let Some(&(ticket, index)) = self.shards[shard].queue.front() else { return };
        self.shards[shard].held_since = self.now;
        self.tickets[ticket].missing[index] -= 1;
        if self.tickets[ticket].missing[index] == 0 {
            self.ready.insert((ticket, index));
        }
    }

    fn release(&mut self, shard: usize) {
        self.shards[shard].held += self.now - self.shards[shard].held_since;
        self.shards[shard].queue.pop_front();
        self.arrive(shard);
    }

    fn end_run(&mut self, core: usize, (ticket, index): RunId) {
        let round = self.round(ticket);
        let shards = &round.runs[index].shards;
        self.tickets[ticket].runs_left -= 1;
        let is_last = self.tickets[ticket].runs_left == 0;
        let held = (is_last && shards.len() == 1 && !round.awaits_commit).then_some(shards[0]);
        if held.is_none() {
            for &shard in shards {
                self.release(shard);
            }
        }
        if is_last {
            if !round.awaits_commit {
                self.mail(ticket);
            }
            self.begin(core, Step::Encode { ticket, held }, self.now, round.encode);
        }
    }

    fn mail(&mut self, ticket: usize) {
        let round = self.tickets[ticket].round;
        self.cores[self.rounds[round].worker].to_deliver.push_back(round);
    }

    fn commit_or_release(&mut self, core: usize, groups: usize, held: Option<usize>) {
        if !self.try_commit(core, groups, held)
            && let Some(shard) = held
        {
            self.release(shard);
        }
    }

    /// Commits all the rounds that are next as one group.
    fn try_commit(&mut self, core: usize, groups: usize, held: Option<usize>) -> bool {
        if self.is_committing || groups == MOST_GROUPS {
            return false;
        }
        let count = self.tickets[self.next_commit..].iter().take_while(|it| it.is_encoded).count();
        let tickets = self.next_commit..self.next_commit + count;
        if tickets.is_empty() {
            return false;
        }
        let time = tickets.clone().map(|ticket| self.round(ticket).commit).sum();
        self.is_committing = true;
        self.next_commit = tickets.end;
        self.totals.commit += time;
        self.begin(core, Step::Commit { tickets, groups: groups + 1, held }, self.now, time);
        true
    }

    /// Gives all the rounds that have committed one write, which takes no time without the AOF.
    fn try_write(&mut self, core: usize) -> bool {
        let tickets = self.unwritten.clone();
        let group = tickets.clone().map(|ticket| self.round(ticket));
        let shared = group.clone().map(|round| round.write).max();
        let Some(shared) = shared.filter(|_| !self.is_writing) else { return false };
        let time = shared + group.map(|round| round.own_write).sum::<u64>();
        self.is_writing = true;
        self.unwritten.start = tickets.end;
        self.write_time += time;
        self.begin(core, Step::Write(tickets), self.now, time);
        true
    }
}
