//! The limit: one thread that parses RESP and answers constants. It shows what the kernel and the
//! load generator cost, which no real server can avoid.
//!
//! A read is answered with as many bytes as the last write to a key with the same first three
//! bytes held. A message goes to every subscriber, and anything else gets OK. It trusts its input,
//! and serves only this program's own loopback clients.

use std::collections::HashMap;
use std::env;
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result};
use openssl::ssl::{SslContext, SslFiletype, SslMethod};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::net::{self, AddressFamily, SocketType};

use crate::load::number;
use crate::wire::Wire;

pub const FLAG: &str = "--be-the-limit";
/// A value of this size is written from where it lies, and is not kept when it is read.
const LARGE: usize = 32 * 1024;

struct Connection {
    wire: Wire,
    unparsed: Vec<u8>,
    /// The rest of a large value that ends a request.
    skipping: usize,
}

fn flag(name: &str) -> Option<String> {
    env::args().skip_while(|argument| argument != name).nth(1)
}

fn listen(port: &str) -> Result<TcpListener> {
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
    net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, port.parse()?)))?;
    net::listen(&socket, 4096)?;
    Ok(socket.into())
}

pub fn serve() -> Result<()> {
    let mut listeners = Vec::new();
    if let Some((port, file)) = flag("--tls-port").zip(flag("--tls-cert-file")) {
        let mut context = SslContext::builder(SslMethod::tls_server())?;
        context.set_certificate_chain_file(&file)?;
        context.set_private_key_file(&file, SslFiletype::PEM)?;
        listeners.push((listen(&port)?, Some(context.build())));
    }
    listeners.push((listen(&flag("--port").context("no port")?)?, None));
    let poller = epoll::create(CreateFlags::CLOEXEC)?;
    for (id, (listener, _)) in (0..).zip(&listeners) {
        epoll::add(&poller, listener, EventData::new_u64(id), EventFlags::IN)?;
    }
    let mut connections = HashMap::<u64, Connection>::new();
    let (mut input, mut events) = (vec![0; 1 << 18], [MaybeUninit::uninit(); 256]);
    let (mut answers, mut last_id) = (Answers::default(), listeners.len() as u64);
    let mut subscribers = Vec::new();
    loop {
        let (ready, _) = match epoll::wait(&poller, &mut events, None) {
            // SIGSTOP and SIGCONT, around the other servers' turns, interrupt the wait.
            Err(rustix::io::Errno::INTR) => continue,
            result => result?,
        };
        for event in ready {
            let id = { event.data }.u64();
            let Some(connection) = connections.get_mut(&id) else {
                let (listener, context) = &listeners[id as usize];
                let wire = Wire::new(listener.accept()?.0, context.as_ref(), true)?;
                last_id += 1;
                epoll::add(&poller, wire.socket(), EventData::new_u64(last_id), EventFlags::IN)?;
                let mut connection = Connection { wire, unparsed: Vec::new(), skipping: 0 };
                if connection.wire.has_buffered() {
                    answers.serve(&mut connection, &mut input)?;
                }
                connections.insert(last_id, connection);
                continue;
            };
            if answers.serve(connection, &mut input).is_err() {
                connections.remove(&id);
            }
            if std::mem::take(&mut answers.has_subscribed) {
                subscribers.push(id);
            }
        }
        if !answers.messages.is_empty() {
            subscribers.retain(|id| {
                connections
                    .get_mut(id)
                    .is_some_and(|it| it.wire.write_all(&answers.messages).is_ok())
            });
            answers.messages.clear();
        }
    }
}

/// The start of a key, the sizes of what was last written there, and the reply to a read.
type Value = ([u8; 3], (usize, usize), Vec<u8>);

#[derive(Default)]
struct Answers {
    values: Vec<Value>,
    out: Vec<u8>,
    messages: Vec<u8>,
    has_subscribed: bool,
}

