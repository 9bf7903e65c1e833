//! Redis Cluster with stock nodes, stock tools and real clients.

mod mixed;
mod replies;

use crate::output_of;
use ostraca_test_support::cluster::{self, id};
use ostraca_test_support::{Launch, Server, wait_until};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

fn ostraca() -> Launch {
    Launch::ostraca().workers(4)
}

fn program(interpreter: &str, name: &str, port: u16) -> Command {
    let mut command = Command::new(interpreter);
    command.arg(format!("{}/../tests/outside/programs/{name}", env!("CARGO_MANIFEST_DIR")));
    command.arg(port.to_string());
    command
}

fn tool(words: &str) -> Command {
    let mut command = Command::new("redis-cli");
    command.arg("--cluster").args(words.split(' ')).arg("--cluster-yes");
    command
}

/// Waits until `redis-cli --cluster check` finds nothing wrong, from every node.
#[track_caller]
fn await_clean(nodes: &[Server]) {
    cluster::await_up(nodes);
    for node in nodes {
        wait_until("--cluster check is clean", || {
            let output = tool(&format!("check {}", node.address())).output().unwrap();
            let text = String::from_utf8_lossy(&output.stdout);
            let shown = text.lines().filter(|it| it.contains("M: ") || it.contains("S: "));
            output.status.success() && !text.contains("[WARNING]") && shown.count() == nodes.len()
        });
    }
}

#[track_caller]
fn check_clients(port: u16) {
    assert_eq!(
        output_of(&mut program("python3", "cluster_client.py", port), b""),
        "redis-py ok
"
    );
    let output = output_of(&mut program("node", "cluster_clients.js", port), b"");
    assert_eq!(
        output,
        "ioredis ok
node-redis ok
"
    );
}

/// redis-py's cluster client, writing without a pause.
struct Writer {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Writer {
    fn start(node: &Server) -> Self {
        let mut python = program("python3", "cluster_writer.py", node.port());
        let mut child = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut writer = Self { output: BufReader::new(child.stdout.take().unwrap()), child };
        writer.await_writes();
        writer
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    fn acknowledged(&mut self) -> usize {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        self.line().parse().expect("the writer runs")
    }

    fn await_writes(&mut self) {
        let before = self.acknowledged();
        wait_until("more writes are acknowledged", || self.acknowledged() > before + 60);
    }

    #[track_caller]
    fn finish(mut self) {
        self.await_writes();
        drop(self.child.stdin.take());
        assert_eq!(self.line(), "lost []");
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn total_keys(nodes: &[Server]) -> i64 {
    let primaries = nodes.iter().filter(|node| node.client().info_field("role") == "master");
    primaries.map(|node| node.client().call("DBSIZE").integer()).sum()
}

#[test]
fn stock_tools_run_a_cluster_of_ostraca_nodes() {
    let launch = ostraca().flags("--appendonly yes");
    let mut nodes: Vec<_> = (0..6).map(|_| cluster::node(&launch)).collect();
    let addresses: Vec<_> = nodes.iter().map(|node| node.address().to_string()).collect();
    output_of(&mut tool(&format!("create {} --cluster-replicas 1", addresses.join(" "))), b"");
    await_clean(&nodes);
    check_clients(nodes[0].port());

    let writer = Writer::start(&nodes[0]);
    nodes.push(cluster::node(&launch));
    output_of(&mut tool(&format!("add-node {} {}", nodes[6].address(), addresses[0])), b"");
    await_clean(&nodes);
    let weight = format!("--cluster-use-empty-masters --cluster-weight {}=0.004", id(&nodes[6]));
    output_of(&mut tool(&format!("rebalance {} {weight}", addresses[0])), b"");
    writer.finish();
    await_clean(&nodes);
    assert!(nodes[6].client().call("DBSIZE").integer() > 0);

    let (keys, primary) = (total_keys(&nodes), id(&nodes[0]));
    let follows = |node: &Server| cluster::line(node, &id(node)).contains(&primary);
    let heir = 1 + nodes[1..].iter().position(follows).unwrap();
    cluster::catch_up(&nodes[0], &nodes[heir]);
    nodes[0].kill();
    for node in &nodes[1..] {
        node.client().ok("CONFIG SET cluster-node-timeout 2000");
    }
    nodes[heir].client().wait_for_info("role", "master");
    nodes[0].restart();
    nodes[0].client().wait_for_info("role", "slave");
    nodes[0].client().wait_for_info("master_link_status", "up");
    await_clean(&nodes);
    assert_eq!(total_keys(&nodes), keys);

    for node in &mut nodes {
        node.client().wait_for_info("aof_rewrite_in_progress", "0");
        node.kill();
    }
    nodes.iter_mut().for_each(Server::restart);
    await_clean(&nodes);
    assert_eq!(total_keys(&nodes), keys);
}

#[test]
fn cluster_clients_work_under_emulation() {
    let launch = ostraca().flags("--cluster-emulation yes --repl-diskless-sync-delay 0");
    let primary = launch.start();
    let _replica = launch.flags(&format!("--replicaof 127.0.0.1 {}", primary.port())).start();
    wait_until("the replica is listed", || cluster::info(&primary, "cluster_known_nodes") == "2");
    check_clients(primary.port());
}
