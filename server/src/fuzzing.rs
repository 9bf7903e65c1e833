//! A way into the real engine for the fuzz targets: one thread plays every worker, without sockets.
//!
//! Invariant: no input reaches outside the process, or ends it. Such commands are removed as by
//! `rename-command`, which also holds in scripts and transactions. Subcommands cannot be removed,
//! so they are refused as they are sent; no script may call them.

use crate::host::Server;
use crate::net::Listeners;
use crate::users::load_users;
use crate::{assembly, pubsub};
use ostraca_commands::{Flag, Registry};
use ostraca_config::{Config, Origin, Rename};
use ostraca_engine::time_out;
use ostraca_engine::{
    Blocked, ConnectionState, Executor, Idle, Mail, Merger, Planner, Pushes, Round, Stop, Task,
};
use ostraca_keyspace::RuntimeState;
use ostraca_keyspace::client::{CallerFlags, Client, ClientRef, Peer, Session};
use ostraca_order::{Plan, ShardSet};
use ostraca_protocol::{Reply, encode_command};
use ostraca_runtime::clock;
use std::sync::{Arc, mpsc};

const REMOVED: &str = "bgrewriteaof bgsave debug failover migrate psync replconf replicaof save \
    shutdown slaveof sync";
const REFUSED: [&str; 4] = ["acl|load", "acl|save", "config|rewrite", "config|set"];
/// The most reply bytes for one batch.
const OUTPUT_BUDGET: usize = 1 << 20;

/// An empty server.
pub struct Sandbox(Arc<Server>);

/// What a connection was sent.
#[derive(Default)]
pub struct Transcript {
    pub replies: Vec<u8>,
    /// It was closed, or was left waiting, before the end of its input.
    pub is_cut_short: bool,
}

impl Sandbox {
    /// Takes only the number of workers, and the settings that bear on commands.
    pub fn new(mut config: Config) -> Self {
        config.save = Vec::new();
        config.appendonly = false;
        config.aclfile = None;
        let origin = Origin::CommandLine;
        let remove =
            |name: &str| Rename { command: name.into(), new_name: None, origin: origin.clone() };
        let commands =
            Registry::new(assembly::table(), &REMOVED.split(' ').map(remove).collect::<Vec<_>>())
                .unwrap();
        for name in REFUSED {
            assert!(commands.find_by_full_name(name.as_bytes()).unwrap().is(Flag::NoScript));
        }

        let users = load_users(assembly::table().catalogue(), &config, &[]).unwrap();
        let state = RuntimeState::new(config, users);
        Self(assembly::assemble(state, None, commands, Listeners::none().unwrap()).unwrap().0)
    }

    /// Sends a pipeline on a new connection. A refused request becomes an unknown command.
    pub fn resp(&self, requests: &[Vec<Vec<u8>>]) -> Transcript {
        let mut input = Vec::new();
        for words in requests {
            let name = words[..words.len().min(2)].join(&b'|').to_ascii_lowercase();
            if REFUSED.iter().any(|refused| refused.as_bytes() == name) {
                encode_command(&mut input, ["refused"].iter());
            } else {
                encode_command(&mut input, words.iter());
            }
        }
        Conversation::new(&self.0, false).run(&input, usize::MAX)
    }

    /// Sends bytes on a new connection to the memcached port, `piece` of them at a time.
    pub fn memcached(&self, input: &[u8], piece: usize) -> Transcript {
        Conversation::new(&self.0, true).run(input, piece)
    }
}

/// Kills a script as soon as it passes `busy-reply-threshold`.
struct Killer<'s>(&'s Server);

impl Idle for Killer<'_> {
    fn serve_connections(&mut self) {
        let timed_out = &self.0.scripts.timed_out;
        if let Some(script) = timed_out.first() {
            _ = timed_out.kill(&self.0.engine, script.language);
        }
    }
}

struct Conversation<'s> {
    server: &'s Server,
    connection: ConnectionState,
    planner: Planner<'s>,
    executor: Executor<'s>,
    shard_ids: ShardSet,
    replies: Reply,
    is_closed: bool,
    /// The command that has yet to answer, with its round's ticket.
    blocked: Option<(Blocked, u64)>,
    is_answered: bool,
}

impl<'s> Conversation<'s> {
    fn new(server: &'s Server, is_memcached: bool) -> Self {
        let id = server.engine.clients.next_id();
        let peer = Peer { is_memcached, is_local: true, ..Peer::default() };
        let reference = ClientRef { id, worker: 0, slot: 0 };
        let client = Arc::new(Client::new(reference, peer, Session::default(), clock::monotonic()));
        server.engine.clients.insert(&client);
        Self {
            server,
            connection: ConnectionState::new(client),
            planner: Planner::new(&server.engine, server, 0),
            executor: Executor::new(&server.engine, server, 0),
            shard_ids: ShardSet::default(),
            replies: Reply::default(),
            is_closed: false,
            blocked: None,
            is_answered: false,
        }
    }

