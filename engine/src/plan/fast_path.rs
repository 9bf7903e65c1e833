//! Plans the commonest requests from their first sixteen bytes.
//!
//! A client spells a command the same way each time, so `*2 $3 GET` need be parsed, looked up and
//! checked only once. That saves 10% of the instructions of GET and SET at pipelines 16 and 64.
//!
//! Invariant: a request planned here gets exactly the op that [`super::dispatcher`] would give it.
//! Any other request is left to that module.

use crate::coordinator::{self, Request};
use crate::rounds::{Op, Plan};
use crate::{ConnectionState, Engine, checks};
use ostraca_commands::Registered;
use ostraca_keyspace::RuntimeState;
use ostraca_protocol::{Span, parse_plain_argument, parse_plain_arguments};
use std::ops::Range;

const REMEMBERED: usize = 64;
/// Where the name starts in `*2\r\n$3\r\nGET\r\n`.
const NAME: usize = 8;

/// The count of a request's arguments and its name, as they are sent.
#[derive(Clone, Copy)]
struct Prefix {
    bytes: u128,
    mask: u128,
    name_end: u8,
    /// The number of arguments, including the name.
    words: u8,
    /// `None` unless the command is an ordinary one with a single leading key.
    command: Option<&'static Registered>,
}

impl Prefix {
    const NEVER: Self = Self { bytes: 1, mask: 0, name_end: 0, words: 0, command: None };

    #[inline(always)]
    fn begins(&self, start: &[u8; 16]) -> bool {
        u128::from_le_bytes(*start) & self.mask == self.bytes
    }

    #[cold]
    fn learn(engine: &Engine, start: &[u8; 16]) -> Self {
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
            command: engine.commands.find(&start[NAME..name_end]).filter(is_plain),
        }
    }
}

pub(crate) struct FastPath([Prefix; REMEMBERED]);

impl Default for FastPath {
    fn default() -> Self {
        Self([Prefix::NEVER; _])
    }
}

impl FastPath {
    /// Plans simple requests from the start of `window` until the plan has `most_ops`. Returns the
    /// offset of the first request that it did not plan.
    #[inline(never)]
    pub fn plan(
        &mut self,
        engine: &Engine,
        state: &RuntimeState,
        plan: &mut Plan,
        connection: &ConnectionState,
        window: Range<usize>,
        most_ops: usize,
    ) -> usize {
        let is_simple = |command: &&Registered| {
            !checks::plan::is_needed(state, connection, command)
                & !(state.fast.has_budget & command.may_grow)
        };
        let (mut at, first) = (window.start, plan.ops.len());
        while let Some(start) = plan.input[at..window.end].first_chunk()
            && let prefix = self.recognise(engine, start)
            && let Some(command) = prefix.command.filter(is_simple)
        {
            let request =
                Request { command, spans: 0..prefix.words.into(), caller: connection.caller };
            let model = coordinator::keyed_op(plan, request, Span::default(), 0);
            let end = repeat(plan, prefix, &model, at..window.end, most_ops);
            if std::mem::replace(&mut at, end) == end {
                break;
            }
            plan.wakes |= model.wakes;
            connection.client.activity.last_command.set(command.id as u64 + 1);
        }
        // Shards are computed in a separate loop, short enough for the processor to overlap its
        // iterations.
        let (ops, input) = (&mut plan.ops[first..], &*plan.input);
        engine.shared.sharding.in_bulk(
            #[inline(always)]
            move |sharding| {
                for op in ops {
                    op.shard_id = sharding.shard_of(op.key.unwrap_or_default().of(input)) as u16;
                }
            },
        );
        at
    }

    #[inline(always)]
    fn recognise(&mut self, engine: &Engine, start: &[u8; 16]) -> &Prefix {
        let key = u32::from_le_bytes([start[1], start[NAME], start[NAME + 1], start[NAME + 2]]);
        let known = &mut self.0[(key.wrapping_mul(0x9e37_79b1) >> 26) as usize];
        if !known.begins(start) {
            *known = Prefix::learn(engine, start);
        }
        known
    }
}

/// Adds an op like `model` for each request that starts with `prefix`. Returns where they end.
#[inline(always)]
fn repeat(
    plan: &mut Plan,
    prefix: &Prefix,
    model: &Op,
    Range { start: mut at, end }: Range<usize>,
    most_ops: usize,
) -> usize {
    let Plan { input, spans, ops, .. } = plan;
    let (input, rest) = (&input[..end], usize::from(prefix.words) - 2);
    while ops.len() < most_ops
        && input.get(at..at + 16).is_some_and(|it| prefix.begins(it.try_into().expect("16")))
        && let name_end = at + usize::from(prefix.name_end)
        && let Some((key, after)) = parse_plain_argument(input, name_end + 2)
    {
        let first = spans.len();
        spans.extend_from_slice(&[Span::new(at + NAME..name_end), key]);
        let Some(next) = parse_plain_arguments(input, after, rest, spans) else {
            spans.truncate(first);
            break;
        };
        ops.push(Op { spans: first as u32..spans.len() as u32, key: Some(key), ..*model });
        at = next;
    }
    at
}
