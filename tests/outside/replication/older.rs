//! Replicas that know less than Redis 8.8 get what they can hold, or are told that they cannot.

use super::data::{GROUPS, LIBRARY, consumer_groups, has};
use super::{assert_same_data, await_online, catch_up, ostraca, redis, replica_of, start};
use ostraca_test_support::workload::{Step, Workload};
use ostraca_test_support::{Client, Dataset, Launch, Server, wait_until};

/// Whether a step may leave data that the server has no place for.
fn is_too_new(step: &Step, has_field_deadlines: bool) -> bool {
    let says = |words: &[&str]| words.iter().any(|word| has(step, word));
    let sets_deadlines = says(&["HEXPIRE", "HPEXPIRE", "HEXPIREAT", "HPEXPIREAT"])
        || says(&["HSETEX", "HGETEX"]) && says(&["EX", "PX", "EXAT", "PXAT"]);
    // Valkey gets a score in hexadecimal only by a full sync.
    let has_hexadecimal = step.arguments.iter().any(|word| word.ends_with(b"0x1p4"));
    has_hexadecimal
        || says(&["XNACK", "IDMP", "IDMPAUTO", "XIDMPRECORD", "FUNCTION"])
        || sets_deadlines && !has_field_deadlines
}

/// Redis 6.2 cannot be asked for a deadline, so its data is read from its snapshot.
#[track_caller]
fn assert_saves_same_data(primary: &Server, replica: &Server) {
    catch_up(primary, replica);
    replica.client().ok("SAVE");
    let copy = Launch::ostraca()
        .file("dump.rdb", std::fs::read(replica.dir().join("dump.rdb")).unwrap())
        .start();
    let [ours, theirs] =
        [primary, &copy].map(|it| Dataset::read(&mut it.client()).with_unsigned_zeros());
    assert!(!ours.is_empty());
    assert_eq!(ours.differences(&theirs), [""; 0]);
    assert_eq!(consumer_groups(primary), consumer_groups(&copy));
}

fn follows_every_write(replica: Launch, flags: &str, has_field_deadlines: bool) {
    let primary = ostraca(flags);
    let mut client = primary.client();
    let run = |client: &mut Client, group: &str, seed: u64| {
        let mut steps = Workload::load(group).generate(seed, 700);
        steps.retain(|step| !is_too_new(step, has_field_deadlines));

        for steps in steps.chunks(50) {
            client.pipeline(steps.iter().cloned());
        }
        client.pipeline(["SELECT 0", "SET present 1"]);
    };
    for group in ["data", "hashes", "streams"] {
        run(&mut client, group, 1);
    }
    let replica = replica_of(&primary, replica);
    assert_saves_same_data(&primary, &replica);
    for (seed, group) in (2..).zip(GROUPS.iter().chain(&["bitmaps", "sorted_sets", "strings"])) {
        run(&mut client, group, seed);
        assert_saves_same_data(&primary, &replica);
    }
    assert!(!replica.log().contains("CRITICAL"), "{}", replica.log());
    assert_eq!(client.info_number("sync_full"), 1, "{}", primary.log());
}

#[test]
fn redis_6_2_follows_every_write() {
    follows_every_write(redis("6.2"), "", false);
}

#[test]
fn redis_7_0_follows_every_write() {
    follows_every_write(redis("7.0"), "", false);
}

#[test]
fn redis_7_4_follows_every_write() {
    follows_every_write(redis("7.4"), "", true);
}

#[test]
fn valkey_follows_every_write() {
    follows_every_write(Launch::valkey(), "", true);
}

#[test]
fn newer_commands_reach_redis_7_0_as_their_results() {
    let primary = ostraca("");
    let mut client = primary.client();
    client.pipeline(["XGROUP CREATE s g 0 MKSTREAM", "XGROUP CREATECONSUMER s g idle"]);
    let (stock, own) =
        (replica_of(&primary, redis("7.0")), replica_of(&primary, Launch::ostraca()));
    let mut replica = stock.client();
    client.pipeline((1..=9).map(|number| format!("XADD s {number} f v")));
    let replies = client.pipeline([
        "HINCRBYFLOAT h a 1.5",
        "HSETEX h KEEPTTL FIELDS 1 b 2",
        "MSET x ab y a",
        "BITOP DIFF bits x y",
        "ZADD z 5 m",
        "ZUNIONSTORE counts 2 z z AGGREGATE COUNT",
        "XREADGROUP GROUP g reader COUNT 7 STREAMS s >",
        "XACK s g 2 3",
        "XADD s ACKED MAXLEN 8 10 f v",
        "XTRIM s MINID 5 DELREF",
        "XDELEX s DELREF IDS 1 5",
        "XACKDEL s g IDS 1 6",
        "SPUBLISH channel hello",
    ]);
    assert!(!replies.iter().any(|reply| reply.is_error()), "{replies:?}");
    client.check("WAIT 2 0", "2");
    replica.check("HMGET h a b", "[1.5 2]");
    assert_eq!(replica.call("GET bits").bytes(), b"\0b");
    replica.check("ZSCORE counts m", "2");
    for question in ["XRANGE s - +", "XPENDING s g"] {
        assert_eq!(replica.call(question), client.call(question));
    }
    assert_eq!(client.call("XLEN s").integer(), 4);
    assert_eq!(replica.info_number("unexpected_error_replies"), 0);
    assert_same_data(&primary, &own);
}

