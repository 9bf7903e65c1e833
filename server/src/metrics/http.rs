//! One request on a connection, on a thread of its own.
//!
//! Invariant: requests are bounded in size, time and number, and the oldest makes way for a new
//! one, so idle connections cannot keep a probe out.

use super::catalogue;
use crate::host::Server;
use crate::service;
use ostraca_runtime::lock;
use prometheus::{TEXT_FORMAT, TextEncoder};
use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

const MAX_REQUEST: usize = 16 * 1024;
const MAX_HEADERS: usize = 100;
/// Connections that may be waiting for their peer.
const MAX_WAITING: usize = 8;
/// Threads, including those that wait for the shards. Further connections are closed.
const MAX_THREADS: usize = 32;
const PEER_PATIENCE: Duration = Duration::from_secs(10);
const SHARD_PATIENCE: Duration = Duration::from_secs(5);

/// Oldest first. Each is alive for as long as its thread.
static CONNECTIONS: Mutex<VecDeque<Weak<TcpStream>>> = Mutex::new(VecDeque::new());

/// The status line's code and phrase, and the body.
type Response = (&'static str, String);

const OK: &str = "200 OK";
const UNAVAILABLE: &str = "503 Service Unavailable";

/// `is_denied` says that protected mode keeps the peer out.
pub fn serve(server: &Arc<Server>, socket: TcpStream, is_denied: bool) -> io::Result<()> {
    let mut connections = lock(&CONNECTIONS);
    connections.retain(|connection| connection.strong_count() > 0);
    for old in connections.iter().rev().skip(MAX_WAITING - 1).filter_map(Weak::upgrade) {
        _ = old.shutdown(Shutdown::Both);
    }
    if connections.len() < MAX_THREADS {
        let (server, socket) = (Arc::clone(server), Arc::new(socket));
        connections.push_back(Arc::downgrade(&socket));
        let thread = std::thread::Builder::new().name("metrics".into());
        thread.spawn(move || {
            _ = converse(&socket, is_denied, |method, target| route(&server, method, target));
            ostraca_storage::memory::publish();
        })?;
    }
    Ok(())
}

fn converse(
    mut socket: &TcpStream,
    is_denied: bool,
    route: impl FnOnce(&str, &str) -> Response,
) -> io::Result<()> {
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(PEER_PATIENCE))?;
    socket.set_write_timeout(Some(PEER_PATIENCE))?;
    let request = read_request(socket)?;
    let (status, body) = match &request {
        _ if is_denied => ("403 Forbidden", "ostraca is running in protected mode\n".into()),
        Some((method, target)) => route(method, target),
        None => ("400 Bad Request", "expected an HTTP request of at most 16 KiB\n".into()),
    };
    let is_head = request.is_some_and(|(method, _)| method == "HEAD");
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {TEXT_FORMAT}; charset=utf-8\r\nContent-Length: {}\r\n\
        Allow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if is_head { "" } else { &body }
    );
    socket.write_all(response.as_bytes())
}

/// The method and the target, or None if it is malformed, cut short or too long.
fn read_request(mut socket: &TcpStream) -> io::Result<Option<(String, String)>> {
    let (mut buffer, mut length) = ([0; MAX_REQUEST], 0);
    while let read @ 1.. = socket.read(&mut buffer[length..])? {
        length += read;
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let Ok(status) = request.parse(&buffer[..length]) else { break };
        if status.is_complete() {
            return Ok(request.method.map(String::from).zip(request.path.map(String::from)));
        }
    }
    Ok(None)
}

fn route(server: &Arc<Server>, method: &str, target: &str) -> Response {
    let state = server.engine.state();
    let stalled = || (UNAVAILABLE, "the shards do not answer\n".into());
    match target.split_once('?').map_or(target, |(path, _)| path) {
        _ if !matches!(method, "GET" | "HEAD") => ("405 Method Not Allowed", "use GET\n".into()),
        "/metrics" | "/ready" if state.busy.is_some() => {
            (UNAVAILABLE, "a script has run past busy-reply-threshold\n".into())
        }
        "/metrics" => catalogue::collect(server, SHARD_PATIENCE).map_or_else(stalled, |families| {
            (OK, TextEncoder.encode_to_string(&families).expect("each has a name and a metric"))
        }),
        "/ready" if state.loading => (UNAVAILABLE, "loading\n".into()),
        "/ready" if state.is_replica() && !state.role.is_linked => {
            (UNAVAILABLE, "this replica is not in step with its primary\n".into())
        }
        "/ready" if service::workers_answer(&server.engine, SHARD_PATIENCE) => {
            (OK, "ready\n".into())
        }
        "/ready" => stalled(),
        _ => ("404 Not Found", "there are /metrics and /ready\n".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_that_protected_mode_keeps_out_learns_nothing() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        for (is_denied, status) in [(false, "HTTP/1.1 200 "), (true, "HTTP/1.1 403 ")] {
            let mut peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            peer.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
            converse(&listener.accept().unwrap().0, is_denied, |_, _| (OK, "figures".into()))
                .unwrap();
            let response = io::read_to_string(peer).unwrap();
            assert!(response.starts_with(status), "{response}");
            assert_eq!(response.contains("figures"), !is_denied);
        }
    }
}
