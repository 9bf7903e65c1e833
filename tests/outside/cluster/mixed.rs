//! Clusters in which ostraca nodes and stock nodes serve side by side.

use super::{Writer, await_clean, ostraca, tool};
use crate::output_of;
use crate::tls::Certificates;
use ostraca_test_support::cluster::{self, id};
use ostraca_test_support::{Launch, Reply, Server, free_port, wait_until};

/// Writes to slot 0, and the reads that show them.
const VALUES: [(&str, &str); 6] = [
    ("RPUSH {06S}list a b", "LRANGE {06S}list 0 -1"),
    ("SADD {06S}set 1 2", "SMISMEMBER {06S}set 1 2 3"),
    ("ZADD {06S}zset 1.5 a", "ZRANGE {06S}zset 0 -1 WITHSCORES"),
    ("HSETEX {06S}hash PXAT 9999999999999 FIELDS 1 f v", "HPEXPIRETIME {06S}hash FIELDS 1 f"),
    ("XADD {06S}stream 5 f v", "XRANGE {06S}stream - +"),
    ("XGROUP CREATE {06S}stream group 0", "XINFO GROUPS {06S}stream"),
];

/// Replaces a primary as the manual says: a replica, CLUSTER FAILOVER, and `del-node`.
fn replace(nodes: &mut [Server], index: usize, launch: &Launch, writer: &mut Writer) {
    let heir = cluster::replica(launch, &nodes[index], nodes);
    writer.await_writes();
    let mut asked = None::<std::time::Instant>;
    wait_until("the replica takes over", || {
        // On a loaded machine an attempt may time out.
        if asked.is_none_or(|at| at.elapsed().as_secs() > 10) {
            heir.client().call("CLUSTER FAILOVER");
            asked = Some(std::time::Instant::now());
        }
        nodes[index].client().info_field("role") == "slave"
    });
    let old = std::mem::replace(&mut nodes[index], heir);
    for node in &*nodes {
        wait_until("all know of the failover", || cluster::line(node, &id(&old)).contains("slave"));
    }
    writer.await_writes();
    output_of(&mut tool(&format!("del-node {} {}", nodes[index].address(), id(&old))), b"");
    drop(old);
    await_clean(nodes);
}

fn reshard(nodes: &[Server], from: usize, to: usize) {
    let ends = format!("--cluster-from {} --cluster-to {}", id(&nodes[from]), id(&nodes[to]));
    output_of(&mut tool(&format!("reshard {} {ends} --cluster-slots 10", nodes[0].address())), b"");
    await_clean(nodes);
    let counts =
        [from, to].map(|it| nodes[it].client().call("CLUSTER COUNTKEYSINSLOT 0").integer());
    assert!(counts[0] == 0 && counts[1] > 0, "{counts:?}");
}

fn replace_a_fleet(stock: &Launch) {
    let mut nodes = cluster::primaries(stock, 3);
    let mut writer = Writer::start(&nodes[0]);
    replace(&mut nodes, 0, &ostraca(), &mut writer);
    let mut client = nodes[0].client();
    let replies = client.pipeline(VALUES.map(|(write, _)| write));
    assert!(!replies.iter().any(Reply::is_error), "{replies:?}");
    let values = client.pipeline(VALUES.map(|(_, read)| read));
    for (from, to) in [(0, 1), (1, 0)] {
        reshard(&nodes, from, to);
        assert_eq!(nodes[to].client().pipeline(VALUES.map(|(_, read)| read)), values);
    }
    let mut listeners = [0, 1].map(|index| nodes[index].client());
    for (index, listener) in listeners.iter_mut().enumerate() {
        listener.call(format!("SUBSCRIBE news{index}"));
        nodes[1 - index].client().call(format!("PUBLISH news{index} hello"));
        listener.check_next(&format!("[message news{index} hello]"));
    }
    replace(&mut nodes, 1, &ostraca(), &mut writer);
    replace(&mut nodes, 2, &ostraca(), &mut writer);
    replace(&mut nodes, 0, stock, &mut writer);
    writer.finish();
}

#[test]
fn a_redis_cluster_is_replaced_node_by_node_and_one_goes_back() {
    replace_a_fleet(&Launch::redis());
}

#[test]
fn a_valkey_cluster_is_replaced_node_by_node_and_one_goes_back() {
    replace_a_fleet(&Launch::valkey());
}

