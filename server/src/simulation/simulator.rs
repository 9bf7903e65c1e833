//! Puts the scheduler in the system's place, for the clocks, threads, waits and disk of the server.

use super::{device, disk, eviction, fiber, link, scheduler};
use ostraca_runtime::Simulator;
use ostraca_runtime::device::Device;
use ostraca_runtime::disk::Disk;
use std::sync::Arc;
use std::time::Duration;

pub struct Simulated;

impl Simulator for Simulated {
    fn wall_clock(&self) -> Duration {
        scheduler::time()
    }

    fn monotonic_clock(&self) -> Duration {
        scheduler::monotonic_time()
    }

    fn spawn(&self, work: Box<dyn FnOnce() + Send>) {
        scheduler::spawn(work);
    }

    fn exit(&self) -> ! {
        scheduler::exit()
    }

    fn can_wait(&self) -> bool {
        fiber::is_inside()
    }

    fn wait_until(&self, timeout: Duration, is_done: &mut dyn FnMut() -> bool) {
        scheduler::wait_for(timeout, || is_done().then_some(()));
    }

    fn preempt(&self) {
        scheduler::pause();
    }

    fn disk(&self) -> Option<Arc<dyn Disk>> {
        disk::mounted_disk()
    }

    fn device(&self) -> Box<dyn Device> {
        Box::new(device::SlowDevice::default())
    }

    fn used_memory(&self) -> usize {
        eviction::used_memory() + link::used_memory()
    }

    fn choose(&self, count: usize) -> usize {
        scheduler::random().usize(..count)
    }
}
