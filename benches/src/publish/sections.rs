//! The text of the generated sections, and their replacement between markers.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::plan::{Entry, PLAN};
use super::record::Record;
use crate::results::Measured;
use crate::suites::{Suite, compression, matrix, memory};
use crate::tables::{by_server, heading, tables, with_spread};
use crate::traces::TRACES;

const PENDING: &str = "These figures have yet to be generated.\n";
const END: &str = "<!-- end of generated -->";

/// A section's name, and its text.
pub type Section = (String, String);

pub fn performance_page(record: &Record) -> Vec<Section> {
    let mut sections = vec![("setup".into(), setup(record)), ("wins".into(), wins(record))];
    sections.extend(PLAN.iter().map(|entry| (entry.suite.name(), suite(record, entry))));
    sections
}

pub fn readme(record: &Record) -> Vec<Section> {
    vec![("headline".into(), headline(record))]
}

/// Replaces what lies between each section's markers, and nothing else.
pub fn replace(page: &str, sections: &[Section]) -> Result<String> {
    let mut page = page.to_owned();
    for (name, text) in sections {
        let marker = format!("<!-- generated: {name} -->");
        ensure!(page.matches(&marker).count() == 1, "{marker} must appear once");
        let (before, rest) = page.split_once(&marker).expect("it was counted");
        let section = rest.split_once(END).filter(|(old, _)| !old.contains("<!-- generated:"));
        let (_, after) = section.with_context(|| format!("{marker} has no {END}"))?;
        page = format!("{before}{marker}\n\n{text}\n{END}{after}");
    }
    Ok(page)
}

fn setup(record: &Record) -> String {
    let Some(setup) = &record.setup else { return PENDING.into() };
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for (name, run) in &record.suites {
        runs.entry(&run.started).or_default().push(format!("`{name}`"));
    }
    let mut text = format!("- Measured on {}.\n- Programs: {}.\n", setup.machine, setup.programs);
    for (started, names) in &runs {
        let names = if runs.len() == 1 { "every figure".into() } else { names.join(", ") };
        text += &format!("- The run of {started} gave {names}.\n");
    }
    text
}

fn suite(record: &Record, entry: &Entry) -> String {
    let run = record.get(entry.suite);
    let command = run.map_or_else(|| entry.command(&[]), |run| run.command.clone());
    let quote = |word: String| if word.contains(' ') { format!("\"{word}\"") } else { word };
    let command: Vec<_> = command.into_iter().map(quote).collect();
    let mut text =
        format!("```sh\ncargo run --release -p ostraca-bench -- {}\n```\n\n", command.join(" "));
    match run {
        None if record.setup.is_none() => text += PENDING,
        None => text += "The published run left this suite out.\n",
        Some(run) if run.is_complete && entry.suite == Suite::Matrix => text += &matrix(&run.rows),
        Some(run) if run.is_complete => text += &tables(&run.rows),
        Some(run) => {
            text += "The suite did not finish, so rows are missing.\n\n";
            text += &tables(&run.rows);
        }
    }
    text
}

/// A table for each measure of speed, and the latencies at the fixed rate.
fn matrix(rows: &[Measured]) -> String {
    let at_rate: Vec<_> =
        rows.iter().filter(|row| row.name == matrix::FIXED_RATE).cloned().collect();
    [by_server(rows, 1), by_server(rows, 0), tables(&at_rate)].join("\n")
}

fn wins(record: &Record) -> String {
    if record.setup.is_none() {
        return PENDING.into();
    }
    let mut lines = String::new();
    for entry in PLAN {
        for row in record.rows(entry.suite) {
            for (index, column) in row.columns.iter().enumerate() {
                let is_shown =
                    entry.suite != Suite::Matrix || index < 2 || row.name == matrix::FIXED_RATE;
                let Some(peer) = row.winning_peer(index).filter(|_| is_shown) else { continue };
                let [own, other] =
                    [&row.servers[0], peer].map(|server| with_spread(server, server.figure(index)));
                let (suite, load, title) = (entry.suite.name(), &row.name, &column.title);
                lines += &format!(
                    "| `{suite}` | {load} | {title} | {} | {other} | {own} |\n",
                    peer.name
                );
            }
        }
    }
    if lines.is_empty() {
        return "No peer has a better median in the tables below.\n".into();
    }
    heading(&["Suite", "Load", "Measure", "Best peer"], ["Its figure", "ostraca's"]) + &lines
}

fn headline(record: &Record) -> String {
    let Some(setup) = &record.setup else { return PENDING.into() };
    let ratio = |suite: Suite, name: &str, column: usize| {
        let row = record.rows(suite).iter().find(|row| row.name == name);
        let ratio = row.and_then(|row| {
            Some(with_spread(&row.servers[0], row.ratio(&row.servers[0], column)?))
        });
        ratio.unwrap_or_else(|| "not measured".into())
    };
    let mut text = heading(
        &["Load"],
        ["Per server CPU-second", "Throughput", "A peer with more per CPU-second"],
    );
    for row in record.rows(Suite::Matrix) {
        let winner = row
            .winning_peer(1)
            .and_then(|peer| Some(format!("{}, {:.2}", peer.name, row.ratio(peer, 1)?.median)));
        if winner.is_some() || matrix::HEADLINE_ROWS.contains(&&*row.name) {
            let [per_cpu, speed] = [1, 0].map(|column| ratio(Suite::Matrix, &row.name, column));
            text += &format!(
                "| {} | {per_cpu} | {speed} | {} |
",
                row.name,
                winner.unwrap_or_default()
            );
        }
    }
    text += "\n";
    text += &heading(&["Cost"], ["Less is better"]);
    let [plain, with_ttl] = memory::headline_rows();
    let mut compressed = record.rows(Suite::Compression).iter().map(|row| row.name.as_str());
    let records = compressed.find(|name| name.starts_with(compression::RECORDS));
    for (label, suite, name) in [
        ("Memory for a small string", Suite::Memory, &*plain),
        ("The same with a TTL", Suite::Memory, &with_ttl),
        (
            "Memory for JSON records under `value-compression yes`",
            Suite::Compression,
            records.unwrap_or_default(),
        ),
        (
            "Misses of `allkeys-adaptive` on skewed reads, to Redis's LRU or LFU",
            Suite::Misses,
            TRACES[0].name,
        ),
    ] {
        text += &format!("| {label} | {} |\n", ratio(suite, name, 0));
    }
    text + &format!("\nMeasured on {}.\n", setup.machine)
}
