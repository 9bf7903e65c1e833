//! The engine alone: one thread plays every worker, with the commands on data and no server.

mod harness;
mod replay;

use harness::Harness;
use ostraca_commands::prelude::*;

/// Names that fall on different shards, when there are four.
const KEYS: &str = "a b c d";

#[test]
fn a_scattered_command_answers_as_a_whole_one() {
    for workers in [1, 4, 64] {
        let harness = Harness::new(workers, &[]);
        let mut client = harness.connect();
        assert_eq!(client.send("MSET a 1 b 2 d 4"), "+OK");
        assert_eq!(client.send(&format!("MGET {KEYS}")), "*4 $1 1 $1 2 $-1 $1 4");
        assert_eq!(client.send(&format!("EXISTS {KEYS}; DBSIZE; KEYS d")), ":3 :3 *1 $1 d");
        assert_eq!(client.send("MSET a 1 b"), "-ERR wrong number of arguments for 'mset' command");
    }
}

#[test]
fn writes_reach_the_sink_in_the_order_sent() {
    let harness = Harness::new(4, &[]);
    harness.enable_aof();
    harness.connect().send("SET d 1; SET a 2; GET a; RENAME a c; MULTI; INCR b; DEL d; EXEC");
    assert_eq!(harness.writes(), ["SET d 1", "SET a 2", "RENAME a c", "INCR b", "DEL d"]);
}

#[test]
fn a_reply_waits_until_the_sink_acknowledges_its_write() {
    let harness = Harness::new(4, &[]);
    harness.enable_aof();
    harness.acknowledge(0);
    let mut client = harness.connect();
    assert_eq!(client.send("SET a 1"), "");
    harness.acknowledge(1);
    assert_eq!(client.receive(), "+OK");
}

#[test]
fn a_write_on_another_shard_serves_a_blocked_command() {
    let harness = Harness::new(4, &[]);
    let (mut blocked, mut writer) = (harness.connect(), harness.connect());
    assert_eq!(blocked.send("BLMOVE a b LEFT LEFT 0"), "");
    assert_eq!(writer.send("RPUSH a x; LLEN a; LLEN b"), ":1 :0 :1");
    assert_eq!(blocked.receive(), "$1 x");
}

#[test]
fn a_command_that_uses_an_undeclared_key_fails_and_stores_nothing() {
    const STRAY: Command = Command {
        name: "stray",
        arity: Exactly(3),
        flags: &[Write, Fast],
        keys: &[Keys::at(1, Access::UPDATES)],
        run: |db, args, reply| {
            db.lookup_write(&args[2]).update_string(b"1", Event::NONE);
            reply.ok();
            Ok(())
        },
        ..Command::DEFAULT
    };
    let harness = Harness::new(4, &[&[STRAY]]);
    harness.enable_aof();
    let mut client = harness.connect();
    assert_eq!(client.send("STRAY a b"), "-ERR the command used a key that it does not declare");
    assert_eq!(client.send("DBSIZE; SET a 1"), ":0 +OK");
    assert_eq!(harness.writes(), ["SET a 1"]);
}

#[test]
fn huge_transactions_do_not_share_a_round() {
    let harness = Harness::new(1, &[]);
    let mut queued = b"MULTI\r\n".to_vec();
    ostraca_protocol::encode_command(&mut queued, [b"SET", &b"key"[..], &vec![0; 16 << 20]].iter());
    let [mut first, mut second] = [(); 2].map(|()| {
        let mut client = harness.connect();
        assert_eq!(client.plan(&queued), 0);
        assert_eq!(client.receive(), "+OK +QUEUED");
        client
    });

    assert_eq!(first.plan(b"EXEC\r\n"), 0);
    assert_eq!(second.plan(b"EXEC\r\n"), 6, "it is left for the next round");
    assert_eq!(first.receive(), "*1 +OK");
    assert_eq!(second.send("EXEC"), "*1 +OK");
}

#[test]
fn only_a_get_that_coalesce_misses_matches_leaves_the_plain_path() {
    for (rules, expected) in [("", [true; 3]), ("row:* 100", [true, true, false])] {
        let harness = Harness::new(4, &[]);
        harness.configure("coalesce-misses", rules);
        harness.connect().plan(b"GET page\r\nSTRLEN row:1\r\nGET row:1\r\n");
        assert_eq!(harness.plain_ops(), expected);
    }
}
