//! What a comparison with Redis cannot show: fair draws, field expiry, replays, extreme counts.

use ostraca_test_support::{Client, Dataset, Launch, Reply, at_1_and_4_workers};
use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

const MEMBERS: usize = 20;

/// Makes the set, hash and sorted set of the numbers below [`MEMBERS`].
fn fill(client: &mut Client) {
    client.pipeline((0..MEMBERS).flat_map(|n| {
        [format!("SADD set {n}"), format!("HSET hash {n} v"), format!("ZADD zset {n} {n}")]
    }));
}

/// A fair draw exceeds this chi-squared, with 19 degrees of freedom, about once in 10^10 runs.
#[track_caller]
fn assert_uniform(what: &str, picks: Vec<String>) {
    let expected = picks.len() as f64 / MEMBERS as f64;
    let mut counts = BTreeMap::new();
    picks.into_iter().for_each(|pick| *counts.entry(pick).or_insert(0.0) += 1.0);
    let deviation: f64 = counts.values().map(|count| (count - expected).powi(2) / expected).sum();
    assert!(counts.len() == MEMBERS && deviation < 90.0, "{what} is unfair: {counts:?}");
}

#[test]
fn random_picks_are_uniform_in_every_encoding() {
    let large = "--set-max-intset-entries 0 --set-max-listpack-entries 0 \
        --hash-max-listpack-entries 0 --zset-max-listpack-entries 0";
    for flags in ["", "--set-max-intset-entries 0", large] {
        let server = Launch::ostraca().flags(flags).start();
        let mut client = server.client();
        fill(&mut client);
        for command in ["SRANDMEMBER set", "HRANDFIELD hash", "ZRANDMEMBER zset"] {
            assert_uniform(command, client.call(format!("{command} -20000")).texts());
            let singles = client.pipeline(vec![command; 2000]);
            assert_uniform(command, singles.iter().map(Reply::text).collect());
            for count in [2, 15] {
                let samples = client.pipeline(vec![format!("{command} {count}"); 1000]);
                assert_uniform(command, samples.iter().flat_map(Reply::texts).collect());
            }
        }
        let draws = client.pipeline(["COPY set draw REPLACE", "SPOP draw 3"].repeat(1000));
        assert_uniform("SPOP", draws.iter().skip(1).step_by(2).flat_map(Reply::texts).collect());
    }
}

#[test]
fn a_count_that_no_reply_could_hold_is_refused() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    fill(&mut client);
    for command in ["SRANDMEMBER set", "HRANDFIELD hash", "ZRANDMEMBER zset"] {
        assert_eq!(client.call(format!("{command} {}", i64::MAX)).items().len(), MEMBERS);
        client.fails(format!("{command} {}", -i64::MAX), "out of range");
        client.fails(format!("{command} -10000000000"), "out of range");
    }
}

#[test]
fn no_read_shows_a_field_that_is_due() {
    let reads = [
        ("HGET hash gone", "nil"),
        ("HMGET hash gone kept", "[nil 2]"),
        ("HEXISTS hash gone", "0"),
        ("HLEN hash", "1"),
        ("HGETALL hash", "[kept 2]"),
        ("HSCAN hash 0", "[0 [kept 2]]"),
        ("HRANDFIELD hash -3", "[kept kept kept]"),
        ("HTTL hash FIELDS 2 gone kept", "[-2 -1]"),
        ("SORT_RO names BY nosort GET *->gone GET *->kept", "[nil 2]"),
    ];
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        client.check("RPUSH names hash", "1");
        // A pause keeps the fields from being removed, so they must be hidden.
        for pause in ["PING", "CLIENT PAUSE 60000 WRITE"] {
            client.pipeline(["HSET hash kept 2", "HSETEX hash PX 20 FIELDS 1 gone 1"]);
            assert!(!client.call(pause).is_error());
            thread::sleep(Duration::from_millis(25));
            reads.iter().for_each(|(read, expected)| client.check(read, expected));
        }
    });
}

#[test]
fn a_hash_that_nobody_reads_goes_with_its_last_field() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        client.check("HSETEX hash PX 10 FIELDS 2 a 1 b 2", "1");
        client.wait_for("DBSIZE", "0");
        client.wait_for_info("expired_subkeys", "2");
    });
}

#[test]
fn save_rules_count_elements_as_redis_does() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    for (request, changes) in [
        ("RPUSH list a b c d", 4),
        ("LMOVE list other LEFT LEFT", 1),
        ("LPOP list 9", 3),
        ("SADD set a b b", 2),
        ("HSET hash a 1 b 2", 2),
        ("ZADD zset 1 a 2 b 3 c", 3),
        ("ZPOPMIN zset 2", 2),
    ] {
        let before = client.info_number("rdb_changes_since_last_save");
        client.call(request);
        assert_eq!(
            client.info_number("rdb_changes_since_last_save") - before,
            changes,
            "{request}"
        );
    }
}

#[test]
fn a_replay_repeats_what_chance_and_the_clock_decided() {
    at_1_and_4_workers(|launch| {
        let mut server = launch.flags("--appendonly yes").start();
        let (mut client, mut waiter) = (server.client(), server.client());
        let numbers: Vec<_> = (0..3000).map(|number| number.to_string()).collect();
        waiter.send("BLMOVE queue taken LEFT LEFT 0");
        client.wait_for_info("blocked_clients", "1");
        let requests = format!(
            "SADD big {}; SPOP big 1500; SPOP big; SORT big BY no:* ALPHA STORE sorted; \
            RPUSH queue a b c d e f; BRPOP none queue 0; BLMPOP 0 2 none queue LEFT COUNT 2; \
            ZADD zset 1 a 2 b 3 c; BZPOPMAX zset 0; ZMPOP 1 zset MIN; \
            HSETEX hash EX 500 FIELDS 3 a 1 b 2 c 3; HINCRBYFLOAT hash a 0.1; \
            HPEXPIRE hash 900000 GT FIELDS 1 b; HGETEX hash EX 0 FIELDS 1 c; \
            SADD brief 1; SET weight:1 5; SADD one 1",
            numbers.join(" ")
        );
        let replies = client.pipeline(requests.split("; "));
        assert!(!replies.iter().any(Reply::is_error), "{replies:?}");
        // Sources that have expired, and that active expiry has most likely not removed yet.
        client.pipeline(["PEXPIRE brief 1", "PEXPIRE weight:1 1"]);
        thread::sleep(Duration::from_millis(3));
        client.pipeline(["SUNIONSTORE union brief", "SORT one GET weight:* STORE weights"]);
        let before = Dataset::read(&mut client);
        server.restart();
        assert_eq!(before.differences(&Dataset::read(&mut server.client())), [""; 0]);
    });
}

#[test]
fn a_user_of_some_keys_may_sort_but_not_by_patterns() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    client.check("RPUSH own 2 1", "2");
    client.ok("ACL SETUSER ann on nopass ~own +@all");
    client.ok("AUTH ann any");
    client.check("SORT own", "[1 2]");
    client.check("SORT_RO own BY nosort", "[2 1]");
    client.fails("SORT own BY weight:*", "BY option of SORT denied");
    client.fails("SORT_RO own GET name:*", "GET option of SORT denied");
}
