//! Leases, absences and TTL jitter.

use ostraca_test_support::{Client, Launch, at_1_and_4_workers, wait_until};
use std::collections::BTreeSet;

/// The status, value and token of an answer, with `nil` for none.
fn parts(client: &mut Client) -> [String; 3] {
    let text = client.read().to_string();
    let parts: Vec<_> = text.trim_matches(['[', ']']).split(' ').map(String::from).collect();
    parts.try_into().unwrap_or_else(|_| panic!("{text}"))
}

#[track_caller]
fn lease(client: &mut Client, arguments: &str, status: &str) -> String {
    client.send(format!("CACHE.GET {arguments}"));
    let [given, _, token] = parts(client);
    assert_eq!(given, status);
    assert_ne!(token, "nil");
    token
}

#[test]
fn two_hundred_clients_cause_one_load_of_a_cold_key_and_one_of_a_stale_one() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut loader = server.client();
        let mut crowd: Vec<_> = (0..199).map(|_| server.client()).collect();
        let token = lease(&mut loader, "hot LEASE 600000", "miss");
        crowd.iter_mut().for_each(|client| client.send("CACHE.GET hot WAIT 600000"));
        loader.wait_for_info("blocked_clients", "199");
        loader.check(format!("CACHE.SET hot {token} row PX 1 STALE 600000"), "1");
        crowd.iter_mut().for_each(|client| client.check_next("[hit row nil]"));

        std::thread::sleep(std::time::Duration::from_millis(5));
        crowd.push(loader);
        crowd.iter_mut().for_each(|client| client.send("CACHE.GET hot LEASE 600000"));
        let answers: Vec<_> = crowd.iter_mut().map(parts).collect();
        let count = |status| {
            answers.iter().filter(|[given, value, _]| given == status && value == "row").count()
        };
        assert_eq!((count("refresh"), count("stale")), (1, 199));
        let info = ["leases_granted", "waits", "stale_answers"]
            .map(|name| crowd[0].info_number(&format!("cache_{name}")));
        assert_eq!(info, [2, 199, 200]);
    });
}

#[test]
fn a_holder_that_dies_is_replaced_by_one_waiter_and_a_wait_can_run_out() {
    let server = Launch::ostraca().workers(4).start();
    let [mut holder, mut first, mut second] = [(); 3].map(|()| server.client());
    let dead = lease(&mut holder, "key LEASE 200", "miss");
    let token = lease(&mut first, "key LEASE 600000 WAIT 600000", "miss");
    holder.check(format!("CACHE.SET key {dead} old EX 9"), "0");
    second.check("CACHE.GET key", "[busy nil nil]");
    second.check("CACHE.GET key WAIT 20", "[busy nil nil]");

    second.send("CACHE.GET key WAIT 600000");
    first.wait_for_info("blocked_clients", "1");
    first.check(format!("CACHE.ABSENT key {token} EX 600"), "1");
    second.check_next("[absent nil nil]");
    first.check("EXISTS key", "0");
    first.check("DBSIZE", "0");
    first.check("DEL key", "0");
    let token = lease(&mut first, "key LEASE 600000", "miss");
    first.check(format!("CACHE.RELEASE key {token}"), "1");
    first.check(format!("CACHE.RELEASE key {token}"), "0");
}

/// Takes a lease, and returns its token once the cron has seen its deadline pass.
fn lapsed_lease(client: &mut Client, key: &str) -> String {
    let token = lease(client, &format!("{key} LEASE 1"), "miss");
    // The tag puts both keys on one shard, and only the cron wakes a waiter at a deadline.
    lease(client, &format!("{{{key}}}:clock LEASE 20"), "miss");
    let clock = lease(client, &format!("{{{key}}}:clock WAIT 600000"), "miss");
    client.check(format!("CACHE.RELEASE {{{key}}}:clock {clock}"), "1");
    token
}

