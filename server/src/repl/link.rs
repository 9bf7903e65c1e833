//! A replica's thread: connects to the primary, takes a full or partial sync, and hands over to
//! [`super::apply`] until the link breaks.
//!
//! Invariant: every change that it makes is an op that first checks the term.

use super::apply::Applier;
use super::role::await_committed;
use super::{Replication, Takeover, at_commit};
use crate::durability::Outcome;
use crate::net::Outbound;
use ostraca_commands::data::sketches::FromRedis;
use ostraca_config::Primary as PrimaryAddress;
use ostraca_engine::GlobalContext;
use ostraca_keyspace::Failover;
use ostraca_keyspace::client::{CallerFlags, Client, ClientRef, Peer, Session};
use ostraca_replication::{Backlog, Handshake, LinkError, PrimaryKind, PsyncReply};
use ostraca_runtime::threads::{receive, sleep};
use ostraca_runtime::{Instant, clock};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

/// How long a read may block, so that a silent link still notices timeouts and sends its ACKs.
const POLL_PERIOD: Duration = Duration::from_millis(100);
const RETRY_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Down,
    Handshake,
    Syncing,
    Up,
}

/// What INFO and ROLE say of the link.
#[derive(Default)]
pub struct LinkStatus {
    term: u64,
    pub stage: Stage,
    /// Stands for the primary in CLIENT LIST, and counts its traffic.
    pub client: Option<Arc<Client>>,
    /// When it last went up or down. `None` if it was never up in this term.
    pub changed: Option<Instant>,
    pub attempts: u64,
    /// The size of the snapshot that is arriving, or 0 if it is streamed, and how much has come.
    pub sync_bytes: (u64, u64),
    pub last_failed_command: Option<String>,
    /// A command has failed since the last full sync.
    pub has_diverged: bool,
    /// One has failed for a fault of the disk tier, which a full sync mends.
    pub needs_full_sync: bool,
}

impl LinkStatus {
    pub fn begin_term(&mut self, replication: &Replication, term: u64) {
        if let Some(client) = self.client.take() {
            replication.engine.clients.remove(client.reference.id);
        }
        self.term = term;
        self.stage = Stage::Down;
        self.changed = None;
        self.attempts = 0;
    }
}

/// Keeps the link up until the term ends.
pub fn keep(replication: &Replication, address: &PrimaryAddress, term: u64) {
    while replication.engine.state().role.term == term {
        let attempt = Instant::now();
        if replication.engine.state().loading {
            sleep(POLL_PERIOD);
            continue;
        }
        report(replication, term, |status| status.attempts += 1);
        let Err(error) = Link::open(replication, address, term).and_then(Link::follow);
        let reason = format!("the link to {}:{} failed: {error}", address.host, address.port);
        in_term(replication, term, move |replication, db| {
            if db.state().role.failover == Failover::Switching {
                return Takeover::abort(replication, db, &reason);
            }
            log::warn!("Connecting again, since {reason}");
            db.change_state(|state| state.role.is_linked = false);
        });
        // The next attempt must ask for the offset after all that this one has applied.
        await_committed(replication);
        report(replication, term, |status| {
            if std::mem::take(&mut status.stage) == Stage::Up {
                status.changed = Some(Instant::now());
            }
        });
        sleep(RETRY_PERIOD.saturating_sub(attempt.elapsed()));
    }
}

/// Changes the link's status, unless the term is over.
fn report(replication: &Replication, term: u64, change: impl FnOnce(&mut LinkStatus)) {
    let mut status = replication.link();
    if status.term == term {
        change(&mut status);
    }
}

/// Runs `work` with every shard held, unless the term is over.
pub fn in_term<T: Send + 'static>(
    replication: &Replication,
    term: u64,
    work: impl FnOnce(&Replication, &mut GlobalContext<'_, '_>) -> T + Send + 'static,
) -> Option<T> {
    replication.run_global_and_wait(move |replication, db| {
        (db.state().role.term == term).then(|| work(replication, db))
    })
}

/// A connection to the primary, whose reads give up after [`POLL_PERIOD`].
pub trait Wire: Read + Write + Send {}

impl Wire for Outbound {}

/// Opens a link by other means than the network.
pub type Dial = fn(&PrimaryAddress) -> Box<dyn Wire>;

fn connect(replication: &Replication, address: &PrimaryAddress) -> Outcome<(Box<dyn Wire>, Peer)> {
    if let Some(dial) = replication.dial.get() {
        return Ok((dial(address), Peer::default()));
    }
    let config = &replication.engine.state().config;
    let timeout = Duration::from_secs(config.repl_timeout);
    let stream =
        Outbound::connect(config, &replication.listeners, &address.host, address.port, timeout)?;
    let socket = &stream.socket;
    socket.set_read_timeout(Some(POLL_PERIOD))?;
    let peer = Peer {
        address: socket.peer_addr()?.to_string(),
        local_address: socket.local_addr()?.to_string(),
        descriptor: socket.as_raw_fd(),
        ..Peer::default()
    };
    Ok((Box::new(stream), peer))
}

pub struct Link<'s> {
    pub replication: &'s Replication,
    pub term: u64,
    pub client: Arc<Client>,
    stream: BufReader<Box<dyn Wire>>,
    heard: Instant,
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        self.replication.engine.clients.remove(self.client.reference.id);
    }
}

