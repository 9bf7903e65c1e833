//! The real server under a seeded scheduler, clock and disk. `docs/testing.md` says how to run it.
//!
//! ```text
//! seed ─▶ life ─crash─▶ life ─crash─▶ ... ─▶ a last load
//!          │ history     │ what it loaded
//!          └──▶ check ◀──┘   against the oracle, which runs the same requests one at a time
//! ```
//!
//! Invariant: a seed decides everything. One thread plays all the server's and the clients', and
//! switches between them at locks, waits, readings of the clock and uses of the disk.

mod bad_reads;
mod check;
mod clients;
mod coalescing;
mod data;
mod device;
mod disk;
mod eviction;
mod fiber;
mod history;
mod life;
mod link;
mod machine;

#[allow(dead_code, reason = "the tests of the files use the rest")]
#[path = "../../../persistence/tests/files/disk.rs"]
mod memory_disk;
mod oracle;
mod replication;
mod restart;
mod scheduler;
mod simulator;
mod workload;

use check::Promise;
use fastrand::Rng;
use history::{History, Shared};
use memory_disk::MemoryDisk;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use workload::Workload;

const USUAL_SEEDS: Range<u64> = 0..100;

/// How much a run has covered.
#[derive(Debug, Default)]
struct Tally {
    requests: usize,
    ended_waits: usize,
    clock_steps: usize,
    script_restarts: usize,
    tier_reads: u64,
    failed_tier_writes: u64,
    kills: usize,
    power_cuts: usize,
    crashes_while_loading: usize,
    crashes_that_lost_writes: usize,
}

/// `appendonly` says which files a start loads, so it is the same in every life. A workload that
/// switches the AOF off has a `save` rule, so that a snapshot takes its place.
fn lasting_flags(workload: &Workload, random: &mut Rng) -> &'static str {
    if workload.switches_aof {
        "--appendonly yes --save 3600 1"
    } else if random.u8(..4) == 0 {
        "--appendonly no"
    } else {
        "--appendonly yes"
    }
}

fn flags(lasting: &str, random: &mut Rng) -> String {
    // Many workers make a life slow, so they are rare.
    let workers: &[_] = match random.u8(..24) {
        0 => &["16", "64"],
        _ => &["1", "2", "2", "3", "3", "4", "5"],
    };
    let mut one_of = |choices: &[&'static str]| *random.choice(choices).unwrap();
    let mut flags = format!(
        "--workers {} {lasting} --appendfsync {}",
        one_of(workers),
        one_of(&["always", "everysec", "no"]),
    );
    for sometimes in [
        " --save 1 5",
        " --auto-aof-rewrite-min-size 500",
        " --notify-keyspace-events Kg$lshzt",
        " --set-max-listpack-entries 1 --zset-max-listpack-entries 1 --list-max-listpack-size 2",
    ] {
        flags += one_of(&[sometimes, "", "", ""]);
    }
    // At zero every command that can takes the path of a slow one.
    flags += " --offload-threshold ";
    flags += one_of(&["0", "0", "0", "-1"]);
    flags
}

fn promise(flags: &str, workload: &Workload, had_power_cut: bool) -> Promise {
    if workload.switches_aof || flags.contains("appendonly no") {
        Promise::Confirmed
    } else if !had_power_cut || flags.contains("appendfsync always") {
        Promise::Acknowledged
    } else if flags.contains("appendfsync everysec") {
        Promise::Old
    } else {
        Promise::Confirmed
    }
}

/// What a run has beside the usual commands and settings.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extra {
    Nothing,
    Purges,
    Packing,
}

