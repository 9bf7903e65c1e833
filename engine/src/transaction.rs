//! MULTI, EXEC and WATCH.
//!
//! Invariant: queued commands stay with their connection until EXEC, which is one op over the
//! shards of all their keys and of all watched keys. So nothing comes between the check of the
//! watches and the last command.

use crate::coordinator::{self, Request, shards_to_queue};
use crate::rounds::{Exec, Op, Plan, Watched, Work};
use crate::{Context, Engine, Host, Task, access};
use ostraca_commands::{Flag, Registered, Routing, Verb};
use ostraca_keyspace::CommandError;
use ostraca_keyspace::client::CallerFlags;
use ostraca_order::ShardSet;
use ostraca_protocol::{ArgBuffer, Args, Reply};
use std::ops::Range;

/// The most memory that an ended transaction keeps for the next.
const KEPT_BYTES: usize = 16 * 1024;

/// A connection's side of transactions.
#[derive(Default)]
pub struct Transaction {
    is_open: bool,
    /// A command was refused while queueing, so EXEC will answer EXECABORT.
    is_aborted: bool,
    words: ArgBuffer,
    commands: Vec<(&'static Registered, Range<usize>)>,
    watched: Watched,
}

impl Transaction {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub(crate) fn is_aborted(&self) -> bool {
        self.is_aborted
    }

    pub fn queued_commands(&self) -> usize {
        self.commands.len()
    }

    pub fn size(&self) -> usize {
        self.words.size()
    }

    pub fn watched_keys(&self) -> usize {
        self.watched.len()
    }

    pub(crate) fn open(&mut self) {
        self.is_open = true;
    }

    pub(crate) fn abort(&mut self) {
        self.is_aborted = self.is_open;
    }

    pub(crate) fn queue(&mut self, command: &'static Registered, args: Args<'_>) {
        if !self.is_aborted {
            let start = self.words.args().len();
            self.words.extend(args.iter());
            self.commands.push((command, start..start + args.len()));
        }
    }

    /// The commands that `command` stands for: itself and, if it is EXEC, those queued.
    pub(crate) fn meant_by<'a>(
        &'a self,
        command: &'a Registered,
    ) -> impl Iterator<Item = &'a Registered> + Clone {
        let is_exec = matches!(command.routing, Routing::Transaction(Verb::Exec));
        let queued = if is_exec { self.commands.as_slice() } else { &[] };
        std::iter::once(command).chain(queued.iter().map(|(command, _)| *command))
    }

    /// Whether the request passes the test or, if it is EXEC, one of those queued does.
    pub(crate) fn any(
        &self,
        command: &Registered,
        args: Args<'_>,
        test: impl Fn(&Registered, Args<'_>) -> bool,
    ) -> bool {
        self.requests(command, args).any(|(command, args)| test(command, args))
    }

    /// The request and, if it is EXEC, those queued.
    pub(crate) fn requests<'a>(
        &'a self,
        command: &'a Registered,
        args: Args<'a>,
    ) -> impl Iterator<Item = (&'a Registered, Args<'a>)> + Clone {
        let queued = self.commands.iter().map(|(_, words)| self.words.args().slice(words.clone()));
        self.meant_by(command).zip(std::iter::once(args).chain(queued))
    }

    /// The bytes that the request may take beyond its own. A queued command takes them at EXEC.
    pub(crate) fn growth(&self, command: &Registered, args: Args<'_>) -> usize {
        if !self.is_open {
            return command.growth.estimate(args);
        }
        let queued = self.commands.iter().map(|(_, words)| self.words.args().slice(words.clone()));
        let estimates = self.meant_by(command).skip(1).zip(queued);
        estimates.fold(0, |sum, (command, args)| sum.saturating_add(command.growth.estimate(args)))
    }

    pub(crate) fn any_is(&self, command: &Registered, flag: Flag) -> bool {
        self.meant_by(command).any(|command| command.is(flag))
    }

    pub(crate) fn watch(&mut self, db: u32, keys: Args<'_>) {
        self.watched.extend(keys.iter().map(|key| (db, key.into())));
    }

    /// Forgets the queue and the watches. Returns the task that tells the watched keys' shards.
    pub fn discard(&mut self, engine: &Engine, client: u64) -> Option<Task> {
        let watched = self.close();
        (!watched.is_empty()).then(|| {
            Task::new(watched_shards(engine, &watched), move |db| _ = unwatch(db, client, &watched))
        })
    }

    fn close(&mut self) -> Watched {
        if self.size() > KEPT_BYTES {
            self.words = ArgBuffer::default();
            self.commands = Vec::new();
        }
        self.words.clear();
        self.commands.clear();
        self.is_open = false;
        self.is_aborted = false;
        std::mem::take(&mut self.watched)
    }

    /// Adds EXEC to the plan. Returns whether a command in it may change the session or the runtime
    /// state, which ends the batch.
    pub(crate) fn plan_exec(
        &mut self,
        plan: &mut Plan,
        engine: &Engine,
        host: &dyn Host,
        request: Request,
    ) -> bool {
        let Request { command: exec, spans, caller } = request;
        let mut shards = watched_shards(engine, &self.watched);
        let (mut wakes, mut changes_session) = (false, false);
        let first = plan.queued.len();
        for (command, words) in &self.commands {
            let args = self.words.args().slice(words.clone());
            let spans = plan.add_request(args.iter());
            if command.has_one_leading_key {
                coordinator::hint(plan, engine, plan.spans[spans.start as usize + 1], caller);
                shards.insert(plan.ops.last().expect("just added").shard_id.into());
            } else {
                shards |= shards_to_queue(plan, engine, host, command, &spans);
            }
            wakes |= command.wakes;
            changes_session |= command.is(Flag::Session) || command.is(Flag::Admin);
            plan.queued.push((command, spans));
        }
        let shard_id = shards.iter().next().unwrap_or(plan.worker);
        let work = Work::Exec(exec, plan.execs.len() as u32);
        plan.execs.push(Exec { commands: first..plan.queued.len(), watched: self.close() });
        let op = Op { spans, wakes, is_brief: false, ..plan.op(work, shard_id, caller) };
        plan.add_op_over(shards, op);
        changes_session
    }
}

