//! Plans the requests of a connection to the memcached port. From there on they are like any other.

use super::admission::{self, Refusal};
use super::desk::{Desk, Next};
use super::plan::Plan;
use super::routing::Request;
use super::{Dialogue, Stop};
use crate::client::{Caller, CallerFlags};
use crate::commands::Registered;
use crate::commands::memcached::{Translation, is_enabled};
use ostraca_protocol::memcached::{Frame, parse};
use std::ops::Range;

impl Desk<'_> {
    /// Plans the request that the input in `window` starts with. Returns where the next begins.
    #[inline(never)]
    pub(super) fn plan_memcached(
        &mut self,
        plan: &mut Plan,
        dialogue: &mut Dialogue,
        window: Range<usize>,
    ) -> Result<(usize, Next), Stop> {
        if window.is_empty() {
            return Err(Stop::Drained);
        }
        if dialogue.skip > 0 {
            let skipped = dialogue.skip.min(window.len());
            dialogue.skip -= skipped;
            return Ok((window.start + skipped, Next::More));
        }
        let (first, max_item) =
            (plan.spans.len() as u32, self.bench.regime.config.memcached_max_item_size);
        let frame = parse(&plan.input[..window.end], window.start, max_item, &mut plan.spans);
        let spans = first..plan.spans.len() as u32;
        let words = plan.args(&spans);
        let is_stranger = dialogue.caller.flags.contains(CallerFlags::UNAUTHENTICATED);
        let (end, skip, (translation, is_silent)) = match frame {
            Frame::Request { end } if is_stranger => {
                (end, 0, (Translation::before_login(words), false))
            }
            Frame::Request { end } => (end, 0, Translation::of(words)),
            Frame::Oversized { end, skip } => {
                (end, skip, (Translation::oversized(words), &words[words.len() - 1] == b"noreply"))
            }
            Frame::Refused { end, reply } => (end, 0, (Translation::Answer(reply), false)),
            Frame::Incomplete => return Err(Stop::Drained),
            Frame::Fatal(farewell) => {
                plan.answer_with(dialogue.caller, |reply| reply.raw(farewell));
                return Err(Stop::Broken);
            }
        };
        let mut caller = dialogue.caller;
        caller.flags.set(CallerFlags::SILENT, is_silent);
        let next = self
            .plan_translation(plan, dialogue, translation, spans, caller)
            .unwrap_or_else(|refusal| {
                let error = match refusal {
                    Refusal::Postponed(until) => return Next::Postpone(until),
                    Refusal::Error(error) => error.text(None),
                    Refusal::Exit => unreachable!("no memcached command stands for SHUTDOWN"),
                };
                plan.answer_with(caller, |reply| reply.error(error));
                Next::More
            });
        if !matches!(next, Next::Postpone(_)) {
            dialogue.skip = skip;
        }
        Ok((end, next))
    }

    #[inline]
    fn plan_translation(
        &mut self,
        plan: &mut Plan,
        dialogue: &mut Dialogue,
        translation: Translation,
        spans: Range<u32>,
        caller: Caller,
    ) -> Result<Next, Refusal> {
        let (command, spans) = match translation {
            Translation::Answer(text) => {
                plan.answer_with(caller, |reply| reply.raw(text.as_bytes()));
                return Ok(Next::More);
            }
            Translation::Run(command) => (command, spans),
            Translation::RunWithKey(command, key) => {
                let decoded = plan.add_request([key.as_slice()].into_iter());
                plan.spans.swap(spans.start as usize + 1, decoded.start as usize);
                (command, spans)
            }
            Translation::ForEachKey { each, last, first_key } => {
                let (name, first) = (spans.start as usize, plan.spans.len() as u32);
                for key in name + first_key..spans.end as usize {
                    plan.spans.extend([plan.spans[name], plan.spans[key]]);
                    plan.spans.extend_from_within(name + 1..name + first_key);
                }
                let (width, end) = (first_key as u32 + 1, plan.spans.len() as u32);
                let pieces =
                    || (first..end).step_by(width as usize).map(|start| start..start + width);
                // All or none, or the client would get an error in the middle of its values.
                pieces().try_for_each(|spans| self.admit(plan, dialogue, each, &spans))?;
                for spans in pieces() {
                    let command = if spans.end == end { last } else { each };
                    plan.route(self.server, Request { command, spans, caller });
                }
                return Ok(Next::More);
            }
        };
        self.admit(plan, dialogue, command, &spans)?;
        let request = Request { command, spans, caller };
        Ok(match self.bench.regime.derived.has_budget && command.may_grow {
            true => self.plan_rationed(plan, dialogue, request),
            false => self.dispatch(plan, dialogue, request),
        })
    }

    #[inline]
    fn admit(
        &self,
        plan: &Plan,
        dialogue: &Dialogue,
        command: &'static Registered,
        spans: &Range<u32>,
    ) -> Result<(), Refusal> {
        dialogue.client.activity.last_command.set(command.id as u64 + 1);
        if !is_enabled(&self.server.commands, command) {
            return Err("ERR this command is disabled by rename-command".into());
        }
        if !admission::is_needed(&self.bench.regime, dialogue, command) {
            return Ok(());
        }
        admission::admit(
            self.server,
            &self.bench.regime,
            dialogue,
            command,
            plan.args(spans),
            self.now,
        )
    }
}
