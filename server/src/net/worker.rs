//! A worker's loop: wait, read one round, execute, answer.
//!
//! Invariant: the worker sleeps only when it has no mail, no shard to run and no connection that is
//! ready. It never spins.

use super::Acceptor;
use super::reactor::Reactor;
use mio::Poll;
use ostraca_engine::{Executor, Host, recorder};

pub fn work(acceptor: &Acceptor, host: &dyn Host, index: usize, poll: Poll) {
    let mut executor = Executor::new(&acceptor.engine, host, index);
    let mut reactor = Reactor::new(acceptor, host, index, poll);
    loop {
        recorder::omit(|| reactor.wait());
        reactor.read_mail();
        reactor.fill_round();
        recorder::served(index);
        let shard_ids = std::mem::take(&mut reactor.shard_ids);
        if !shard_ids.is_empty() {
            executor.drive(shard_ids, &mut reactor);
            reactor.read_mail();
        }
    }
}
