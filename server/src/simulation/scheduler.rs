//! Decides which thread runs next, and what the time is.
//!
//! Invariant: every choice comes from the seed. Time passes only by those choices, and jumps to the
//! next deadline when every thread waits.

use super::fiber::{self, Fiber, Wait};
use crate::scripts;
use fastrand::Rng;
use std::cell::RefCell;
use std::time::Duration;

/// Far more chances to switch than any run needs.
const MAX_PAUSES: u32 = 5_000_000;

struct World {
    random: Rng,
    /// Monotonic nanoseconds.
    now: u64,
    /// The milliseconds by which the wall clock is ahead of that.
    wall_offset: i64,
    /// A thread gives way at one chance in so many. Without it, none does and time stands still.
    switch_odds: Option<u32>,
    pauses: u32,
    spawned: Vec<Fiber>,
    exits: usize,
}

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

fn world<T>(visit: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| visit(world.as_mut().expect("a scheduler exists")))
}

struct Thread {
    fiber: Fiber,
    wait: Wait,
    /// The scheduler's `progress` when it last ran.
    seen: u64,
}

/// While one exists, its thread's clock and waits are simulated. Dropping it ends every thread
/// where it stands.
pub struct Scheduler {
    threads: Vec<Thread>,
    /// Counts the turns in which a thread did something.
    progress: u64,
    ready: Vec<usize>,
}

impl Scheduler {
    pub fn new(random: Rng, now: Duration, switch_odds: Option<u32>) -> Self {
        let now = nanoseconds(now);
        WORLD.set(Some(World {
            random,
            now,
            wall_offset: 0,
            switch_odds,
            pauses: 0,
            spawned: Vec::new(),
            exits: 0,
        }));
        ostraca_runtime::simulate(Some(&super::simulator::Simulated));
        Self { threads: Vec::new(), progress: 0, ready: Vec::new() }
    }

    /// Gives one thread a turn. Returns false if none has anything to do until a deadline.
    pub fn step(&mut self) -> bool {
        let Some(index) = world(|world| self.choose(world)) else { return false };
        let wait = self.threads[index].fiber.resume();
        self.progress += u64::from(!matches!(wait, Some(Wait::Blocked { has_worked: false, .. })));
        match wait {
            Some(wait) => {
                (self.threads[index].wait, self.threads[index].seen) = (wait, self.progress)
            }
            None => _ = self.threads.swap_remove(index),
        }
        true
    }

    fn choose(&mut self, world: &mut World) -> Option<usize> {
        let start = |fiber| Thread { fiber, wait: Wait::Stalled(0), seen: 0 };
        self.threads.extend(world.spawned.drain(..).map(start));
        loop {
            self.ready.clear();
            self.ready.extend((0..self.threads.len()).filter(|index| {
                let Thread { wait, seen, .. } = self.threads[*index];
                deadline(wait) <= world.now
                    || matches!(wait, Wait::Blocked { .. }) && seen != self.progress
            }));
            let is_stalled = |thread: &Thread| matches!(thread.wait, Wait::Stalled(_));
            if !self.ready.is_empty() || !self.threads.iter().any(is_stalled) {
                return world.random.choice(&self.ready).copied();
            }
            world.now = self.next_deadline();
        }
    }

    fn next_deadline(&self) -> u64 {
        self.threads.iter().map(|thread| deadline(thread.wait)).min().expect("there are threads")
    }

    /// For when [`Self::step`] has found nothing to do.
    pub fn skip_to_next_deadline(&mut self) {
        world(|world| world.now = self.next_deadline());
    }

    /// Sets the wall clock, in Unix milliseconds. The monotonic clock goes on as it was.
    pub fn set_wall_clock(&mut self, time: i64) {
        world(|world| world.wall_offset = time - (world.now / 1_000_000) as i64);
    }

    /// Says that something was done from outside the threads, and runs them until they all wait.
    pub fn settle(&mut self) {
        self.progress += 1;
        while self.step() {}
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.threads.clear();
        ostraca_runtime::simulate(None);
        drop(WORLD.take());
    }
}

fn deadline(wait: Wait) -> u64 {
    let (Wait::Stalled(time) | Wait::Asleep(time) | Wait::Blocked { deadline: time, .. }) = wait;
    time
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

fn after(duration: Duration) -> u64 {
    world(|world| world.now.saturating_add(nanoseconds(duration)))
}

pub fn random() -> Rng {
    world(|world| world.random.fork())
}

pub fn spawn(work: impl FnOnce() + 'static) {
    world(|world| world.spawned.push(Fiber::new(work)));
}

/// A point at which the thread may lose its core, briefly or for milliseconds.
pub fn pause() {
    // The threads share one Lua state here, so a script must end before another begins.
    if !fiber::is_inside() || scripts::is_running() {
        return;
    }
    let stall = world(|World { random, now, switch_odds, pauses, .. }| {
        *pauses += 1;
        assert!(*pauses < MAX_PAUSES, "a thread spins");
        let odds = (*switch_odds)?;
        *now += random.u64(..2_000);
        (random.u32(..odds) == 0).then(|| match random.u8(..16) {
            0 => *now + random.u64(..5_000_000),
            1..4 => *now + random.u64(..600_000),
            _ => *now,
        })
    });
    if let Some(until) = stall {
        fiber::suspend(Wait::Stalled(until));
    }
}

/// Takes this long over something.
pub fn stall(duration: Duration) {
    fiber::suspend(Wait::Stalled(after(duration)));
}

pub fn sleep(duration: Duration) {
    fiber::suspend(Wait::Asleep(after(duration)));
}

/// Stops the thread for ever. It holds every shard, so nothing else in its server runs a command.
pub fn exit() -> ! {
    world(|world| world.exits += 1);
    loop {
        sleep(Duration::MAX);
    }
}

/// How many servers have exited.
pub fn exits() -> usize {
    world(|world| world.exits)
}

/// Tries until `attempt` succeeds or the time is up. A failed attempt must change nothing.
pub fn wait_for<T>(patience: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let (deadline, mut has_worked) = (after(patience), true);
    pause();
    loop {
        let outcome = attempt();
        if outcome.is_some() || after(Duration::ZERO) >= deadline {
            return outcome;
        }
        fiber::suspend(Wait::Blocked { deadline, has_worked: std::mem::take(&mut has_worked) });
    }
}

/// The time since 1970.
pub fn time() -> Duration {
    world(|world| Duration::from_nanos(world.now.strict_add_signed(world.wall_offset * 1_000_000)))
}

pub fn monotonic_time() -> Duration {
    world(|world| Duration::from_nanos(world.now))
}
