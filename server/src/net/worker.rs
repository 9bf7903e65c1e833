//! A worker's loop: wait, read one round, execute, answer.
//!
//! Invariant: the worker sleeps only when it has no mail, no lane to visit and no connection to
//! attend to. It never waits for another thread, and never spins.

use super::front::Front;
use crate::engine::Executor;
use crate::server::Server;
use mio::Poll;

pub fn work(server: &Server, index: usize, poll: Poll) {
    let mut front = Front::new(server, index, poll);
    let mut executor = Executor::new(server, index);
    let mut lanes = Vec::new();
    loop {
        front.wait();
        front.read_mail();
        front.fill_round();
        if !front.lanes.is_empty() {
            std::mem::swap(&mut lanes, &mut front.lanes);
            executor.drive(&mut lanes, &mut front);
            front.read_mail();
        }
    }
}