/// Panics at the first fault, and leaves in `lives` what led to it.
fn simulate(seed: u64, extra: Extra, lives: &mut Vec<Shared>, tally: &mut Tally) {
    fastrand::seed(seed);
    let mut random = Rng::with_seed(seed).fork();
    let mut workload = Workload::new(random.fork());
    if extra == Extra::Purges {
        workload.add_purges();
    }
    let lasting = lasting_flags(&workload, &mut random);
    let (mut disk, mut now) = (MemoryDisk::default(), Duration::from_secs(1_800_000_000));
    // The last life that got to serve, and whether the power has failed since it did.
    let mut unchecked: Option<(Shared, bool)> = None;
    for crashes_left in (0..=random.choice([1, 1, 2, 2, 3]).unwrap()).rev() {
        let mut flags = flags(lasting, &mut random);
        if workload.purges {
            // A purge publishes its events as it removes the keys, which the oracle does at once.
            flags = flags.replace("Kg$lshzt", "K$lshzt");
        }
        if extra == Extra::Packing {
            flags += &device::packing_flags(&["compressed", "disk", "both"], &mut random);
        }
        let history = Shared::new(History { flags, ..History::default() }.into());
        lives.push(history.clone());
        let load = (crashes_left > 0).then_some(&mut workload);
        now = life::live(&history, &disk, load, now, &mut random);
        now += Duration::from_millis(random.choice([0, 10, 1_000]).unwrap());

        if let Some(loaded) = &history.borrow().start {
            if let Some((before, had_power_cut)) = unchecked.replace((history.clone(), false)) {
                let before = before.borrow();
                let promise = promise(&before.flags, &workload, had_power_cut);
                tally.crashes_that_lost_writes +=
                    usize::from(check::check(&before, loaded, promise));
            }
        } else {
            tally.crashes_while_loading += 1;
        }
        if crashes_left > 0 && random.bool() {
            disk = disk.after_power_cut(&mut random);
            history.borrow_mut().had_power_cut = true;
            if let Some((_, had_power_cut)) = &mut unchecked {
                *had_power_cut = true;
            }
            tally.power_cuts += 1;
        } else if crashes_left > 0 {
            tally.kills += 1;
        }
        tally.script_restarts += history.borrow().script_restarts as usize;
        if let Some(figures) = &history.borrow().tier {
            tally.tier_reads += figures.reads;
            tally.failed_tier_writes += figures.write_errors;
        }
        tally.clock_steps += history.borrow().clock_steps;
        for (_, event) in history.borrow().events() {
            *if event.request.is_some() { &mut tally.requests } else { &mut tally.ended_waits } +=
                1;
        }
    }
}

fn story(lives: &[Shared]) -> String {
    lives.iter().map(|history| history.borrow().to_string()).collect()
}

fn run(seed: u64, tally: &mut Tally) -> Vec<Shared> {
    with_story(seed, |lives| simulate(seed, Extra::Nothing, lives, tally))
}

/// Tells, if `simulate` panics, what led to that.
fn with_story(seed: u64, simulate: impl FnOnce(&mut Vec<Shared>)) -> Vec<Shared> {
    let mut lives = Vec::new();
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| simulate(&mut lives))) {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        panic!(
            "\n{}\nSeed {seed} fails: {text}\nTo replay it, set OSTRACA_SEEDS={seed}",
            story(&lives)
        );
    }
    lives
}

fn seeds_or(usual: Range<u64>) -> Range<u64> {
    std::env::var("OSTRACA_SEEDS").map_or(usual, |text| parse_seeds(&text))
}

/// `7`, or `0..100000`.
fn parse_seeds(text: &str) -> Range<u64> {
    let number = |text: &str| text.parse::<u64>().expect("OSTRACA_SEEDS is a number or a range");
    match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(text)..number(text) + 1,
    }
}

#[test]
fn every_history_is_serial_and_every_recovery_a_prefix() {
    let seeds = seeds_or(USUAL_SEEDS);
    let mut tally = Tally::default();
    for seed in seeds.clone() {
        let lives = run(seed, &mut tally);
        if seeds.end - seeds.start == 1 {
            print!("{}", story(&lives));
        }
    }
    println!("Seeds {seeds:?}: {tally:?}");
    let rarest = tally.ended_waits.min(tally.crashes_while_loading).min(tally.clock_steps);
    let rarest = rarest.min(tally.script_restarts);
    assert!(seeds != USUAL_SEEDS || rarest.min(tally.crashes_that_lost_writes) > 0, "{tally:?}");
}

/// The oracle purges at once, and the simulated server in slices.
#[test]
fn a_purge_takes_effect_at_its_position() {
    let (seeds, mut removed) = (seeds_or(0..60), 0);
    for seed in seeds {
        let lives =
            with_story(seed, |lives| simulate(seed, Extra::Purges, lives, &mut Tally::default()));
        for history in &lives {
            for connection in &history.borrow().connections {
                let exchanges = connection.requests.iter().zip(&connection.replies);
                removed += exchanges
                    .filter(|(request, _)| request.name() == "CACHE.PURGE")
                    .filter_map(|(_, reply)| reply.to_string().parse::<usize>().ok())
                    .sum::<usize>();
            }
        }
    }
    println!("Purges removed {removed} keys");
    assert!(removed > 0 || std::env::var_os("OSTRACA_SEEDS").is_some());
}

#[test]
fn no_history_shows_that_every_string_is_packed() {
    let mut tally = Tally::default();
    for seed in seeds_or(0..50) {
        with_story(seed, |lives| simulate(seed, Extra::Packing, lives, &mut tally));
    }
    println!("{tally:?}");
    let rarest = tally.tier_reads.min(tally.failed_tier_writes);
    assert!(rarest > 0 || std::env::var_os("OSTRACA_SEEDS").is_some(), "{tally:?}");
}

#[test]
fn a_seed_decides_the_history() {
    let story_of = |seed| story(&run(seed, &mut Tally::default()));
    let stories: Vec<_> = (0..12).map(story_of).collect();
    for seed in (0..12).rev() {
        assert_eq!(story_of(seed), stories[seed as usize]);
    }
    assert_ne!(stories[0], stories[1]);
}
