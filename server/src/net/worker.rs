//! A worker's loop: wait, read one round, execute, answer.
//!
//! Invariant: the worker sleeps only when it has no mail, no lane to visit and no connection to
//! attend to. It never spins.

use super::front::Front;
use crate::engine::Executor;
use crate::server::Server;
use mio::Poll;

pub fn work(server: &Server, index: usize, poll: Poll) {
    let mut executor = Executor::new(server, index);
    let mut front = Front::new(server, index, poll);
    loop {
        front.wait();
        front.read_mail();
        front.fill_round();
        let lanes = std::mem::take(&mut front.lanes);
        if !lanes.is_empty() {
            executor.drive(lanes, &mut front);
            front.read_mail();
        }
    }
}
