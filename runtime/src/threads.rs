//! Starting threads, and every way in which they wait.
//!
//! A panic ends the process, so no lock is ever poisoned and no join fails.

use crate::simulator::{scheduler, simulator};
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

const NO_PANICS: &str = "a panic ends the process";

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    spawn_with(std::thread::Builder::new().name(name.into()), work)
}

pub fn spawn_with(
    thread: std::thread::Builder,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    match simulator() {
        Some(simulator) => simulator.spawn(Box::new(work)),
        None => drop(thread.spawn(work)?),
    }
    Ok(())
}

/// Runs `work` on a thread for each item, and `meanwhile` on this one. Returns the first failure.
pub fn in_parallel<T: Send, E: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<(), E> + Sync,
    meanwhile: impl FnOnce() -> Result<(), E>,
) -> Result<(), E> {
    if let Some(scheduler) = scheduler() {
        // A simulated thread cannot borrow, so the jobs run one after another, in any order.
        let mut jobs: Vec<_> = items.into_iter().map(Some).chain([None]).collect();
        let (mut meanwhile, mut outcome) = (Some(meanwhile), Ok(()));
        while !jobs.is_empty() {
            let result = match jobs.swap_remove(scheduler.choose(jobs.len())) {
                Some(item) => work(item),
                None => meanwhile.take().map_or(Ok(()), |meanwhile| meanwhile()),
            };
            outcome = outcome.and(result);
        }
        return outcome;
    }
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> =
            items.into_iter().map(|item| scope.spawn(move || work(item))).collect();
        meanwhile()?;
        threads.into_iter().try_for_each(|thread| thread.join().expect(NO_PANICS))
    })
}

/// Blocks on something outside this crate, such as epoll. `attempt` gets the longest that it may
/// block, or `None` for no limit. A simulated thread calls it with zero until it returns true.
#[inline]
pub fn wait_for(timeout: Option<Duration>, mut attempt: impl FnMut(Option<Duration>) -> bool) {
    match scheduler() {
        Some(scheduler) => scheduler
            .wait_until(timeout.unwrap_or(Duration::MAX), &mut || attempt(Some(Duration::ZERO))),
        None => _ = attempt(timeout),
    }
}

/// Ends the process with success.
pub fn exit() -> ! {
    match scheduler() {
        Some(scheduler) => scheduler.exit(),
        None => std::process::exit(0),
    }
}

pub fn sleep(duration: Duration) {
    match scheduler() {
        Some(scheduler) => scheduler.wait_until(duration, &mut || false),
        None => std::thread::sleep(duration),
    }
}

#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    if simulator().is_some() {
        simulate_contention(&|| mutex.try_lock().is_ok());
    }
    mutex.lock().expect(NO_PANICS)
}

#[cold]
fn simulate_contention(is_free: &dyn Fn() -> bool) {
    if let Some(scheduler) = scheduler() {
        scheduler.wait_until(Duration::MAX, &mut || is_free());
    }
}

/// The contents of a mutex that nobody else can reach.
#[inline]
pub fn unshared<T>(mutex: &mut Mutex<T>) -> &mut T {
    mutex.get_mut().expect(NO_PANICS)
}

/// Returns nothing once the senders are gone.
pub fn receive<T>(receiver: &Receiver<T>) -> Option<T> {
    if scheduler().is_some() {
        receive_within(receiver, Duration::MAX)
    } else {
        receiver.recv().ok()
    }
}

pub fn receive_within<T>(receiver: &Receiver<T>, timeout: Duration) -> Option<T> {
    let Some(scheduler) = scheduler() else { return receiver.recv_timeout(timeout).ok() };
    let mut outcome = Err(TryRecvError::Empty);
    scheduler.wait_until(timeout, &mut || {
        outcome = receiver.try_recv();
        !matches!(outcome, Err(TryRecvError::Empty))
    });
    outcome.ok()
}

/// A condition variable.
#[derive(Default)]
pub struct Signal {
    condition: Condvar,
    /// Counts notifications. A simulated thread waits for this to change.
    notifications: AtomicU64,
}

impl Signal {
    pub fn notify_one(&self) {
        if simulator().is_some() {
            self.notifications.fetch_add(1, Relaxed);
        } else {
            self.condition.notify_one();
        }
    }

    /// Releases `guard`, which must be that of `mutex`, until a notification comes or the time is
    /// up.
    pub fn wait<'m, T>(
        &self,
        mutex: &'m Mutex<T>,
        guard: MutexGuard<'m, T>,
        timeout: Duration,
    ) -> MutexGuard<'m, T> {
        let Some(scheduler) = scheduler() else {
            return self.condition.wait_timeout(guard, timeout).expect(NO_PANICS).0;
        };
        let notifications = self.notifications.load(Relaxed);
        drop(guard);
        scheduler.wait_until(timeout, &mut || self.notifications.load(Relaxed) != notifications);
        lock(mutex)
    }
}
