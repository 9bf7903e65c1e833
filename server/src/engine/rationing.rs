//! Where `maxmemory` meets a request: once when it is planned, and once before it runs.
//!
//! Invariant: a scattered write is never refused for memory, so none is done by half.

use super::desk::{Desk, Next};
use super::plan::{Plan, Step, Work};
use super::routing::Request;
use super::{Dialogue, Keyspace};
use crate::client::CallerFlags;
use crate::commands::{Flag, Reach, Registered};
use crate::memory::{self, OUT_OF_MEMORY, Outlook};

impl Desk<'_> {
    /// Plans a request that may take memory, while there is a budget.
    pub(super) fn plan_rationed(
        &mut self,
        plan: &mut Plan,
        dialogue: &mut Dialogue,
        request: Request,
    ) -> Next {
        let (server, command) = (self.server, request.command);
        let outlook = memory::outlook(server, &self.bench.regime, plan.filled);
        if outlook == Outlook::Clear || request.caller.flags.contains(CallerFlags::REPLAY) {
            return self.dispatch(plan, dialogue, request);
        }
        if dialogue.transaction.is_open() && !command.is(Flag::NeverQueued) {
            return match outlook == Outlook::Full && command.is(Flag::DenyOom) {
                // What the connection sent before may yet free memory.
                true if plan.batch_has_work() => Next::Postpone(self.now),
                true => self.refuse(plan, dialogue, Some(command), OUT_OF_MEMORY.into()),
                false => self.dispatch(plan, dialogue, request),
            };
        }
        let next = if matches!(command.reach, Reach::EachKey(_)) {
            plan.add_step(plan.whole_step(request, None, 0));
            Next::More
        } else {
            self.dispatch(plan, dialogue, request)
        };
        plan.widen_last_step(server.sharding.data());
        // Only a step that is timed alone can be left out of the count of calls.
        plan.steps.last_mut().expect("just added").is_brief = false;
        next
    }
}

impl Plan {
    /// Whether the batch that is being planned has a command that is yet to run.
    pub(super) fn batch_has_work(&self) -> bool {
        let is_own = |step: &&Step| usize::from(step.batch) == self.batches.len();
        let mut own = self.steps.iter().rev().take_while(is_own);
        own.any(|step| matches!(step.work, Work::Command(_) | Work::Scatter(..) | Work::Exec(..)))
    }
}

/// Makes room for a step, while there is a budget, and notes whether there is none.
#[inline]
pub(super) fn make_room(plan: &Plan, step: &Step, command: &Registered, db: &mut Keyspace<'_>) {
    // A wide step may be INFO, which should find the budget kept.
    db.is_out_of_memory = (command.may_grow || step.is_wide) && !memory::make_room(db, plan.filled);
}

/// Evicts for what a write over several shards took, since the read that may follow does not. So a
/// client that caches a victim hears of it before its next reply.
pub(super) fn settle(plan: &Plan, step: &Step, db: &mut Keyspace<'_>) {
    let may_grow = matches!(step.work, Work::Command(command) if command.may_grow);
    if db.regime().tracking && may_grow {
        memory::make_room(db, plan.filled);
        db.serve_waiters();
    }
}
