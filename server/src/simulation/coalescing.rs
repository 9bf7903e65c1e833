//! Miss storms under `coalesce-misses` and the seeded scheduler. A held GET runs at a position of the
//! server's choosing, so there is no oracle: the checks are on the loads and on the waits.
//!
//! Invariant: a storm's clients all ask before its first loader acts, so that one's fate decides what
//! each of the others must get, and when.

use super::eviction::{run_until, start};
use super::machine::Socket;
use super::memory_disk::MemoryDisk;
use super::scheduler::{self, monotonic_time};
use crate::host::Server;
use fastrand::Rng;
use ostraca_test_support::Reply;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

const LIMIT: Duration = Duration::from_millis(2000);
/// Longer than the clients take to arrive, and than a period of cron.
const LOAD_TIME: Duration = Duration::from_millis(600);
/// What the scheduler's stalls may add to a wait.
const SLACK: Duration = Duration::from_millis(200);

/// What becomes of the first loader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Writes,
    Leaves,
    Stalls,
}

struct Storm {
    key: String,
    fate: Fate,
    /// When the first nil came.
    missed_at: Cell<Option<Duration>>,
    /// The reply that each other patient client got, and when.
    answers: RefCell<Vec<(Reply, Duration)>>,
}

fn await_replies(socket: &mut Socket, count: usize, patience: Duration) -> Option<Vec<Reply>> {
    let mut replies = Vec::new();
    scheduler::wait_for(patience, || {
        socket.receive(&mut replies);
        (replies.len() >= count).then_some(())
    })?;
    Some(replies)
}

fn call(socket: &mut Socket, request: &str, count: usize, patience: Duration) -> Vec<Reply> {
    socket.send(format!("{request}\r\n").as_bytes());
    await_replies(socket, count, patience).unwrap_or_else(|| panic!("{request} waits too long"))
}

fn read(server: &Server, storm: &Storm) {
    let (mut socket, key) = (Socket::connect(server), &storm.key);
    scheduler::sleep(Duration::from_micros(scheduler::random().u64(..300)));
    let reply = call(&mut socket, &format!("GET {key}"), 1, LIMIT + SLACK).remove(0);
    if !reply.is_null() || storm.missed_at.get().is_some() {
        return storm.answers.borrow_mut().push((reply, monotonic_time()));
    }
    storm.missed_at.set(Some(monotonic_time()));
    // A loader is never held, whoever loads the other key.
    call(&mut socket, "GET row:shared", 1, SLACK);
    scheduler::sleep(LOAD_TIME);
    match storm.fate {
        Fate::Writes => drop(call(&mut socket, &format!("SET {key} loaded"), 1, SLACK)),
        Fate::Leaves => {}
        Fate::Stalls => scheduler::sleep(LIMIT),
    }
}

/// Comes during the load, and sends more or leaves while it is held.
fn interrupt(server: &Server, storm: &Storm) {
    let (mut socket, mut random) = (Socket::connect(server), scheduler::random());
    scheduler::sleep(SLACK);
    socket.send(format!("GET {}\r\n", storm.key).as_bytes());
    scheduler::sleep(Duration::from_micros(random.u64(..500)));
    if random.bool() {
        let replies = call(&mut socket, "PING", 2, SLACK);
        assert_eq!(format!("{} {}", replies[0], replies[1]), "nil PONG");
    }
}

fn check(storm: &Storm, readers: usize) {
    let (Storm { key, fate, .. }, answers) = (storm, storm.answers.take());
    let missed_at = storm.missed_at.get().expect("somebody loads");
    assert_eq!(answers.len(), readers - 1);
    let (expected, due) = match fate {
        Fate::Writes => ("loaded", LOAD_TIME),
        Fate::Leaves => ("nil", LOAD_TIME),
        Fate::Stalls => ("nil", LIMIT),
    };
    for (reply, time) in answers {
        let waited = time - missed_at;
        assert!(
            reply.to_string() == expected && waited.abs_diff(due) <= SLACK,
            "{key}, whose loader {fate:?}, gave {reply} after {waited:?}"
        );
    }
}

fn simulate(seed: u64) {
    fastrand::seed(seed);
    let mut random = Rng::with_seed(seed).fork();
    let (workers, aof) = ([1, 2, 4][seed as usize % 3], random.choice(["yes", "no"]).unwrap());
    let limit = LIMIT.as_millis();
    let flags = format!("--workers {workers} --appendonly {aof} --coalesce-misses row:* {limit}");
    println!("Seed {seed}: {flags}");
    let (mut scheduler, server) = start(&flags, &MemoryDisk::default(), &mut random);
    let (readers, running) = (random.usize(2..8), Rc::new(Cell::new(0)));
    let spawn = |storm: &Rc<Storm>, client: fn(&Server, &Storm)| {
        let (server, storm, running) = (Arc::clone(&server), Rc::clone(storm), Rc::clone(&running));
        running.update(|count| count + 1);
        scheduler::spawn(move || {
            client(&server, &storm);
            running.update(|count| count - 1);
        });
    };
    let storms = [Fate::Writes, Fate::Leaves, Fate::Stalls].map(|fate| {
        let key = format!("row:{fate:?}{}", random.u8(..));
        Rc::new(Storm { key, fate, missed_at: Cell::new(None), answers: RefCell::default() })
    });
    for storm in storms.iter().filter(|_| random.bool()) {
        // The key has just expired, so cron removes it while its readers wait.
        spawn(storm, |server, storm| {
            call(&mut Socket::connect(server), &format!("SET {} old PX 1", storm.key), 1, SLACK);
            scheduler::sleep(Duration::from_millis(3));
        });
    }
    run_until(&mut scheduler, || running.get() == 0);
    for storm in &storms {
        for _ in 0..readers {
            spawn(storm, read);
        }
        spawn(storm, interrupt);
    }
    run_until(&mut scheduler, || running.get() == 0);
    for storm in &storms {
        check(storm, readers);
    }
    assert_eq!(server.engine.shared.total(|it| &it.cache_loads_saved), readers as u64 - 1);
}

#[test]
fn a_miss_storm_causes_one_load_and_no_wait_outlasts_its_cause() {
    for seed in super::seeds_or(0..30) {
        simulate(seed);
    }
}
