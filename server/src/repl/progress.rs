//! How far the stream has got, for the cluster's elections.

use super::Replication;
use super::link::Stage;
use super::role::{await_committed, await_planned};

pub enum Standing {
    /// A primary, or a replica that has lost its link and kept its data.
    Unlinked,
    /// A replica whose data is being replaced.
    Syncing,
    /// A replica in step, which last heard from its primary at this monotonic time.
    Linked(i64),
}

/// The stream's offset, and what it is worth.
pub fn progress(replication: &Replication) -> (u64, Standing) {
    let offset = replication.primary().backlog().offset();
    let link = replication.link();
    let standing = match (link.stage, &link.client) {
        (Stage::Up, Some(client)) => Standing::Linked(client.activity.last_active.get() as i64),
        (Stage::Syncing, _) => Standing::Syncing,
        _ => Standing::Unlinked,
    };
    (offset, standing)
}

/// The offset after every write that was planned before writes were paused. A worker that called this
/// would hang.
pub fn final_offset(replication: &Replication) -> u64 {
    await_planned(replication);
    await_committed(replication);
    replication.primary().backlog().offset()
}
