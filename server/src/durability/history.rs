//! Decides how long the AOF's replaced generations stay, for `ostraca export --until`.
//!
//! Invariant: they stay no longer than `aof-history-seconds`, and never keep a write or a save from
//! succeeding for long. The oldest go first.

use crate::durability::Durability;
use ostraca_persistence::{FileSet, History};
use ostraca_runtime::{clock, lock};
use ostraca_storage::memory;
use std::error::Error;
use std::io::{self, ErrorKind};

/// The disk space that stays free for the AOF's next writes, beyond that for a save.
const RESERVE: u64 = 64 << 20;

/// Keeps the files that the rewrite of generation `successor` is about to replace.
pub fn keep(durability: &Durability, successor: FileSet) {
    if durability.engine.state().config.aof_history_seconds > 0
        && let Err(error) = durability.with_files(|files| {
            files.data.aof().keep_in_history(successor.generation, clock::now() / 1000)
        })
    {
        log::warn!("The AOF from before the rewrite is not kept for export --until: {error}");
        keep_newest(durability, 0);
    }
}

/// The history, if this server owns the AOF. Removing large files is slow, so it is used unlocked.
fn owned(durability: &Durability) -> Option<History> {
    let files = lock(&durability.files);
    let aof = files.as_ref()?.data.aof();
    aof.is_locked().then(|| aof.history())
}

fn keep_newest(durability: &Durability, count: usize) {
    if let Some(Err(error)) = owned(durability).map(|history| history.keep_newest(count)) {
        log::debug!("Cannot remove the AOF's history: {error}");
    }
}

/// Removes the generations that are too old, or that the disk has no room for.
pub fn trim(durability: &Durability) {
    let Some(history) = owned(durability) else { return };
    let all = history.list().unwrap_or_default();
    if all.is_empty() {
        return;
    }
    let config = &durability.engine.state().config;
    let oldest = (clock::now() / 1000).saturating_sub_unsigned(config.aof_history_seconds);
    let recent =
        all.iter().rev().take_while(|it| config.aof_history_seconds > 0 && it.time >= oldest);
    let sizes: Vec<_> = recent.map(|replaced| history.bytes(*replaced)).collect();
    let free = rustix::fs::statvfs(config.dir.join(&config.appenddirname))
        .map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    // A save takes twice the size of its RDB, which is seldom more than the memory in use.
    let count = fitting(&sizes, free, RESERVE + 2 * memory::used() as u64);
    if count < sizes.len() {
        log::warn!("Giving up the AOF's oldest history, since the disk has {free} bytes free");
    }
    if count < all.len() {
        keep_newest(durability, count);
    }
}

/// How many generations of these sizes, newest first, may stay on a disk that has `free` bytes
/// beside them. They must leave `needed` bytes free, and as many as they take.
fn fitting(sizes: &[u64], free: u64, needed: u64) -> usize {
    let (room, mut taken) = (free.saturating_add(sizes.iter().sum()), 0);
    let fits = |size: &&u64| {
        taken += **size;
        room - taken >= needed.max(taken)
    };
    sizes.iter().take_while(fits).count()
}

pub fn is_disk_full(error: &(dyn Error + 'static)) -> bool {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let mut kinds = causes.filter_map(|cause| cause.downcast_ref().map(io::Error::kind));
    kinds.any(|kind| matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

/// Removes the whole history, after a write has found the disk full.
pub fn give_up(durability: &Durability) {
    if owned(durability).is_some_and(|history| history.list().is_ok_and(|all| !all.is_empty())) {
        log::warn!("Giving up the AOF's history, since the disk is full");
        keep_newest(durability, 0);
    }
}

/// Follows a save or a rewrite, which may have found the disk full, or have filled it.
pub fn review(durability: &Durability, outcome: &super::Outcome) {
    if outcome.as_ref().is_err_and(|error| is_disk_full(&**error)) {
        give_up(durability);
    } else {
        trim(durability);
    }
}

#[test]
fn history_leaves_room_for_a_save_and_takes_at_most_half_of_the_rest() {
    assert_eq!(fitting(&[10, 10, 10], 100, 50), 3);
    assert_eq!(fitting(&[10, 10, 10], 35, 50), 1);
    assert_eq!(fitting(&[10, 10, 10], 5, 50), 0);
    assert_eq!(fitting(&[40, 40, 40], 100, 1), 2);
    assert_eq!(fitting(&[40], u64::MAX, 1), 1);
}
