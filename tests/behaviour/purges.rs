//! CACHE.PURGE. The simulation checks its order against other commands.

use ostraca_test_support::{Client, Launch, Server, free_port, wait_until};

const KEYS: usize = 5000;

fn filled(flags: &str) -> Server {
    let server = Launch::ostraca().workers(4).flags("--offload-threshold 0").flags(flags).start();
    let mut client = server.client();
    client.pipeline((0..KEYS).map(|number| format!("SET row:{number} old")));
    client.pipeline(["SET kept x", "RPUSH row:list x"]);
    server
}

/// Begins a purge, and stops it part of the way with a pause of writes. Returns who waits for it.
fn halted_purge(server: &Server) -> Client {
    let (mut purger, mut admin) = (server.client(), server.client());
    // A purge that ends before the pause begins is tried again.
    loop {
        purger.send("CACHE.PURGE row:*");
        wait_until("the purge begins", || admin.call("EXISTS row:list").integer() == 0);
        admin.ok("CLIENT PAUSE 600000 WRITE");
        if admin.call("DBSIZE").integer() > 1 {
            return purger;
        }
        admin.ok("CLIENT UNPAUSE");
        purger.read();
        admin.pipeline((0..KEYS).map(|number| format!("SET row:{number} old")));
        admin.check("RPUSH row:list x", "1");
    }
}

#[test]
fn keys_are_absent_at_once_and_the_answer_and_a_snapshot_follow_the_last_removal() {
    for appendonly in ["yes", "no"] {
        let mut server = filled(&format!("--appendonly {appendonly}"));
        let (mut purger, mut client) = (halted_purge(&server), server.client());
        client.check("KEYS *", "[kept]");
        client.check("RANDOMKEY", "kept");
        assert_eq!(client.scan("SCAN 0 COUNT 1000", 1).len(), 1);
        let gets = client.pipeline((0..KEYS).map(|number| format!("GET row:{number}")));
        assert!(gets.iter().all(|reply| reply.is_null()));
        let mut saver = server.client();
        saver.send("SAVE");
        client.ok("CLIENT UNPAUSE");
        client.pipeline((0..KEYS).step_by(50).map(|number| format!("APPEND row:{number} new")));
        purger.check_next(&(KEYS + 1).to_string());
        saver.check_next("OK");
        client.check("DBSIZE", "101");
        assert_eq!(client.info_number("expired_keys"), 0);

        server.kill();
        server.restart();
        let mut client = server.client();
        client.wait_for("GET kept", "x");
        let gets = client.pipeline((0..KEYS).map(|number| format!("GET row:{number}")));
        assert!(gets.iter().all(|reply| reply.is_null() || reply.text() == "new"));
        assert!(appendonly == "no" || client.call("DBSIZE").integer() == 101);
    }
}

#[test]
fn a_purge_ends_with_an_error_if_the_server_becomes_a_replica() {
    let server = filled("");
    let mut purger = halted_purge(&server);
    server.client().ok(format!("REPLICAOF 127.0.0.1 {}", free_port()));
    assert!(purger.read().to_string().contains("became a replica"));
    purger.ok("CLIENT UNPAUSE");
    purger.ok("CONFIG SET replica-read-only no");
    purger.fails("CACHE.PURGE row:*", "a replica cannot purge");
}

#[test]
fn a_purge_ends_matching_leases_lapsed_leases_and_absences() {
    let server = filled("");
    let client = &mut server.client();
    let [held, lapsed, absent, other] =
        ["row:a LEASE 600000", "row:b LEASE 1", "row:c", "other LEASE 600000"]
            .map(|arguments| client.call(format!("CACHE.GET {arguments}")).items()[2].text());
    client.check(format!("CACHE.ABSENT row:c {absent} EX 600"), "1");
    client.check("CACHE.PURGE row:[a-c]", "0");
    client.check(format!("CACHE.SET row:a {held} x EX 9"), "0");
    client.check(format!("CACHE.SET row:b {lapsed} x EX 9"), "0");
    assert_eq!(client.call("CACHE.GET row:c").items()[0].text(), "miss");
    client.check(format!("CACHE.SET other {other} x EX 9"), "1");
}

#[test]
fn leases_end_at_once_though_they_are_removed_in_slices_and_later_ones_stay() {
    let server = filled("");
    let client = &mut server.client();
    let lease_all = |client: &mut Client| -> Vec<String> {
        let gets = (0..KEYS).map(|number| format!("CACHE.GET row:new{number} LEASE 600000"));
        client.pipeline(gets).iter().map(|reply| reply.items()[2].text()).collect()
    };
    let extend_all = |client: &mut Client, tokens: &[String]| -> i64 {
        let request = |(number, token)| format!("CACHE.EXTEND row:new{number} {token} 600000");
        client.pipeline(tokens.iter().enumerate().map(request)).iter().map(|it| it.integer()).sum()
    };
    let old = lease_all(client);
    client.call("CACHE.GET row:awaited LEASE 600000");
    let mut waiter = server.client();
    waiter.send("CACHE.GET row:awaited WAIT 600000");
    client.wait_for_info("blocked_clients", "1");
    let mut purger = halted_purge(&server);
    assert_eq!(extend_all(client, &old), 0);
    let new = lease_all(client);
    client.ok("CLIENT UNPAUSE");
    purger.read();
    assert_eq!(waiter.read().items()[0].text(), "miss");
    assert_eq!(extend_all(client, &new), KEYS as i64);
}

