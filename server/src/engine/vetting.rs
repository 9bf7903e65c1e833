//! The refusals that only a step's own place in the order can decide: whether memory is used up,
//! and whether the server has become a read-only replica since the step was planned.
//!
//! Invariant: a request is refused whole. The pieces of a scattered write all see one role.

use super::plan::{Plan, Step, Work};
use super::{Keyspace, rationing};
use crate::commands::{Flag, Registered, error};
use crate::memory::OUT_OF_MEMORY;
use crate::replication::READ_ONLY;
use ostraca_protocol::Reply;

/// Returns false if it answered for the step instead.
#[inline(never)]
pub(super) fn admit(plan: &Plan, step: &Step, db: &mut Keyspace<'_>, reply: &mut Reply) -> bool {
    let (Work::Command(command)
    | Work::Scatter(command, _)
    | Work::Piece(command)
    | Work::Exec(command, _)) = step.work
    else {
        return true;
    };
    let has = |flag| match step.work {
        Work::Exec(_, exec) => {
            let queued = &plan.queued[plan.execs[exec as usize].commands.clone()];
            queued.iter().any(|(command, _)| command.is(flag))
        }
        _ => command.is(flag),
    };
    if db.regime().is_read_only() && has(Flag::Write) && !db.is_replay() {
        refuse(plan, step, command, READ_ONLY, db, reply);
        return false;
    }
    if db.regime().derived.has_budget {
        rationing::make_room(plan, step, command, db);
        let is_whole = !matches!(step.work, Work::Scatter(..) | Work::Piece(_));
        if db.is_out_of_memory && is_whole && has(Flag::DenyOom) {
            refuse(plan, step, command, OUT_OF_MEMORY, db, reply);
            return false;
        }
    }
    true
}

#[cold]
fn refuse(
    plan: &Plan,
    step: &Step,
    command: &Registered,
    reason: &str,
    db: &mut Keyspace<'_>,
    reply: &mut Reply,
) {
    match step.work {
        Work::Exec(_, exec) => {
            plan.execs[exec as usize].abandon(db);
            let error = error!("EXECABORT Transaction discarded because of: {reason}");
            db.reject(command, error, reply);
        }
        // The first piece has counted the refusal.
        Work::Piece(_) => reply.error(reason),
        _ => db.reject(command, error!("{reason}"), reply),
    }
    db.is_rejected = true;
}