#[test]
fn a_trim_that_skips_entries_leaves_the_same_counters_on_a_replica() {
    let primary = ostraca("");
    let replica = replica_of(&primary, Launch::ostraca());
    let mut client = primary.client();
    client.pipeline((1..=4).map(|number| format!("XADD s {number} f v")));
    client.pipeline([
        "XGROUP CREATE s g 0",
        "XREADGROUP GROUP g reader STREAMS s >",
        "XACK s g 2 3",
    ]);
    client.check("XTRIM s MAXLEN 0 ACKED", "2");
    assert_same_data(&primary, &replica);
    for server in [&primary, &replica] {
        assert_eq!(
            server.client().call("XINFO STREAM s").field("max-deleted-entry-id").text(),
            "0-0"
        );
    }
}

#[test]
fn payloads_of_redis_8_8_reach_redis_7_0() {
    let (source, primary) = (Launch::redis().start(), ostraca("--redis-replica-version 7.0"));
    let replica = replica_of(&primary, redis("7.0"));
    let (mut theirs, mut client) = (source.client(), primary.client());
    theirs.pipeline([
        "SADD set a b",
        "XADD s 1 f v",
        "XGROUP CREATE s g 0",
        "XGROUP CREATECONSUMER s g idle",
    ]);
    theirs.call(["FUNCTION", "LOAD", LIBRARY]);
    for key in ["set", "s"] {
        client.ok([b"RESTORE", key.as_bytes(), b"0", theirs.call(["DUMP", key]).bytes()]);
    }
    client.ok([b"FUNCTION", &b"RESTORE"[..], theirs.call("FUNCTION DUMP").bytes()]);
    assert_same_data(&primary, &replica);
    replica.client().check("FCALL_RO seven 0", "7");
    assert_eq!(client.info_number("sync_full"), 1);
}

#[test]
fn a_replica_that_cannot_hold_a_write_is_dropped_until_it_can() {
    let primary = ostraca("");
    let replica = replica_of(&primary, redis("7.0"));
    let mut client = primary.client();
    client.call("HSET session a 1");
    client.check("WAIT 1 0", "1");
    client.pipeline(["HEXPIRE session 9000 FIELDS 1 a", "SET later 1"]);
    client.check("WAIT 1 100", "0");
    wait_until("its full sync is refused", || primary.log().contains("Refusing replica"));
    let reason = client.info_field("ostraca_last_unfit_for_replica");
    assert!(reason.contains("\"session\"") && reason.contains("Redis 7.0 lacks"), "{reason}");
    assert!(primary.log().contains("Dropping replica"));
    assert_eq!(replica.client().info_field("master_link_status"), "down");
    replica.client().check("KEYS *", "[session]");

    client.call("HPERSIST session FIELDS 1 a");
    await_online(&primary, &replica);
    assert_saves_same_data(&primary, &replica);
}

#[test]
fn functions_reach_a_replica_that_has_them_and_stop_one_that_has_not() {
    let primary = ostraca("");
    let (new, old) = (replica_of(&primary, redis("7.0")), replica_of(&primary, redis("6.2")));
    let mut client = primary.client();
    client.call(["FUNCTION", "LOAD", LIBRARY]);
    new.client().wait_for("FCALL_RO seven 0", "7");
    wait_until("it is refused", || primary.log().contains("Redis 6.2 has no functions"));
    assert_eq!(old.client().info_field("master_link_status"), "down");
}

#[test]
fn a_write_that_only_some_of_redis_8_knows_reaches_only_those() {
    let primary = ostraca("");
    let new = replica_of(&primary, Launch::redis());
    let old = replica_of(&primary, redis("8.6"));
    // Asking for a replica's release takes no password.
    old.client().ok("CONFIG SET requirepass secret");
    let mut client = primary.client();
    client.check("CLIENT KILL TYPE replica", "2");
    client.wait_for_info("sync_partial_ok", "2");
    client.pipeline(["XADD s 1 f v", "XGROUP CREATE s g 0", "XNACK s g FAIL IDS 1 1 FORCE"]);
    wait_until("it is dropped", || primary.log().contains("which Redis 8.6 lacks"));
    client.check("WAIT 1 0", "1");
    assert_eq!(new.client().call("XPENDING s g"), client.call("XPENDING s g"));
    assert!(!old.log().contains("CRITICAL"), "{}", old.log());
}

