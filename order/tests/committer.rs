//! Model checks of the real committer: `RUSTFLAGS="--cfg loom" cargo test`.
#![cfg(loom)]

use loom::sync::atomic::AtomicBool;
use loom::sync::atomic::Ordering::Relaxed;
use ostraca_order::{Committer, Turn};
use std::sync::{Arc, Mutex};

/// The records are behind locks that loom does not see, so they add no order between threads.
#[derive(Default)]
struct World {
    committer: Committer<u64, ()>,
    committed: Mutex<Vec<u64>>,
    is_synced: AtomicBool,
    has_seen_sync: Mutex<bool>,
}

impl World {
    fn note(&self, ticket: u64) {
        self.committed.lock().unwrap().push(ticket);
    }

    /// Returns whether rounds were left over.
    fn run(&self, turn: Option<Turn<'_, u64, ()>>, groups: usize) -> bool {
        let mut has_left_over = false;
        if let Some(turn) = turn {
            let work = |(): &mut (), group: std::vec::Drain<'_, u64>| {
                for ticket in group {
                    self.note(ticket);
                }
                let is_synced = self.is_synced.load(Relaxed);
                *self.has_seen_sync.lock().unwrap() = is_synced;
            };
            turn.run(groups, work, |_| has_left_over = true);
        }
        has_left_over
    }

    /// Does what a worker does on `Mail::Commit`.
    fn resume(&self, groups: usize) {
        while self.run(self.committer.request(), groups) {}
    }

    /// The round with the ticket `idle` has nothing to commit.
    fn finish(&self, ticket: u64, groups: usize, idle: u64) {
        let settle = |(): &(), ticket: &u64| {
            if *ticket == idle {
                self.note(*ticket);
            }
            *ticket == idle
        };
        if self.run(self.committer.push(ticket, ticket, settle), groups) {
            self.resume(groups);
        }
    }

    fn sync(&self) {
        self.is_synced.store(true, Relaxed);
        if self.run(self.committer.request(), 0) {
            self.resume(1);
        }
    }
}

fn check(rounds: u64, groups: usize, idle: u64, syncs: bool) {
    loom::model(move || {
        let world = Arc::new(World::default());
        let spawn = |ticket| {
            let world = Arc::clone(&world);
            loom::thread::spawn(move || world.finish(ticket, groups, idle))
        };
        let threads: Vec<_> = (u64::from(!syncs)..rounds).map(spawn).collect();
        if syncs {
            world.sync()
        } else {
            world.finish(0, groups, idle)
        }
        for thread in threads {
            thread.join().unwrap();
        }
        assert_eq!(*world.committed.lock().unwrap(), Vec::from_iter(0..rounds));
        assert_eq!(*world.has_seen_sync.lock().unwrap(), syncs);
    });
}

#[test]
fn every_round_commits_once_and_in_order() {
    check(3, usize::MAX, 1, false);
}

#[test]
fn rounds_that_a_turn_leaves_over_are_reported() {
    check(3, 1, u64::MAX, false);
}

#[test]
fn a_sync_is_seen_whoever_has_the_turn() {
    check(2, 1, 0, true);
}
