//! The end of a round: its effects are acted on, and the replies that had to wait are released.
//!
//! Invariant: rounds retire one at a time, in ticket order, and their effects in order of step.
//! Mail leaves under the same lock, so each worker receives it in that order too.

use super::Round;
use super::effects::{Effect, Effects};
use super::mail::{Mail, Push, Pushes};
use super::plan::Work;
use crate::client::ClientRef;
use crate::lock;
use crate::messaging::{Courier, Notification, Post};
use crate::persistence::AckPosition;
use crate::server::Server;
use ostraca_order::InOrder;
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub struct Retirement {
    state: Mutex<State>,
    retired: AtomicU64,
}

#[derive(Default)]
struct State {
    finished: InOrder<Arc<Round>>,
    outbox: Outbox,
    courier: Courier,
    /// Rounds that wait for the log, or behind one that does. Each has its last write's position.
    waiting: VecDeque<(Option<u64>, Arc<Round>, Outbox)>,
}

/// What the retiring round has to send.
#[derive(Default)]
pub struct Outbox {
    /// By worker.
    pushes: Vec<(usize, Pushes)>,
    /// Each with its step.
    answers: Vec<(ClientRef, u32, Vec<u8>)>,
}

impl Outbox {
    pub fn push(&mut self, client: ClientRef, step: u32, message: &[u8]) {
        let worker = client.worker as usize;
        let index = self.pushes.iter().position(|(to, _)| *to == worker).unwrap_or_else(|| {
            self.pushes.push((worker, Pushes::default()));
            self.pushes.len() - 1
        });
        let Pushes { bytes, items } = &mut self.pushes[index].1;
        // A message for many subscribers is kept once.
        if !bytes.ends_with(message) {
            bytes.extend_from_slice(message);
        }
        items.push(Push { client, step, bytes: bytes.len() - message.len()..bytes.len() });
    }

    fn send(&mut self, server: &Server, round: Arc<Round>) {
        let is_mixed = !self.answers.is_empty() && !self.pushes.is_empty();
        let late = if is_mixed { self.take_pushes_after_answers() } else { Vec::new() };
        let mut own_pushes = Pushes::default();
        for (worker, pushes) in self.pushes.drain(..) {
            if worker == round.worker && round.is_held() {
                own_pushes = pushes;
            } else {
                server.send(worker, Mail::Pushes(pushes));
            }
        }
        if round.is_held() {
            server.send(round.worker, Mail::Done(round, own_pushes));
        }
        self.answers.drain(..).for_each(|(client, _, reply)| server.answer(client, reply));
        late.into_iter().for_each(|(worker, pushes)| _ = server.send(worker, Mail::Pushes(pushes)));
    }

    /// A connection that this round unblocks must not get a later push before its answer.
    fn take_pushes_after_answers(&mut self) -> Vec<(usize, Pushes)> {
        let answered: HashMap<_, _> =
            self.answers.iter().map(|(client, step, _)| (client.id, *step)).collect();
        let is_late =
            |push: &mut Push| answered.get(&push.client.id).is_some_and(|step| push.step >= *step);
        let mut late = Outbox::default();
        for (_, Pushes { bytes, items }) in &mut self.pushes {
            for push in items.extract_if(.., is_late) {
                late.push(push.client, push.step, &bytes[push.bytes]);
            }
        }
        late.pushes
    }
}

impl Retirement {
    /// How many rounds have retired, which is the lowest ticket that has not.
    #[inline]
    pub fn retired(&self) -> u64 {
        self.retired.load(Relaxed)
    }

    /// Takes a round whose parts have all run.
    pub fn finish(&self, server: &Server, round: Arc<Round>) {
        let mut state = lock(&self.state);
        state.finished.push(round.ticket(), round);
        while let Some(round) = state.finished.pop() {
            let position =
                if round.has_effects() { state.act_on_effects(server, &round) } else { None };
            if position.is_none() && state.waiting.is_empty() {
                self.retire(server, round, &mut state.outbox);
            } else {
                let outbox = std::mem::take(&mut state.outbox);
                state.waiting.push_back((position, round, outbox));
            }
        }
        self.retire_logged(server, &mut state);
    }

