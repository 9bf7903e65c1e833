//! Answers the rounds that are queued behind a script that takes too long.
//!
//! Invariant: a round is refused only by a step that holds all of its lanes, so none of it has run.
//! It keeps its ticket. When its turn comes its tasks run, and its commands do not.

use super::plan::{Round, Work};
use super::{Keyspace, Mail, Pushes};
use crate::lock;
use ostraca_order::{LaneSet, Plan as _};
use std::sync::atomic::Ordering::Relaxed;

impl Keyspace<'_> {
    /// Answers with `error` every command of the rounds that wait for this loan alone.
    pub fn refuse_waiting_rounds(&self, error: &str) {
        let held: LaneSet = self.lanes().collect();
        let is_refusable = |round: &Round| {
            !round.batches.is_empty()
                && !round.is_refused()
                && round.lanes().iter().all(|lane| held.contains(lane))
        };
        for lane in held.iter() {
            for round in self.server.sequencer.waiting(lane, is_refusable) {
                self.refuse(&round, error);
                self.server.send(round.worker, Mail::Done(round, Pushes::default()));
            }
        }
    }

    fn refuse(&self, round: &Round, error: &str) {
        round.batches.iter().for_each(|batch| batch.is_refused.store(true, Relaxed));
        for step in &round.steps {
            let (command, preface) = match step.work {
                Work::Command(command) | Work::Scatter(command, _) => (Some(command), ""),
                Work::Piece(_) => (None, ""),
                Work::Exec(exec, _) => (Some(exec), "EXECABORT Transaction discarded because of: "),
                Work::Task(_) | Work::Hint | Work::Answered => continue,
            };
            let replies = &mut lock(&round.parts[usize::from(step.part)].output).replies;
            let start = replies.reply.begin(step.caller.protocol, usize::MAX);
            replies.reply.error([preface, error].concat());
            replies.ends.push(replies.reply.mark());
            if let Some(command) = command {
                self.stats.commands[command.id].rejected.add(1);
                self.stats.count_error(&replies.reply.bytes()[start..]);
            }
        }
    }
}
