//! A way into the real engine for the fuzz targets: one thread plays every worker, without sockets.
//!
//! Invariant: no input reaches outside the process, or ends it. Such commands are removed as by
//! `rename-command`, which also holds in scripts and transactions. Subcommands cannot be removed,
//! so they are refused as they are sent; no script may call them.

use crate::client::{CallerFlags, Client, ClientRef, Peer, Session};
use crate::commands::{Flag, Registry};
use crate::engine::{
    Dialogue, Executor, Idle, Mail, Merger, Parked, Planner, Pushes, Regime, Round, Stop, Task,
};
use crate::net::{Listeners, WAKER};
use crate::server::Server;
use crate::{access, clock};
use mio::{Poll, Waker};
use ostraca_config::{Config, Origin, Rename};
use ostraca_order::{LaneSet, Plan};
use ostraca_protocol::{Reply, encode_command};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const REMOVED: &str = "bgrewriteaof bgsave debug failover migrate psync replconf replicaof save \
    shutdown slaveof sync";
const REFUSED: [&str; 4] = ["acl|load", "acl|save", "config|rewrite", "config|set"];
/// The most reply bytes for one batch.
const ALLOWANCE: usize = 1 << 20;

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
        (config.save, config.appendonly, config.aclfile) = Default::default();
        let origin = Origin::CommandLine;
        let remove =
            |name: &str| Rename { command: name.into(), new_name: None, origin: origin.clone() };
        let commands = Registry::new(&REMOVED.split(' ').map(remove).collect::<Vec<_>>()).unwrap();
        for name in REFUSED {
            assert!(commands.find_by_full_name(name.as_bytes()).unwrap().is(Flag::NoScript));
        }
        let waker = |_| Waker::new(Poll::new().unwrap().registry(), WAKER).unwrap();
        let wakers = (0..config.workers).map(waker).collect();
        let users = access::load_users(&config, &[]).unwrap();
        let regime = Regime::new(config, users);
        Self(Server::new(regime, None, commands, Listeners::none().unwrap(), wakers))
    }

    /// Sends a pipeline on a new connection. A refused request becomes an unknown command.
    pub fn resp(&self, requests: &[Vec<Vec<u8>>]) -> Transcript {
        let mut input = Vec::new();
        for words in requests {
            let name = words[..words.len().min(2)].join(&b'|').to_ascii_lowercase();
            match REFUSED.iter().any(|refused| refused.as_bytes() == name) {
                true => encode_command(&mut input, ["refused"].iter()),
                false => encode_command(&mut input, words.iter()),
            }
        }
        Conversation::new(&self.0, false).run(&input, usize::MAX)
    }

    /// Sends bytes on a new connection to the memcached port, `piece` of them at a time.
    pub fn memcached(&self, input: &[u8], piece: usize) -> Transcript {
        Conversation::new(&self.0, true).run(input, piece)
    }
}

/// Kills a script as soon as it is overdue.
struct Killer<'s>(&'s Server);

impl Idle for Killer<'_> {
    fn serve_connections(&mut self) {
        let overdue = &self.0.scripts.overdue;
        overdue.first().inspect(|script| _ = overdue.kill(self.0, script.language));
    }
}

struct Conversation<'s> {
    server: &'s Server,
    dialogue: Dialogue,
    planner: Planner<'s>,
    executor: Executor<'s>,
    lanes: LaneSet,
    replies: Reply,
    is_closed: bool,
    /// The command that has yet to answer, with its round's ticket.
    parked: Option<(Parked, u64)>,
    is_answered: bool,
}

impl<'s> Conversation<'s> {
    fn new(server: &'s Server, is_memcached: bool) -> Self {
        let id = server.last_client_id.fetch_add(1, Relaxed) + 1;
        let peer = Peer { is_memcached, is_local: true, ..Peer::default() };
        let reference = ClientRef { id, worker: 0, slot: 0 };
        let client = Arc::new(Client::new(reference, peer, Session::default(), clock::monotonic()));
        server.clients.insert(id, Arc::clone(&client));
        Self {
            server,
            dialogue: Dialogue::new(client),
            planner: Planner::new(server, 0),
            executor: Executor::new(server, 0),
            lanes: LaneSet::default(),
            replies: Reply::default(),
            is_closed: false,
            parked: None,
            is_answered: false,
        }
    }

