//! MULTI, EXEC and WATCH.
//!
//! Invariant: queued commands stay with their connection until EXEC, which is one step over the
//! shards of all their keys and of all watched keys. So nothing comes between the check of the
//! watches and the last command.

use super::Keyspace;
use super::plan::{Plan, Step, Task, Work};
use super::routing::{Request, lanes_of};
use crate::access;
use crate::commands::{Flag, Reach, Registered, Verb};
use crate::server::Server;
use ostraca_acl::Context;
use ostraca_order::LaneSet;
use ostraca_protocol::{ArgBuffer, Args, Reply};
use std::collections::BTreeSet;
use std::ops::Range;

/// The most memory that an ended transaction keeps for the next.
const KEPT_BYTES: usize = 16 * 1024;

type Watched = BTreeSet<(u32, Box<[u8]>)>;

/// A connection's side of transactions.
#[derive(Default)]
pub struct Transaction {
    is_open: bool,
    /// A command was refused, so EXEC will be.
    is_doomed: bool,
    words: ArgBuffer,
    commands: Vec<(&'static Registered, Range<usize>)>,
    watched: Watched,
}

/// A transaction in a plan.
pub(super) struct Exec {
    /// In [`Plan::queued`].
    pub commands: Range<usize>,
    watched: Watched,
}

impl Transaction {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn is_doomed(&self) -> bool {
        self.is_doomed
    }

    pub fn len(&self) -> usize {
        self.commands.len()
    }

    pub fn size(&self) -> usize {
        self.words.size()
    }

    pub fn watched_keys(&self) -> usize {
        self.watched.len()
    }

    pub fn open(&mut self) {
        self.is_open = true;
    }

    pub fn doom(&mut self) {
        self.is_doomed = self.is_open;
    }

    pub fn queue(&mut self, command: &'static Registered, args: Args<'_>) {
        if !self.is_doomed {
            let start = self.words.args().len();
            self.words.extend(args.iter());
            self.commands.push((command, start..start + args.len()));
        }
    }

    /// The commands that `command` stands for: itself and, if it is EXEC, those queued.
    fn meant_by<'a>(&'a self, command: &'a Registered) -> impl Iterator<Item = &'a Registered> {
        let is_exec = matches!(command.reach, Reach::Transaction(Verb::Exec));
        let queued = if is_exec { self.commands.as_slice() } else { &[] };
        std::iter::once(command).chain(queued.iter().map(|(command, _)| *command))
    }

    /// Whether the request passes the test or, if it is EXEC, one of those queued does.
    pub fn any(
        &self,
        command: &Registered,
        args: Args<'_>,
        test: impl Fn(&Registered, Args<'_>) -> bool,
    ) -> bool {
        let queued = self.commands.iter().map(|(_, words)| self.words.args().slice(words.clone()));
        let requests = std::iter::once(args).chain(queued);
        self.meant_by(command).zip(requests).any(|(command, args)| test(command, args))
    }

    pub fn any_is(&self, command: &Registered, flag: Flag) -> bool {
        self.meant_by(command).any(|command| command.is(flag))
    }

    pub fn all_are(&self, command: &Registered, flag: Flag) -> bool {
        self.meant_by(command).all(|command| command.is(flag))
    }

    pub fn watch(&mut self, db: u32, keys: Args<'_>) {
        self.watched.extend(keys.iter().map(|key| (db, key.into())));
    }

    /// Forgets the queue and the watches. Returns the task that tells the watched keys' shards.
    pub fn discard(&mut self, server: &Server, client: u64) -> Option<Task> {
        let watched = self.close();
        (!watched.is_empty()).then(|| {
            Task::new(watched_lanes(server, &watched), move |db| _ = unwatch(db, client, &watched))
        })
    }

    fn close(&mut self) -> Watched {
        if self.size() > KEPT_BYTES {
            (self.words, self.commands) = Default::default();
        }
        self.words.clear();
        self.commands.clear();
        (self.is_open, self.is_doomed) = (false, false);
        std::mem::take(&mut self.watched)
    }

    /// Adds EXEC to the plan. Returns whether a command in it may change the session, or how
    /// the next is admitted.
    pub(super) fn plan_exec(&mut self, plan: &mut Plan, server: &Server, request: Request) -> bool {
        let Request { command: exec, spans, caller } = request;
        let mut lanes = watched_lanes(server, &self.watched);
        let (mut wakes, mut changes_session) = (false, false);
        let first = plan.queued.len();
        for (command, words) in &self.commands {
            let args = self.words.args().slice(words.clone());
            let spans = plan.add_request(args.iter());
            if command.has_one_leading_key {
                plan.hint(server, plan.spans[spans.start as usize + 1], caller);
                lanes.insert(plan.steps.last().expect("just added").lane.into());
            } else if matches!(command.reach, Reach::Chosen(_)) {
                // An earlier command of the transaction can change what the choice rests on.
                lanes |= server.sharding.everything();
            } else {
                lanes |= lanes_of(server, command, args);
            }
            wakes |= command.wakes;
            changes_session |= command.is(Flag::Session) || command.is(Flag::Admin);
            plan.queued.push((command, spans));
        }
        let lane = lanes.iter().next().unwrap_or(plan.worker);
        let work = Work::Exec(exec, plan.execs.len() as u32);
        plan.execs.push(Exec { commands: first..plan.queued.len(), watched: self.close() });
        let step = Step { spans, wakes, is_brief: false, ..plan.step(work, lane, caller) };
        plan.add_step_over(lanes, step);
        changes_session
    }
}

fn watched_lanes(server: &Server, watched: &Watched) -> LaneSet {
    watched.iter().map(|(_, key)| server.sharding.lane(key)).collect()
}

/// Ends the watches, and returns whether all of them held.
fn unwatch(db: &mut Keyspace<'_>, client: u64, watched: &Watched) -> bool {
    watched.iter().filter(|(number, key)| !db.unwatch(*number, key, client)).count() == 0
}

impl Exec {
    pub fn abandon(&self, db: &mut Keyspace<'_>) {
        unwatch(db, db.client().reference.id, &self.watched);
    }

    pub fn run(&self, plan: &Plan, db: &mut Keyspace<'_>, reply: &mut Reply) {
        if !unwatch(db, db.client().reference.id, &self.watched) {
            return reply.null_array();
        }
        reply.array(self.commands.len());
        db.nested(|db| {
            for (command, spans) in &plan.queued[self.commands.clone()] {
                let args = plan.args(spans);
                match access::check(db, command, args, Context::Multi) {
                    Ok(()) => db.call(command, args, reply),
                    Err(denied) => db.reject(command, denied.in_transaction(), reply),
                }
                if command.is(Flag::Session) {
                    db.caller = db.client().session().caller();
                }
            }
        });
    }
}
