//! Server processes, each on its own loopback port and in its own temporary directory.
//!
//! Invariant: a `Server` talks only to the process it started, and that process does not outlive
//! it. A port can be taken between choosing and binding it, so nothing connects until the kernel
//! shows that the child owns the listening socket.

use crate::{Client, Reply, wait_until};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, kill_process, prlimit, waitid,
};
use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use tempfile::TempDir;

const LOG: &str = "output.log";

/// Runs `body` once with a launch of 1 worker, and once with one of 4.
pub fn at_1_and_4_workers(body: impl Fn(Launch)) {
    for workers in [1, 4] {
        println!("with {workers} worker(s)");
        body(Launch::ostraca().workers(workers));
    }
}

/// A loopback port that is free now. It lies below the range of outgoing connections, so it is
/// very likely to stay free while a server restarts.
pub fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(12_000..32_000)).take(1000);
    ports.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()).expect("a free port")
}

/// How to start a server.
#[derive(Clone)]
pub struct Launch {
    program: OsString,
    speaks_resp: bool,
    wrapper: Vec<String>,
    config_file: Option<String>,
    flags: Vec<String>,
    files: Vec<(PathBuf, Vec<u8>)>,
}

impl Launch {
    /// The binary under test: `OSTRACA_BINARY`, or else the one that Cargo built for this test.
    pub fn ostraca() -> Launch {
        let binary = env::var_os("OSTRACA_BINARY").or_else(|| env::var_os("CARGO_BIN_EXE_ostraca"));
        Launch::program(binary.expect("run through `cargo test`, or set OSTRACA_BINARY"))
    }

    pub fn redis() -> Launch {
        Launch::program("redis-server")
    }

    pub fn valkey() -> Launch {
        Launch::program("valkey-server")
    }

    pub fn memcached() -> Launch {
        Launch { speaks_resp: false, ..Launch::program("memcached") }
    }

    /// Any program that takes redis-server's flags. It runs with `--save ""` unless told otherwise.
    pub fn program(program: impl Into<OsString>) -> Launch {
        Launch {
            program: program.into(),
            speaks_resp: true,
            wrapper: Vec::new(),
            config_file: None,
            flags: Vec::new(),
            files: Vec::new(),
        }
    }

    /// A program with flags of its own, in which `{port}` stands for its port.
    pub fn command_line(text: &str) -> Launch {
        // The shell's arguments begin with the usual `--port N`.
        let script = format!("exec {}", text.replace("{port}", "$2"));
        Launch { wrapper: vec!["-c".to_owned(), script], ..Launch::program("sh") }
    }

    pub fn workers(self, count: usize) -> Launch {
        self.flags(&format!("--workers {count}"))
    }

    /// Adds flags, split at spaces. Relative paths start at the server's directory.
    pub fn flags(self, flags: &str) -> Launch {
        flags.split_ascii_whitespace().fold(self, Launch::arg)
    }

    /// Adds one argument, which may be empty or hold spaces.
    pub fn arg(mut self, argument: &str) -> Launch {
        self.flags.push(argument.to_owned());
        self
    }

    /// Puts a file in the server's directory before the first start.
    pub fn file(mut self, name: &str, contents: impl Into<Vec<u8>>) -> Launch {
        self.files.push((name.into(), contents.into()));
        self
    }

    /// Starts from a configuration file, `server.conf`, with these contents.
    pub fn config_file(mut self, contents: &str) -> Launch {
        self.config_file = Some("./server.conf".to_owned());
        self.file("server.conf", contents)
    }

    /// Runs under a shell's `ulimit`, such as `-n 64`.
    pub fn ulimit(mut self, limit: &str) -> Launch {
        self.wrapper = vec!["-c".to_owned(), format!("ulimit {limit} && exec \"$0\" \"$@\"")];
        self
    }

    /// Runs under a shell command that becomes the server, such as `env NAME=value`.
    pub fn under(mut self, command: &str) -> Launch {
        self.wrapper = vec!["-c".to_owned(), format!("exec {command} \"$0\" \"$@\"")];
        self
    }

