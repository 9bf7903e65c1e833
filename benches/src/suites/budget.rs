//! The keys that fit under one `maxmemory`, and the memory that the process takes for them, however
//! many workers and databases they are spread over.

use std::io::{Read, Write};
use std::ops::RangeInclusive;
use std::thread;

use anyhow::{Result, ensure};

use super::eviction::limit;
use crate::Options;
use crate::contenders::{Contender, Peer};
use crate::report::{Metric, Report};

const BUDGET: u32 = 256 << 20;
const WORKERS: [usize; 4] = [1, 4, 16, 64];
const DATABASES: [usize; 2] = [1, 16];
/// Enough for every worker to have one, and so to have its buffers.
const CONNECTIONS: usize = 64;
const PIPELINE: usize = 250;

/// A name, the sizes of the values, and a count of writes that fills ostraca about 1.5 times.
const SIZES: [(&str, RangeInclusive<usize>, u32); 2] =
    [("32-byte values", 32..=32, 6_400_000), ("Values of 10 to 1,000 bytes", 10..=1000, 768_000)];

const METRICS: [Metric; 2] = [Metric::Gain("Keys kept"), Metric::Cost("Peak resident, MiB")];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    for (name, sizes, writes) in &SIZES {
        for databases in DATABASES {
            let plural = if databases == 1 { "" } else { "s" };
            let name = format!("{name}, {databases} database{plural}");
            if !options.wants(&name) {
                continue;
            }
            let servers = Contender::start_all(options, &WORKERS, &[Peer::Redis])?;
            let (budget, writes) = (options.sized(BUDGET), options.sized(*writes));
            // Nothing is timed, so the servers are filled at the same time.
            thread::scope(|scope| {
                let start = |server| {
                    scope.spawn(move || {
                        limit(server, budget.into(), "allkeys-lru")?;
                        fill(server, databases, sizes, writes as usize)
                    })
                };
                let fills: Vec<_> = servers.iter().map(start).collect();
                fills.into_iter().try_for_each(|fill| fill.join().expect("a fill panicked"))
            })?;
            report.measure(&name, METRICS, &servers, 1, |server| {
                let (mut client, mut keys) = (server.client()?, 0);
                for database in 0..databases {
                    client.ok(format!("SELECT {database}"));
                    keys += client.call("DBSIZE").integer();
                }
                Ok([keys as f64, server.process()?.memory("VmHWM") as f64 / f64::from(1 << 20)])
            })?;
        }
    }
    Ok(())
}

/// Writes new 14-byte keys, the same for every server, with a pipeline in flight on each connection.
fn fill(
    server: &Contender,
    databases: usize,
    sizes: &RangeInclusive<usize>,
    writes: usize,
) -> Result<()> {
    let mut clients = Vec::new();
    for index in 0..CONNECTIONS {
        let mut client = server.client()?;
        client.ok(format!("SELECT {}", index % databases));
        clients.push(client);
    }
    let (mut random, value) = (fastrand::Rng::with_seed(1), vec![b'x'; *sizes.end()]);
    let expected = b"+OK\r\n".repeat(PIPELINE);
    let (mut requests, mut replies, mut keys) = (Vec::new(), expected.clone(), 0_u32..);
    for _ in 0..writes.div_ceil(CONNECTIONS * PIPELINE) {
        for client in &mut clients {
            requests.clear();
            for key in keys.by_ref().take(PIPELINE) {
                let size = random.usize(sizes.clone());
                write!(requests, "*3\r\n$3\r\nSET\r\n$14\r\nkey:{key:010}\r\n${size}\r\n")?;
                requests.extend_from_slice(&value[..size]);
                requests.extend_from_slice(b"\r\n");
            }
            client.try_write(&requests)?;
        }
        for client in &mut clients {
            client.reader().read_exact(&mut replies)?;
            ensure!(replies == expected, "{} refused a write", server.name);
        }
    }
    Ok(())
}