#[test]
fn a_replica_that_cannot_be_asked_for_its_release_gets_nothing_that_it_may_lack() {
    let (primary, silent) = (ostraca(""), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let flags = format!("--replica-announce-port {}", silent.local_addr().unwrap().port());
    let replica = start(Launch::redis().flags(&flags));
    replica.client().ok(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    replica.client().wait_for_info("master_link_status", "up");
    let mut client = primary.client();
    client.pipeline(["XADD s 1 f v", "XGROUP CREATE s g 0", "XNACK s g FAIL IDS 1 1 FORCE"]);
    wait_until("it is refused", || primary.log().contains("Refusing replica"));
    let reason = client.info_field("ostraca_last_unfit_for_replica");
    assert!(
        reason.contains("8.0 or later") && reason.contains("redis-replica-version"),
        "{reason}"
    );
    client.ok("CONFIG SET redis-replica-version 8.8");
    let pending = client.call("XPENDING s g");
    wait_until("it has the write", || replica.client().call("XPENDING s g") == pending);
}

#[test]
fn a_newer_primarys_command_is_not_passed_on_to_an_older_replica() {
    let first = start(Launch::redis());
    let second = replica_of(&first, Launch::ostraca());
    let third = replica_of(&second, redis("7.0"));
    first.client().call("HINCRBYFLOAT h a 1.5");
    third.client().wait_for("HGET h a", "1.5");
    assert_eq!(third.client().info_number("unexpected_error_replies"), 0);
}

#[test]
fn a_score_that_valkey_cannot_read_reaches_it_by_a_full_sync() {
    let primary = ostraca("");
    let replica = replica_of(&primary, Launch::valkey());
    let mut client = primary.client();
    client.call("ZADD z CH 1 0x20");
    assert_same_data(&primary, &replica);
    assert_eq!(client.info_number("sync_full"), 1);
    client.call("ZINCRBY z 0x10 0x20");
    replica.client().wait_for("ZSCORE z 0x20", "17");
}

#[test]
fn a_sort_that_redis_7_0_would_refuse_reaches_it_as_its_result() {
    let primary = ostraca("");
    let replica = replica_of(&primary, redis("7.0"));
    primary.client().pipeline([
        "RPUSH sorted old",
        "RPUSH list 1 5e-324",
        "SORT list STORE sorted",
    ]);
    catch_up(&primary, &replica);
    replica.client().check("LRANGE sorted 0 -1", "[5e-324 1]");
}

#[test]
fn a_range_after_a_negative_offset_is_empty_on_valkey_too() {
    let primary = ostraca("");
    let replica = replica_of(&primary, Launch::valkey());
    let mut client = primary.client();
    client.pipeline((0..200).map(|number| format!("ZADD large 0 m{number}")));
    client.pipeline(["SET range old", "ZRANGESTORE range large [m20 + BYLEX LIMIT -5 -4"]);
    catch_up(&primary, &replica);
    replica.client().check("EXISTS range", "0");
}

#[test]
fn an_aof_of_redis_6_2_with_scripts_moves_in() {
    let mut server = redis("6.2").flags("--appendonly yes --lua-replicate-commands no").start();
    let mut client = server.client();
    let sha = client.call(["SCRIPT", "LOAD", "return redis.call('incr', KEYS[1])"]).text();
    client.pipeline([["EVALSHA", &sha, "1", "n"]; 3]);
    server.terminate();
    let aof = std::fs::read_to_string(server.dir().join("appendonly.aof")).unwrap();
    assert!(aof.contains("SCRIPT") && aof.contains("EVAL"), "{aof}");
    assert!(server.try_restart_as(Launch::ostraca().workers(4).flags("--appendonly yes")));
    server.client().check("GET n", "3");
}

#[test]
fn redis_7_0_hands_over_and_takes_back() {
    let old = start(redis("7.0"));
    old.client().call("HSET h a 1");
    let new = replica_of(&old, Launch::ostraca());
    old.client().ok(format!("FAILOVER TO 127.0.0.1 {}", new.port()));
    old.client().wait_for_info("role", "slave");
    await_online(&new, &old);
    new.client().check("HINCRBYFLOAT h a 0.5", "1.5");
    new.client().ok(format!("FAILOVER TO 127.0.0.1 {}", old.port()));
    new.client().wait_for_info("role", "slave");
    await_online(&old, &new);
    old.client().check("HINCRBYFLOAT h a 1", "2.5");
}
