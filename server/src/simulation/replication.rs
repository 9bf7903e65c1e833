//! A primary and a chain of replicas in one run, over links that break. The replicas restart
//! meanwhile, and the primary at the end.
//!
//! Invariant: whatever a replica shows is the oracle's data after some request of the primary's
//! order, it never goes back, and in the end it has everything.

use super::clients::Clients;
use super::data::Data;
use super::history::{self, History, Shared};
use super::link::{self, Follower, Network};
use super::oracle::Oracle;
use super::restart::wait_until;
use super::scheduler::{self, Scheduler};
use super::workload::Workload;
use super::{life, machine, seeds_or, with_story};
use crate::host::Server;
use crate::repl;
use fastrand::Rng;
use ostraca_engine::cron;
use ostraca_runtime::clock;
use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const USUAL_SEEDS: Range<u64> = 0..40;
const BORN: Duration = Duration::from_secs(1_800_000_000);
/// No run is this long, unless a replica is stuck.
const MAX_AGE: Duration = Duration::from_secs(120);
/// It goes by reference, and is larger than the backlog.
const LARGE: usize = 70_000;
/// A snapshot with such a value takes more than its window and the socket's buffer.
const BALLAST: usize = 15_000;

/// How much the runs have covered.
#[derive(Debug, Default)]
struct Tally {
    full_syncs: u64,
    partial_resyncs: u64,
    refused_resyncs: u64,
    states_shown: usize,
    aofs_loaded: usize,
    resumed_replicas: usize,
    resumed_primaries: usize,
    emptied_looks: usize,
}

fn flags(appendonly: bool, random: &mut Rng) -> String {
    format!(
        "--workers {} --appendonly {} --repl-diskless-sync {} --repl-diskless-sync-delay 0 \
         --repl-backlog-size 16kb --repl-ping-replica-period 1 --dir {} \
         --client-output-buffer-limit replica 0 16kb 3600",
        random.u8(1..=4),
        if appendonly { "yes" } else { "no" },
        if random.bool() { "yes" } else { "no" },
        std::env::temp_dir().display(),
    )
}

fn data_of(server: &Server) -> Data {
    server.engine.run_global_and_wait(|db| Data::read(db))
}

