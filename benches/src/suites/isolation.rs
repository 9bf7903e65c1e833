//! What a bystander waits while another client repeats a slow command on large values. Each server
//! has the AOF on, a replica, and a subscriber to all its keyspace events.
//!
//! Invariant: every reply to a slow command starts with the same line on every server, and that
//! line is not an empty result, so no server can look fast by skipping work.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use ostraca_test_support::{Client, PATIENCE, Server, encode};

use super::SET;
use super::replication::attach;
use crate::Options;
use crate::contenders::{Contender, Peer};
use crate::load::{Load, Protocol, Replies};
use crate::report::{Metric, Report};

const METRICS: [Metric; 3] = [
    Metric::Cost("Bystander's time in waits over 12 ms, %"),
    Metric::Cost("Bystander's p99.9, ms"),
    Metric::Cost("Slow command, ms"),
];

const KEYS: u32 = 3_000_000;
const MEMBERS: u32 = 1_500_000;
const MEMBERS_PER_COMMAND: u32 = 100;
const HYPERLOGLOGS: u32 = 10_000;
/// Each bitmap has this many pieces of 64,000 bytes.
const BITMAP_PIECES: u32 = 1000;

/// Longer than the scheduler alone makes a thread wait for a core.
pub const LONG_WAIT: Duration = Duration::from_millis(12);
pub const BYSTANDER_PAUSE: Duration = Duration::from_micros(200);
/// A single connection might never share a worker with the slow client.
pub const BYSTANDER_CONNECTIONS: usize = 4;
const INFO_PAUSE: Duration = Duration::from_millis(50);
/// A message here ends the subscriber.
const LAST_CHANNEL: &str = "end";

const SCRIPT: &str = "local sum = 0 \
    for _, item in ipairs(redis.call('LRANGE', KEYS[1], 0, -1)) do sum = sum + #item end \
    redis.call('SET', KEYS[2], sum) return sum";