fn watched_shards(engine: &Engine, watched: &Watched) -> ShardSet {
    watched.iter().map(|(_, key)| engine.shared.sharding.shard_of(key)).collect()
}

/// Ends the watches, and returns whether none of the keys changed.
fn unwatch(db: &mut Context<'_>, client: u64, watched: &Watched) -> bool {
    watched.iter().filter(|(number, key)| !db.unwatch(*number, key, client)).count() == 0
}

pub(crate) fn abandon(exec: &Exec, db: &mut Context<'_>) {
    unwatch(db, db.client().reference.id, &exec.watched);
}

pub(crate) fn run(exec: &Exec, plan: &Plan, db: &mut Context<'_>, reply: &mut Reply) {
    if !unwatch(db, db.client().reference.id, &exec.watched) {
        return reply.null_array();
    }
    reply.array(exec.commands.len());
    db.nested(|db| {
        for (command, spans) in &plan.queued[exec.commands.clone()] {
            let args = plan.args(spans);
            match access::check(db.engine, db, command, args, ostraca_acl::Context::Multi) {
                Ok(()) => db.call(command, args, reply),
                Err(denied) => db.reject(command, denied.in_transaction(), reply),
            }
            if command.is(Flag::Session) {
                let asking = db.caller.flags & CallerFlags::ASKING;
                db.caller = db.client().session().caller();
                db.caller.flags |= asking;
            }
        }
    });
    // CLIENT CACHING holds until the end of the transaction that has it.
    if db.caller.flags.contains(CallerFlags::CACHING) {
        db.client().session().flags -= CallerFlags::CACHING;
    }
}

/// The reply of an EXEC that was refused for this reason.
pub(crate) fn aborted(reason: CommandError) -> CommandError {
    let text = reason.text("exec");
    if crate::checks::cluster::is_redirect(&text) {
        return CommandError::Text(text);
    }
    CommandError::quoting(
        "EXECABORT Transaction discarded because of: ",
        text.strip_prefix(b"ERR ").unwrap_or(&text),
        "",
    )
}
