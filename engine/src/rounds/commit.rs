//! Commit: hands a finished round's effects to the [`Sink`], and releases the replies that waited.
//!
//! Invariant: rounds commit one at a time, in ticket order, and their effects in order of op.
//! Mail leaves under the same lock, so each worker receives it in that order too.

use super::{Mailboxes, Outbox, Round, Work};
use ostraca_buffers::Chain;
use ostraca_keyspace::{Effect, Effects};
use ostraca_order::InOrder;
use ostraca_runtime::lock;
use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

/// Takes the effects of rounds, in order. The AOF, replication and pushes are behind it.
pub trait Sink: Sync {
    /// Applies one round's effects. Returns the AOF position of its last write, if the AOF took
    /// any.
    fn commit(&self, effects: Vec<OrderedEffect<'_>>, outbox: &mut Outbox) -> Option<u64>;
    /// Flushes the AOF buffer, and returns up to which position replies may be sent.
    fn ack_position(&self) -> AckPosition;
}

pub struct OrderedEffect<'a> {
    pub effect: Effect,
    /// What the effect's ranges refer to.
    pub bytes: &'a Chain,
    /// The index of its op in the round.
    pub op: u32,
    /// The index of the first op of the same request.
    pub request: u32,
}

pub struct AckPosition {
    /// Writes up to this AOF position may be acknowledged.
    pub position: u64,
    /// The AOF cannot be written. Connections with later writes are closed instead of waiting.
    pub is_failing: bool,
}

#[derive(Default)]
pub(crate) struct Commit {
    state: Mutex<State>,
    committed: AtomicU64,
}

#[derive(Default)]
struct State {
    finished: InOrder<Arc<Round>>,
    outbox: Outbox,

    /// Rounds that wait for the AOF, or behind one that does, each with the AOF position of its
    /// last write.
    waiting: VecDeque<(Option<u64>, Arc<Round>, Outbox)>,
}

impl Commit {
    /// How many rounds have committed, which is the lowest ticket that has not.
    #[inline]
    pub fn committed(&self) -> u64 {
        self.committed.load(Relaxed)
    }

    /// Takes a round whose shard batches have all run, and commits every round that is now next.
    pub fn finish(&self, mail: &Mailboxes, sink: &dyn Sink, round: Arc<Round>) {
        let mut state = lock(&self.state);
        state.finished.push(round.ticket(), round);
        while let Some(round) = state.finished.pop() {
            let position = if round.has_effects() {
                apply_effects(sink, &round, &mut state.outbox)
            } else {
                None
            };
            if position.is_none() && state.waiting.is_empty() {
                self.release_round(mail, round, &mut state.outbox);
            } else {
                let outbox = std::mem::take(&mut state.outbox);
                state.waiting.push_back((position, round, outbox));
            }
        }
        self.release_acknowledged(mail, &mut state, || sink.ack_position());
    }

    /// Releases the waiting rounds after the AOF has made progress or has failed.
    pub fn release(&self, mail: &Mailboxes, ack_position: impl FnOnce() -> AckPosition) {
        self.release_acknowledged(mail, &mut lock(&self.state), ack_position);
    }

    fn release_acknowledged(
        &self,
        mail: &Mailboxes,
        state: &mut State,
        ack_position: impl FnOnce() -> AckPosition,
    ) {
        if state.waiting.is_empty() {
            return;
        }
        let AckPosition { position, is_failing } = ack_position();
        while let Some((last_write, round, mut outbox)) = state
            .waiting
            .pop_front_if(|(last_write, ..)| is_failing || *last_write <= Some(position))
        {
            if last_write > Some(position) {
                // The writes have run but may be lost, so neither OK nor an error would be true.
                let writers = round.batches.iter().filter(|batch| batch.has_written.load(Relaxed));
                for batch in writers {
                    mail.disconnect(batch.client.reference);
                }
                for (client, ..) in outbox.answers.drain(..) {
                    mail.disconnect(client);
                }
            }
            self.release_round(mail, round, &mut outbox);
        }
    }

    fn release_round(&self, mail: &Mailboxes, round: Arc<Round>, outbox: &mut Outbox) {
        self.committed.store(round.ticket() + 1, Relaxed);
        outbox.send(mail, round);
    }
}

/// Returns the AOF position of the round's last write.
fn apply_effects(sink: &dyn Sink, round: &Round, outbox: &mut Outbox) -> Option<u64> {
    let mut outputs: Vec<_> =
        round.used_batches().map(|batch| lock(&round.shard_batches[batch].output)).collect();
    let mut effects = Vec::new();
    for output in &mut outputs {
        let Effects { bytes, items, .. } = &mut output.effects;
        for (op, effect) in items.drain(..) {
            match effect {
                Effect::Answer { client, reply } => {
                    outbox.answers.push((client, op, reply));
                    continue;
                }
                Effect::Write { .. } => {
                    let op = &round.ops[op as usize];
                    if !matches!(op.work, Work::Task(_)) {
                        round.batches[usize::from(op.batch)].has_written.store(true, Relaxed);
                    }
                }
                _ => {}
            }
            effects.push(OrderedEffect { effect, bytes, op, request: round.request_of(op) });
        }
    }
    effects.sort_by_key(|effect| effect.op);
    outbox.answers.sort_by_key(|(_, op, _)| *op);
    sink.commit(effects, outbox)
}
