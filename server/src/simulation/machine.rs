//! A real server on simulated threads, and the sockets that reach it.

use super::scheduler;
use crate::access::load_users;
use crate::client::{Peer, Session};
use crate::commands::Registry;
use crate::engine::Regime;
use crate::net::{self, Listeners, Stream};
use crate::server::Server;
use mio::net::UnixStream;
use mio::{Poll, Waker};
use ostraca_acl::Users;
use ostraca_config::Config;
use ostraca_test_support::Reply;
use std::ffi::OsString;
use std::io::{ErrorKind, Read, Write};
use std::sync::{Arc, LazyLock};

/// These would let the real clock, or the order of a hash table, into a run.
const REPEATABLE: &str = "--slowlog-log-slower-than -1 --busy-reply-threshold 3600000 \
    --latency-tracking no --rdbcompression no";

/// `low` may touch only some of the keys.
static USERS: LazyLock<Users> = LazyLock::new(|| {
    let mut users = load_users(&Config::default(), &[]).unwrap();
    for (name, rules) in [("low", "on nopass ~?0 &* +@all"), ("high", "on nopass ~* &* +@all")] {
        let rules: Vec<Vec<u8>> = rules.split(' ').map(Vec::from).collect();
        users.define(name.as_bytes(), &rules).unwrap();
    }
    users
});

/// Starts the workers. A scheduler must exist.
pub fn start(flags: &str) -> Arc<Server> {
    let flags: Vec<OsString> =
        REPEATABLE.split(' ').chain(flags.split(' ')).map(Into::into).collect();
    let config = ostraca_config::load_command_line(&flags).unwrap().config;
    crate::scripting::forget_shortcuts();
    let polls: Vec<_> = (0..config.workers).map(|_| Poll::new().unwrap()).collect();
    let wakers = polls.iter().map(|poll| Waker::new(poll.registry(), net::WAKER).unwrap());
    let server = Server::new(
        Regime::new(config, USERS.clone()),
        None,
        Registry::new(&[]).unwrap(),
        Listeners::none().unwrap(),
        wakers.collect(),
    );
    for (index, poll) in polls.into_iter().enumerate() {
        let server = Arc::clone(&server);
        scheduler::spawn(move || net::work(&server, index, poll));
    }
    server
}

/// A client's end of a connection. It never waits.
pub struct Socket {
    stream: UnixStream,
    unparsed: Vec<u8>,
}

impl Socket {
    pub fn connect(server: &Server) -> Self {
        let (stream, theirs) = UnixStream::pair().unwrap();
        server.adopt(Stream::Unix(theirs), Peer::default(), Session::default());
        Self { stream, unparsed: Vec::new() }
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).expect("the server keeps the connection, and reads it");
    }

    /// Appends the whole replies that have come.
    pub fn receive(&mut self, replies: &mut Vec<Reply>) {
        let mut buffer = [0; 1024];
        while let Ok(length) = self.stream.read(&mut buffer) {
            self.unparsed.extend(&buffer[..length]);
            if length < buffer.len() {
                break;
            }
        }
        while !self.unparsed.is_empty() {
            let mut raw = Vec::new();
            match Reply::read(&mut self.unparsed.as_slice(), &mut raw) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return,
                reply => replies.push(reply.unwrap()),
            }
            self.unparsed.drain(..raw.len());
        }
    }
}
