//! The command line, the configuration file, and how the process starts and ends.

use std::fs;
use std::net::TcpListener;

use ostraca_test_support::{Launch, at_1_and_4_workers};

#[track_caller]
fn is_refused_naming(launch: Launch, cause: &str) {
    let output = launch.refusal();
    assert!(output.lines().last().is_some_and(|line| line.contains(cause)), "{output}");
    assert_eq!(output.lines().count(), 1, "{output}");
}

#[test]
fn a_port_in_use_ends_with_one_line_that_names_it() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    is_refused_naming(Launch::ostraca().arg("--port").arg(&port), &port);
}

#[test]
fn a_bad_setting_ends_with_one_line_that_names_it() {
    for (flags, cause) in [
        ("--no-such-setting 1", "no-such-setting"),
        ("--maxclients many", "maxclients"),
        ("--databases 0", "databases"),
        ("--port 70000", "port"),
        ("--loglevel loud", "loglevel"),
        ("--workers 0", "workers"),
        ("--workers 257", "workers"),
        ("--dir missing-folder", "missing-folder"),
    ] {
        is_refused_naming(Launch::ostraca().flags(flags), cause);
    }
    is_refused_naming(Launch::ostraca().config_file("databases 4\ntimeout soon\n"), "timeout");
}

#[test]
fn help_and_version_print_and_exit() {
    for (flag, expected) in [("--help", "--workers"), ("--version", env!("CARGO_PKG_VERSION"))] {
        let output =
            std::process::Command::new(env!("CARGO_BIN_EXE_ostraca")).arg(flag).output().unwrap();
        assert!(output.status.success());
        assert!(String::from_utf8_lossy(&output.stdout).contains(expected), "{flag}");
    }
}

#[test]
fn flags_override_a_file_saved_with_crlf_and_odd_spacing() {
    let file = "# comment\r\n\r\n  DataBases   4\r\ntimeout \"100\"\r\nmaxclients 50\r\n";
    let server = Launch::ostraca().config_file(file).flags("--maxclients 60").start();
    let mut client = server.client();
    client.check("CONFIG GET timeout", "[timeout 100]");
    client.check("CONFIG GET maxclients", "[maxclients 60]");
    client.ok("SELECT 3");
    client.fails("SELECT 4", "DB index is out of range");
}

#[test]
fn logfile_takes_the_log() {
    let mut server = Launch::ostraca().flags("--logfile own.log").start();
    assert!(server.terminate().success());
    assert_ne!(fs::read_to_string(server.dir().join("own.log")).unwrap(), "");
    assert_eq!(server.log(), "");
}

#[test]
fn any_number_of_workers_serves() {
    for workers in [2, 3, 7, 65, 256] {
        let server = Launch::ostraca().workers(workers).start();
        let mut client = server.client();
        client
            .ok(format!("MSET{}", (0..2000).map(|n| format!(" key:{n} {n}")).collect::<String>()));
        client.ok("RENAME key:1 renamed");
        client.check("MGET key:1999 renamed", "[1999 1]");
        client.check("DBSIZE", "2000");
    }
}

#[test]
fn info_gives_both_versions() {
    let server = Launch::ostraca().start();
    assert_eq!(server.client().info_field("redis_version"), "8.8.0");
    assert_eq!(server.client().info_field("ostraca_version"), env!("CARGO_PKG_VERSION"));
}

#[test]
fn shutdown_and_sigterm_end_the_process_cleanly() {
    at_1_and_4_workers(|launch| {
        let mut server = launch.start();
        let mut client = server.client();
        client.send("SHUTDOWN NOSAVE");
        assert_eq!(client.read_until_closed(), b"");
        assert!(server.wait_for_exit().success());
        server.restart();
        assert!(server.terminate().success());
    });
}
