//! What is in `deploy/`, judged by the programs that will read it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ostraca_test_support::{Launch, NotifySocket, Server, free_port, http, wait_until};
use regex_lite::Regex;
use tempfile::TempDir;

use crate::output_of;
use crate::tls::{AS_APP, Certificates};

const UNITS: [&str; 2] = ["ostraca.service", "ostraca@.service"];

fn deploy(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(name)
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

/// Runs dpkg, and so the package's scripts, on a folder that stands for a host.
fn dpkg(root: &Path, arguments: [&str; 2]) {
    let mut command = Command::new("fakeroot");
    command.args(["dpkg", "--force-script-chrootless", "--force-depends", "--force-bad-path"]);
    command.arg(format!("--root={}", root.display()));
    command.arg(format!("--log={}/dpkg.log", root.display()));
    output_of(command.args(arguments), b"");
}

#[test]
fn the_package_installs_serves_and_leaves_the_data() {
    let root = TempDir::new().unwrap();
    let path = |name: &str| root.path().join(name);
    let mut build = Command::new(deploy("build-deb"));
    build.arg("--fast").env("CARGO_TARGET_DIR", path("target"));
    let printed = output_of(build.env("OSTRACA_BINARY", env!("CARGO_BIN_EXE_ostraca")), b"");
    let package = printed.lines().last().unwrap();
    fs::create_dir_all(path("var/lib/dpkg")).unwrap();
    dpkg(root.path(), ["--install", package]);
    assert!(read(path("etc/passwd")).contains("ostraca:"));
    assert!(path("etc/logrotate.d/ostraca").exists());
    fs::write(path("var/lib/ostraca/data"), "kept").unwrap();
    dpkg(root.path(), ["--install", package]);

    let (systemd, binary) = (NotifySocket::bind(), path("usr/bin/ostraca"));
    let launch = Launch::program(&binary).config_file(&read(path("etc/ostraca/ostraca.conf")));
    let mut server = systemd.supervise(launch.flags("--logfile log --save 3600 1")).start();
    systemd.wait_for("READY=1");
    server.client().ok("SET key value");
    assert!(server.terminate().success());
    server.restart();
    server.client().check("GET key", "value");

    for name in UNITS {
        let unit = path("lib/systemd/system").join(name);
        fs::write(&unit, read(&unit).replace("/usr/bin/ostraca", binary.to_str().unwrap()))
            .unwrap();
        let mut verify = Command::new("systemd-analyze");
        verify.arg("verify").arg(&unit).env("MANPATH", path("usr/share/man"));
        let output = verify.output().unwrap();
        let complaints = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !complaints.contains("ostraca"), "{complaints}");
        let security = ["security", "--offline=true", "--threshold=13"];
        output_of(Command::new("systemd-analyze").args(security).arg(&unit), b"");
    }

    let mut verify = Command::new("systemd-analyze");
    verify.arg("verify").arg(path("lib/systemd/system/ostraca.socket"));
    output_of(verify.env("MANPATH", path("usr/share/man")), b"");

    dpkg(root.path(), ["--purge", "ostraca"]);
    assert!(!binary.exists());
    assert_eq!(read(path("var/lib/ostraca/data")), "kept");
}

fn system_calls(name: &str) -> BTreeSet<String> {
    if !name.starts_with('@') {
        return [name.into()].into();
    }
    let listing = output_of(Command::new("systemd-analyze").args(["syscall-filter", name]), b"");
    let members = listing.lines().skip(1).map(str::trim);
    members
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .flat_map(system_calls)
        .collect()
}

fn allowed_by(unit: &str) -> BTreeSet<String> {
    let mut allowed = BTreeSet::new();
    for filter in read(deploy(unit)).lines().filter_map(|it| it.strip_prefix("SystemCallFilter=")) {
        let named = filter.trim_start_matches('~').split(' ').flat_map(system_calls).collect();
        allowed = if filter.starts_with('~') { &allowed - &named } else { &allowed | &named };
    }
    allowed
}

