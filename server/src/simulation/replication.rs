//! A primary and a chain of replicas in one run, over links that break.
//!
//! Invariant: whatever a replica shows is the oracle's data after some request of the primary's
//! order, it never goes back, and in the end it has everything.

use super::clients::Clients;
use super::data::Data;
use super::disk::{Fuse, SlowDisk};
use super::history::{self, History, Shared};
use super::link::{self, Follower, Network};
use super::memory_disk::MemoryDisk;
use super::oracle::Oracle;
use super::scheduler::{self, Scheduler};
use super::workload::Workload;
use super::{life, machine, seeds_or, with_story};
use crate::host::Server;
use crate::{assembly, durability, repl};
use fastrand::Rng;
use ostraca_engine::cron;
use ostraca_runtime::clock;
use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

const USUAL_SEEDS: Range<u64> = 0..40;
const BORN: Duration = Duration::from_secs(1_800_000_000);
/// No run is this long, unless a replica is stuck.
const MAX_AGE: Duration = Duration::from_secs(120);
/// It goes by reference, and is larger than the backlog.
const LARGE: usize = 70_000;

/// How much the runs have covered.
#[derive(Debug, Default)]
struct Tally {
    full_syncs: u64,
    partial_resyncs: u64,
    refused_resyncs: u64,
    states_shown: usize,
    aofs_loaded: usize,
}

fn flags(appendonly: bool, random: &mut Rng) -> String {
    format!(
        "--workers {} --appendonly {} --repl-diskless-sync {} --repl-diskless-sync-delay 0 \
         --repl-backlog-size 16kb --repl-ping-replica-period 1 --dir {}",
        random.u8(1..=4),
        if appendonly { "yes" } else { "no" },
        if random.bool() { "yes" } else { "no" },
        std::env::temp_dir().display(),
    )
}

fn wait_until(mut is_reached: impl FnMut() -> bool) {
    while !is_reached() {
        scheduler::sleep(Duration::from_millis(20));
    }
}

/// Loads the server's own disk, and starts its cron.
fn boot(server: &Arc<Server>, disk: &MemoryDisk) {
    SlowDisk::mount(disk.clone(), Fuse::None);
    durability::start(&server.durability).unwrap();
    wait_until(|| !server.engine.state().loading);
    let server = Arc::clone(server);
    scheduler::spawn(move || {
        loop {
            assembly::tick(&server);
            scheduler::sleep(cron::PERIOD);
        }
    });
}

fn data_of(server: &Server) -> Data {
    server.engine.run_global_and_wait(|db| Data::read(db))
}

fn position(server: &Server) -> (String, u64) {
    let primary = server.replication.primary();
    (primary.backlog().replid().into(), primary.backlog().offset())
}

/// Runs clients in bursts, so that their writes fall before, in and between syncs.
fn play(network: &Network, history: &Shared, mut workload: Workload, mut random: Rng) {
    let Network { primary, clients, followers, .. } = network;
    boot(primary, &MemoryDisk::default());
    history.borrow_mut().start = Some(data_of(primary));
    for follower in followers {
        boot(&follower.server, &follower.disk);
    }
    for burst in 0..3 {
        clients.start(&mut workload, &mut random);
        if random.u8(..6) == 0 {
            let large = format!("SET large {}", "v".repeat(LARGE));
            clients.start_one(vec![workload.request(&large), workload.request("DEL large")]);
        }
        if burst == 0 {
            scheduler::sleep(Duration::from_micros(random.u64(..4_000)));
            for follower in followers {
                repl::start(&follower.server.replication);
            }
        }
        wait_until(|| clients.are_done());
        // A link is tried again after a second, at the earliest.
        let second = 1000 - (scheduler::monotonic_time() - BORN).subsec_millis();
        scheduler::sleep(Duration::from_millis(random.choice([1, second.into(), 1100]).unwrap()));
    }
    network.is_reliable.set(true);
    // A timeout may let a connection go on, so this is repeated until nothing else has run.
    loop {
        let requests = requests_of_clients(network, history);
        scheduler::sleep(2 * cron::PERIOD);
        let end = data_of(primary);
        let has_all = |it: &Follower| position(&it.server) == position(primary);
        wait_until(|| followers.iter().all(has_all));
        // The AOF of a replica begins anew after a full sync.
        let has_aof = |it: &Server| {
            let is_on = it.durability.aof().position().is_some();
            is_on && it.durability.status().running().is_none()
        };
        wait_until(|| followers.iter().all(|it| !it.appendonly || has_aof(&it.server)));
        if requests_of_clients(network, history) == requests {
            history.borrow_mut().end = Some(end);
            break;
        }
    }
    for follower in followers {
        let end = data_of(&follower.server);
        follower.shown.lock().unwrap().push(end);
    }
}

fn requests_of_clients(network: &Network, history: &Shared) -> usize {
    let links = network.links.borrow();
    history.borrow().events().filter(|(_, event)| !links.contains(&event.connection)).count()
}

