//! Model checks of the real sequencer and mailbox: `RUSTFLAGS="--cfg loom" cargo test`.
//!
//! Each worker runs a small copy of the server's loop: submit, drive, read mail, park. A lost wake-up
//! leaves a worker parked for ever, which loom reports as a deadlock.
#![cfg(loom)]

use loom::sync::{Mutex, Notify};
use ostraca_order::{
    InOrder, Mailbox, Phase, Plan, Round, RunList, Runner, Sequencer, ShardId, ShardSet,
};
use std::sync::Arc;

#[derive(Clone, Copy)]
struct Script {
    shard_ids: &'static [ShardId],
    barriers: &'static [&'static [ShardId]],
    /// The shards that have ops after their last barrier.
    resumes: &'static [ShardId],
}

const fn scatter(shard_ids: &'static [ShardId]) -> Script {
    Script { shard_ids, barriers: &[], resumes: &[] }
}

const fn gather(barriers: &'static [&'static [ShardId]; 1], resumes: &'static [ShardId]) -> Script {
    Script { shard_ids: barriers[0], barriers, resumes }
}

struct Shard {
    id: ShardId,
    /// A ticket, and a stage that counts up: the start, the first barrier, what follows it ...
    last: Option<(u64, usize)>,
}

impl Plan for Script {
    type Shard = Shard;

    fn shard_ids(&self) -> ShardSet {
        self.shard_ids.iter().copied().collect()
    }

    fn next_barrier(&self, shard_id: ShardId, phase: Phase) -> Option<usize> {
        let first = if let Phase::After(barrier) = phase { barrier + 1 } else { 0 };
        (first..self.barriers.len()).find(|it| self.barriers[*it].contains(&shard_id))
    }

    fn barrier_shards(&self, barrier: usize) -> ShardSet {
        self.barriers[barrier].iter().copied().collect()
    }

    fn resumes(&self, shard_id: ShardId, barrier: usize) -> bool {
        self.resumes.contains(&shard_id)
            || self.next_barrier(shard_id, Phase::After(barrier)).is_some()
    }
}

enum Mail {
    Drain(ShardId),
    Stop,
}

struct World {
    sequencer: Sequencer<Script, ()>,
    workers: Vec<(Mailbox<Mail>, Notify)>,
    commit: Mutex<(InOrder<u64>, u64)>,
    /// Not loom's: it only observes.
    visits: std::sync::Mutex<Vec<u64>>,
}

impl World {
    fn send(&self, worker: usize, mail: Mail) {
        let (mailbox, bell) = &self.workers[worker];
        if mailbox.send(mail) {
            bell.notify();
        }
    }
}

struct Worker {
    world: Arc<World>,
    stamina: usize,
}

impl Worker {
    fn visit(&self, round: &Round<Script>, stage: usize, shard: &mut Shard) {
        let position = Some((round.ticket(), stage));
        assert!(
            shard.last < position,
            "shard {} saw {position:?} after {:?}",
            shard.id,
            shard.last
        );
        shard.last = position;
        self.world.visits.lock().unwrap().push(round.ticket());
    }
}

impl Runner<Script> for Worker {
    fn run(&mut self, round: &Round<Script>, phase: Phase, shard: &mut Box<Shard>, _: &[ShardId]) {
        self.stamina -= 1;
        self.visit(
            round,
            if let Phase::After(barrier) = phase { 2 * barrier + 2 } else { 0 },
            shard,
        );
    }

    fn run_barrier(
        &mut self,
        round: &Round<Script>,
        barrier: usize,
        shards: &mut [Box<Shard>],
        _: &[ShardId],
    ) {
        assert!(shards.iter().map(|shard| shard.id).eq(round.barriers[barrier].iter().copied()));
        for shard in shards {
            assert!(
                shard
                    .last
                    .is_some_and(|(ticket, stage)| ticket == round.ticket() && stage % 2 == 0)
            );
            self.visit(round, 2 * barrier + 1, shard);
        }
    }

