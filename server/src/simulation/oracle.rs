//! What should have happened: a server with one worker, no disk and no packing, which is given one request at
//! a time, at the time of its round, and whose threads are never interrupted.

use super::data::Data;
use super::history::History;
use super::machine::{self, Socket};
use super::scheduler::Scheduler;
use super::workload::Request;
use crate::host::Server;
use fastrand::Rng;
use ostraca_engine::{Unblock, unblock};
use ostraca_runtime::clock;
use ostraca_test_support::Reply;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

pub struct Oracle {
    scheduler: Scheduler,
    server: Arc<Server>,
    sockets: Vec<Socket>,
}

impl Oracle {
    /// Begins with the data and the connections of a history.
    pub fn new(history: &History, start: &Data) -> Self {
        // A key lives through the millisecond of its deadline, but cannot be given that deadline.
        let scheduler = Scheduler::new(Rng::with_seed(0), milliseconds(start.time - 1), None);
        let server = machine::start(&format!(
            "{} --workers 1 --appendonly no --offload-threshold -1",
            history.flags.split(" --debug-pack-values").next().unwrap()
        ));
        let sockets = history.connections.iter().map(|_| Socket::connect(&server)).collect();
        let mut oracle = Self { scheduler, sockets, server };

        let mut loader = Socket::connect(&oracle.server);
        loader.send(start.to_string().as_bytes());
        oracle.scheduler.settle();
        oracle.advance_to(start.time);
        assert!(oracle.data().becomes(start), "the oracle begins with the same data");
        oracle
    }

    pub fn advance_to(&mut self, time: i64) {
        if time < clock::now() {
            // The server had a round at the old time, by which keys expired for good.
            self.data();
        }
        self.scheduler.set_wall_clock(time);
    }

    pub fn run(&mut self, connection: usize, request: &Request) {
        let mut bytes = Vec::new();
        request.encode_untimed(&mut bytes);
        self.sockets[connection].send(&bytes);
        self.scheduler.settle();
    }

    pub fn time_out(&mut self, connection: usize) {
        self.server.engine.run(self.server.engine.sharding().everything(), move |db| {
            unblock(db, connection as u64 + 1, Unblock::Timeout);
        });
        self.scheduler.settle();
    }

    pub fn receive(&mut self, connection: usize) -> Vec<Reply> {
        let mut replies = Vec::new();
        self.sockets[connection].receive(&mut replies);
        replies
    }

    pub fn data(&mut self) -> Data {
        let (sender, data) = channel();
        self.server
            .engine
            .run(self.server.engine.sharding().data(), move |db| _ = sender.send(Data::read(db)));
        self.scheduler.settle();
        data.try_recv().expect("every task runs")
    }
}

fn milliseconds(time: i64) -> Duration {
    Duration::from_millis(time as u64)
}