#[test]
fn a_load_that_outlasts_its_lease_is_stored() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let client = &mut server.client();
        let token = lapsed_lease(client, "row");
        client.check(format!("CACHE.SET row {token} slow EX 600"), "1");
        client.check(format!("CACHE.SET row {token} again EX 600"), "0");
        client.check("CACHE.GET row", "[hit slow nil]");

        let token = lapsed_lease(client, "gone");
        client.check(format!("CACHE.ABSENT gone {token} EX 600"), "1");
        client.check("CACHE.GET gone", "[absent nil nil]");
    });
}

#[test]
fn a_late_load_overwrites_neither_an_invalidation_nor_a_takeover() {
    let server = Launch::ostraca().workers(4).start();
    let client = &mut server.client();
    for event in ["DEL key", "UNLINK key", "SET key new", "FLUSHDB", "SWAPDB 0 1", "CACHE.GET key"]
    {
        client.call("DEL key");
        let token = lapsed_lease(client, "key");
        client.call(event);
        client.check(format!("CACHE.SET key {token} old EX 9"), "0");
        client.check(format!("CACHE.ABSENT key {token} EX 9"), "0");
    }
}

#[test]
fn a_user_who_cannot_store_a_key_takes_no_lease_on_it() {
    let server = Launch::ostraca().workers(4).start();
    let writer = &mut server.client();
    for rules in ["~* +@read", "%R~* +@all", "%R~* +@read (~other:* +@write)"] {
        writer.ok("FLUSHALL");
        writer.ok(format!("ACL SETUSER reader reset on >pw {rules}"));
        let reader = &mut server.client();
        reader.ok("AUTH reader pw");
        let void = lease(reader, "key LEASE 3600000", "miss");
        writer.check(format!("CACHE.SET key {void} row EX 9"), "0");

        let token = lease(writer, "key LEASE 600000", "miss");
        reader.check("CACHE.GET key", "[busy nil nil]");
        reader.check(format!("CACHE.RELEASE key {token}"), "0");
        writer.check(format!("CACHE.SET key {token} row PX 1 STALE 600000"), "1");
        reader.wait_for("CACHE.GET key LEASE 3600000", "[stale row nil]");
        lease(writer, "key", "refresh");
    }
}

#[test]
fn a_read_only_replica_gives_no_lease() {
    let primary = Launch::ostraca().start();
    let replica = Launch::ostraca().flags(&format!("--replicaof 127.0.0.1 {}", primary.port()));
    let replica = replica.start();
    let client = &mut replica.client();
    client.wait_for_info("master_link_status", "up");
    lease(client, "key LEASE 3600000", "miss");
    lease(client, "key", "miss");
}

#[test]
fn any_write_ends_a_lease() {
    let server = Launch::ostraca().workers(4).start();
    let client = &mut server.client();
    for write in ["DEL key", "SET key new", "LPOP key", "MSET a 1 key 2", "FLUSHALL", "SWAPDB 0 1"]
    {
        client.call("DEL key");
        let token = lease(client, "key LEASE 600000", "miss");
        client.call(write);
        client.check(format!("CACHE.SET key {token} old EX 9"), "0");
    }
    client.check("RPUSH list x", "1");
    client.fails("CACHE.GET list", "WRONGTYPE");
    client.fails("CACHE.GET key LEASE 0", "invalid expire time");
    client.fails("CACHE.SET key token value STALE 5", "syntax");
}

#[test]
fn freshness_survives_a_restart_and_tokens_do_not_repeat() {
    for appendonly in ["yes", "no"] {
        let mut server = Launch::ostraca().flags(&format!("--appendonly {appendonly}")).start();
        let client = &mut server.client();
        let token = lease(client, "key", "miss");
        client.check(format!("CACHE.SET key {token} row PX 1 STALE 600000"), "1");
        if appendonly == "no" {
            client.ok("SAVE");
        }
        server.kill();
        server.restart();
        let client = &mut server.client();
        client.wait_for("GET key", "row");
        assert_ne!(lease(client, "key", "refresh"), token);
    }
}

