//! The thread that forces the AOF to disk, and retries failed writes.
//!
//! One sync serves every round that arrived during the one before.

use super::aof::AofPhase;

use crate::durability::Durability;
use ostraca_config::AppendFsync;

use ostraca_runtime::{Instant, lock};
use std::time::Duration;

const SYNC_PERIOD: Duration = Duration::from_secs(1);
const RETRY_PERIOD: Duration = Duration::from_millis(100);

pub fn run(durability: &Durability) {
    let mut last_sync = Instant::now();
    let mut aof = durability.aof();
    loop {
        let is_due = match aof.policy(durability) {
            AppendFsync::Always => true,
            AppendFsync::EverySecond => last_sync.elapsed() >= SYNC_PERIOD,
            AppendFsync::No => false,
        };
        let is_awaited = aof.awaited > aof.synced;
        let must_sync = (is_due || is_awaited) && aof.is_whole() && aof.synced < aof.written;
        // Work frees the lock, so a signal may be missed, and the thread must look again before it waits.
        let has_work = must_sync || aof.has_retired();
        if has_work || aof.failure().is_some() {
            let is_disk_full = std::mem::take(&mut aof.has_found_disk_full);
            drop(aof);
            if is_disk_full {
                super::history::give_up(durability);
            }
            durability.flush_aof();
            aof = durability.aof();
            let (set, position) = (aof.set(), aof.flushed);
            // After a switch, `position` would cover writes that these files do not hold.
            let writer = aof.writer.as_ref().filter(|_| must_sync && aof.is_whole());
            let files = writer.map(|writer| writer.files().clone());
            drop(aof);
            if let Some(files) = files {
                last_sync = Instant::now();
                let _turn = lock(&durability.syncing);
                let outcome = durability.timed_fsync(|| files.sync());
                let mut aof = durability.aof();
                match outcome {
                    Ok(()) if aof.breakage.is_some() => {}
                    Ok(()) => aof.synced = aof.synced.max(position),
                    // A new AOF with a base of its own does not depend on the one that failed.
                    Err(_) if aof.set() != set && aof.phase == AofPhase::Starting => {}
                    Err(error) => aof.mark_broken(durability, &error),
                }
            }
            durability.release_replies();
            aof = durability.aof();
        }

        if (!has_work || aof.failure().is_some()) && !aof.has_retired() {
            let pause = if aof.writer.is_some() { RETRY_PERIOD } else { Duration::MAX };
            aof = durability.sync_wanted.wait(&durability.aof, aof, pause);
        }
    }
}
