//! Compares ostraca with its peers.
//!
//! Invariant: every speed is a median of rounds in which the servers took turns, so a period in
//! which the machine is slow affects all of them.

mod chart;
mod contenders;
mod documents;
mod limit;
mod load;
mod memtier;
mod processes;
mod publish;
mod report;
mod results;
mod suites;
mod tables;
mod traces;
mod wire;

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use contenders::Peer;
use report::Report;
use suites::Suite;

/// Compares ostraca with the peers found on PATH, and prints Markdown tables.
#[derive(Parser)]
#[command(args_override_self = true)]
pub struct Options {
    /// [default: getset, or with --publish every published suite]
    suites: Vec<Suite>,
    /// Run the suites with their published arguments, and rewrite the figures in README.md,
    /// docs/performance.md and docs/matrix.svg
    #[arg(long, conflicts_with_all = SUITE_OPTIONS)]
    publish: bool,
    /// Time limit of --publish, which leaves out the suites that do not fit
    #[arg(long = "minutes", default_value = "40", value_parser = minutes, requires = "publish")]
    time_limit: Duration,
    /// More arguments for each suite of --publish
    #[arg(last = true, requires = "publish")]
    suite_arguments: Vec<String>,
    /// Rewrite the published figures from benches/results.json, and measure nothing
    #[arg(long, exclusive = true)]
    rewrite: bool,
    /// Turns that each server gets at each row
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Length of a timed turn
    #[arg(long = "seconds", default_value = "1", value_parser = seconds)]
    turn: Duration,
    /// Run only the rows whose names contain this text; may be repeated
    #[arg(long)]
    rows: Vec<String>,
    /// Peers to compare with, separated by commas [default: all that are installed]
    #[arg(long, value_delimiter = ',')]
    peers: Option<Vec<Peer>>,
    /// An ostraca binary to measure instead of building one; repeat it to compare builds
    #[arg(long)]
    binary: Vec<PathBuf>,
    /// Workers for ostraca, instead of each suite's own number; commas compare several
    #[arg(long, value_delimiter = ',')]
    workers: Vec<usize>,
    /// Also measure ostraca with these flags, such as "--io-uring no"; may be repeated
    #[arg(long, allow_hyphen_values = true)]
    variant: Vec<String>,
    /// Measure this running server, and start none; the names redis and valkey are the baseline
    #[arg(long, value_name = "NAME=HOST:PORT")]
    server: Vec<String>,
    /// Also start this server in the matrix. In COMMAND, {port} is its port; flags for TLS go
    /// last, in [brackets], with {tls_port} and {pem} for its certificate and key
    #[arg(long, value_name = "NAME=COMMAND")]
    other: Vec<String>,
    /// Threads that generate load
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    client_threads: u16,
    /// Percentage of the usual number of keys, in the suites that have millions
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    size: u32,
    /// Length of each row of the soak suite, and half that of the endurance suite
    #[arg(long = "soak-seconds", default_value = "600", value_parser = seconds)]
    soak: Duration,
    /// RedisJSON's library, for the json suite
    #[arg(long, value_name = "FILE")]
    json_module: Option<PathBuf>,
    /// The data folder of the npm package vega-datasets, for the json and compression suites
    #[arg(long, value_name = "FOLDER")]
    json_documents: Option<PathBuf>,
    /// A folder with HTML pages, at any depth, for the compression suite
    #[arg(long, value_name = "FOLDER")]
    html_pages: Option<PathBuf>,
    /// Where the tier suite puts its files [default: the temporary folder]
    #[arg(long, value_name = "FOLDER")]
    tier_folder: Option<PathBuf>,
    /// Also draw the ratios in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Also write each row, with the figures of every round, to this file as a line of JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

/// The options that `--publish` sets for each suite, and would otherwise ignore.
const SUITE_OPTIONS: [&str; 12] = [
    "rounds",
    "turn",
    "rows",
    "peers",
    "workers",
    "variant",
    "server",
    "client_threads",
    "size",
    "soak",
    "chart",
    "json",
];

impl Options {
    fn wants(&self, row: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|text| row.contains(text))
    }

    fn sized(&self, count: u32) -> u32 {
        count / 100 * self.size
    }
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn minutes(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse::<f64>()? * 60.0)?)
}

fn main() -> Result<()> {
    if env::args().any(|argument| argument == limit::FLAG) {
        return limit::serve();
    }
    let mut options = Options::parse();
    if options.rewrite {
        return publish::rewrite();
    }
    processes::kill_children_on_panic();
    // The servers inherit the limit, and some rows have thousands of connections.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    if options.binary.is_empty() && options.server.is_empty() {
        options.binary.push(contenders::build_ostraca()?);
    }
    if options.publish {
        return publish::run(&options);
    }
    if options.suites.is_empty() {
        options.suites.push(Suite::Getset);
    }
    let json = options.json.as_ref().map(fs::File::create).transpose();
    let mut report = Report::new(json.context("cannot create the --json file")?);
    for suite in &options.suites {
        suite.run(&options, &mut report)?;
    }
    anyhow::ensure!(!report.rows.is_empty(), "no row was measured");
    if let Some(path) = &options.chart {
        fs::write(path, chart::draw(&report.rows))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