#[derive(Clone, Copy, PartialEq)]
enum Slow {
    Plain(&'static str),
    /// Runs once a turn, on a fresh copy of the sorted set.
    Removal(&'static str),
    Pfmerge,
    Restore,
    Script,
}

/// The tags `{a}` and `{b}` lie on different shards. Every write goes to `{b}out`.
const ROWS: &[(&str, Slow)] = &[
    ("SMEMBERS", Slow::Plain("SMEMBERS {a}set")),
    ("HGETALL", Slow::Plain("HGETALL {a}hash")),
    ("LRANGE", Slow::Plain("LRANGE {a}list 0 -1")),
    ("ZRANGE", Slow::Plain("ZRANGE {a}zset 0 -1")),
    ("XRANGE", Slow::Plain("XRANGE {a}stream - +")),
    ("KEYS", Slow::Plain("KEYS key:*")),
    ("SINTER", Slow::Plain("SINTER {a}set {b}set")),
    ("SUNIONSTORE", Slow::Plain("SUNIONSTORE {b}out {a}set {b}set")),
    ("ZUNIONSTORE", Slow::Plain("ZUNIONSTORE {b}out 2 {a}zset {b}geo")),
    ("SORT STORE", Slow::Plain("SORT {a}list STORE {b}out")),
    ("BITOP", Slow::Plain("BITOP XOR {b}out {a}bitmap {b}bitmap")),
    ("PFMERGE", Slow::Pfmerge),
    ("GEOSEARCHSTORE", Slow::Plain("GEOSEARCHSTORE {b}out {b}geo FROMLONLAT 5 5 BYRADIUS 1000 km")),
    ("COPY", Slow::Plain("COPY {a}hash {b}out REPLACE")),
    ("RESTORE", Slow::Restore),
    ("ZREMRANGEBYRANK", Slow::Removal("ZREMRANGEBYRANK {b}out 1 -2")),
    ("Script on declared keys", Slow::Script),
];

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let servers = Contender::start_all(options, &[2], &[Peer::Redis])?;
    eprintln!("isolation: filling");
    thread::scope(|scope| {
        let fills: Vec<_> =
            servers.iter().map(|server| scope.spawn(move || fill(server, options))).collect();
        fills.into_iter().try_for_each(|fill| fill.join().expect("the server was filled"))
    })?;
    let _replicas = servers.iter().map(follow).collect::<Result<Vec<_>>>()?;
    for &(name, slow) in ROWS.iter().filter(|row| options.wants(row.0)) {
        let requests = servers.iter().map(|server| prepare(server, slow, options));
        let requests = requests.collect::<Result<Vec<_>>>()?;
        let mut first_line = None;
        report.measure(name, METRICS, &servers, options.rounds, |server| {
            let index = servers.iter().position(|other| std::ptr::eq(other, server));
            let request = &requests[index.expect("it is one of the servers")];
            let mut client = server.client()?;
            let mut length = options.turn;
            if let Slow::Removal(_) = slow {
                client.check("COPY {a}zset {b}out", "1");
                length = Duration::ZERO;
            }
            let syncs = client.info_number("sync_full");
            let figures = turn(server, request, length, options.sized(KEYS), &mut first_line)
                .with_context(|| format!("{name} on {}", server.name))?;
            remove_result(&mut client);
            ensure!(client.info_number("sync_full") == syncs, "the replica lost its link");
            Ok(figures)
        })?;
    }
    Ok(())
}

fn fill(server: &Contender, options: &Options) -> Result<()> {
    let mut client = server.client()?;
    // One server's rewrite would run on into the next one's turn.
    client.ok("CONFIG SET auto-aof-rewrite-percentage 0");
    client.ok("CONFIG SET appendfsync everysec appendonly yes");
    client.wait_for_info("aof_rewrite_in_progress", "0");

    let commands = options.sized(MEMBERS / MEMBERS_PER_COMMAND);
    for (command, member, first) in [
        ("SADD {a}set", "m:%%%%%%XY", 0),
        // The two sets have half of their members in common.
        ("SADD {b}set", "m:%%%%%%XY", commands / 2),
        ("HSET {a}hash", "m:%%%%%%XY XY%%%%%%", 0),
        ("ZADD {a}zset", "XY%%%%%% m:%%%%%%XY", 0),
        ("RPUSH {a}list", "XY%%%%%%", 0),
        ("GEOADD {b}geo", "X.%%%%%% Y.%%%%%% m:%%%%%%XY", 0),
        ("PFADD hll", "m:%%%%%%XY", 0),
    ] {
        let template = with_members(command, member);
        Load::fill(&template, first..first + commands).shape(1, 64).complete(server)?;
    }
    let hyperloglogs = "PFMERGE hll:###### hll ; PFADD hll:%%%%%% %%%%%%";
    let bitmaps = "APPEND {a}bitmap @64000 ; APPEND {b}bitmap @64000";
    for load in [
        Load::fill(SET, 0..options.sized(KEYS)),
        Load::fill("XADD {a}stream * field ########", 0..options.sized(MEMBERS)),
        Load::fill(hyperloglogs, 0..options.sized(HYPERLOGLOGS)),
        Load::fill(bitmaps, 0..options.sized(BITMAP_PIECES)).shape(1, 8),
    ] {
        load.complete(server)?;
    }
    Ok(())
}

/// Gives a server its replica, and turns its keyspace events on.
fn follow(server: &Contender) -> Result<Server> {
    let mut client = server.client()?;
    // A replica repeats each slow write, and may fall far behind meanwhile.
    client.ok(["CONFIG", "SET", "client-output-buffer-limit", "replica 0 0 0"]);
    client.ok("CONFIG SET repl-timeout 3600 notify-keyspace-events KA");
    Ok(attach(server)?.0)
}

/// A template that adds a hundred members. `X` and `Y` become the two digits that tell them apart.
fn with_members(command: &str, member: &str) -> String {
    let numbered = |index: u32| {
        member.replace('X', &(index / 10).to_string()).replace('Y', &(index % 10).to_string())
    };
    let members: Vec<_> = (0..MEMBERS_PER_COMMAND).map(numbered).collect();
    format!("{command} {}", members.join(" ")).replacen("%%%%%%", "######", 1)
}

/// Returns the slow command as `server` is to receive it.
fn prepare(server: &Contender, slow: Slow, options: &Options) -> Result<Vec<u8>> {
    let mut client = server.client()?;
    Ok(match slow {
        Slow::Plain(command) | Slow::Removal(command) => encode(command),
        Slow::Pfmerge => {
            let sources = (0..options.sized(HYPERLOGLOGS)).map(|index| format!(" hll:{index:06}"));
            encode(format!("PFMERGE {{b}}out{}", sources.collect::<String>()))
        }
        Slow::Restore => {
            let payload = client.call("DUMP {a}hash");
            encode([b"RESTORE", &b"{b}out"[..], b"0", payload.bytes(), b"REPLACE"])
        }
        Slow::Script => {
            // A server learns that a script is slow from its first run, which is not measured.
            let command = ["EVAL", SCRIPT, "2", "{a}list", "{b}out"];
            let reply = client.call(command);
            ensure!(!reply.is_error(), "{} answered the script with {reply}", server.name);
            remove_result(&mut client);
            encode(command)
        }
    })
}

/// Waits for the replica, and for the memory to be freed. Either would take a core from the next turn.
fn remove_result(client: &mut Client) {
    client.call("DEL {b}out").integer();
    while client.call("WAIT 1 1000").integer() == 0 {}
    client.wait_for_info("lazyfree_pending_objects", "0");
}

/// Repeats `request` for `length`, and at least once, beside the bystander and the INFO poller.
fn turn(
    server: &Contender,
    request: &[u8],
    length: Duration,
    keys: u32,
    first_line: &mut Option<String>,
) -> Result<[f64; 3]> {
    let socket = TcpStream::connect(server.address)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let mut socket = BufReader::with_capacity(1 << 18, socket);
    let (mut poller, mut subscriber) = (server.client()?, server.client()?);
    subscriber.call("PSUBSCRIBE *");
    let clients = (0..BYSTANDER_CONNECTIONS).map(|_| server.client());
    let mut clients = clients.collect::<Result<Vec<_>>>()?;
    for client in &mut clients {
        client.check("PING", "PONG");
    }
    thread::scope(|scope| {
        let (polling, polling_ended) = mpsc::channel::<()>();
        let (under_way, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while polling_ended.recv_timeout(INFO_PAUSE) == Err(RecvTimeoutError::Timeout) {
                assert!(!poller.call("INFO").is_error());
            }
        });
        scope.spawn(
            move || while subscriber.read().items()[2].bytes() != LAST_CHANNEL.as_bytes() {},
        );
        let bystander = scope.spawn(move || {
            let figures = stand_by(&mut clients, keys, &ended);
            clients[0].check(["PUBLISH", LAST_CHANNEL, ""], "1");
            figures
        });
        let (start, mut repetitions) = (Instant::now(), 0);
        while repetitions == 0 || start.elapsed() < length {
            let line = call(&mut socket, request)?;
            ensure!(line != "*0" && line != ":0", "the result is empty");
            let expected = first_line.get_or_insert_with(|| line.clone());
            ensure!(line == *expected, "one reply starts with {expected}, and another with {line}");
            repetitions += 1;
        }
        let own_time = start.elapsed() / repetitions;
        drop((polling, under_way));
        let [share, p999] = bystander.join().expect("the bystander was served")?;
        Ok([share, p999, own_time.as_secs_f64() * 1e3])
    })
}

