//! Filters and sketches, against RedisBloom 8.8 if `REDISBLOOM_MODULE` names it, and always against
//! its recorded replies.

use crate::modules::{Module, run};
use ostraca_test_support::workload::Workload;
use ostraca_test_support::{Client, Dataset, Launch, Reply, Server, show};
use std::fs;

pub const REDISBLOOM: Module =
    Module { name: "bf", variable: "REDISBLOOM_MODULE", group: "sketches" };

#[test]
fn sketches_agree_with_the_module_or_else_with_its_recording() {
    let Some(redis) = REDISBLOOM.compare() else { return };
    let ostraca = Launch::ostraca().workers(4).start();
    for (from, to) in [(&redis, &ostraca), (&ostraca, &redis)] {
        from.client().pipeline(["REPLICAOF NO ONE", "FLUSHALL"]);
        copy_each_key(from, to);
        fill(&mut from.client());
        load_snapshot(from, to.launch());
        replicate(from, to);
    }
}

fn assert_same_data(from: &Server, to: &Server) {
    let [original, copy] = [from, to].map(|server| Dataset::read(&mut server.client()));
    assert!(!original.is_empty());
    let differences = original.differences(&copy).join("\n");
    assert!(differences.is_empty(), "{differences:.3000}");
}

/// By DUMP and RESTORE, and then the filters by their chunks.
fn copy_each_key(from: &Server, to: &Server) {
    let (mut source, mut target) = (from.client(), to.client());
    let workload = Workload::load("sketches");
    for episode in 0..20 {
        run(from, episode, workload.generate(episode, 300));
        target.ok("FLUSHALL");
        for key in source.call("KEYS *").texts() {
            let payload = source.call(["DUMP", &key]);
            let deadline = source.call(["PEXPIRETIME", &key]).integer().max(0).to_string();
            target.ok([
                b"RESTORE",
                key.as_bytes(),
                deadline.as_bytes(),
                payload.bytes(),
                b"ABSTTL",
            ]);
        }
        assert_same_data(from, to);
        for key in source.call("KEYS *").texts() {
            let prefix = match source.call(["TYPE", &key]).text().as_str() {
                "MBbloom--" => "BF",
                "MBbloomCF" => "CF",
                _ => continue,
            };
            source.call(["PERSIST", &key]);
            target.call(["PERSIST", &key]);
            let mut iterator = "0".to_owned();
            while let [Reply::Integer(next @ 1..), chunk] =
                source.call(format!("{prefix}.SCANDUMP {key} {iterator}")).items()
            {
                if *next == 1 {
                    target.call(["DEL", &key]);
                }
                iterator = next.to_string();
                let name = format!("{prefix}.LOADCHUNK");
                target.ok([name.as_bytes(), key.as_bytes(), iterator.as_bytes(), chunk.bytes()]);
            }
        }
        assert_same_data(from, to);
    }
}

/// Values of many pages and layers, in database 1.
fn fill(client: &mut Client) {
    client.pipeline([
        "FLUSHALL",
        "SELECT 1",
        "BF.RESERVE b 0.1 9000",
        "CF.RESERVE c 9000 EXPANSION 2",
    ]);
    client.pipeline(["CMS.INITBYDIM m 9000 5", "TOPK.RESERVE t 50 2000 4 0.9", "TDIGEST.CREATE d"]);
    let numbers: Vec<_> = (0..60_000u64).map(|it| (it * it % 49_999).to_string()).collect();
    for head in ["BF.MADD b", "CF.INSERTNX c ITEMS", "CMS.INCRBY m", "TOPK.ADD t", "TDIGEST.ADD d"]
    {
        assert!(!client.call(format!("{head} {}", numbers.join(" "))).is_error());
    }
}

/// Whether items that were never added are found, which is so for many.
fn false_positives(server: &Server) -> Vec<Reply> {
    let absent: String = (0..5000).map(|number| format!(" absent{number}")).collect();
    let mut client = server.client();
    client.ok("SELECT 1");
    let replies =
        client.pipeline(["BF.MEXISTS b", "CF.MEXISTS c"].map(|it| format!("{it}{absent}")));
    assert!(replies.iter().all(|it| it.items().contains(&Reply::Integer(1))));
    replies
}

fn load_snapshot(from: &Server, launch: &Launch) {
    from.client().ok("SAVE");
    let file = fs::read(from.dir().join("dump.rdb")).unwrap();
    let copy = launch.clone().file("dump.rdb", file).start();
    assert_same_data(from, &copy);
    assert!(false_positives(from) == false_positives(&copy));
}

fn replicate(from: &Server, to: &Server) {
    let (mut source, mut target) = (from.client(), to.client());
    source.ok("CONFIG SET repl-diskless-sync-delay 0");
    target.ok(format!("REPLICAOF 127.0.0.1 {}", from.port()));
    target.wait_for_info("master_link_status", "up");
    let workload = Workload::load("sketches");
    for episode in 0..40 {
        source.ok("FLUSHDB");
        // It has the form in which ostraca's first release made its filters.
        source.ok("BF.RESERVE b0 1e-1 20 EXPANSION 2");
        // Only the server that is asked for an estimate merges for it. RedisBloom does not
        // replicate a cuckoo filter's chunks.
        let steps = workload.generate(episode, 300).into_iter().filter(|step| {
            let name = show(&step.arguments[..1]).to_uppercase();
            let parts = ["QUANTILE", "CDF", "RANK", "TRIMMED", "CF.LOADCHUNK"];
            !parts.iter().any(|part| name.contains(part))
        });
        source.pipeline(steps.collect::<Vec<_>>());
        assert_eq!(source.call("WAIT 1 60000").integer(), 1);
        assert_same_data(from, to);
    }
    assert!(false_positives(from) == false_positives(to));
    assert_eq!(source.info_number("sync_full"), 1);
    // Redis logs a counter that has reached its limit as an error, under any primary.
    let log = to.log();
    let mut failures = log.lines().filter(|it| it.contains("CRITICAL") || it.contains("differs"));
    assert_eq!(failures.find(|line| !line.contains("INCRBY overflow")), None);
}
