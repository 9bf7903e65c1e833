//! A real server on simulated threads, and the sockets that reach it.

use crate::host::Server;
use crate::net::{Listeners, Stream};
use crate::users::load_users;
use crate::{assembly, scripts, tier};
use mio::net::UnixStream;
use ostraca_acl::Users;
use ostraca_commands::Registry;
use ostraca_config::Config;
use ostraca_keyspace::RuntimeState;
use ostraca_keyspace::client::{Peer, Session};
use ostraca_test_support::Reply;
use std::ffi::OsString;
use std::io::{ErrorKind, Read, Write};
use std::sync::{Arc, LazyLock};

/// These would let the real clock, or the order of a hash table, into a run.
const REPEATABLE: &str = "--slowlog-log-slower-than -1 --busy-reply-threshold 3600000 \
    --latency-tracking no --rdbcompression no";

/// `low` may touch only some of the keys.
static USERS: LazyLock<Users> = LazyLock::new(|| {
    let mut users = load_users(assembly::table().catalogue(), &Config::default(), &[]).unwrap();
    for (name, rules) in [("low", "on nopass ~?0 &* +@all"), ("high", "on nopass ~* &* +@all")] {
        let rules: Vec<Vec<u8>> = rules.split(' ').map(Vec::from).collect();
        users.define(name.as_bytes(), &rules).unwrap();
    }
    users
});

/// Starts the workers. A scheduler must exist.
pub fn start(flags: &str) -> Arc<Server> {
    let server = start_unrecorded(flags);
    server.engine.trace_with(super::history::Recorder);
    server
}

/// Like [`start`], for a server whose rounds are no part of the history.
pub fn start_unrecorded(flags: &str) -> Arc<Server> {
    let flags: Vec<OsString> =
        REPEATABLE.split(' ').chain(flags.split(' ')).map(Into::into).collect();
    let config = ostraca_config::load_command_line(&flags).unwrap().config;
    scripts::forget_shortcuts();
    let commands = Registry::new(assembly::table(), &[]).unwrap();
    let (server, polls) = assembly::assemble(
        RuntimeState::new(config, USERS.clone()),
        None,
        commands,
        Listeners::none().unwrap(),
    )
    .unwrap();
    tier::start(&server.engine).unwrap();
    assembly::start_workers(&server, polls).unwrap();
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
        server.acceptor.adopt(Stream::Unix(theirs), Peer::default(), Session::default());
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
