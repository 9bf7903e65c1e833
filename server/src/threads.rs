//! The ways in which the workers and the threads of persistence wait.
//!
//! Invariant: those threads wait nowhere else, so that a simulation can play them all on one.

use mio::{Events, Poll};
use std::io;
use std::time::Duration;

#[inline]
pub fn poll(poll: &mut Poll, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
    poll.poll(events, timeout)
}