    /// The log has got further, or has failed.
    pub fn release(&self, server: &Server) {
        self.retire_logged(server, &mut lock(&self.state));
    }

    fn retire_logged(&self, server: &Server, state: &mut State) {
        if state.waiting.is_empty() {
            return;
        }
        let AckPosition { position, is_failing } = server.persistence.aof().ack_position(server);
        while let Some((last_write, round, mut outbox)) = state
            .waiting
            .pop_front_if(|(last_write, ..)| is_failing || *last_write <= Some(position))
        {
            if last_write > Some(position) {
                // The writes have run and may yet be lost, so neither success nor failure is true.
                let writers = round.batches.iter().filter(|batch| batch.is_logged.load(Relaxed));
                writers.for_each(|batch| server.disconnect(batch.client.reference));
                outbox.answers.drain(..).for_each(|(client, ..)| server.disconnect(client));
            }
            self.retire(server, round, &mut outbox);
        }
    }

    fn retire(&self, server: &Server, round: Arc<Round>, outbox: &mut Outbox) {
        self.retired.store(round.ticket() + 1, Relaxed);
        outbox.send(server, round);
    }
}

impl State {
    /// Returns the position in the log of the round's last write.
    fn act_on_effects(&mut self, server: &Server, round: &Round) -> Option<u64> {
        let mut outputs: Vec<_> =
            round.used_parts().map(|part| lock(&round.parts[part].output)).collect();
        let mut effects = Vec::new();
        for output in &mut outputs {
            let Effects { bytes, items, .. } = &mut output.effects;
            let bytes = bytes.as_slice();
            effects.extend(items.drain(..).map(|(step, effect)| (step, effect, bytes)));
        }
        effects.sort_by_key(|(step, ..)| *step);
        let (mut aof, mut position) = (server.persistence.aof(), None);
        let (mut hub, last_step) = (server.replication.hub(), effects.last().map_or(0, |it| it.0));
        for (step, effect, bytes) in effects {
            let post = &mut Post { server, outbox: &mut self.outbox, step };
            match effect {
                Effect::Answer { client, reply } => self.outbox.answers.push((client, step, reply)),
                Effect::Write { lane, db, command } => {
                    hub.push(|| round.request_of(step), db, &bytes[command.clone()]);
                    position = aof.push(lane, step, db, &bytes[command]).or(position);
                    let step = &round.steps[step as usize];
                    if !matches!(step.work, Work::Task(_)) {
                        round.batches[usize::from(step.batch)].is_logged.store(true, Relaxed);
                    }
                }
                Effect::Shown { monitors, line } => {
                    monitors
                        .iter()
                        .for_each(|to| self.outbox.push(*to, step, &bytes[line.clone()]));
                }
                Effect::Relay { db, command } => hub.push(|| step, db, &bytes[command]),
                Effect::Stream(order) => {
                    hub.flush(post);
                    order(&mut hub, post);
                }
                Effect::Aof(order) => aof.apply(server, *order),
                Effect::Notice(notice) => self.courier.obey(notice, bytes, post),
                Effect::Event { db, event, channels, key, fields } => {
                    let fields = fields.as_deref();
                    let (event, key) = (event.name, &bytes[key]);
                    self.courier.notify(&Notification { channels, db, event, key, fields }, post);
                }
                Effect::Changed { by, key } => {
                    self.courier.invalidate(key.map(|key| &bytes[key]), by, post)
                }
            }
        }
        hub.flush(&mut Post { server, outbox: &mut self.outbox, step: last_step });
        drop(hub);
        aof.end_round();
        self.courier.end_round(server, &mut self.outbox);
        position
    }
}