/// The primary's data at its start, and after each request.
fn states_of(history: &History, links: &[usize]) -> Vec<Data> {
    let mut oracle = Oracle::new(history, history.start.as_ref().unwrap());
    let mut states = vec![oracle.data()];
    for (round, event) in history.events().filter(|(_, it)| !links.contains(&it.connection)) {
        if let Some((_, time)) = history.rounds[round].ticket {
            oracle.advance_to(time);
        }
        let requests = &history.connections[event.connection].requests;
        match event.request {
            Some(index) => oracle.run(event.connection, &requests[index]),
            None => oracle.time_out(event.connection),
        }
        states.push(oracle.data());
    }
    states
}

fn simulate(seed: u64, lives: &mut Vec<Shared>, tally: &mut Tally) {
    fastrand::seed(seed);
    let mut random = Rng::with_seed(seed).fork();
    let workload = Workload::new(random.fork());
    let flags_of_primary = flags(random.bool(), &mut random);
    let history = Shared::new(History { flags: flags_of_primary, ..History::default() }.into());
    lives.push(Rc::clone(&history));

    let mut scheduler = Scheduler::new(random.fork(), BORN, random.choice([3, 10, 40, 200]));
    history::record(Some(Rc::clone(&history)));
    let primary = machine::start(&history.borrow().flags);
    let follower = |number| {
        let appendonly = random.u8(..3) == 0;
        Follower::new(number, flags(appendonly, &mut random), appendonly)
    };
    let followers = (0..1 + u16::from(seed.is_multiple_of(4))).map(follower).collect();
    let clients = Clients::new(Arc::clone(&primary), Rc::clone(&history));
    let network = Network::install(primary, clients, followers);
    let is_over = Rc::new(Cell::new(false));
    scheduler::spawn({
        let (network, history, is_over) = (network.clone(), history.clone(), is_over.clone());
        let random = random.fork();
        move || {
            play(&network, &history, workload, random);
            is_over.set(true);
        }
    });
    loop {
        if scheduler.step() {
            continue;
        }
        assert!(!network.has_failed.get(), "a link failed although nothing broke it");
        assert!(scheduler::monotonic_time() < BORN + MAX_AGE, "a replica never catches up");
        if is_over.get() {
            break;
        }
        scheduler.skip_to_next_deadline();
    }
    let counts = &network.primary.replication.primary().counts;
    tally.full_syncs += counts.full_syncs;
    tally.partial_resyncs += counts.partial_syncs;
    tally.refused_resyncs += counts.refused_partial_syncs;
    let now = clock::since_epoch();
    history::record(None);
    drop(scheduler);
    link::uninstall();

    let states = states_of(&history.borrow(), &network.links.borrow());
    for follower in &network.followers {
        check(follower, &states, tally);
        if follower.appendonly {
            let flags = follower.flags.clone();
            let restart = Shared::new(History { flags, ..History::default() }.into());
            lives.push(Rc::clone(&restart));
            life::live(&restart, &follower.disk, None, now, &mut random);
            let is_whole = states.last().unwrap().becomes(restart.borrow().start.as_ref().unwrap());
            assert!(is_whole, "the AOF of a replica lacks the primary's data");
            tally.aofs_loaded += 1;
        }
    }
}

fn check(follower: &Follower, states: &[Data], tally: &mut Tally) {
    let Follower { server, flags, shown, .. } = follower;
    let failures = server.replication.primary().counts.failed_commands;
    assert_eq!(failures, 0, "commands failed on the replica with {flags}");
    let (shown, mut at) = (shown.lock().unwrap(), 0);
    for data in shown.iter() {
        let Some(ahead) = states[at..].iter().position(|state| state.becomes(data)) else {
            panic!("the replica with {flags} shows no state from request {at} on:\n{data}");
        };
        at += ahead;
        tally.states_shown += usize::from(ahead > 0);
    }
    let end = shown.last().unwrap();
    assert!(states.last().unwrap().becomes(end), "the replica with {flags} ends with:\n{end}");
}

#[test]
fn a_replica_shows_only_states_of_its_primary_and_ends_with_the_last() {
    let (seeds, mut tally) = (seeds_or(USUAL_SEEDS), Tally::default());
    for seed in seeds.clone() {
        with_story(seed, |lives| simulate(seed, lives, &mut tally));
    }
    println!("Seeds {seeds:?}: {tally:?}");
    let rarest = tally.partial_resyncs.min(tally.refused_resyncs).min(tally.aofs_loaded as u64);
    assert!(seeds != USUAL_SEEDS || rarest > 0 && tally.states_shown > 200, "{tally:?}");
}

#[test]
fn a_seed_decides_what_the_replicas_get() {
    let story_of = |seed| {
        let mut tally = Tally::default();
        let lives = with_story(seed, |lives| simulate(seed, lives, &mut tally));
        format!("{}{tally:?}", super::story(&lives))
    };
    for seed in 0..3 {
        assert_eq!(story_of(seed), story_of(seed));
    }
}
