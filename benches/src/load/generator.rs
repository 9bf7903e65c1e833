//! One thread's share of a load.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use openssl::ssl::{SslContext, SslMethod};
use ostraca_test_support::{PATIENCE, encode};
use rustix::event::{Timespec, epoll};

use super::template::Template;
use super::{Load, Protocol, Replies};
use crate::contenders::Contender;
use crate::wire::Wire;

struct Connection {
    wire: Wire,
    replies: Replies,
    /// When its pipeline was sent or, at a fixed rate, was due.
    sent_at: Instant,
}

pub struct Generator<'a> {
    load: &'a Load<'a>,
    protocol: Protocol,
    address: SocketAddr,
    tls: Option<SslContext>,
    poller: OwnedFd,
    templates: Vec<Template>,
    other_percent: u32,
    issued_by_all: &'a AtomicU64,
    issued: u64,
    rng: fastrand::Rng,
    out: Vec<u8>,
    /// The connections that send come first, and the subscribers after them.
    connections: Vec<Connection>,
    senders: usize,
    message_size: u64,
}

impl<'a> Generator<'a> {
    pub fn new(
        load: &'a Load<'a>,
        server: &Contender,
        senders: usize,
        issued_by_all: &'a AtomicU64,
    ) -> Result<Self> {
        let (other_percent, other) = load.other.unwrap_or((0, load.template));
        let texts = match load.sequence {
            Some(sequence) => sequence.templates.iter().map(String::as_str).collect(),
            None => vec![load.template, other],
        };
        let templates = texts.into_iter().map(|text| Template::new(text, server.protocol));
        let mut generator = Generator {
            load,
            protocol: server.protocol,
            address: server.address,
            tls: None,
            poller: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            templates: templates.collect::<Result<_>>()?,
            other_percent,
            issued_by_all,
            issued: 0,
            rng: fastrand::Rng::new(),
            out: Vec::new(),
            connections: Vec::new(),
            senders,
            message_size: 0,
        };
        if load.uses_tls {
            generator.address.set_port(server.tls_port.context("the server has no TLS port")?);
            let mut context = SslContext::builder(SslMethod::tls_client())?;
            // Servers differ in which cipher they would choose.
            context.set_ciphersuites("TLS_AES_256_GCM_SHA384")?;
            generator.tls = Some(context.build());
        }
        for index in 0..senders + load.subscribers {
            let (wire, mut replies) = (generator.connect(index)?, Replies::default());
            replies.allows_oom = load.allows_oom;
            replies.allows_misses = load.allows_misses;
            generator.connections.push(Connection { wire, replies, sent_at: Instant::now() });
            if index % 256 == 255 {
                // A server's queue of new connections may hold only 511.
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        if load.subscribers > 0 {
            generator.subscribe()?;
        }
        Ok(generator)
    }

    fn connect(&self, index: usize) -> Result<Wire> {
        let socket = TcpStream::connect(self.address)?;
        if self.tls.is_some() {
            // A read then waits for the rest of a record.
            socket.set_read_timeout(Some(PATIENCE))?;
        }
        let wire = Wire::new(socket, self.tls.as_ref(), false)?;
        let data = epoll::EventData::new_u64(index as u64);
        epoll::add(&self.poller, wire.socket(), data, epoll::EventFlags::IN)?;
        Ok(wire)
    }

    fn subscribe(&mut self) -> Result<()> {
        let channel = self.load.template.split(' ').nth(1).context("nothing is published")?;
        for subscriber in &self.connections[self.senders..] {
            let mut client =
                ostraca_test_support::Client::over(subscriber.wire.socket().try_clone()?);
            client.check(["SUBSCRIBE", channel], &format!("[subscribe {channel} 1]"));
        }
        // A delivered message has as many bytes as its request: "message" and "PUBLISH" both have 7.
        self.templates[0].append_to(&mut self.out, || 0);
        self.message_size = self.out.len() as u64;
        ensure!(self.out[4..].starts_with(&encode("PUBLISH")[4..]), "nothing is published");
        Ok(())
    }

    /// Returns the number of operations, and the latencies. The connections stay open, so that
    /// closing them is not timed.
    pub fn run(&mut self, end: Instant) -> Result<(u64, Histogram<u64>)> {
        let mut latencies = Histogram::new_with_max(PATIENCE.as_nanos() as u64, 3)?;
        let (mut input, mut events) = (vec![0; 1 << 18], [MaybeUninit::uninit(); 256]);
        let (mut idle, mut delivered) = ((0..self.senders).collect::<VecDeque<_>>(), 0);
        let interval = self.load.rate.map(|rate| Duration::from_secs(1) / rate);
        let mut next_due = Instant::now();
        if interval.is_none() {
            for index in std::mem::take(&mut idle) {
                if !self.send(index, Instant::now())? {
                    idle.push_back(index);
                }
            }
        }
        let patience = Timespec::try_from(PATIENCE)?;
        loop {
            while let Some(interval) = interval
                && next_due < end.min(Instant::now())
                && let Some(index) = idle.pop_front()
            {
                self.send(index, next_due)?;
                next_due += interval;
            }
            let awaits_time = interval.is_some() && next_due < end && !idle.is_empty();
            let messages = self.issued * self.message_size * self.load.subscribers as u64;
            if idle.len() == self.senders && delivered >= messages && !awaits_time {
                return Ok((self.issued, latencies));
            }
            // A timer would wake this thread late, and that would count as the server's latency.
            let timeout = if awaits_time { Timespec::default() } else { patience };
            let (ready, _) = match epoll::wait(&self.poller, &mut events, Some(&timeout)) {
                // SIGCHLD, from a server that we paused, can interrupt the wait.
                Err(rustix::io::Errno::INTR) => continue,
                result => result?,
            };
            ensure!(!ready.is_empty() || awaits_time, "the server stopped answering");
            for event in ready {
                let index = { event.data }.u64() as usize;
                if index >= self.senders {
                    delivered += self.read(index, &mut input)? as u64;
                } else if self.take_replies(index, &mut input)? {
                    let now = Instant::now();
                    let latency = now - self.connections[index].sent_at;
                    latencies.saturating_record(latency.as_nanos() as u64);
                    let goes_on = interval.is_none() && (self.load.passes.is_some() || now < end);
                    if goes_on && self.load.reconnects {
                        self.connections[index].wire = self.connect(index)?;
                    }
                    if !(goes_on && self.send(index, now)?) {
                        idle.push_back(index);
                    }
                }
            }
        }
    }

    pub fn misses(&self) -> u64 {
        self.connections.iter().map(|connection| connection.replies.misses).sum()
    }

    fn read(&mut self, index: usize, input: &mut [u8]) -> Result<usize> {
        let length = self.connections[index].wire.read(input)?;
        ensure!(length > 0, "the server closed a connection");
        Ok(length)
    }

    /// Returns whether the connection now has all of its replies.
    fn take_replies(&mut self, index: usize, input: &mut [u8]) -> Result<bool> {
        loop {
            let length = self.read(index, input)?;
            let Connection { wire, replies, .. } = &mut self.connections[index];
            replies.take(&input[..length], self.protocol)?;
            if replies.are_complete() || !wire.has_buffered() {
                return Ok(replies.are_complete());
            }
        }
    }

    /// Sends the next pipeline. False if the passes are used up.
    fn send(&mut self, index: usize, now: Instant) -> Result<bool> {
        let Load { keys, pipeline, passes, sequence, .. } = self.load;
        let key_count = keys.len() as u64;
        let mut places = 0..*pipeline;
        if passes.is_some() || sequence.is_some() {
            let first = self.issued_by_all.fetch_add(*pipeline, Ordering::Relaxed);
            places = first..(first + pipeline).min(passes.map_or(u64::MAX, |it| it * key_count));
        }
        let connection = &mut self.connections[index];
        self.out.clear();
        for place in places {
            let step = sequence.map(|sequence| sequence.steps[(place % key_count) as usize]);
            let template = &self.templates[match step {
                Some((template, _)) => template as usize,
                None => usize::from(self.rng.u32(..100) < self.other_percent),
            }];
            template.append_to(&mut self.out, || match (step, passes) {
                (Some((_, key)), _) => key,
                (None, Some(_)) => keys.start + (place % key_count) as u32,
                (None, None) => self.rng.u32(keys.clone()),
            });
            connection.replies.expect(template.replies);
            self.issued += 1;
        }
        connection.sent_at = now;
        connection.wire.write_all(&self.out)?;
        Ok(!self.out.is_empty())
    }
}
