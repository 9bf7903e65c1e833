//! Runs one command against the view, and logs what it changed.
//!
//! Invariant: a command that changed something is logged exactly once: as it came, or as whatever
//! it passed to [`Keyspace::propagate`].

use super::{Event, Keyspace, Origin};
use crate::client::CallerFlags;
use crate::commands::{CommandError, Flag, Registered};
use crate::engine::effects::Effect;
use crate::engine::plan::{Step, Work};
use crate::messaging::Notice;
use crate::observe::{self, Call};
use ostraca_acl::Categories;
use ostraca_protocol::{Args, Reply, encode_command};
use std::time::Instant;

impl<'a> Keyspace<'a> {
    /// Runs a command whose arity is right and whose shards are on loan. Leaves the timing to the
    /// caller.
    #[inline(always)]
    pub(in crate::engine) fn invoke(
        &mut self,
        command: &'static Registered,
        args: Args<'_>,
        reply: &mut Reply,
    ) {
        self.invoke_as::<false>(command, || args, reply);
    }

    /// The same. A plain command has one leading key, and no change or read of it is announced.
    /// Finding the arguments again, where that is needed, costs less than keeping them.
    #[inline(always)]
    pub(in crate::engine) fn invoke_as<'r, const IS_PLAIN: bool>(
        &mut self,
        command: &'static Registered,
        args: impl Fn() -> Args<'r>,
        reply: &mut Reply,
    ) {
        let start = reply.mark();
        let outer = self.command.replace(command).filter(|_| !IS_PLAIN);
        if !IS_PLAIN
            && self.is_recording()
            && command.is(Flag::Write)
            && !command.has_one_leading_key
        {
            self.remove_expired(command, args());
        }
        if let Err(error) = (command.run)(self, args(), reply) {
            self.fail(command, error, start, reply);
        }
        if self.is_dirty && !self.is_rewritten && self.is_logging_command() {
            self.record(args().iter());
        }
        (self.command, self.is_dirty, self.is_rewritten) = (outer, false, false);
        if !IS_PLAIN && self.regime().derived.announces_changes {
            self.announce_reads(command, args());
        }
    }

    /// A write may only read some of its keys, and a read only hides one that has expired. A replay
    /// would find that key alive, so its removal must be logged first.
    #[inline(never)]
    fn remove_expired(&mut self, command: &Registered, args: Args<'_>) {
        command.for_each_key(args, |index, _| _ = self.open_keeping_note(&args[index]));
    }

    /// Runs and times one command of a transaction or a script.
    pub fn call(&mut self, command: &'static Registered, args: Args<'_>, reply: &mut Reply) {
        let started = Instant::now();
        if self.regime().derived.is_watched {
            let is_scripted = self.caller.flags.contains(CallerFlags::SCRIPT);
            let call = Call { command, args, whole: Some(args), is_scripted };
            observe::watch(self, call, |db| {
                let start = reply.mark();
                db.invoke(command, args, reply);
                reply.mark() - start
            });
        } else {
            self.invoke(command, args, reply);
        }
        self.count_call(command, args, started);
    }

    #[inline]
    pub(super) fn count_call(&self, command: &Registered, args: Args<'_>, started: Instant) {
        let nanoseconds = started.elapsed().as_nanos() as u64;
        self.stats.commands[command.id].record(1, nanoseconds, self.config().latency_tracking);
        if nanoseconds >= self.regime().derived.slow_from {
            let observations = &self.server.observations;
            observations.note_slow(self.config(), self.client(), command, args, nanoseconds);
        }
    }

    /// Answers for a command that may not run after all.
    #[cold]
    pub fn reject(&mut self, command: &Registered, error: CommandError, reply: &mut Reply) {
        let start = reply.mark();
        reply.error(error.text(Some(command)));
        self.stats.commands[command.id].rejected.add(1);
        self.stats.count_error(&reply.bytes()[start..]);
    }

    /// Runs the body of a transaction or a script, in which nothing may block.
    pub fn nested<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.origin, Origin::Nested);
        let result = body(self);
        self.origin = outer;
        if self.owes_save {
            self.save_before_reply();
        }
        result
    }

    /// Has a FLUSHALL saved. In a transaction or a script that happens at its end, so that no snapshot
    /// holds half of one. Nobody waits for a primary's FLUSHALL, so it is saved in the background.
    #[cold]
    pub fn save_before_reply(&mut self) {
        self.owes_save = self.is_nested();
        if self.owes_save {
            return;
        }
        if self.is_replay() {
            self.server.persistence.status().is_save_scheduled = true;
        } else {
            crate::persistence::save_after_flush(self);
        }
    }

    pub fn is_nested(&self) -> bool {
        self.origin == Origin::Nested
    }

    /// Counts the running command as failed, although it has written its own reply.
    pub fn count_failure(&self) {
        self.command.inspect(|command| self.stats.commands[command.id].failed.add(1));
    }

    #[cold]
    pub(in crate::engine) fn fail(
        &mut self,
        command: &Registered,
        error: CommandError,
        start: usize,
        reply: &mut Reply,
    ) {
        reply.truncate(start);
        reply.error(error.text(Some(command)));
        self.stats.commands[command.id].failed.add(1);
        self.stats.count_error(&reply.bytes()[start..]);
    }

    #[inline(never)]
    fn announce_reads(&mut self, command: &Registered, args: Args<'_>) {
        let flags = self.caller.flags;
        // A script's own commands say what it read.
        if flags.contains(CallerFlags::CACHES_READS) != flags.contains(CallerFlags::CACHING)
            && command.categories.contains(Categories::READ)
        {
            let client = self.client().reference.id;
            command.for_each_key(args, |index, _| {
                self.emit(|effects| {
                    Effect::Notice(Notice::Read { client, key: effects.keep(&args[index]) })
                });
            });
        }
        self.announce_misses();
    }

    /// A read cannot emit, so its misses wait for the next event or for the command's end.
    pub(super) fn announce_misses(&mut self) {
        let missed = self.bench.missed.take();
        missed.args().iter().for_each(|key| self.notify(key, Event::KEY_MISS));
    }

    /// Whether anybody takes what [`Self::propagate`] is given. Lets a handler skip building it.
    #[inline]
    pub fn is_recording(&self) -> bool {
        self.regime().derived.records
    }

    /// Logs this in place of the running command, whose replay would not give the same result.
    /// Each further call adds a command.
    #[inline]
    pub fn propagate(
        &mut self,
        words: impl IntoIterator<IntoIter: ExactSizeIterator, Item: AsRef<[u8]>>,
    ) {
        self.is_rewritten = true;
        if self.is_logging_command() {
            self.record(words.into_iter());
        }
    }

    #[inline]
    fn is_logging_command(&self) -> bool {
        self.is_recording() && !self.caller.flags.contains(CallerFlags::UNLOGGED)
    }

    /// Has the running command logged although it changed no key.
    pub fn mark_dirty(&mut self) {
        self.is_dirty = true;
        self.shards[0].changes += 1;
    }

    /// Passes the running command to replicas, but not to the log.
    #[inline]
    pub fn relay(&mut self, args: Args<'_>) {
        if self.regime().replication.feeds && self.is_logging_command() {
            let db = self.caller.db;
            self.emit(|effects| {
                let start = effects.bytes.len();
                encode_command(&mut effects.bytes, args.iter());
                Effect::Relay { db, command: start..effects.bytes.len() }
            });
        }
    }

    /// Whether this connection may have made a write that the log and the stream do not have yet.
    pub fn has_unretired_writes(&self) -> bool {
        let may_write = |step: &Step| match step.work {
            Work::Command(command) | Work::Scatter(command, _) => {
                command.is(Flag::Write) || command.is(Flag::MayReplicate)
            }
            work => matches!(work, Work::Exec(..)),
        };
        // Earlier steps of its batch may not even have run, if they are on other shards.
        let is_behind_write = self.own_step().is_some_and(|(round, index)| {
            let is_own = |step: &&Step| step.batch == round.steps[index].batch;
            round.steps[..index].iter().rev().take_while(is_own).any(may_write)
        });
        is_behind_write
            || self.client().activity.last_write.get() > self.server.retirement.retired()
    }

    /// Logs a command, beside whatever the running one logs.
    #[inline]
    pub fn record(&mut self, words: impl ExactSizeIterator<Item: AsRef<[u8]>>) {
        if self.is_recording() {
            let (lane, db) = (self.shards[0].lane, self.caller.db);
            // Several shards may share this, so it is stored only once a round.
            let (last, mark) = (self.client.map(|it| &it.activity.last_write), self.place.0 + 1);
            last.filter(|last| last.get() != mark).inspect(|last| last.set(mark));
            self.emit(|effects| {
                let start = effects.bytes.len();
                encode_command(&mut effects.bytes, words);
                Effect::Write { lane, db, command: start..effects.bytes.len() }
            });
        }
    }
}
