//! What is written on a primary arrives on its replicas, whoever made either.

use super::{assert_same_data, catch_up, fill, follow, ostraca, replica_of, start};
use ostraca_test_support::workload::{Step, Workload};
use ostraca_test_support::{Client, Launch, Server, keys_on_distinct_shards, wait_until};
use std::io::BufRead;
use std::process::Command;
use std::thread;

pub const GROUPS: &[&str] =
    &["data", "streams", "hyperloglog", "geo", "sort", "transactions", "scripts", "hashes"];
pub const LIBRARY: &str = "#!lua name=kept\nredis.register_function{function_name='seven', \
    callback=function() return 7 end, flags={'no-writes'}}";

pub fn has(step: &Step, word: &str) -> bool {
    step.arguments.iter().any(|argument| argument.eq_ignore_ascii_case(word.as_bytes()))
}

fn run(client: &mut Client, group: &str, episode: u64) {
    let seed = std::env::var("DIFFERENTIAL_SEED").map_or(1, |seed| seed.parse().unwrap());
    let seed = 100 * seed + episode;
    let mut steps = Workload::load(group).generate(seed, 600);
    if !client.call("INFO server").text().contains("ostraca_version") {
        // Redis and Valkey do not pass on a BITFIELD that lengthens its string and then fails.
        steps.retain(|step| !has(step, "BITFIELD") || !has(step, "FAIL"));
    }
    if client.call("HELLO").field("server").text() == "valkey" {
        // Valkey takes some malformed requests on hashes, and deadlines that Redis cannot hold.
        let redis = Launch::redis().start();
        let mut judge = redis.client();
        steps.retain(|step| {
            !judge.call(step).is_error()
                || !step.arguments[0].to_ascii_uppercase().starts_with(b"H")
        });
    }
    steps.chunks(50).for_each(|steps| drop(client.pipeline(steps.iter().cloned())));
    client.ok("SELECT 0");
}

/// What streams keep beside their entries, apart from times and the sizes of inner nodes.
pub fn consumer_groups(server: &Server) -> Vec<String> {
    let mut client = server.client();
    let mut keys = client.scan("SCAN 0 TYPE stream", 1);
    keys.sort();
    let mut lines = Vec::new();
    for key in keys.iter().map(|key| key.bytes()) {
        let last = client.call([b"XINFO", &b"STREAM"[..], key]).field("last-generated-id").text();
        lines.push(format!("{} ends at {last}", key.escape_ascii()));
        for group in client.call([b"XINFO", &b"GROUPS"[..], key]).items() {
            let pending = client.call([b"XPENDING", key, group.field("name").bytes()]);
            lines.push(format!("{:?} {pending:?}", group.field("last-delivered-id")));
        }
    }
    lines
}

fn copies_everything(primary: Launch, replica: Launch) {
    let primary = start(primary);
    let mut client = primary.client();
    GROUPS.iter().for_each(|group| run(&mut client, group, 0));
    client.call(["FUNCTION", "LOAD", LIBRARY]);
    client.ok("SET present 1");
    let replica = replica_of(&primary, replica);
    assert_same_data(&primary, &replica);
    assert_eq!(replica.client().call("FCALL_RO seven 0").integer(), 7);

    for (seed, group) in (1..).zip(GROUPS.iter().cycle().take(2 * GROUPS.len())) {
        run(&mut client, group, seed);
        client.ok("SET present 1");
        assert_same_data(&primary, &replica);
        assert_eq!(consumer_groups(&primary), consumer_groups(&replica));
    }
    client.ok("FLUSHALL");
    serve_blocked_clients(&primary);
    expire(&primary, &replica);
    assert_same_data(&primary, &replica);
    evict(&mut client);
    assert_same_data(&primary, &replica);
    assert_eq!(replica.client().info_number("unexpected_error_replies"), 0, "{}", replica.log());
    assert_eq!(client.info_number("sync_full"), 1);
}

