//! The links between simulated servers. They deliver in pieces, stall, and break at any byte.

use super::clients::Clients;
use super::data::Data;
use super::memory_disk::MemoryDisk;
use super::{machine, scheduler};
use crate::host::Server;
use crate::net::Stream;
use crate::repl::Wire;
use fastrand::Rng;
use mio::net::UnixStream;
use ostraca_keyspace::client::{Peer, Session};
use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, Read, Write};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const READ_TIMEOUT: Duration = Duration::from_millis(100);

thread_local! {
    static NETWORK: RefCell<Option<Rc<Network>>> = const { RefCell::new(None) };
}

pub struct Network {
    pub primary: Arc<Server>,
    pub clients: Rc<Clients>,
    /// The first follows the primary, and each other the one before it.
    pub followers: Vec<Follower>,
    /// The primary's connections that are links.
    pub links: RefCell<Vec<usize>>,
    /// Links break no more.
    pub is_reliable: Cell<bool>,
    /// A link to the primary has ended by itself. A new sync could hide the cause.
    pub has_failed: Cell<bool>,
}

pub struct Follower {
    pub server: Arc<Server>,
    pub flags: String,
    pub appendonly: bool,
    pub disk: MemoryDisk,
    /// What readers have seen there, in order.
    pub shown: Arc<Mutex<Vec<Data>>>,
}

impl Follower {
    /// The port that it dials tells its `number` in the chain.
    pub fn new(number: u16, flags: String, appendonly: bool) -> Self {
        let server = machine::start_unrecorded(&format!("{flags} --replicaof link {}", number + 1));
        server.replication.dial_with(|address| Box::new(Link::open(usize::from(address.port) - 1)));
        Self { server, flags, appendonly, disk: MemoryDisk::default(), shown: Arc::default() }
    }

    /// Reads all its data soon.
    fn look(&self, delay: Duration) {
        let (engine, shown) = (Arc::clone(&self.server.engine), Arc::clone(&self.shown));
        scheduler::spawn(move || {
            scheduler::sleep(delay);
            engine.run_global(move |db| {
                let data = Data::read(db);
                shown.lock().unwrap().push(data);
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
            primary,
            clients,
            followers,
            links: RefCell::default(),
            is_reliable: false.into(),
            has_failed: false.into(),
        });
        NETWORK.set(Some(Rc::clone(&network)));
        network
    }
}

fn network() -> Rc<Network> {
    NETWORK.with_borrow(|it| Rc::clone(it.as_ref().expect("it is installed")))
}

pub fn uninstall() {
    NETWORK.set(None);
}

/// A follower's end of its link.
struct Link {
    follower: usize,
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
            Some(before) => &network.followers[before].server,
            None => {
                network.links.borrow_mut().push(network.clients.note_connection());
                &network.primary
            }
        };
        let (stream, theirs) = UnixStream::pair().unwrap();
        upstream.acceptor.adopt(Stream::Unix(theirs), Peer::default(), Session::default());
        let mut random = scheduler::random();
        let most = random.choice([500, 2_000, 2_000, 8_000, 100_000]).unwrap();
        Self { follower, stream, lifetime: random.usize(..most), random, is_broken: false }
    }
}

impl Wire for Link {}

impl Read for Link {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if network().is_reliable.get() {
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
        let count = scheduler::wait_for(READ_TIMEOUT, attempt).ok_or(ErrorKind::WouldBlock)??;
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
        if self.follower == 0 && !self.is_broken {
            network().has_failed.set(true);
        }
    }
}
