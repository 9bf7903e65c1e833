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
/// The requests that are parsed before any is routed. Each of those loops is short enough for the
/// processor to overlap its turns.
const RUN: usize = 32;
const MOST_WORDS: usize = 9;
/// Where the name starts in `*2\r\n$3\r\nGET\r\n`.
const NAME: usize = 8;

/// The count of a request's arguments and its name, as they are sent.
#[derive(Clone, Copy)]
struct Opening {
    bytes: u128,
    mask: u128,
    name_end: u8,
    /// With the name.
    words: u8,
    /// Unless the request is more than the routing of one key.
    command: Option<&'static Registered>,
}

impl Opening {
    const NEVER: Self = Self { bytes: 1, mask: 0, name_end: 0, words: 0, command: None };

    #[inline(always)]
    fn begins(&self, start: &[u8; 16]) -> bool {
        u128::from_le_bytes(*start) & self.mask == self.bytes
    }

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
            words: count,
            command: server.commands.find(&start[NAME..name_end]).filter(is_plain),
        }
    }
}

/// A request that is parsed and has yet to be routed.
#[derive(Clone, Copy)]
struct Parsed {
    command: &'static Registered,
    /// In [`Openings::spans`].
    first: u16,
    end: u16,
}

pub(super) struct Openings {
    known: [Opening; REMEMBERED],
    requests: [Option<Parsed>; RUN],
    spans: [Span; RUN * MOST_WORDS],
}

impl Default for Openings {
    fn default() -> Self {
        Self { known: [Opening::NEVER; _], requests: [None; _], spans: [Span::default(); _] }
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
        let is_simple = |command: &Registered| {
            !admission::is_needed(regime, dialogue, command)
                & !(regime.derived.has_budget & command.may_grow)
        };
        let mut at = window.start;
        loop {
            let most = most_steps.saturating_sub(plan.steps.len()).min(RUN);
            let count = self.parse(server, &plan.input[..window.end], &mut at, most, is_simple);
            let requests = &self.requests[..count];
            let Some(&Some(last)) = requests.last() else { return at };
            dialogue.client.activity.last_command.set(last.command.id as u64 + 1);

            let (base, spans) = (plan.spans.len() as u32, &self.spans[..last.end.into()]);
            plan.spans.extend_from_slice(spans);
            let mut steps = std::mem::take(&mut plan.steps);
            let mut wakes = false;
            steps.extend(requests.iter().map(|request| {
                let Parsed { command, first, end } = request.expect("it was counted");
                let key = spans[usize::from(first) + 1];
                let spans = base + u32::from(first)..base + u32::from(end);
                wakes |= command.wakes;
                plan.keyed_step(server, Request { command, spans, caller: dialogue.caller }, key)
            }));
            (plan.steps, plan.wakes) = (steps, plan.wakes | wakes);
            if count < RUN {
                return at;
            }
        }
    }

    /// Parses up to `most` requests from `at` on, and returns how many.
    #[inline(always)]
    fn parse(
        &mut self,
        server: &Server,
        input: &[u8],
        at: &mut usize,
        most: usize,
        is_simple: impl Fn(&Registered) -> bool,
    ) -> usize {
        let (mut first, mut opening) = (0, Opening::NEVER);
        let mut parse_one = |request: &mut Option<Parsed>| {
            let start = input.get(*at..)?.first_chunk::<16>()?;
            // Most requests open as the last did, and a branch on that does not wait for a look-up.
            if !opening.begins(start) {
                let key = [start[1], start[NAME], start[NAME + 1], start[NAME + 2]];
                let place = u32::from_le_bytes(key).wrapping_mul(0x9e37_79b1) >> 26;
                let known = &mut self.known[place as usize];
                if !known.begins(start) {
                    *known = Opening::learn(server, start);
                }
                opening = *known;
                opening.command.filter(|command| is_simple(command))?;
            }
            let command = opening.command?;
            let (name_end, end) =
                (*at + usize::from(opening.name_end), first + usize::from(opening.words));
            let (name, arguments) = self.spans[first..end].split_first_mut()?;
            *name = Span::new(*at + NAME..name_end);
            *at = parse_plain_arguments(input, name_end + 2, arguments)?;
            *request = Some(Parsed { command, first: first as u16, end: end as u16 });
            first = end;
            Some(())
        };
        self.requests[..most].iter_mut().map_while(&mut parse_one).count()
    }
}
