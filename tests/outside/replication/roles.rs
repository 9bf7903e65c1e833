//! Promotions, and failovers that lose nothing.

use super::{assert_same_data, await_online, catch_up, follow, ostraca, replica_of, start};
use ostraca_test_support::{Launch, keys_on_distinct_shards, wait_until};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

#[test]
fn a_promoted_replica_resumes_its_sibling_and_its_old_primary() {
    let old = start(Launch::redis());
    let [heir, sibling] = [(); 2].map(|()| replica_of(&old, Launch::ostraca().workers(3)));
    old.client().ok("SET before 1");
    [&heir, &sibling].into_iter().for_each(|replica| catch_up(&old, replica));
    let mut client = heir.client();
    client.ok("REPLICAOF NO ONE");
    client.ok("SET after 1");
    for replica in [&sibling, &old] {
        follow(replica, &heir);
        assert_same_data(&heir, replica);
    }
    assert_eq!((client.info_number("sync_full"), client.info_number("sync_partial_ok")), (0, 2));
}

#[test]
fn failover_under_load_loses_no_write() {
    let own = || Launch::ostraca().workers(3);
    for (old, heir) in [(own(), own()), (own(), Launch::redis()), (Launch::redis(), own())] {
        let old = start(old);
        let heir = replica_of(&old, heir);
        let count = thread::scope(|scope| {
            let write = || {
                let mut client = old.client();
                (0..).take_while(|_| !client.call("INCR count").is_error()).count()
            };
            let writers = [scope.spawn(write), scope.spawn(write)];
            let mut client = old.client();
            wait_until("writes have begun", || !client.call("GET count").is_null());
            client.ok("FAILOVER");
            writers.map(|writer| writer.join().unwrap()).iter().sum::<usize>()
        });
        await_online(&heir, &old);
        let mut client = heir.client();
        assert_eq!(client.call("INCR count").integer(), count as i64 + 1);
        assert_same_data(&heir, &old);
        assert_eq!(client.info_number("sync_full"), 0);
    }
}

#[test]
fn a_failover_that_times_out_lets_writes_go_on() {
    let primary = ostraca("");
    let mut client = primary.client();
    client.fails("FAILOVER", "requires connected replicas");
    let replica = replica_of(&primary, Launch::ostraca());
    replica.freeze();
    client.ok("SET key 1");
    client.ok("FAILOVER TIMEOUT 50");
    client.ok("SET key 2");
    assert_eq!(client.info_field("master_failover_state"), "no-failover");
}

#[test]
fn demotion_unblocks_clients_and_is_written_to_the_configuration() {
    let primary = ostraca("");
    let mut server = start(Launch::ostraca().config_file(""));
    let mut client = server.client();
    let blocked = ["BLPOP list 0", "WAIT 1 0", "WAITAOF 0 1 0"].map(|request| {
        let mut client = server.client();
        client.send(request);
        client
    });
    client.wait_for_info("blocked_clients", "3");
    follow(&server, &primary);
    for mut client in blocked {
        assert!(client.read().to_string().contains("UNBLOCKED"));
    }
    assert_eq!(client.call("HELLO 2").field("role").text(), "replica");
    client.ok("CONFIG REWRITE");
    server.kill();
    server.restart();
    await_online(&primary, &server);
    assert_eq!(server.client().call("ROLE").items()[3].text(), "connected");
}

#[test]
fn a_shutdown_waits_for_the_replicas() {
    let mut primary = ostraca("--shutdown-timeout 600");
    let replica = replica_of(&primary, Launch::ostraca());
    replica.freeze();
    let (mut client, mut operator) = (primary.client(), primary.client());
    client.ok("SET key 1");
    operator.send("SHUTDOWN");
    wait_until("the shutdown is called off", || !client.call("SHUTDOWN ABORT").is_error());
    assert!(operator.read().is_error());
    super::fill(&mut client, "key", 100, 100_000);
    operator.send("SHUTDOWN");
    replica.thaw();
    assert!(primary.wait_for_exit().success());
    assert_eq!(replica.client().call("DBSIZE").integer(), 101);
}

#[test]
fn no_write_runs_after_a_demotion() {
    let (primary, server) = (ostraca(""), ostraca(""));
    primary.freeze();
    let [a, b, c, d] = keys_on_distinct_shards("count");
    let demote = format!("REPLICAOF 127.0.0.1 {}", primary.port());
    let (read, is_done) = (format!("MGET {a} {b} {c} {d}"), AtomicBool::new(false));
    let write = || {
        let mut client = server.client();
        while !is_done.load(Relaxed) {
            client.pipeline((0..100).flat_map(|number| {
                let scattered = format!("MSET {c} {number} {d} {number}");
                [format!("INCR {a}"), scattered, "MULTI".into(), format!("INCR {b}"), "EXEC".into()]
            }));
        }
    };
    let mut client = server.client();
    let demote_once = |_| {
        let count = client.call(["GET", &a]);
        wait_until("writes run", || client.call(["GET", &a]) != count);
        let at_demotion = client.pipeline(["MULTI", &demote, &read, "EXEC"])[3].items()[1].clone();
        let later = client.pipeline([read.as_str(), &read, "REPLICAOF NO ONE"]).swap_remove(1);
        (at_demotion, later)
    };
    let seen: Vec<_> = thread::scope(|scope| {
        (0..3).for_each(|_| _ = scope.spawn(write));
        let seen = (0..40).map(demote_once).collect();
        is_done.store(true, Relaxed);
        seen
    });
    seen.iter().for_each(|(at_demotion, later)| assert_eq!(at_demotion, later));
}
