//! Filters and sketches do all that other types do. The differential test has their replies.

use ostraca_test_support::{Client, Dataset, Launch, at_1_and_4_workers};

/// For each type: its key and category, what creates it, and the start of what adds to it.
const TYPES: [(&str, &str, &str); 5] = [
    ("bloom", "BF.RESERVE bloom 0.01 100000", "BF.MADD bloom"),
    ("cuckoo", "CF.RESERVE cuckoo 100000", "CF.INSERT cuckoo ITEMS"),
    ("cms", "CMS.INITBYDIM cms 10000 4", "CMS.INCRBY cms"),
    ("topk", "TOPK.RESERVE topk 5 8 3 0.9", "TOPK.ADD topk"),
    ("tdigest", "TDIGEST.CREATE tdigest COMPRESSION 5000", "TDIGEST.ADD tdigest"),
];

fn numbers(count: usize) -> String {
    (0..count).map(|number| format!(" {}", number * number % 9973)).collect()
}

fn fill(client: &mut Client) {
    for (_, create, add) in TYPES {
        client.ok(create);
        assert!(!client.call(format!("{add}{}", numbers(4000))).is_error());
    }
}

fn dumps(client: &mut Client) -> Vec<Vec<u8>> {
    TYPES.iter().map(|(key, ..)| client.call(["DUMP", key]).bytes().to_vec()).collect()
}

#[test]
fn the_aof_a_snapshot_and_a_replica_repeat_them_exactly_whatever_the_defaults() {
    let logging = Launch::ostraca().workers(4).flags("--appendonly yes --appendfsync always");
    let mut server = logging.clone().flags("--repl-diskless-sync-delay 0").start();
    let primary = format!("--cf-max-expansions 1 --replicaof 127.0.0.1 {}", server.port());
    let replica = Launch::ostraca().flags(&primary).start();
    replica.client().wait_for_info("master_link_status", "up");
    let mut client = server.client();
    client.ok("CONFIG SET bf-error-rate 0.2 bf-initial-size 9 cf-initial-size 70 cf-bucket-size 3");
    client.pipeline(["BF.MADD b", "CF.INSERTNX c ITEMS"].map(|it| it.to_owned() + &numbers(300)));
    fill(&mut client);
    client.pipeline([
        "COPY cms m",
        "CMS.MERGE m 2 m cms",
        "RENAME b renamed",
        "TOPK.INCRBY topk a 9 b x",
    ]);
    client.check("WAIT 1 0", "1");
    let expected = (dumps(&mut client), Dataset::read(&mut client));
    let holds = |mut client: Client| (dumps(&mut client), Dataset::read(&mut client)) == expected;
    assert!(holds(replica.client()));
    assert_eq!(replica.client().info_number("unexpected_error_replies"), 0);
    assert!(server.try_restart_as(logging) && holds(server.client()));
    server.client().ok("SAVE");
    assert!(server.try_restart_as(Launch::ostraca()) && holds(server.client()));
}

#[test]
fn a_copy_is_apart_from_its_original_and_a_script_that_starts_over_writes_once() {
    at_1_and_4_workers(|launch| {
        let (server, plain) = (launch.start(), Launch::ostraca().start());
        let (mut client, mut reference) = (server.client(), plain.client());
        fill(&mut client);
        fill(&mut reference);
        for (key, _, add) in TYPES {
            client.check(["COPY", key, "copy", "REPLACE"], "1");
            let before = client.call("DUMP copy");
            // The keys that it does not declare are on other shards.
            let script = "redis.call(unpack(ARGV)) for i = 1, 9 do redis.call('GET', 'k' .. i) end";
            let words = format!("{add} 12345 77");
            client.check(
                [vec!["EVAL", script, "1", key], words.split(' ').collect()].concat(),
                "nil",
            );
            reference.call(words);
            assert!(client.call("DUMP copy") == before && client.call(["DUMP", key]) != before);
        }
        assert!(dumps(&mut client) == dumps(&mut reference));
    });
}

