//! The coordinator's choice for one command: Local, Scatter or Gather.
//!
//! Invariant: a step holds the shard of every key that its command declares.

use super::plan::{Plan, Scatter, Step, Work};
use crate::client::Caller;
use crate::commands::{Flag, Merge, Need, Reach, Registered, Verb};
use crate::server::Server;
use ostraca_order::{Lane, LaneSet};
use ostraca_protocol::{Args, Span};
use std::ops::Range;

/// The most keys of one command that are prefetched.
const MAX_HINTS: usize = 16;
/// A fast command with no more arguments than this is brief.
const BRIEF_ARGUMENTS: usize = 8;

/// A request on its way into a plan.
pub(super) struct Request {
    pub command: &'static Registered,
    pub spans: Range<u32>,
    pub caller: Caller,
}

impl Plan {
    /// A step of the batch that is being planned, on one lane, with nothing special about it.
    #[inline(always)]
    pub(super) fn step(&self, work: Work, lane: Lane, caller: Caller) -> Step {
        Step {
            work,
            spans: 0..0,
            key: None,
            caller,
            batch: self.batches.len() as u16,
            lane: lane as u16,
            part: 0,
            is_wide: false,
            wakes: false,
            is_brief: true,
            is_plain: false,
            visits_member: false,
        }
    }

    #[inline(always)]
    pub(super) fn whole_step(&self, request: Request, key: Option<Span>, lane: Lane) -> Step {
        let Request { command, spans, caller } = request;
        let is_brief = command.is_brief && spans.len() <= BRIEF_ARGUMENTS;
        Step {
            spans,
            key,
            wakes: command.wakes,
            is_brief,
            visits_member: command.visits_member,
            ..self.step(Work::Command(command), lane, caller)
        }
    }

    /// Adds the steps that run a request.
    #[inline(always)]
    pub(super) fn route(&mut self, server: &Server, request: Request) {
        if !request.command.has_one_leading_key {
            return self.route_by_reach(server, request);
        }
        let key = self.spans[request.spans.start as usize + 1];
        self.add_step(self.keyed_step(request, key, server.sharding.lane(key.of(&self.input))));
    }

    /// The step for a request whose only key is `key`.
    #[inline(always)]
    pub(super) fn keyed_step(&self, request: Request, key: Span, lane: Lane) -> Step {
        let is_ordinary = request.command.is_ordinary;
        let step = self.whole_step(request, Some(key), lane);
        Step { is_plain: step.is_brief & is_ordinary, ..step }
    }

    #[inline(never)]
    fn route_by_reach(&mut self, server: &Server, request: Request) {
        let Request { command, ref spans, caller } = request;
        match command.reach {
            Reach::EachShard(merge) => return self.scatter_to_shards(server, &request, merge),
            Reach::EachKey(merge) if self.is_worth_scattering(server, &request) => {
                return self.scatter_by_key(server, &request, merge);
            }
            _ => {}
        }
        let lanes = lanes_of(server, command, self.args(spans));
        let mut keys = [Span::default(); MAX_HINTS];
        let mut count = 0;
        command.for_each_key(self.args(spans), |index, _| {
            if count < MAX_HINTS {
                keys[count] = self.spans[spans.start as usize + index];
                count += 1;
            }
        });
        let key = keys[..count].first().copied();
        let lowest = || lanes.iter().next().unwrap_or(self.worker);
        let lane = key.map_or_else(lowest, |key| server.sharding.lane(key.of(&self.input)));
        keys[..count].iter().skip(1).for_each(|key| self.hint(server, *key, caller));
        self.add_step_over(lanes, self.whole_step(request, key, lane));
    }

    pub(super) fn hint(&mut self, server: &Server, key: Span, caller: Caller) {
        let lane = server.sharding.lane(key.of(&self.input));
        self.add_step(Step { key: Some(key), ..self.step(Work::Hint, lane, caller) });
    }

    /// A malformed request runs whole, to get its error. So does a write to one shard, which is
    /// then logged as it came.
    fn is_worth_scattering(&self, server: &Server, request: &Request) -> bool {
        let (keys, stride) = (self.args(&request.spans).from(1), request.command.key_stride());
        let mut lanes = keys.iter().step_by(stride).map(|key| server.sharding.lane(key));
        keys.len() > stride
            && keys.len().is_multiple_of(stride)
            && (!request.command.is(Flag::Write)
                || lanes.next().is_some_and(|first| lanes.any(|lane| lane != first)))
    }

    /// Each piece is the same command with one key, and that key's arguments.
    fn scatter_by_key(&mut self, server: &Server, request: &Request, merge: Merge) {
        let (name, stride) = (request.spans.start as usize, request.command.key_stride());
        let pieces = (request.spans.len() - 1) / stride;
        for piece in 0..pieces {
            let (first, start) = (name + 1 + piece * stride, self.spans.len() as u32);
            let key = self.spans[first];
            self.spans.push(self.spans[name]);
            (first..first + stride).for_each(|index| self.spans.push(self.spans[index]));
            let work = self.piece_of(request, merge, piece, pieces);
            let lane = server.sharding.lane(key.of(&self.input));
            self.add_step(Step {
                spans: start..self.spans.len() as u32,
                key: Some(key),
                ..self.step(work, lane, request.caller)
            });
        }
    }

    fn scatter_to_shards(&mut self, server: &Server, request: &Request, merge: Merge) {
        let shards = server.sharding.shards();
        for lane in 0..shards {
            let work = self.piece_of(request, merge, lane, shards);
            self.add_step(Step {
                spans: request.spans.clone(),
                is_brief: request.command.is_brief,
                ..self.step(work, lane, request.caller)
            });
        }
    }

    #[inline]
    fn piece_of(&mut self, request: &Request, merge: Merge, piece: usize, pieces: usize) -> Work {
        if piece > 0 {
            return Work::Piece(request.command);
        }
        let (first_step, spans) = (self.steps.len() as u32, request.spans.clone());
        self.scatters.push(Scatter { merge, pieces, first_step, nanoseconds: 0.into(), spans });
        Work::Scatter(request.command, self.scatters.len() as u32 - 1)
    }
}

/// The lanes that a command needs in order to run whole.
pub fn lanes_of(server: &Server, command: &Registered, args: Args<'_>) -> LaneSet {
    let sharding = &server.sharding;
    let need = match command.reach {
        Reach::Everything | Reach::Transaction(Verb::Reset) => Need::Everything,
        Reach::Keys | Reach::EachKey(_) | Reach::Connection | Reach::Transaction(_) => Need::Keys,
        Reach::EachShard(_) | Reach::Shards => Need::Shards,
        Reach::Control => Need::KeysAndControl,
        Reach::Chosen(choose) => choose(server, args),
    };
    let mut lanes = match need {
        Need::Shards => return sharding.data(),
        Need::Everything => return sharding.everything(),
        Need::KeysAndControl => LaneSet::of(sharding.control()),
        Need::Keys => LaneSet::default(),
    };
    command.for_each_key(args, |index, _| lanes.insert(sharding.lane(&args[index])));
    lanes
}