impl Answers {
    fn serve(&mut self, connection: &mut Connection, input: &mut [u8]) -> Result<()> {
        let Connection { wire, unparsed, skipping } = connection;
        self.out.clear();
        loop {
            let length = wire.read(input)?;
            anyhow::ensure!(length > 0);
            let skipped = length.min(*skipping);
            *skipping -= skipped;
            if skipped > 0 && *skipping == 0 {
                self.out.extend_from_slice(b"+OK\r\n");
            }
            let mut joined = std::mem::take(unparsed);
            let mut rest = &input[skipped..length];
            if !joined.is_empty() {
                joined.extend_from_slice(rest);
                rest = &joined;
            }
            while let Some(after) = self.answer(rest, wire, skipping) {
                rest = after;
            }
            unparsed.extend_from_slice(rest);
            if !wire.has_buffered() {
                return Ok(wire.write_all(&self.out)?);
            }
        }
    }

    /// Answers the first request, if it is whole, and returns what follows it.
    fn answer<'a>(
        &mut self,
        input: &'a [u8],
        wire: &mut Wire,
        skip: &mut usize,
    ) -> Option<&'a [u8]> {
        let (count, mut rest) = header(input)?;
        let (mut words, mut sizes) = ([&[][..]; 2], [0; 4]);
        for index in 0..count {
            let (size, after) = header(rest)?;
            sizes[index.min(3)] = size;
            if size >= LARGE && index == count - 1 && after.len() < size + 2 {
                self.note(words[1], (1, size));
                *skip = size + 2 - after.len();
                return Some(&[]);
            }
            rest = after.get(size + 2..)?;
            if let Some(word) = words.get_mut(index) {
                *word = &after[..size];
            }
        }
        match words[0] {
            b"GET" | b"HGETALL" | b"MGET" => {
                let reply = &self.values[self.find(words[1]).ok()?].2;
                if words[0] == b"MGET" {
                    self.out.extend_from_slice(format!("*{}\r\n", count - 1).as_bytes());
                } else if reply.len() >= LARGE {
                    wire.write_all(&std::mem::take(&mut self.out)).ok()?;
                    return wire.write_all(reply).ok().map(|()| rest);
                }
                for _ in 1..count {
                    self.out.extend_from_slice(reply);
                }
                return Some(rest);
            }
            b"SET" => self.note(words[1], (1, sizes[2])),
            b"HSET" => self.note(words[1], (count - 2, sizes[2].midpoint(sizes[3]))),
            b"PUBLISH" => self.messages.extend_from_slice(&input[..input.len() - rest.len()]),
            b"SUBSCRIBE" => {
                let channel = words[1].escape_ascii();
                self.out.extend(format!("*3\r\n+subscribe\r\n+{channel}\r\n:1\r\n").bytes());
                self.has_subscribed = true;
                return Some(rest);
            }
            _ => {}
        }
        self.out.extend_from_slice(b"+OK\r\n");
        Some(rest)
    }

    fn find(&self, key: &[u8]) -> Result<usize, usize> {
        self.values.binary_search_by_key(&start_of(key), |(start, ..)| *start)
    }

    /// Remembers that keys like this one hold `count` strings of `size` bytes.
    fn note(&mut self, key: &[u8], (count, size): (usize, usize)) {
        let index = self.find(key).unwrap_or_else(|index| {
            self.values.insert(index, (start_of(key), (0, 0), Vec::new()));
            index
        });
        let (_, sizes, reply) = &mut self.values[index];
        if std::mem::replace(sizes, (count, size)) != (count, size) {
            let array = if count > 1 { format!("*{count}\r\n") } else { String::new() };
            *reply = (array + &format!("${size}\r\n{}\r\n", "x".repeat(size)).repeat(count)).into();
        }
    }
}

fn start_of(key: &[u8]) -> [u8; 3] {
    key.first_chunk().copied().unwrap_or_default()
}

fn header(input: &[u8]) -> Option<(usize, &[u8])> {
    let end = input.iter().position(|&byte| byte == b'\n')?;
    Some((number(&input[1..]), &input[end + 1..]))
}
