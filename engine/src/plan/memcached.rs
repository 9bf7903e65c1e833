//! Plans the requests of a connection to the memcached port. Their ops then run like any others.

use super::Stop;
use super::dispatcher::{Dispatcher, Next};
use crate::checks;
use crate::checks::plan::Refusal;
use crate::coordinator::{self, Request};
use crate::rounds::{Op, Plan};
use crate::{Action, ConnectionState, MemcachedRequest, Translation};
use ostraca_commands::Registered;
use ostraca_keyspace::client::{Caller, CallerFlags};
use ostraca_protocol::memcached::binary::Packet;
use ostraca_protocol::memcached::{Frame, parse, recode_error};
use ostraca_protocol::{Limits, Reply};
use std::ops::Range;

/// Plans the request that the input in `window` starts with. Returns where the next begins.
#[inline(never)]
pub(crate) fn plan_request(
    dispatcher: &mut Dispatcher<'_>,
    plan: &mut Plan,
    connection: &mut ConnectionState,
    window: Range<usize>,
    limits: Limits,
) -> Result<(usize, Next), Stop> {
    if window.is_empty() {
        return Err(Stop::Drained);
    }
    if connection.skip > 0 {
        let skipped = connection.skip.min(window.len());
        connection.skip -= skipped;
        return Ok((window.start + skipped, Next::More));
    }
    let first = plan.spans.len() as u32;
    let frame = parse(&plan.input[..window.end], window.start, limits, &mut plan.spans);
    let spans = first..plan.spans.len() as u32;
    let words = plan.args(&spans);
    let translate = |request| dispatcher.host.translate(request);
    let (end, skip, Translation { action, is_silent }) = match frame {
        Frame::Request { end } if !limits.authenticated => {
            (end, 0, translate(MemcachedRequest::Unauthenticated(words)))
        }
        Frame::Request { end } => (end, 0, translate(MemcachedRequest::Whole(words))),
        Frame::Oversized { end, skip } => {
            (end, skip, translate(MemcachedRequest::Oversized(words)))
        }
        Frame::Refused { end, reply } => {
            (end, 0, Translation { action: Action::Answer(reply), is_silent: false })
        }
        Frame::Incomplete { .. } => return Err(Stop::Drained),
        Frame::Fatal(error) => {
            plan.answer_with(connection.caller, |reply| reply.raw(error));
            return Err(Stop::Broken);
        }
    };
    let mut caller = connection.caller;
    caller.flags.set(CallerFlags::SILENT, is_silent);
    let first_op = plan.ops.len();
    let next = plan_action(dispatcher, plan, connection, action, spans.clone(), caller)
        .unwrap_or_else(|refusal| {
            let error = match refusal {
                Refusal::Paused(until) => return Next::Pause(until),
                Refusal::Error(error) => error.text(""),
                Refusal::Exit => unreachable!("no memcached command stands for SHUTDOWN"),
            };
            plan.answer_with(caller, |reply| reply.error(error));
            Next::More
        });
    if let Some(op) = plan.ops.get_mut(first_op).filter(|op| op.spans.is_empty()) {
        // An error is recoded for its request, so the op must know that.
        op.spans = spans;
    }
    if !matches!(next, Next::Pause(_)) {
        connection.skip = skip;
    }
    Ok((end, next))
}

#[inline]
fn plan_action(
    dispatcher: &mut Dispatcher<'_>,
    plan: &mut Plan,
    connection: &mut ConnectionState,
    action: Action,
    spans: Range<u32>,
    caller: Caller,
) -> Result<Next, Refusal> {
    let (command, spans) = match action {
        Action::Answer(text) => {
            plan.answer_with(caller, |reply| reply.raw(text.as_bytes()));
            return Ok(Next::More);
        }
        Action::Respond(status, body) => {
            plan.answer(caller, spans, |args, output, _| {
                let packet = Packet::of(args).expect("only a binary request gets a status");
                match body {
                    "" => packet.answer(status, 0, &mut output.replies.reply),
                    _ => packet.respond(status, 0, body.as_bytes(), &mut output.replies.reply),
                }
            });
            return Ok(Next::More);
        }
        Action::Run(command) => (command, spans),
        Action::RunWithKey(command, key) => {
            let decoded = plan.add_request([key.as_slice()].into_iter());
            plan.spans.swap(spans.start as usize + 1, decoded.start as usize);
            (command, spans)
        }
        Action::ForEachKey { each, last, first_key } => {
            let (name, first) = (spans.start as usize, plan.spans.len() as u32);
            for key in name + first_key..spans.end as usize {
                plan.spans.extend([plan.spans[name], plan.spans[key]]);
                plan.spans.extend_from_within(name + 1..name + first_key);
            }
            let (width, end) = (first_key as u32 + 1, plan.spans.len() as u32);
            let sub_ops = || (first..end).step_by(width as usize).map(|start| start..start + width);
            // Every key is checked first, or the client could get an error in the middle of its
            // values.
            sub_ops().try_for_each(|spans| admit(dispatcher, plan, connection, each, &spans))?;
            for spans in sub_ops() {
                let command = if spans.end == end { last } else { each };
                coordinator::route(
                    plan,
                    dispatcher.engine,
                    dispatcher.host,
                    Request { command, spans, caller },
                );
            }
            return Ok(Next::More);
        }
    };
    admit(dispatcher, plan, connection, command, &spans)?;
    let request = Request { command, spans, caller };
    Ok(if dispatcher.scratch.state.fast.has_budget && command.may_grow {
        dispatcher.dispatch_within_budget(plan, connection, request)
    } else {
        dispatcher.dispatch(plan, connection, request)
    })
}

#[inline]
fn admit(
    dispatcher: &Dispatcher<'_>,
    plan: &Plan,
    connection: &ConnectionState,
    command: &'static Registered,
    spans: &Range<u32>,
) -> Result<(), Refusal> {
    connection.client.activity.last_command.set(command.id as u64 + 1);
    if !dispatcher.engine.commands.is_enabled(command) {
        return Err("ERR this command is disabled by rename-command".into());
    }
    if !checks::plan::is_needed(&dispatcher.scratch.state, connection, command) {
        return Ok(());
    }
    checks::plan::admit(
        dispatcher.engine,
        dispatcher.host,
        &dispatcher.scratch.state,
        connection,
        command,
        plan.args(spans),
    )
}

impl Plan {
    /// If an op's reply, which begins at `start`, is an error, puts it in its client's protocol. A
    /// request for several keys has an op for each, and only the last keeps its error.
    pub(crate) fn recode_error(&self, index: usize, start: usize, reply: &mut Reply) {
        if reply.bytes().get(start) != Some(&b'-') {
            return;
        }
        let name = |op: &Op| op.spans.clone().next().map(|span| self.spans[span as usize]);
        let op = &self.ops[index];
        if self.ops.get(index + 1).and_then(name).is_some_and(|next| Some(next) == name(op)) {
            reply.truncate(start);
        } else {
            recode_error(self.args(&op.spans), start, reply);
        }
    }
}