    fn run(mut self, input: &[u8], piece: usize) -> Transcript {
        let (mut taken, mut arrived) = (0, piece.min(input.len()));
        while !self.is_closed {
            let (window, now) = (&input[taken..arrived], clock::monotonic());
            self.planner.window(window.len()).copy_from_slice(window);
            let (_, left, stop) =
                self.planner.add_batch(&mut self.connection, window.len(), OUTPUT_BUDGET, now);
            taken = arrived - left.len();
            self.settle();
            self.end_wait();
            match stop {
                Stop::Drained if arrived == input.len() => break,
                Stop::Drained => arrived = arrived.saturating_add(piece).min(input.len()),
                Stop::Later => {}
                Stop::Paused(_) | Stop::Broken => self.is_closed = true,
            }
        }
        let id = self.connection.client.reference.id;
        let discard = self.connection.transaction.discard(&self.server.engine, id);
        let on_close = pubsub::on_close(&self.server.engine, &self.connection);
        for task in discard.into_iter().chain(on_close) {
            self.planner.add_task(task);
        }
        self.settle();
        self.server.engine.clients.remove(id);
        let replies = self.replies.chain().whole().contiguous().into_owned();
        Transcript { replies, is_cut_short: self.is_closed }
    }

    /// A blocked command times out at once. One that waits for anything else ends the connection.
    fn end_wait(&mut self) {
        if let Some((Blocked { shard_ids: Some(shard_ids), .. }, ticket)) = self.blocked {
            let id = self.connection.client.reference.id;
            self.planner.add_task(Task::new(shard_ids, move |db| time_out(db, id, ticket)));
            self.settle();
        } else if self.blocked.is_some() {
            // A flush is answered once its data is free.
            let (done, is_done) = mpsc::channel();
            self.server.engine.shared.lazyfree.then(move || done.send(()).unwrap());
            is_done.recv().unwrap();
            self.settle();
        }
        self.is_closed |= self.blocked.take().is_some() && !self.is_answered;
        self.connection.link = None;
        self.is_answered = false;
    }

    /// Works until no worker has anything left to do.
    fn settle(&mut self) {
        loop {
            while let Some(round) = self.planner.submit(clock::monotonic()) {
                self.shard_ids |= round.shard_ids();
                if round.shard_ids().is_empty() {
                    self.deliver(round, &Pushes::default());
                }
            }
            self.executor.drive(std::mem::take(&mut self.shard_ids), &mut Killer(self.server));
            let mut mail = Vec::new();
            for worker in 0..self.server.engine.mail.workers() {
                self.server.engine.mail.of(worker).collect(&mut mail);
            }
            if mail.is_empty() {
                return;
            }
            for message in mail {
                self.read(message);
            }
        }
    }

    fn read(&mut self, message: Mail) {
        // What is meant for an earlier connection is dropped.
        let own = self.connection.client.reference;
        match message {
            Mail::Done(round, mut pushes) => self.deliver(round, pushes.fan_out()),
            Mail::Drain(shard_id) => self.shard_ids.insert(shard_id),
            Mail::Commit => self.server.engine.resume_commit(self.server),
            Mail::Tasks(tasks) => {
                for task in tasks {
                    self.planner.add_task(task);
                }
            }
            Mail::Pushes(mut pushes) => {
                pushes.fan_out();
                for push in pushes.items.iter().filter(|push| push.client == own) {
                    self.replies.chain_mut().append(pushes.bytes_of(push));
                }
            }
            Mail::Answer(client, reply) if client == own => {
                self.replies.raw(&reply);
                self.is_answered = true;
            }
            Mail::Refused(client, _) | Mail::Disconnect(client) => self.is_closed |= client == own,
            Mail::MoreOutput(_) | Mail::Offloaded(..) => unreachable!("there is no pool"),
            Mail::Answer(..) | Mail::StateChanged | Mail::Accepted | Mail::CollectMemory => {}
        }
    }

    fn deliver(&mut self, round: Arc<Round>, pushes: &Pushes) {
        let mut merger = Merger::default();
        merger.begin(&round);
        for batch in &round.batches {
            let start = self.replies.mark();
            let own = pushes.items.iter().filter(|it| it.client == batch.client.reference);
            let own = own.map(|it| (it.op, pushes.bytes_of(it)));
            let engine = &self.server.engine;
            merger.merge(engine, &engine.state(), &round, batch, own, &mut self.replies);
            if batch.changes_session {
                self.connection.refresh();
            }
            self.blocked = batch.blocked.get().map(|blocked| (**blocked, round.ticket()));
            self.is_closed |= self.connection.caller.flags.contains(CallerFlags::CLOSING);
            if batch.overflowed() {
                self.replies.truncate(start);
                self.is_closed = true;
            }
        }
        merger.end(&round);
        self.planner.recycle(round);
    }
}
