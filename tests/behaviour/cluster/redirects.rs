//! Where clients are sent, also while slots move.

use super::launch;
use ostraca_test_support::cluster::{self, id};
use ostraca_test_support::{Reply, Server, wait_until};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};

pub fn redirect(kind: &str, slot: u16, node: &Server) -> String {
    format!("-{kind} {slot} 127.0.0.1:{}", node.port())
}

pub fn begin_move(source: &Server, target: &Server) {
    target.client().ok(format!("CLUSTER SETSLOT 3300 IMPORTING {}", id(source)));
    source.client().ok(format!("CLUSTER SETSLOT 3300 MIGRATING {}", id(target)));
}

#[test]
fn a_pipeline_is_answered_request_by_request() {
    let nodes = cluster::primaries(&launch(), 2);
    let (mut client, moved) = (nodes[0].client(), redirect("MOVED", 15495, &nodes[1]));
    for memory in ["0", "1gb"] {
        client.ok(format!("CONFIG SET maxmemory {memory}"));
        let requests = ["SET b 1", "SET a 1", "GET b", "GET a", "MGET b c", "MGET b {b}x"];
        let replies: Vec<_> = client.pipeline(requests).iter().map(Reply::to_string).collect();
        let crossed = "-CROSSSLOT Keys in request don't hash to the same slot";
        assert_eq!(replies, ["OK", &moved, "1", &moved, crossed, "[1 nil]"]);
    }
    let stats = client.info_field("cmdstat_get");
    assert!(stats.starts_with("calls=2,") && stats.contains("rejected_calls=2"), "{stats}");
    client.check("DBSIZE", "1");
}

#[test]
fn a_blocked_client_follows_its_slot() {
    let nodes = cluster::primaries(&launch(), 2);
    let (mut client, mut blocked, mut staying) =
        (nodes[0].client(), nodes[0].client(), nodes[0].client());
    blocked.send("BLPOP b 0");
    staying.send("BLPOP c 0");
    client.wait_for_info("blocked_clients", "2");
    begin_move(&nodes[0], &nodes[1]);
    nodes[1].client().ok(format!("CLUSTER SETSLOT 3300 NODE {}", id(&nodes[1])));
    blocked.check_next(&redirect("MOVED", 3300, &nodes[1]));
    client.check("RPUSH c x", "1");
    staying.check_next("[c x]");
}

#[test]
fn a_lost_slot_is_dropped_here_and_on_the_replica() {
    let nodes = cluster::primaries(&launch(), 2);
    let replica = cluster::replica(&launch(), &nodes[0], &nodes);
    let mut client = nodes[0].client();
    client.pipeline((0..3000).map(|number| format!("SET {{b}}{number} v")));
    client.ok("SET c stays");
    cluster::catch_up(&nodes[0], &replica);
    nodes[1].client().ok(format!("CLUSTER SETSLOT 3300 NODE {}", id(&nodes[1])));
    client.wait_for("KEYS *", "[c]");
    replica.client().wait_for("KEYS *", "[c]");
}

#[test]
fn the_keys_of_a_lost_slot_outlast_neither_a_failover_nor_a_shutdown() {
    for ending in ["failover", "signal", "SHUTDOWN"] {
        let mut nodes = cluster::primaries(&launch().flags("--appendonly yes"), 2);
        let mut client = nodes[0].client();
        client.pipeline(["SET b lost", "SET c stays"]);
        let replica =
            (ending == "failover").then(|| cluster::replica(&launch(), &nodes[0], &nodes));
        // The pause holds the removal back.
        client.ok("CLIENT PAUSE 600000 WRITE");
        nodes[1].client().ok(format!("CLUSTER SETSLOT 3300 NODE {}", id(&nodes[1])));
        client.wait_for("GET b", &redirect("MOVED", 3300, &nodes[1]));
        if let Some(replica) = &replica {
            wait_until("it has taken over", || {
                replica.client().call("CLUSTER FAILOVER").to_string().contains("to a replica")
            });
        } else {
            if ending == "signal" {
                assert!(nodes[0].terminate().success());
            } else {
                client.send(ending);
                client.read_until_closed();
            }
            nodes[0].restart();
        }
        replica.as_ref().unwrap_or(&nodes[0]).client().wait_for("KEYS *", "[c]");
    }
}

