//! JSON's commands, against RedisJSON 8.8 if `REJSON_MODULE` names it, and always against its
//! recorded replies. `UPDATE_RECORDING=1`, with the module, records them anew.

use crate::episode::Episode;
use crate::{COMMANDS_PER_EPISODE, Mismatches, setting};
use ostraca_test_support::workload::{Step, Workload};
use ostraca_test_support::{Dataset, Launch, Reply, Server, at_1_and_4_workers, show};
use std::{env, fs};

const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/differential/json.recorded");
/// Each line of the recording has three hex digits for each reply of one episode.
const RECORDED_EPISODES: u64 = 40;
const DIGITS: usize = 3;

fn reference() -> Option<Server> {
    let module = env::var("REJSON_MODULE").ok()?;
    let redis = Launch::redis().arg("--loadmodule").arg(&module).start();
    assert!(redis.client().call("MODULE LIST").to_string().contains("ReJSON ver 808"));
    Some(redis)
}

#[test]
fn json_agrees_with_the_module_or_else_with_its_recording() {
    let (workload, redis) = (Workload::load("json"), reference());
    if env::var_os("UPDATE_RECORDING").is_some() {
        let redis = redis.as_ref().expect("recording needs REJSON_MODULE");
        let line = |number| {
            run(redis, number, workload.generate(number, COMMANDS_PER_EPISODE))
                .iter()
                .map(fingerprint)
                .collect::<String>()
                + "\n"
        };
        fs::write(RECORDING, (0..RECORDED_EPISODES).map(line).collect::<String>()).unwrap();
    }
    if let Some(redis) = &redis {
        compare_with_module(redis, &workload);
        let ostraca = Launch::ostraca().workers(4).start();
        interchange(redis, &ostraca, &workload);
        interchange(&ostraca, redis, &workload);
    }
    at_1_and_4_workers(|launch| compare_with_recording(&launch.start(), &workload));
    compare_with_recording(&Launch::ostraca().flags("--offload-threshold 0").start(), &workload);
}

fn compare_with_module(redis: &Server, workload: &Workload) {
    let seed = setting("DIFFERENTIAL_SEED", 1);
    let (mut seeds, mut mismatches) = (fastrand::Rng::with_seed(seed), Mismatches::default());
    let mut count = 0;
    for flags in ["--workers 1", "--workers 4 --offload-threshold 0"] {
        let ostraca = Launch::ostraca().flags(flags).start();
        for number in 0..setting("DIFFERENTIAL_EPISODES", 16) {
            let steps = workload.generate(seeds.u64(..), COMMANDS_PER_EPISODE);
            count += steps.len();
            Episode::new([&ostraca, redis], 2 + number % 2, &steps).run(
                seeds.fork(),
                |name, report| {
                    mismatches
                        .add(name, &format!("seed {seed}, episode {number}, {flags}\n{report}"));
                },
            );
        }
    }
    println!("{count} commands were compared");
    assert!(mismatches.0.is_empty(), "mismatches by command: {:?}", mismatches.0);
}

/// Sends documents from one server to the other: by DUMP, by a full sync, and by live writes.
fn interchange(from: &Server, to: &Server, workload: &Workload) {
    let (mut source, mut target) = (from.client(), to.client());
    // A result may have 17 digits, the last of which RedisJSON can misread in a snapshot's text.
    let without_arithmetic = |episode| {
        let mut steps = workload.generate(episode, COMMANDS_PER_EPISODE);
        steps.retain(|step| !step.arguments[0].to_ascii_uppercase().starts_with(b"JSON.NUM"));
        steps
    };
    source.ok("REPLICAOF NO ONE");
    source.ok("CONFIG SET repl-diskless-sync-delay 0");
    target.ok("FLUSHALL");
    for episode in 0..20 {
        run(from, episode, without_arithmetic(episode));
        for key in source.call("KEYS *j*").items() {
            source.call(["COPY", &key.text(), &format!("{key}:{episode}"), "DB", "1"]);
            let payload = source.call([b"DUMP", key.bytes()]);
            target.ok([&b"RESTORE"[..], b"key", b"0", payload.bytes(), b"REPLACE"]);
            assert_eq!(target.call("JSON.GET key"), source.call([b"JSON.GET", key.bytes()]));
        }
    }
    let large = format!("[{}0]", r#"{"name":"é\n","at":[1.5,-2,0.1]},"#.repeat(50_000));
    source.ok(["JSON.SET", "large", "$", &large]);
    for precision in ["FP16", "FP32"] {
        source.ok(["JSON.SET", precision, "$", "[0.1,-7.3,1000]", "FPHA", precision]);
    }
    target.ok(format!("REPLICAOF 127.0.0.1 {}", from.port()));
    target.wait_for_info("master_link_status", "up");
    for episode in 0..20 {
        source.ok("SET text x");
        assert_eq!(source.call("WAIT 1 60000").integer(), 1);
        let [original, copy] = [&mut source, &mut target].map(Dataset::read);
        assert_eq!(original.differences(&copy), [""; 0], "before episode {episode}");
        run(from, episode, without_arithmetic(episode));
    }
    assert_eq!(source.info_number("sync_full"), 1);
}

fn compare_with_recording(ostraca: &Server, workload: &Workload) {
    let recording = fs::read_to_string(RECORDING).unwrap();
    assert_eq!(recording.lines().count() as u64, RECORDED_EPISODES);
    for (number, line) in (0..).zip(recording.lines()) {
        let exchanges = run(ostraca, number, workload.generate(number, COMMANDS_PER_EPISODE));
        assert_eq!(
            exchanges.len() * DIGITS,
            line.len(),
            "the workload has changed: record it anew"
        );
        for (index, exchange @ (step, reply)) in exchanges.iter().enumerate() {
            assert!(
                fingerprint(exchange) == line[index * DIGITS..][..DIGITS],
                "in episode {number}, RedisJSON does not answer {:.400} with {:.400}",
                show(step),
                format!("{reply:?}")
            );
        }
    }
}

fn run(server: &Server, episode: u64, steps: Vec<Step>) -> Vec<(Step, Reply)> {
    let mut client =
        if episode.is_multiple_of(2) { server.client() } else { server.resp3_client() };
    client.ok("FLUSHDB");
    let replies: Vec<_> = steps.chunks(32).flat_map(|it| client.pipeline(it.to_vec())).collect();
    steps.into_iter().zip(replies).collect()
}

/// A few bits of the FNV-1a hash of what must be equal in a reply.
fn fingerprint((step, reply): &(Step, Reply)) -> String {
    let text = format!("{:?}", step.comparison.essence(reply));
    let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    format!("{:0DIGITS$x}", text.bytes().fold(0x811c_9dc5, mix) >> (32 - 4 * DIGITS))
}