    /// Runs with this C source loaded ahead of the system's libraries.
    pub fn preloading(self, source: &str) -> Launch {
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("preload.c"), source).unwrap();
        let mut compiler = Command::new("cc");
        compiler.args("-shared -fPIC -o preload.so preload.c -ldl".split(' ')).current_dir(&dir);
        assert!(compiler.status().expect("a C compiler").success());
        let library = fs::read(dir.path().join("preload.so")).unwrap();
        self.file("preload.so", library).under("env LD_PRELOAD=./preload.so")
    }

    /// Starts the server and waits until it serves.
    #[track_caller]
    pub fn start(&self) -> Server {
        self.start_as(Launch::clone)
    }

    /// Also opens ostraca's memcached port.
    #[track_caller]
    pub fn start_with_memcached_port(&self) -> Server {
        self.start_as(|launch| launch.clone().flags(&format!("--memcached-port {}", free_port())))
    }

    #[track_caller]
    fn start_as(&self, attempt: impl Fn(&Launch) -> Launch) -> Server {
        for _ in 0..10 {
            let mut server = attempt(self).spawn_fresh();
            if server.comes_up() {
                return server;
            }
            assert!(server.log().contains("in use"), "{:?} did not start", self.program);
        }
        panic!("every port was taken");
    }

    /// Runs a server that must refuse to start, and returns what it printed.
    #[track_caller]
    pub fn refusal(&self) -> String {
        let mut server = self.spawn_fresh();
        assert_eq!(server.wait_for_exit().code(), Some(1));
        server.log()
    }

    fn spawn_fresh(&self) -> Server {
        let dir = TempDir::with_prefix("ostraca-").expect("a temporary directory");
        for (name, contents) in &self.files {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        let port = free_port();
        Server { child: self.spawn(dir.path(), port), launch: self.clone(), port, dir }
    }

    fn spawn(&self, dir: &Path, port: u16) -> Child {
        let mut command =
            Command::new(if self.wrapper.is_empty() { &*self.program } else { "sh".as_ref() });
        if !self.wrapper.is_empty() {
            command.args(&self.wrapper).arg(&self.program);
        }
        command.args(&self.config_file);
        let defaults: &[_] = if self.speaks_resp {
            &[("--bind", "127.0.0.1"), ("--save", "")]
        } else {
            // memcached ignores the user unless it is started by root, and then insists on one.
            &[("--listen", "127.0.0.1"), ("--user", "nobody")]
        };
        for (flag, value) in [("--port", port.to_string().as_str())].iter().chain(defaults) {
            if !self.flags.iter().any(|given| given == flag) {
                command.args([flag, value]);
            }
        }
        let log = File::options().create(true).append(true).open(dir.join(LOG)).unwrap();
        command.args(&self.flags).current_dir(dir).stdin(Stdio::null());
        command.stdout(log.try_clone().unwrap()).stderr(log);
        command.spawn().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", self.program))
    }
}

/// A running server. Dropping it kills the process, and prints its server log if the test is
/// failing.
pub struct Server {
    child: Child,
    launch: Launch,
    port: u16,
    dir: TempDir,
}

impl Server {
    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port).into()
    }

    pub fn memcached_address(&self) -> SocketAddr {
        let mut flags = self.launch().flags.iter().skip_while(|flag| *flag != "--memcached-port");
        let port = flags.nth(1).and_then(|port| port.parse().ok());
        (Ipv4Addr::LOCALHOST, port.expect("a memcached port")).into()
    }

    pub fn launch(&self) -> &Launch {
        &self.launch
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The working directory, which holds the server's files.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.address()).expect("the server accepts a connection")
    }

    #[track_caller]
    pub fn resp3_client(&self) -> Client {
        let mut client = self.client();
        assert_eq!(client.call("HELLO 3").field("proto").integer(), 3);
        client
    }

    /// Standard output and standard error, of every run in this directory.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join(LOG)).unwrap_or_default()).into_owned()
    }

    /// A size from `/proc/PID/status` in bytes: `VmRSS` is resident memory, `VmHWM` its peak.
    pub fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).expect("a running server");
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024
    }

    /// SIGKILL, as in a crash.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// SIGTERM, then waits for the exit.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_for_exit()
    }

    /// SIGSTOP: the server keeps its connections but answers nothing.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        // Its threads may run on for a moment after the signal.
        let until = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), until).expect("a child");
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Makes every write past this offset of a file fail, as on a full disk.
    pub fn limit_file_size(&self, bytes: Option<u64>) {
        let limit = Rlimit { current: bytes, maximum: None };
        prlimit(Some(Pid::from_child(&self.child)), Resource::Fsize, limit)
            .expect("a running server");
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("a running server");
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until("the server exits", || !self.is_running());
        self.child.wait().unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Kills the server if it runs, and starts it again in the same directory on the same port.
    #[track_caller]
    pub fn restart(&mut self) {
        assert!(self.try_restart_as(self.launch.clone()), "the server did not restart");
    }

    /// Like `restart`, without waiting for the server to load or listen.
    pub fn begin_restart(&mut self) {
        self.kill();
        self.child = self.launch.spawn(self.dir(), self.port);
    }

    /// Like `restart`, with other flags or another program. False if it exits without serving.
    #[must_use]
    pub fn try_restart_as(&mut self, launch: Launch) -> bool {
        self.kill();
        self.child = launch.spawn(self.dir(), self.port);
        self.launch = launch;
        self.comes_up()
    }

    fn comes_up(&mut self) -> bool {
        wait_until("the server serves", || {
            !self.is_running() || self.owns_port() && self.answers()
        });
        self.is_running()
    }

    fn answers(&self) -> bool {
        if !self.launch.speaks_resp {
            return true;
        }
        match Client::connect(self.address()).and_then(|mut client| client.try_call("PING")) {
            Ok(Reply::Error(text)) => !text.starts_with("LOADING"),
            reply => reply.is_ok(),
        }
    }

    fn owns_port(&self) -> bool {
        const LISTENING: &str = "0A";
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid())).into_iter().flatten();
        let sockets: Vec<_> = descriptors
            .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
            .filter_map(|link| Some(link.to_str()?.strip_prefix("socket:[")?.replace(']', "")))
            .collect();
        let port = format!(":{:04X}", self.port);
        let table = fs::read_to_string("/proc/net/tcp").expect("Linux's table of sockets");
        table.lines().filter(|line| line.contains(&port)).any(|line| {
            let columns: Vec<_> = line.split_whitespace().collect();
            columns[1].ends_with(&port)
                && columns[3] == LISTENING
                && sockets.iter().any(|inode| inode == columns[9])
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(15)..].join("\n");
            eprintln!(
                "--- end of the log of {:?} {}\n{tail}",
                self.launch.program,
                self.launch.flags.join(" ")
            );
        }
    }
}
