//! Replication among ostraca, Redis and Valkey, and the tools that are built on it.

mod arrays;
mod data;
mod examples;
mod export;
mod json;
mod links;
mod memory;
mod older;
mod roles;
mod settings;
mod sketches;
mod widths;

use ostraca_test_support::{Client, Dataset, Launch, Server, wait_until};

/// A full sync starts at once, and no ping moves the offset.
fn start(launch: Launch) -> Server {
    launch.flags("--repl-diskless-sync-delay 0 --repl-ping-replica-period 3600").start()
}

fn ostraca(flags: &str) -> Server {
    start(Launch::ostraca().workers(4).flags(flags))
}

/// An earlier release, such as "7.0".
fn redis(release: &str) -> Launch {
    Launch::program(format!("redis-server-{release}"))
}

/// Starts a replica, and waits until it follows.
fn replica_of(primary: &Server, launch: Launch) -> Server {
    let replica = start(launch);
    follow(&replica, primary);
    replica
}

fn follow(replica: &Server, primary: &Server) {
    replica.client().ok(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    await_online(primary, replica);
}

fn await_online(primary: &Server, replica: &Server) {
    replica.client().wait_for_info("master_link_status", "up");
    let (mut client, line) = (primary.client(), format!("port={},state=online", replica.port()));
    wait_until("the replica is online", || client.call("INFO replication").text().contains(&line));
}

fn catch_up(primary: &Server, replica: &Server) {
    let (mut primary, mut replica) = (primary.client(), replica.client());
    // Its reply waits until every earlier write has an offset.
    primary.call("WAIT 0 0");
    let offset = primary.info_number("master_repl_offset");
    wait_until("the replica has caught up", || replica.info_number("slave_repl_offset") >= offset);
}

#[track_caller]
fn assert_same_data(primary: &Server, replica: &Server) {
    catch_up(primary, replica);
    let [original, copy] =
        [primary, replica].map(|server| Dataset::read(&mut server.client()).with_unsigned_zeros());
    assert!(!original.is_empty());
    let differences = original.differences(&copy);
    assert!(differences.is_empty(), "{:.3000}", differences.join("\n"));
}

/// Writes `count` keys of `size` bytes that do not compress.
fn fill(client: &mut Client, prefix: &str, count: usize, size: usize) {
    let mut rng = fastrand::Rng::with_seed(1);
    let value: String = (0..size).map(|_| rng.alphanumeric()).collect();
    client.pipeline((0..count).map(|number| format!("SET {prefix}{number} {value}")));
}
