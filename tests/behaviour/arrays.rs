//! Arrays, beyond the replies that the differential test compares.

use ostraca_test_support::workload::Workload;
use ostraca_test_support::{Client, Dataset, Launch, at_1_and_4_workers, keys_on_distinct_shards};

const LAST: u64 = u64::MAX - 1;

/// Sets `count` elements, `gap` apart.
fn fill(client: &mut Client, key: &str, count: u64, gap: u64) {
    let pairs: Vec<_> = (0..count).map(|number| format!("{} v{number}", number * gap)).collect();
    client.pipeline(pairs.chunks(1000).map(|pairs| format!("ARMSET {key} {}", pairs.join(" "))));
}

#[test]
fn a_sparse_array_costs_by_its_elements() {
    let server = Launch::ostraca().flags("--enable-debug-command yes").start();
    let mut client = server.client();
    fill(&mut client, "dense", 10_000, 1);
    fill(&mut client, "sparse", 10_000, 1 << 50);
    assert!(client.call("MEMORY USAGE dense").integer() < 10_000 * 10);
    assert!(client.call("MEMORY USAGE sparse").integer() < 10_000 * 20);
    client.check(format!("AROP sparse {LAST} 0 USED"), "10000");
    client.check("ARGREP sparse - + EXACT v1", &format!("[{}]", 1u64 << 50));
    assert_eq!(client.call("ARINFO sparse").field("slices").integer(), 10_000);
    assert_eq!(client.call("ARLASTITEMS sparse 9000000000000000000").items().len(), 10_000);
    client.call("COPY sparse moved");
    client.pipeline([format!("ARDEL moved {}", 1u64 << 50), "ARSET moved 1 v1".into()]);
    let digests = client.call("DEBUG DIGEST-VALUE sparse moved").texts();
    assert_ne!(digests[0], digests[1]);
    client.check("ARRING moved 9000000000000000000 new", "1");
    client.check("ARSCAN moved 0 9", "[[0 v9999] [1 new]]");
    client.check(format!("ARDELRANGE sparse 1 {LAST}"), "9999");
    assert!(client.call("MEMORY USAGE sparse").integer() < 300);
}

#[test]
fn a_regex_takes_linear_time_and_has_limits() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    client.call(["ARSET", "k", "0", &"a".repeat(100_000), "b"]);
    let mut grep =
        |pattern: &str| client.call(["ARGREP", "k", "-", "+", "RE", pattern]).to_string();
    assert_eq!(grep("^(a|a*)*(a+)+b$"), "[]");
    let nested = |depth| format!("{}b{}", "(c|".repeat(depth), ")".repeat(depth));
    assert_eq!(grep(&nested(100)), "[1]");
    assert!(grep(&nested(101)).contains("Nested more than 100 deep"));
    assert!(grep(&"(?i)".repeat(500)).contains("Nested more than 100 deep"));
    assert!(grep(&format!("a{}", "{1}".repeat(600))).contains("Nested more than 100 deep"));
    assert!(grep(&format!("a{}", "{255}".repeat(50))).contains("too large"));
    assert!(grep(&"a".repeat(2049)).contains("too long"));
    client.fails(format!("ARGREP k - +{}", " RE (a{100}){100}".repeat(10)), "too large");
    client.fails(format!("ARGREP k - +{}", " EXACT a".repeat(251)), "too many predicates");
}

#[test]
fn arrays_survive_a_restart_from_the_aof_and_from_a_snapshot() {
    at_1_and_4_workers(|launch| {
        let mut server = launch.flags("--appendonly yes --offload-threshold 0").start();
        for seed in 0..2 {
            let mut client = server.client();
            client.pipeline(Workload::load("arrays").generate(seed, 300));
            if seed == 1 {
                client.call("BGREWRITEAOF");
            }
            client.pipeline(Workload::load("arrays").generate(seed + 2, 300));
            let before = Dataset::read(&mut client);
            server.restart();
            assert_eq!(Dataset::read(&mut server.client()).differences(&before), [""; 0]);
        }
    });
}

