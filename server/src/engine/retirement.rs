//! The end of a round: its effects are acted on, and the replies that had to wait are released.
//!
//! Invariant: rounds retire one at a time, in ticket order, and their effects in order of step.
//! Mail leaves under the same lock, so each worker receives it in that order too.

use super::Round;
use super::effects::{Effect, Effects};
use super::mail::{Mail, Push, Pushes};
use crate::client::ClientRef;
use crate::lock;
use crate::server::Server;
use ostraca_order::InOrder;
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
}

/// What the retiring round has to send.
#[derive(Default)]
pub struct Outbox {
    /// By worker.
    pushes: Vec<(usize, Pushes)>,
    answers: Vec<(ClientRef, Vec<u8>)>,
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
        self.answers.drain(..).for_each(|(client, reply)| server.answer(client, reply));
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
            if round.has_effects() {
                state.act_on_effects(&round);
            }
            self.retired.store(round.ticket() + 1, Relaxed);
            state.outbox.send(server, round);
        }
    }
}

impl State {
    fn act_on_effects(&mut self, round: &Round) {
        let mut outputs: Vec<_> =
            round.used_parts().map(|part| lock(&round.parts[part].output)).collect();
        let mut effects = Vec::new();
        for output in &mut outputs {
            let Effects { bytes, items } = &mut output.effects;
            let bytes = bytes.as_slice();
            effects.extend(items.drain(..).map(|(step, effect)| (step, effect, bytes)));
        }
        effects.sort_by_key(|(step, ..)| *step);
        for (_step, effect, _bytes) in effects {
            match effect {
                Effect::Answer { client, reply } => self.outbox.answers.push((client, reply)),
                Effect::Write { .. } | Effect::Event { .. } | Effect::Changed { .. } => {}
            }
        }
    }
}
