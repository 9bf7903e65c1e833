//! Decides what becomes of one request: refused, queued, answered on the spot, or sent to shards.

use super::Stop;
use crate::checks;
use crate::checks::plan::Refusal;
use crate::coordinator::{self, Request};
use crate::observe::{Observed, monitor};
use crate::rounds::{Output, Plan};
use crate::{ConnectionState, Context, Engine, Host};
use ostraca_commands::{Flag, Registered, Routing, Verb};
use ostraca_config::MaxmemoryPolicy;
use ostraca_keyspace::budget::{self, Pressure};
use ostraca_keyspace::client::{Caller, CallerFlags};
use ostraca_keyspace::stats::Stats;
use ostraca_keyspace::{Call, CommandError, Keyspace, Scratch};
use ostraca_protocol::{Args, Limits, Parsed, ProtocolError, Reply, parse};
use ostraca_runtime::clock;
use std::ops::Range;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

/// How soon a command that waits for running scripts, purges or packing asks again. Polling spares
/// every script the cost of telling anyone that it has ended.
const POLL_MILLISECONDS: i64 = 2;

/// What the planner does after a request.
pub(crate) enum Next {
    More,
    End {
        changes_session: bool,
    },
    Pause(i64),
    /// Close the connection without a reply.
    Drop,
}

pub(crate) struct Dispatcher<'s> {
    pub engine: &'s Engine,
    pub host: &'s dyn Host,
    pub stats: &'s Stats,
    pub scratch: Scratch,
    /// Monotonic milliseconds.
    pub now: i64,
    /// The bytes that the batch being planned may take, beyond those of its requests.
    pub growth: usize,
}

/// A web page can make a browser post to this port, and the body would run as commands.
#[cold]
fn is_http(args: Args<'_>, connection: &ConnectionState, now: i64) -> bool {
    static WARNED_IN_MINUTE: AtomicI64 = AtomicI64::new(-1);
    let is_http = args[0].eq_ignore_ascii_case(b"post") || args[0].eq_ignore_ascii_case(b"host:");
    if is_http && WARNED_IN_MINUTE.swap(now / 60_000, Relaxed) != now / 60_000 {
        let address = &connection.client.peer.address;
        log::warn!("Dropping client {address}: it sent an HTTP request, which may be an attack");
    }
    is_http
}

