//! Runs the commands of `docs/runbooks.md`, with the variables of each runbook set for this host.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{env, fs, thread};

use ostraca_test_support::{Client, Launch, PATIENCE, Reply, free_port, wait_until};
use tempfile::TempDir;

use crate::output_of;

const PAGE: &str = include_str!("../../docs/runbooks.md");

/// The blocks of a runbook, each behind `variables`, which must set those of its first block.
fn blocks(title: &str, variables: &str) -> Vec<String> {
    let runbook = PAGE.split("\n## ").find(|it| it.starts_with(title)).expect("the title");
    let blocks = runbook.split("```").skip(1).step_by(2);
    let mut blocks = blocks.map(|block| block.strip_prefix("sh\n").expect("a shell's commands"));
    for (name, _) in blocks.next().unwrap().split_whitespace().filter_map(|it| it.split_once('=')) {
        assert!(variables.contains(&format!("{name}=")), "{name} is not set");
    }
    blocks.map(|block| format!("{variables}\n{block}")).collect()
}

fn shell(script: &str) -> Command {
    let binaries = Path::new(env!("CARGO_BIN_EXE_ostraca")).parent().unwrap();
    let mut command = Command::new("timeout");
    command.args(["120", "bash", "-euo", "pipefail", "-c", script]);
    command.env("PATH", format!("{}:{}", binaries.display(), env::var("PATH").unwrap()));
    command
}

fn run(blocks: &[String]) -> String {
    output_of(&mut shell(&blocks.concat()), b"")
}

/// A server that a runbook has started. Dropping it stops the server.
struct Started {
    port: u16,
    password: Option<&'static str>,
}

impl Started {
    fn connect(&self) -> std::io::Result<Client> {
        let mut client = Client::connect(("127.0.0.1", self.port))?;
        if let Some(password) = self.password {
            client.try_call(["AUTH", password])?;
        }
        Ok(client)
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        _ = self.connect().and_then(|mut client| client.try_call("SHUTDOWN NOSAVE NOW"));
    }
}

#[test]
fn a_backup_is_made_tried_and_restored_and_a_mistake_undone() {
    let mut server = Launch::ostraca().flags("--appendonly yes").start();
    let (mut client, scratch) = (server.client(), TempDir::new().unwrap());
    let spare = Started { port: free_port(), password: None };
    let second = |client: &mut Client| client.call("TIME").items()[0].text();
    client.ok("MSET user:1 first user:2 second");
    let written_at = second(&mut client);
    wait_until("the second is over", || second(&mut client) != written_at);
    let (dir, port, scratch) = (server.dir().display(), server.port(), scratch.path().display());
    let variables = format!(
        "dir={dir} backup={scratch}/backup.rdb host=127.0.0.1 port={port} scratch={scratch} \
         scratch_port={} mistake_at={} key=user:1",
        spare.port,
        second(&mut client)
    );
    let blocks = blocks("Backup and restore", &variables);
    assert!(run(&blocks[..2]).lines().any(|line| line == "2"));
    wait_until("the scratch server is gone", || spare.connect().is_err());
    client.ok("FLUSHALL");
    client.ok("SET later third");
    run(&blocks[2..3]);
    client.check("MGET user:1 user:2 later", "[first nil third]");
    assert!(server.terminate().success());
    run(&blocks[3..]);
    server.restart();
    server.client().check("MGET user:1 user:2 later", "[first second nil]");
}

/// Pushes numbers to whichever server takes them, and returns how many were acknowledged.
fn write_until(is_done: &AtomicBool, ports: [u16; 3]) -> i64 {
    let (started, mut acknowledged) = (Instant::now(), 0);
    for port in ports.into_iter().cycle() {
        let mut client = Client::connect(("127.0.0.1", port));
        loop {
            if is_done.load(Relaxed) || started.elapsed() > 2 * PATIENCE {
                return acknowledged;
            }
            let request = format!("RPUSH list:{} {acknowledged}", acknowledged % 8);
            match client.as_mut().map(|client| client.try_call(request)) {
                Ok(Ok(Reply::Integer(_))) => acknowledged += 1,
                _ => break,
            }
        }
    }
    unreachable!("the ports repeat")
}