#[test]
fn a_flood_of_made_up_keys_stays_within_its_share_of_memory() {
    let server = Launch::ostraca().workers(2).flags("--maxmemory 20mb").start();
    let client = &mut server.client();
    let before = client.info_number("used_memory");
    let padding = "x".repeat(200);
    for thousand in 0..60 {
        client.pipeline(
            (0..1000).map(|n| format!("CACHE.GET {padding}:{thousand}:{n} LEASE 600000")),
        );
    }
    assert!(client.info_number("used_memory") < before + 6_000_000);
}

#[test]
fn jitter_only_shortens_relative_times_of_matching_keys() {
    let server = Launch::ostraca().start();
    let client = &mut server.client();
    client.ok(["CONFIG", "SET", "ttl-jitter", "hot:* 50"]);
    let mut seconds_after = |command: &str, key: &str| -> BTreeSet<i64> {
        let requests = [
            "MULTI".into(),
            format!("SET {key} 1"),
            command.replace('K', key),
            format!("TTL {key}"),
            "EXEC".into(),
        ];
        let ttl = |_| {
            let reply = client.pipeline(requests.clone()).pop().unwrap().to_string();
            reply.trim_end_matches(']').rsplit(' ').next().unwrap().parse::<i64>().unwrap()
        };
        (0..40).map(ttl).collect()
    };
    for command in [
        "set K v ex 1000",
        "psetex K 1000000 v",
        "expire K 1000",
        "getex K ex 1000",
        "msetex 1 K v ex 1000",
    ] {
        let seconds = seconds_after(command, "hot:1");
        assert!(
            seconds.len() > 20 && seconds.iter().all(|ttl| (500..=1000).contains(ttl)),
            "{command}"
        );
        assert_eq!(seconds_after(command, "cold:1"), BTreeSet::from([1000]), "{command}");
    }
    client.ok("SET hot:1 v EXAT 4102444800");
    client.check("EXPIRETIME hot:1", "4102444800");
}

#[test]
fn jitter_spares_locks_and_exempt_prefixes() {
    let server = Launch::ostraca().flags("--ttl-jitter safe:* 0 * 100").start();
    let client = &mut server.client();
    for number in 0..20 {
        let (lock, safe) = (format!("lock:{number}"), format!("safe:{number}"));
        for (key, condition) in [(&lock, "NX"), (&lock, "IFEQ token"), (&safe, "")] {
            client.ok(format!("SET {key} token EX 100000 {condition}").trim_end());
            assert!(client.call(format!("TTL {key}")).integer() > 99_000, "{condition}");
        }
    }
}

#[test]
fn a_back_off_serves_the_stale_value_or_fails_at_once_until_it_ends() {
    let server = Launch::ostraca().workers(4).start();
    let (client, waiter) = (&mut server.client(), &mut server.client());
    let token = lease(client, "row LEASE 600000", "miss");
    waiter.send("CACHE.GET row WAIT 600000");
    client.wait_for_info("blocked_clients", "1");
    client.check("CACHE.RELEASE row wrong BACKOFF 600000", "0");
    client.fails(format!("CACHE.RELEASE row {token} BACKOFF"), "syntax");
    client.check(format!("CACHE.RELEASE row {token} BACKOFF 600000"), "1");
    waiter.check_next("[failed nil nil]");
    client.check(format!("CACHE.SET row {token} late EX 9"), "0");
    client.check(format!("CACHE.ABSENT row {token} EX 9"), "0");
    assert_eq!(client.info_number("cache_refused_stores"), 2);

    client.ok("SET row old");
    client.check("CACHE.MARK row 0 1", "1");
    let token = lease(client, "row", "refresh");
    let release = format!("CACHE.RELEASE row {token} BACKOFF 50");
    let replies = client.pipeline(["MULTI", &release, "CACHE.GET row", "EXEC"]);
    assert_eq!(replies[3].to_string(), "[1 [stale old nil]]");
    wait_until("the back-off ends", || client.call("CACHE.GET row").items()[0].text() == "refresh");
}

