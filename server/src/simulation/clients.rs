//! Clients that pipeline, dawdle, split requests and hang up.

use super::history::{Connection, Shared};
use super::machine::Socket;
use super::scheduler;
use super::workload::{Request, Workload};
use crate::host::Server;
use fastrand::Rng;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

/// Longer than any timeout of the workload.
const PATIENCE: Duration = Duration::from_millis(40);

pub struct Clients {
    server: Arc<Server>,
    history: Shared,
    /// By connection. They outlive a crash, as the replies in them do.
    sockets: RefCell<Vec<Option<Socket>>>,
    busy: Cell<usize>,
}

impl Clients {
    pub fn new(server: Arc<Server>, history: Shared) -> Rc<Self> {
        Rc::new(Self { server, history, sockets: RefCell::default(), busy: Cell::new(0) })
    }

    pub fn start(self: &Rc<Self>, workload: &mut Workload, random: &mut Rng) {
        if random.u8(..4) == 0 {
            let (clients, request) = (Rc::clone(self), workload.request("PSUBSCRIBE *"));
            scheduler::spawn(move || clients.send(clients.connect(), vec![request]));
        }
        for _ in 0..random.u8(2..=6) {
            self.start_one((0..random.u8(4..=20)).flat_map(|_| workload.next()).collect());
        }
    }

    pub fn start_one(self: &Rc<Self>, requests: Vec<Request>) {
        let clients = Rc::clone(self);
        self.busy.update(|busy| busy + 1);
        scheduler::spawn(move || {
            clients.converse(requests);
            clients.busy.update(|busy| busy - 1);
        });
    }

    pub fn are_done(&self) -> bool {
        self.busy.get() == 0
    }

    /// Takes in the replies that nobody has waited for.
    pub fn receive_all(&self) {
        let count = self.sockets.borrow().len();
        for connection in 0..count {
            _ = self.receive(connection);
        }
    }

    fn converse(&self, mut requests: Vec<Request>) {
        let mut random = scheduler::random();
        let depth = random.choice([1, 3, 8, 16]).unwrap();
        let think = random.choice([1, 300, 3_000]).unwrap();
        let mut connection = self.connect();
        while !requests.is_empty() {
            let count = random.usize(1..=depth).min(requests.len());
            self.send(connection, requests.drain(..count).collect());
            let wait = |patience| {
                scheduler::wait_for(patience, || self.receive(connection).then_some(())).is_some()
            };
            let leaves = match random.u8(..24) {
                0 => true,
                1 => !wait(Duration::from_micros(random.u64(..3_000))),
                2..6 => false,
                _ => !wait(PATIENCE) && random.bool(),
            };
            if leaves {
                self.sockets.borrow_mut()[connection] = None;
                self.history.borrow_mut().connections[connection].has_left = true;
                connection = self.connect();
            }
            let most = if random.u8(..200) == 0 { 2_500_000 } else { think };
            scheduler::sleep(Duration::from_micros(random.u64(..most)));
        }
    }

    /// Makes room in the history for the connection that the server will accept next.
    pub fn note_connection(&self) -> usize {
        self.history.borrow_mut().connections.push(Connection::default());
        self.sockets.borrow_mut().push(None);
        self.sockets.borrow().len() - 1
    }

    fn connect(&self) -> usize {
        let connection = self.note_connection();
        // Other threads may run while it connects.
        let socket = Socket::connect(&self.server);
        self.sockets.borrow_mut()[connection] = Some(socket);
        connection
    }

    fn send(&self, connection: usize, requests: Vec<Request>) {
        let (mut bytes, mut random) = (Vec::new(), scheduler::random());
        for request in requests.iter() {
            request.encode(&mut bytes);
        }
        self.history.borrow_mut().connections[connection].requests.extend(requests);
        let write = |bytes| self.sockets.borrow_mut()[connection].as_mut().unwrap().send(bytes);
        let cut = if random.u8(..8) == 0 { random.usize(..bytes.len()) } else { 0 };
        if cut > 0 {
            write(&bytes[..cut]);
            scheduler::sleep(Duration::from_micros(random.u64(..500)));
        }
        write(&bytes[cut..]);
    }

    /// Returns whether every request has been answered.
    fn receive(&self, connection: usize) -> bool {
        let Connection { requests, replies, .. } =
            &mut self.history.borrow_mut().connections[connection];
        if let Some(socket) = &mut self.sockets.borrow_mut()[connection] {
            socket.receive(replies);
        }
        replies.len() >= requests.len()
    }
}
