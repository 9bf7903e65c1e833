//! Items from one producer, which can wait, to one consumer, which never does.
//!
//! Invariant: the consumer gets the items in order and then the end. A producer that waits is woken
//! when an item is taken or the consumer leaves. The producer must itself wake the consumer.

use crate::sync::{Mutex, Signal, lock};
use std::collections::VecDeque;
use std::time::Duration;

pub struct Pipe<T, End> {
    state: Mutex<State<T, End>>,
    room: Signal,
}

struct State<T, End> {
    items: VecDeque<T>,
    end: Option<End>,
    is_cancelled: bool,
}

impl<T, End> Default for Pipe<T, End> {
    fn default() -> Self {
        let state = State { items: VecDeque::new(), end: None, is_cancelled: false };
        Self { state: Mutex::new(state), room: Signal::default() }
    }
}

impl<T, End: Copy> Pipe<T, End> {
    /// Drops the item if the consumer has left.
    pub fn push(&self, item: T) {
        let mut state = lock(&self.state);
        if !state.is_cancelled {
            state.items.push_back(item);
        }
    }

    /// Waits until fewer than `most` items are unread, for as long as `patience` gives a time.
    pub fn wait_for_room(&self, most: usize, patience: impl Fn() -> Option<Duration>) {
        let mut state = lock(&self.state);
        while state.items.len() >= most
            && let Some(timeout) = patience()
        {
            state = self.room.wait(&self.state, state, timeout);
        }
    }

    pub fn unread(&self) -> usize {
        lock(&self.state).items.len()
    }

    pub fn finish(&self, end: End) {
        lock(&self.state).end = Some(end);
    }

    pub fn is_cancelled(&self) -> bool {
        lock(&self.state).is_cancelled
    }

    /// The next item. Without one, the end, if the producer has finished.
    pub fn pop(&self) -> Result<T, Option<End>> {
        let mut state = lock(&self.state);
        let item = state.items.pop_front().ok_or(state.end)?;
        drop(state);
        self.room.notify_one();
        Ok(item)
    }

    /// Says that the consumer has left.
    pub fn cancel(&self) {
        let mut state = lock(&self.state);
        state.is_cancelled = true;
        let _unread = std::mem::take(&mut state.items);
        drop(state);
        self.room.notify_one();
    }
}
