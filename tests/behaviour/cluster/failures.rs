//! Failovers, and what must not cause one.

use super::launch;
use ostraca_test_support::cluster::{self, id};
use ostraca_test_support::{Reply, Server, wait_until};

fn hurry<'a>(nodes: impl IntoIterator<Item = &'a Server>) {
    for node in nodes {
        node.client().ok("CONFIG SET cluster-node-timeout 1000");
    }
}

#[test]
fn a_manual_failover_loses_no_write_of_a_pipeline() {
    let mut nodes = cluster::primaries(&launch(), 1);
    nodes.push(cluster::replica(&launch(), &nodes[0], &nodes));
    let mut total = 0;
    for (old, new) in [(&nodes[0], &nodes[1]), (&nodes[1], &nodes[0])] {
        new.client().wait_for_info("master_link_status", "up");
        let mut client = old.client();
        for turn in 0.. {
            if turn % 500 == 20 {
                // A loaded machine may let an attempt time out.
                new.client().call("CLUSTER FAILOVER");
            }
            let replies = client.pipeline(["INCR a"; 50]);
            total += replies.iter().filter(|reply| !reply.is_error()).count();
            if let Some(Reply::Error(error)) = replies.iter().find(|reply| reply.is_error()) {
                assert_eq!(*error, format!("MOVED 15495 127.0.0.1:{}", new.port()));
                break;
            }
        }
        new.client().wait_for("GET a", &total.to_string());
    }
    nodes[1].client().wait_for_info("master_link_status", "up");
    assert_eq!(nodes[0].client().info_number("sync_full"), 1, "the roles swap without a full sync");
}

#[test]
fn a_primary_without_a_majority_stops_taking_writes() {
    let nodes = cluster::primaries(&launch(), 3);
    hurry(&nodes);
    let (mut client, mut blocked) = (nodes[0].client(), nodes[0].client());
    blocked.send("BLPOP {b}list 0");
    nodes[1..].iter().for_each(Server::freeze);
    client.wait_for("SET b 1", "-CLUSTERDOWN The cluster is down");
    blocked.check_next("-CLUSTERDOWN The cluster is down");
    client.ok("CONFIG SET cluster-allow-reads-when-down yes");
    client.check("EXISTS {b}list", "0");
    client.fails("SET b 1", "only accepts read commands");
    nodes[1..].iter().for_each(Server::thaw);
    client.wait_for("SET b 1", "OK");
}

#[test]
fn the_bus_answers_while_a_script_holds_every_shard() {
    let nodes = cluster::primaries(&launch().flags("--busy-reply-threshold 50"), 2);
    hurry(&nodes[1..]);
    let (mut busy, mut other) = (nodes[0].client(), nodes[0].client());
    busy.send(["EVAL", "redis.call('dbsize') while true do end", "0"]);
    wait_until("the script is busy", || other.call("PING").is_error());
    let pongs =
        || cluster::info(&nodes[1], "cluster_stats_messages_pong_received").parse::<u64>().unwrap();
    let before = pongs();
    wait_until("pongs keep coming", || pongs() >= before + 3);
    other.ok("SCRIPT KILL");
}

#[test]
fn an_answered_change_survives_a_crash_and_a_rewrite() {
    let launch = launch().config_file("");
    let mut nodes = cluster::primaries(&launch, 1);
    let mut replica = cluster::replica(&launch, &nodes[0], &nodes);
    let ids = [id(&nodes[0]), id(&replica)];
    replica.client().ok("CONFIG REWRITE");
    nodes[0].client().ok("CLUSTER DELSLOTS 5");
    nodes[0].restart();
    replica.restart();
    assert!(cluster::line(&nodes[0], &ids[0]).ends_with(" 0-4 6-16383"));
    assert!(cluster::line(&replica, &ids[1]).contains(&format!("myself,slave {}", ids[0])));
    replica.client().wait_for_info("master_link_status", "up");
}
