//! Runs writes that were decided elsewhere: by a log, or by a primary.
//!
//! Invariant: a recording is one round of tasks. Its commands run on their own shards side by side,
//! up to the first that needs several; the rest run in order with every shard on loan.

use super::{Keyspace, Located};
use crate::client::{Caller, CallerFlags, Client};
use crate::commands::Registered;
use crate::engine::lookahead;
use crate::engine::{Task, lanes_of};
use crate::server::Server;
use ostraca_order::LaneSet;
use ostraca_protocol::{Args, Protocol, Reply, Span};
use ostraca_text::quote;
use std::ops::Range;
use std::sync::Arc;

/// So many keys are prefetched together.
const WINDOW: usize = 32;

struct Step {
    command: &'static Registered,
    database: u32,
    spans: Range<usize>,
}

pub struct Recording {
    bytes: Vec<u8>,
    spans: Vec<Span>,
    /// The steps of each lane, and last the rest.
    lists: Vec<Vec<Step>>,
}

impl Recording {
    pub fn new(server: &Server, bytes: Vec<u8>, spans: Vec<Span>) -> Self {
        let lists = (0..=server.sharding.everything().len()).map(|_| Vec::new()).collect();
        Self { bytes, spans, lists }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn args(&self, spans: &Range<usize>) -> Args<'_> {
        Args::new(&self.bytes, &self.spans[spans.clone()])
    }

    #[inline]
    pub fn add(
        &mut self,
        server: &Server,
        command: &'static Registered,
        database: u32,
        spans: Range<usize>,
    ) {
        let (args, rest) = (self.args(&spans), self.lists.len() - 1);
        let list = if !self.lists[rest].is_empty() {
            rest
        } else if command.has_one_leading_key {
            server.sharding.lane(&args[1])
        } else {
            let lanes = lanes_of(server, command, args);
            lanes.iter().next().filter(|_| lanes.len() == 1).unwrap_or(rest)
        };
        self.lists[list].push(Step { command, database, spans });
    }

    /// The tasks that run it as `source`, if it `is_wanted` at their place. They must be sent together.
    pub fn tasks(
        self: &Arc<Self>,
        server: &Server,
        source: &Arc<Client>,
        is_wanted: impl Fn(&Keyspace<'_>) -> bool + Copy + Send + 'static,
        fail: impl Fn(&Keyspace<'_>, String) + Clone + Send + 'static,
    ) -> Vec<Task> {
        let everything = server.sharding.everything();
        let lanes = everything.iter().map(LaneSet::of).chain([everything]).enumerate();
        let task = |(list, lanes): (usize, LaneSet)| {
            let (recording, source, fail) = (Arc::clone(self), Arc::clone(source), fail.clone());
            Task::new(lanes, move |db| {
                if is_wanted(db) {
                    let mut view =
                        Keyspace::new(db.server, db.stats, db.bench, db.effects, db.shards, db.now);
                    view.place = db.place;
                    view.play(&recording, &recording.lists[list], &source, fail);
                }
            })
        };
        lanes.filter(|(list, _)| !self.lists[*list].is_empty()).map(task).collect()
    }
}

impl<'a> Keyspace<'a> {
    fn play(
        &mut self,
        recording: &'a Recording,
        steps: &[Step],
        source: &'a Arc<Client>,
        fail: impl Fn(&Keyspace<'_>, String),
    ) {
        let mut reply = Reply::new(Protocol::Resp2);
        for window in steps.chunks(WINDOW) {
            let keys = self.prefetch(recording, window);
            for (Step { command, database, spans }, key) in window.iter().zip(keys) {
                let args = recording.args(spans);
                let caller =
                    Caller { db: *database, flags: CallerFlags::REPLAY, ..Caller::default() };
                self.begin_step(self.place, Some(source), caller);
                self.prime(args.get(1).filter(|_| command.has_one_leading_key), key);
                if self.regime().derived.is_watched {
                    self.call(command, args, &mut reply);
                } else {
                    self.invoke(command, args, &mut reply);
                    self.stats.commands[command.id].calls.add((!self.regime().loading).into());
                }
                if let [b'-', error @ ..] = reply.bytes() {
                    let error = quote(error.trim_ascii_end());
                    fail(self, format!("replaying {} failed: {error}", describe(args)));
                }
                reply.truncate(0);
            }
        }
    }

    fn prefetch(&self, recording: &Recording, window: &[Step]) -> [Located; WINDOW] {
        let mut all = [Located::default(); WINDOW];
        let keys = &mut all[..window.len()];
        for (step, located) in window.iter().zip(&mut *keys) {
            if step.command.has_one_leading_key {
                let name = recording.args(&step.spans).at(1);
                *located = match self.shards.len() {
                    1 => Located::of(name, 0, step.database),
                    _ => Located { database: step.database, ..self.locate_anew(name) },
                };
            }
        }
        lookahead::fetch_buckets(keys, self.shards);
        lookahead::fetch_entries(keys, self.shards);
        all
    }
}

/// A command's name, and what is most likely its key.
pub fn describe(args: Args<'_>) -> String {
    let mut words = args.iter().map(|word| quote(&word[..word.len().min(200)]));
    let (name, key) = (words.next(), words.next().map(crate::logging::user_data));
    name.into_iter().chain(key).collect::<Vec<_>>().join(" ")
}
