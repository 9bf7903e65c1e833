//! The checks that depend on an op's position: whether `maxmemory` is reached, and whether the
//! server has become a read-only replica since the op was planned.
//!
//! Invariant: a request is refused whole. The sub-ops of a scattered write all see one role, and
//! none is refused for memory.

use super::rules::{Demands, Rule};
use crate::Context;
use crate::rounds::{Op, Plan, Work};
use ostraca_commands::Registered;
use ostraca_keyspace::{CommandError, eviction};

/// Checks an op just before it runs. Evicts keys first if need be, and sets `is_out_of_memory` if
/// that did not free enough.
#[inline(never)]
pub(crate) fn admit(
    plan: &Plan,
    op: &Op,
    command: &Registered,
    db: &mut Context<'_>,
) -> Result<(), CommandError> {
    let host = db.host;
    let demands = || match op.work {
        Work::Exec(_, exec) => {
            let queued = &plan.queued[plan.execs[exec as usize].commands.clone()];
            let grows = queued
                .iter()
                .any(|(command, spans)| super::needs_memory(host, command, plan.args(spans)));
            Demands { grows, ..Demands::of(queued.iter().map(|(command, _)| *command)) }
        }
        _ => Demands::of([command]),
    };
    if db.state().is_read_only() && !db.is_replay() {
        Rule::ReadOnly.check(db.state(), demands())?;
    }
    if db.state().fast.has_budget {
        // A multi-shard op may be INFO, which should report usage within `maxmemory`.
        db.is_out_of_memory =
            (command.may_grow || op.is_multi_shard) && !eviction::make_room(db, plan.filled);
        if db.is_out_of_memory && !matches!(op.work, Work::Scatter(..) | Work::SubOp(_)) {
            Rule::Memory { is_full: true }.check(db.state(), demands())?;
        }
    }
    Ok(())
}
