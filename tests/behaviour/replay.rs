//! AOFs as older Redis wrote them, and commands that fail in them.

use ostraca_test_support::{Launch, encode};

const INCREMENT: &str = "return redis.call('incr', KEYS[1])";

fn with_aof(commands: &[&[&str]]) -> Launch {
    let aof: Vec<u8> = commands.iter().flat_map(encode).collect();
    Launch::ostraca().workers(4).flags("--appendonly yes").file("appendonly.aof", aof)
}

#[test]
fn scripts_that_redis_6_logged_run_again() {
    let sha = Launch::ostraca().start().client().call(["SCRIPT", "LOAD", INCREMENT]).text();
    let mut server = with_aof(&[
        &["script", "load", INCREMENT],
        &["EVALSHA", &sha, "1", "a"],
        &["SELECT", "3"],
        &["MULTI"],
        &["EVAL", "redis.call('select', 0) redis.call('incrby', 'a', 10)", "0"],
        &["EVALSHA", &sha, "1", "b"],
        &["EXEC"],
        &["SCRIPT", "FLUSH"],
        &["EVAL", INCREMENT, "1", "b"],
        &["EVALSHA", &sha, "1", "b"],
    ])
    .start();
    for _ in 0..2 {
        let mut client = server.client();
        client.check("GET a", "11");
        client.ok("SELECT 3");
        client.check("GET b", "3");
        server.restart();
    }
}

#[test]
fn a_command_that_fails_is_reported_and_the_load_goes_on() {
    let launch = with_aof(&[
        &["SET", "a", "1"],
        &["LPUSH", "a", "x"],
        &["PING"],
        &["GET", "a"],
        &["SET", "b", "2"],
    ]);
    let server = launch.start();
    server.client().check("MGET a b", "[1 2]");
    assert!(server.log().contains("WRONGTYPE"));
    assert!(launch.flags("--propagation-error-behavior panic").refusal().contains("WRONGTYPE"));
}

#[test]
fn an_unknown_command_stops_the_load() {
    assert!(
        with_aof(&[&["SET", "a", "1"], &["TS.ADD", "b", "1", "1"]]).refusal().contains("TS.ADD")
    );
}

#[test]
fn every_script_of_a_long_aof_stays_cached() {
    let scripts: Vec<_> = (0..600).map(|number| format!("{INCREMENT} -- {number}")).collect();
    let first = Launch::ostraca().start().client().call(["SCRIPT", "LOAD", &scripts[0]]).text();
    let mut commands: Vec<_> = scripts.iter().map(|script| ["EVAL", script, "1", "n"]).collect();
    commands.push(["EVALSHA", &first, "1", "n"]);
    let commands: Vec<_> = commands.iter().map(|command| &command[..]).collect();
    with_aof(&commands).start().client().check("GET n", "601");
}

#[test]
fn without_a_dbfilename_only_the_aof_keeps_data() {
    let launch = Launch::ostraca().arg("--dbfilename").arg("");
    let cache = launch.start();
    cache.client().check("DBSIZE", "0");
    assert!(cache.client().call("SAVE").is_error());

    let mut server = launch.flags("--appendonly yes").start();
    server.client().ok("SET key 1");
    assert!(server.terminate().success());
    server.restart();
    server.client().check("GET key", "1");
}
