//! A server whose every string is on a disk that fails some reads, and is then killed. Which reads
//! fail is the disk's choice, so there is no oracle: each client keeps a model of its own keys.
//!
//! Invariant: a reply is right or an error, a write that could not read changes nothing, and the AOF
//! ends with the model's data, whatever snapshots and rewrites have failed.

use super::device;
use super::eviction::{run_until, start};
use super::machine::Socket;
use super::memory_disk::MemoryDisk;
use super::scheduler::{self, Scheduler};
use crate::host::Server;
use fastrand::Rng;
use ostraca_test_support::Reply;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

const USUAL_SEEDS: Range<u64> = 0..8;
const CLIENTS: usize = 3;
const KEYS_PER_CLIENT: usize = 24;
const REQUESTS: usize = 60;

type Model = BTreeMap<String, String>;

fn call(socket: &mut Socket, request: &str) -> Reply {
    socket.send(format!("{request}\r\n").as_bytes());
    let mut replies = Vec::new();
    let reply = scheduler::wait_for(Duration::from_secs(10), || {
        socket.receive(&mut replies);
        replies.pop()
    });
    reply.unwrap_or_else(|| panic!("{request} has no reply"))
}

fn is_unreadable(reply: &Reply) -> bool {
    reply.is_error() && reply.to_string().contains(ostraca_keyspace::UNREADABLE)
}

#[track_caller]
fn check_value(reply: &Reply, expected: Option<&String>) {
    let is_right =
        || expected.map_or(reply.is_null(), |it| !reply.is_error() && reply.text() == *it);
    assert!(is_unreadable(reply) && expected.is_some() || is_right(), "{reply} for {expected:?}");
}

fn use_keys(socket: &mut Socket, client: usize, model: &mut Model) {
    let mut random = scheduler::random();
    for number in 0..REQUESTS {
        let [key, other] =
            [(); 2].map(|()| format!("k{client}.{}", random.usize(..KEYS_PER_CLIENT)));
        let value = format!("v{number}").repeat(random.usize(1..6));
        match random.u8(..12) {
            0..3 => check_value(&call(socket, &format!("GET {key}")), model.get(&key)),
            3 => {
                let reply = call(socket, &format!("MGET {key} {other}"));
                check_value(&reply.items()[0], model.get(&key));
                check_value(&reply.items()[1], model.get(&other));
            }
            4..8 => {
                let name = random.choice(["SET", "GETSET"]).unwrap();
                let reply = call(socket, &format!("{name} {key} {value}"));
                let old = if is_unreadable(&reply) {
                    model.get(&key).cloned()
                } else {
                    model.insert(key, value)
                };
                if name == "GETSET" {
                    check_value(&reply, old.as_ref());
                }
            }
            8 | 9 => {
                let reply = call(socket, &format!("APPEND {key} +"));
                if !is_unreadable(&reply) {
                    let value = model.entry(key).or_default();
                    value.push('+');
                    assert_eq!(reply.integer(), value.len() as i64);
                }
            }
            10 if key != other => {
                let is_copied = call(socket, &format!("COPY {key} {other} REPLACE")).integer() == 1;
                assert_eq!(is_copied, model.contains_key(&key));
                model.extend(model.get(&key).cloned().map(|value| (other, value)));
            }
            _ => _ = call(socket, random.choice(["BGSAVE", "BGREWRITEAOF"]).unwrap()),
        }
    }
}

/// Runs `work` as each client at once, on its model.
fn as_clients(
    (scheduler, server): &mut (Scheduler, Arc<Server>),
    models: &mut Vec<Model>,
    work: fn(&mut Socket, usize, &mut Model),
) {
    let done = Rc::new(RefCell::new(BTreeMap::new()));
    for (client, mut model) in models.drain(..).enumerate() {
        let (server, done) = (Arc::clone(server), Rc::clone(&done));
        scheduler::spawn(move || {
            work(&mut Socket::connect(&server), client, &mut model);
            done.borrow_mut().insert(client, model);
        });
    }
    run_until(scheduler, || done.borrow().len() == CLIENTS);
    models.extend(done.take().into_values());
}

/// Returns how many reads failed, and how many bytes compaction moved.
fn simulate(seed: u64) -> (u64, u64) {
    println!("Seed {seed}");
    fastrand::seed(seed);
    let mut random = Rng::with_seed(seed).fork();
    let (disk, mut models) = (MemoryDisk::default(), vec![Model::new(); CLIENTS]);
    let (mut failed, mut compacted) = (0, 0);
    for _ in 0..3 {
        let workers = random.choice([1, 3, 4, 4, 4, 64]).unwrap();
        let flags =
            format!("--workers {workers} --appendonly yes --appendfsync always --save 3600 1");
        let flags = flags + &device::packing_flags(&["disk", "both"], &mut random);
        let mut life = start(&flags, &disk, &mut random);
        as_clients(&mut life, &mut models, |socket, _, model| {
            for (key, value) in model {
                assert_eq!(call(socket, &format!("GET {key}")).text(), *value, "after a restart");
            }
        });
        device::spoil_reads(random.choice([5, 40]).unwrap());
        as_clients(&mut life, &mut models, use_keys);
        let figures = life.1.engine.shared.packing.tier.get().unwrap().figures();
        failed += figures.read_errors;
        compacted += figures.compacted_bytes;
    }
    device::spoil_reads(0);
    (failed, compacted)
}

#[test]
fn a_bad_read_gives_no_wrong_bytes_and_loses_no_write() {
    let seeds = super::seeds_or(USUAL_SEEDS);
    let (failed, compacted): (Vec<_>, Vec<_>) = seeds.clone().map(simulate).unzip();
    let (failed, compacted): (u64, u64) = (failed.iter().sum(), compacted.iter().sum());
    println!("{failed} reads failed, and compaction moved {compacted} bytes");
    assert!(failed.min(compacted) > 0 || seeds != USUAL_SEEDS);
}
