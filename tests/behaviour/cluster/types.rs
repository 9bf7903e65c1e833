//! JSON, filters, sketches and arrays in a cluster.

use super::launch;
use super::redirects::{begin_move, move_slot, redirect};
use ostraca_test_support::cluster;
use ostraca_test_support::{Client, Launch, Reply};

/// For each type: a key in slot 3300, what creates it, the start of what adds numbers, and a read.
const TYPES: [(&str, &str, &str, &str); 7] = [
    ("{b}json", "JSON.SET @ $ []", "JSON.ARRAPPEND @ $", "JSON.GET @"),
    ("{b}bloom", "BF.RESERVE @ 0.01 500", "BF.MADD @", "BF.MEXISTS @ 1 2 3 4"),
    ("{b}cuckoo", "CF.RESERVE @ 2000", "CF.INSERT @ ITEMS", "CF.COUNT @ 4"),
    ("{b}cms", "CMS.INITBYDIM @ 3000 3", "CMS.INCRBY @", "CMS.QUERY @ 0 4 16"),
    ("{b}topk", "TOPK.RESERVE @ 5", "TOPK.ADD @", "TOPK.LIST @ WITHCOUNT"),
    ("{b}tdigest", "TDIGEST.CREATE @", "TDIGEST.ADD @", "TDIGEST.QUANTILE @ 0.1 0.9"),
    ("{b}array", "ARSET @ 9000000000 last", "ARINSERT @", "ARSCAN @ 0 9000000000"),
];

fn fill(client: &mut Client) {
    let numbers: String = (0..3000).map(|number| format!(" {}", number * number % 9973)).collect();
    for (key, create, add, _) in TYPES {
        for request in [create, &format!("{add}{numbers}")] {
            let reply = client.call(request.replace('@', key));
            assert!(!reply.is_error(), "{key}: {reply}");
        }
    }
}

fn contents(client: &mut Client) -> Vec<Reply> {
    let requests =
        TYPES.iter().flat_map(|(key, .., read)| [*read, "DUMP @"].map(|it| it.replace('@', key)));
    let replies = client.pipeline(requests);
    assert_eq!(replies.iter().find(|reply| reply.is_error() || reply.is_null()), None);
    replies
}

#[test]
fn each_type_is_served_by_its_slots_owner() {
    let nodes = cluster::primaries(&launch(), 2);
    let replica = cluster::replica(&launch(), &nodes[0], &nodes);
    fill(&mut nodes[0].client());
    cluster::catch_up(&nodes[0], &replica);
    let (mut other, mut reader) = (nodes[1].client(), replica.client());
    reader.ok("READONLY");
    let moved = redirect("MOVED", 3300, &nodes[0]);
    for (key, create, add, read) in TYPES {
        for write in [create, &format!("{add} 1 2")] {
            other.check(write.replace('@', key), &moved);
            reader.check(write.replace('@', key), &moved);
        }
        other.check(read.replace('@', key), &moved);
    }
    other.check("JSON.DEBUG MEMORY {b}json", &moved);
    assert_eq!(other.call("JSON.DEBUG HELP").items().len(), 2);
    other.check("DBSIZE", "0");
    assert!(contents(&mut reader) == contents(&mut nodes[0].client()));
}

#[test]
fn the_keys_of_one_command_must_share_a_slot() {
    let nodes = cluster::primaries(&launch(), 2);
    let mut client = nodes[0].client();
    for tag in ["{b}", "{c}"] {
        client.ok(format!("JSON.SET {tag}j $ 1"));
        client.ok(format!("CMS.INITBYDIM {tag}m 10 2"));
        client.check(format!("CMS.INCRBY {tag}m item 2"), "[2]");
        client.ok(format!("TDIGEST.CREATE {tag}d"));
        client.ok(format!("TDIGEST.ADD {tag}d 1 2"));
    }
    // Paths, values, counts and options hash to other slots, and are no keys.
    for (request, expected) in [
        ("JSON.MSET {b}new $ 2 @j $ 3", "OK"),
        ("JSON.MGET {b}new @j .", "[2 3]"),
        ("CMS.MERGE {b}m 2 {b}m @m WEIGHTS 1 3", "OK"),
        ("CMS.MERGE @m 1 {b}m", "OK"),
        ("TDIGEST.MERGE {b}sum 2 {b}d @d COMPRESSION 50 OVERRIDE", "OK"),
        ("TDIGEST.MERGE @d 1 {b}sum", "OK"),
    ] {
        for tag in ["{c}", "{a}"] {
            client.fails(request.replace('@', tag), "CROSSSLOT");
        }
        let request = request.replace('@', "{b}");
        nodes[1].client().check(&request, &redirect("MOVED", 3300, &nodes[0]));
        client.check(request, expected);
    }
    for (tag, answers) in [("{b}", ["3", "[8]", "[6]"]), ("{c}", ["1", "[2]", "[2]"])] {
        let reads = ["JSON.GET @j", "CMS.QUERY @m item", "TDIGEST.RANK @d inf"];
        for (read, answer) in reads.into_iter().zip(answers) {
            client.check(read.replace('@', tag), answer);
        }
    }
}

#[test]
fn each_type_moves_with_its_slot() {
    for workers in [1, 4, 64] {
        let nodes = cluster::primaries(&Launch::ostraca().workers(workers), 2);
        let replica = cluster::replica(&launch(), &nodes[1], &nodes);
        let (mut source, mut target) = (nodes[0].client(), nodes[1].client());
        fill(&mut source);
        source.pipeline(TYPES.map(|(key, ..)| format!("EXPIRE {key} 100000")));
        let expected = contents(&mut source);

        begin_move(&nodes[0], &nodes[1]);
        for (key, _, add, read) in [TYPES[0], TYPES[3]] {
            let answer = source.call(read.replace('@', key));
            source.ok(format!("MIGRATE 127.0.0.1 {} {key} 0 60000", nodes[1].port()));
            for request in [read, &format!("{add} 1 2")] {
                source.check(request.replace('@', key), &redirect("ASK", 3300, &nodes[1]));
            }
            target.ok("ASKING");
            assert!(target.call(read.replace('@', key)) == answer);
        }
        for request in ["JSON.MGET {b}json {b}array $", "TDIGEST.MERGE {b}tdigest 1 {b}cms"] {
            source.fails(request, "TRYAGAIN");
        }
        move_slot(&nodes[0], &nodes[1]);

        source.check("DBSIZE", "0");
        assert!(contents(&mut target) == expected);
        assert!(TYPES.iter().all(|(key, ..)| target.call(["TTL", key]).integer() > 90_000));
        cluster::catch_up(&nodes[1], &replica);
        let mut reader = replica.client();
        reader.ok("READONLY");
        assert!(contents(&mut reader) == expected);
    }
}