impl<'s> Link<'s> {
    fn open(replication: &'s Replication, address: &PrimaryAddress, term: u64) -> Outcome<Self> {
        let (stream, peer) = connect(replication, address)?;
        let id = replication.engine.clients.next_id();
        let reference = ClientRef { id, worker: 0, slot: u32::MAX };
        let session = Session { flags: CallerFlags::REPLAY, ..Session::default() };
        let client = Arc::new(Client::new(reference, peer, session, clock::monotonic()));
        report(replication, term, |status| {
            replication.engine.clients.insert(&client);
            status.stage = Stage::Handshake;
            status.client = Some(Arc::clone(&client));
        });
        Ok(Self {
            replication,
            term,
            client,
            stream: BufReader::new(stream),
            heard: Instant::now(),
        })
    }

    fn follow(mut self) -> Outcome<std::convert::Infallible> {
        let Self { replication, term, .. } = self;
        let reply = self.handshake()?;
        in_term(replication, term, |_, db| {
            db.change_state(|state| state.role.failover = Failover::None)
        });
        let (replid, kind) = match reply {
            PsyncReply::Continue { replid } => (replid, "partial resync"),
            PsyncReply::FullResync { replid, offset } => {
                log::info!("The primary asks for a full sync, {}", self.full_sync_reason(&replid));
                report(replication, term, |status| {
                    status.stage = Stage::Syncing;
                    status.sync_bytes = (0, 0);
                });
                super::receive::load(&mut self, replid.clone(), offset.try_into()?)?;
                (replid, "full sync")
            }
        };
        let (committed, wait) = channel();
        in_term(replication, term, move |_, db| {
            db.change_state(|state| state.role.is_linked = true);
            at_commit(db, move |primary, _| {
                primary.adopt_replid(replid);
                _ = committed.send(primary.backlog().database());
            });
        });
        let database = receive(&wait).ok_or("the role has changed")?;
        log::info!("In step with the primary, after a {kind}");
        report(replication, term, |status| {
            status.stage = Stage::Up;
            status.changed = Some(Instant::now());
        });
        Applier::new(self, database).run()
    }

    /// As far as a replica can tell. The primary's own server log has the details.
    fn full_sync_reason(&self, replid: &str) -> &'static str {
        let primary = self.replication.primary();
        if !primary.backlog().is_active() {
            "since this replica has no offset to resume from"
        } else if primary.backlog().has_replid(replid.as_bytes()) {
            "since its backlog does not reach this replica's offset"
        } else {
            "since its replication stream does not continue this replica's"
        }
    }

    fn handshake(&mut self) -> Outcome<PsyncReply> {
        let state = self.replication.engine.state();
        let is_failover = state.role.failover == Failover::Switching;
        let mut handshake = if self.replication.link().needs_full_sync {
            Handshake::new(&state.config, &Backlog::default(), is_failover)
        } else {
            Handshake::new(&state.config, self.replication.primary().backlog(), is_failover)
        };
        loop {
            if let Some(request) = handshake.poll_transmit() {
                self.write(&request)?;
            }
            if let Some(reply) = self.feed(|input| handshake.receive(input))? {
                if handshake.primary == PrimaryKind::Redis {
                    self.client.session().attachments.insert(FromRedis);
                }
                let may_be_first = handshake.primary == PrimaryKind::ValkeyOrFirstRelease;
                in_term(self.replication, self.term, move |_, db| {
                    at_commit(db, move |primary, _| primary.relays_first_release = may_be_first);
                });
                return Ok(reply);
            }
        }
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.client.activity.bytes_out.add(bytes.len() as u64);
        self.stream.get_mut().write_all(bytes)?;
        self.stream.get_mut().flush()
    }

    /// Offers what has arrived to a state machine, and keeps the bytes that it does not take.
    pub fn feed<T>(
        &mut self,
        receive: impl FnOnce(&mut &[u8]) -> Result<Option<T>, LinkError>,
    ) -> Outcome<Option<T>> {
        let mut outcome = Ok(None);
        self.poll(|stream| {
            let arrived = stream.fill_buf()?;
            let mut rest = arrived;
            outcome = receive(&mut rest);
            let count = arrived.len() - rest.len();
            stream.consume(count);
            Ok(count)
        })?;
        Ok(outcome?)
    }

    /// Returns 0 if nothing has come for [`POLL_PERIOD`].
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.poll(|stream| stream.read(buffer))
    }

    fn poll(
        &mut self,
        read: impl FnOnce(&mut BufReader<Box<dyn Wire>>) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let outcome = read(&mut self.stream);
        if !self.replication.engine.clients.contains(self.client.reference.id) {
            return Err(io::Error::other("it was closed on request"));
        }
        match outcome {
            Ok(0) => Err(io::Error::other("the primary closed it")),
            Ok(count) => {
                self.heard = Instant::now();
                self.client.activity.bytes_in.add(count as u64);
                self.client.activity.last_active.set(clock::monotonic() as u64);
                Ok(count)
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                let is_silent = error.kind() == ErrorKind::WouldBlock
                    && self.heard.elapsed().as_secs()
                        > self.replication.engine.state().config.repl_timeout;
                if is_silent {
                    Err(io::Error::other("it was silent for repl-timeout"))
                } else {
                    Ok(0)
                }
            }
            Err(error) => Err(error),
        }
    }
}
