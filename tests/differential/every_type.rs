//! One data set with every type goes between Redis 8.8 and ostraca, and gives the same answers.
//!
//! Redis holds the types of those modules that are given: see [`crate::modules`]. The recorded
//! snapshot, which Redis saved with both, has them all.

use crate::json::REJSON;
use crate::sketches::REDISBLOOM;
use ostraca_test_support::{Client, Dataset, Launch, Reply, Server};
use std::{env, fs};

const RECORDING: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/differential/every_type.recorded");
const WORKERS: [usize; 3] = [1, 4, 64];
/// Each database, and about how many elements a round gives each of its keys. The second size is
/// past the packed encodings, and the third takes several pages, chunks and layers.
const SIZES: [(usize, usize); 3] = [(0, 4), (1, 140), (15, 1500)];
const LIBRARY: &str = "#!lua name=kept\nredis.register_function('seven', function() return 7 end)";

#[derive(Clone, Copy)]
struct Data {
    sizes: &'static [(usize, usize)],
    has_json: bool,
    has_sketches: bool,
}

/// Redis with the modules that are given, and the data that it can hold.
fn redis() -> (Launch, Data) {
    let [json, bloom] = [REJSON.file(), REDISBLOOM.file()];
    let data = Data { sizes: &SIZES, has_json: json.is_some(), has_sketches: bloom.is_some() };
    let files = [json, bloom].into_iter().flatten();
    (files.fold(Launch::redis(), |launch, file| launch.arg("--loadmodule").arg(&file)), data)
}

/// The numbers of a round, each put in place of the `#` in `pattern`.
fn each(pattern: &str, size: usize, round: usize) -> String {
    let numbers = (round * size..(round + 1) * size).map(|number| number.to_string());
    numbers.map(|number| format!(" {}", pattern.replace('#', &number))).collect()
}

fn core_writes(size: usize, round: usize) -> Vec<String> {
    let (each, first) = (|pattern| each(pattern, size, round), round * size);
    let mut writes = vec![
        format!("APPEND string {}", each("#").replace(' ', ",")),
        format!("INCRBY integer {size}"),
        format!("SET expiring {round} PXAT 8000000000123"),
        format!("SETBIT bitmap {} 1", 97 * (first + size)),
        format!("PFADD hyperloglog{}", each("visitor#")),
        format!("RPUSH list{}", each("# item#")),
        format!("SADD integers{}", each("#")),
        format!("SADD set{}", each("member#")),
        format!("ZADD sorted{}", each("#.25 member#")),
        format!("GEOADD places{}", each("13.#1 52.#7 place#")),
        format!("HSET hash{}", each("field# #")),
        format!("HSET fields{}", each("field# #")),
        format!("HPEXPIREAT fields 800000000{round}456 FIELDS 2 field{first} field{}", first + 2),
        format!("ARINSERT array{}", each("# #.5 element#")),
        format!("ARMSET sparse{}", each("1#000000007 element#")),
        format!("ARRING ring 7{}", each("#")),
        format!("XGROUP CREATE stream group{round} 0 MKSTREAM"),
    ];
    writes.extend((first..first + size).map(|number| format!("XADD stream {number}-1 n {number}")));
    writes.extend([
        format!("XREADGROUP GROUP group0 reader{round} COUNT {} STREAMS stream >", size - 1),
        format!("XACK stream group0 {first}-1"),
        format!("XCLAIM stream group0 helper 0 {}-1", first + 1),
        format!("XDEL stream {}-1", first + size - 1),
        format!("XGROUP CREATECONSUMER stream group{round} idle"),
    ]);
    writes
}

fn json_writes(size: usize, round: usize) -> Vec<String> {
    let record = r#"{"id":#,"name":"é\n#","price":#.25,"tags":[true,null,"x"],"sizes":[#,-70000]}"#;
    vec![
        r#"JSON.SET document $ {"records":[],"users":{},"text":""} NX"#.into(),
        format!("JSON.ARRAPPEND document $.records{}", each(record, size, round)),
        format!("JSON.MERGE document $.users {{{}\"last\":{round}}}", members(size, round)),
        format!("JSON.STRAPPEND document $.text \"{}\"", "y".repeat(size)),
        "JSON.NUMINCRBY document $.records[:3].id 1".into(),
        "JSON.DEL document $.records[1].tags[0]".into(),
        "PEXPIREAT document 8000000000789".into(),
    ]
}

