//! `ostraca check` and `ostraca export` on the files of Redis, and its own `--functions-rdb`.

use crate::output_of;
use ostraca_test_support::{Launch, Server};
use std::fs;
use std::io::Write;
use std::process::Command;

fn tool(server: &Server, arguments: &[&str]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ostraca"));
    let output = command.args(arguments).args(["--dir", "."]).current_dir(server.dir()).output();
    let output = output.unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
    (output.status.success(), text)
}

#[test]
fn the_files_of_redis_are_checked_and_exported() {
    for program in ["redis-server", "redis-server-6.2", "valkey-server"] {
        for (appendonly, source, keys) in [("yes", "append-only files", 3), ("no", "snapshot", 2)] {
            let flags = format!("--appendonly {appendonly} --appendfsync always");
            let redis = Launch::program(program).flags(&flags).start();
            let mut client = redis.client();
            client.pipeline(["SET a 1", "RPUSH list x y", "SAVE"]);
            if appendonly == "yes" {
                client.call("SADD later member");
            }
            let (is_sound, report) = tool(&redis, &["check"]);
            assert!(is_sound && report.contains(&format!("{source}: {keys} keys")), "{report}");
            let (is_done, report) = tool(&redis, &["export", "out"]);
            assert!(is_done && report.contains(&format!("{source}, last written at")), "{report}");
            let file = fs::read(redis.dir().join("out")).unwrap();
            let ours = Launch::ostraca().file("dump.rdb", file).start();
            let questions = ["DBSIZE", "GET a", "LRANGE list 0 -1", "SMEMBERS later"];
            assert_eq!(ours.client().pipeline(questions), client.pipeline(questions));
        }
    }
}

#[test]
fn a_check_names_what_would_stop_a_move() {
    let mut redis = Launch::redis().flags("--appendonly yes").start();
    redis.client().ok("SET a 1");
    redis.terminate();
    let path = redis.dir().join("appendonlydir/appendonly.aof.1.incr.aof");
    let mut aof = fs::File::options().append(true).open(&path).unwrap();
    aof.write_all(&ostraca_test_support::encode("TS.ADD series 1 1")).unwrap();
    let before = fs::read(&path).unwrap();
    let (is_sound, report) = tool(&redis, &["check", "--repair"]);
    assert!(!is_sound && report.contains("TS.ADD") && report.contains("series"), "{report}");
    assert_eq!(fs::read(path).unwrap(), before);
    assert_eq!(fs::read_dir(redis.dir().join("appendonlydir")).unwrap().count(), 3);
}

#[test]
fn redis_cli_fetches_the_functions_without_the_keys() {
    let server = Launch::ostraca().workers(2).start();
    let library = "#!lua name=mine\nredis.register_function('seven', function() return 7 end)";
    server.client().check(["FUNCTION", "LOAD", library], "mine");
    server.client().ok("SET key value");
    let (port, path) = (server.port().to_string(), server.dir().join("functions.out"));
    let mut cli = Command::new("redis-cli");
    output_of(cli.args(["-h", "127.0.0.1", "-p", &port, "--functions-rdb"]).arg(&path), b"");
    for launch in [Launch::redis(), Launch::ostraca()] {
        let loaded = launch.file("dump.rdb", fs::read(&path).unwrap()).start();
        loaded.client().check("FCALL seven 0", "7");
        loaded.client().check("DBSIZE", "0");
    }
    server.client().fails("REPLCONF rdb-filter-only keys", "Unrecognized rdb-filter-only");
}
