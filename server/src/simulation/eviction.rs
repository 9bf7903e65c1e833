//! A full server under the seeded scheduler. Which keys it evicts is its own choice, so there is no
//! oracle: the checks are on what must hold whichever it chose.
//!
//! Invariant: each key is written once, by a GETSET, which counts a miss. So the counters tell how
//! many keys there are, and the simulated memory follows from that.

use super::data::Data;
use super::disk::{Fuse, SlowDisk};
use super::machine::{self, Socket};
use super::memory_disk::MemoryDisk;
use super::scheduler::{self, Scheduler};
use crate::host::Server;
use crate::{assembly, durability};
use fastrand::Rng;
use ostraca_engine::cron;
use ostraca_test_support::Reply;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

const USUAL_SEEDS: Range<u64> = 0..24;
const KEY_BYTES: usize = 100;
/// The keys that fit in `maxmemory`.
const CAPACITY: usize = 40;
const CLIENTS: usize = 3;
const WRITES_PER_CLIENT: usize = 30;
const POLICIES: [&str; 8] = [
    "noeviction",
    "allkeys-lru",
    "allkeys-lfu",
    "allkeys-random",
    "allkeys-adaptive",
    "volatile-lrm",
    "volatile-random",
    "volatile-ttl",
];

thread_local! {
    /// The server, and the bytes that it uses without any keys.
    static METERED: RefCell<(Weak<Server>, usize)> = const { RefCell::new((Weak::new(), 0)) };
}

pub fn used_memory() -> usize {
    METERED.with_borrow(|(server, fixed_bytes)| {
        let Some(server) = server.upgrade() else { return 0 };
        let written = server.engine.shared.total(|counters| &counters.keyspace_misses);
        fixed_bytes + written.saturating_sub(evicted(&server)) as usize * KEY_BYTES
    })
}

fn evicted(server: &Server) -> u64 {
    server.engine.shared.total(|counters| &counters.evicted_keys)
}

/// What the clients were told.
#[derive(Default)]
struct Outcomes {
    accepted: RefCell<BTreeSet<String>>,
    refusals: Cell<usize>,
    finished_clients: Cell<usize>,
}

/// Writes two keys at a time, in pipelined transactions. A few of them have no deadline.
fn write(server: &Server, client: usize, tag: &str, outcomes: &Outcomes) {
    let (mut socket, mut random) = (Socket::connect(server), scheduler::random());
    let mut numbers = 0..WRITES_PER_CLIENT;
    while !numbers.is_empty() {
        let name = |number: usize| {
            let kind = if number < WRITES_PER_CLIENT / 5 { "lasting" } else { "brief" };
            [format!("{kind}{client}.{number}{tag}"), format!("brief{client}.{number}b")]
        };
        let pairs: Vec<_> = numbers.by_ref().take(random.usize(1..=4)).map(name).collect();
        let mut requests = String::new();
        for [first, second] in &pairs {
            let expiring = if first.starts_with("lasting") { second } else { first };
            requests += &format!(
                "MULTI\r\nGETSET {first} v\r\nGETSET {second} v\r\n\
                 EXPIRE {expiring} 1000\r\nEXPIRE {second} 2000\r\nEXEC\r\n"
            );
        }
        socket.send(requests.as_bytes());
        let mut replies = Vec::new();
        let answered = scheduler::wait_for(Duration::from_secs(10), || {
            socket.receive(&mut replies);
            (replies.len() == 6 * pairs.len()).then_some(())
        });
        assert!(answered.is_some(), "client {client} lacks a reply");
        for (pair, replies) in pairs.into_iter().zip(replies.chunks(6)) {
            if let Reply::Array(results) = &replies[5] {
                assert!(!results.iter().any(Reply::is_error), "a transaction ran in part");
                outcomes.accepted.borrow_mut().extend(pair);
            } else {
                outcomes.refusals.update(|count| count + 1);
            }
        }
        scheduler::sleep(Duration::from_micros(random.u64(..3_000)));
    }
    outcomes.finished_clients.update(|count| count + 1);
}

pub fn run_until(scheduler: &mut Scheduler, is_reached: impl Fn() -> bool) {
    let deadline = scheduler::monotonic_time() + Duration::from_secs(60);
    loop {
        scheduler.settle();
        if is_reached() {
            return;
        }
        assert!(scheduler::monotonic_time() < deadline, "the server hangs");
        scheduler.skip_to_next_deadline();
    }
}