fn members(size: usize, round: usize) -> String {
    each(r#""user:#":#,"#, size, round).replace(' ', "")
}

fn sketch_writes(size: usize, round: usize) -> Vec<String> {
    let each = |pattern| each(pattern, size, round);
    let mut writes = Vec::new();
    if round == 0 {
        writes.extend([
            format!("BF.RESERVE bloom 0.2 {} EXPANSION 2", size / 2),
            format!("CF.RESERVE cuckoo {size} EXPANSION 2"),
            format!("CMS.INITBYDIM counts {size} 3"),
            format!("CMS.INITBYDIM sum {size} 3"),
            // With a decay of 1 nothing is left to chance.
            format!("TOPK.RESERVE top {} {size} 3 1", size.min(50)),
            "TDIGEST.CREATE digest".into(),
        ]);
    }
    writes.extend([
        format!("BF.MADD bloom{}", each("#")),
        format!("CF.INSERT cuckoo ITEMS{}", each("#")),
        format!("CF.DEL cuckoo {round}"),
        format!("CMS.INCRBY counts{}", each("# 1#")),
        "CMS.MERGE sum 2 sum counts WEIGHTS 1 2".into(),
        format!("TOPK.INCRBY top{}", each("# 1 i# 3 often 2")),
        format!("TDIGEST.ADD digest{}", each("#.5 -#.25")),
        "TDIGEST.MERGE digests 1 digest".into(),
        "PEXPIREAT bloom 8000000000321".into(),
    ]);
    writes
}

impl Data {
    /// Round 0 creates the keys, and later rounds change each of them.
    fn write(self, server: &Server, round: usize) {
        let mut client = server.client();
        client.check(["FUNCTION", "LOAD", "REPLACE", LIBRARY], "kept");
        for &(database, size) in self.sizes {
            client.ok(format!("SELECT {database}"));
            let mut writes = core_writes(size, round);
            if self.has_json {
                writes.extend(json_writes(size, round));
            }
            if self.has_sketches {
                writes.extend(sketch_writes(size, round));
            }
            for (write, reply) in writes.iter().zip(client.pipeline(&writes)) {
                assert!(!reply.is_error(), "{write:.60}: {reply}");
            }
        }
    }

    #[track_caller]
    fn assert_same(self, original: &Server, copy: &Server) {
        let [ours, theirs] = [original, copy].map(|server| Dataset::read(&mut server.client()));
        let differences = ours.differences(&theirs).join("\n");
        assert!(!ours.is_empty() && differences.is_empty(), "{differences:.3000}");
        let [ours, theirs] = [original, copy].map(|server| self.answers(&mut server.client()));
        for (ours, theirs) in ours.iter().zip(&theirs) {
            assert!(
                ours == theirs,
                "{:.300} against {:.300}",
                ours.to_string(),
                theirs.to_string()
            );
        }
    }

    /// What a [`Dataset`] leaves out: functions, consumer groups, and the sketches' wrong answers.
    fn answers(self, client: &mut Client) -> Vec<Reply> {
        let mut answers = vec![client.call("FUNCTION LIST WITHCODE")];
        for (database, _) in self.sizes {
            client.ok(format!("SELECT {database}"));
            let stream = client.call("XINFO STREAM stream");
            let names = ["last-generated-id", "max-deleted-entry-id", "entries-added"];
            answers.extend(names.map(|name| stream.field(name).clone()));
            answers.push(client.call("XINFO GROUPS stream"));
            let pending = client.call("XPENDING stream group0 - + 99999");
            // The third of an entry's items is a time.
            let timeless =
                |it: &Reply| Reply::Array([0, 1, 3].map(|at| it.items()[at].clone()).into());
            answers.push(Reply::Array(pending.items().iter().map(timeless).collect()));
            if self.has_sketches {
                let absent = each("absent#", 2000, 0);
                for question in ["BF.MEXISTS bloom", "CF.MEXISTS cuckoo", "CMS.QUERY sum"] {
                    let reply = client.call(format!("{question}{absent}"));
                    assert!(reply.items().iter().any(|it| it.integer() > 0), "{question}");
                    answers.push(reply);
                }
            }
        }
        answers
    }
}

fn snapshot(server: &Server) -> Vec<u8> {
    server.client().ok("SAVE");
    fs::read(server.dir().join("dump.rdb")).unwrap()
}

#[test]
fn one_snapshot_goes_from_redis_to_ostraca_and_back() {
    let (launch, data) = redis();
    for workers in WORKERS {
        let redis = launch.start();
        data.write(&redis, 0);
        let ostraca = Launch::ostraca().workers(workers).file("dump.rdb", snapshot(&redis)).start();
        data.assert_same(&redis, &ostraca);
        // Equal writes show whether what no command reads has arrived too.
        data.write(&redis, 1);
        data.write(&ostraca, 1);
        let back = launch.clone().file("dump.rdb", snapshot(&ostraca)).start();
        data.assert_same(&redis, &back);
        data.write(&redis, 2);
        data.write(&back, 2);
        data.assert_same(&redis, &back);
    }
}

#[test]
fn a_live_replica_follows_in_both_directions() {
    let (launch, data) = redis();
    for workers in WORKERS {
        let ostraca = Launch::ostraca().workers(workers);
        for (primary, replica) in [(&launch, &ostraca), (&ostraca, &launch)] {
            let primary = primary.clone().flags("--repl-diskless-sync-delay 0").start();
            data.write(&primary, 0);
            let follow = format!("--replicaof 127.0.0.1 {}", primary.port());
            let replica = replica.clone().flags(&follow).start();
            replica.client().wait_for_info("master_link_status", "up");
            data.assert_same(&primary, &replica);

            let mut client = primary.client();
            client.ok("FLUSHALL");
            data.write(&primary, 0);
            data.write(&primary, 1);
            client.ok("SET last 1");
            client.check("WAIT 1 60000", "1");
            data.assert_same(&primary, &replica);
            assert_eq!(client.info_number("sync_full"), 1);
            assert_eq!(replica.client().info_number("unexpected_error_replies"), 0);
        }
    }
}

#[test]
fn a_recorded_snapshot_of_redis_with_both_modules_holds_what_its_commands_make_here() {
    let data = Data { sizes: &SIZES[..2], has_json: true, has_sketches: true };
    if env::var_os("UPDATE_RECORDING").is_some() {
        let redis = redis().0.start();
        data.write(&redis, 0);
        fs::write(RECORDING, snapshot(&redis)).unwrap();
    }
    for workers in WORKERS {
        let launch = Launch::ostraca().workers(workers);
        let (own, loaded) = (launch.start(), launch.file("dump.rdb", fs::read(RECORDING).unwrap()));
        let loaded = loaded.start();
        data.write(&own, 0);
        data.assert_same(&own, &loaded);
        data.write(&own, 1);
        data.write(&loaded, 1);
        data.assert_same(&own, &loaded);
    }
}