#[test]
fn a_lease_can_be_extended_and_tied_to_its_connection() {
    let server = Launch::ostraca().workers(4).start();
    let (mut holder, mut next, client) = (server.client(), server.client(), &mut server.client());
    let token = lease(&mut holder, "extended LEASE 1", "miss");
    client.check(format!("CACHE.EXTEND extended {token} 600000"), "1");
    client.check("CACHE.EXTEND extended wrong 1", "0");
    let token = lease(&mut holder, "tied LEASE 600000 TIED", "miss");
    client.check(format!("CACHE.EXTEND tied {token} 700000"), "1");
    next.send("CACHE.GET tied LEASE 600000 WAIT 600000 TIED");
    client.wait_for_info("blocked_clients", "1");
    drop(holder);
    assert_eq!(parts(&mut next)[0], "miss");
    client.check("CACHE.GET extended WAIT 20", "[busy nil nil]");
    drop(next);
    lease(client, "tied WAIT 600000", "miss");
}

#[test]
fn many_keys_are_leased_at_once() {
    let server = Launch::ostraca().workers(4).start();
    let client = &mut server.client();
    client.ok("SET a 1");
    client.check("RPUSH list x", "1");
    client.fails("CACHE.MGET 2 b list", "WRONGTYPE");
    for request in ["CACHE.MGET 0 a", "CACHE.MGET 3 a b", "CACHE.MGET x a", "CACHE.MGET 1 a WAIT 1"]
    {
        client.fails(request, "ERR");
    }
    lease(client, "c LEASE 600000", "miss");
    let answers = client.call("CACHE.MGET 4 a b c d LEASE 600000");
    let statuses: Vec<_> = answers.items().iter().map(|it| it.items()[0].text()).collect();
    assert_eq!(statuses, ["hit", "miss", "busy", "miss"]);
    let token = |index: usize| answers.items()[index].items()[2].text();
    client.check(format!("CACHE.SET b {} 2 EX 600", token(1)), "1");
    client.check(format!("CACHE.ABSENT d {} EX 6000 JITTER 50", token(3)), "1");
    client.check("CACHE.MGET 2 b d", "[[hit 2 nil] [absent nil nil]]");
}

#[test]
fn jitter_shortens_an_absence() {
    let server = Launch::ostraca().start();
    let client = &mut server.client();
    for number in 0..300 {
        let token = lease(client, &format!("row{number}"), "miss");
        client.check(format!("CACHE.ABSENT row{number} {token} EX 200 JITTER 100"), "1");
    }
    // Without jitter, the first would end after more time than a test waits.
    wait_until("an absence ends", || {
        let answers = client.pipeline((0..300).map(|number| format!("CACHE.GET row{number}")));
        answers.iter().any(|answer| answer.items()[0].text() == "miss")
    });
}

#[test]
fn each_answer_counts_as_one_hit_or_one_miss_even_after_a_wait() {
    let server = Launch::ostraca().workers(4).start();
    let (client, mut waiter) = (&mut server.client(), server.client());
    let counts = |it: &mut Client| ["keyspace_hits", "keyspace_misses"].map(|n| it.info_number(n));
    let token = lease(client, "row LEASE 600000", "miss");
    assert_eq!(counts(client), [0, 1]);
    client.check("CACHE.GET row WAIT 1", "[busy nil nil]");
    assert_eq!(counts(client), [0, 2]);
    waiter.send("CACHE.GET row WAIT 600000");
    client.wait_for_info("blocked_clients", "1");
    client.check(format!("CACHE.SET row {token} x EX 600"), "1");
    waiter.check_next("[hit x nil]");
    assert_eq!(counts(client), [1, 2]);
    client.call("CACHE.MGET 2 row other");
    assert_eq!(counts(client), [2, 3]);
}