fn serve_blocked_clients(primary: &Server) {
    let [from, to, scores, _] = keys_on_distinct_shards("blocked");
    let (mut client, mut mover, mut popper) =
        (primary.client(), primary.client(), primary.client());
    mover.send(format!("BLMOVE {from} {to} LEFT RIGHT 0"));
    popper.send(format!("BZPOPMIN {scores} 0"));
    client.wait_for_info("blocked_clients", "2");
    client.call(format!("RPUSH {from} a b"));
    client.call(format!("ZADD {scores} 1 a 2 b"));
    assert_eq!((mover.read().text().as_str(), popper.read().items().len()), ("a", 3));
}

fn expire(primary: &Server, replica: &Server) {
    let mut client = primary.client();
    let before = client.call("DBSIZE").integer();
    client.pipeline((0..200).map(|number| format!("SET brief{number} 1 PX {}", 1 + number % 40)));
    client.pipeline(["HSET fields a 1 b 2", "HPEXPIRE fields 20 FIELDS 1 a"]);
    wait_until("the keys have expired", || client.call("DBSIZE").integer() == before + 1);
    wait_until("the field has expired", || client.call("HLEN fields").integer() == 1);
    catch_up(primary, replica);
    assert_eq!(replica.client().call("DBSIZE").integer(), before + 1);
}

fn evict(client: &mut Client) {
    let limit = client.info_number("used_memory") + (2 << 20);
    client.ok(format!("CONFIG SET maxmemory {limit} maxmemory-policy allkeys-random"));
    (0..40).for_each(|round| fill(client, &format!("evictable{round}:"), 10, 20_000));
    client.ok("CONFIG SET maxmemory 0");
    client.ok("SET present 1");
    assert!(client.info_number("evicted_keys") > 0);
}

#[test]
fn from_ostraca_to_ostraca() {
    copies_everything(Launch::ostraca().workers(4), Launch::ostraca().workers(3));
}

#[test]
fn from_redis_to_ostraca() {
    copies_everything(Launch::redis(), Launch::ostraca().workers(4));
}

#[test]
fn from_valkey_to_ostraca() {
    copies_everything(Launch::valkey(), Launch::ostraca().workers(4));
}

#[test]
fn from_ostraca_to_redis() {
    copies_everything(Launch::ostraca().workers(4), Launch::redis());
}

#[test]
fn writes_during_a_full_sync_arrive_exactly_once() {
    let primary = ostraca("--enable-debug-command yes");
    let mut client = primary.client();
    client.ok("DEBUG POPULATE 20000 ballast 100");
    let replicas = thread::scope(|scope| {
        let attach =
            || [Launch::ostraca().workers(3), Launch::redis()].map(|it| replica_of(&primary, it));
        let (attaching, mut count) = (scope.spawn(attach), 0);
        while !attaching.is_finished() {
            client.pipeline(
                (0..100).map(|key| format!("APPEND ballast:{} x", (count + key) * 37 % 20000)),
            );
            count += 100;
        }
        attaching.join().unwrap()
    });
    let keys: Vec<_> = (0..20000).map(|key| format!("ballast:{key}")).collect();
    let read = |server: &Server| server.client().call(format!("MGET {}", keys.join(" ")));
    for replica in &replicas {
        catch_up(&primary, replica);
        assert!(read(&primary) == read(replica));
    }
}

#[test]
fn snapshots_of_known_length_go_both_ways_and_to_valkey() {
    let first = start(Launch::redis().flags("--repl-diskless-sync no"));
    fill(&mut first.client(), "key", 300, 3000);
    let second = replica_of(&first, Launch::ostraca().flags("--repl-diskless-sync no"));
    let third = replica_of(&second, Launch::valkey());
    first.client().ok("SET later 1");
    assert_same_data(&first, &third);
}

#[test]
fn a_chain_goes_on_in_the_database_that_the_stream_has_selected() {
    let first = ostraca("");
    let second = replica_of(&first, Launch::ostraca().workers(3));
    let mut client = first.client();
    client.pipeline(["SELECT 5", "SET early 1"]);
    catch_up(&first, &second);
    let ends = [Launch::ostraca(), Launch::redis()].map(|launch| replica_of(&second, launch));
    let mut listener = ends[0].client();
    listener.call("SUBSCRIBE news");
    client.pipeline(["SET late 1", "PUBLISH news hello"]);
    assert_eq!(listener.read().texts(), ["message", "news", "hello"]);
    ends.iter().for_each(|end| assert_same_data(&first, end));
}