impl Dispatcher<'_> {
    /// Plans the request that the input in `window` starts with. Returns where the next begins.
    #[inline(always)]
    pub fn plan_resp(
        &mut self,
        plan: &mut Plan,
        connection: &mut ConnectionState,
        window: Range<usize>,
        limits: Limits,
    ) -> Result<(usize, Next), Stop> {
        let first_span = plan.spans.len() as u32;
        let end = match parse(&plan.input[..window.end], window.start, limits, &mut plan.spans) {
            Ok(Parsed::Incomplete) => return Err(Stop::Drained),
            Ok(Parsed::Array { end }) => end,
            Ok(Parsed::Inline { end, words }) => {
                plan.add_request(words.iter().map(Vec::as_slice));
                end
            }
            Err(error) => {
                self.protocol_error(plan, connection, error);
                return Err(Stop::Broken);
            }
        };
        let spans = first_span..plan.spans.len() as u32;
        Ok((end, if spans.is_empty() { Next::More } else { self.plan(plan, connection, spans) }))
    }

    #[inline(always)]
    fn plan(
        &mut self,
        plan: &mut Plan,
        connection: &mut ConnectionState,
        spans: Range<u32>,
    ) -> Next {
        let (engine, args) = (self.engine, plan.args(&spans));
        let command = match engine.commands.resolve(args) {
            Ok(command) => command,
            Err((None, _)) if is_http(args, connection, self.now) => return Next::Drop,
            Err((command, error)) => return self.refuse(plan, connection, command, error),
        };
        connection.client.activity.last_command.set(command.id as u64 + 1);
        let caller = connection.caller;
        let has_budget = self.scratch.state.fast.has_budget & command.may_grow;
        let is_routed = self.scratch.state.fast.routes_version > 0;
        if has_budget
            | is_routed
            | checks::plan::is_needed(&self.scratch.state, connection, command)
        {
            match checks::plan::admit(
                self.engine,
                self.host,
                &self.scratch.state,
                connection,
                command,
                args,
            ) {
                Ok(()) => connection.spend_caching(Some(command)),
                Err(Refusal::Error(error)) => {
                    return self.refuse(plan, connection, Some(command), error);
                }
                Err(Refusal::Exit) => self.host.exit(),
                Err(Refusal::Paused(until)) => return Next::Pause(until),
            }
            if has_budget {
                return self.dispatch_within_budget(
                    plan,
                    connection,
                    Request { command, spans, caller },
                );
            }
        }
        self.dispatch(plan, connection, Request { command, spans, caller })
    }

    /// Plans a request that may take memory, while `maxmemory` is set. A request that may have to
    /// be refused gets every shard, so that it can evict from any and is never half done. On a full
    /// server that evicts nothing, it need only follow the writes before it in its batch.
    pub fn dispatch_within_budget(
        &mut self,
        plan: &mut Plan,
        connection: &mut ConnectionState,
        request: Request,
    ) -> Next {
        let (shared, command) = (&self.engine.shared, request.command);
        let pressure = budget::pressure(shared, &self.scratch.state, plan.filled, self.growth);
        if !command.growth.is_bounded_by_request() {
            let growth = connection.transaction.growth(command, plan.args(&request.spans));
            self.growth = self.growth.saturating_add(growth);
        }
        if pressure == Pressure::Clear || request.caller.flags.contains(CallerFlags::REPLAY) {
            return self.dispatch(plan, connection, request);
        }
        let is_queued = connection.transaction.is_open() && !command.is(Flag::NeverQueued);
        if pressure == Pressure::Packing && !is_queued {
            return Next::Pause(self.now + POLL_MILLISECONDS);
        }
        if is_queued {
            let grows = checks::needs_memory(self.host, command, plan.args(&request.spans));
            return match checks::plan::admit_queued(
                &self.scratch.state,
                grows,
                pressure == Pressure::Full,
            ) {
                Ok(()) => self.dispatch(plan, connection, request),
                // The connection's earlier commands may still free memory, so they run first.
                Err(_) if plan.batch_has_work() => Next::Pause(self.now),
                Err(error) => self.refuse(plan, connection, Some(command), error),
            };
        }
        let is_stuck = pressure == Pressure::Full
            && self.scratch.state.config.maxmemory_policy == MaxmemoryPolicy::NoEviction;
        let writers = is_stuck.then(|| plan.earlier_writers());
        // A memcached store that is refused has an old item to remove, on its shard.
        if command.is(Flag::DenyOom)
            && writers.is_some_and(|shards| shards.is_empty())
            && !connection.client.peer.is_memcached
        {
            return self.refuse(plan, connection, Some(command), budget::OUT_OF_MEMORY.into());
        }
        let writers = writers.filter(|_| !matches!(command.routing, Routing::EachKey(_)));
        let next = if matches!(command.routing, Routing::EachKey(_)) {
            plan.add_op(coordinator::whole_op(plan, request, None, 0));
            Next::More
        } else {
            self.dispatch(plan, connection, request)
        };
        // An EXEC that must wait for the commands before it has added nothing.
        if !matches!(next, Next::Pause(_)) {
            plan.widen_last_op(writers.unwrap_or(shared.sharding.data()));
            let op = plan.ops.last_mut().expect("just added");
            op.follows_writers = writers.is_some();
            // A refused op must not count as a call, which only works if it is timed alone.
            op.is_brief = false;
        }
        next
    }

    /// Plans a request that has passed its checks.
    #[inline(always)]
    pub fn dispatch(
        &mut self,
        plan: &mut Plan,
        connection: &mut ConnectionState,
        request: Request,
    ) -> Next {
        if request.command.is_ordinary && !connection.transaction.is_open() {
            coordinator::route(plan, self.engine, self.host, request);
            return Next::More;
        }
        self.plan_unusual(plan, connection, request)
    }

    #[inline(never)]
    fn plan_unusual(
        &mut self,
        plan: &mut Plan,
        connection: &mut ConnectionState,
        request: Request,
    ) -> Next {
        let (engine, command) = (self.engine, request.command);
        let args = plan.args(&request.spans);
        if connection.transaction.is_open() && !command.is(Flag::NeverQueued) {
            connection.transaction.queue(command, args);
            plan.answer_with(request.caller, |reply| reply.raw(b"+QUEUED\r\n"));
            return Next::More;
        }
        if connection.transaction.any_is(command, Flag::Identity) && plan.batch_has_work() {
            return Next::Pause(self.now);
        }
        match command.routing {
            Routing::Transaction(verb) => self.plan_verb(plan, connection, verb, request),
            Routing::Connection
                if command.is(Flag::AwaitsScripts)
                    && !self.host.scripts_have_yielded(&mut connection.script_wait) =>
            {
                Next::Pause(self.now + POLL_MILLISECONDS)
            }
            Routing::Connection => self.run_here(plan, connection, request),
            Routing::Script => self.plan_script(plan, connection, request),
            _ if command.is(Flag::Purges) && !engine.shared.purges.has_room() => {
                Next::Pause(self.now + POLL_MILLISECONDS)
            }
            _ if !(command.may_block)(args)
                || self.need_not_end_batch(connection, command, args) =>
            {
                coordinator::route(plan, self.engine, self.host, request);
                Next::More
            }
            _ => {
                if command.is(Flag::Blocking) {
                    connection.link = coordinator::link_keys(engine, command, args);
                }
                coordinator::route(plan, self.engine, self.host, request);
                Next::End { changes_session: command.is(Flag::Session) }
            }
        }
    }

    fn plan_script(
        &self,
        plan: &mut Plan,
        connection: &mut ConnectionState,
        request: Request,
    ) -> Next {
        // Planning uses these flags up, so the request could not be planned again as it was.
        let spent = CallerFlags::ASKING | CallerFlags::CACHING | CallerFlags::SKIPPING;
        let may_guess = !std::mem::take(&mut connection.is_restarting)
            && !request.caller.flags.intersects(spent | CallerFlags::REPLAY)
            && !self.scratch.state.fast.is_observed;
        if coordinator::route_script(plan, self.engine, self.host, request, may_guess) {
            Next::End { changes_session: false }
        } else {
            Next::More
        }
    }

    /// A command that is rarely slow ends its batch only if its key is large, or its connection has
    /// just had a slow one.
    fn need_not_end_batch(
        &self,
        connection: &mut ConnectionState,
        command: &Registered,
        args: Args<'_>,
    ) -> bool {
        command.is(Flag::Offloads)
            && !command.is(Flag::EndsBatch)
            && connection.client.activity.cautious_until.get() <= self.now as u64
            && !(self.engine.shared.large_keys.contains(&args[1]) && connection.may_pause(self.now))
    }

    fn plan_verb(
        &mut self,
        plan: &mut Plan,
        connection: &mut ConnectionState,
        verb: Verb,
        request: Request,
    ) -> Next {
        let transaction = &mut connection.transaction;
        let failure = match (verb, transaction.is_open()) {
            (Verb::Multi, true) => "ERR MULTI calls can not be nested",
            (Verb::Watch, true) => "ERR WATCH inside MULTI is not allowed",
            (Verb::Exec, false) => "ERR EXEC without MULTI",
            (Verb::Discard, false) => "ERR DISCARD without MULTI",
            (Verb::Exec, true) if transaction.is_aborted() => {
                self.discard(plan, connection);
                "EXECABORT Transaction discarded because of previous errors."
            }
            (Verb::Exec, true) => {
                let changes_session = transaction.plan_exec(plan, self.engine, self.host, request);
                return if changes_session { Next::End { changes_session } } else { Next::More };
            }
            (Verb::Watch, false) => {
                transaction.watch(request.caller.db, plan.args(&request.spans).from(1));
                coordinator::route(plan, self.engine, self.host, request);
                return Next::More;
            }
            (Verb::Multi, false) => {
                transaction.open();
                return self.run_here(plan, connection, request);
            }
            (Verb::Discard | Verb::Unwatch, _) => {
                self.discard(plan, connection);
                return self.run_here(plan, connection, request);
            }
            (Verb::Reset, _) => {
                self.discard(plan, connection);
                let flags = request.caller.flags - CallerFlags::SILENT;
                coordinator::route(
                    plan,
                    self.engine,
                    self.host,
                    Request { caller: Caller { flags, ..request.caller }, ..request },
                );
                return Next::End { changes_session: true };
            }
        };
        self.stats.commands[request.command.id].calls.add(1);
        let command = request.command;
        self.answer_without_shards(plan, connection, request, |db, args, reply| {
            db.fail(command, failure.into(), reply.mark(), reply);
            monitor::show(db, &Observed { command, args, whole: Some(args), is_scripted: false });
        });
        Next::More
    }

    fn discard(&self, plan: &mut Plan, connection: &mut ConnectionState) {
        if let Some(task) =
            connection.transaction.discard(self.engine, connection.client.reference.id)
        {
            plan.add_task(task);
        }
    }

    fn answer_without_shards(
        &mut self,
        plan: &mut Plan,
        connection: &ConnectionState,
        Request { spans, caller, .. }: Request,
        write: impl FnOnce(&mut Context<'_>, Args<'_>, &mut Reply),
    ) {
        plan.answer(caller, spans, |args, Output { replies, effects }, op| {
            let mut call =
                Call::new(self.stats, &mut self.scratch, effects, &connection.client, clock::now());
            call.begin_op((0, op), &connection.client, caller);
            let mut db = Context::new(
                Keyspace::new(call, &self.engine.shared, &mut []),
                self.engine,
                self.host,
            );
            write(&mut db, args, &mut replies.reply);
        });
    }

    /// Runs a command that needs no shard.
    fn run_here(
        &mut self,
        plan: &mut Plan,
        connection: &mut ConnectionState,
        request: Request,
    ) -> Next {
        let Request { command, caller, .. } = request;
        self.answer_without_shards(plan, connection, request, |db, args, reply| {
            db.call(command, args, reply)
        });
        if !command.is(Flag::Session) {
            return Next::More;
        }
        connection.identify(&self.scratch.state);
        // CLIENT REPLY applies to its own reply, so the op takes the new session's flags.
        plan.ops.last_mut().expect("just added").caller = connection.caller;
        let decisive = CallerFlags::CLOSING | CallerFlags::UNAUTHENTICATED | CallerFlags::SKIPPING;
        if (caller.flags ^ connection.caller.flags).intersects(decisive) {
            Next::End { changes_session: false }
        } else {
            Next::More
        }
    }

    #[cold]
    pub fn refuse(
        &mut self,
        plan: &mut Plan,
        connection: &mut ConnectionState,
        command: Option<&'static Registered>,
        mut error: CommandError,
    ) -> Next {
        connection.transaction.abort();
        connection.spend_caching(command);
        if let Some(command) = command {
            self.stats.commands[command.id].rejected.add(1);
            if matches!(command.routing, Routing::Transaction(Verb::Exec)) {
                self.discard(plan, connection);
                error = crate::transaction::aborted(error);
            }
        }
        self.answer_error(plan, connection.caller, command, error);
        Next::More
    }

    #[cold]
    fn protocol_error(&self, plan: &mut Plan, connection: &ConnectionState, error: ProtocolError) {
        log::debug!("Protocol error ({error}) from client {}", connection.client.peer.address);
        // The error may quote one raw byte, which it shows as the character of that number.
        let text =
            format!("ERR Protocol error: {error}").chars().map(|symbol| symbol as u8).collect();
        self.answer_error(plan, connection.caller, None, CommandError::Text(text));
    }

    fn answer_error(
        &self,
        plan: &mut Plan,
        caller: Caller,
        command: Option<&Registered>,
        error: CommandError,
    ) {
        plan.answer_with(caller, |reply| {
            let start = reply.mark();
            reply.error(error.text(command.map_or("", |command| &command.full_name)));
            self.stats.count_error(&reply.bytes()[start..]);
        });
    }
}
