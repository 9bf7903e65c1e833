//! One life of the server: it loads the disk, serves clients and crashes.

use super::clients::Clients;
use super::data::Data;
use super::disk::{Fuse, SlowDisk};
use super::history::{self, Shared};
use super::machine;
use super::memory_disk::MemoryDisk;
use super::scheduler::{self, Scheduler};
use super::workload::Workload;
use crate::durability;
use crate::host::Server;
use fastrand::Rng;
use ostraca_engine::cron;
use ostraca_runtime::clock;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc;
use std::time::Duration;

/// Longer than any timeout of the workload.
const SHORT_REST: Duration = Duration::from_millis(50);
/// Enough for `appendfsync everysec` to sync.
const LONG_REST: Duration = Duration::from_millis(1250);
/// No life is this long, unless something hangs.
const MAX_AGE: Duration = Duration::from_secs(60);

struct Life {
    scheduler: Scheduler,
    server: Arc<Server>,
    history: Shared,
    disk: SlowDisk,
    born: Duration,
    /// The crash comes a few turns after this ticket, unless the disk's fuse blows first.
    last_ticket: u64,
    turns_left: u8,
    /// The wall clock steps by so many milliseconds after this ticket.
    clock_step: Option<(u64, i64)>,
    /// The latest that the wall clock showed before a step.
    latest_time: Duration,
}

struct Crash;

/// Fills in the history, and returns the time of the crash. Without a workload, it only loads.
pub fn live(
    history: &Shared,
    disk: &MemoryDisk,
    workload: Option<&mut Workload>,
    born: Duration,
    random: &mut Rng,
) -> Duration {
    let (fuse, last_ticket) = match random.u8(..6) {
        _ if workload.is_none() => (Fuse::None, u64::MAX),
        0 => (Fuse::AfterRenames(random.u8(..6)), u64::MAX),
        1 | 2 => (Fuse::BeforeChanges(random.u8(..50)), u64::MAX),
        3 | 4 => (Fuse::None, random.u64(..70)),
        _ => (Fuse::None, u64::MAX),
    };
    let switch_odds = random.choice([3, 10, 40, 200]);
    let mut life = Life {
        scheduler: Scheduler::new(random.fork(), born, switch_odds),
        server: machine::start(&history.borrow().flags),
        history: Rc::clone(history),
        disk: SlowDisk::mount(disk.clone(), fuse),
        born,
        last_ticket,
        turns_left: random.u8(..40),
        clock_step: None,
        latest_time: born,
    };
    history::record(Some(Rc::clone(history)));
    let clients = Clients::new(Arc::clone(&life.server), Rc::clone(history));
    if let (Ok(()), Some(workload)) = (life.load(), workload) {
        clients.start(workload, random);
        if random.u8(..3) == 0 {
            life.clock_step = Some(choose_clock_step(history.borrow().tickets, random));
        }
        _ = life.serve(&clients, if random.u8(..4) == 0 { LONG_REST } else { SHORT_REST });
    }
    clients.receive_all();
    history::record(None);
    history.borrow_mut().script_restarts =
        life.server.engine.shared.total(|counters| &counters.ostraca_script_restarts);
    history.borrow_mut().tier = life.server.engine.shared.packing.tier.get().map(|it| it.figures());
    // Otherwise a key whose removal was lost in the crash would come back to life, as in Redis.
    clock::since_epoch().max(life.latest_time)
}

fn choose_clock_step(ticket: u64, random: &mut Rng) -> (u64, i64) {
    let size = random.choice([-3_600_000, -50, -3, 3, 50, 3_600_000]).unwrap();
    (ticket + random.u64(..25), size)
}

impl Life {
    fn load(&mut self) -> Result<(), Crash> {
        let (server, history) = (Arc::clone(&self.server), Rc::clone(&self.history));
        scheduler::spawn(move || {
            durability::start(&server.durability).unwrap();
            while server.engine.state().loading {
                scheduler::sleep(cron::PERIOD);
            }
            let start = server.engine.run_global_and_wait(|db| Data::read(db));
            {
                let history = &mut *history.borrow_mut();
                history.start = Some(start);
                history.rounds_before_start = history.rounds.len();
            }
            let mut reads_seen = None;
            loop {
                crate::assembly::tick(&server);
                // The cron runs more often than in production while clients are active, so that it
                // falls among their commands.
                let reads = server.engine.shared.total(|counters| &counters.total_reads_processed);
                let is_quiet = reads_seen.replace(reads) == Some(reads);
                let share = if is_quiet { 1.0 } else { scheduler::random().f32().powi(3) };
                scheduler::sleep(cron::PERIOD.mul_f32(share));
            }
        });
        self.run_until(|life, _| life.history.borrow().start.is_some())
    }

    fn serve(&mut self, clients: &Clients, rest: Duration) -> Result<(), Crash> {
        self.run_until(|_, is_idle| is_idle && clients.are_done())?;
        let (rounds, end) =
            (self.history.borrow().rounds.len(), scheduler::monotonic_time() + rest);
        self.run_until(|_, is_idle| is_idle && scheduler::monotonic_time() >= end)?;
        if rest == LONG_REST {
            self.history.borrow_mut().old_rounds = rounds;
        }
        // A timeout may let a connection go on, so the data is read until nothing else has run.
        loop {
            let events = self.history.borrow().events().count();
            let (sender, data) = mpsc::channel();
            self.server.engine.run(self.server.engine.sharding().everything(), move |db| {
                _ = sender.send(Data::read(db))
            });
            self.scheduler.settle();
            if self.history.borrow().events().count() == events {
                self.history.borrow_mut().end = Some(data.try_recv().expect("every task runs"));
                return Ok(());
            }
        }
    }

    /// `is_reached` is also told whether every thread waits.
    fn run_until(&mut self, is_reached: impl Fn(&Self, bool) -> bool) -> Result<(), Crash> {
        loop {
            let is_idle = !self.scheduler.step();
            if self.disk.has_blown() {
                return Err(Crash);
            }
            if self.history.borrow().tickets > self.last_ticket {
                self.turns_left = self.turns_left.checked_sub(1).ok_or(Crash)?;
            }
            self.step_clock();
            if is_idle {
                self.check_idleness();
            }
            if is_reached(self, is_idle) {
                return Ok(());
            }
            if is_idle {
                self.scheduler.skip_to_next_deadline();
            }
        }
    }

    fn step_clock(&mut self) {
        let mut history = self.history.borrow_mut();
        let Some((_, size)) = self.clock_step.take_if(|(ticket, _)| history.tickets > *ticket)
        else {
            return;
        };
        self.latest_time = self.latest_time.max(clock::since_epoch());
        self.scheduler.set_wall_clock(clock::now() + size);
        history.clock_steps += 1;
        let mut random = scheduler::random();
        if random.bool() {
            self.clock_step = Some(choose_clock_step(history.tickets, &mut random));
        }
    }

    /// Checks that an idle server has no work left that only a timer would restart.
    fn check_idleness(&self) {
        let (committed, tickets) = (self.server.engine.committed(), self.history.borrow().tickets);
        assert!(
            committed == tickets,
            "every thread sleeps, but ticket {committed} has not committed"
        );
        let has_no_mail = (0..self.server.engine.mail.workers())
            .all(|worker| self.server.engine.mail.of(worker).park());
        assert!(has_no_mail, "a worker sleeps with mail");
        assert!(scheduler::monotonic_time() < self.born + MAX_AGE, "the server hangs");
    }
}
