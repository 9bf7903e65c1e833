//! Contexts that prove which shards an op holds.
//!
//! Invariant: only the engine makes these, so a handler or a task that uses more than it was given
//! does not compile.

use super::{Context, Mail};
use ostraca_keyspace::{Attachments, RuntimeState};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// An op that holds the control shard, and so may use the state that belongs to no key.
pub struct ControlContext<'c, 'a>(pub(super) &'c mut Context<'a>);

/// An op that holds every shard. Nothing else runs meanwhile, so it may change the runtime state.
pub struct GlobalContext<'c, 'a>(pub(super) ControlContext<'c, 'a>);

impl ControlContext<'_, '_> {
    /// The control shard's value of this type, which starts as its default.
    pub fn control<T: Default + Send + 'static>(&mut self) -> &mut T {
        let last = self.held_shards().len() - 1;
        self.shard_mut(last).control.get_or_insert_with(Attachments::new).entry::<T>().or_default()
    }
}

impl GlobalContext<'_, '_> {
    /// Changes the runtime state from this position on.
    pub fn change_state(&mut self, change: impl FnOnce(&mut RuntimeState)) {
        let engine = self.engine;
        // `set_busy` advances only the published copy, so the next epoch counts from that one.
        let epoch = engine.state.load().epoch + 1;
        let state = Arc::new(self.state().changed(|state| {
            change(state);
            state.epoch = epoch;
        }));
        self.replace_state(&state);
        engine.state.store(state);
        for worker in 0..engine.mail.workers() {
            engine.mail.send(worker, Mail::StateChanged);
        }
    }
}

impl<'a> Deref for ControlContext<'_, 'a> {
    type Target = Context<'a>;

    fn deref(&self) -> &Context<'a> {
        self.0
    }
}

impl<'a> DerefMut for ControlContext<'_, 'a> {
    fn deref_mut(&mut self) -> &mut Context<'a> {
        self.0
    }
}

impl<'c, 'a> Deref for GlobalContext<'c, 'a> {
    type Target = ControlContext<'c, 'a>;

    fn deref(&self) -> &ControlContext<'c, 'a> {
        &self.0
    }
}

impl<'c, 'a> DerefMut for GlobalContext<'c, 'a> {
    fn deref_mut(&mut self) -> &mut ControlContext<'c, 'a> {
        &mut self.0
    }
}
