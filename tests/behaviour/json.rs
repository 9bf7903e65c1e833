//! JSON documents as keys, their limits, and where they differ from RedisJSON's. The differential
//! test has the commands' replies.

use ostraca_test_support::{Client, Dataset, Launch, keys_on_distinct_shards, wait_until};

fn set(client: &mut Client, key: &str, path: &str, value: &str) {
    client.ok(["JSON.SET", key, path, value]);
}

/// About 60 bytes for each record, in an array and in an object.
fn large(records: usize) -> String {
    let list = (0..records).map(|n| format!(r#"{{"id":{n},"tags":["a",{n}.5]}}"#));
    let map = (0..records).map(|n| format!(r#""user:{n}":{{"visits":{n}}}"#));
    let (list, map) = (Vec::from_iter(list).join(","), Vec::from_iter(map).join(","));
    format!(r#"{{"list":[{list}],"map":{{{map}}},"text":"{}"}}"#, "x".repeat(2000))
}

const EDITS: [&str; 8] = [
    "JSON.NUMINCRBY doc $.map.user:7.visits 0.1",
    "JSON.DEL doc $.map.user:3",
    "JSON.ARRINSERT doc $.list 5 1 [2]",
    "JSON.ARRPOP doc $.list 900",
    "JSON.STRAPPEND doc $.text \"more\"",
    "JSON.MERGE doc $.map {\"user:9\":null,\"new\":{\"a\":[]}}",
    "JSON.SET doc $.list[?(@.id<20)].tags true",
    "JSON.ARRTRIM doc $.list 2 -3",
];

fn edit(client: &mut Client) {
    for reply in client.pipeline(EDITS.map(|edit| Vec::from_iter(edit.split(' ')))) {
        assert!(!reply.is_error() && !reply.is_null(), "{reply}");
    }
}

#[test]
fn documents_survive_a_snapshot_the_aof_and_a_replica() {
    for (workers, flags) in
        [(1, "--appendonly yes"), (4, "--save 3600 1"), (64, "--appendonly yes")]
    {
        let launch = Launch::ostraca().workers(workers).flags("--repl-diskless-sync-delay 0");
        let (mut server, replica) =
            (launch.clone().flags(flags).start(), launch.workers(3).start());
        let mut client = server.client();
        client.ok("SELECT 3");
        set(&mut client, "doc", "$", &large(12_000));
        client.ok("JSON.SET halves $ [0.1,3.14159] FPHA FP16");
        client.check("EXPIRE halves 100000", "1");
        replica.client().ok(format!("REPLICAOF 127.0.0.1 {}", server.port()));
        replica.client().wait_for_info("master_link_status", "up");
        client.check("COPY doc copy", "1");
        edit(&mut client);
        client.ok("JSON.MSET halves $[0] 7 other $ null");
        client.check("JSON.GET halves", "[7,3.14]");
        assert!(client.call("JSON.GET copy").text() == large(12_000));
        client.check("WAIT 1 60000", "1");
        let data = Dataset::read(&mut client);
        assert!(data == Dataset::read(&mut replica.client()));
        drop(replica);
        server.terminate();
        server.restart();
        let mut client = server.client();
        assert!(data == Dataset::read(&mut client));
        client.ok("SELECT 3");
        client.check("JSON.GET halves $[1]", "[3.140625]");
    }
}

#[test]
fn a_payload_of_either_encoding_is_restored_and_the_older_is_written() {
    let server = Launch::ostraca().flags("--rdbcompression no").start();
    let mut client = server.client();
    let mut restore = |version: u8, body: &[u8]| {
        let head =
            [7, 0x81, 0x45, 0xe2, 0x52, 0x38, 0xdf, 0x91, 0x2c, version, 5, body.len() as u8];
        let payload = [&head, body, &[0, 9, 0], &[0; 8]].concat();
        let reply = client.call([&b"RESTORE"[..], b"doc", b"0", &payload, b"REPLACE"]);
        if reply.is_error() { reply } else { client.call("JSON.GET doc") }.to_string()
    };
    assert_eq!(restore(3, b"{\"a\": [1, 2.50]}"), r#"{"a":[1,2.5]}"#);
    assert_eq!(
        restore(4, b"\x82\xd8\x48\x42\x01\xfe\xd8\x55\x44\xcd\xcc\xcc\x3d"),
        "[[1,-2],[0.1]]"
    );
    for (version, body) in [(3, &b"[1,"[..]), (3, b"\"\xff\""), (4, b"\x82\x01"), (5, b"1")] {
        assert_eq!(restore(version, body), "-ERR Bad data format");
    }
    assert!(client.call("DUMP doc").bytes()[9..].starts_with(b"\x03\x05\x1f[[1,-2],[0.1000"));
}

#[test]
fn a_document_is_a_key_like_any_other() {
    let server =
        Launch::ostraca().flags("--notify-keyspace-events Edo --enable-debug-command yes").start();
    let (mut client, mut listener, mut cacher) =
        (server.client(), server.client(), server.resp3_client());
    listener.call("PSUBSCRIBE *");
    set(&mut client, "doc", "$", r#"{"a":1}"#);
    client.check("EXPIRE doc 1000", "1");
    cacher.ok("CLIENT TRACKING ON");
    cacher.check("JSON.GET doc a", "1");
    client.check("JSON.TOGGLE doc $.a", "[nil]");
    set(&mut client, "doc", "$", r#"{"a":2}"#);
    cacher.check_next(">[invalidate [doc]]");
    assert!(client.call("TTL doc").integer() > 0);
    client.check("SCAN 0 TYPE ReJSON-RL COUNT 1000", "[0 [doc]]");
    client.check("PERSIST doc", "1");
    client.check("DEBUG DIGEST-VALUE doc", "[865b1024b47cf7b38672487172782cb7502865bb]");
    client.check(["EVAL", "return redis.call('json.numincrby', KEYS[1], 'a', 1)", "1", "doc"], "3");
    client.check("JSON.FORGET doc $.a", "1");
    client.check("EXISTS doc", "0");
    for event in ["set", "set", "numincrby", "del"] {
        assert_eq!(listener.read().texts()[2], format!("__keyevent@0__:json.{event}"));
    }
    listener.check("PING", "[pong ]");

    client.ok("ACL SETUSER reader on nopass ~doc* +@json -@write");
    client.ok("AUTH reader any");
    client.check("JSON.MGET doc doc2 $", "[nil nil]");
    for request in ["JSON.SET doc $ 1", "JSON.MGET doc secret $", "JSON.DEBUG MEMORY secret"] {
        client.fails(request, "NOPERM");
    }
}

#[test]
fn documents_are_weighed_and_evicted_and_copies_are_refused_before_they_are_made() {
    let server = Launch::ostraca().workers(2).start();
    let mut client = server.client();
    let (text, before) = (large(5000), client.info_number("used_memory"));
    set(&mut client, "doc", "$", &text);
    let weight = client.call("MEMORY USAGE doc").integer() as usize;
    assert!((text.len() / 2..text.len()).contains(&weight), "{weight} for {}", text.len());
    client.fails(["JSON.SET", "doc", "$..*", &text], "more than proto-max-bulk-len");
    client.ok(format!("CONFIG SET maxmemory {}", before + 4_000_000));
    let long = format!("\"{}\"", "y".repeat(5000));
    client.fails(["JSON.ARRAPPEND", "doc", "$..tags", &long], "OOM");
    assert!(client.call("JSON.GET doc").text() == text);
    client.ok("CONFIG SET maxmemory-policy allkeys-lru");
    for number in 0..30 {
        client.call(["JSON.SET", &format!("doc{number}"), "$", &text]);
    }
    wait_until("documents are evicted", || client.info_number("evicted_keys") >= 10);
}

#[test]
fn depth_and_paths_have_limits() {
    let server = Launch::ostraca().flags("--enable-debug-command yes").start();
    let mut client = server.client();
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    client.fails(["JSON.SET", "doc", "$", &nested(100_000)], "recursion limit exceeded");
    set(&mut client, "doc", "$", &nested(127));
    client.check(["JSON.SET", "doc", "$[0]", &nested(127)], "nil");
    client.fails(["JSON.ARRAPPEND", "doc", "$", &nested(127)], "recursion limit exceeded");
    client.fails(["JSON.GET", "doc", &"a".repeat(70_000)], "at most 65536 bytes");
    for command in ["JSON.GET", "JSON.DEL", "JSON.TYPE", "JSON.MGET"] {
        client.fails([command, "doc", "$..*..*..*..*..*..*..*"], "too many steps");
    }
    client.ok("DEBUG RELOAD");
    client.check("JSON.GET doc", &nested(127));
}

#[test]
fn work_on_a_large_document_is_offloaded_only_if_it_is_large_itself() {
    let server = Launch::ostraca().workers(2).start();
    let mut client = server.client();
    let counts = |client: &mut Client| {
        ["reads", "writes"].map(|kind| client.info_number(&format!("ostraca_offloaded_{kind}")))
    };
    set(&mut client, "doc", "$", &large(12_000));
    assert_eq!(counts(&mut client), [0, 1]);
    client.check("JSON.GET doc $.list[9000].tags[*]", r#"["a",9000.5]"#);
    client.check("JSON.NUMINCRBY doc map.user:11000.visits 1", "11001");
    assert_eq!(counts(&mut client), [0, 1]);
    client.check("JSON.GET doc $..[?(@.visits==5)]", r#"[{"visits":5}]"#);
    client.check("JSON.DEL doc $.list[?(@.id>0)]", "11999");
    assert_eq!(counts(&mut client), [1, 2]);
    client.check("JSON.GET doc list", r#"[{"id":0,"tags":["a",0.5]}]"#);
}

#[test]
fn work_that_adds_up_is_offloaded() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    let row = format!("[{}0]", "0,".repeat(99));
    set(&mut client, "small", "$", &format!("[{}]", [&*row; 10].join(",")));
    set(&mut client, "rows", "$", &format!("[{}]", [&*row; 3000].join(",")));
    set(&mut client, "objects", "$", &format!("[{}]", ["{}"; 200].join(",")));
    set(&mut client, "nested", "$", &format!("[{}]", large(12_000)));
    let patch = Vec::from_iter((0..30).map(|number| format!("\"{number}\":1"))).join(",");
    // Each of these searches takes about 2,000 steps.
    let paths: String = (0..40).map(|number| format!(" $..absent{number}")).collect();
    for (command, counter) in [
        (format!("JSON.GET small{paths}"), "reads"),
        (format!("JSON.MGET{} $..absent", " small".repeat(40)), "reads"),
        (format!("JSON.MSET{}", " small $[0][?(@<$[1][0]||@==0)] 0".repeat(6)), "writes"),
        (format!("JSON.ARRINDEX rows $ {}", row.replace("0]", "1]")), "reads"),
        (format!("JSON.MERGE objects $[*] {{{patch}}}"), "writes"),
        ("JSON.ARRPOP nested".into(), "writes"),
    ] {
        let name = format!("ostraca_offloaded_{counter}");
        let before = client.info_number(&name);
        assert!(!client.call(&command).is_error(), "{command}");
        assert_eq!(client.info_number(&name), before + 1, "{command}");
    }
}

#[test]
fn the_matches_of_a_path_take_a_bounded_share_of_maxmemory() {
    let server = Launch::ostraca().flags("--maxmemory 60mb").start();
    let mut client = server.client();
    let text = format!("[[{}0]]", "0,".repeat(400_000));
    set(&mut client, "doc", "$", &text);
    for command in ["JSON.GET doc $[0,0,0,0][*]", "JSON.DEL doc $[0][*]"] {
        client.fails(command, "OOM the path's matches");
    }
    assert!(client.call("JSON.GET doc $[0][*]").text() == text[1..text.len() - 1]);
}

#[test]
fn a_script_that_starts_over_edits_once() {
    let server = Launch::ostraca().workers(4).flags("--offload-threshold -1").start();
    let mut client = server.client();
    let [own, other] = keys_on_distinct_shards("key");
    let call = |edit: &str| {
        let words = edit.split(' ').map(|word| format!("'{word}'").replace("'doc'", "KEYS[1]"));
        format!("redis.call({}) ", Vec::from_iter(words).join(","))
    };
    for (restarts, records) in [(1, 10), (2, 2000)] {
        set(&mut client, &own, "$", &large(records));
        set(&mut client, "doc", "$", &large(records));
        edit(&mut client);
        let script =
            format!("{}redis.call('get', ARGV[1]) return {records}", EDITS.map(call).concat());
        let sha = client.call(["SCRIPT", "LOAD", &script]).text();
        assert_eq!(client.call(["EVALSHA", &sha, "1", &own, &other]).integer(), records as i64);
        assert_eq!(client.info_number("ostraca_script_restarts"), restarts);
        assert!(client.call(["JSON.GET", &own]) == client.call("JSON.GET doc"));
    }
}

#[test]
fn numbers_are_never_rounded_unasked_and_a_refused_write_changes_nothing() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    let text = r#"{"a":[0.5,3.140625],"b":[5.960464477539063e-8],"c":[1,9223372036854775807]}"#;
    set(&mut client, "doc", "$", text);
    client.fails("JSON.NUMINCRBY doc $.c[*] 1", "numeric overflow");
    client.fails("JSON.ARRINSERT doc $.* 2 0", "out of bounds");
    client.check("JSON.GET doc", text);
    client.check("JSON.NUMINCRBY doc a[0] 0.1", "0.6");
    client.ok("JSON.MERGE doc $.c[0] 2");
    client.check("JSON.CLEAR doc $..*", "3");
    client.check("JSON.GET doc", r#"{"a":[],"b":[],"c":[]}"#);
}
