//! Redis 8.8 and Valkey 9.1 end a listpack's item of certain sizes with one byte less than earlier
//! releases do. Each reader must get the width that it expects.

use super::export::export;
use super::{ostraca, redis, replica_of, start};
use ostraca_test_support::{Launch, Server};

const LENGTHS: [usize; 2] = [16_378, 2_097_146];

fn peers() -> [(Launch, &'static str); 4] {
    [
        (redis("7.0"), "redis-7.0"),
        (redis("8.6"), "redis-8.6"),
        (Launch::redis(), "redis-8.8"),
        (Launch::valkey(), "valkey-9.1"),
    ]
}

fn write(server: &Server) {
    for length in LENGTHS {
        server.client().call(format!("XADD s {length} f {} g x", "a".repeat(length)));
    }
}

#[track_caller]
fn assert_holds(server: &Server) {
    let entries = server.client().call("XRANGE s - +");
    assert_eq!(entries.items().len(), LENGTHS.len());
    for (entry, length) in entries.items().iter().zip(LENGTHS) {
        assert!(entry.items()[1].texts() == ["f", &"a".repeat(length), "g", "x"]);
    }
}

#[test]
fn every_releases_width_is_read() {
    for (peer, _) in peers() {
        let primary = start(peer);
        write(&primary);
        assert_holds(&replica_of(&primary, Launch::ostraca()));
    }
}

#[test]
fn a_full_sync_has_the_replicas_width() {
    let primary = ostraca("");
    write(&primary);
    for replica in peers().map(|(peer, _)| peer).into_iter().chain([Launch::ostraca()]) {
        assert_holds(&replica_of(&primary, replica));
    }
}

#[test]
fn an_export_has_its_targets_width() {
    let server = ostraca("");
    write(&server);
    server.client().ok("SAVE");
    for (peer, target) in peers() {
        assert_holds(&peer.file("dump.rdb", export(&server, target).unwrap()).start());
    }
}

#[test]
fn a_payload_is_read_rightly_or_refused() {
    let server = ostraca("");
    write(&server);
    let payload = server.client().call("DUMP s");
    let restore = [b"RESTORE", &b"s"[..], b"0", payload.bytes()];
    let new = Launch::redis().start();
    new.client().ok(restore);
    assert_holds(&new);
    redis("8.6").start().client().fails(restore, "version");
}
