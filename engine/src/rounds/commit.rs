//! Commit: hands a finished round's effects to the [`Sink`], and releases the replies that waited.
//!
//! Invariant: rounds commit one at a time, in ticket order, and their effects in order of op.
//! Mail leaves in the same turn, so each worker receives it in that order too.
//!
//! The thread that finishes a round sorts and encodes its effects. If another thread is committing,
//! it then leaves the round to that one, which takes all finished rounds as one group.
//!
//! The AOF is written between turns, so the next rounds commit meanwhile. Whoever has written asks for
//! a turn, and whoever finds in a turn that the AOF wants a write makes it or has a worker make it.

use super::{Mail, Mailboxes, Outbox, Round, Work, joining};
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
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A worker commits this many groups in a row at most, since its own connections wait meanwhile.
const MOST_GROUPS: usize = 8;
const MOST_WRITES: usize = 4;

/// What [`Sink::encode`] made of a round. Only the sink knows its type.
pub type Encoded = Box<dyn Any + Send>;

/// Takes the effects of rounds, in order. The AOF, replication and pushes are behind it.
pub trait Sink: Sync {
    /// Does what needs no turn, such as encoding the writes if the round `has_aof`. It runs for many
    /// rounds at once, in any order.
    fn encode(&self, effects: &[(&Effect, &Chain)], has_aof: bool) -> Encoded;
    /// Applies one round's effects. Returns the AOF position of its last write, if the AOF took
    /// any. The writes are for the replicas only, and one may hold several commands.
    fn commit(
        &self,
        effects: Vec<OrderedEffect<'_>>,
        encoded: Encoded,
        outbox: &mut Outbox,
    ) -> Option<u64>;
    /// Up to which position replies may be sent.
    fn ack_position(&self) -> AckPosition;
    /// Hands the AOF buffer to the kernel, unless another thread is doing that.
    fn write_aof(&self);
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
    /// Later writes wait for [`Sink::write_aof`], and no thread is in that.
    pub wants_write: bool,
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
    /// The bytes of the items whose index is [`joining::JOINED`].
    joined: Chain,
    answers: Vec<(ClientRef, u32, Vec<u8>)>,
    encoded: Encoded,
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
        self.committed.load(Acquire)
    }

    /// Takes a round whose shard batches have all run, and commits every round that is now next,
    /// unless another thread is doing that. `feeds` says that replicas are likely to take its writes.
    pub fn finish(&self, mail: &Mailboxes, sink: &dyn Sink, round: Arc<Round>, feeds: bool) {
        let effects = round.has_effects().then(|| sort_effects(sink, &round, feeds));
        let ticket = round.ticket();
        recorder::step("encode", ticket);
        let settle = |state: &State, Finished { round, effects }: &Finished| {
            let has_no_work =
                effects.is_none() && !round.awaits_commit() && state.waiting.is_empty();
            if has_no_work {
                self.committed.store(round.ticket() + 1, Release);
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
    fn take_turn<'c>(
        &'c self,
        mut turn: Turn<'c, Finished, State>,
        mail: &Mailboxes,
        sink: Option<&dyn Sink>,
        ack_position: impl Fn() -> AckPosition,
    ) {
        let (mut groups, mut writes) = sink.map_or((0, 0), |_| (MOST_GROUPS, MOST_WRITES));
        loop {
            let (mut workers, mut writers, mut wants_write) = (Vec::new(), Vec::new(), false);
            let mut committed = 0;
            turn.run(
                groups,
                |state, group| {
                    committed += usize::from(group.len() > 0);
                    for finished in group {
                        let ticket = finished.round.ticket();
                        self.commit(mail, sink.expect("only a sink gets groups"), state, finished);
                        recorder::step("commit", ticket);
                    }
                    wants_write = self.release_acknowledged(mail, state, &ack_position);
                    writers.clear();
                    if wants_write && writes == 0 {
                        writers.extend(state.waiting.iter().map(|(_, round, _)| round.worker));
                    }
                    if sink.is_some() {
                        recorder::released();
                    }
                },
                |left_over| workers.push(left_over.round.worker),
            );
            // Each is told, since any one of them may be in a slow command.
            workers.append(&mut writers);
            workers.sort_unstable();
            workers.dedup();
            for worker in workers {
                mail.send(worker, Mail::Commit);
            }
            let Some(sink) = sink.filter(|_| wants_write && writes > 0) else { return };
            sink.write_aof();
            recorder::wrote();
            groups -= committed;
            writes -= 1;
            let Some(next) = self.committer.request() else { return };
            turn = next;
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

    /// Returns whether the AOF wants a write.
    fn release_acknowledged(
        &self,
        mail: &Mailboxes,
        state: &mut State,
        ack_position: impl FnOnce() -> AckPosition,
    ) -> bool {
        if state.waiting.is_empty() {
            return false;
        }
        let AckPosition { position, is_failing, wants_write } = ack_position();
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
        wants_write
    }

    fn release_round(&self, mail: &Mailboxes, round: Arc<Round>, outbox: &mut Outbox) {
        self.committed.store(round.ticket() + 1, Release);
        outbox.send(mail, round);
    }
}

#[inline(never)]
fn sort_effects(sink: &dyn Sink, round: &Round, feeds: bool) -> Box<Sorted> {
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
    let bytes_of = |index: usize| &outputs[index].effects.bytes;
    let effects: Vec<_> = items.iter().map(|(_, index, it)| (it, bytes_of(*index))).collect();
    // Every round that ran with the AOF on awaits its commit.
    let encoded = sink.encode(&effects, round.awaits_commit());
    let joined =
        if feeds { joining::join_writes(round, &mut items, bytes_of) } else { Chain::default() };
    Box::new(Sorted { items, joined, answers, encoded })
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
        bytes: if index == joining::JOINED {
            &sorted.joined
        } else {
            &outputs[index].effects.bytes
        },
        op,
        request: round.request_of(op),
    });
    outbox.answers = sorted.answers;
    sink.commit(effects.collect(), sorted.encoded, outbox)
}
