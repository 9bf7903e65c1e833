//! Puts rounds that finish in any order back in ticket order.

use std::collections::VecDeque;

/// Holds each item until those of all earlier tickets have left.
pub struct InOrder<T> {
    next_ticket: u64,
    waiting: VecDeque<Option<T>>,
}

impl<T> Default for InOrder<T> {
    fn default() -> Self {
        Self { next_ticket: 0, waiting: VecDeque::new() }
    }
}

impl<T> InOrder<T> {
    pub fn push(&mut self, ticket: u64, item: T) {
        let distance = (ticket - self.next_ticket) as usize;
        if self.waiting.len() <= distance {
            self.waiting.resize_with(distance + 1, || None);
        }
        self.waiting[distance] = Some(item);
    }

    /// The items that could leave now.
    pub fn ready(&self) -> impl Iterator<Item = &T> {
        self.waiting.iter().map_while(Option::as_ref)
    }

    /// The item of the next ticket, if it has arrived.
    pub fn pop(&mut self) -> Option<T> {
        let item = self.waiting.front_mut()?.take()?;
        self.waiting.pop_front();
        self.next_ticket += 1;
        Some(item)
    }
}