#[test]
fn a_rolling_upgrade_and_the_way_back_lose_no_acknowledged_write() {
    let settings = "bind 127.0.0.1\nappendonly yes\nworkers 2\nrepl-diskless-sync-delay 0\n";
    let first = Launch::ostraca().config_file(settings).start();
    let [second, third] = [(); 2].map(|()| Started { port: free_port(), password: None });
    let (ports, is_done) = ([first.port(), second.port, third.port], AtomicBool::new(false));
    let acknowledged = thread::scope(|scope| {
        let writer = scope.spawn(|| write_until(&is_done, ports));
        for pair in ports.windows(2) {
            let (old, new, dir) = (pair[0], pair[1], first.dir().display());
            let variables = format!(
                "old_host=127.0.0.1 old_port={old} new_host=127.0.0.1 new_port={new} \
                 conf={dir}/server.conf dir={dir}/{new}"
            );
            run(&blocks("A rolling upgrade", &variables));
            let mut client = Client::connect(("127.0.0.1", new)).unwrap();
            let length = client.call("LLEN list:0").integer();
            wait_until("it takes writes", || client.call("LLEN list:0").integer() > length);
        }
        is_done.store(true, Relaxed);
        writer.join().unwrap()
    });
    let mut client = third.connect().unwrap();
    for list in 0..8 {
        let items = client.call(format!("LRANGE list:{list} 0 -1"));
        let numbers = items.items().iter().map(|item| item.text().parse::<i64>().unwrap());
        assert!(numbers.eq((list..acknowledged).step_by(8)), "list:{list}");
    }
}

#[test]
fn sizing_gives_figures() {
    let server = Launch::ostraca().start();
    server.client().pipeline((0..5000).map(|number| format!("SET user:{number} {number:0500}")));
    let variables =
        format!("host=127.0.0.1 port={} restart_seconds=9 sample_seconds=1", server.port());
    let output = run(&blocks("Sizing", &variables));
    let bytes = output.lines().find_map(|line| line.strip_prefix("bytes a key: ")).unwrap();
    assert!((400..2000).contains(&bytes.parse::<u32>().unwrap()), "{output}");
    assert!(output.contains("user:") && output.contains("repl-backlog-size: 0"), "{output}");
}

#[test]
fn the_container_command_serves_passes_its_probes_and_saves() {
    let (volume, metrics_port) = (TempDir::new().unwrap(), free_port());
    let server = Started { port: free_port(), password: Some("secret") };
    fs::write(volume.path().join("conf"), "requirepass secret\n").unwrap();
    let (port, dir) = (server.port, volume.path().display());
    let variables = format!(
        "address=127.0.0.1 port={port} metrics_port={metrics_port} volume={dir} conf={dir}/conf"
    );
    let [command, probes] = &blocks("Running in a container", &variables)[..] else { panic!() };
    let log = thread::scope(|scope| {
        let container = scope.spawn(|| output_of(&mut shell(command), b""));
        wait_until("the probes pass", || shell(probes).output().unwrap().status.success());
        let mut client = server.connect().unwrap();
        assert!(client.info_number("maxmemory") > 0);
        client.send("SHUTDOWN");
        container.join().unwrap()
    });
    assert!(volume.path().join("dump.rdb").exists());
    assert!(!shell(probes).output().unwrap().status.success());
    let parse = |line| serde_json::from_str::<serde_json::Value>(line).unwrap();
    assert!(log.lines().map(parse).any(|it| it["message"].to_string().contains("Ready to accept")));
}

#[test]
fn the_latency_runbook_finds_a_slow_script_and_its_key() {
    let server = Launch::ostraca().workers(2).flags("--appendonly yes").start();
    let variables = format!("host=127.0.0.1 port={} sample_seconds=1", server.port());
    let slow = "local t = redis.call('TIME') for i = 1, 3e6 do end return t";
    let mut client = server.client();
    let output = thread::scope(|scope| {
        let runbook = scope.spawn(|| run(&blocks("When latency rises", &variables)));
        while !runbook.is_finished() {
            client.call(["EVAL", slow, "1", "culprit"]);
        }
        runbook.join().unwrap()
    });
    for part in ["command: ", slow, "busy_usec=", "ostraca-shards\nculprit", "aof_delayed_fsync:"] {
        assert!(output.contains(part), "{part} in {output}");
    }
}
