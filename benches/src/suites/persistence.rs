//! Saving and loading five million keys, and memory while saving.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};

use super::SET;
use super::stalls::{fill, in_background};
use crate::contenders::{BASELINE, Contender};
use crate::load::Load;
use crate::report::{Metric, Report};
use crate::{Options, processes};

const SAMPLING_PAUSE: Duration = Duration::from_millis(50);

type Measurement = fn(&Contender, u32) -> Result<f64>;

const ROWS: &[(&str, Metric, Measurement)] = &[
    ("BGSAVE", Metric::Gain("Keys per second"), saving),
    ("Start from a snapshot", Metric::Gain("Keys per second"), loading),
    ("BGSAVE under overwrite", Metric::Cost("Peak memory, % of that before"), peak_memory),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let keys = options.sized(5_000_000);
    for &(name, metric, measure) in ROWS.iter().filter(|row| options.wants(row.0)) {
        let servers = Contender::start_all(options, &[2], BASELINE)?;
        report.measure(name, [metric], &servers, options.rounds, |server| {
            fill(server, keys)?;
            Ok([measure(server, keys)?])
        })?;
    }
    Ok(())
}

pub fn save(server: &Contender) -> Result<()> {
    in_background(server, "BGSAVE", "rdb_bgsave_in_progress", "rdb_last_bgsave_status")
}

fn saving(server: &Contender, keys: u32) -> Result<f64> {
    let start = Instant::now();
    save(server)?;
    Ok(f64::from(keys) / start.elapsed().as_secs_f64())
}

/// Times the start of a second process of the same program, on hard links to the server's files.
fn loading(server: &Contender, keys: u32) -> Result<f64> {
    save(server)?;
    let process = server.process()?;
    let files = fs::read_dir(process.dir())?.collect::<Result<Vec<_>, _>>()?;
    let copy = process.dir().join("copy");
    fs::create_dir(&copy)?;
    files.iter().try_for_each(|file| fs::hard_link(file.path(), copy.join(file.file_name())))?;
    let start = Instant::now();
    let second = process.launch().clone().arg("--dir").arg(&copy.to_string_lossy()).start();
    let seconds = start.elapsed().as_secs_f64();
    ensure!(second.client().call("DBSIZE").integer() == i64::from(keys), "keys were lost");
    fs::remove_dir_all(copy)?;
    Ok(f64::from(keys) / seconds)
}

fn peak_memory(server: &Contender, keys: u32) -> Result<f64> {
    let pid = server.process()?.pid();
    let before = memory_with_children(pid);
    thread::scope(|scope| {
        let saving = scope.spawn(|| save(server));
        let sampling = scope.spawn(move || {
            let mut peak = before;
            while !saving.is_finished() {
                peak = peak.max(memory_with_children(pid));
                thread::sleep(SAMPLING_PAUSE);
            }
            saving.join().expect("the server saved").map(|()| peak)
        });
        while !sampling.is_finished() {
            Load::random(SET, keys).run(server, 4 * SAMPLING_PAUSE, 1)?;
        }
        Ok(100.0 * sampling.join().expect("sampling ended")? as f64 / before as f64)
    })
}

/// The PSS of a process and its forks, in kilobytes, so a page that they share counts once.
/// A process that has ended counts as 0.
fn memory_with_children(pid: u32) -> u64 {
    let totals = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
    let own = totals.split_whitespace().skip_while(|word| *word != "Pss:").nth(1);
    let children = processes::children(pid).into_iter().map(memory_with_children);
    own.and_then(|size| size.parse().ok()).unwrap_or(0) + children.sum::<u64>()
}
