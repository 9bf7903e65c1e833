//! The memcached port, beside real memcached and under its own clients.

use std::io::BufRead;
use std::net::SocketAddr;
use std::process::Command;

use fastrand::Rng;
use ostraca_test_support::{Client, Launch, Server, at_1_and_4_workers};
use regex_lite::Regex;

use crate::output_of;
use crate::tls::Certificates;

/// A capital letter between braces is filled in at random.
const TEMPLATES: &[&str] = &[
    "get {K}",
    "get {K} {K} {K}",
    "gets {K} {K}",
    "gat {T} {K} {K}",
    "gats {T} {K}",
    "get",
    "gat x {K}",
    "set {K} {F} {T} {D}",
    "set {K} {F} {T} {D}",
    "add {K} {F} {T} {D}",
    "replace {K} {F} {T} {D}",
    "append {K} 0 0 {D}",
    "prepend {K} 0 0 {D}",
    "cas {K} {F} {T} 1 {C}\r\n7",
    "set {K} 0 0 1 noreply\r\n5",
    "set {K} x 0 1\r\nb",
    "set {K} 0 0 1\r\nbcd",
    "set {K} 0 0",
    "set {K} 0 0 -1",
    "incr {K} {N}",
    "incr {K} 1 noreply",
    "incr {K}",
    "touch {K} {T}",
    "touch {K} x",
    "delete {K}",
    "delete {K} 0",
    "delete {K} 5",
    "delete {K} noreply",
    "verbosity 0",
    "verbosity",
    "nonsense",
    "",
    "GET {K}",
    "set n 0 0 2\r\n50\r\ndecr n 7\r\ndecr n 99\r\ndelete n",
    "mg {K} v f k s",
    "mg {K} q v Oa1",
    "mg {K} c",
    "mg {K} T600 t",
    "mg {K} v v",
    "mg {K} z",
    "ms {K} 1 F{F} T{T}\r\n3",
    "ms {K} 1 M{M} k q\r\n4",
    "ms {K} 1 C{C}\r\n8",
    "md {K} q",
    "md {K} C{C} k",
    "ma {K} v D{F}",
    "ma {K} N0 J5 v",
    "ma {K} MX",
    "ms eg== 1 b\r\n9",
    "mg eg== b v",
    "mg ab b",
    "mg w N60 v s\r\nmg w N60\r\nms w 1 T90\r\n1\r\nmg w R500\r\nmg w R500\r\nmd w I\r\nmg w v\r\nmg w\r\nmd w",
];

fn request(random: &mut Rng) -> String {
    let long_key = "k".repeat(250);
    let blanks: [(&str, &[&str]); 6] = [
        ("{K}", &["a", "b", "c", "d", "e", &long_key]),
        ("{F}", &["0", "1", "4294967295"]),
        ("{T}", &["0", "0", "1000", "-1", "2592000", "2592001", "2100000000"]),
        ("{D}", &["0\r\n", "1\r\n1", "2\r\n41", "4\r\na\r\nb"]),
        ("{N}", &["1", "1000", "x", "-1"]),
        ("{M}", &["S", "E", "R", "A", "P", "Z"]),
    ];
    let mut text = format!("{}\r\n", random.choice(TEMPLATES).unwrap());
    for (blank, choices) in blanks {
        while text.contains(blank) {
            text = text.replacen(blank, random.choice(choices).unwrap(), 1);
        }
    }
    text
}

/// Each server has its own CAS values, so `{C}` is the last that it gave, and replies hide them.
struct Side {
    client: Client,
    last_version: String,
    version: Regex,
}

impl Side {
    fn new(address: SocketAddr) -> Side {
        let version = Regex::new(r"(?m)^(VALUE \S+ \d+ \d+ |HD c)(\d+)").unwrap();
        Side {
            client: Client::connect(address).unwrap(),
            last_version: "999999999".into(),
            version,
        }
    }

