//! The limit on open files, and how many clients it allows.

use ostraca_config::Config;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Descriptors kept for listeners, the server log, locks, manifests and the merge of a snapshot.
const RESERVED_FILES: u64 = 32;
/// Each worker has a poll, a waker and a ring. During a rewrite it also has its old AOF, new AOF
/// and base, and perhaps the snapshot of a shutdown.
const FILES_PER_WORKER: u64 = 7;
/// Loading opens every AOF at once, and an earlier server may have had many more workers.
const FILES_TO_LOAD: u64 = 4096;

/// Raises the limit on open files towards what `maxclients` needs. Returns the clients it allows.
pub fn raise_file_limit(config: &Config) -> usize {
    let reserved = RESERVED_FILES + FILES_PER_WORKER * config.workers as u64;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.unwrap_or(u64::MAX);
    let wanted =
        (config.maxclients as u64 + reserved).max(FILES_TO_LOAD).min(maximum.unwrap_or(u64::MAX));
    let raised = wanted > current
        && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
    (if raised { wanted } else { current }).saturating_sub(reserved) as usize
}
