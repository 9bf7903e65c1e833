//! Plans the commonest requests to the memcached port, whose commands follow from their shapes.
//!
//! Invariant: a request planned here gets exactly the op that [`super::memcached`] would give it. Any
//! other request is left to that module.

use super::dispatcher::Dispatcher;
use crate::coordinator::{self, Request};
use crate::rounds::Plan;
use crate::{Action, ConnectionState, MemcachedRequest, checks};
use ostraca_commands::Registered;
use ostraca_protocol::Args;
use ostraca_protocol::memcached::plain::{self, Shape};
use std::ops::Range;

const REMEMBERED: usize = 64;

/// By opcode: the last shape seen, and its command if that is an ordinary one on a key.
pub(crate) struct MemcachedFastPath([Option<(Shape, Option<&'static Registered>)>; REMEMBERED]);

impl Default for MemcachedFastPath {
    fn default() -> Self {
        Self([None; _])
    }
}

impl MemcachedFastPath {
    /// Plans plain requests from the start of `window` until the plan has `most_ops`. Returns the
    /// offset of the first request that it did not plan.
    #[inline(never)]
    pub fn plan(
        &mut self,
        dispatcher: &Dispatcher<'_>,
        plan: &mut Plan,
        connection: &ConnectionState,
        Range { start: mut at, end }: Range<usize>,
        most_ops: usize,
    ) -> usize {
        let (Dispatcher { engine, host, .. }, state) = (dispatcher, &dispatcher.scratch.state);
        let is_simple = |command: &&Registered| {
            !checks::plan::is_needed(state, connection, command)
                & !(state.fast.has_budget & command.may_grow)
        };
        let max_item = state.config.memcached_max_item_size;
        while at < end && plan.ops.len() < most_ops && connection.skip == 0 {
            let first = plan.spans.len();
            let parsed = plain::parse(&plan.input[..end], at, max_item, &mut plan.spans);
            let Some((shape, next)) = parsed else { break };
            let spans = first as u32..plan.spans.len() as u32;
            let command = match &mut self.0[usize::from(shape.opcode) % REMEMBERED] {
                Some((known, command)) if *known == shape => *command,
                slot => slot.insert((shape, learn(dispatcher, plan.args(&spans)))).1,
            };
            let Some(command) = command.filter(is_simple) else {
                plan.spans.truncate(first);
                break;
            };
            connection.client.activity.last_command.set(command.id as u64 + 1);
            let request = Request { command, spans, caller: connection.caller };
            coordinator::route(plan, engine, *host, request);
            at = next;
        }
        at
    }
}

#[cold]
fn learn(dispatcher: &Dispatcher<'_>, request: Args<'_>) -> Option<&'static Registered> {
    let action = dispatcher.host.translate(MemcachedRequest::Whole(request)).action;
    let Action::Run(command) = action else { return None };
    let is_enabled = dispatcher.engine.commands.is_enabled(command);
    (is_enabled && command.is_ordinary && command.has_one_leading_key).then_some(command)
}
