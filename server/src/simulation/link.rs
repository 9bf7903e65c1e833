//! The links between simulated servers. They deliver in pieces, stall, and break at any byte.

use super::clients::Clients;
use super::data::Data;
use super::restart::{Process, Slot};
use super::{machine, scheduler};
use crate::host::Server;
use crate::net::Stream;
use crate::repl::Wire;
use fastrand::Rng;
use mio::net::UnixStream;
use ostraca_keyspace::Failover;
use ostraca_keyspace::client::{Peer, Session};
use socket2::SockRef;
use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, Read, Write};
use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub const MAXMEMORY: usize = 1 << 20;
const READ_TIMEOUT: Duration = Duration::from_millis(100);

thread_local! {
    static NETWORK: RefCell<Option<Rc<Network>>> = const { RefCell::new(None) };
}

pub struct Network {
    pub primary: Slot,
    pub clients: Rc<Clients>,
    /// The first follows the primary, and each other the one before it.
    pub followers: Vec<Follower>,
    /// The primary's connections that are links.
    pub links: RefCell<Vec<usize>>,
    /// Links break no more.
    pub is_reliable: Cell<bool>,
    /// A link to the primary has ended by itself. A new sync could hide the cause.
    pub has_failed: Cell<bool>,
    /// Memory is past the `maxmemory` of the followers that have one.
    is_memory_full: Cell<bool>,
    /// How often a reader found a follower that had dropped its data for a full sync.
    pub emptied_looks: Arc<AtomicUsize>,
}

pub struct Follower {
    pub process: Slot,
    number: u16,
    restarts: Cell<u32>,
    pub flags: String,
    pub appendonly: bool,
    /// What readers have seen there, in order.
    pub shown: Arc<Mutex<Vec<Data>>>,
}

impl Follower {
    pub fn new(number: u16, flags: String, appendonly: bool) -> Self {
        let process = Slot::new(Self::start(number, 0, &flags));
        Self { process, number, restarts: 0.into(), flags, appendonly, shown: Arc::default() }
    }

    /// The address that it dials tells which of its processes it is, and its `number` in the chain.
    fn start(number: u16, restarts: u32, flags: &str) -> Arc<Server> {
        let flags = format!("{flags} --replicaof {restarts} {}", number + 1);
        let server = machine::start_unrecorded(&flags);
        server.replication.dial_with(|address| {
            let follower = usize::from(address.port) - 1;
            // The threads of a process that has exited are still here.
            while address.host != network().followers[follower].restarts.get().to_string() {
                scheduler::sleep(Duration::MAX);
            }
            Box::new(Link::open(follower))
        });
        server
    }

    /// Returns whether it has come back at the position where it stopped.
    pub fn restart(&self, saves: bool) -> bool {
        let old = self.process.restart(saves, || {
            self.restarts.update(|count| count + 1);
            Self::start(self.number, self.restarts.get(), &self.flags)
        });
        old.is_some_and(|old| {
            let failures = old.server.replication.primary().counts.failed_commands;
            assert_eq!(failures, 0, "commands failed on the replica with {}", self.flags);
            old.position() == self.process.get().position()
        })
    }

    /// Reads all its data soon, unless it refuses reads then.
    fn look(&self, delay: Duration) {
        let engine = Arc::clone(&self.process.get().server.engine);
        let (shown, emptied_looks) =
            (Arc::clone(&self.shown), Arc::clone(&network().emptied_looks));
        scheduler::spawn(move || {
            scheduler::sleep(delay);
            engine.run_global(move |db| {
                if db.state().is_stale() {
                    emptied_looks.fetch_add(1, Relaxed);
                } else {
                    let data = Data::read(db);
                    shown.lock().unwrap().push(data);
                }
            });
        });
    }
}

impl Network {
    pub fn install(
        primary: Arc<Server>,
        clients: Rc<Clients>,
        followers: Vec<Follower>,
    ) -> Rc<Self> {
        let network = Rc::new(Self {
            primary: Slot::new(primary),
            clients,
            followers,
            links: RefCell::default(),
            is_reliable: false.into(),
            has_failed: false.into(),
            is_memory_full: false.into(),
            emptied_looks: Arc::default(),
        });
        NETWORK.set(Some(Rc::clone(&network)));
        network
    }
}

fn network() -> Rc<Network> {
    NETWORK.with_borrow(|it| Rc::clone(it.as_ref().expect("it is installed")))
}

pub fn used_memory() -> usize {
    let is_full = NETWORK.with_borrow(|it| it.as_ref().is_some_and(|it| it.is_memory_full.get()));
    if is_full { 2 * MAXMEMORY } else { 0 }
}

pub fn uninstall() {
    NETWORK.set(None);
}

/// A follower's end of its link.
struct Link {
    follower: usize,
    own: Arc<Process>,
    upstream: Arc<Process>,
    stream: UnixStream,
    random: Rng,
    /// It breaks after delivering so many bytes more.
    lifetime: usize,
    is_broken: bool,
}

impl Link {
    fn open(follower: usize) -> Self {
        let network = network();
        let upstream = match follower.checked_sub(1) {
            Some(before) => network.followers[before].process.get(),
            None => {
                network.links.borrow_mut().push(network.clients.note_connection());
                network.primary.get()
            }
        };
        let (stream, theirs) = UnixStream::pair().unwrap();
        // A snapshot then has to wait for its replica.
        SockRef::from(&theirs).set_send_buffer_size(4096).unwrap();
        upstream.server.acceptor.adopt(Stream::Unix(theirs), Peer::default(), Session::default());
        let mut random = scheduler::random();
        let most = random.choice([500, 2_000, 2_000, 8_000, 100_000]).unwrap();
        let (own, lifetime) = (network.followers[follower].process.get(), random.usize(..most));
        Self { follower, own, upstream, stream, lifetime, random, is_broken: false }
    }
}

impl Wire for Link {}

impl Read for Link {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.own.has_exited.load(Relaxed) {
            return Err(ErrorKind::ConnectionReset.into());
        } else if network().is_reliable.get() {
            self.lifetime = usize::MAX;
        } else if self.lifetime == 0 {
            self.is_broken = true;
            return Err(ErrorKind::ConnectionReset.into());
        }
        // A stall lets the writes of many rounds arrive together.
        if self.random.u8(..8) == 0 {
            scheduler::sleep(Duration::from_micros(self.random.u64(..10_000)));
        }
        let piece = if self.random.bool() { self.random.usize(1..200) } else { usize::MAX };
        let room = buffer.len().min(piece).min(self.lifetime);
        let attempt = || match self.stream.read(&mut buffer[..room]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            outcome => Some(outcome),
        };
        let Some(count) = scheduler::wait_for(READ_TIMEOUT, attempt) else {
            self.is_broken = self.upstream.has_exited.load(Relaxed);
            let kind =
                if self.is_broken { ErrorKind::ConnectionReset } else { ErrorKind::WouldBlock };
            return Err(kind.into());
        };
        let count = count?;
        network().is_memory_full.set(self.random.bool());
        self.lifetime -= count;
        let delay = Duration::from_micros(self.random.u64(..300));
        network().followers[self.follower].look(delay);
        Ok(count)
    }
}

impl Write for Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // A replica does end its own replicas' links, when it takes a full sync.
        let is_leaving = self.own.server.engine.state().role.failover == Failover::Leaving;
        if self.follower == 0
            && !self.is_broken
            && !is_leaving
            && !self.own.has_exited.load(Relaxed)
        {
            network().has_failed.set(true);
        }
    }
}
