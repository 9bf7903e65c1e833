//! A byte of settings, and then a command on each line, for a server with keys of each type.
#![no_main]

use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use ostraca::fuzzing::Sandbox;
use ostraca_config::{Config, KeyspaceEvents};
use ostraca_fuzz::server::{self, KEYS, Request, requests, run, text};
use ostraca_fuzz::{grammar, seed};
use ostraca_test_support::Reply;
use ostraca_test_support::workload::Workload;
use std::sync::LazyLock;
use std::thread;

const LARGE_ENCODINGS: usize = 1;
const BUDGET: usize = 2;
const EVENTS: usize = 4;

const WORKLOADS: &str = "bitmaps blocking connection generic geo hashes hyperloglog json lists \
    messaging scripts sets sketches sort sorted_sets streams strings transactions";
/// After one of these words, replies and requests no longer pair up.
const UNPAIRED: [&str; 3] = ["subscribe", "monitor", "reply"];

/// What one of these does may outlast FLUSHALL and the connection.
const LASTING: [&str; 8] =
    ["acl", "client", "eval", "function", "hotkeys", "monitor", "script", "wait"];

static SETUP: LazyLock<Vec<Request>> = LazyLock::new(|| requests(format!("FLUSHALL\n{KEYS}")));
/// By settings. Making a server takes longer than most inputs do.
static SERVERS: LazyLock<[Sandbox; 8]> =
    LazyLock::new(|| std::array::from_fn(|settings| Sandbox::new(config(settings))));

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds: Vec<Vec<Request>> = Vec::new();
    for workload in WORKLOADS.split(' ').map(Workload::load) {
        let steps = |seed| workload.generate(seed, 5).into_iter().map(|step| step.arguments);
        seeds.extend((0..40).map(|seed| steps(seed).collect()));
    }
    seeds.extend(grammar::every_command(&mut Rng::with_seed(0)).chunks(2).map(Vec::from));
    let with_settings = |(lines, settings): (&Vec<_>, u8)| [vec![settings], text(lines)].concat();
    seeds.iter().zip((b'0'..b'8').cycle()).map(with_settings).collect()
}

fn config(settings: usize) -> Config {
    let mut config = server::config();
    if settings & LARGE_ENCODINGS != 0 {
        (config.hash_max_listpack_entries, config.zset_max_listpack_entries) = (2, 2);
        (config.set_max_listpack_entries, config.set_max_intset_entries) = (2, 2);
        (config.list_max_listpack_size, config.stream_node_max_entries) = (2, 2);
    }
    if settings & BUDGET != 0 {
        config.maxmemory = 16 << 20;
    }
    if settings & EVENTS != 0 {
        config.notify_keyspace_events = KeyspaceEvents::all();
    }
    config
}

fn check(settings: u8, lines: &[u8]) {
    let mut requests = requests(lines);
    // It takes no arguments, and seconds.
    requests.retain(|words| !words[0].eq_ignore_ascii_case(b"pfselftest"));
    let lower_case = String::from_utf8_lossy(&text(&requests)).to_ascii_lowercase();
    let mentions = |words: &[&str]| words.iter().any(|word| lower_case.contains(word));
    // Only the budget bounds a filter or a sketch.
    let settings = usize::from(settings % 8)
        | if mentions(&["bf.", "cf.", "cms.", "topk.", "tdigest."]) { BUDGET } else { 0 };
    let is_paired = !mentions(&UNPAIRED);
    if !mentions(&LASTING) {
        return converse(&SERVERS[settings], &requests, is_paired);
    }
    // A Lua state belongs to its thread, and reports its memory to one server.
    thread::scope(|scope| {
        let alone = || {
            converse(&Sandbox::new(config(settings)), &requests, is_paired);
            ostraca_storage::memory::publish();
        };
        let builder = thread::Builder::new().stack_size(ostraca_lua::THREAD_STACK_BYTES);
        builder.spawn_scoped(scope, alone).unwrap().join().unwrap();
    });
}

fn converse(server: &Sandbox, requests: &[Request], is_paired: bool) {
    server.resp(&SETUP);
    let (replies, is_whole) = run(server, requests);
    if is_whole && is_paired {
        let answers = replies.iter().filter(|reply| !matches!(reply, Reply::Push(_)));
        assert_eq!(answers.count(), requests.len(), "{replies:?}");
    }
    server::assert_keys_can_be_restored(server);
}

fuzz_target!(init: seed(seeds), |data: &[u8]| {
    if let [settings, lines @ ..] = data {
        check(*settings, lines);
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut random = Rng::with_seed(seed.into());
    if size == 0 || random.u8(..4) == 0 {
        return fuzzer_mutate(data, size, max_size);
    }
    let mut requests = requests(&data[1..size]);
    grammar::mutate(&mut random, &mut requests);
    let lines = text(&requests);
    let length = lines.len().min(max_size - 1);
    data[1..=length].copy_from_slice(&lines[..length]);
    1 + length
});
