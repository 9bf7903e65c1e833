//! An engine whose host only records writes, and connections without sockets.

use crate::*;
use ostraca_acl::Users;
use ostraca_commands::{Command, Group, Registered, Registry, data};
use ostraca_keyspace::client::{Client, ClientRef, Peer, Session};
use ostraca_keyspace::{Effect, Outcome, RuntimeState};
use ostraca_order::{Plan, ShardSet};
use ostraca_protocol::{Args, Reply};
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

struct Recorder {
    writes: Mutex<Vec<String>>,
    acknowledged: AtomicU64,
}

impl Sink for Recorder {
    fn encode(&self, _: &[(&Effect, &ostraca_buffers::Chain)], _: bool) -> Encoded {
        Box::new(())
    }

    fn commit(&self, effects: Vec<OrderedEffect<'_>>, _: Encoded, _: &mut Outbox) -> Option<u64> {
        let mut writes = self.writes.lock().unwrap();
        for OrderedEffect { effect, bytes, .. } in effects {
            if let Effect::Write { command, .. } = effect {
                let text = String::from_utf8_lossy(&bytes.copied()[command]);
                writes.push(text.lines().skip(2).step_by(2).collect::<Vec<_>>().join(" "));
            }
        }
        Some(writes.len() as u64)
    }

    fn ack_position(&self) -> AckPosition {
        AckPosition {
            position: self.acknowledged.load(Relaxed),
            is_failing: false,
            wants_write: false,
        }
    }

    fn write_aof(&self) {}
}

impl Host for Recorder {
    fn call(&self, _: usize, _: &mut Context<'_>, _: Args<'_>, _: &mut Reply) -> Outcome {
        unreachable!("there is no admin command")
    }

    fn script_plan(&self, _: &Registered, _: Args<'_>) -> crate::ScriptPlan {
        crate::ScriptPlan::EVERYTHING
    }

    fn script_flags(&self, _: &Registered, _: Args<'_>) -> Option<ScriptFlags> {
        None
    }

    fn scripts_have_yielded(&self, _: &mut Option<u64>) -> bool {
        true
    }

    fn unblock(&self, _: u64, _: Option<&str>) -> bool {
        false
    }

    fn translate(&self, _: MemcachedRequest<'_>) -> Translation {
        unreachable!("there is no memcached port")
    }

    fn exit(&self) -> ! {
        unreachable!("there is no SHUTDOWN")
    }
}

struct NoSockets;

impl Idle for NoSockets {
    fn serve_connections(&mut self) {}
}

pub struct Harness {
    pub engine: &'static Engine,
    host: &'static Recorder,
    planner: RefCell<Planner<'static>>,
    /// The replies that each connection has yet to take, by its id.
    replies: RefCell<HashMap<u64, Reply>>,
}

impl Harness {
    pub fn new(workers: usize, more_commands: &'static [&'static [Command]]) -> Self {
        let table = Box::leak(Box::new(data::TABLE.clone()));
        table.add_data(&Group {
            name: "test",
            categories: ostraca_acl::Categories::empty(),
            files: more_commands,
        });
        let state = RuntimeState::new(Default::default(), Users::new(table.catalogue(), true));
        let mail = Mailboxes::new((0..workers).map(|_| Box::new(|| ()) as _));
        let engine =
            Box::leak(Box::new(Engine::new(state, Registry::new(table, &[]).unwrap(), mail)));
        let host = Box::leak(Box::new(Recorder {
            writes: Mutex::default(),
            acknowledged: u64::MAX.into(),
        }));
        Self {
            engine,
            host,
            planner: Planner::new(engine, host, 0).into(),
            replies: RefCell::default(),
        }
    }

    pub fn connect(&self) -> Connection<'_> {
        let reference = ClientRef { id: self.engine.clients.next_id(), worker: 0, slot: 0 };
        let client = Client::new(reference, Peer::default(), Session::default(), 0);
        Connection { harness: self, state: ConnectionState::new(Arc::new(client)) }
    }

    pub fn enable_aof(&self) {
        self.engine.run_global(|db| db.change_state(|state| state.aof_enabled = true));
        self.settle();
    }

    pub fn configure(&self, name: &'static str, value: &'static str) {
        self.engine.run_global(move |db| {
            let config = db.config().with_changes(&[(name, value)], true).unwrap();
            db.change_state(|state| state.config = config);
        });
        self.settle();
    }

    /// Tells which ops of the open round are plain. The round is never run.
    pub fn plain_ops(self) -> Vec<bool> {
        let round = self.planner.borrow_mut().submit(0).unwrap();
        round.ops.iter().map(|op| op.is_plain).collect()
    }

    /// Lets the replies of so many writes go.
    pub fn acknowledge(&self, writes: u64) {
        self.host.acknowledged.store(writes, Relaxed);
        self.engine.release_replies(|| self.host.ack_position());
    }

    pub fn writes(&self) -> Vec<String> {
        self.host.writes.lock().unwrap().clone()
    }

    /// Works until no worker has anything left to do.
    fn settle(&self) {
        let (mut planner, mut shards) = (self.planner.borrow_mut(), ShardSet::default());
        loop {
            while let Some(round) = planner.submit(0) {
                shards |= round.shard_ids();
                if round.shard_ids().is_empty() {
                    self.deliver(&round);
                }
            }
            Executor::new(self.engine, self.host, 0)
                .drive(std::mem::take(&mut shards), &mut NoSockets);
            let mut mail = Vec::new();
            for worker in 0..self.engine.mail.workers() {
                self.engine.mail.of(worker).collect(&mut mail);
            }
            if mail.is_empty() {
                return;
            }
            for letter in mail {
                match letter {
                    Mail::Done(round, _) => self.deliver(&round),
                    Mail::Drain(shard) => shards.insert(shard),
                    Mail::Commit => self.engine.resume_commit(self.host),
                    Mail::Tasks(tasks) => {
                        for task in tasks {
                            planner.add_task(task);
                        }
                    }
                    Mail::Answer(client, reply) => {
                        self.replies.borrow_mut().entry(client.id).or_default().raw(&reply)
                    }
                    _ => {}
                }
            }
        }
    }

    fn deliver(&self, round: &Round) {
        let (mut merger, mut replies) = (Merger::default(), self.replies.borrow_mut());
        merger.begin(round);
        for batch in &round.batches {
            merger.merge(
                self.engine,
                &self.engine.state(),
                round,
                batch,
                std::iter::empty(),
                replies.entry(batch.client.reference.id).or_default(),
            );
        }
        merger.end(round);
    }
}

pub struct Connection<'h> {
    harness: &'h Harness,
    state: ConnectionState,
}

impl Connection<'_> {
    /// Adds a batch to the open round. Returns how many bytes were left for a later one.
    pub fn plan(&mut self, input: &[u8]) -> usize {
        let mut planner = self.harness.planner.borrow_mut();
        planner.window(input.len()).copy_from_slice(input);
        planner.add_batch(&mut self.state, input.len(), usize::MAX, 0).1.len()
    }

    /// Sends inline commands, separated by semicolons, as one pipeline.
    pub fn send(&mut self, requests: &str) -> String {
        assert_eq!(self.plan((requests.replace("; ", "\r\n") + "\r\n").as_bytes()), 0);
        self.receive()
    }

    /// The replies that have come, with a space for each line end.
    pub fn receive(&mut self) -> String {
        self.harness.settle();
        let reply = self
            .harness
            .replies
            .borrow_mut()
            .remove(&self.state.client.reference.id)
            .unwrap_or_default();
        String::from_utf8_lossy(reply.bytes()).trim_end().replace("\r\n", " ")
    }
}