/// Runs clients in bursts, so that their writes fall before, in and between syncs and restarts.
/// Returns how many restarts kept their position.
fn play(network: &Network, history: &Shared, workload: &mut Workload, mut random: Rng) -> usize {
    let Network { clients, followers, .. } = network;
    let (process, mut resumed) = (network.primary.get(), 0);
    let primary = &process.server;
    process.boot();
    history.borrow_mut().start = Some(data_of(primary));
    for follower in followers {
        follower.process.get().boot();
    }
    if random.u8(..5) == 0 {
        clients.start_one(vec![workload.request(&format!("SET ballast {}", "v".repeat(BALLAST)))]);
    }
    for burst in 0..3 {
        clients.start(workload, &mut random);
        if random.u8(..6) == 0 {
            let large = format!("SET large {}", "v".repeat(LARGE));
            clients.start_one(vec![workload.request(&large), workload.request("DEL large")]);
        }
        if burst == 0 {
            scheduler::sleep(Duration::from_micros(random.u64(..4_000)));
            for follower in followers {
                repl::start(&follower.process.get().server.replication);
            }
        } else if random.u8(..3) == 0 {
            scheduler::sleep(Duration::from_micros(random.u64(..4_000)));
            let follower = &followers[random.usize(..followers.len())];
            resumed += usize::from(follower.restart(!follower.appendonly || random.bool()));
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
        let has_all = |it: &Follower| it.process.get().position() == process.position();
        wait_until(|| followers.iter().all(has_all));
        // The AOF of a replica begins anew after a full sync.
        let has_aof = |it: &Server| {
            let is_on = it.durability.aof().position().is_some();
            is_on && it.durability.status().running().is_none()
        };
        wait_until(|| {
            followers.iter().all(|it| !it.appendonly || has_aof(&it.process.get().server))
        });
        if requests_of_clients(network, history) == requests {
            history.borrow_mut().end = Some(end);
            break;
        }
    }
    for follower in followers {
        let end = data_of(&follower.process.get().server);
        follower.shown.lock().unwrap().push(end);
    }
    resumed
}

/// Restarts the primary under writes, which no history records. Returns whether it resumed.
fn restart_primary(
    network: &Network,
    flags: &str,
    workload: &mut Workload,
    mut random: Rng,
) -> bool {
    // A replica whose link has just broken would miss the last writes, and rightly sync in full.
    let is_linked = |it: &Follower| it.process.get().server.engine.state().role.is_linked;
    wait_until(|| network.followers.iter().all(is_linked));
    network.clients.start(workload, &mut random);
    scheduler::sleep(Duration::from_micros(random.u64(..4_000)));
    let saves = workload.switches_aof || flags.contains("--appendonly no") || random.bool();
    let old = network.primary.restart(saves, || machine::start_unrecorded(flags)).unwrap();
    let new = network.primary.get();
    let clients = Clients::new(Arc::clone(&new.server), Shared::default());
    clients.start_one(vec![workload.request("INCR restarts")]);
    wait_until(|| clients.are_done());
    // Keys expire meanwhile, so the data is read until the stream has stood still for it.
    loop {
        let position = new.position();
        let data = data_of(&new.server);
        wait_until(|| {
            network.followers.iter().all(|it| it.process.get().position() == new.position())
        });
        let copies: Vec<_> =
            network.followers.iter().map(|it| data_of(&it.process.get().server)).collect();
        if new.position() == position {
            let differs = copies.iter().find(|copy| !data.becomes(copy));
            assert!(
                differs.is_none(),
                "the primary has\n{data}and a replica\n{}",
                differs.unwrap()
            );
            break;
        }
    }
    let (replid, offset) = old.position();
    let primary = new.server.replication.primary();
    let has_resumed = primary.backlog().replid2() == Some((&replid, offset));
    assert!(!has_resumed || primary.counts.full_syncs == 0, "a clean restart cost a full sync");
    has_resumed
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

fn simulate(seed: u64, purges: bool, lives: &mut Vec<Shared>, tally: &mut Tally) {
    fastrand::seed(seed);
    let mut random = Rng::with_seed(seed).fork();
    let mut workload = Workload::new(random.fork());
    let mut flags_of_primary = flags(random.bool(), &mut random);
    if purges {
        workload.add_purges();
        flags_of_primary += " --offload-threshold 0";
    }
    let history = Shared::new(History { flags: flags_of_primary, ..History::default() }.into());
    lives.push(Rc::clone(&history));

    let mut scheduler = Scheduler::new(random.fork(), BORN, random.choice([3, 10, 40, 200]));
    history::record(Some(Rc::clone(&history)));
    let primary = machine::start(&history.borrow().flags);
    let follower = |number| {
        let appendonly = random.u8(..3) == 0;
        let maxmemory = random.choice([0, link::MAXMEMORY]).unwrap();
        let load = random.choice(["disabled", "flushdb"]).unwrap();
        let flags = flags(appendonly, &mut random);
        let flags = format!("{flags} --maxmemory {maxmemory} --repl-diskless-load {load}");
        Follower::new(number, flags, appendonly)
    };
    let followers = (0..1 + u16::from(seed.is_multiple_of(4))).map(follower).collect();
    let clients = Clients::new(Arc::clone(&primary), Rc::clone(&history));
    let network = Network::install(primary, clients, followers);
    let (played, rng) = ((network.clone(), history.clone()), random.fork());
    let (resumed, mut workload) = run(&mut scheduler, &network, move || {
        (play(&played.0, &played.1, &mut workload, rng), workload)
    });
    tally.resumed_replicas += resumed;
    let process = network.primary.get();
    let primary = process.server.replication.primary();
    tally.full_syncs += primary.counts.full_syncs;
    tally.partial_resyncs += primary.counts.partial_syncs;
    tally.refused_resyncs += primary.counts.refused_partial_syncs;
    drop(primary);
    let now = clock::since_epoch();
    history::record(None);
    let take_shown = |it: &Follower| std::mem::take(&mut *it.shown.lock().unwrap());
    let shown: Vec<_> = network.followers.iter().map(take_shown).collect();
    // A restart of the primary changes the data, so the replicas' AOFs are checked without one.
    let restarts_primary = seed % 2 == 1;
    if restarts_primary {
        let (shared, flags, rng) = (network.clone(), history.borrow().flags.clone(), random.fork());
        let restart = move || restart_primary(&shared, &flags, &mut workload, rng);
        tally.resumed_primaries += usize::from(run(&mut scheduler, &network, restart));
    }
    tally.emptied_looks += network.emptied_looks.load(Relaxed);
    drop(scheduler);
    link::uninstall();

    let states = states_of(&history.borrow(), &network.links.borrow());
    for (follower, shown) in network.followers.iter().zip(shown) {
        // A purge reaches a replica as one DEL after another, so only its end is a state of the primary.
        check(follower, &shown[if purges { shown.len() - 1 } else { 0 }..], &states, tally);
        if follower.appendonly && !restarts_primary {
            let flags = follower.flags.clone();
            let restart = Shared::new(History { flags, ..History::default() }.into());
            lives.push(Rc::clone(&restart));
            life::live(&restart, &follower.process.get().disk, None, now, &mut random);
            let is_whole = states.last().unwrap().becomes(restart.borrow().start.as_ref().unwrap());
            assert!(is_whole, "the AOF of a replica lacks the primary's data");
            tally.aofs_loaded += 1;
        }
    }
}

/// Runs all threads until `work`, on a thread of its own, has returned.
fn run<T: 'static>(
    scheduler: &mut Scheduler,
    network: &Network,
    work: impl FnOnce() -> T + 'static,
) -> T {
    let result = Rc::new(Cell::new(None));
    let shared = Rc::clone(&result);
    scheduler::spawn(move || shared.set(Some(work())));
    loop {
        if scheduler.step() {
            continue;
        }
        assert!(!network.has_failed.get(), "a link failed although nothing broke it");
        assert!(scheduler::monotonic_time() < BORN + MAX_AGE, "a replica never catches up");
        if let Some(result) = result.take() {
            return result;
        }
        scheduler.skip_to_next_deadline();
    }
}

fn check(follower: &Follower, shown: &[Data], states: &[Data], tally: &mut Tally) {
    let flags = &follower.flags;
    let failures = follower.process.get().server.replication.primary().counts.failed_commands;
    assert_eq!(failures, 0, "commands failed on the replica with {flags}");
    let mut at = 0;
    for data in shown {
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
        with_story(seed, |lives| simulate(seed, false, lives, &mut tally));
    }
    println!("Seeds {seeds:?}: {tally:?}");
    let Tally { aofs_loaded, resumed_replicas, resumed_primaries, emptied_looks, .. } = tally;
    let rarest = aofs_loaded.min(resumed_replicas).min(resumed_primaries).min(emptied_looks);
    let rarest = tally.partial_resyncs.min(tally.refused_resyncs).min(rarest as u64);
    assert!(seeds != USUAL_SEEDS || rarest > 0 && tally.states_shown > 200, "{tally:?}");
}

#[test]
fn no_replica_keeps_a_purged_key_through_syncs_and_restarts() {
    for seed in seeds_or(0..20) {
        with_story(seed, |lives| simulate(seed, true, lives, &mut Tally::default()));
    }
}

#[test]
fn a_seed_decides_what_the_replicas_get() {
    let story_of = |seed| {
        let mut tally = Tally::default();
        let lives = with_story(seed, |lives| simulate(seed, false, lives, &mut tally));
        format!("{}{tally:?}", super::story(&lives))
    };
    for seed in 0..3 {
        assert_eq!(story_of(seed), story_of(seed));
    }
}
