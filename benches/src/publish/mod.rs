//! `--publish`: runs the published suites, and rewrites the documents that show their figures.
//!
//! Invariant: a suite that fails loses no other suite's results. Each runs in a process of its own,
//! since a panic aborts, and the files are rewritten after each.

mod plan;
mod record;
mod sections;
mod setup;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::results::Measured;
use crate::suites::Suite;
use crate::{Options, chart, processes};
use plan::PLAN;
use record::{Record, SuiteRun};
use setup::Setup;

const RECORD: &str = "benches/results.json";
const PAGE: &str = "docs/performance.md";
const README: &str = "README.md";
const CHART: &str = "docs/matrix.svg";

pub fn run(options: &Options) -> Result<()> {
    let root = Path::new(".");
    let [binary] = &options.binary[..] else { bail!("--publish takes one --binary") };
    for suite in &options.suites {
        ensure!(
            PLAN.iter().any(|entry| entry.suite == *suite),
            "{} is not published",
            suite.name()
        );
    }
    let mut record = starting_record(root, Setup::detect(binary)?, options.suites.is_empty())?;
    // A missing marker must show before the suites have taken their time.
    render(root, &record)?;

    let (started, mut failed, mut summary) = (setup::now()?, Vec::new(), String::new());
    let deadline = Instant::now() + options.time_limit;
    let is_chosen = |suite| options.suites.is_empty() || options.suites.contains(&suite);
    for entry in PLAN.iter().filter(|entry| is_chosen(entry.suite)) {
        let (name, start) = (entry.suite.name(), Instant::now());
        if start + Duration::from_secs(entry.seconds) > deadline {
            summary += &format!("{name}: left out, since it needs about {} s\n", entry.seconds);
            continue;
        }
        let paths = [
            ("--json-module", &options.json_module),
            ("--json-documents", &options.json_documents),
            ("--html-pages", &options.html_pages),
            ("--tier-folder", &options.tier_folder),
        ];
        let needed: &[_] = match entry.suite {
            Suite::Json => &["--json-module", "--json-documents"],
            Suite::Compression => &["--json-documents", "--html-pages"],
            _ => &[],
        };
        if paths.iter().any(|(flag, path)| needed.contains(flag) && path.is_none()) {
            summary += &format!("{name}: left out, since it needs {}\n", needed.join(" and "));
            continue;
        }
        let command = entry.command(&options.suite_arguments);
        let mut child = Command::new(env::current_exe()?);
        child.args(&command).arg("--binary").arg(binary);
        // These name paths of this machine, so they stay out of the record.
        child.args(options.other.iter().flat_map(|other| ["--other", other]));
        for (flag, path) in paths {
            if let Some(path) = path {
                child.arg(flag).arg(path);
            }
        }
        let (is_complete, rows) = run_suite(child, deadline)?;
        record
            .insert(entry.suite, SuiteRun { started: started.clone(), command, is_complete, rows });
        write(root, &record)?;
        let outcome = if is_complete { "done" } else { "did not finish" };
        summary += &format!("{name}: {outcome} in {:.0?}\n", start.elapsed());
        if !is_complete {
            failed.push(name);
        }
    }
    eprint!("\n{summary}");
    ensure!(failed.is_empty(), "these suites did not finish: {}", failed.join(" "));
    Ok(())
}

/// Rewrites the documents from the stored results, and measures nothing.
pub fn rewrite() -> Result<()> {
    let root = Path::new(".");
    write(root, &load(root)?)
}

/// A run of every suite starts afresh. A run of chosen suites keeps the others' results.
fn starting_record(root: &Path, setup: Setup, is_whole: bool) -> Result<Record> {
    let record = if is_whole { Record::default() } else { load(root)? };
    ensure!(
        record.setup.as_ref().is_none_or(|old| *old == setup),
        "{RECORD} is from another machine or other versions: run --publish without naming suites"
    );
    Ok(Record { setup: Some(setup), ..record })
}

/// Returns whether the suite succeeded by `deadline`, and the rows that it finished.
fn run_suite(mut command: Command, deadline: Instant) -> Result<(bool, Vec<Measured>)> {
    // The servers' folders go here too, so that they are removed even after an abort.
    let folder = TempDir::new()?;
    let json = folder.path().join("rows.json");
    fs::write(&json, "")?;
    let mut child = command.arg("--json").arg(&json).env("TMPDIR", folder.path()).spawn()?;
    while child.try_wait()?.is_none() {
        if Instant::now() > deadline {
            eprintln!("the time limit has passed");
            processes::kill_tree(child.id());
            break;
        }
        thread::sleep(Duration::from_millis(200));
    }
    let is_complete = child.wait()?.success();
    let lines = fs::read_to_string(json)?;
    Ok((is_complete, lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?))
}

fn read(root: &Path, path: &str) -> Result<String> {
    fs::read_to_string(root.join(path))
        .with_context(|| format!("cannot read {path}: run this in the project's root"))
}

fn load(root: &Path) -> Result<Record> {
    serde_json::from_str(&read(root, RECORD)?).context(RECORD)
}

/// The path and new contents of each document.
fn render(root: &Path, record: &Record) -> Result<[(&'static str, String); 3]> {
    let page = sections::replace(&read(root, PAGE)?, &sections::performance_page(record));
    let readme = sections::replace(&read(root, README)?, &sections::readme(record));
    Ok([
        (PAGE, page.context(PAGE)?),
        (README, readme.context(README)?),
        (CHART, chart::draw(record.rows(Suite::Matrix))),
    ])
}

fn write(root: &Path, record: &Record) -> Result<()> {
    fs::write(root.join(RECORD), serde_json::to_string(record)? + "\n").context(RECORD)?;
    for (path, contents) in render(root, record)? {
        fs::write(root.join(path), contents).context(path)?;
    }
    Ok(())
}
