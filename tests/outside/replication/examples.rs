//! The examples in `deploy/`, with stock Sentinel, twemproxy and redis-cli.

use ostraca_test_support::{Client, Reply, wait_until};
use std::collections::HashSet;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{io, thread};
use tempfile::TempDir;

const PORTS: u16 = 6;

/// A running example. Dropping it stops all its processes.
struct Example {
    script: Child,
    dir: TempDir,
    first_port: u16,
}

impl Example {
    fn start(name: &str) -> Self {
        let can_bind = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
        // A cluster node's bus is 10,000 above its port.
        let is_free = |port| can_bind(port) && can_bind(port + 10_000);
        let first_port = std::iter::repeat_with(|| fastrand::u16(3000..9000))
            .find(|first| (*first..first + PORTS).all(is_free))
            .unwrap();
        let dir = TempDir::new().unwrap();
        let script = Command::new(format!("{}/../deploy/{name}/run", env!("CARGO_MANIFEST_DIR")))
            .arg(dir.path())
            .env("OSTRACA", env!("CARGO_BIN_EXE_ostraca"))
            .env("PORT", first_port.to_string())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        Self { script, dir, first_port }
    }

    fn client(&self, index: u16) -> Client {
        let connect = || Client::connect(("127.0.0.1", self.first_port + index));
        wait_until("the example listens", || connect().is_ok());
        connect().unwrap()
    }
}

impl Drop for Example {
    fn drop(&mut self) {
        signal("TERM", &self.script.id().to_string());
        _ = self.script.wait();
    }
}

fn signal(name: &str, process: &str) {
    crate::output_of(Command::new("sh").args(["-c", &format!("kill -{name} {process}")]), b"");
}

fn ask_for_primary(sentinel: &mut Client) -> u16 {
    sentinel.call("SENTINEL GET-MASTER-ADDR-BY-NAME cache").items()[1].text().parse().unwrap()
}

/// Returns whether both replicas confirmed the write, or else the one that a failover leaves.
fn write(port: u16, number: usize, replicas: i64) -> io::Result<bool> {
    let mut client = Client::connect(("127.0.0.1", port))?;
    let is_written = !client.try_call(format!("SADD written {number}"))?.is_error();
    Ok(is_written && client.try_call(format!("WAIT {replicas} 200"))? == Reply::Integer(replicas))
}

#[test]
fn sentinel_replaces_a_killed_primary() {
    let example = Example::start("sentinel");
    let (old_port, mut old) = (example.first_port, example.client(0));
    for mut sentinel in (3..6).map(|index| example.client(index)) {
        wait_until("the Sentinels know everyone", || {
            let primary = sentinel.call("SENTINEL MASTER cache");
            ["num-slaves", "num-other-sentinels"].iter().all(|it| primary.field(it).text() == "2")
        });
    }
    let (before, after, is_over) =
        (AtomicUsize::new(0), AtomicUsize::new(0), AtomicBool::new(false));
    let confirmed: Vec<usize> = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let (mut sentinel, started) = (example.client(3), std::time::Instant::now());
            let goes_on =
                || !is_over.load(SeqCst) && started.elapsed() < ostraca_test_support::PATIENCE;
            let is_confirmed = |number: &usize| {
                let port = ask_for_primary(&mut sentinel);
                let (replicas, count) = if port == old_port { (2, &before) } else { (1, &after) };
                let is_confirmed = write(port, *number, replicas).unwrap_or(false);
                count.fetch_add(is_confirmed.into(), SeqCst);
                thread::sleep(std::time::Duration::from_millis(if is_confirmed { 1 } else { 20 }));
                is_confirmed
            };
            (0..).take_while(|_| goes_on()).filter(is_confirmed).collect()
        });
        wait_until("writes are confirmed", || before.load(SeqCst) >= 100);
        signal("KILL", &old.info_field("process_id"));
        wait_until("the client carries on", || after.load(SeqCst) >= 20);
        is_over.store(true, SeqCst);
        writer.join().unwrap()
    });

    let folder = example.dir.path().join("node-0");
    let mut restarted = Command::new(env!("CARGO_BIN_EXE_ostraca"));
    let script = restarted.arg("ostraca.conf").current_dir(folder).spawn().unwrap();
    let restarted = Example { script, dir: TempDir::new().unwrap(), first_port: old_port };
    // Sentinel closes a node's connections whenever it reconfigures it.
    wait_until("the old primary has rejoined", || {
        let info = restarted.client(0).try_call("INFO replication");
        info.is_ok_and(|info| info.text().contains("master_link_status:up"))
    });
    for index in 0..3 {
        let mut members = None;
        wait_until("the node answers", || {
            members = example.client(index).try_call("SMEMBERS written").ok();
            members.is_some()
        });
        let members: HashSet<_> = members.unwrap().items().iter().map(Reply::integer).collect();
        assert!(confirmed.iter().all(|number| members.contains(&(*number as i64))));
    }
}

#[test]
fn twemproxy_spreads_keys_over_the_nodes() {
    let example = Example::start("twemproxy");
    let mut nodes = [1, 2, 3].map(|index| example.client(index));
    let mut proxy = example.client(0);
    let keys: Vec<_> = (0..300).map(|number| format!("{number}:key")).collect();
    keys.iter().for_each(|key| proxy.ok(["SET", key, key]));
    assert_eq!(proxy.call(format!("MGET {}", keys.join(" "))).texts(), keys);
    let sizes = nodes.each_mut().map(|node| node.call("DBSIZE").integer());
    assert!(sizes.iter().all(|size| *size > 0) && sizes.iter().sum::<i64>() == 300, "{sizes:?}");
    proxy.pipeline(["SADD {user}a 1 2", "SADD {user}b 2 3"]);
    assert_eq!(proxy.call("SINTER {user}a {user}b").texts(), ["2"]);
    assert_eq!(proxy.call(format!("DEL {}", keys.join(" "))).integer(), 300);
}

#[test]
fn the_cluster_example_serves_every_slot() {
    let example = Example::start("cluster");
    let mut nodes: Vec<_> = (0..PORTS).map(|index| example.client(index)).collect();
    for node in &mut nodes {
        wait_until("it is up", || node.call("CLUSTER INFO").text().contains("cluster_state:ok"));
    }
    wait_until("a replica follows", || {
        nodes[5].call("INFO").text().contains("master_link_status:up")
    });
    let mut cli = Command::new("redis-cli");
    cli.args(["-c", "-p", &example.first_port.to_string(), "SET", "a", "hello"]);
    assert_eq!(crate::output_of(&mut cli, b""), "OK\n");
    nodes[2].check("GET a", "hello");
}
