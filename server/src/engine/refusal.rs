//! Answers the connections whose batches wait behind a script that takes too long.
//!
//! Invariant: a batch is refused only by a step that holds a shard for which each of its commands
//! is still waiting, so none of them has run. Its round keeps its ticket. When the batch's turn
//! comes, its commands do nothing and its replies go nowhere.

use super::plan::{Batch, Round, Step, Work};
use super::{Keyspace, Mail};
use crate::client::CallerFlags;
use crate::lock;
use ostraca_order::{LaneSet, Plan as _};
use ostraca_protocol::Reply;
use std::sync::atomic::Ordering::Relaxed;

impl Keyspace<'_> {
    /// Answers with `error` the commands that cannot start before this step ends.
    pub fn refuse_waiting_batches(&self, error: &str) {
        let held: LaneSet = self.lanes().collect();
        let is_unanswered = |round: &Round| round.batches.iter().any(|batch| !batch.is_refused());
        if let Some((round, step)) = self.own_step() {
            self.refuse_in(round, held, step + 1, error);
        }
        for round in held.iter().flat_map(|lane| self.server.sequencer.waiting(lane, is_unanswered))
        {
            self.refuse_in(&round, held, 0, error);
        }
    }

    /// The round's steps before `first_waiting` may have run.
    fn refuse_in(&self, round: &Round, held: LaneSet, first_waiting: usize, error: &str) {
        let waits =
            |index: usize| match (round.steps[index].work, usize::from(round.steps[index].part)) {
                (Work::Answered | Work::Task(_) | Work::Hint, _) => true,
                _ if index < first_waiting => false,
                (_, part) if part == round.rendezvous_part() => round.gathered().intersects(&held),
                (_, lane) => held.contains(lane),
            };
        for batch in round.batches.iter().filter(|batch| batch.steps.clone().all(waits)) {
            // Two scripts may both find a batch that needs no shard.
            if !batch.is_refused.swap(true, Relaxed) {
                let replies = self.refusals(round, batch, error);
                self.server.send(round.worker, Mail::Refused(batch.client.reference, replies));
            }
        }
    }

    /// What the planner answered stands.
    fn refusals(&self, round: &Round, batch: &Batch, error: &str) -> Vec<u8> {
        let planned = &lock(&round.parts[round.planner_part()].output).replies;
        let is_answered = |step: &&Step| matches!(step.work, Work::Answered);
        let mut answered = round.steps[..batch.steps.start].iter().filter(is_answered).count();
        let mut reply = Reply::default();
        for step in &round.steps[batch.steps.clone()] {
            let start = reply.mark();
            match step.work {
                Work::Answered => {
                    let from = answered.checked_sub(1).map_or(0, |before| planned.ends[before]);
                    reply.raw(&planned.reply.bytes()[from..planned.ends[answered]]);
                    answered += 1;
                }
                Work::Command(command) | Work::Scatter(command, _) | Work::Exec(command, _) => {
                    let is_exec = matches!(step.work, Work::Exec(..));
                    let preface =
                        if is_exec { "EXECABORT Transaction discarded because of: " } else { "" };
                    reply.error([preface, error].concat());
                    self.stats.commands[command.id].rejected.add(1);
                    self.stats.count_error(&reply.bytes()[start..]);
                }
                Work::Piece(_) | Work::Task(_) | Work::Hint => {}
            }
            if step.caller.flags.contains(CallerFlags::SILENT) {
                reply.truncate(start);
            }
        }
        std::mem::take(reply.bytes_mut())
    }
}