#[test]
fn a_write_is_announced_and_an_estimate_is_no_write() {
    let server = Launch::ostraca().flags("--notify-keyspace-events Ed").start();
    let (mut client, mut watcher) = (server.client(), server.resp3_client());
    fill(&mut client);
    let mut subscriber = server.client();
    subscriber.call("PSUBSCRIBE __keyevent*");
    watcher.ok("WATCH tdigest");
    client.call("TDIGEST.QUANTILE tdigest 0.5");
    assert!(!watcher.pipeline(["MULTI", "EXEC"])[1].is_null());
    let events = ["bf.add", "cf.add", "cms.incrby", "topk.add", "tdigest.add"];
    for ((key, _, add), event) in TYPES.into_iter().zip(events) {
        watcher.ok(["WATCH", key]);
        client.call(format!("{add} 12345 77"));
        assert!(watcher.pipeline(["MULTI", "EXEC"])[1].is_null(), "{key}");
        assert_eq!(subscriber.read().texts()[2..], [&format!("__keyevent@0__:{event}"), key]);
    }
}

#[test]
fn each_has_its_category_and_its_memory_is_counted_and_evicted() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    fill(&mut client);
    for (category, ..) in TYPES {
        client.ok(format!("ACL SETUSER user reset on nopass ~* +@{category}"));
        for (key, _, add) in TYPES {
            let verdict = client.call(format!("ACL DRYRUN user {add} 1 2")).text();
            assert_eq!(verdict == "OK", key == category, "{verdict}");
        }
    }
    for (key, least) in
        [("bloom", 137_000), ("cuckoo", 131_072), ("cms", 160_000), ("tdigest", 64_000)]
    {
        let bytes = client.call(["MEMORY", "USAGE", key]).integer();
        assert!((least..least * 13 / 10).contains(&bytes), "{key} takes {bytes}");
    }
    client.ok("CONFIG SET maxmemory-policy allkeys-lru maxmemory 1");
    client.wait_for("DBSIZE", "0");
}

#[test]
fn a_size_is_checked_before_it_is_allocated() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    client.fails("CMS.INITBYDIM key 4000000000 2", "Insufficient memory");
    client.ok("CONFIG SET maxmemory 100mb");
    client.ok("TDIGEST.CREATE small");
    for (command, error) in [
        ("CF.RESERVE key 1000000000", "Insufficient memory"),
        ("CF.INSERT key CAPACITY 1000000000 ITEMS a", "Insufficient memory"),
        ("CMS.INITBYPROB key 1e-8 0.1", "Insufficient memory"),
        ("TOPK.RESERVE key 100000000", "Insufficient memory"),
        ("TOPK.RESERVE key 1 4294967295 4294967295 0.9", "Insufficient memory"),
        ("TDIGEST.CREATE key COMPRESSION 9223372036854775807", "allocation failed"),
        ("TDIGEST.MERGE key 1 small COMPRESSION 10000000", "allocation of destination"),
    ] {
        client.fails(command, error);
    }
    let header =
        [[1, 1 << 30, 0, 1].map(u64::to_le_bytes).concat(), vec![2, 0, 9, 0, 1, 0]].concat();
    client.fails([b"CF.LOADCHUNK", &b"key"[..], b"1", &header], "Couldn't create");
    client.check("EXISTS key", "0");
    client.ok("CF.RESERVE key 8192 EXPANSION 32768 MAXITERATIONS 1");
    client.check("CF.INSERT key ITEMS a a a a a", "[1 1 1 1 -1]");
}

