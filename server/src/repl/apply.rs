//! Applies a primary's stream, on all shards side by side.
//!
//! Invariant: what has arrived becomes one round, which never ends inside a transaction. A reader
//! has a ticket before that round or after it, so it sees the primary's data as of some offset.
//! The same round advances the offset, and passes the bytes on unchanged.

use super::link::Link;
use super::stock_filter::UNLIMITED;
use crate::durability::Outcome;
use crate::repl::{Replication, at_commit};
use ostraca_commands::{Flag, Registered};
use ostraca_config::PropagationErrors;
use ostraca_engine::{Context, Mail, ReplayBatch, Task, describe};
use ostraca_order::ShardSet;
use ostraca_protocol::{Args, Parsed, Progress, Span, parse};
use ostraca_text::parse_i64;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

const READ_BYTES: usize = 128 * 1024;
const ROUNDS_AHEAD: usize = 8;
/// Offsets within a round have 32 bits.
const MAX_TRANSACTION: usize = u32::MAX as usize - READ_BYTES;
const ACK_PERIOD: Duration = Duration::from_secs(1);
/// How often to look whether CLIENT PAUSE has ended.
const PAUSE_PERIOD: Duration = Duration::from_millis(10);

/// How far the input has been parsed.
#[derive(Clone, Copy, Default)]
struct Cursor {
    at: usize,
    commands: usize,
    database: u32,
}

pub struct Applier<'s> {
    link: Link<'s>,
    /// Its first `filled` bytes have arrived, and are in no round yet.
    input: Vec<u8>,
    filled: usize,
    spans: Vec<Span>,
    /// Each with its database. None is a command that cannot be applied.
    commands: Vec<(Option<&'static Registered>, u32, Range<usize>)>,
    parsed: Cursor,
    /// Where the last command outside a transaction ends.
    whole: Cursor,
    is_in_transaction: bool,
    /// Spares a long command being parsed again after every read.
    progress: Option<Progress>,
    /// Each closes when its round commits.
    running: VecDeque<Receiver<()>>,
    owes_ack: bool,
    acknowledged_at: Instant,
    /// An offset, and the position in the log that must be durable for it to be.
    awaited: Option<(u64, u64)>,
    durable: Option<u64>,
}

impl<'s> Applier<'s> {
    pub fn new(link: Link<'s>, database: u32) -> Self {
        let start = Cursor { database, ..Cursor::default() };
        Self {
            link,
            input: Vec::new(),
            filled: 0,
            spans: Vec::new(),
            commands: Vec::new(),
            parsed: start,
            whole: start,
            is_in_transaction: false,
            progress: None,
            running: VecDeque::new(),
            owes_ack: true,
            acknowledged_at: Instant::now(),
            awaited: None,
            durable: None,
        }
    }

    pub fn run(mut self) -> Outcome<Infallible> {
        loop {
            self.acknowledge()?;
            if self.filled > MAX_TRANSACTION {
                return Err("the primary sent a transaction of 4 GiB".into());
            }
            let room = self.filled..self.filled + READ_BYTES;
            self.input.resize(self.input.len().max(room.end), 0);
            self.filled += self.link.read(&mut self.input[room])?;
            let mut state = self.link.replication.engine.state();
            while state.active_pause().is_some() {
                std::thread::sleep(PAUSE_PERIOD);
                self.acknowledge()?;
                state = self.link.replication.engine.state();
            }
            if state.loading {
                return Err("the data is being loaded again".into());
            }
            self.parse(state.config.databases)?;
            if self.whole.at > 0 {
                self.submit();
                self.wait(ROUNDS_AHEAD);
            }
        }
    }

    fn parse(&mut self, databases: usize) -> Outcome {
        let input = &self.input[..self.filled];
        if let Some(progress) = &mut self.progress
            && progress.request_length(&input[self.parsed.at..], UNLIMITED)?.is_none()
        {
            return Ok(());
        }
        self.progress = None;
        loop {
            let first = self.spans.len();
            self.parsed.at = match parse(input, self.parsed.at, UNLIMITED, &mut self.spans)? {
                Parsed::Array { end } => end,
                Parsed::Inline { end, words } if words.is_empty() => end,
                Parsed::Inline { .. } => return Err("the primary sent an inline command".into()),
                Parsed::Incomplete => {
                    self.progress = Some(Progress::default());
                    return Ok(());
                }
            };
            let (spans, args) = (first..self.spans.len(), Args::new(input, &self.spans[first..]));
            if !args.is_empty() {
                let command = self.link.replication.engine.commands.resolve(args).ok();
                let says = |name: &str| args[0].eq_ignore_ascii_case(name.as_bytes());
                // Redis 6 also passes on changes to its cache of scripts.
                let write = command
                    .filter(|it| it.is(Flag::Write) || it.is(Flag::MayReplicate) || says("script"));
                if write.is_some() {
                    self.commands.push((write, self.parsed.database, spans));
                } else if says("multi") || says("exec") {
                    self.is_in_transaction = says("multi");
                } else if says("select") {
                    let number = args.get(1).and_then(parse_i64);
                    let number = number.filter(|number| (0..databases as i64).contains(number));
                    let problem = || format!("{} needs `databases` raised", describe(args));
                    self.parsed.database = number.ok_or_else(problem)? as u32;
                } else if says("replconf") {
                    self.owes_ack = true;
                } else if !says("ping") && !says("exists") {
                    self.commands.push((None, self.parsed.database, spans));
                }
            }
            if !self.is_in_transaction {
                self.whole = Cursor { commands: self.commands.len(), ..self.parsed };
            }
        }
    }

