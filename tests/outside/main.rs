//! ostraca with real clients and peers. Each test fails if its program is missing: see
//! `.ci/install`.

mod applications;
mod cluster;
mod deployment;
mod digests;
mod dry_runs;
mod key_sizes;
mod locales;
mod memcached;
mod moving;
mod protection;
mod pushes;
mod redis_cli;
mod redis_py;
mod replication;
mod runbooks;
mod tls;

use std::io::{Seek, Write};
use std::process::Command;

/// Runs a program to a successful end, and returns its standard output.
#[track_caller]
fn output_of(command: &mut Command, input: &[u8]) -> String {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input).unwrap();
    file.rewind().unwrap();
    let output = command
        .stdin(file)
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?} failed:\n{stdout}{stderr}");
    stdout.into_owned()
}
