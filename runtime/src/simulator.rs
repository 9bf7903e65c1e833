//! The interface of a simulator, which replaces clocks, threads and the disk on the thread that
//! runs it.

use crate::device::Device;
use crate::disk::Disk;
use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

pub trait Simulator {
    /// The time since 1970.
    fn wall_clock(&self) -> Duration;
    fn monotonic_clock(&self) -> Duration;
    fn spawn(&self, work: Box<dyn FnOnce() + Send>);
    /// Stands for the end of the caller's process.
    fn exit(&self) -> !;
    /// Whether the caller is one of the simulated threads, and not the code that drives them.
    fn can_wait(&self) -> bool;
    /// Runs other threads until `is_done` or the timeout. A failed attempt must change nothing.
    fn wait_until(&self, timeout: Duration, is_done: &mut dyn FnMut() -> bool);
    /// Lets the simulator switch to another thread here.
    fn preempt(&self);
    /// The disk that stands for every folder.
    fn disk(&self) -> Option<Arc<dyn Disk>>;
    /// An empty file for the disk tier.
    fn device(&self) -> Box<dyn Device>;
    /// The bytes that count against `maxmemory`.
    fn used_memory(&self) -> usize;
    /// A number below `count`.
    fn choose(&self, count: usize) -> usize;
}

thread_local! {
    static SIMULATOR: Cell<Option<&'static dyn Simulator>> = const { Cell::new(None) };
}

/// Puts a simulator in the system's place on this thread, or takes it away.
pub fn simulate(simulator: Option<&'static dyn Simulator>) {
    SIMULATOR.set(simulator);
}

#[inline]
pub(crate) fn simulator() -> Option<&'static dyn Simulator> {
    SIMULATOR.get()
}

/// The simulator, if the caller must wait through it.
#[inline]
pub(crate) fn scheduler() -> Option<&'static dyn Simulator> {
    simulator().filter(|simulator| simulator.can_wait())
}

/// The memory in use under a simulator, whose process has an allocator that no seed decides.
#[inline]
pub fn simulated_memory() -> Option<usize> {
    simulator().map(|simulator| simulator.used_memory())
}
