//! Finds and kills the processes that a run of this program has started.

use std::{fs, panic, process};

use rustix::process::{Pid, Signal, kill_process};

pub fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().flat_map(str::parse).collect()
}

/// Kills a child of ours and its descendants. It is stopped first, so that it starts no more.
pub fn kill_tree(pid: u32) {
    let Some(target) = Pid::from_raw(pid as i32) else { return };
    // Either signal fails only if the process has already ended.
    let _ = kill_process(target, Signal::STOP);
    for child in children(pid) {
        kill_tree(child);
    }
    let _ = kill_process(target, Signal::KILL);
}

/// A release build aborts on a panic and drops nothing, which would leave its servers running.
pub fn kill_children_on_panic() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        print(info);
        for child in children(process::id()) {
            kill_tree(child);
        }
    }));
}
