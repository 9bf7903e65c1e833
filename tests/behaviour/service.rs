//! The server under systemd or an init script.

use std::fs;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::{Child, Command, Output};

use ostraca_test_support::{Client, Launch, NotifySocket, free_port, wait_until};
use tempfile::TempDir;

fn run(dir: &TempDir, arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ostraca"));
    command.args(arguments.split(' ')).current_dir(dir).output().unwrap()
}

#[test]
fn systemd_hears_ready_after_loading_and_stopping_after_saving() {
    let systemd = NotifySocket::bind();
    let flags = "--save 3600 1 --daemonize yes --pidfile pid";
    let mut server = systemd.supervise(Launch::ostraca().flags(flags)).start();
    systemd.wait_for("READY=1");
    assert_eq!(
        fs::read_to_string(server.dir().join("pid")).unwrap(),
        format!("{}\n", server.pid())
    );
    server
        .client()
        .ok(format!("MSET{}", (0..50_000).map(|n| format!(" k{n} {n}")).collect::<String>()));
    std::thread::scope(|scope| {
        scope.spawn(|| systemd.wait_for("STOPPING=1"));
        assert!(server.terminate().success());
    });
    assert!(!server.dir().join("pid").exists());
    server.begin_restart();
    systemd.wait_for("READY=1");
    server.client().check("DBSIZE", "50000");
}

#[test]
fn a_notify_socket_may_be_abstract() {
    let systemd = NotifySocket::bind_abstract();
    let _server = systemd.supervise(Launch::ostraca()).start();
    systemd.wait_for("READY=1");
}

#[test]
fn the_watchdog_is_fed_in_slow_commands_but_not_when_a_worker_hangs() {
    let systemd = NotifySocket::bind();
    let flags = "--enable-debug-command yes --busy-reply-threshold 3600000 --logfile log";
    let server = systemd.supervise(Launch::ostraca().workers(2).flags(flags)).start();
    let mut client = server.client();
    let spin = "local function now() return redis.call('TIME')[1] end
        local start = now() while now() - start < 4 do end";
    for request in [&["EVAL", spin, "0"][..], &["DEBUG", "SLEEP", "3"]] {
        client.send(request);
        // There are four a second, and the socket may have a few from before.
        for _ in 0..12 {
            assert!(systemd.next().is_some(), "the watchdog starves in {}", request[0]);
        }
        client.read();
    }
    // Opening a FIFO that nobody reads never ends.
    let log = server.dir().join("log");
    fs::remove_file(&log).unwrap();
    assert!(Command::new("mkfifo").arg(&log).status().unwrap().success());
    client.send("DEBUG LOG hang");
    wait_until("the watchdog starves", || systemd.next().is_none());
}

/// A server that gets `socket` as systemd would pass it. Dropping it kills the server.
struct Activated(Child);

impl Activated {
    fn start(socket: &TcpListener, dir: &TempDir) -> Self {
        let port = socket.local_addr().unwrap().port();
        let script = format!(
            "exec 3<&0 </dev/null env LISTEN_FDS=1 LISTEN_PID=$$ \"$0\" --port {port} --workers 2 \
             --bind 127.0.0.1 --save 3600 1 --enable-debug-command yes --logfile log"
        );
        let mut command = Command::new("sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_ostraca")]).current_dir(dir);
        Self(command.stdin(OwnedFd::from(socket.try_clone().unwrap())).spawn().unwrap())
    }
}

impl Drop for Activated {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn clients_of_an_activated_socket_wait_through_the_final_save_and_the_load() {
    let (socket, dir) = (TcpListener::bind("127.0.0.1:0").unwrap(), TempDir::new().unwrap());
    let connect = || Client::connect(socket.local_addr().unwrap()).unwrap();
    let log = || fs::read_to_string(dir.path().join("log")).unwrap();
    let mut first = Activated::start(&socket, &dir);
    let mut client = connect();
    client.ok("DEBUG POPULATE 300000");
    client.send("SHUTDOWN");
    wait_until("it saves", || log().contains("final snapshot"));
    let mut waiting = connect();
    waiting.send("DBSIZE");
    assert!(first.0.wait().unwrap().success());
    let _second = Activated::start(&socket, &dir);
    waiting.check_next("300000");
    let log = log();
    assert!(log.rfind("Loaded") < log.rfind("Ready to accept connections"), "{log}");
}

/// Ends a daemon, which is no child of the test.
struct Daemon(u16);

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = Client::connect(("127.0.0.1", self.0))
            .and_then(|mut it| it.try_call("SHUTDOWN NOSAVE"));
    }
}

#[test]
fn a_daemon_detaches_once_it_has_its_port() {
    let (dir, port) = (TempDir::new().unwrap(), free_port());
    let flags = format!("--daemonize yes --pidfile pid --bind 127.0.0.1 --port {port}");
    assert!(run(&dir, &flags).status.success());
    let daemon = Daemon(port);
    let pid = Client::connect(("127.0.0.1", port)).unwrap().info_field("process_id");
    let second = run(&dir, &flags);
    assert!(!second.status.success() && String::from_utf8_lossy(&second.stderr).contains("in use"));
    assert_eq!(fs::read_to_string(dir.path().join("pid")).unwrap().trim(), pid);
    drop(daemon);
    wait_until("the pidfile is gone", || !dir.path().join("pid").exists());
}

#[test]
fn check_config_judges_a_file_and_changes_nothing() {
    let dir = TempDir::new().unwrap();
    let packaged = include_str!("../../deploy/ostraca.conf").replace("/var/log/ostraca/", "");
    for (contents, code, said) in [
        (&*packaged, 0, "valid"),
        ("logfile missing/log\n", 1, "the folder missing does not exist"),
        ("unixsocket missing/socket\n", 1, "unixsocket"),
        ("pidfile missing/pid\n", 0, "cannot write pidfile"),
        ("dir /proc\n", 1, "cannot write to dir /proc"),
        ("dir /proc\nsave \"\"\n", 0, "cannot write to dir /proc"),
        ("logfile log\npidfile pid\nappendonly yes\nio-threads 4\n", 0, "io-threads"),
        ("port 1\nmaxmemroy 1gb\n", 1, "maxmemory"),
        ("tls-port 1\n", 1, "tls-cert-file"),
        ("user app on +nothing\n", 1, "nothing"),
        ("rename-command nothing other\n", 1, "file.conf:1"),
    ] {
        fs::write(dir.path().join("file.conf"), contents).unwrap();
        let output = run(&dir, "--check-config file.conf");
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(code) && text.contains(said), "{contents}{text}");
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    }
}

#[test]
fn the_start_is_logged_in_a_few_lines() {
    let mut server = Launch::ostraca().workers(3).flags("--maxmemory 64mb --save 3600 1").start();
    server.client().ok("SET key value");
    assert!(server.terminate().success());
    let before = server.log().len();
    server.restart();
    wait_until("it says so", || server.log()[before..].contains("Ready to accept"));
    let log = &server.log()[before..];
    for part in ["3 workers", "64 MiB", "Loaded", &server.address().to_string()] {
        assert!(log.contains(part), "{part}: {log}");
    }
    assert!(log.lines().count() <= 6, "{log}");
}