/// Slot 3300 moves between two stock primaries, and their ostraca replicas follow.
fn follow_atomic_migration(stock: &Launch, migrate: impl Fn(&[Server])) {
    let launch = ostraca().flags("--propagation-error-behavior panic");
    let mut nodes = cluster::primaries(stock, 2);
    for index in 0..2 {
        nodes.push(cluster::replica(&launch, &nodes[index], &nodes));
    }
    let mut client = nodes[0].client();
    client.pipeline((0..500).map(|number| format!("SET {{b}}{number} v EX 1000")));
    client.pipeline([
        "HSET {b}hash f v",
        "RPUSH {b}list x y",
        "XADD {b}stream 1 f v",
        "SET c stays",
    ]);
    nodes[1].client().ok("SET a stays");
    migrate(&nodes);
    for (index, count) in [(0, "1"), (1, "504")] {
        nodes[index].client().wait_for("DBSIZE", count);
        nodes[index + 2].client().wait_for("DBSIZE", count);
    }
    await_clean(&nodes);
    let mut reader = nodes[3].client();
    reader.ok("READONLY");
    for request in
        ["LRANGE {b}list 0 -1", "HGETALL {b}hash", "XRANGE {b}stream - +", "PEXPIRETIME {b}7"]
    {
        assert_eq!(reader.call(request), nodes[1].client().call(request));
    }
}

#[test]
fn a_replica_follows_the_atomic_migration_of_redis() {
    follow_atomic_migration(&Launch::redis(), |nodes| {
        assert!(!nodes[1].client().call("CLUSTER MIGRATION IMPORT 3300 3300").is_error());
        nodes[2].client().fails("CLUSTER MIGRATION IMPORT 1 1", "does not support");
    });
}

#[test]
fn a_replica_follows_the_atomic_migration_of_valkey() {
    follow_atomic_migration(&Launch::valkey(), |nodes| {
        nodes[0]
            .client()
            .ok(format!("CLUSTER MIGRATESLOTS SLOTSRANGE 3300 3300 NODE {}", id(&nodes[1])));
    });
}

#[test]
fn each_vendor_opens_the_nodes_conf_of_the_others_and_votes_for_them() {
    for stock in [Launch::redis(), Launch::valkey()] {
        let stock = stock.flags("--cluster-announce-hostname stock.example");
        let mut nodes = cluster::primaries(&stock, 3);
        nodes.push(cluster::replica(&ostraca(), &nodes[0], &nodes));
        let (own_id, original) = (id(&nodes[1]), nodes[1].launch().clone());
        let bus_port = nodes[1].client().call("CONFIG GET cluster-port").items()[1].text();
        let flags = format!("--cluster-enabled yes --cluster-port {bus_port} --dbfilename own.rdb");
        assert!(nodes[1].try_restart_as(ostraca().flags(&flags)));
        assert_eq!(id(&nodes[1]), own_id);
        cluster::await_up(&nodes);
        // A majority needs both the ostraca primary and the stock one.
        nodes[0].kill();
        for node in &nodes[1..] {
            node.client().ok("CONFIG SET cluster-node-timeout 2000");
        }
        nodes[3].client().wait_for_info("role", "master");
        cluster::await_up(&nodes[1..]);
        assert!(nodes[1].try_restart_as(original));
        assert!(cluster::line(&nodes[1], &id(&nodes[3])).ends_with(" 0-5460"));
        assert_eq!(id(&nodes[1]), own_id);
    }
}

#[test]
fn the_bus_and_migrate_speak_tls() {
    let certificates = Certificates::new();
    let ports = [free_port(), free_port()];
    let nodes = [(ostraca(), ports[0]), (Launch::redis(), ports[1])].map(|(launch, port)| {
        let flags = format!("{} --tls-cluster yes --tls-auth-clients no", certificates.flags(port));
        cluster::node(&launch.flags(&flags))
    });
    let mut clients = nodes.each_ref().map(Server::client);
    clients[0].ok("CLUSTER ADDSLOTSRANGE 0 8191");
    clients[1].ok("CLUSTER ADDSLOTSRANGE 8192 16383");
    cluster::meet(&nodes[0], &nodes[1..]);
    cluster::await_up(&nodes);
    clients[0].check("GET a", &format!("-MOVED 15495 127.0.0.1:{}", nodes[1].port()));
    clients[0].ok("SET b 1");
    clients[1].ok(format!("CLUSTER SETSLOT 3300 IMPORTING {}", id(&nodes[0])));
    clients[0].ok(format!("MIGRATE 127.0.0.1 {} b 0 60000", ports[1]));
    clients[1].check("CLUSTER GETKEYSINSLOT 3300 9", "[b]");

    let mut cli = std::process::Command::new("redis-cli");
    let moved =
        output_of(cli.args(["--tls", "--insecure", "-p", &ports[0].to_string(), "GET", "a"]), b"");
    assert_eq!(moved.trim_end(), format!("MOVED 15495 127.0.0.1:{}", ports[1]));
    // The clients' port asks for no certificate, and the bus still does.
    let bus_port = clients[0].call("CONFIG GET cluster-port").items()[1].text();
    let mut cli = std::process::Command::new("redis-cli");
    cli.args(["--tls", "--insecure", "-p", &bus_port, "PING"]).output().unwrap();
    assert_eq!(cluster::info(&nodes[0], "ostraca_cluster_bad_links"), "0", "its bytes were read");
}
