//! Ten thousand connections under a mixed load, with the AOF, a replica and eviction on. Memory and
//! descriptors should stay flat.

use std::time::Instant;
use std::{fs, thread};

use anyhow::Result;
use ostraca_test_support::Server;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::eviction::limit;
use super::replication::attach;
use crate::Options;
use crate::contenders::Contender;
use crate::load::Load;
use crate::report::{Metric, Report};

const CONNECTIONS: usize = 10_000;
const BUDGET: u64 = 256 << 20;
const SAMPLES: u32 = 10;

const USUAL: &str =
    "SET key:######## @100 EX 600 ; STRLEN key:######## ; EXISTS key:######## n:########";
const OTHER: &str = "MULTI ; HSET hash:######## f:######## @16 ; INCR n:######## ; EXEC ; \
    ZADD zset:######## 1######## member ; LPUSH list:######## @16 ; LTRIM list:%%%%%%%% 0 9 ; \
    SADD set:######## a b c ; EVAL \"return redis.call('del', 'key:' .. ARGV[1])\" 0 ########";

const METRICS: [Metric; 6] = [
    Metric::Cost("Resident, MB"),
    Metric::Cost("Descriptors beyond the load's"),
    Metric::Cost("Replica resident, MB"),
    Metric::Gain("Keys held"),
    Metric::Cost("Keys evicted"),
    Metric::Cost("Full syncs"),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    for server in Contender::start_all(options, &[2], &[])? {
        limit(&server, BUDGET, "allkeys-adaptive")?;
        let mut client = server.client()?;
        client.ok(format!("CONFIG SET maxclients {} appendonly yes", CONNECTIONS + 100));
        let (replica, _) = attach(&server)?;
        let length = 2 * options.soak;
        let load = Load::random(USUAL, 50_000_000).mixed_with(20, OTHER).shape(CONNECTIONS, 1);
        let start = Instant::now();
        thread::scope(|scope| {
            // A little longer, so that the last sample still finds the connections.
            let running = scope.spawn(|| load.run(&server, length + length / 100, 1));
            for sample in 1..=SAMPLES {
                thread::sleep((length / SAMPLES * sample).saturating_sub(start.elapsed()));
                if running.is_finished() {
                    break;
                }
                let name = format!("After {:?}", length / SAMPLES * sample);
                let servers = std::slice::from_ref(&server);
                report.measure(&name, METRICS, servers, 1, |server| look(server, &replica))?;
            }
            running.join().expect("the load ended").map(drop)
        })?;
    }
    Ok(())
}

fn look(server: &Contender, replica: &Server) -> Result<[f64; 6]> {
    let (process, mut client) = (server.process()?, server.client()?);
    Ok([
        process.memory("VmRSS") as f64 / 1e6,
        fs::read_dir(format!("/proc/{}/fd", process.pid()))?.count() as f64 - CONNECTIONS as f64,
        replica.memory("VmRSS") as f64 / 1e6,
        client.call("DBSIZE").integer() as f64,
        client.info_number("evicted_keys") as f64,
        client.info_number("sync_full") as f64,
    ])
}