#[test]
fn the_filter_allows_every_system_call_of_a_real_run() {
    let (systemd, certificates) = (NotifySocket::bind(), Certificates::new());
    let (tls, metrics) = (free_port(), free_port());
    let launch = Launch::ostraca().config_file(&read(deploy("ostraca.conf")));
    let launch = launch.flags(&certificates.flags(tls)).flags(&format!(
        "--metrics-port {metrics} --appendonly yes --save 3600 1 --supervised systemd --logfile log \
        --pidfile pid --unixsocket socket --unixsocketperm 770 --aclfile users --maxclients 100 \
        --server-cpulist 0-1023 --oom-score-adj yes --disable-thp yes --tier-dir . --tier-size 16mb \
        --debug-pack-values both"
    ));
    let tracer = format!("{} strace -D -f -A -o trace", systemd.environment());
    let mut server = launch.file("users", "").under(&tracer).start();
    for is_first in [true, false] {
        systemd.wait_for("READY=1");
        systemd.wait_for("WATCHDOG=1");
        assert_eq!(certificates.cli(tls, &format!("{AS_APP} SET key value")).unwrap(), "OK");
        assert_eq!(http(metrics, "GET /metrics").0, 200);
        let mut client = server.client();
        for request in ["SAVE", "CONFIG SET maxclients 200", "CONFIG REWRITE", "ACL SAVE"] {
            client.ok(request);
        }
        client.pipeline(["BGREWRITEAOF", "INFO everything", "MEMORY PURGE"]);
        client.check(["EVAL", "return redis.call('GET', 'key')", "0"], "value");
        std::thread::scope(|scope| {
            scope.spawn(|| systemd.wait_for("STOPPING=1"));
            assert!(server.terminate().success());
        });
        wait_until("the trace ends", || read(server.dir().join("trace")).contains("exit_group("));
        if is_first {
            server.restart();
        }
    }
    let (trace, call) = (read(server.dir().join("trace")), Regex::new(r"^\d+ +(\w+)\(").unwrap());
    let made = trace.lines().filter_map(|line| Some(call.captures(line)?[1].to_owned()));
    let made: BTreeSet<_> = made.collect();
    assert!(made.contains("accept4") && made.contains("fsync"), "{made:?}");
    for unit in UNITS {
        assert_eq!(&made - &allowed_by(unit), BTreeSet::new(), "{unit}");
    }
}

/// A replica with TLS and a replica of its own has the metrics of both roles, and of certificates.
fn metrics_of_a_chained_replica() -> String {
    let (port, certificates) = (free_port(), Certificates::new());
    let launch = || Launch::ostraca().flags("--repl-diskless-sync-delay 0");
    let follow = |it: &Server| launch().flags(&format!("--replicaof 127.0.0.1 {}", it.port()));
    let primary = launch().start();
    let flags = format!("--metrics-port {port} {}", certificates.flags(free_port()));
    let server = follow(&primary).flags(&flags).start();
    server.client().wait_for_info("master_link_status", "up");
    let validity = server.client().info_number("tls_server_cert_expires_in_seconds");
    assert!((3600..=31 * 86_400).contains(&validity), "{validity}");
    let _replica = follow(&server).start();
    let scrape = || http(port, "GET /metrics").1;
    wait_until("it has a replica", || scrape().contains("replication_lag_bytes"));
    scrape()
}

#[test]
fn promtool_accepts_the_metrics_and_every_query_is_of_one() {
    let port = free_port();
    let launch = Launch::ostraca().flags(&format!("--metrics-port {port} --appendonly yes"));
    let launch = launch.flags("--tier-dir . --tier-size 16mb");
    let server = ostraca_test_support::cluster::primaries(&launch, 1).remove(0);
    server.client().pipeline(["SET key value", "GET key", "CONFIG GET port", "INCR key"]);
    let scrapes = [http(port, "GET /metrics").1, metrics_of_a_chained_replica()];
    for metrics in &scrapes {
        output_of(Command::new("promtool").args(["check", "metrics"]), metrics.as_bytes());
    }
    let metrics = scrapes.concat();

    let dashboard = read(deploy("dashboard.json"));
    let parsed: serde_json::Value = serde_json::from_str(&dashboard).unwrap();
    let panels = parsed["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap()).enumerate();
    let rules =
        targets.map(|(n, it)| serde_json::json!({"record": format!("q{n}"), "expr": it["expr"]}));
    let queries =
        serde_json::json!({"groups": [{"name": "panels", "rules": rules.collect::<Vec<_>>()}]});
    let file = server.dir().join("queries.yml");
    fs::write(&file, queries.to_string().replace("$__rate_interval", "1m")).unwrap();
    output_of(
        Command::new("promtool").args(["check", "rules"]).args([deploy("alerts.yml"), file]),
        b"",
    );

    let served: BTreeSet<_> =
        metrics.lines().filter_map(|it| it.split([' ', '{']).next()).collect();
    for name in
        Regex::new(r"ostraca_\w+").unwrap().find_iter(&(dashboard + &read(deploy("alerts.yml"))))
    {
        assert!(served.contains(name.as_str()), "{}", name.as_str());
    }
}
