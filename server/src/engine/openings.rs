//! Plans the commonest requests from their first sixteen bytes.
//!
//! A client spells a command the same way each time, so `*2 $3 GET` need be parsed, looked up and
//! checked only once. Invariant: whatever is planned here gets exactly the step that
//! [`super::desk`] would give it. Anything else is left to that module.

use super::plan::Plan;
use super::routing::Request;
use super::{Dialogue, Regime, admission};
use crate::commands::Registered;
use crate::server::Server;
use ostraca_protocol::{Span, parse_plain_arguments};
use std::ops::Range;

const REMEMBERED: usize = 64;
/// Where the name starts in `*2\r\n$3\r\nGET\r\n`.
const NAME: usize = 8;

/// The count of a request's arguments and its name, as they are sent.
#[derive(Clone, Copy)]
struct Opening {
    bytes: u128,
    mask: u128,
    name_end: u8,
    /// After the name.
    arguments: u8,
    /// Unless the request is more than the routing of one key.
    command: Option<&'static Registered>,
}

impl Opening {
    const NEVER: Self = Self { bytes: 1, mask: 0, name_end: 0, arguments: 0, command: None };

    #[cold]
    fn learn(server: &Server, start: &[u8; 16]) -> Self {
        let &[
            b'*',
            count @ b'2'..=b'9',
            b'\r',
            b'\n',
            b'$',
            length @ b'1'..=b'6',
            b'\r',
            b'\n',
            ..,
        ] = start
        else {
            return Self::NEVER;
        };
        let (count, name_end) = (count - b'0', NAME + usize::from(length - b'0'));
        let is_plain = |command: &&Registered| {
            command.is_ordinary
                && command.has_one_leading_key
                && command.subcommands.is_empty()
                && command.accepts(count.into())
        };
        let mask = u128::MAX >> (8 * (16 - name_end - 2));
        Self {
            bytes: u128::from_le_bytes(*start) & mask,
            mask,
            name_end: name_end as u8,
            arguments: count - 1,
            command: server.commands.find(&start[NAME..name_end]).filter(is_plain),
        }
    }
}

pub(super) struct Openings([Opening; REMEMBERED]);

impl Default for Openings {
    fn default() -> Self {
        Self([Opening::NEVER; REMEMBERED])
    }
}

impl Openings {
    /// Plans such requests from the start of `window` until the plan has `most_steps`. Returns
    /// where the first other one begins.
    #[inline(never)]
    pub fn plan(
        &mut self,
        server: &Server,
        regime: &Regime,
        plan: &mut Plan,
        dialogue: &Dialogue,
        window: Range<usize>,
        most_steps: usize,
    ) -> usize {
        let (mut at, mut last) = (window.start, None);
        while plan.steps.len() < most_steps {
            let input = &plan.input[..window.end];
            let Some(start) = input.get(at..).and_then(<[u8]>::first_chunk::<16>) else { break };
            let key = u32::from_le_bytes([start[1], start[NAME], start[NAME + 1], start[NAME + 2]]);
            let opening = &mut self.0[(key.wrapping_mul(0x9e37_79b1) >> 26) as usize % REMEMBERED];
            if u128::from_le_bytes(*start) & opening.mask != opening.bytes {
                *opening = Opening::learn(server, start);
            }
            let Some(command) = opening.command else { break };
            if admission::is_needed(regime, dialogue, command)
                | (regime.derived.has_budget & command.may_grow)
            {
                break;
            }
            let (first, name_end) = (plan.spans.len(), at + usize::from(opening.name_end));
            plan.spans.push(Span::new(at + NAME..name_end));
            let Some(end) =
                parse_plain_arguments(input, name_end + 2, opening.arguments, &mut plan.spans)
            else {
                plan.spans.truncate(first);
                break;
            };
            let spans = first as u32..plan.spans.len() as u32;
            plan.route_by_first_key(server, Request { command, spans, caller: dialogue.caller });
            (at, last) = (end, Some(command));
        }
        last.inspect(|command| dialogue.client.activity.last_command.set(command.id as u64 + 1));
        at
    }
}