#[test]
fn a_reader_never_sees_half_a_transaction() {
    let primary = ostraca("");
    let replicas =
        [Launch::ostraca().workers(3), Launch::redis()].map(|launch| replica_of(&primary, launch));
    let [a, b, c, d] = &keys_on_distinct_shards("account");
    let script = "for i=1,4 do redis.call('INCR',KEYS[i]) end";
    let padding = "x".repeat(3000);
    thread::scope(|scope| {
        for replica in &replicas {
            scope.spawn(move || {
                let mut reader = replica.client();
                wait_until("the last write arrives", || {
                    let seen = reader.pipeline((0..50).map(|_| ["MGET", a, b, c, d]));
                    for values in seen.iter().map(|reply| reply.items()) {
                        assert!(values.iter().all(|value| *value == values[0]), "{values:?}");
                    }
                    reader.call("EXISTS done").integer() == 1
                });
            });
        }
        let mut client = primary.client();
        for number in 0..300 {
            let mut requests = vec!["MULTI".to_owned()];
            requests.extend([a, b, c, d].map(|key| format!("SET {key} {padding}{number}")));
            requests.push("EXEC".into());
            requests.push(format!("MSET {a} {number} {b} {number} {c} {number} {d} {number}"));
            client.pipeline(requests);
            assert!(client.call(["EVAL", script, "4", a, b, c, d]).is_null());
        }
        client.ok("SET done 1");
    });
}

#[test]
fn only_ostraca_replicas_get_its_own_data() {
    let primary = ostraca("");
    let mut client = primary.client();
    client.call("BF.ADD saved a");
    let (own, stock) =
        (replica_of(&primary, Launch::ostraca()), replica_of(&primary, Launch::valkey()));
    client.pipeline(["MULTI", "BF.ADD streamed b", "SET plain 1", "CACHE.MARK plain 7 0", "EXEC"]);
    assert_eq!(primary.client().call("WAIT 2 0").integer(), 2);
    let (mut own, mut stock) = (own.client(), stock.client());
    assert_eq!(own.call("BF.EXISTS saved a").integer(), 1);
    assert_eq!(own.call("BF.EXISTS streamed b").integer(), 1);
    assert_eq!(own.info_number("unexpected_error_replies"), 0);
    assert_eq!(stock.call("KEYS *").texts(), ["plain"]);
    assert_eq!(stock.info_field("slave_repl_offset"), client.info_field("master_repl_offset"));
    for name in ["saved", "streamed"] {
        assert!(primary.log().lines().any(|line| line.contains("Bloom") && line.contains(name)));
    }
}

