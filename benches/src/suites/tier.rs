//! The disk tier beside memcached's extstore, and what a hot key waits while cold values are read.
//!
//! Invariant: wrong bytes fail the run, and so does a key that ostraca lacks. memcached may evict,
//! so its missing keys are reported, and only its hits count as speed.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use tempfile::TempDir;

use super::isolation::{BYSTANDER_CONNECTIONS, BYSTANDER_PAUSE, LONG_WAIT};
use crate::Options;
use crate::contenders::{Contender, Peer};
use crate::load::Load;
use crate::load::values::{self, Items};
use crate::report::{Metric, Report};

const MEMORY_MEGABYTES: u32 = 256;
const VALUE_BYTES: usize = 4096;
/// The sizes of the data and of the file, as multiples of the memory.
const DATA_TIMES: u32 = 5;
const FILE_TIMES: u32 = 7;
/// Lets a server write what it has buffered.
const SETTLING: Duration = Duration::from_secs(1);
/// After the overwrites, one key in so many is read back.
const CHECKED: usize = 8;

/// At its defaults, extstore starts to write when memory is already too full for the keys of the
/// values on disk, and evicts most of a fast fill.
const EAGER_EXTSTORE: &str = "ext_item_age=0,ext_max_sleep=10000";

const GET: &str = "GET key:##########";
/// One on each shard.
const HOT_KEYS: [&str; 2] = ["{a}hot", "{b}hot"];

const WRITES: &[Metric] = &[
    Metric::Gain("Writes per second"),
    Metric::Cost("Bytes written per byte"),
    Metric::Cost("Keys missing, %"),
    Metric::Cost("Peak resident over the limit"),
];
const READS: &[Metric] = &[
    Metric::Gain("Hits per second"),
    Metric::Gain("Per server CPU-second"),
    Metric::Cost("Misses, %"),
];
const WAITS: [Metric; 3] = [
    Metric::Cost("Hot key's time in waits over 12 ms, %"),
    Metric::Cost("Hot key's longest wait, ms"),
    Metric::Gain("Random GETs per second"),
];

/// One turn gives all of these rows.
const PHASES: &[(&str, &[Metric])] = &[
    ("Fill", WRITES),
    ("Random overwrites", WRITES),
    ("Random GET, 50", READS),
    ("Random GET, 50, pipeline 16", READS),
];
/// Each has the microseconds that are added to a read or write of the disk.
const DISKS: [(&str, u32); 2] =
    [("Hot key, the disk as it is", 0), ("Hot key, slowed disk", 20_000)];

/// Random values. A key has other bytes once it is overwritten.
struct Values {
    is_overwritten: Vec<bool>,
}

impl Items for Values {
    fn key(&self, number: u32) -> String {
        format!("key:{number:010}")
    }

    fn value(&self, number: u32, value: &mut Vec<u8>) {
        let seed = u64::from(number) * 2 + u64::from(self.is_overwritten[number as usize]);
        value.resize(VALUE_BYTES, 0);
        Rng::with_seed(seed).fill(value);
    }
}

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let megabytes = MEMORY_MEGABYTES * options.size / 100;
    ensure!(megabytes >= 32, "the tier suite needs a --size of 13 or more");
    let keys = DATA_TIMES * megabytes * ((1 << 20) / VALUE_BYTES as u32);
    // These stay empty. Each turn starts a sibling of one, with a file.
    let mut models = Contender::start_all(options, &[2], &[Peer::Memcached])?;
    for model in &mut models {
        model.is_baseline = model.is_peer;
    }
    if PHASES.iter().any(|phase| options.wants(phase.0)) {
        report.measure_phases(PHASES, &models, options.rounds, |model| {
            let folder = folder(options)?;
            turn(options, &start(model, &folder, megabytes)?, keys, megabytes)
        })?;
    }

    let disks: Vec<_> = DISKS.into_iter().filter(|disk| options.wants(disk.0)).collect();
    let (mut folders, mut servers) = (Vec::new(), Vec::new());
    for model in models.iter().filter(|model| !model.is_peer && !disks.is_empty()) {
        let folder = folder(options)?;
        let server = start(model, &folder, megabytes)?;
        let items = Values { is_overwritten: vec![false; keys as usize] };
        values::store(&server, &items, &Vec::from_iter(0..keys))?;
        thread::sleep(SETTLING);
        folders.push(folder);
        servers.push(server);
    }
    for (name, delay) in disks {
        report.measure(name, WAITS, &servers, options.rounds, |server| {
            hot_key_turn(options, server, keys, delay)
        })?;
    }
    Ok(())
}

fn folder(options: &Options) -> Result<TempDir> {
    let parent = options.tier_folder.clone().unwrap_or_else(env::temp_dir);
    TempDir::new_in(&parent).with_context(|| format!("cannot write in {}", parent.display()))
}

fn start(model: &Contender, folder: &TempDir, megabytes: u32) -> Result<Contender> {
    let (path, file) = (folder.path().display().to_string(), FILE_TIMES * megabytes);
    if !model.is_peer {
        let [memory, file] = [megabytes, file].map(|size| format!("{size}mb"));
        return model.sibling(&["--maxmemory", &memory, "--tier-dir", &path, "--tier-size", &file]);
    }
    // The default of 64 MB at the usual size, and about as many pages in a smaller trial.
    let page = (megabytes / 16 * 4).min(64);
    let extstore =
        format!("{EAGER_EXTSTORE},ext_page_size={page},ext_path={path}/extstore:{file}M");
    // Only root's memcached changes its user, and it could then not open the folder.
    model.sibling(&["--memory-limit", &megabytes.to_string(), "--user", "root", "-o", &extstore])
}

