//! What a running op has: the keyspace, and the engine around it.
//!
//! Every command runs through [`Context::invoke`], whether it came alone, in a transaction, from a
//! script or from a replay.

use super::{ControlContext, Engine, GlobalContext, Host, Idle, Round};
use crate::observe::{self, Observed};
use ostraca_acl::Categories;
use ostraca_commands::{Flag, Handler, Registered};
use ostraca_keyspace::client::CallerFlags;
use ostraca_keyspace::{CommandError, Effect, Keyspace, Origin, Outcome, packing};
use ostraca_protocol::{Args, Reply};
use ostraca_runtime::Instant;
use std::any::Any;
use std::ops::{Deref, DerefMut, Range};

type Epilogue = Box<dyn FnOnce(&mut Context<'_>)>;

pub struct Context<'a> {
    db: Keyspace<'a>,
    pub engine: &'a Engine,
    pub(crate) host: &'a dyn Host,
    /// `None` for a command that the planner runs itself.
    pub(crate) round: Option<&'a Round>,
    pub idle: Option<&'a mut dyn Idle>,
    /// Work that runs when the outermost transaction or script ends.
    epilogue: Option<Epilogue>,
}

impl<'a> Deref for Context<'a> {
    type Target = Keyspace<'a>;

    #[inline]
    fn deref(&self) -> &Keyspace<'a> {
        &self.db
    }
}

impl<'a> DerefMut for Context<'a> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Keyspace<'a> {
        &mut self.db
    }
}

impl<'a> Context<'a> {
    #[inline]
    pub(crate) fn new(db: Keyspace<'a>, engine: &'a Engine, host: &'a dyn Host) -> Self {
        Self { db, engine, host, round: None, idle: None, epilogue: None }
    }

