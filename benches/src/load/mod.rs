//! A load generator lean enough to saturate a server from one core.
//!
//! Invariant: each connection has one pipeline in flight, which costs one write and, usually, one
//! read. An operation counts only once its replies have arrived.

mod replies;
mod template;
pub mod waves;

use std::io::{Read, Write};
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use ostraca_test_support::{PATIENCE, encode};
use rustix::event::{Timespec, epoll};

use crate::contenders::Contender;
pub use replies::{Replies, number};
use template::Template;

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Resp,
    Memcached,
}

#[derive(PartialEq)]
pub struct Load<'a> {
    /// What most operations send.
    template: &'a str,
    /// What this percentage of them sends instead.
    other: Option<(u32, &'a str)>,
    keys: Range<u32>,
    /// Go through the keys in order this many times, instead of picking them at random for a time.
    passes: Option<u64>,
    connections: usize,
    pipeline: u64,
    subscribers: usize,
    allows_oom: bool,
}

/// What a load achieved. Latencies are in nanoseconds.
pub struct Outcome {
    pub operations: u64,
    pub seconds: f64,
    pub p50_p99_p999: [f64; 3],
}

impl<'a> Load<'a> {
    /// Random keys below `keys`, from 50 connections with pipelines of 16.
    pub const fn random(template: &'a str, keys: u32) -> Self {
        Load {
            template,
            other: None,
            keys: 0..keys,
            passes: None,
            connections: 50,
            pipeline: 16,
            subscribers: 0,
            allows_oom: false,
        }
    }

    /// Each key once, as fast as possible.
    pub const fn fill(template: &'a str, keys: Range<u32>) -> Self {
        Load { keys, ..Load::random(template, 0).passes(1).shape(2, 1024) }
    }

    pub const fn shape(self, connections: usize, pipeline: u64) -> Self {
        Load { connections, pipeline, ..self }
    }

    pub const fn passes(self, passes: u64) -> Self {
        Load { passes: Some(passes), ..self }
    }

    pub const fn mixed_with(self, percent: u32, template: &'a str) -> Self {
        Load { other: Some((percent, template)), ..self }
    }

    /// For a template `PUBLISH channel @size`: listeners, who must each receive every message.
    pub const fn subscribers(self, subscribers: usize) -> Self {
        Load { subscribers, ..self }
    }

    /// Counts an OOM error as a reply. The caller must check how many there were.
    pub const fn allowing_oom(self) -> Self {
        Load { allows_oom: true, ..self }
    }

    /// Runs a load that has a set number of passes.
    pub fn complete(&self, server: &Contender) -> Result<Outcome> {
        self.run(server, Duration::ZERO, 1)
    }

    pub fn run(&self, server: &Contender, length: Duration, threads: usize) -> Result<Outcome> {
        let threads = if self.subscribers > 0 { 1 } else { threads.min(self.connections) };
        let issued = AtomicU64::new(0);
        let generators = (0..threads).map(|index| {
            Generator::new(self, server, (self.connections + index) / threads, &issued)
        });
        let generators = generators.collect::<Result<Vec<_>>>()?;
        let start = Instant::now();
        let (mut operations, mut latencies) = (0, Histogram::<u64>::new(3)?);
        thread::scope(|scope| {
            let running: Vec<_> = generators
                .into_iter()
                .map(|one| scope.spawn(move || one.run(start + length)))
                .collect();
            running.into_iter().try_for_each(|thread| {
                let (done, histogram) = thread.join().expect("the generator panicked")?;
                operations += done;
                anyhow::Ok(latencies.add(histogram)?)
            })
        })
        .with_context(|| format!("{} under {:.60}", server.name, self.template))?;
        let seconds = start.elapsed().as_secs_f64();
        let p50_p99_p999 =
            [0.5, 0.99, 0.999].map(|quantile| latencies.value_at_quantile(quantile) as f64);
        Ok(Outcome { operations, seconds, p50_p99_p999 })
    }
}

struct Connection {
    socket: TcpStream,
    replies: Replies,
    sent_at: Instant,
}

