//! The checks that depend on an op's position: whether `maxmemory` is reached, and whether the
//! server has become a read-only replica since the op was planned.
//!
//! Invariant: a request is refused whole. The sub-ops of a scattered write all see one role, and
//! none is refused for memory.

use super::rules::{Demands, Rule};
use crate::Context;
use crate::rounds::{Op, Plan, Work};
use ostraca_commands::{Flag, Registered};
use ostraca_keyspace::eviction::{self, Demand};
use ostraca_keyspace::{CommandError, packing};

/// Checks an op just before it runs. Evicts keys first if need be, and sets `is_out_of_memory` if
/// that did not free enough.
#[inline(never)]
pub(crate) fn admit(
    plan: &Plan,
    op: &Op,
    command: &Registered,
    db: &mut Context<'_>,
) -> Result<(), CommandError> {
    if db.state().fast.routes_version > 0 {
        super::cluster::admit(plan, op, db)?;
    }
    if db.state().fast.forces_packing {
        packing::pack_everything(db);
    }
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
    if db.state().fast.has_budget && command.may_grow {
        let writes = |command: &Registered| command.may_grow && !command.is(Flag::ReadOnly);
        let is_write = match op.work {
            Work::Exec(_, exec) => {
                let queued = &plan.queued[plan.execs[exec as usize].commands.clone()];
                queued.iter().any(|(command, _)| writes(command))
            }
            _ => writes(command),
        };
        db.is_out_of_memory = is_write && !eviction::make_room(db, demand(plan, op, command));
        if db.is_out_of_memory && !matches!(op.work, Work::Scatter(..) | Work::SubOp(_)) {
            Rule::Memory { is_full: true }.check(db.state(), demands())?;
        }
    }
    Ok(())
}

#[inline]
pub(crate) fn demand(plan: &Plan, op: &Op, command: &Registered) -> Demand {
    Demand {
        round_bytes: plan.filled,
        is_bounded: command.growth.is_bounded_by_request(),
        follows_writers: op.follows_writers,
    }
}