#[test]
fn memcached_flags_reach_a_replica_which_refuses_writes() {
    let ports = [(); 2].map(|()| ostraca_test_support::free_port());
    let [primary, replica] = ports.map(|port| ostraca(&format!("--memcached-port {port}")));
    let [mut writer, mut reader] = ports.map(|port| Client::connect(("127.0.0.1", port)).unwrap());
    let ask = |client: &mut Client, request: &str, lines: usize| {
        client.write(request);
        client.reader().lines().take(lines).map(Result::unwrap).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(ask(&mut writer, "set saved 7 0 1\r\na\r\n", 1), "STORED");
    follow(&replica, &primary);
    assert_eq!(ask(&mut writer, "set streamed 9 0 1\r\nb\r\n", 1), "STORED");
    catch_up(&primary, &replica);
    let found = ask(&mut reader, "get saved streamed\r\n", 5);
    assert_eq!(found, "VALUE saved 7 1 a VALUE streamed 9 1 b END");
    assert!(ask(&mut reader, "delete saved\r\n", 1).contains("READONLY"));
}

#[test]
fn a_command_that_cannot_be_applied_is_reported() {
    let primary = start(Launch::redis());
    let replica = replica_of(&primary, Launch::ostraca().flags("--replica-read-only no"));
    let mut client = replica.client();
    client.ok("SET clash local");
    primary.client().call("LPUSH clash 1");
    client.wait_for_info("unexpected_error_replies", "1");
    assert!(client.info_field("ostraca_last_failed_command").contains("clash"));
    assert!(replica.log().contains("WRONGTYPE") && replica.log().contains("clash"));

    client.ok("CONFIG SET hide-user-data-from-log yes");
    client.ok("SET private local");
    primary.client().call("LPUSH private 1");
    client.wait_for_info("unexpected_error_replies", "2");
    assert!(replica.log().contains("*redacted*") && !replica.log().contains("private"));
}

#[test]
fn a_writable_replica_removes_its_own_expired_keys_and_no_others() {
    let primary = start(Launch::redis().flags("--enable-debug-command yes"));
    let replica =
        replica_of(&primary, Launch::ostraca().workers(4).flags("--replica-read-only no"));
    let (mut theirs, mut client) = (primary.client(), replica.client());
    client.pipeline(["SET taken-over 1 EX 1", "SET kept 1 EX 1", "PERSIST kept"]);
    theirs.pipeline(["DEBUG SET-ACTIVE-EXPIRE 0", "SET taken-over 2 PX 1"]);
    catch_up(&primary, &replica);
    client.pipeline((0..5000).map(|number| format!("SET own:{number} 1 EX 1")));
    client.wait_for_info("expired_keys", "5000");
    client.check("DBSIZE", "2");
}

#[test]
fn a_failed_full_sync_changes_nothing() {
    let primary = start(Launch::redis());
    primary.client().pipeline(["SET theirs 1", "SELECT 9", "SET out-of-range 1"]);
    let mut replica = ostraca("--databases 2 --appendonly yes");
    let mut client = replica.client();
    client.ok("SET ours 1");
    client.ok(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    wait_until("the sync fails", || replica.log().contains("needs `databases` raised"));
    assert_eq!(client.call("KEYS *").texts(), ["ours"]);
    replica.kill();
    replica.restart();
    assert_eq!(replica.client().call("KEYS *").texts(), ["ours"]);
}

#[test]
fn a_replica_logs_what_it_gets_and_confirms_it() {
    let (primary, mut replica) = (ostraca(""), ostraca("--appendonly yes"));
    let mut client = primary.client();
    replica.client().ok("SET replaced 1");
    client.ok("SET early 1");
    follow(&replica, &primary);
    client.ok("SET late 1");
    assert_eq!(client.call("WAITAOF 0 1 0").items()[1].integer(), 1);
    replica.kill();
    replica.restart();
    assert_eq!(replica.client().call("EXISTS early late").integer(), 2);
    assert_eq!(replica.client().call("DBSIZE").integer(), 2);
}

#[test]
fn redis_cli_fetches_one_whole_snapshot() {
    let server = ostraca("");
    run(&mut server.client(), "data", 3);
    server.client().ok("SET present 1");
    let (path, port) = (server.dir().join("fetched"), server.port().to_string());
    crate::output_of(Command::new("redis-cli").args(["-p", &port, "--rdb"]).arg(&path), b"");
    let redis = Launch::redis().file("dump.rdb", std::fs::read(path).unwrap()).start();
    let [ours, theirs] =
        [server, redis].map(|it| ostraca_test_support::Dataset::read(&mut it.client()));
    assert_eq!(ours, theirs);
}

#[test]
fn a_field_of_valkeys_that_expires_after_4199_arrives() {
    let primary = start(Launch::valkey());
    let write = |field: &str| {
        primary.client().check(format!("HSETEX h PXAT 900000000000000 FIELDS 1 {field} v"), "1")
    };
    write("saved");
    let replica = replica_of(&primary, Launch::ostraca());
    write("streamed");
    catch_up(&primary, &replica);
    replica
        .client()
        .check("HPEXPIRETIME h FIELDS 2 saved streamed", "[70368744177663 70368744177663]");
}
