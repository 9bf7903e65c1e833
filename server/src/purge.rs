//! Starts a purge for a connection, and answers it after the last removal.

use ostraca_engine::{Context, Task};
use ostraca_keyspace::offload::purge::{self, Filter};
use ostraca_keyspace::{Effect, Outcome};
use ostraca_order::ShardSet;
use ostraca_protocol::Reply;
use std::sync::Arc;

pub const ABANDONED: &str =
    "ERR the purge was cut short, because this server became a replica or began to load";

/// `answer` is given the count, or `None` for a purge that was cut short. The command must hold every
/// shard, and have the flags `EndsBatch` and `Purges`.
pub fn run(
    db: &mut Context<'_>,
    filter: Filter,
    reply: &mut Reply,
    answer: impl FnOnce(Option<usize>, &mut Reply) + Clone + Send + Sync + 'static,
) -> Outcome {
    if db.state().is_replica() {
        return Err("ERR a replica cannot purge, since its keys are its primary's to remove".into());
    }
    let (mail, answer_later) = (Arc::downgrade(&db.engine.mail), answer.clone());
    let count = purge::begin(db, filter, |db| {
        let client = db.defer()?;
        Some(Box::new(move |count| {
            let mut reply = Reply::default();
            answer_later(count, &mut reply);
            let reply = reply.into_bytes();
            // The task's ticket follows that of every removal, and effects commit in ticket order.
            let task =
                Task::new(ShardSet::of(0), move |db| db.emit(|_| Effect::Answer { client, reply }));
            if let Some(mail) = mail.upgrade() {
                mail.send_task(task);
            }
        }))
    });
    if count.is_some() {
        answer(count, reply);
    }
    Ok(())
}
