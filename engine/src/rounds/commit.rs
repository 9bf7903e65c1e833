//! Commit: hands a finished round's effects to the [`Sink`], and releases the replies that waited.
//!
//! Invariant: rounds commit one at a time, in ticket order, and their effects in order of op.
//! Mail leaves in the same turn, so each worker receives it in that order too.
//!
//! The thread that finishes a round sorts and encodes its effects. If another thread is committing,
//! it then leaves the round to that one, which takes all finished rounds as one group.

use super::{Mail, Mailboxes, Outbox, Round, Work};
use crate::recorder;
use ostraca_buffers::Chain;
use ostraca_keyspace::Effect;
use ostraca_keyspace::client::ClientRef;
use ostraca_order::{Committer, Turn};
use ostraca_runtime::lock;
use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A worker commits this many groups in a row at most, since its own connections wait meanwhile.
const MOST_GROUPS: usize = 8;

/// What [`Sink::encode`] made of a round. Only the sink knows its type.
pub type Encoded = Box<dyn Any + Send>;

/// Takes the effects of rounds, in order. The AOF, replication and pushes are behind it.
pub trait Sink: Sync {
    /// Encodes a round's writes for the AOF. It runs for many rounds at once, in any order.
    fn encode(&self, effects: &[(&Effect, &Chain)]) -> Encoded;
    /// Applies one round's effects. Returns the AOF position of its last write, if the AOF took
    /// any. `encoded` is `None` only if the AOF was off throughout the round.
    fn commit(
        &self,
        effects: Vec<OrderedEffect<'_>>,
        encoded: Option<Encoded>,
        outbox: &mut Outbox,
    ) -> Option<u64>;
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
    committer: Committer<Finished, State>,
    committed: AtomicU64,
}

struct Finished {
    round: Arc<Round>,
    effects: Option<Box<Sorted>>,
}

/// A round's effects in order, each with its op and the index of its shard batch among those used.
struct Sorted {
    items: Vec<(u32, usize, Effect)>,
    answers: Vec<(ClientRef, u32, Vec<u8>)>,
    encoded: Option<Encoded>,
}

#[derive(Default)]
struct State {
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

    /// Takes a round whose shard batches have all run, and commits every round that is now next,
    /// unless another thread is doing that.
    pub fn finish(&self, mail: &Mailboxes, sink: &dyn Sink, round: Arc<Round>) {
        let effects = round.has_effects().then(|| sort_effects(sink, &round));
        let ticket = round.ticket();
        recorder::step("encode", ticket);
        let settle = |state: &State, Finished { round, effects }: &Finished| {
            let has_no_work =
                effects.is_none() && !round.awaits_commit() && state.waiting.is_empty();
            if has_no_work {
                self.committed.store(round.ticket() + 1, Relaxed);
            }
            has_no_work
        };
        let turn = self.committer.push(ticket, Finished { round, effects }, settle);
        recorder::step("finish", ticket);
        if let Some(turn) = turn {
            self.take_turn(turn, mail, Some(sink), || sink.ack_position());
        }
    }

    /// Commits the rounds that another thread has left over.
    pub fn resume(&self, mail: &Mailboxes, sink: &dyn Sink) {
        if let Some(turn) = self.committer.request() {
            self.take_turn(turn, mail, Some(sink), || sink.ack_position());
        }
    }

    /// Has the waiting rounds released, after the AOF has made progress or has failed.
    pub fn release(&self, mail: &Mailboxes, ack_position: impl Fn() -> AckPosition) {
        if let Some(turn) = self.committer.request() {
            self.take_turn(turn, mail, None, ack_position);
        }
    }

    /// Without a sink, it only releases the rounds that wait.
    #[inline(never)]
    fn take_turn(
        &self,
        turn: Turn<'_, Finished, State>,
        mail: &Mailboxes,
        sink: Option<&dyn Sink>,
        ack_position: impl Fn() -> AckPosition,
    ) {
        let mut workers = Vec::new();
        turn.run(
            sink.map_or(0, |_| MOST_GROUPS),
            |state, group| {
                for finished in group {
                    let ticket = finished.round.ticket();
                    self.commit(mail, sink.expect("only a sink gets groups"), state, finished);
                    recorder::step("commit", ticket);
                }
                self.release_acknowledged(mail, state, &ack_position);
                if sink.is_some() {
                    recorder::wrote();
                }
            },
            |left_over| workers.push(left_over.round.worker),
        );
        // Each is told, since any one of them may be in a slow command.
        workers.sort_unstable();
        workers.dedup();
        for worker in workers {
            mail.send(worker, Mail::Commit);
        }
    }

    fn commit(&self, mail: &Mailboxes, sink: &dyn Sink, state: &mut State, finished: Finished) {
        let Finished { round, effects } = finished;
        let position = effects.and_then(|it| apply_effects(sink, &round, *it, &mut state.outbox));
        if position.is_none() && state.waiting.is_empty() {
            self.release_round(mail, round, &mut state.outbox);
        } else {
            state.waiting.push_back((position, round, std::mem::take(&mut state.outbox)));
        }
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

#[inline(never)]
fn sort_effects(sink: &dyn Sink, round: &Round) -> Box<Sorted> {
    let mut outputs: Vec<_> =
        round.used_batches().map(|batch| lock(&round.shard_batches[batch].output)).collect();
    let mut items = Vec::with_capacity(outputs.iter().map(|it| it.effects.items.len()).sum());
    let mut answers = Vec::new();
    for (index, output) in outputs.iter_mut().enumerate() {
        for (op, effect) in output.effects.items.drain(..) {
            match effect {
                Effect::Answer { client, reply } => {
                    answers.push((client, op, reply));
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
            items.push((op, index, effect));
        }
    }
    items.sort_by_key(|(op, ..)| *op);
    answers.sort_by_key(|(_, op, _)| *op);
    // Every round that ran with the AOF on awaits its commit.
    let encoded = round.awaits_commit().then(|| {
        let effects = items.iter().map(|(_, index, it)| (it, &outputs[*index].effects.bytes));
        sink.encode(&effects.collect::<Vec<_>>())
    });
    Box::new(Sorted { items, answers, encoded })
}

/// Returns the AOF position of the round's last write.
fn apply_effects(
    sink: &dyn Sink,
    round: &Round,
    sorted: Sorted,
    outbox: &mut Outbox,
) -> Option<u64> {
    let outputs: Vec<_> =
        round.used_batches().map(|batch| lock(&round.shard_batches[batch].output)).collect();
    let effects = sorted.items.into_iter().map(|(op, index, effect)| OrderedEffect {
        effect,
        bytes: &outputs[index].effects.bytes,
        op,
        request: round.request_of(op),
    });
    outbox.answers = sorted.answers;
    sink.commit(effects.collect(), sorted.encoded, outbox)
}