    fn finished(&mut self, round: Arc<Round<Script>>) {
        let Script { shard_ids, barriers, resumes } = round.plan;
        let visits = self.world.visits.lock().unwrap().clone();
        let visits = visits.iter().filter(|ticket| **ticket == round.ticket()).count();
        let gathered = barriers.concat();
        let ungathered = shard_ids.iter().filter(|it| !gathered.contains(it)).count();
        assert_eq!(visits, ungathered + 2 * gathered.len() + resumes.len());

        let mut commit = self.world.commit.lock().unwrap();
        commit.0.push(round.ticket(), round.ticket());
        while let Some(ticket) = commit.0.pop() {
            assert_eq!(ticket, commit.1);
            commit.1 += 1;
        }
        let workers = self.world.workers.len();
        if commit.1 == workers as u64 {
            (0..workers).for_each(|worker| self.world.send(worker, Mail::Stop));
        }
    }

    fn finishes_slowly(&self, round: &Round<Script>) -> bool {
        round.ticket().is_multiple_of(2)
    }

    fn should_yield(&mut self) -> bool {
        self.stamina == 0
    }

    fn hand_over(&mut self, shard_id: ShardId) {
        self.world.send(shard_id % self.world.workers.len(), Mail::Drain(shard_id));
    }
}

fn work(world: Arc<World>, me: usize, script: Script, stamina: usize) {
    let mut run_list = RunList::default();
    world.sequencer.submit(&Arc::new(Round::new(script)), |(), _| Ok::<_, ()>(0)).unwrap();
    script.shard_ids.iter().for_each(|shard_id| run_list.add(*shard_id));
    let (mailbox, bell) = &world.workers[me];
    loop {
        world.sequencer.drive(&mut run_list, &mut Worker { world: Arc::clone(&world), stamina });
        if mailbox.park() {
            bell.wait();
        }
        let mut inbox = Vec::new();
        mailbox.collect(&mut inbox);
        for mail in inbox {
            match mail {
                Mail::Drain(shard_id) => run_list.add(shard_id),
                Mail::Stop => return,
            }
        }
    }
}

/// Runs one worker for each script. A worker yields after `stamina` shard batches.
fn check(scripts: &'static [Script], stamina: usize, preemptions: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let world = Arc::new(World {
            sequencer: Sequencer::new((0..4).map(|id| Shard { id, last: None }), ()),
            workers: scripts.iter().map(|_| (Mailbox::default(), Notify::new())).collect(),
            commit: Mutex::default(),
            visits: std::sync::Mutex::default(),
        });
        let others: Vec<_> = (1..scripts.len())
            .map(|me| {
                let world = Arc::clone(&world);
                loom::thread::spawn(move || work(world, me, scripts[me], stamina))
            })
            .collect();
        work(world, 0, scripts[0], stamina);
        others.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn borrowing_keeps_ticket_order_and_loses_no_part() {
    check(const { &[scatter(&[0, 1]), scatter(&[0, 1])] }, usize::MAX, 4);
}

#[test]
fn a_tired_borrower_hands_over_to_a_parked_owner() {
    check(const { &[scatter(&[0, 1]), scatter(&[1, 0])] }, 1, 3);
}

#[test]
fn a_rendezvous_runs_once_between_the_parts_around_it() {
    check(const { &[gather(&[&[0, 1]], &[1]), scatter(&[0, 1])] }, usize::MAX, 4);
}

#[test]
fn overlapping_rendezvous_do_not_deadlock() {
    check(const { &[gather(&[&[0, 1]], &[0, 1]), gather(&[&[1, 2]], &[])] }, 1, 3);
}

#[test]
fn three_workers_gather_in_a_ring() {
    check(
        const { &[gather(&[&[0, 1]], &[]), gather(&[&[1, 2]], &[2]), gather(&[&[0, 2]], &[])] },
        9,
        1,
    );
}

#[test]
fn barriers_of_one_round_that_share_no_shard_each_run_once() {
    const PAIRS: Script =
        Script { shard_ids: &[0, 1, 2, 3], barriers: &[&[0, 2], &[1, 3]], resumes: &[3] };
    check(const { &[PAIRS, scatter(&[1, 2])] }, 2, 2);
}

#[test]
fn a_shard_passes_from_one_barrier_of_a_round_to_the_next() {
    const CHAIN: Script =
        Script { shard_ids: &[0, 1, 2], barriers: &[&[0, 1], &[1, 2], &[0, 2]], resumes: &[1] };
    check(const { &[CHAIN, gather(&[&[0, 2]], &[])] }, 1, 2);
}
