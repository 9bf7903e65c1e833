//! The memcached port, beside real memcached and under its own clients.

use std::io::BufRead;
use std::net::SocketAddr;
use std::process::Command;

use fastrand::Rng;
use ostraca_test_support::{Client, Launch, Server, at_1_and_4_workers};
use regex_lite::Regex;

use crate::output_of;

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
fn memccapable_passes_all_that_it_passes_on_memcached() {
    let passed = |address: SocketAddr| -> Vec<String> {
        let arguments = ["-a", "-t", "20", "-h", "127.0.0.1", "-p", &address.port().to_string()];
        let output = Command::new("memccapable").args(arguments).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        report.lines().filter(|line| line.ends_with("[pass]")).map(String::from).collect()
    };
    let (ostraca, memcached) = (start(), Launch::memcached().start());
    let (ours, theirs) = (passed(ostraca.memcached_address()), passed(memcached.address()));
    assert!(theirs.len() > 20, "{theirs:?}");
    assert_eq!(theirs.iter().filter(|test| !ours.contains(test)).collect::<Vec<_>>(), [""; 0]);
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
