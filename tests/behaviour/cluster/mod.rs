//! Cluster mode, among ostraca nodes alone. Of two primaries, the first has the keys `b` (slot 3300)
//! and `c` (7365), and the second has `a` (15495).

mod failures;
mod redirects;
mod types;

use ostraca_test_support::cluster::{self, id};
use ostraca_test_support::{Client, Launch, free_port, http, wait_until};
use std::collections::BTreeSet;

fn launch() -> Launch {
    Launch::ostraca().workers(4)
}

#[test]
fn an_emulated_cluster_is_one_shard_without_crossslot() {
    let launch = launch().flags("--cluster-emulation yes --repl-diskless-sync-delay 0");
    let primary = launch.start();
    let replica = launch.flags(&format!("--replicaof 127.0.0.1 {}", primary.port())).start();
    let [first, second] =
        [&primary, &replica].map(|it| format!("[127.0.0.1 {} {} []]", it.port(), id(it)));
    for server in [&primary, &replica] {
        server.client().wait_for("CLUSTER SLOTS", &format!("[[0 16383 {first} {second}]]"));
        assert_eq!(cluster::info(server, "cluster_state"), "ok");
        assert!(cluster::line(server, &id(&primary)).ends_with("master - 0 0 0 connected 0-16383"));
    }
    let mut client = primary.client();
    assert_eq!(client.call("CLUSTER SHARDS").items()[0].field("nodes").items().len(), 2);
    client.check("CLUSTER KEYSLOT a", "15495");
    client.ok("MSET a 1 b 2");
    client.fails("CLUSTER ADDSLOTS 1", "only emulates");
    let mut reader = replica.client();
    reader.ok("READONLY");
    reader.wait_for("MGET a b", "[1 2]");
    reader.check("SET a 1", &format!("-MOVED 15495 127.0.0.1:{}", primary.port()));
}

#[test]
fn settings_that_cannot_work_are_refused_at_start() {
    let launch = launch().flags(&format!("--cluster-enabled yes --cluster-port {}", free_port()));
    for (flags, cause) in [
        (format!("--memcached-port {}", free_port()), "memcached-port"),
        ("--replicaof 127.0.0.1 1".into(), "CLUSTER REPLICATE"),
        ("--cluster-emulation yes".into(), "cluster-emulation"),
    ] {
        assert!(launch.clone().flags(&flags).refusal().contains(cause), "{flags}");
    }
    let refusal = launch.file("nodes.conf", "not a node\n").refusal();
    assert!(refusal.contains("nodes.conf: line 1 has too few fields"), "{refusal}");
}

#[test]
fn the_keys_of_a_slot_are_counted_and_listed_through_every_change() {
    for workers in [1, 4, 64] {
        let launch = Launch::ostraca().workers(workers).flags("--enable-debug-command yes");
        let mut node = cluster::primaries(&launch, 1).remove(0);
        let mut client = node.client();
        client.pipeline((0..3000).map(|number| format!("SET {{b}}{number} v")));
        client.pipeline((0..3000).step_by(2).map(|number| format!("DEL {{b}}{number}")));
        client.pipeline(["SET c 1", "RENAME {b}1 {b}new", "PEXPIRE {b}3 1", "RPUSH {b}list x"]);
        client.wait_for("CLUSTER COUNTKEYSINSLOT 3300", "1500");
        let check = |client: &mut Client| {
            let listed = client.call("CLUSTER GETKEYSINSLOT 3300 9999").texts();
            assert_eq!(listed.len(), 1500);
            assert_eq!(
                BTreeSet::from_iter(listed),
                client.call("KEYS {b}*").texts().into_iter().collect()
            );
            assert_eq!(client.call("CLUSTER GETKEYSINSLOT 3300 7").items().len(), 7);
            let top = "[[3300 [key-count 1500]] [7365 [key-count 1]]]";
            client.check("CLUSTER SLOT-STATS ORDERBY key-count LIMIT 2", top);
        };
        check(&mut client);
        client.ok("SAVE");
        node.restart();
        let mut client = node.client();
        check(&mut client);
        client.ok("FLUSHALL");
        client.check("CLUSTER COUNTKEYSINSLOT 3300", "0");
        client.ok("SET b 1");
        client.check("CLUSTER GETKEYSINSLOT 3300 5", "[b]");
    }
}

#[test]
fn slot_stats_and_metrics_count_traffic() {
    let port = free_port();
    let flags = format!("--cluster-slot-stats-enabled yes --metrics-port {port}");
    let node = cluster::primaries(&launch().flags(&flags), 1).remove(0);
    let mut client = node.client();
    client.pipeline(["SET b 1", "GET b"]);
    let reply = client.call("CLUSTER SLOT-STATS SLOTSRANGE 3300 3300");
    let stats = &reply.items()[0].items()[1];
    assert_eq!(stats.field("network-bytes-in").integer(), 27 + 20);
    assert_eq!(stats.field("network-bytes-out").integer(), 5 + 7);
    assert!(stats.field("memory-bytes").integer() > 0);
    let metrics = http(port, "GET /metrics").1;
    assert!(
        metrics.contains("ostraca_cluster_up 1\n") && metrics.contains("cluster_own_slots 16384\n")
    );
}

#[test]
fn messages_cross_the_bus_once_and_in_order() {
    let nodes = cluster::primaries(&launch(), 2);
    let replica = cluster::replica(&launch(), &nodes[0], &nodes);
    let mut listeners = [&nodes[0], &nodes[1], &replica].map(|node| node.client());
    for listener in &mut listeners {
        listener.call("SUBSCRIBE news");
    }
    let large = "x".repeat(3 << 20);
    let messages =
        || (0..200).map(|number| number.to_string()).chain([large.clone(), "end".into()]);
    nodes[0].client().pipeline(messages().map(|message| format!("PUBLISH news {message}")));
    for listener in &mut listeners {
        assert!(messages().all(|message| listener.read().items()[2].text() == message));
    }
    let listener = &mut listeners[2];
    listener.check("SSUBSCRIBE b", "[ssubscribe b 1]");
    nodes[1].client().fails("SPUBLISH b x", "MOVED 3300");
    nodes[0].client().check("SPUBLISH b hello", "0");
    listener.check_next("[smessage b hello]");
    listener.call("UNSUBSCRIBE");
    replica.client().ok(format!("CLUSTER REPLICATE {}", id(&nodes[1])));
    listener.check_next("[sunsubscribe b 0]");
    listener.check("PING", "PONG");
}

#[test]
fn a_bad_packet_costs_only_its_link() {
    let nodes = cluster::primaries(&launch(), 2);
    let port = nodes[0].client().call("CONFIG GET cluster-port").items()[1].integer() as u16;
    let packet = |length: u32| [&b"RCmb"[..], &length.to_be_bytes(), &[0; 2248]].concat();
    for bytes in [b"PING\r\n".to_vec(), packet(8), packet(u32::MAX), packet(2256)] {
        let mut link = Client::connect(("127.0.0.1", port)).unwrap();
        link.write(bytes);
        assert_eq!(link.read_until_closed(), b"");
    }
    wait_until("all are counted", || cluster::info(&nodes[0], "ostraca_cluster_bad_links") == "4");
    assert_eq!(nodes[0].client().call("CLUSTER LINKS").items().len(), 2);
    nodes[0].client().ok("SET b 1");
}
