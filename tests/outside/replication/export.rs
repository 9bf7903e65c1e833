//! `export --for`, with the servers that it names.

use super::data::LIBRARY;
use super::{ostraca, redis};
use ostraca_test_support::{Launch, Server};
use std::process::Command;

/// The file, or the messages.
pub fn export(server: &Server, target: &str) -> Result<Vec<u8>, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ostraca"));
    let output =
        command.args(["export", "--for", target, "-", "--dir"]).arg(server.dir()).output().unwrap();
    if output.status.success() {
        return Ok(output.stdout);
    }
    assert!(output.stdout.is_empty());
    Err(String::from_utf8_lossy(&output.stderr).into())
}

fn load(server: &Server, peer: Launch, target: &str) -> Server {
    peer.file("dump.rdb", export(server, target).unwrap()).start()
}

#[test]
fn a_stream_with_an_idle_consumer_loads_in_every_release() {
    let server = ostraca("");
    let mut client = server.client();
    client.pipeline([
        "XADD s 1 f v",
        "XADD s 2 f v",
        "XDEL s 1",
        "XGROUP CREATE s g 0",
        "XGROUP CREATECONSUMER s g idle",
        "XREADGROUP GROUP g busy STREAMS s >",
        "XCFGSET s IDMP-MAXSIZE 5",
        "SAVE",
    ]);
    for (peer, target) in [
        (redis("6.2"), "redis-6.2"),
        (redis("7.0"), "Redis-7.0.12"),
        (redis("7.4"), "redis-7.4"),
        (Launch::valkey(), "valkey-9.1"),
    ] {
        let copy = load(&server, peer, target);
        for question in ["XRANGE s - +", "XPENDING s g"] {
            assert_eq!(copy.client().call(question), client.call(question));
        }
        assert_eq!(copy.client().call("XINFO CONSUMERS s g").items().len(), 2);
    }
}

#[test]
fn field_deadlines_load_in_valkey_and_in_redis_7_4() {
    let server = ostraca("");
    server.client().pipeline(["HSET h a 1 b 2", "HPEXPIREAT h 4000000000000 FIELDS 1 a", "SAVE"]);
    for (peer, target) in [(redis("7.4"), "redis-7.4"), (Launch::valkey(), "valkey-9")] {
        let copy = load(&server, peer, target);
        copy.client().check("HPEXPIRETIME h FIELDS 2 a b", "[4000000000000 -1]");
        copy.client().check("HMGET h a b", "[1 2]");
    }
}

#[test]
fn what_the_target_cannot_hold_is_named_and_nothing_is_written() {
    let server = ostraca("");
    let mut client = server.client();
    client.call(["FUNCTION", "LOAD", LIBRARY]);
    client.pipeline([
        "SET plain 1",
        "BF.ADD filter a",
        "HSETEX timed EX 9000 FIELDS 1 a 1",
        "XADD once IDMP p m * f v",
        "XADD given-up 1 f v",
        "XGROUP CREATE given-up g 0",
        "XNACK given-up g FAIL IDS 1 1 FORCE",
        "SAVE",
    ]);
    let all = ["plain", "functions", "timed", "once", "given-up"];
    for (target, first) in
        [("redis-6.2", 1), ("valkey-8.1", 2), ("valkey-9.1", 3), ("redis-8.6", 4)]
    {
        let messages = export(&server, target).unwrap_err();
        let named: Vec<_> = all.into_iter().filter(|name| messages.contains(name)).collect();
        assert_eq!(named, all[first..], "{messages}");
    }
    assert!(export(&server, "redis-8.6+none").unwrap_err().contains("goes without \"filter\""));
    let file = export(&server, "redis-8.8+none").unwrap();
    Launch::redis().file("dump.rdb", file).start().client().check("EXISTS plain filter", "1");
    assert!(export(&server, "redis").unwrap_err().contains("--for takes a server and its version"));
}
