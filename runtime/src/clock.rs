//! The wall clock and the monotonic clock.
//!
//! Invariant: keys' deadlines follow the wall clock, forwards and back, and a command reads it as
//! its round's time. Waits and timeouts follow the monotonic clock, so setting the date changes
//! none.

use crate::simulator::simulator;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::{ClockId, clock_gettime};
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

#[inline]
pub fn since_epoch() -> Duration {
    match simulator() {
        Some(simulator) => simulator.wall_clock(),
        None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
    }
}

/// Unix milliseconds.
#[inline]
pub fn now() -> i64 {
    let time = since_epoch();
    time.as_secs() as i64 * 1000 + i64::from(time.subsec_millis())
}

/// Milliseconds from an arbitrary start. They never go back.
#[inline]
pub fn monotonic() -> i64 {
    (monotonic_nanoseconds() / 1_000_000) as i64
}

#[inline]
fn monotonic_nanoseconds() -> u64 {
    match simulator() {
        Some(simulator) => simulator.monotonic_clock().as_nanos() as u64,
        None => {
            let time = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has this clock");
            time.tv_sec() as u64 * 1_000_000_000 + time.tv_nsec() as u64
        }
    }
}

/// The user and system time of all threads.
pub fn cpu_time() -> [Duration; 2] {
    let usage = getrusage(UsageWho::RUSAGE_SELF).expect("a process may ask about itself");
    [usage.user_time(), usage.system_time()]
        .map(|time| Duration::from_micros(time.num_microseconds() as u64))
}

/// The CPU time of the calling thread. Reading it costs a system call.
pub fn thread_cpu_nanoseconds() -> u64 {
    let time = clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("Linux has this clock");
    time.num_nanoseconds() as u64
}

/// Like [`std::time::Instant`]. The simulator may switch threads when one is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(u64);

impl Instant {
    #[inline]
    pub fn now() -> Self {
        if let Some(simulator) = simulator() {
            simulator.preempt();
        }
        Self(monotonic_nanoseconds())
    }

    #[inline]
    pub fn elapsed(&self) -> Duration {
        Self::now() - *self
    }

    #[inline]
    pub fn nanoseconds_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanoseconds_since(earlier))
    }
}
