//! The ways in which workers, disposal and the threads of persistence start and wait.
//!
//! Invariant: those threads wait nowhere else, so that the simulation can play them all on one. The
//! exception is a snapshot's backlog, which the simulation's data never fills.

use mio::{Events, Poll};
use std::io;
use std::sync::mpsc::Receiver;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop)
}

/// Runs `work` on a thread for each item, and `meanwhile` on this one. Returns the first failure.
pub fn in_parallel<T: Send, E: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<(), E> + Sync,
    meanwhile: impl FnOnce() -> Result<(), E>,
) -> Result<(), E> {
    std::thread::scope(|scope| {
        let work = &work;
        let run = |item| {
            scope.spawn(move || {
                let outcome = work(item);
                ostraca_storage::memory::publish();
                outcome
            })
        };
        let threads: Vec<_> = items.into_iter().map(run).collect();
        meanwhile()?;
        threads.into_iter().try_for_each(|thread| thread.join().expect("a panic ends the process"))
    })
}

/// A panic ends the process, so no lock is ever poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

/// Returns nothing once the senders are gone.
pub fn receive<T>(receiver: &Receiver<T>) -> Option<T> {
    receiver.recv().ok()
}

pub fn receive_within<T>(receiver: &Receiver<T>, patience: Duration) -> Option<T> {
    receiver.recv_timeout(patience).ok()
}

#[inline]
pub fn poll(poll: &mut Poll, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
    poll.poll(events, timeout)
}

/// A condition variable.
#[derive(Default)]
pub struct Signal(Condvar);

impl Signal {
    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    /// Gives up the guard, which is the mutex's, until a notice comes or the time is up.
    pub fn wait<'m, T>(
        &self,
        _: &'m Mutex<T>,
        guard: MutexGuard<'m, T>,
        patience: Duration,
    ) -> MutexGuard<'m, T> {
        self.0.wait_timeout(guard, patience).expect("a panic ends the process").0
    }
}