#[test]
fn work_on_a_large_array_is_offloaded() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    fill(&mut client, "k", 300_000, 1);
    let mut offloads = |request: &str| {
        let count = |client: &mut Client| {
            client.info_number("ostraca_offloaded_reads")
                + client.info_number("ostraca_offloaded_writes")
        };
        let before = count(&mut client);
        assert!(!client.call(request).is_error());
        count(&mut client) > before
    };
    for request in ["ARSCAN k 0 999999 LIMIT 5", "AROP k 0 999999 USED", "ARSET k 5 a"] {
        assert!(!offloads(request), "{request}");
    }
    for request in [
        "ARGETRANGE k 20000 0",
        "ARSCAN k 0 20000",
        "ARLASTITEMS k 20000",
        "AROP k 0 20000 SUM",
        "ARGREP k 0 20000 MATCH x",
        "ARGREP k 0 0 RE (a{50}){50}",
        "ARDELRANGE k 0 279999",
        "ARRING k 15000 a",
    ] {
        assert!(offloads(request), "{request}");
    }
    client.check("ARLASTITEMS k 2", "[v299999 a]");
}

#[test]
fn a_script_that_starts_over_takes_back_its_changes_to_an_array() {
    let servers = [1, 4].map(|workers| Launch::ostraca().workers(workers).start());
    let [own, far] = keys_on_distinct_shards("key");
    let changes = [
        "c('ARINSERT', 'a', 'b') c('ARSET', 7, c('ARGET', 7) .. 'x') c('ARSEEK', c('ARNEXT') + 9)",
        "c('ARDEL', c('ARLEN') - 1) c('ARDELRANGE', 20, 10)",
        "c('ARSET', 900, c('ARCOUNT')) c('ARDELRANGE', 1, 400)",
        "c('ARRING', 500, 'a') c('ARRING', 30, 'b') c('ARRING', 40, 'c')",
        "local next = c('ARNEXT') for i = 0, 499 do c('ARDEL', i) end c('ARSET', next, 'a')",
    ];
    for change in changes {
        let script = format!(
            "local function c(name, ...) return redis.call(name, KEYS[1], ...) end \
             local before = {{c('ARSCAN', 0, 9999), c('ARNEXT')}} \
             {change} redis.call('GET', ARGV[1]) return before"
        );
        let [alone, restarted] = servers.each_ref().map(|server| {
            let mut client = server.client();
            client.pipeline(["FLUSHALL", "CONFIG SET offload-threshold -1"]);
            fill(&mut client, &own, 500, 1);
            client.call(["ARSEEK", &own, "77"]);
            let sha = client.call(["SCRIPT", "LOAD", &script]).text();
            (client.call(["EVALSHA", &sha, "1", &own, &far]), Dataset::read(&mut client))
        });
        assert!(!alone.0.is_error() && alone == restarted, "{change}");
    }
    assert_eq!(servers[1].client().info_number("ostraca_script_restarts"), changes.len() as u64);
}

#[test]
fn arrays_are_evicted_and_refused_at_maxmemory() {
    let server = Launch::ostraca().flags("--maxmemory-policy allkeys-lru").start();
    let mut client = server.client();
    let budget = client.info_number("used_memory") + (4 << 20);
    client.ok(format!("CONFIG SET maxmemory {budget}"));
    let values = format!(" {}", "v".repeat(1000)).repeat(100);
    for key in 0..200 {
        client.check(format!("ARINSERT k{key}{values}"), "99");
    }
    assert!((10..100).contains(&client.call("DBSIZE").integer()));
    client.ok("CONFIG SET maxmemory-policy noeviction maxmemory 1");
    client.fails("ARRING k199 5 a", "OOM");
    client.check("ARDEL k199 0", "1");
}

#[test]
fn arrays_have_an_acl_category_and_invalidate_cached_reads() {
    let server = Launch::ostraca().start();
    let (mut writer, mut reader) = (server.client(), server.resp3_client());
    writer.ok("ACL SETUSER reader on nopass ~* +@connection +@array -@write");
    writer.call("ARSET k 0 a");
    reader.ok("AUTH reader any");
    reader.fails("ARSEEK k 1", "NOPERM");
    reader.ok("CLIENT TRACKING ON");
    reader.check("ARNEXT k", "0");
    writer.call("ARSEEK k 1");
    assert_eq!(reader.read().items()[1].texts(), ["k"]);
}
