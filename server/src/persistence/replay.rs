//! Runs logged commands through the engine, with expiry off.
//!
//! A batch is one round of tasks. Its commands run on their own shards side by side, up to the
//! first that needs several; the rest run in order with every shard on loan.

use super::{Outcome, load};
use crate::commands::{Flag, Registered};
use crate::engine::{Keyspace, Mail, Task, lanes_of};
use crate::server::Server;
use ostraca_order::LaneSet;
use ostraca_protocol::{Args, Limits, Parsed, Protocol, Reply, Span, parse};
use ostraca_text::{parse_i64, quote};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

const BATCH_BYTES: usize = 64 * 1024;
const BATCHES_AHEAD: usize = 4;

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    spans: Vec<Span>,
}

struct Step {
    command: &'static Registered,
    database: u32,
    spans: Range<usize>,
}

pub struct Replay<'s> {
    server: &'s Server,
    /// A command that fails ends the replay. Otherwise it is only reported.
    is_strict: bool,
    database: u32,
    /// The failures of each batch under way. Each channel closes when its batch is done.
    running: VecDeque<Receiver<String>>,
}

impl<'s> Replay<'s> {
    pub fn new(server: &'s Server, is_strict: bool) -> Self {
        Self { server, is_strict, database: 0, running: VecDeque::new() }
    }

    /// `next` appends whole commands and returns how many bytes of its files it has read, or
    /// `None` at the end.
    pub fn run(mut self, mut next: impl FnMut(&mut Vec<u8>) -> Outcome<Option<u64>>) -> Outcome {
        let (mut bytes, mut published) = (Vec::new(), 0);
        while let Some(offset) = next(&mut bytes)? {
            if bytes.len() >= BATCH_BYTES {
                self.submit(std::mem::take(&mut bytes))?;
                self.wait(BATCHES_AHEAD)?;
                load::advance(self.server, offset - std::mem::replace(&mut published, offset));
            }
        }
        self.submit(bytes)?;
        self.wait(0)
    }

    fn submit(&mut self, bytes: Vec<u8>) -> Outcome {
        const LIMITS: Limits = Limits { max_bulk: u32::MAX as usize, authenticated: true };
        let (server, mut batch, mut at) = (self.server, Batch { bytes, spans: Vec::new() }, 0);
        if u32::try_from(batch.bytes.len()).is_err() {
            return Err("the log has a transaction of 4 GiB or more".into());
        }
        let mut local: Vec<Vec<Step>> =
            server.sharding.everything().iter().map(|_| Vec::new()).collect();
        let (mut rest, databases) = (Vec::new(), server.regime.get().config.databases);
        let mut first = 0;
        while let Parsed::Array { end } = parse(&batch.bytes, at, LIMITS, &mut batch.spans)? {
            let (spans, args) =
                (first..batch.spans.len(), Args::new(&batch.bytes, &batch.spans[first..]));
            (at, first) = (end, spans.end);
            if args.len() == 2 && args[0].eq_ignore_ascii_case(b"select") {
                let number =
                    parse_i64(&args[1]).filter(|number| (0..databases as i64).contains(number));
                self.database = number
                    .ok_or_else(|| format!("{} needs `databases` raised", describe(args)))?
                    as u32;
            } else if !args.is_empty() {
                let command = server.commands.resolve(args).ok();
                let command = command.filter(|it| it.is(Flag::Write) || it.is(Flag::MayReplicate));
                let command = command.ok_or_else(|| {
                    format!("the log has {}, which is no write that ostraca knows", describe(args))
                })?;
                let lanes = lanes_of(server, command, args);
                let only_lane = lanes.iter().next().filter(|_| lanes.len() == 1 && rest.is_empty());
                only_lane.map_or(&mut rest, |lane| &mut local[lane]).push(Step {
                    command,
                    database: self.database,
                    spans,
                });
            }
        }
        let (batch, (failures, receiver)) = (Arc::new(batch), channel());
        let lists = local.into_iter().enumerate().map(|(lane, steps)| (LaneSet::of(lane), steps));
        let lists = lists
            .chain([(server.sharding.everything(), rest)])
            .filter(|(_, steps)| !steps.is_empty());
        let tasks = lists.map(|(lanes, steps)| {
            let (batch, failures) = (Arc::clone(&batch), failures.clone());
            Task::new(lanes, move |db| {
                run_steps(db, &batch, &steps, |failure| _ = failures.send(failure))
            })
        });
        server.send(0, Mail::Tasks(tasks.collect()));
        self.running.push_back(receiver);
        Ok(())
    }

    fn wait(&mut self, at_most: usize) -> Outcome {
        for failure in self.running.drain(..self.running.len().saturating_sub(at_most)).flatten() {
            if self.is_strict {
                return Err(failure.into());
            }
            log::error!("{failure}");
        }
        Ok(())
    }
}

fn run_steps(db: &mut Keyspace<'_>, batch: &Batch, steps: &[Step], fail: impl Fn(String)) {
    let mut reply = Reply::new(Protocol::Resp2);
    for Step { command, database, spans } in steps {
        let args = Args::new(&batch.bytes, &batch.spans[spans.clone()]);
        db.replay(&db.server.persistence.replayer, *database, command, args, &mut reply);
        if let [b'-', error @ ..] = reply.bytes() {
            fail(format!("replaying {} failed: {}", describe(args), quote(error.trim_ascii_end())));
        }
        reply.truncate(0);
    }
}

/// A command's name, and what is most likely its key.
fn describe(args: Args<'_>) -> String {
    let mut words = args.iter().map(|word| quote(&word[..word.len().min(200)]));
    let (name, key) = (words.next(), words.next().map(crate::logging::user_data));
    name.into_iter().chain(key).collect::<Vec<_>>().join(" ")
}