#[test]
fn what_a_replica_has_not_read_leaves_room_for_a_new_value() {
    let primary = Launch::ostraca().flags("--repl-diskless-sync-delay 0").start();
    let follow = format!("--replicaof 127.0.0.1 {}", primary.port());
    let (replica, mut client) = (Launch::ostraca().flags(&follow).start(), primary.client());
    client.ok("JSON.SET document $ [1,2]");
    client.check("WAIT 1 0", "1");
    replica.freeze();
    let limit = client.info_number("used_memory") + (16 << 20);
    client.ok(format!("CONFIG SET maxmemory {limit}"));
    let value = "x".repeat(1 << 20);
    for _ in 0..64 {
        client.ok(["SET", "text", &value]);
    }
    assert!(client.info_number("used_memory") > limit);
    for (_, create, _) in TYPES {
        client.ok(create);
    }
    client.ok("JSON.SET document $[*] 0");
}

#[test]
fn work_on_a_large_value_is_offloaded() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    client.pipeline([
        "CMS.INITBYDIM m 100000 4",
        "BF.RESERVE b 0.01 3000000",
        "CF.RESERVE c 200000",
    ]);
    client.pipeline(["CF.INSERT c ITEMS a a a a a", "TDIGEST.CREATE d COMPRESSION 9000"]);
    client.ok(format!("TDIGEST.ADD d{}", numbers(20_000)));
    client.pipeline(["CMS.INITBYDIM deep 1 1000", "TOPK.RESERVE t 1 1 1000 0.9"]);
    client.ok("CF.RESERVE kicks 1000 MAXITERATIONS 65535");
    client.pipeline([
        "CF.RESERVE layers 64".into(),
        format!("CF.INSERT layers ITEMS{}", numbers(1500)),
    ]);
    let long = "x".repeat(4000);
    for (command, counter) in [
        (&*format!("CMS.INCRBY deep {long} 1"), "writes"),
        (&format!("TOPK.COUNT t {long}"), "reads"),
        (&format!("CF.INSERT kicks ITEMS{}", numbers(10)), "writes"),
        (&format!("CF.INSERTNX new CAPACITY 4 ITEMS{}", numbers(400)), "writes"),
        (&format!("CF.MEXISTS layers{}", numbers(1500)), "reads"),
        ("CF.COMPACT layers", "writes"),
        ("CMS.MERGE m 1 m", "writes"),
        ("CF.DEL c a", "writes"),
        ("TDIGEST.MERGE e 1 d", "writes"),
        ("TDIGEST.QUANTILE d 0.5", "reads"),
        ("BF.SCANDUMP b 1", "reads"),
    ] {
        let name = format!("ostraca_offloaded_{counter}");
        let before = client.info_number(&name);
        assert!(!client.call(command).is_error());
        assert_eq!(client.info_number(&name), before + 1, "{command:.40}");
    }
}

#[test]
fn the_packaged_configuration_starts_and_the_built_in_modules_are_listed() {
    let modules =
        ["redisbloom.so INITIAL_SIZE 7", "redisearch.so", "rejson.so", "redistimeseries.so"];
    let lines = modules.map(|it| format!("loadmodule /usr/lib/redis/modules/{it}\n")).concat();
    let server =
        Launch::ostraca().config_file(&(lines + "search-timeout 5\nts-num-threads 3\n")).start();
    let mut client = server.resp3_client();
    client.check("CONFIG GET bf-initial-size", "{bf-initial-size 7}");
    client.ok("CONFIG REWRITE");
    let listed = client.call("MODULE LIST");
    assert_eq!(
        listed.items().iter().map(|it| it.field("name").text()).collect::<Vec<_>>(),
        ["bf", "ReJSON"]
    );
    assert_eq!(*client.call("HELLO").field("modules"), listed);
    assert!(client.call("INFO modules").text().contains("module:name=ReJSON,ver=80800"));
    assert_eq!(client.call("COMMAND LIST FILTERBY MODULE bf").items().len(), 52);
    for name in ["search", "time series"] {
        assert_eq!(server.log().matches(&format!("Skipping the {name} module")).count(), 1);
    }
    assert!(Launch::ostraca().flags("--loadmodule /lib/other.so").refusal().contains("loadmodule"));
}