/// The figures of [`PHASES`].
fn turn(options: &Options, server: &Contender, keys: u32, megabytes: u32) -> Result<Vec<f64>> {
    let mut items = Values { is_overwritten: vec![false; keys as usize] };
    let all = Vec::from_iter(0..keys);
    let fill = write(server, &items, &all, &all, megabytes)?;
    let [plain, pipelined] = [read(options, server, keys, 1)?, read(options, server, keys, 16)?];

    let mut rng = Rng::with_seed(1);
    let chosen: Vec<_> = (0..keys).map(|_| rng.u32(..keys)).collect();
    for &number in &chosen {
        items.is_overwritten[number as usize] = true;
    }
    let checked: Vec<_> = (0..keys).step_by(CHECKED).collect();
    let overwrites = write(server, &items, &chosen, &checked, megabytes)?;
    if !server.is_peer {
        ensure!(server.client()?.info_number("tier_compacted_bytes") > 0, "nothing was compacted");
    }
    Ok([&fill[..], &overwrites, &plain, &pipelined].concat())
}

/// Writes the keys of `written`, and reads those of `checked` back.
fn write(
    server: &Contender,
    items: &Values,
    written: &[u32],
    checked: &[u32],
    megabytes: u32,
) -> Result<[f64; 4]> {
    let (before, start) = (disk_bytes(server)?, Instant::now());
    values::store(server, items, written)?;
    let speed = written.len() as f64 / start.elapsed().as_secs_f64();
    thread::sleep(SETTLING);
    let bytes = disk_bytes(server)? - before;
    ensure!(bytes > 0, "{} wrote to no disk: choose a --tier-folder on one", server.name);
    let missing = values::read_back(server, items, checked)?;
    ensure!(missing == 0 || server.is_peer, "{} lost {missing} keys", server.name);
    Ok([
        speed,
        bytes as f64 / (written.len() * VALUE_BYTES) as f64,
        missing as f64 / checked.len() as f64 * 100.0,
        server.process()?.memory("VmHWM") as f64 / (u64::from(megabytes) << 20) as f64,
    ])
}

/// What the server has sent to a disk, or to the page cache on the way there.
fn disk_bytes(server: &Contender) -> Result<u64> {
    let counters = fs::read_to_string(format!("/proc/{}/io", server.process()?.pid()))?;
    let bytes = counters.lines().find_map(|line| line.strip_prefix("write_bytes: "));
    Ok(bytes.context("the kernel does not count bytes written")?.parse()?)
}

fn read(options: &Options, server: &Contender, keys: u32, pipeline: u64) -> Result<[f64; 3]> {
    let load = Load::random(GET, keys).shape(50, pipeline).allowing_misses();
    let mut marks = Vec::new();
    let mark = || server.cpu_seconds().map(|seconds| marks.push(seconds));
    let outcome = load.run_marking(server, options.turn, options.client_threads.into(), mark)?;
    let (reads, misses) = (outcome.operations as f64, outcome.misses as f64);
    let hits = reads - misses;
    Ok([hits / outcome.seconds, hits / (marks[1] - marks[0]), misses / reads * 100.0])
}

fn hot_key_turn(options: &Options, server: &Contender, keys: u32, delay: u32) -> Result<[f64; 3]> {
    let clients = (0..BYSTANDER_CONNECTIONS).map(|_| server.client());
    let mut clients = clients.collect::<Result<Vec<_>>>()?;
    let mut value = vec![0; VALUE_BYTES];
    Rng::with_seed(1).fill(&mut value);
    for key in HOT_KEYS {
        clients[0].ok([b"SET", key.as_bytes(), &value]);
    }
    clients[0].ok(format!("CONFIG SET debug-tier-delay {delay}"));
    let disk_reads = clients[0].info_number("tier_reads");
    let load = Load::random(GET, keys).shape(50, 1);
    let figures = thread::scope(|scope| {
        let cold = scope.spawn(|| load.run(server, options.turn, options.client_threads.into()));
        let (start, mut in_long_waits, mut longest) =
            (Instant::now(), Duration::ZERO, Duration::ZERO);
        for count in (0..).take_while(|_| !cold.is_finished()) {
            let key = HOT_KEYS[count / BYSTANDER_CONNECTIONS % HOT_KEYS.len()];
            let sent_at = Instant::now();
            let reply = clients[count % BYSTANDER_CONNECTIONS].call(["GET", key]);
            let wait = sent_at.elapsed();
            ensure!(reply.bytes() == value, "{key} has the wrong bytes");
            longest = longest.max(wait);
            if wait > LONG_WAIT {
                in_long_waits += wait;
            }
            thread::sleep(BYSTANDER_PAUSE);
        }
        let share = in_long_waits.div_duration_f64(start.elapsed());
        let cold = cold.join().expect("the load panicked")?;
        Ok([share * 100.0, longest.as_secs_f64() * 1e3, cold.operations as f64 / cold.seconds])
    })?;
    ensure!(clients[0].info_number("tier_reads") > disk_reads, "no read went to the disk");
    clients[0].ok("CONFIG SET debug-tier-delay 0");
    Ok(figures)
}
