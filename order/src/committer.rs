//! Lets one thread at a time take finished rounds in ticket order, while no other waits for it.
//!
//! Invariant: when a thread ends its [`Turn`], every request has been served, and every item that
//! is next in order has been taken or reported as left over. The state moves to the thread whose
//! turn it is, so the lock is held only to add and to take items.

use crate::InOrder;
use crate::sync::{Mutex, lock};
use std::vec::Drain;

pub struct Committer<T, S>(Mutex<Inner<T, S>>);

struct Inner<T, S> {
    finished: InOrder<T>,
    /// `None` during a turn.
    idle: Option<Box<Owned<T, S>>>,
    /// The work is wanted once more, even without items.
    is_requested: bool,
}

struct Owned<T, S> {
    state: S,
    group: Vec<T>,
}

/// The right and the duty to commit.
#[must_use]
pub struct Turn<'a, T, S> {
    committer: &'a Committer<T, S>,
    owned: Box<Owned<T, S>>,
}

impl<T, S: Default> Default for Committer<T, S> {
    fn default() -> Self {
        let idle = Some(Box::new(Owned { state: S::default(), group: Vec::new() }));
        Self(Mutex::new(Inner { finished: InOrder::default(), idle, is_requested: false }))
    }
}

impl<T, S> Committer<T, S> {
    /// Adds an item. Returns the turn if there is something to commit and nobody has it.
    ///
    /// Between turns, the next items are first shown to `settle`, under the lock. Those for which
    /// it returns true are dropped.
    #[inline]
    pub fn push(
        &self,
        ticket: u64,
        item: T,
        mut settle: impl FnMut(&S, &T) -> bool,
    ) -> Option<Turn<'_, T, S>> {
        let Inner { finished, idle, .. } = &mut *lock(&self.0);
        finished.push(ticket, item);
        let state = &idle.as_ref()?.state;
        while settle(state, finished.ready().next()?) {
            finished.pop();
        }
        Some(Turn { committer: self, owned: idle.take()? })
    }

    /// Has the work run once more: by the caller if it gets the turn, or else by whoever has it.
    pub fn request(&self) -> Option<Turn<'_, T, S>> {
        let mut inner = lock(&self.0);
        inner.is_requested = true;
        Some(Turn { committer: self, owned: inner.idle.take()? })
    }
}

impl<T, S> Turn<'_, T, S> {
    /// Gives `work` all the items that are next in order, again and again, but at most `groups`
    /// times. `left_over` sees those that remain, under the lock, and the caller must then have
    /// some thread call [`Committer::request`].
    pub fn run(
        self,
        mut groups: usize,
        mut work: impl FnMut(&mut S, Drain<'_, T>),
        left_over: impl FnMut(&T),
    ) {
        let Self { committer, mut owned } = self;
        loop {
            let mut inner = lock(&committer.0);
            if groups > 0 {
                groups -= 1;
                owned.group.extend(std::iter::from_fn(|| inner.finished.pop()));
            }
            if !std::mem::take(&mut inner.is_requested) && owned.group.is_empty() {
                inner.idle = Some(owned);
                return inner.finished.ready().for_each(left_over);
            }
            drop(inner);
            work(&mut owned.state, owned.group.drain(..));
        }
    }
}
