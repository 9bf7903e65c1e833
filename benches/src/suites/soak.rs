//! Resident memory under a limit, while writes at full speed shift from small values to large ones
//! and back.

use anyhow::Result;

use super::eviction::limit;
use crate::Options;
use crate::contenders::Contender;
use crate::load::Load;
use crate::report::{Metric, Report};

/// Value sizes, each written for an equal time. They rise and fall both by steps and at once.
const SIZES: [u64; 10] = [50, 500, 5000, 50_000, 50, 50_000, 5000, 500, 50, 50];

/// A name, a policy, and what each key starts with.
const ROWS: [(&str, &str, &str); 3] = [
    ("Adaptive, spread keys", "allkeys-adaptive", "key:"),
    ("Adaptive, one hash tag", "allkeys-adaptive", "{a}:"),
    ("LRU, spread keys", "allkeys-lru", "key:"),
];

const METRICS: [Metric; 3] = [
    Metric::Cost("Peak resident / maxmemory"),
    Metric::Gain("Used at the end / maxmemory"),
    Metric::Gain("Writes per second"),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let budget = u64::from(options.sized(1 << 30));
    let phase = options.soak / SIZES.len() as u32;
    for (name, policy, prefix) in ROWS.iter().filter(|row| options.wants(row.0)) {
        // Each peer adds the same long time, so it runs only if `--peers` names it.
        let peers = options.peers.as_deref().unwrap_or_default();
        let servers = Contender::start_all(options, &[2], peers)?;
        report.measure(name, METRICS, &servers, 1, |server| {
            limit(server, budget, policy)?;
            let share = |bytes: u64| bytes as f64 / budget as f64;
            let (process, mut client, mut writes) = (server.process()?, server.client()?, 0);
            for size in SIZES {
                let template = format!("SET {prefix}########## @{size}");
                let load = Load::random(&template, u32::MAX).shape(8, (200_000 / size).min(256));
                writes += load.run(server, phase, options.client_threads.into())?.operations;
                let [now, peak] = ["VmRSS", "VmHWM"].map(|field| share(process.memory(field)));
                let keys = client.call("DBSIZE").integer();
                eprintln!("{size} bytes: {keys} keys, resident {now:.2}, peak {peak:.2}");
            }
            Ok([
                share(process.memory("VmHWM")),
                share(client.info_number("used_memory")),
                writes as f64 / options.soak.as_secs_f64(),
            ])
        })?;
    }
    Ok(())
}