    fn exchange(&mut self, request: &str) -> String {
        self.client.write(request.replace("{C}", &self.last_version) + "mn\r\n");
        let mut reply = String::new();
        while !reply.ends_with("MN\r\n") {
            assert_ne!(
                self.client.reader().read_line(&mut reply).unwrap(),
                0,
                "closed at {request}"
            );
        }
        if let Some(found) = self.version.captures_iter(&reply).last() {
            self.last_version = found[2].to_owned();
        }
        self.version.replace_all(&reply, "${1}CAS").into_owned()
    }
}

#[test]
fn agrees_with_memcached() {
    at_1_and_4_workers(|launch| {
        let (ostraca, memcached) =
            (launch.start_with_memcached_port(), Launch::memcached().start());
        let [mut ours, mut theirs] =
            [ostraca.memcached_address(), memcached.address()].map(Side::new);
        let (random, mut history) = (&mut Rng::with_seed(1), Vec::new());
        for _ in 0..4000 {
            history.push(request(random));
            let (request, recent) =
                (history.last().unwrap(), &history[history.len().saturating_sub(6)..]);
            assert_eq!(ours.exchange(request), theirs.exchange(request), "after {recent:?}");
        }
    });
}

#[test]
fn memccapable_passes_all_its_tests() {
    let server = start();
    let port = server.memcached_address().port().to_string();
    let arguments = ["-t", "20", "-h", "127.0.0.1", "-p", &port];
    let report = output_of(Command::new("memccapable").args(arguments), b"");
    assert_eq!(report.matches("[pass]").count(), 54, "{report}");
}

fn start() -> Server {
    Launch::ostraca().workers(4).start_with_memcached_port()
}

#[test]
fn pymemcache_works() {
    let server = start();
    let mut python = Command::new("python3");
    python.args(["-", &server.memcached_address().port().to_string()]);
    assert_eq!(output_of(&mut python, include_bytes!("pymemcache_client.py")), "ok\n");
}

/// Runs a file of `programs/` with the memcached port, and then with these arguments.
#[track_caller]
fn run(interpreter: &str, program: &str, server: &Server, arguments: &[&str]) {
    let path = format!("{}/../tests/outside/programs/{program}", env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(interpreter);
    command.args([path, server.memcached_address().port().to_string()]).args(arguments);
    assert_eq!(output_of(&mut command, b""), "ok\n");
}

#[test]
fn php_sessions_lose_no_write() {
    let server = start();
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| run("php", "sessions.php", &server, &["memcached"]));
        }
    });
    server.client().check("GET memc.sess.key.visitor", "visits|i:6;");
}

#[test]
fn symfony_cache_hits() {
    run("php", "symfony_cache.php", &start(), &[]);
}

#[test]
fn dalli_and_memjs_work_with_and_without_sasl() {
    let server = start();
    let mut redis = server.client();
    for credentials in [&[][..], &["default", "secret"]] {
        run("ruby", "dalli_client.rb", &server, credentials);
        run("node", "memjs_client.js", &server, credentials);
        redis.ok("CONFIG SET requirepass secret");
    }
}

#[test]
fn pylibmc_works_in_binary_mode() {
    run("python3", "pylibmc_client.py", &start(), &[]);
}

#[test]
fn meta_memcache_works() {
    run("python3", "meta_memcache_client.py", &start(), &[]);
}

#[test]
fn the_port_can_speak_tls() {
    let certificates = Certificates::new();
    let launch = Launch::ostraca().flags(&certificates.flags(0)).flags("--memcached-tls yes");
    let server = launch.start_with_memcached_port();
    let client = Client::over(certificates.stream(server.memcached_address().port()));
    let mut side = Side { client, ..Side::new(server.address()) };
    assert_eq!(side.exchange("set key 0 0 1\r\nx\r\n"), "STORED\r\nMN\r\n");
    let mut plain = Client::connect(server.memcached_address()).unwrap();
    plain.write("delete key\r\n");
    plain.read_until_closed();
    server.client().check("GET key", "x");
}