    /// A fresh context over some of the held shards, at the same position.
    #[inline]
    pub(crate) fn subcontext(&mut self, shards: Range<usize>) -> Context<'_> {
        let mut inner = Context::new(self.db.subview(shards), self.engine, self.host);
        inner.round = self.round;
        if let Some(idle) = &mut self.idle {
            inner.idle = Some(&mut **idle);
        }
        inner
    }

    /// Hands in what a command that is scattered to every shard has read from the held ones. The
    /// last sub-op gets all the parts, and must answer. So does a command that runs whole.
    pub fn gather<T: Send + 'static>(&self, part: T) -> Option<Vec<T>> {
        let index = self.position().1;
        let Some(round) = self.round.filter(|round| round.ops[index as usize].work.reports())
        else {
            return Some(vec![part]);
        };
        let scatter =
            &round.scatters[round.scatters.partition_point(|it| it.first_op <= index) - 1];
        let mut parts = ostraca_runtime::lock(&scatter.parts);
        parts.push(Box::new(part));
        let unbox =
            |part: Box<dyn Any + Send>| *part.downcast().expect("one handler made them all");
        (parts.len() == scatter.sub_ops).then(|| parts.drain(..).map(unbox).collect())
    }

    pub fn as_control(&mut self) -> Option<ControlContext<'_, 'a>> {
        let holds_control = self.held_shards().last().is_some_and(|shard| shard.control.is_some());
        holds_control.then_some(ControlContext(self))
    }

    pub fn as_global(&mut self) -> Option<GlobalContext<'_, 'a>> {
        self.holds_everything().then_some(GlobalContext(ControlContext(self)))
    }

    /// Runs and times one command of a transaction or a script, or one that needs no shard.
    pub fn call(&mut self, command: &'static Registered, args: Args<'_>, reply: &mut Reply) {
        let (started, start) = (Instant::now(), reply.size());
        if self.state().fast.is_observed {
            let is_scripted = self.caller.flags.contains(CallerFlags::SCRIPT);
            let observed = Observed { command, args, whole: Some(args), is_scripted };
            let watch = observe::begin_observing(self, &observed);
            self.invoke(command, args, reply);
            observe::end_observing(self, &observed, watch, reply.size() - start);
        } else {
            self.invoke(command, args, reply);
        }
        packing::promote_at_once(self);
        self.count_call(command, args, started);
        self.note_counted(command.id);
        self.count_reply(command, args, reply.size().saturating_sub(start));
    }

    /// Shows COMMANDLOG a reply that is not a whole op's, if it goes to a client.
    #[inline]
    pub(crate) fn count_reply(&self, command: &Registered, args: Args<'_>, bytes: usize) {
        if bytes > self.state().fast.large_reply
            && !self.caller.flags.intersects(CallerFlags::SCRIPT | CallerFlags::REPLAY)
        {
            self.engine.observations.note_large_reply(
                self.state(),
                self.client(),
                command,
                args,
                bytes,
            );
        }
    }

    /// Runs a command whose arity is right and whose shards are held. The caller times it.
    pub(crate) fn invoke(&mut self, command: &Registered, args: Args<'_>, reply: &mut Reply) {
        self.invoke_with::<false, _>(
            command,
            || args,
            reply,
            |db, reply| db.run_handler(command, args, reply),
        );
    }

    /// Calls `run`, the command's handler, then propagates its writes. Returns `None` if it failed.
    /// `IS_PLAIN` promises one leading key, and no keyspace events or tracking. `args` is a closure
    /// because finding the arguments again, when needed, costs less than keeping them.
    #[inline(always)]
    pub(crate) fn invoke_with<'r, const IS_PLAIN: bool, T>(
        &mut self,
        command: &Registered,
        args: impl Fn() -> Args<'r>,
        reply: &mut Reply,
        run: impl FnOnce(&mut Self, &mut Reply) -> Result<T, CommandError>,
    ) -> Option<T> {
        let start = reply.mark();
        let outer = std::mem::replace(&mut self.command, command.id);
        if !IS_PLAIN
            && self.is_propagating()
            && command.is(Flag::Write)
            && !command.has_one_leading_key
        {
            self.remove_expired(command, args());
        }
        let mut result = match run(self, reply) {
            Ok(value) => Some(value),
            Err(error) => {
                self.fail_or_detach(command, error, args(), start, reply);
                None
            }
        };
        if !self.end_command(&args) {
            self.report_undeclared_key(command, start, reply);
            result = None;
        }
        if !IS_PLAIN {
            self.command = outer;
            if self.state().fast.notifies_changes {
                self.signal_reads(command, args());
            }
        }
        result
    }

    #[inline(always)]
    pub(crate) fn run_handler(
        &mut self,
        command: &Registered,
        args: Args<'_>,
        reply: &mut Reply,
    ) -> Outcome {
        match command.handler {
            Handler::Data(run) => run(self, args, reply),
            _ => self.run_other_handler(command, args, reply),
        }
    }

    #[inline(never)]
    fn run_other_handler(
        &mut self,
        command: &Registered,
        args: Args<'_>,
        reply: &mut Reply,
    ) -> Outcome {
        match command.handler {
            Handler::Data(run) => run(self, args, reply),
            Handler::Scatter(merge, run) => {
                let start = merge.begin(args.len() - 1, reply);
                let total = run(self, args, reply)?;
                merge.finish(start, total, reply);
                Ok(())
            }
            Handler::Admin(handler) => self.host.call(handler, self, args, reply),
            Handler::Help => {
                self.engine.commands.write_help(command, reply);
                Ok(())
            }
        }
    }

    /// Removes the expired keys of a write. The command may only read some of them, which merely
    /// hides an expired key. A replay would find that key alive, so its DEL must be propagated
    /// first.
    #[inline(never)]
    fn remove_expired(&mut self, command: &Registered, args: Args<'_>) {
        command.for_each_key(args, |index, _| _ = self.lookup_write_keeping_note(&args[index]));
    }

    #[inline(never)]
    fn signal_reads(&mut self, command: &Registered, args: Args<'_>) {
        let flags = self.caller.flags;
        // A script is not in the READ category: the commands that it calls report their own keys.
        if flags.contains(CallerFlags::CACHES_READS) != flags.contains(CallerFlags::CACHING)
            && command.categories.contains(Categories::READ)
        {
            let client = self.client().reference.id;
            command.for_each_key(args, |index, _| {
                self.emit(|effects| Effect::Read { client, key: effects.keep(&args[index]) });
            });
        }
        self.notify_misses();
    }

    #[inline]
    pub(crate) fn count_call(&self, command: &Registered, args: Args<'_>, started: Instant) {
        self.count_time(command, args, Instant::now().nanoseconds_since(started));
    }

    #[inline]
    pub(crate) fn count_time(&self, command: &Registered, args: Args<'_>, nanoseconds: u64) {
        self.stats.commands[command.id].record(1, nanoseconds, self.config().latency_tracking);
        if nanoseconds >= self.state().fast.slow_from {
            self.engine.observations.note_slow(
                self.state(),
                self.client(),
                command,
                args,
                nanoseconds,
            );
        }
    }

    /// Writes the error for a command that a check refused, and counts it as rejected.
    #[cold]
    pub(crate) fn reject(&self, command: &Registered, error: CommandError, reply: &mut Reply) {
        let start = reply.mark();
        reply.error(error.text(&command.full_name));
        self.stats.commands[command.id].rejected.add(1);
        self.stats.count_error(&reply.bytes()[start..]);
    }

    #[cold]
    fn fail_or_detach(
        &mut self,
        command: &Registered,
        error: CommandError,
        args: Args<'_>,
        start: usize,
        reply: &mut Reply,
    ) {
        if error == CommandError::OffloadRead {
            reply.truncate(start);
            crate::offload::read::detach(self, command, args, reply);
        } else if error == CommandError::Restart {
            reply.truncate(start);
            self.withdraw();
        } else {
            self.fail(command, error, start, reply);
        }
    }

    /// Replaces what a command has written from `start` on with its error.
    #[cold]
    pub(crate) fn fail(
        &self,
        command: &Registered,
        error: CommandError,
        start: usize,
        reply: &mut Reply,
    ) {
        reply.truncate(start);
        reply.error(error.text(&command.full_name));
        self.stats.commands[command.id].failed.add(1);
        self.stats.count_error(&reply.bytes()[start..]);
    }

    #[cold]
    fn report_undeclared_key(&self, command: &Registered, start: usize, reply: &mut Reply) {
        log::error!("ostraca has a bug: {} used a key that it does not declare", command.full_name);
        self.fail(
            command,
            "ERR the command used a key that it does not declare".into(),
            start,
            reply,
        );
    }

    /// Runs the body of a transaction or a script, in which nothing may block.
    pub fn nested<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.origin, Origin::Nested);
        let result = body(self);
        self.origin = outer;
        if !self.is_nested()
            && let Some(epilogue) = self.epilogue.take()
        {
            // Serving blocked clients is part of the same position, which a snapshot must not split.
            crate::execute::serve_waiters(self);
            epilogue(self);
        }
        result
    }

    /// Runs `work` when the running transaction or script ends, so that it never sees half of one,
    /// or at once if there is none. Only the last of several such calls counts.
    pub fn once_whole(&mut self, work: impl FnOnce(&mut Context<'_>) + 'static) {
        if self.is_nested() {
            self.epilogue = Some(Box::new(work));
        } else {
            work(self);
        }
    }
}
