//! Decides what becomes of one request: refused, queued, answered on the spot, or sent to shards.

use super::admission::{self, Refusal};
use super::keyspace::{Keyspace, Workbench};
use super::plan::{Output, Plan, Work};
use super::routing::{Request, lanes_of};
use super::{Dialogue, Stop};
use crate::client::{Caller, CallerFlags};
use crate::commands::{CommandError, Flag, Reach, Registered, Verb};
use crate::observe::{Call, monitor};
use crate::scripting::ScriptWait;
use crate::server::Server;
use crate::stats::Stats;
use crate::unshared;
use ostraca_protocol::{Args, Limits, Parsed, ProtocolError, Reply, parse};
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// What follows a request in its batch.
pub(super) enum Next {
    More,
    End {
        changes_session: bool,
    },
    Postpone(i64),
    /// Close the connection without a reply.
    Drop,
}

pub(super) struct Desk<'s> {
    pub server: &'s Server,
    pub stats: &'s Stats,
    pub bench: Workbench,
    /// Monotonic milliseconds.
    pub now: i64,
}

impl Plan {
    /// Adds a step that `write` answers here and now.
    fn answer(
        &mut self,
        caller: Caller,
        spans: Range<u32>,
        write: impl FnOnce(Args<'_>, &mut Output, u32),
    ) {
        let (part, index) = (self.planner_part(), self.steps.len() as u32);
        self.add_step(self.step(Work::Answered, part, caller));
        let output = unshared(&mut self.parts[part].output);
        output.replies.reply.begin(caller.protocol, usize::MAX);
        let args = Args::new(&self.input, &self.spans[spans.start as usize..spans.end as usize]);
        write(args, output, index);
        output.replies.ends.push(output.replies.reply.mark());
    }

    pub(super) fn answer_with(&mut self, caller: Caller, write: impl FnOnce(&mut Reply)) {
        self.answer(caller, 0..0, |_, output, _| write(&mut output.replies.reply));
    }
}

/// A web page can make a browser post to this port, and the body would run as commands.
#[cold]
fn is_http(args: Args<'_>, dialogue: &Dialogue, now: i64) -> bool {
    static WARNED_IN_MINUTE: AtomicI64 = AtomicI64::new(-1);
    let is_http = args[0].eq_ignore_ascii_case(b"post") || args[0].eq_ignore_ascii_case(b"host:");
    if is_http && WARNED_IN_MINUTE.swap(now / 60_000, Relaxed) != now / 60_000 {
        let address = &dialogue.client.peer.address;
        log::warn!("Dropping client {address}: it sent an HTTP request, which may be an attack");
    }
    is_http
}

impl Desk<'_> {
    /// Plans the request that the input in `window` starts with. Returns where the next begins.
    #[inline(always)]
    pub fn plan_resp(
        &mut self,
        plan: &mut Plan,
        dialogue: &mut Dialogue,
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
                self.protocol_error(plan, dialogue, error);
                return Err(Stop::Broken);
            }
        };
        let spans = first_span..plan.spans.len() as u32;
        Ok((end, if spans.is_empty() { Next::More } else { self.plan(plan, dialogue, spans) }))
    }

    #[inline(always)]
    fn plan(&mut self, plan: &mut Plan, dialogue: &mut Dialogue, spans: Range<u32>) -> Next {
        let (server, args) = (self.server, plan.args(&spans));
        let command = match server.commands.resolve(args) {
            Ok(command) => command,
            Err((None, _)) if is_http(args, dialogue, self.now) => return Next::Drop,
            Err((command, error)) => return self.refuse(plan, dialogue, command, error),
        };
        dialogue.client.activity.last_command.set(command.id as u64 + 1);
        let caller = dialogue.caller;
        let is_rationed = self.bench.regime.derived.has_budget & command.may_grow;
        if is_rationed | admission::is_needed(&self.bench.regime, dialogue, command) {
            match admission::admit(server, &self.bench.regime, dialogue, command, args, self.now) {
                Ok(()) => dialogue.spend_caching(Some(command)),
                Err(Refusal::Error(error)) => {
                    return self.refuse(plan, dialogue, Some(command), error);
                }
                Err(Refusal::Exit) => crate::startup::exit(server),
                Err(Refusal::Postponed(until)) => return Next::Postpone(until),
            }
            if is_rationed {
                return self.plan_rationed(plan, dialogue, Request { command, spans, caller });
            }
        }
        self.dispatch(plan, dialogue, Request { command, spans, caller })
    }

    /// Plans a request that has been admitted.
    #[inline(always)]
    pub fn dispatch(&mut self, plan: &mut Plan, dialogue: &mut Dialogue, request: Request) -> Next {
        if request.command.is_ordinary && !dialogue.transaction.is_open() {
            plan.route(self.server, request);
            return Next::More;
        }
        self.plan_unusual(plan, dialogue, request)
    }

    #[inline(never)]
    fn plan_unusual(&mut self, plan: &mut Plan, dialogue: &mut Dialogue, request: Request) -> Next {
        let (server, command) = (self.server, request.command);
        let args = plan.args(&request.spans);
        if dialogue.transaction.is_open() && !command.is(Flag::NeverQueued) {
            dialogue.transaction.queue(command, args);
            plan.answer_with(request.caller, |reply| reply.raw(b"+QUEUED\r\n"));
            return Next::More;
        }
        if dialogue.transaction.any_is(command, Flag::Identity) && plan.batch_has_work() {
            return Next::Postpone(self.now);
        }
        match command.reach {
            Reach::Transaction(verb) => self.plan_verb(plan, dialogue, verb, request),
            Reach::Connection
                if command.is(Flag::AwaitsScripts) && !dialogue.script_wait.is_over(server) =>
            {
                Next::Postpone(self.now + ScriptWait::RETRY_MILLISECONDS)
            }
            Reach::Connection => self.run_here(plan, dialogue, request),
            _ if !(command.may_block)(args) => {
                plan.route(server, request);
                Next::More
            }
            _ => {
                if command.is(Flag::Blocking) {
                    let lanes = lanes_of(server, command, args);
                    let link = || server.sequencer.with_gate(|gate| gate.links.hold(lanes));
                    dialogue.link = (lanes.len() > 1 && !command.keys.is_empty()).then(link);
                }
                plan.route(server, request);
                Next::End { changes_session: command.is(Flag::Session) }
            }
        }
    }

    fn plan_verb(
        &mut self,
        plan: &mut Plan,
        dialogue: &mut Dialogue,
        verb: Verb,
        request: Request,
    ) -> Next {
        let transaction = &mut dialogue.transaction;
        let failure = match (verb, transaction.is_open()) {
            (Verb::Multi, true) => "ERR MULTI calls can not be nested",
            (Verb::Watch, true) => "ERR WATCH inside MULTI is not allowed",
            (Verb::Exec, false) => "ERR EXEC without MULTI",
            (Verb::Discard, false) => "ERR DISCARD without MULTI",
            (Verb::Exec, true) if transaction.is_doomed() => {
                self.discard(plan, dialogue);
                "EXECABORT Transaction discarded because of previous errors."
            }
            (Verb::Exec, true) => {
                let changes_session = transaction.plan_exec(plan, self.server, request);
                return if changes_session { Next::End { changes_session } } else { Next::More };
            }
            (Verb::Watch, false) => {
                transaction.watch(request.caller.db, plan.args(&request.spans).from(1));
                plan.route(self.server, request);
                return Next::More;
            }
            (Verb::Multi, false) => {
                transaction.open();
                return self.run_here(plan, dialogue, request);
            }
            (Verb::Discard | Verb::Unwatch, _) => {
                self.discard(plan, dialogue);
                return self.run_here(plan, dialogue, request);
            }
            (Verb::Reset, _) => {
                self.discard(plan, dialogue);
                let flags = request.caller.flags - CallerFlags::SILENT;
                plan.route(
                    self.server,
                    Request { caller: Caller { flags, ..request.caller }, ..request },
                );
                return Next::End { changes_session: true };
            }
        };
        self.stats.commands[request.command.id].calls.add(1);
        let command = request.command;
        self.answer_without_shards(plan, dialogue, request, |db, args, reply| {
            db.fail(command, failure.into(), reply.mark(), reply);
            monitor::show(db, &Call { command, args, whole: Some(args), is_scripted: false });
        });
        Next::More
    }

    fn discard(&self, plan: &mut Plan, dialogue: &mut Dialogue) {
        if let Some(task) = dialogue.transaction.discard(self.server, dialogue.client.reference.id)
        {
            plan.add_task(task);
        }
    }

    fn answer_without_shards(
        &mut self,
        plan: &mut Plan,
        dialogue: &Dialogue,
        Request { spans, caller, .. }: Request,
        write: impl FnOnce(&mut Keyspace<'_>, Args<'_>, &mut Reply),
    ) {
        plan.answer(caller, spans, |args, Output { replies, effects }, step| {
            let mut db = Keyspace::new(
                self.server,
                self.stats,
                &mut self.bench,
                effects,
                &mut [],
                crate::clock::now(),
            );
            db.begin_step((0, step), Some(&dialogue.client), caller);
            write(&mut db, args, &mut replies.reply);
        });
    }

    /// Runs a command that needs no shard.
    fn run_here(&mut self, plan: &mut Plan, dialogue: &mut Dialogue, request: Request) -> Next {
        let Request { command, caller, .. } = request;
        self.answer_without_shards(plan, dialogue, request, |db, args, reply| {
            db.call(command, args, reply)
        });
        if !command.is(Flag::Session) {
            return Next::More;
        }
        dialogue.identify(&self.bench.regime);
        // Whether the command itself is answered follows from the session that it leaves.
        plan.steps.last_mut().expect("just added").caller = dialogue.caller;
        let decisive = CallerFlags::CLOSING | CallerFlags::UNAUTHENTICATED | CallerFlags::SKIPPING;
        match (caller.flags ^ dialogue.caller.flags).intersects(decisive) {
            true => Next::End { changes_session: false },
            false => Next::More,
        }
    }

    #[cold]
    pub fn refuse(
        &mut self,
        plan: &mut Plan,
        dialogue: &mut Dialogue,
        command: Option<&'static Registered>,
        mut error: CommandError,
    ) -> Next {
        dialogue.transaction.doom();
        dialogue.spend_caching(command);
        if let Some(command) = command {
            self.stats.commands[command.id].rejected.add(1);
            if matches!(command.reach, Reach::Transaction(Verb::Exec)) {
                self.discard(plan, dialogue);
                let text = error.text(Some(command));
                let reason = text.strip_prefix(b"ERR ").unwrap_or(&text);
                error = CommandError::quoting(
                    "EXECABORT Transaction discarded because of: ",
                    reason,
                    "",
                );
            }
        }
        self.answer_error(plan, dialogue.caller, command, error);
        Next::More
    }

    #[cold]
    fn protocol_error(&self, plan: &mut Plan, dialogue: &Dialogue, error: ProtocolError) {
        log::debug!("Protocol error ({error}) from client {}", dialogue.client.peer.address);
        // The error may quote one raw byte, which it shows as the character of that number.
        let text =
            format!("ERR Protocol error: {error}").chars().map(|symbol| symbol as u8).collect();
        self.answer_error(plan, dialogue.caller, None, CommandError::Text(text));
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
            reply.error(error.text(command));
            self.stats.count_error(&reply.bytes()[start..]);
        });
    }
}
