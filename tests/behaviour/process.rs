//! The process as the kernel and a log collector see it: its policies, its lines and its crashes.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use ostraca_test_support::{Launch, wait_until};

#[test]
fn a_fatal_signal_leaves_a_report_and_still_kills() {
    for (name, number) in [("ABRT", 6), ("SEGV", 11)] {
        let mut server = Launch::ostraca().workers(2).ulimit("-c 0").start();
        server.client().ok("SET private value");
        let kill = format!("kill -{name} {}", server.pid());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert_eq!(server.wait_for_exit().signal(), Some(number));
        let log = server.log();
        for part in [&format!("stops on SIG{name}"), "thread worker-1", "Reactor", "report ends"] {
            assert!(log.contains(part), "{part} in {log}");
        }
    }
}

#[test]
fn the_kernel_is_told_the_operators_policy() {
    let own = fs::read_to_string("/proc/self/status").unwrap();
    let allowed = own.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let first = allowed.trim().split([',', '-']).next().unwrap();
    let flags = format!("--server-cpulist {first} --disable-thp yes --maxmemory 1gb");
    let server = Launch::ostraca().flags(&flags).start();
    let mut client = server.client();
    assert_eq!(client.info_number("ostraca_workers"), 1);
    client.ok("CONFIG SET maxmemory 2gb");
    for task in fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap() {
        let status = fs::read_to_string(task.unwrap().path().join("status")).unwrap();
        assert!(status.contains(&format!("Cpus_allowed_list:\t{first}\n")), "{status}");
        assert!(status.contains("THP_enabled:\t0"), "{status}");
    }

    let path = format!("/proc/{}/oom_score_adj", server.pid());
    let score = || fs::read_to_string(&path).unwrap().trim().parse::<i64>().unwrap();
    let inherited = score();
    client.ok(["CONFIG", "SET", "oom-score-adj", "relative", "oom-score-adj-values", "1 2 3"]);
    client.check("CONFIG GET oom-score-adj", "[oom-score-adj yes]");
    assert_eq!(score(), (inherited + 1).min(1000));
    let primary = Launch::ostraca().start();
    client.ok(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    assert_eq!(score(), (inherited + 2).min(1000));
    client.ok(["CONFIG", "SET", "oom-score-adj", "absolute", "oom-score-adj-values", "0 2000 0"]);
    assert_eq!(score(), 1000);
    client.ok("CONFIG SET oom-score-adj no");
    assert_eq!(score(), inherited);
}

#[test]
fn the_server_log_has_valkeys_formats_and_keeps_text_as_text() {
    let flags = "--log-format json --log-timestamp-format milliseconds --enable-debug-command yes";
    let server = Launch::ostraca().flags(flags).start();
    let mut client = server.client();
    wait_until("it is ready", || server.log().contains("Ready to accept"));
    client.ok(["DEBUG", "LOG", r#"a"b"#]);
    let parse = |line| serde_json::from_str::<serde_json::Value>(line).unwrap();
    let last = server.log().lines().map(parse).next_back().unwrap();
    assert_eq!(last["message"], r#"DEBUG LOG: a\"b"#);
    assert_eq!((&last["role"], &last["level"]), (&"primary".into(), &"warning".into()));
    assert!(last["pid"] == server.pid() && last["timestamp"].as_str().unwrap().len() == 13);
    client.ok("CONFIG SET log-format logfmt log-timestamp-format iso8601");
    client.ok("DEBUG LOG plain");
    let line = r#"pid=\d+ role=primary timestamp="\d+-\d+-\d+T[\d:.]+[+-][\d:]+" level=warning message="DEBUG LOG: plain"\n$"#;
    assert!(regex_lite::Regex::new(line).unwrap().is_match(&server.log()), "{}", server.log());
}