/// One thread's share of a load.
struct Generator<'a> {
    load: &'a Load<'a>,
    protocol: Protocol,
    templates: [Template; 2],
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
    fn new(
        load: &'a Load<'a>,
        server: &Contender,
        senders: usize,
        issued_by_all: &'a AtomicU64,
    ) -> Result<Self> {
        let connect = |_| {
            let socket = TcpStream::connect(server.address)?;
            socket.set_nodelay(true)?;
            let mut replies = Replies::default();
            replies.allows_oom = load.allows_oom;
            Ok(Connection { socket, replies, sent_at: Instant::now() })
        };
        let (other_percent, other) = load.other.unwrap_or((0, load.template));
        let mut generator = Generator {
            load,
            protocol: server.protocol,
            templates: [
                Template::new(load.template, server.protocol)?,
                Template::new(other, server.protocol)?,
            ],
            other_percent,
            issued_by_all,
            issued: 0,
            rng: fastrand::Rng::new(),
            out: Vec::new(),
            connections: (0..senders + load.subscribers).map(connect).collect::<Result<_>>()?,
            senders,
            message_size: 0,
        };
        if load.subscribers > 0 {
            generator.subscribe()?;
        }
        Ok(generator)
    }

    fn subscribe(&mut self) -> Result<()> {
        let channel = self.load.template.split(' ').nth(1).context("nothing is published")?;
        for subscriber in &self.connections[self.senders..] {
            let mut client = ostraca_test_support::Client::over(subscriber.socket.try_clone()?);
            client.check(["SUBSCRIBE", channel], &format!("[subscribe {channel} 1]"));
        }
        // A delivered message has as many bytes as its request: "message" and "PUBLISH" both have 7.
        self.templates[0].append_to(&mut self.out, || 0);
        self.message_size = self.out.len() as u64;
        ensure!(self.out[4..].starts_with(&encode("PUBLISH")[4..]), "nothing is published");
        Ok(())
    }

    fn run(mut self, end: Instant) -> Result<(u64, Histogram<u64>)> {
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for (index, connection) in self.connections.iter().enumerate() {
            epoll::add(
                &poller,
                &connection.socket,
                epoll::EventData::new_u64(index as u64),
                epoll::EventFlags::IN,
            )?;
        }
        let mut latencies = Histogram::new_with_max(PATIENCE.as_nanos() as u64, 3)?;
        let (mut input, mut events) = (vec![0; 1 << 16], [MaybeUninit::uninit(); 256]);
        let (mut in_flight, mut delivered) = (0, 0);
        for index in 0..self.senders {
            in_flight += usize::from(self.send(index, Instant::now())?);
        }
        let patience = Timespec::try_from(PATIENCE)?;
        while in_flight > 0
            || delivered < self.issued * self.message_size * self.load.subscribers as u64
        {
            let (ready, _) = match epoll::wait(&poller, &mut events, Some(&patience)) {
                // SIGCHLD, from a server that we paused, can interrupt the wait.
                Err(rustix::io::Errno::INTR) => continue,
                result => result?,
            };
            ensure!(!ready.is_empty(), "the server stopped answering");
            for event in ready {
                let index = { event.data }.u64() as usize;
                let connection = &mut self.connections[index];
                let length = connection.socket.read(&mut input)?;
                ensure!(length > 0, "the server closed a connection");
                if index >= self.senders {
                    delivered += length as u64;
                    continue;
                }
                connection.replies.take(&input[..length], self.protocol)?;
                if connection.replies.are_complete() {
                    let now = Instant::now();
                    latencies.saturating_record((now - connection.sent_at).as_nanos() as u64);
                    let goes_on = self.load.passes.is_some() || now < end;
                    in_flight -= usize::from(!(goes_on && self.send(index, now)?));
                }
            }
        }
        Ok((self.issued, latencies))
    }

    /// Sends the next pipeline. False if the passes are used up.
    fn send(&mut self, index: usize, now: Instant) -> Result<bool> {
        let Load { keys, pipeline, passes, .. } = self.load;
        let key_count = keys.len() as u64;
        let places = passes.map_or(0..*pipeline, |passes| {
            let first = self.issued_by_all.fetch_add(*pipeline, Ordering::Relaxed);
            first..(first + pipeline).min(passes * key_count)
        });
        let connection = &mut self.connections[index];
        self.out.clear();
        for place in places {
            let template = &self.templates[usize::from(self.rng.u32(..100) < self.other_percent)];
            template.append_to(&mut self.out, || match passes {
                Some(_) => keys.start + (place % key_count) as u32,
                None => self.rng.u32(keys.clone()),
            });
            connection.replies.expect(template.replies);
            self.issued += 1;
        }
        connection.sent_at = now;
        connection.socket.write_all(&self.out)?;
        Ok(!self.out.is_empty())
    }
}
