//! The thread that forces the AOF to disk, retries failed writes, and answers WAITAOF.
//!
//! One sync serves every round that arrived during the one before.

use super::aof::AofPhase;
use super::{Aof, Outcome, in_parallel};
use crate::clock::{self, Instant};
use crate::lock;
use crate::server::Server;
use ostraca_config::AppendFsync;
use ostraca_persistence::aof::AofFiles;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const SYNC_PERIOD: Duration = Duration::from_secs(1);
const RETRY_PERIOD: Duration = Duration::from_millis(100);

pub fn run(server: &Server) {
    let (persistence, mut last_sync) = (&server.persistence, Instant::now());
    let mut aof = persistence.aof();
    loop {
        let is_due = match aof.policy(server) {
            AppendFsync::Always => true,
            AppendFsync::EverySecond => last_sync.elapsed() >= SYNC_PERIOD,
            AppendFsync::No => false,
        };
        let is_awaited = aof
            .waiters
            .iter()
            .any(|(position, waiter)| waiter.needs_disk && *position > aof.synced);
        let must_sync = (is_due || is_awaited) && aof.is_whole() && aof.synced < aof.written;
        if must_sync || aof.failure().is_some() {
            aof.flush(server);
            let (set, position) = (aof.set(), aof.flushed);
            let files =
                aof.writer.as_ref().filter(|_| must_sync).map(|writer| writer.files().clone());
            drop(aof);
            if let Some(files) = files {
                last_sync = Instant::now();
                let _turn = lock(&persistence.syncing);
                let outcome = sync(&files);
                let mut aof = persistence.aof();
                match outcome {
                    Ok(()) if aof.breakage.is_some() => {}
                    Ok(()) => aof.synced = aof.synced.max(position),
                    // An AOF that is starting owes nothing to the one before.
                    Err(_) if aof.set() != set && aof.phase == AofPhase::Starting => {}
                    Err(error) => aof.break_down(server, &error),
                }
            }
            server.retirement.release(server);
            aof = persistence.aof();
        }
        let pause = answer_waiters(server, &mut aof);
        if !must_sync || aof.failure().is_some() {
            let pause =
                if aof.writer.is_some() || !aof.waiters.is_empty() { pause } else { Duration::MAX };
            aof = persistence.sync_wanted.wait(&persistence.aof, aof, pause);
        }
    }
}

/// Syncs the files side by side, so that they share the file system's commit.
pub fn sync(files: &AofFiles) -> Outcome {
    let mut dirty = files.dirty();
    let (first, sync) = (dirty.next(), |shard| Ok(files.sync(shard)?));
    in_parallel(dirty, sync, || first.map_or(Ok(()), sync))
}

/// Returns how long the thread may sleep.
fn answer_waiters(server: &Server, aof: &mut Aof) -> Duration {
    let (now, mut pause) = (clock::now(), RETRY_PERIOD);
    for (position, waiter) in std::mem::take(&mut aof.waiters) {
        let is_durable = aof.is_durable(position);
        let left = waiter.deadline.map_or(i64::MAX, |deadline| deadline - now);
        let replicas = server.replication.hub().replicas_with_durable(waiter.offset.load(Relaxed));
        if left <= 0 || (is_durable || !waiter.needs_disk) && replicas as i64 >= waiter.replicas {
            let reply = format!("*2\r\n:{}\r\n:{replicas}\r\n", u8::from(is_durable));
            server.answer(waiter.client, reply.into());
        } else if server.clients.contains_key(&waiter.client.id) {
            pause = pause.min(Duration::from_millis(left as u64));
            aof.waiters.push((position, waiter));
        }
    }
    pause
}