/// Starts a server on the disk, with its cron, and waits until it has loaded.
pub fn start(flags: &str, disk: &MemoryDisk, random: &mut Rng) -> (Scheduler, Arc<Server>) {
    let (born, switch_odds) = (Duration::from_secs(1_800_000_000), random.choice([3, 10, 200]));
    let mut scheduler = Scheduler::new(random.fork(), born, switch_odds);
    let server = machine::start(flags);
    SlowDisk::mount(disk.clone(), Fuse::None);
    let is_loaded = Rc::new(Cell::new(false));
    let (ticked, loaded) = (Arc::clone(&server), Rc::clone(&is_loaded));
    scheduler::spawn(move || {
        durability::start(&ticked.durability).unwrap();
        while ticked.engine.state().loading {
            scheduler::sleep(cron::PERIOD);
        }
        loaded.set(true);
        loop {
            assembly::tick(&ticked);
            scheduler::sleep(cron::PERIOD.mul_f32(scheduler::random().f32()));
        }
    });
    run_until(&mut scheduler, || is_loaded.get());
    (scheduler, server)
}

fn keys(scheduler: &mut Scheduler, server: &Server) -> BTreeSet<String> {
    let (sender, data) = mpsc::channel();
    let engine = &server.engine;
    engine.run(engine.sharding().everything(), move |db| _ = sender.send(Data::read(db)));
    scheduler.settle();
    let recipes = data.try_recv().expect("every task runs").to_string();
    recipes.lines().map(|line| line.split(' ').nth(1).unwrap().into()).collect()
}

/// Returns how many keys were evicted.
fn simulate(seed: u64) -> usize {
    fastrand::seed(seed);
    let mut random = Rng::with_seed(seed).fork();
    let policy = POLICIES[seed as usize % POLICIES.len()];
    let workers = [1, 3, 4, 3, 64][seed as usize % 5];
    // With a large limit, the excess is left to background slices. With a small one, writes evict.
    let fixed_bytes = random.choice([0, 100 << 20]).unwrap();
    let tag = random.choice(["", "{tag}"]).unwrap();
    let flags = format!("--workers {workers} --appendonly yes --appendfsync always");
    let limit = fixed_bytes + CAPACITY * KEY_BYTES;
    let full_flags = format!("{flags} --maxmemory {limit} --maxmemory-policy {policy}");
    println!("Seed {seed}: {full_flags}");

    let disk = MemoryDisk::default();
    let (mut scheduler, server) = start(&full_flags, &disk, &mut random);
    METERED.set((Arc::downgrade(&server), fixed_bytes));
    let outcomes = Rc::new(Outcomes::default());
    for client in 0..CLIENTS {
        let (server, outcomes) = (Arc::clone(&server), Rc::clone(&outcomes));
        scheduler::spawn(move || write(&server, client, tag, &outcomes));
    }
    run_until(&mut scheduler, || outcomes.finished_clients.get() == CLIENTS);
    let end = scheduler::monotonic_time() + 2 * cron::PERIOD;
    run_until(&mut scheduler, || scheduler::monotonic_time() >= end);

    let (held, accepted) = (keys(&mut scheduler, &server), outcomes.accepted.take());
    let evicted = evicted(&server) as usize;
    assert!(held.is_subset(&accepted), "a refused transaction has written");
    assert_eq!(held.len() + evicted, accepted.len(), "a key is missing that was not evicted");
    if policy == "noeviction" {
        // The last transaction that runs finds the memory used up exactly.
        assert_eq!((held.len(), evicted), (CAPACITY + 2, 0));
    } else {
        assert_eq!(outcomes.refusals.get(), 0, "a write was refused with keys left to evict");
        assert_eq!(held.len(), CAPACITY, "the server at rest is not just full");
    }
    if policy.starts_with("volatile") {
        let mut lost = accepted.difference(&held);
        assert!(lost.all(|key| key.starts_with("brief")), "a key without a deadline was evicted");
    }

    drop((scheduler, server));
    METERED.set((Weak::new(), 0));
    let (mut scheduler, server) = start(&flags, &disk, &mut random);
    assert_eq!(keys(&mut scheduler, &server), held, "the AOF has other keys");
    evicted
}

#[test]
fn a_full_server_evicts_or_refuses_as_one() {
    let seeds =
        std::env::var("OSTRACA_SEEDS").map_or(USUAL_SEEDS, |text| super::parse_seeds(&text));
    let evicted: usize = seeds.clone().map(simulate).sum();
    assert!(evicted > 0 || seeds != USUAL_SEEDS);
}