/// Reads the whole reply, and keeps only its first line.
fn call(socket: &mut BufReader<TcpStream>, request: &[u8]) -> Result<String> {
    socket.get_mut().write_all(request)?;
    let (mut replies, mut line) = (Replies::default(), String::new());
    replies.expect(1);
    socket.read_line(&mut line)?;
    replies.take(line.as_bytes(), Protocol::Resp)?;
    while !replies.are_complete() {
        let bytes = socket.fill_buf()?;
        let length = bytes.len();
        ensure!(length > 0, "the server closed the connection");
        replies.take(bytes, Protocol::Resp)?;
        socket.consume(length);
    }
    Ok(line.trim_end().to_owned())
}

/// Returns the percentage of its time in long waits, and the 99.9th percentile in milliseconds.
fn stand_by(clients: &mut [Client], keys: u32, ended: &Receiver<()>) -> Result<[f64; 2]> {
    let mut waits = Histogram::<u64>::new_with_max(PATIENCE.as_nanos() as u64, 3)?;
    let (start, mut in_long_waits, value) = (Instant::now(), Duration::ZERO, "x".repeat(32));
    for count in 0.. {
        let key = format!("key:{:010}", fastrand::u32(..keys));
        let (client, sent_at) = (&mut clients[count % clients.len()], Instant::now());
        if count % 10 == 9 {
            client.ok(["SET", &key, &value]);
        } else {
            client.check(["GET", &key], &value);
        }
        let wait = sent_at.elapsed();
        waits.saturating_record(wait.as_nanos() as u64);
        if wait > LONG_WAIT {
            in_long_waits += wait;
        }
        if ended.recv_timeout(BYSTANDER_PAUSE) != Err(RecvTimeoutError::Timeout) {
            break;
        }
    }
    let share = in_long_waits.div_duration_f64(start.elapsed());
    Ok([share * 100.0, waits.value_at_quantile(0.999) as f64 / 1e6])
}

#[test]
fn the_two_tags_lie_on_two_shards() {
    use ostraca_test_support::shard_of;

    assert_ne!(shard_of("{a}", 2), shard_of("{b}", 2));
}
