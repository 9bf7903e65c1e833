//! Runs memtier_benchmark, and reads its results.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::contenders::Contender;
use crate::load::{Outcome, Protocol};

pub const PROGRAM: &str = "memtier_benchmark";

pub fn run(server: &Contender, flags: &str, length: Duration, threads: usize) -> Result<Outcome> {
    let results = NamedTempFile::new()?;
    let protocol = if server.protocol == Protocol::Resp { "redis" } else { "memcache_text" };
    // memtier takes the last `--protocol`, so a row may name another.
    let (host, port, seconds) =
        (server.address.ip(), server.address.port(), length.as_secs().max(1));
    let clients = 50_usize.div_ceil(threads);
    let flags = format!(
        "--server {host} --port {port} --protocol {protocol} --test-time {seconds} --threads {threads} \
         --clients {clients} --distinct-client-seed --hide-histogram {flags} --json-out-file"
    );
    let output =
        Command::new(PROGRAM).args(flags.split_whitespace()).arg(results.path()).output()?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success() && !messages.contains("error response"),
        "{PROGRAM} failed: {messages:.1000}"
    );

    let results: Value = serde_json::from_reader(results.reopen()?)?;
    let figure = |path: &str| {
        results["ALL STATS"]
            .pointer(path)
            .and_then(Value::as_f64)
            .with_context(|| format!("{PROGRAM} gave no {path}"))
    };
    ensure!(figure("/Gets/Misses~1sec")? == 0.0, "{} lost keys", server.name);
    let [p50, p99, p999] = ["50.00", "99.00", "99.90"]
        .map(|name| figure(&format!("/Totals/Percentile Latencies/p{name}")));
    Ok(Outcome {
        misses: 0,
        operations: figure("/Totals/Count")? as u64,
        seconds: figure("/Runtime/Total duration")? / 1e3,
        p50_p99_p999: [p50?, p99?, p999?].map(|milliseconds| milliseconds * 1e6),
    })
}