    fn run(mut self, input: &[u8], piece: usize) -> Transcript {
        let (mut taken, mut arrived) = (0, piece.min(input.len()));
        while !self.is_closed {
            let (window, now) = (&input[taken..arrived], clock::monotonic());
            self.planner.window(window.len()).copy_from_slice(window);
            let (_, left, stop) =
                self.planner.add_batch(&mut self.dialogue, window.len(), ALLOWANCE, now);
            taken = arrived - left.len();
            self.settle();
            self.end_wait();
            match stop {
                Stop::Drained if arrived == input.len() => break,
                Stop::Drained => arrived = arrived.saturating_add(piece).min(input.len()),
                Stop::Paused => {}
                Stop::Postponed(_) | Stop::Broken => self.is_closed = true,
            }
        }
        let id = self.dialogue.client.reference.id;
        let discard = self.dialogue.transaction.discard(self.server, id);
        let farewell = crate::messaging::farewell(self.server, &self.dialogue);
        discard.into_iter().chain(farewell).for_each(|task| self.planner.add_task(task));
        self.settle();
        self.server.clients.remove(&id);
        let replies = std::mem::take(self.replies.bytes_mut());
        Transcript { replies, is_cut_short: self.is_closed }
    }

    /// A blocked command times out at once. One that waits for anything else ends the connection.
    fn end_wait(&mut self) {
        if let Some((Parked { lanes: Some(lanes), .. }, ticket)) = self.parked {
            let id = self.dialogue.client.reference.id;
            self.planner.add_task(Task::new(lanes, move |db| db.time_out(id, ticket)));
            self.settle();
        } else if self.parked.is_some() {
            // A flush is answered once its data is free.
            let (done, is_done) = std::sync::mpsc::channel();
            self.server.disposal.then(move || done.send(()).unwrap());
            is_done.recv().unwrap();
            self.settle();
        }
        self.is_closed |= self.parked.take().is_some() && !self.is_answered;
        (self.dialogue.link, self.is_answered) = (None, false);
    }

    /// Works until no worker has anything left to do.
    fn settle(&mut self) {
        loop {
            while let Some(round) = self.planner.submit(clock::monotonic()) {
                self.lanes |= round.lanes();
                if round.lanes().is_empty() {
                    self.deliver(round, &Pushes::default());
                }
            }
            self.executor.drive(std::mem::take(&mut self.lanes), &mut Killer(self.server));
            let mut mail = Vec::new();
            for worker in &self.server.workers {
                let mut letters = Vec::new();
                worker.mailbox.collect(&mut letters);
                mail.append(&mut letters);
            }
            if mail.is_empty() {
                return;
            }
            mail.into_iter().for_each(|letter| self.read(letter));
        }
    }

    fn read(&mut self, letter: Mail) {
        // What is meant for an earlier connection is dropped.
        let own = self.dialogue.client.reference;
        match letter {
            Mail::Done(round, pushes) => self.deliver(round, &pushes),
            Mail::Drain(lane) => self.lanes.insert(lane),
            Mail::Tasks(tasks) => tasks.into_iter().for_each(|task| self.planner.add_task(task)),
            Mail::Pushes(Pushes { bytes, items }) => {
                let items = items.into_iter().filter(|push| push.client == own);
                items.for_each(|push| self.replies.raw(&bytes[push.bytes]));
            }
            Mail::Answer(client, reply) if client == own => {
                self.replies.raw(&reply);
                self.is_answered = true;
            }
            Mail::Refused(client, _) | Mail::Disconnect(client) => self.is_closed |= client == own,
            Mail::Answer(..) | Mail::RegimeChanged | Mail::Connection(_) => {}
        }
    }

    fn deliver(&mut self, round: Arc<Round>, pushes: &Pushes) {
        let mut merger = Merger::default();
        merger.begin(&round);
        for batch in &round.batches {
            let start = self.replies.mark();
            let own = pushes.items.iter().filter(|it| it.client == batch.client.reference);
            let own = own.map(|it| (it.step, &pushes.bytes[it.bytes.clone()]));
            merger.merge(&round, batch, own, &mut self.replies);
            if batch.changes_session {
                self.dialogue.refresh();
            }
            self.parked = batch.parked.get().map(|parked| (**parked, round.ticket()));
            self.is_closed |= self.dialogue.caller.flags.contains(CallerFlags::CLOSING);
            if batch.overflowed() {
                self.replies.truncate(start);
                self.is_closed = true;
            }
        }
        merger.end(&round);
        self.planner.recycle(round);
    }
}