#[test]
fn a_transaction_or_script_may_not_purge() {
    let server = filled("");
    let client = &mut server.client();
    client.ok("MULTI");
    client.fails("CACHE.PURGE row:?", "not allowed inside a transaction");
    client.fails("EXEC", "EXECABORT");
    client.fails(["EVAL", "return redis.call('CACHE.PURGE', 'row:?')", "0"], "not allowed from");
    client.check("EXISTS row:1", "1");
}

#[test]
fn a_script_keeps_its_guess_of_shards_during_a_purge() {
    let server = filled("");
    let client = &mut server.client();
    let sha = client.call(["SCRIPT", "LOAD", "return redis.call('EXISTS', KEYS[1] .. '')"]).text();
    let _purger = halted_purge(&server);
    client.check(["EVALSHA_RO", &sha, "1", "row:1"], "0");
    assert_eq!(client.info_number("ostraca_script_restarts"), 0);
    assert!(!client.call("INFO barriers").text().contains("all_shards_script_"));
}

#[test]
fn a_script_that_starts_over_brings_no_purged_key_back() {
    const OTHERS: &str = "for n = 1, 20 do redis.call('EXISTS', 'other' .. n) end";
    let mut server = filled("--appendonly yes");
    let mut clients = [(); 6].map(|()| server.client());
    let scripts = [0, 1, 2, 3, 4, 5].map(|number| {
        let text = format!("local n = redis.call('APPEND', KEYS[1], {number}) {OTHERS} return n");
        clients[0].call(["SCRIPT", "LOAD", &text]).text()
    });
    let mut purger = halted_purge(&server);
    // The scripts go on as the pause ends, and the purge only at the next tick of cron.
    for (number, client) in clients.iter_mut().enumerate() {
        client.send(format!("EVALSHA {} 1 row:{number}", scripts[number]));
    }
    server.client().ok("CLIENT UNPAUSE");
    for client in &mut clients {
        client.check_next("1");
    }
    purger.check_next(&(KEYS + 1).to_string());
    assert_eq!(purger.info_number("ostraca_script_restarts"), 6);
    server.kill();
    server.restart();
    server.client().wait_for("MGET row:0 row:3 row:5 row:6", "[0 3 5 nil]");
    server.client().check("DBSIZE", "7");
}

#[test]
fn a_rewrite_and_a_full_sync_wait_for_a_purge_and_a_later_purge_for_them() {
    let server = filled("--appendonly yes --repl-diskless-sync-delay 0");
    let (mut purger, client) = (halted_purge(&server), &mut server.client());
    client.call("BGREWRITEAOF");
    let replica = Launch::ostraca().flags(&format!("--replicaof 127.0.0.1 {}", server.port()));
    let replica = replica.start();
    client.wait_for_info("connected_slaves", "1");
    client.wait_for_info("aof_rewrite_in_progress", "1");
    let mut later = server.client();
    later.send("CACHE.PURGE none");
    client.ok("CLIENT UNPAUSE");
    purger.check_next(&(KEYS + 1).to_string());
    later.check_next("0");
    client.wait_for_info("aof_rewrite_in_progress", "0");
    assert!(client.info_number("aof_base_size") < 2000);
    replica.client().wait_for_info("master_link_status", "up");
    replica.client().check("KEYS *", "[kept]");
    assert_eq!(replica.client().info_number("rdb_last_load_keys_loaded"), 1);
}

#[test]
fn a_shutdown_or_a_reload_finishes_a_purge_first() {
    for flags in ["--appendonly yes", "--save 3600 1", "--repl-diskless-sync-delay 0"] {
        let mut server = filled(flags);
        let replica = flags.contains("repl").then(|| {
            let flags = format!("--replicaof 127.0.0.1 {}", server.port());
            let replica = Launch::ostraca().flags(&flags).start();
            replica.client().wait_for_info("master_link_status", "up");
            replica
        });
        let _purger = halted_purge(&server);
        assert!(server.terminate().success());
        if replica.is_none() {
            server.restart();
        }
        replica.as_ref().unwrap_or(&server).client().wait_for("DBSIZE", "1");
    }
    let server = filled("--enable-debug-command yes");
    let mut purger = halted_purge(&server);
    server.client().ok("DEBUG RELOAD");
    purger.check_next(&(KEYS + 1).to_string());
    purger.check("DBSIZE", "1");
}

#[test]
fn purges_past_the_limit_wait_their_turn() {
    let server = filled("--offload-threshold 1000");
    let mut purgers: Vec<_> = (0..80).map(|_| server.client()).collect();
    for (number, purger) in purgers.iter_mut().enumerate() {
        purger.send(format!("CACHE.PURGE row:{number}"));
    }
    for purger in &mut purgers {
        purger.check_next("1");
    }
}

#[test]
fn a_user_must_be_able_to_write_all_that_the_pattern_can_match() {
    let server = filled("");
    let client = &mut server.client();
    client.ok("ACL SETUSER web on nopass +@all ~row:1* %R~* ~a?c ~x[*");
    client.ok("AUTH web any");
    for pattern in ["*", "row:*", "row:[12]*", "?ow:1*", "kept", "a*c", "x[*]y"] {
        client.fails(["CACHE.PURGE", pattern], "NOPERM");
    }
    for (pattern, count) in [("row:1?", "10"), ("row:1*", "1101"), ("a?c", "0"), ("abc", "0")] {
        client.check(["CACHE.PURGE", pattern], count);
    }
}
