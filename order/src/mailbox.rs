//! Messages to a thread that may be asleep.
//!
//! Invariant: a thread sleeps only with an empty mailbox, and exactly one sender is told to wake
//! it. How a thread sleeps and is woken is the caller's business.

use crate::sync::{Mutex, lock};

pub struct Mailbox<M>(Mutex<Inbox<M>>);

struct Inbox<M> {
    mail: Vec<M>,
    parked: bool,
}

impl<M> Default for Mailbox<M> {
    fn default() -> Self {
        Self(Mutex::new(Inbox { mail: Vec::new(), parked: false }))
    }
}

impl<M> Mailbox<M> {
    /// Returns whether the sender must wake the receiver.
    #[must_use]
    pub fn send(&self, message: M) -> bool {
        let mut inbox = lock(&self.0);
        inbox.mail.push(message);
        std::mem::take(&mut inbox.parked)
    }

    /// Returns whether the receiver may go to sleep.
    #[must_use]
    pub fn park(&self) -> bool {
        let mut inbox = lock(&self.0);
        inbox.parked = inbox.mail.is_empty();
        inbox.parked
    }

    /// Marks the receiver awake, and moves its mail to the end of `mail`.
    pub fn collect(&self, mail: &mut Vec<M>) {
        let mut inbox = lock(&self.0);
        inbox.parked = false;
        mail.append(&mut inbox.mail);
    }
}
