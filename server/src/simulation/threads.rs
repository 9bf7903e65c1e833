//! [`crate::threads`] as tests see it: simulated while a scheduler exists, and otherwise real.

#[path = "../threads.rs"]
mod real;

use super::{fiber, scheduler};
use mio::{Events, Poll};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    if !scheduler::is_running() {
        return real::spawn(name, work);
    }
    scheduler::spawn(work);
    Ok(())
}

/// A fiber cannot borrow, so the pieces of work run one after another, in any order.
pub fn in_parallel<T: Send, E: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<(), E> + Sync,
    meanwhile: impl FnOnce() -> Result<(), E>,
) -> Result<(), E> {
    if !fiber::is_inside() {
        return real::in_parallel(items, work, meanwhile);
    }
    let (mut before, mut random) = (Vec::from_iter(items), scheduler::random());
    random.shuffle(&mut before);
    let after = before.split_off(random.usize(..=before.len()));
    let run = |items: Vec<T>| items.into_iter().map(&work).fold(Ok(()), Result::and);
    run(before).and(meanwhile()).and(run(after))
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    if !fiber::is_inside() {
        return real::lock(mutex);
    }
    scheduler::wait_for(Duration::MAX, || mutex.try_lock().ok()).expect("the wait has no end")
}

pub fn receive<T>(receiver: &Receiver<T>) -> Option<T> {
    if fiber::is_inside() {
        receive_within(receiver, Duration::MAX)
    } else {
        real::receive(receiver)
    }
}

pub fn receive_within<T>(receiver: &Receiver<T>, patience: Duration) -> Option<T> {
    if !fiber::is_inside() {
        return real::receive_within(receiver, patience);
    }
    let attempt = || match receiver.try_recv() {
        Err(TryRecvError::Empty) => None,
        outcome => Some(outcome.ok()),
    };
    scheduler::wait_for(patience, attempt).flatten()
}

pub fn poll(poll: &mut Poll, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
    if !fiber::is_inside() {
        return real::poll(poll, events, timeout);
    }
    scheduler::wait_for(timeout.unwrap_or(Duration::MAX), || {
        poll.poll(events, Some(Duration::ZERO)).unwrap();
        (!events.is_empty()).then_some(())
    });
    Ok(())
}

#[derive(Default)]
pub struct Signal {
    real: real::Signal,
    notices: AtomicU64,
}

impl Signal {
    pub fn notify_one(&self) {
        self.notices.fetch_add(1, Relaxed);
        if !fiber::is_inside() {
            self.real.notify_one();
        }
    }

    pub fn wait<'m, T>(
        &self,
        mutex: &'m Mutex<T>,
        guard: MutexGuard<'m, T>,
        patience: Duration,
    ) -> MutexGuard<'m, T> {
        if !fiber::is_inside() {
            return self.real.wait(mutex, guard, patience);
        }
        let notices = self.notices.load(Relaxed);
        drop(guard);
        scheduler::wait_for(patience, || (self.notices.load(Relaxed) != notices).then_some(()));
        lock(mutex)
    }
}
