//! Keys go when their time comes, whether or not anyone reads them, and never before.

use std::time::{SystemTime, UNIX_EPOCH};

use ostraca_test_support::{at_1_and_4_workers, keys_on_distinct_shards, wait_until};

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

#[test]
fn unread_keys_are_removed_in_every_database() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        for database in [0, 9] {
            client.ok(format!("SELECT {database}"));
            client.pipeline(["SET lasting x", "SET later x EX 100000"]);
            client.pipeline((0..20_000).map(|n| format!("SET brief:{n} x PX 200")));
        }
        client.wait_for_info("expired_keys", "40000");
        client.check("DBSIZE", "2");
        server.client().check("EXISTS lasting later", "2");
    });
}

#[test]
fn keys_with_one_deadline_vanish_together_and_never_early() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        let [a, b, c, d] = keys_on_distinct_shards("key");
        let deadline = now_ms() + 300;
        client.check(format!("MSETEX 4 {a} x {b} x {c} x {d} x PXAT {deadline}"), "1");
        wait_until("the keys expire", || {
            let asked = now_ms();
            let alive = client.call(format!("EXISTS {a} {b} {c} {d}")).integer();
            assert!(
                alive == 4 && asked <= deadline + 1 || alive == 0 && now_ms() >= deadline,
                "{alive} alive"
            );
            alive == 0
        });
    });
}

#[test]
fn a_deadline_follows_its_key_and_can_be_lifted() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        let [old, new, kept, rewritten] = keys_on_distinct_shards("key");
        client.ok(format!("MSET {old} x {kept} x {rewritten} x"));
        client.pipeline([
            "MULTI".to_owned(),
            format!("PEXPIRE {kept} 100"),
            format!("PERSIST {kept}"),
            format!("PEXPIRE {rewritten} 100"),
            format!("SET {rewritten} y"),
            format!("PEXPIRE {old} 300"),
            format!("RENAME {old} {new}"),
            "EXEC".to_owned(),
        ]);
        client.wait_for("DBSIZE", "2");
        client.check(format!("MGET {old} {new} {kept} {rewritten}"), "[nil nil x y]");
    });
}

#[test]
fn a_key_that_a_read_found_expired_is_not_counted() {
    at_1_and_4_workers(|launch| {
        let mut server = launch.flags("--appendonly yes").start();
        let mut client = server.client();
        for number in 0..20 {
            client.ok(format!("SET brief:{number} x PX 1"));
            while client.call(format!("EXISTS brief:{number}")).integer() == 1 {}
            if number % 2 == 0 {
                client.check("DBSIZE", "0");
            } else {
                client.check(["EVAL_RO", "return redis.call('dbsize')", "0"], "0");
            }
        }
        client.pipeline(["SADD brief:0 a", "SADD brief:1 a"]);
        server.kill();
        server.restart();
        server.client().check("DBSIZE", "2");
    });
}
