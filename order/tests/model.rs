//! Model checks of the real sequencer and mailbox: `RUSTFLAGS="--cfg loom" cargo test`.
//!
//! Each worker runs the server's loop in small: submit, drive, read mail, park. A lost wake-up
//! leaves a worker parked for ever, which loom reports as a deadlock.
#![cfg(loom)]

use loom::sync::{Mutex, Notify};
use ostraca_order::{
    Errands, InOrder, Lane, LaneSet, Mailbox, Phase, Plan, Round, Runner, Sequencer,
};
use std::sync::Arc;

#[derive(Clone, Copy)]
struct Script {
    lanes: &'static [Lane],
    gathered: &'static [Lane],
    resumes: &'static [Lane],
}

const fn scatter(lanes: &'static [Lane]) -> Script {
    Script { lanes, gathered: &[], resumes: &[] }
}

const fn gather(lanes: &'static [Lane], resumes: &'static [Lane]) -> Script {
    Script { lanes, gathered: lanes, resumes }
}

/// The stages of a round, in the order that a shard must see them.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    Before,
    Gathered,
    After,
}

struct Shard {
    lane: Lane,
    last: Option<(u64, Stage)>,
}

impl Plan for Script {
    type Shard = Shard;

    fn lanes(&self) -> LaneSet {
        self.lanes.iter().copied().collect()
    }

    fn gathered(&self) -> LaneSet {
        self.gathered.iter().copied().collect()
    }

    fn resumes(&self, lane: Lane) -> bool {
        self.resumes.contains(&lane)
    }
}

enum Mail {
    Drain(Lane),
    Stop,
}

struct World {
    sequencer: Sequencer<Script, ()>,
    workers: Vec<(Mailbox<Mail>, Notify)>,
    retirement: Mutex<(InOrder<u64>, u64)>,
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
    fn visit(&self, round: &Round<Script>, stage: Stage, shard: &mut Shard) {
        let place = Some((round.ticket(), stage));
        assert!(shard.last < place, "lane {} saw {place:?} after {:?}", shard.lane, shard.last);
        shard.last = place;
        self.world.visits.lock().unwrap().push(round.ticket());
    }
}

impl Runner<Script> for Worker {
    fn run(&mut self, round: &Round<Script>, phase: Phase, shard: &mut Box<Shard>, _: &[Lane]) {
        self.stamina -= 1;
        self.visit(round, if phase == Phase::Before { Stage::Before } else { Stage::After }, shard);
    }

    fn run_gathered(&mut self, round: &Round<Script>, shards: &mut [Box<Shard>], _: &[Lane]) {
        assert!(shards.iter().map(|shard| shard.lane).eq(round.plan.gathered.iter().copied()));
        for shard in shards {
            assert_eq!(shard.last, Some((round.ticket(), Stage::Before)));
            self.visit(round, Stage::Gathered, shard);
        }
    }

    fn finished(&mut self, round: Arc<Round<Script>>) {
        let Script { lanes, gathered, resumes } = round.plan;
        let visits = self.world.visits.lock().unwrap().clone();
        let visits = visits.iter().filter(|ticket| **ticket == round.ticket()).count();
        assert_eq!(visits, lanes.len() + gathered.len() + resumes.len());

        let mut retirement = self.world.retirement.lock().unwrap();
        retirement.0.push(round.ticket(), round.ticket());
        while let Some(ticket) = retirement.0.pop() {
            assert_eq!(ticket, retirement.1);
            retirement.1 += 1;
        }
        let workers = self.world.workers.len();
        if retirement.1 == workers as u64 {
            (0..workers).for_each(|worker| self.world.send(worker, Mail::Stop));
        }
    }

    fn is_tired(&mut self) -> bool {
        self.stamina == 0
    }

    fn hand_over(&mut self, lane: Lane) {
        self.world.send(lane % self.world.workers.len(), Mail::Drain(lane));
    }
}

fn work(world: Arc<World>, me: usize, script: Script, stamina: usize) {
    let mut errands = Errands::default();
    world.sequencer.submit(&Arc::new(Round::new(script)), |()| Ok::<_, ()>(0)).unwrap();
    script.lanes.iter().for_each(|lane| errands.add(*lane));
    let (mailbox, bell) = &world.workers[me];
    loop {
        world.sequencer.drive(&mut errands, &mut Worker { world: Arc::clone(&world), stamina });
        if mailbox.park() {
            bell.wait();
        }
        let mut inbox = Vec::new();
        mailbox.collect(&mut inbox);
        for mail in inbox {
            match mail {
                Mail::Drain(lane) => errands.add(lane),
                Mail::Stop => return,
            }
        }
    }
}

/// Runs one worker for each script. A worker tires after `stamina` parts.
fn check(scripts: &'static [Script], stamina: usize, preemptions: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let world = Arc::new(World {
            sequencer: Sequencer::new((0..3).map(|lane| Shard { lane, last: None }), ()),
            workers: scripts.iter().map(|_| (Mailbox::default(), Notify::new())).collect(),
            retirement: Mutex::default(),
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
    check(const { &[gather(&[0, 1], &[1]), scatter(&[0, 1])] }, usize::MAX, 4);
}

#[test]
fn overlapping_rendezvous_do_not_deadlock() {
    check(const { &[gather(&[0, 1], &[0, 1]), gather(&[1, 2], &[])] }, 1, 3);
}

#[test]
fn three_workers_gather_in_a_ring() {
    check(const { &[gather(&[0, 1], &[]), gather(&[1, 2], &[2]), gather(&[0, 2], &[])] }, 9, 1);
}