#[test]
fn a_transaction_with_migrate_is_redirected_like_any_other() {
    let nodes = cluster::primaries(&launch(), 2);
    begin_move(&nodes[0], &nodes[1]);
    let migrate = format!("MIGRATE 127.0.0.1 {} {{b}}x 0 1000", nodes[1].port());
    let replies = nodes[0].client().pipeline(["MULTI", &migrate, "INCR b", "EXEC"]);
    assert_eq!(replies[3].to_string(), redirect("ASK", 3300, &nodes[1]));
    nodes[0].client().check("DBSIZE", "0");
}

#[test]
fn an_import_can_be_abandoned_during_a_pause_and_sends_its_waiters_back() {
    let nodes = cluster::primaries(&launch(), 2);
    begin_move(&nodes[0], &nodes[1]);
    let (mut client, mut blocked) = (nodes[1].client(), nodes[1].client());
    blocked.ok("ASKING");
    blocked.send("BLPOP b 0");
    client.wait_for_info("blocked_clients", "1");
    client.ok("CLIENT PAUSE 600000 WRITE");
    client.ok("CLUSTER SETSLOT 3300 STABLE");
    client.ok("CLIENT UNPAUSE");
    blocked.check_next(&redirect("MOVED", 3300, &nodes[0]));
}

#[test]
fn no_increment_is_lost_while_its_slot_goes_back_and_forth() {
    const KEYS: usize = 20;
    let nodes = cluster::primaries(&launch(), 2);
    let (count, is_over) = (AtomicI64::new(0), AtomicBool::new(false));
    let increment = || {
        let mut clients = [0, 1].map(|index| nodes[index].client());
        for turn in (0..2).cycle().take_while(|_| !is_over.load(SeqCst)) {
            let requests: Vec<_> = (0..KEYS).map(|key| format!("INCR {{b}}{key}")).collect();
            for (request, mut reply) in requests.iter().zip(clients[turn].pipeline(&requests)) {
                if reply.to_string().starts_with("-ASK") {
                    reply = clients[1 - turn].pipeline(["ASKING", request]).remove(1);
                }
                count.fetch_add(i64::from(!reply.is_error()), SeqCst);
            }
        }
    };
    std::thread::scope(|scope| {
        let workers = [scope.spawn(increment), scope.spawn(increment)];
        let moves = scope.spawn(|| {
            for turn in 0..10 {
                let before = count.load(SeqCst);
                wait_until("writes succeed", || count.load(SeqCst) > before + 100);
                move_slot(&nodes[turn % 2], &nodes[1 - turn % 2]);
            }
        });
        let outcome = moves.join();
        is_over.store(true, SeqCst);
        assert!(outcome.is_ok() && workers.into_iter().all(|it| it.join().is_ok()));
    });
    let mut client = nodes[0].client();
    let values = client.pipeline((0..KEYS).map(|key| format!("GET {{b}}{key}")));
    assert_eq!(values.iter().map(Reply::integer).sum::<i64>(), count.into_inner());
    assert_eq!(client.info_number("migrate_cached_sockets"), 1);
}

pub fn move_slot(source: &Server, target: &Server) {
    begin_move(source, target);
    let mut client = source.client();
    while let keys = client.call("CLUSTER GETKEYSINSLOT 3300 7").texts()
        && !keys.is_empty()
    {
        let port = target.port().to_string();
        let mut request = vec!["MIGRATE", "127.0.0.1", &port, "", "0", "60000", "KEYS"];
        request.extend(keys.iter().map(String::as_str));
        client.ok(request);
    }
    for node in [target, source] {
        node.client().ok(format!("CLUSTER SETSLOT 3300 NODE {}", id(target)));
    }
    let epoch = |node| cluster::info(node, "cluster_current_epoch");
    wait_until("both know the new epoch", || epoch(source) == epoch(target));
}
