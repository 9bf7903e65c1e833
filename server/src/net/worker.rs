//! A worker's loop: wait, read one round, execute, answer.
//!
//! Invariant: the worker sleeps only when it has no mail, no lane to visit and no connection to
//! attend to. It never waits for another thread's work, and never spins.

use super::front::Front;
use super::scheduling::Scheduling;
use crate::engine::Executor;
use crate::server::Server;
use mio::Poll;
use ostraca_order::LaneSet;

/// The loop of a worker that is not one of a [`super::Pair`].
pub fn work(server: &Server, index: usize, poll: Poll) {
    let (mut worker, mut front) = (Worker::new(server, index), Front::new(server, index, poll));
    loop {
        front.wait();
        worker.serve(&mut front);
    }
}

/// The half of a worker that stays with its thread.
pub struct Worker<'s> {
    executor: Executor<'s>,
    scheduling: Scheduling,
    lanes: LaneSet,
}

impl<'s> Worker<'s> {
    pub fn new(server: &'s Server, index: usize) -> Self {
        let (scheduling, lanes) = Default::default();
        Self { executor: Executor::new(server, index), scheduling, lanes }
    }

    /// Returns whether there was anything to do.
    pub fn serve(&mut self, front: &mut Front<'s>) -> bool {
        let has_work = self.gather(front);
        if self.execute(front) {
            front.read_mail();
        }
        has_work
    }

    /// Submits a round, and takes on the lanes that the front is bound to visit. Returns whether
    /// there was anything to do.
    pub fn gather(&mut self, front: &mut Front<'s>) -> bool {
        front.read_mail();
        let turns = front.fill_round();
        self.scheduling.note_turns(turns, front.now());
        self.lanes |= std::mem::take(&mut front.lanes);
        turns > 0 || !self.lanes.is_empty()
    }

    /// Visits those lanes, if there are any. A very long step goes on serving `own`.
    pub fn execute(&mut self, own: &mut Front<'s>) -> bool {
        let has_lanes = !self.lanes.is_empty();
        if has_lanes {
            self.executor.drive(std::mem::take(&mut self.lanes), own);
        }
        has_lanes
    }
}
