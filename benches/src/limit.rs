//! The limit: one thread that parses RESP and answers a constant. It shows what the kernel and the
//! load generator cost, which no real server can avoid.
//!
//! GET is answered with as many bytes as the last SET held, and anything else with OK. It trusts
//! its input, and serves only this program's own loopback clients.

use std::collections::HashMap;
use std::env;
use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use anyhow::{Context, Result};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::load::number;

pub const FLAG: &str = "--be-the-limit";
const LISTENER: u64 = 0;

pub fn serve() -> Result<()> {
    let port = env::args().skip_while(|argument| argument != "--port").nth(1).context("no port")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.parse()?))?;
    let poller = epoll::create(CreateFlags::CLOEXEC)?;
    epoll::add(&poller, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
    let mut connections = HashMap::<u64, (TcpStream, Vec<u8>)>::new();
    let (mut input, mut events) = (vec![0; 1 << 16], [MaybeUninit::uninit(); 256]);
    let (mut answers, mut last_id) = (Answers::default(), LISTENER);
    loop {
        let (ready, _) = match epoll::wait(&poller, &mut events, None) {
            // SIGSTOP and SIGCONT, around the other servers' turns, interrupt the wait.
            Err(rustix::io::Errno::INTR) => continue,
            result => result?,
        };
        for event in ready {
            let id = { event.data }.u64();
            let Some((socket, unparsed)) = connections.get_mut(&id) else {
                let (socket, _) = listener.accept()?;
                socket.set_nodelay(true)?;
                last_id += 1;
                epoll::add(&poller, &socket, EventData::new_u64(last_id), EventFlags::IN)?;
                connections.insert(last_id, (socket, Vec::new()));
                continue;
            };
            let length = socket.read(&mut input).unwrap_or(0);
            unparsed.extend_from_slice(&input[..length]);
            answers.out.clear();
            let mut rest = &unparsed[..];
            while let Some(after) = answers.answer(rest) {
                rest = after;
            }
            unparsed.drain(..unparsed.len() - rest.len());
            if length == 0 || socket.write_all(&answers.out).is_err() {
                connections.remove(&id);
            }
        }
    }
}

#[derive(Default)]
struct Answers {
    value_size: usize,
    value_reply: Vec<u8>,
    out: Vec<u8>,
}

impl Answers {
    /// Answers the first request, if it is whole, and returns what follows it.
    fn answer<'a>(&mut self, input: &'a [u8]) -> Option<&'a [u8]> {
        let (count, mut rest) = header(input)?;
        let mut size = 0;
        for _ in 0..count {
            (size, rest) = header(rest)?;
            rest = rest.get(size + 2..)?;
        }
        if count == 3 && size != self.value_size {
            self.value_size = size;
            self.value_reply = format!("${size}\r\n{}\r\n", "x".repeat(size)).into();
        }
        self.out.extend_from_slice(if count == 2 { &self.value_reply } else { b"+OK\r\n" });
        Some(rest)
    }
}

fn header(input: &[u8]) -> Option<(usize, &[u8])> {
    let end = input.iter().position(|&byte| byte == b'\n')?;
    Some((number(&input[1..]), &input[end + 1..]))
}
