//! What survives a restart, a crash, a power cut and a failing disk. These tests need only Rust.

mod commands;
mod crashes;
mod damage;
mod first_filters;
mod folder;
mod formats;
mod full_disk;
mod full_sync;
mod going_back;
mod group_commit;
mod history;
mod lost_files;
mod restarts;
mod snapshot_memory;
mod snapshots;
mod switching;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ostraca_test_support::workload::Workload;
use ostraca_test_support::{Client, Dataset, Launch, Server};

fn logging(workers: usize, policy: &str) -> Launch {
    Launch::ostraca().workers(workers).flags(&format!("--appendonly yes --appendfsync {policy}"))
}

fn saving(workers: usize) -> Launch {
    Launch::ostraca().workers(workers).arg("--save").arg("3600 1")
}

/// The files of one kind in `dir` and `appendonlydir`, in order of name.
fn files(server: &Server, extension: &str) -> Vec<PathBuf> {
    let folders = [server.dir().to_owned(), server.dir().join("appendonlydir")];
    let entries = folders.into_iter().flat_map(fs::read_dir).flatten();
    let paths = entries.map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> =
        paths.filter(|path| path.extension() == Some(extension.as_ref())).collect();
    paths.sort();
    paths
}

/// An RDB as Redis writes it under `rdbchecksum no`, in which `key` has this value.
fn foreign_rdb(value: &str) -> Vec<u8> {
    [b"REDIS0009\0\x03key", &[value.len() as u8][..], value.as_bytes(), b"\xff", &[0; 8]].concat()
}

/// The value of `key` in an RDB.
fn key_in(rdb: impl Into<Vec<u8>>) -> String {
    Launch::ostraca().file("dump.rdb", rdb).start().client().call("GET key").to_string()
}

/// The value of `key` in a folder that was set aside.
fn key_in_displaced(server: &Server, folder: &str) -> String {
    let mut export = Command::new(env!("CARGO_BIN_EXE_ostraca"));
    export.args(["export", "--dir", folder, "displaced.out"]).current_dir(server.dir());
    let output = export.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    key_in(read(server, "displaced.out"))
}

fn read(server: &Server, name: &str) -> Vec<u8> {
    fs::read(server.dir().join(name)).unwrap()
}

/// A wrapper for `Launch::under` that preloads `failing_disk.c`. It lasts as long as the folder.
fn failing_disk() -> (tempfile::TempDir, String) {
    let dir = tempfile::tempdir().unwrap();
    let (source, library) = (dir.path().join("failing_disk.c"), dir.path().join("failing_disk.so"));
    fs::write(&source, include_str!("failing_disk.c")).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o"]).args([&library, &source]);
    assert!(compiler.status().unwrap().success());
    (dir, format!("env LD_PRELOAD={}", library.display()))
}

fn size(path: &Path) -> u64 {
    fs::metadata(path).unwrap().len()
}

fn cut(path: &Path, length: u64) {
    fs::File::options().write(true).open(path).unwrap().set_len(length).unwrap();
}

/// Every file's bytes, but for the server's own messages.
fn contents(server: &Server) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = ["aof", "rdb", "manifest"].into_iter().flat_map(|kind| files(server, kind));
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// Runs `ostraca check` or `ostraca export` on a server's folder: its success and its messages.
fn tool(server: &Server, name: &str, arguments: &[&str]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ostraca"));
    command.args([name, "--dir"]).arg(server.dir()).args(arguments).current_dir(server.dir());
    let output = command.output().unwrap();
    (
        output.status.success(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
    )
}

/// Random commands on every type, in two databases.
fn write_variety(client: &mut Client, seed: u64) {
    for database in [3, 0] {
        client.ok(format!("SELECT {database}"));
        client.pipeline(Workload::load("data").generate(seed + database, 400));
    }
}

fn write_ballast(client: &mut Client, keys: usize) {
    client.pipeline((0..keys).map(|number| format!("SET ballast:{number} {number:040}")));
}

#[track_caller]
fn assert_holds(server: &Server, expected: &Dataset) {
    assert!(!expected.is_empty());
    assert_eq!(Dataset::read(&mut server.client()).differences(expected), [""; 0]);
}

fn wait_for_snapshots(client: &mut Client) {
    for field in ["aof_rewrite_scheduled", "aof_rewrite_in_progress", "rdb_bgsave_in_progress"] {
        client.wait_for_info(field, "0");
    }
}
