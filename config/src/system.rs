//! What the system gives this process.

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// The bytes of memory that the process may use: the lowest limit of its cgroup and that cgroup's
/// ancestors, or else the machine's memory. It is 0 if the system does not say.
pub fn available_memory() -> u64 {
    let Ok(mut system) = System::new() else { return 0 };
    let own = Pid::from_u32(std::process::id());
    system.refresh_memory();
    let details = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, details);
    let limits = system.process(own).and_then(|process| process.cgroup_limits());
    limits.map_or(system.total_memory(), |limits| limits.total_memory)
}
