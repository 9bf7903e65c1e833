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
fn a_transaction_or_script_purges_at_once() {
    let server = filled("");
    let client = &mut server.client();
    let replies = client.pipeline(["MULTI", "CACHE.PURGE row:?", "EXISTS row:1", "EXEC"]);
    assert_eq!(replies[3].to_string(), "[10 0]");
    client.check(["EVAL", "return redis.call('CACHE.PURGE', 'row:??')", "0"], "90");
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