    /// Submits what is whole. The rest is parsed again, from the start of the buffer.
    fn submit(&mut self) {
        let Link { replication, term, .. } = self.link;
        let Cursor { at: length, commands, database } = self.whole;
        let spans = Vec::with_capacity(self.spans.len());
        let spans = std::mem::replace(&mut self.spans, spans);
        let mut recording =
            ReplayBatch::new(&replication.engine, self.input[..length].into(), spans);
        for (command, database, spans) in self.commands.drain(..).take(commands) {
            match command {
                Some(command) => recording.add(&replication.engine, command, database, spans),
                None => {
                    let name = describe(recording.args(&spans));
                    note_failure(replication, format!("{name} is no write that ostraca knows"));
                }
            }
        }
        self.link.client.activity.commands.add(commands as u64);
        self.input.copy_within(length..self.filled, 0);
        self.filled -= length;
        if self.input.len() > 8 * (self.filled + READ_BYTES) {
            self.input.truncate(self.filled);
            self.input.shrink_to_fit();
        }
        self.whole = Cursor { database, ..Cursor::default() };
        (self.parsed, self.is_in_transaction, self.progress) = (self.whole, false, None);

        let recording = Arc::new(recording);
        let is_current = move |db: &Context<'_>| db.state().role.term == term;
        let shared = replication.share();
        let fail = move |_: &Context<'_>, failure| note_failure(&shared, failure);
        let mut tasks = recording.tasks(&replication.engine, &self.link.client, is_current, fail);
        let (committed, receiver) = channel();
        tasks.push(Task::new(ShardSet::of(0), move |db| {
            if is_current(db) {
                at_commit(db, move |primary, stream| {
                    primary.append(recording.bytes(), stream);
                    primary.backlog.database = database;
                    primary.counts.bytes_in += length as u64;
                    drop(committed);
                });
            }
        }));
        replication.engine.mail.send(0, Mail::Tasks(tasks));
        self.running.push_back(receiver);
    }

    fn wait(&mut self, at_most: usize) {
        let excess = self.running.len().saturating_sub(at_most);
        self.running.drain(..excess).for_each(|round| _ = round.recv());
    }

    /// Tells the primary how much has committed, and how much of that is in a synced log.
    fn acknowledge(&mut self) -> Outcome {
        let replication = self.link.replication;
        if self.owes_ack {
            self.wait(0);
        }
        let mut is_due = self.owes_ack || self.acknowledged_at.elapsed() >= ACK_PERIOD;
        if !is_due && self.awaited.is_none() {
            return Ok(());
        }
        let aof = replication.durability.aof();
        let offset = replication.primary().backlog.offset;
        if let Some((offset, _)) = self.awaited.take_if(|(_, position)| aof.is_durable(*position)) {
            (self.durable, is_due) = (Some(offset), true);
        }
        if self.awaited.is_none() && self.durable != Some(offset) {
            self.awaited = aof.position().map(|position| (offset, position));
        }
        drop(aof);
        if is_due {
            (self.owes_ack, self.acknowledged_at) = (false, Instant::now());
            let (offset, durable) = (offset.to_string(), self.durable.map(|it| it.to_string()));
            let mut words = vec![b"REPLCONF", &b"ACK"[..], offset.as_bytes()];
            words.extend(durable.iter().flat_map(|durable| [b"FACK", durable.as_bytes()]));
            self.link.send(&words)?;
        }
        Ok(())
    }
}

fn note_failure(replication: &Replication, failure: String) {
    log::error!("This replica now differs from its primary: {failure}");
    if replication.engine.state().config.propagation_error_behavior != PropagationErrors::Ignore {
        log::error!("Stopping, as propagation-error-behavior asks");
        std::process::exit(1);
    }
    let mut primary = replication.primary();
    primary.counts.failed_commands += 1;
    primary.link.last_failed_command = Some(failure);
}
