//! Compares with one of Redis's modules, which CI cannot install: with the module itself if a
//! variable names its file, and always with its recorded replies. `UPDATE_RECORDING=1`, with the
//! module, records them anew.

use crate::episode::Episode;
use crate::{COMMANDS_PER_EPISODE, Mismatches, setting};
use ostraca_test_support::workload::{Step, Workload};
use ostraca_test_support::{Launch, Reply, Server, at_1_and_4_workers, show};
use std::{env, fs};

/// Each line of a recording has three hex digits for each reply of one episode.
const RECORDED_EPISODES: u64 = 40;
const DIGITS: usize = 3;

pub struct Module {
    /// As MODULE LIST has it.
    pub name: &'static str,
    pub variable: &'static str,
    /// The name of its workload and of its recording.
    pub group: &'static str,
}

impl Module {
    /// Returns Redis with the module, if that is given.
    pub fn compare(&self) -> Option<Server> {
        let (workload, redis) = (Workload::load(self.group), self.reference());
        let path =
            format!("{}/../tests/differential/{}.recorded", env!("CARGO_MANIFEST_DIR"), self.group);
        if env::var_os("UPDATE_RECORDING").is_some()
            && let Some(redis) = &redis
        {
            let line = |number| {
                let exchanges = run(redis, number, workload.generate(number, COMMANDS_PER_EPISODE));
                exchanges.iter().map(fingerprint).collect::<String>() + "\n"
            };
            fs::write(&path, (0..RECORDED_EPISODES).map(line).collect::<String>()).unwrap();
        }
        if let Some(redis) = &redis {
            compare_with_module(redis, &workload);
        }
        let recording = fs::read_to_string(path).unwrap();
        let check = |launch: Launch| compare_with_recording(&launch.start(), &workload, &recording);
        at_1_and_4_workers(check);
        check(Launch::ostraca().flags("--offload-threshold 0"));
        redis
    }

    /// The module's file, if it is given.
    pub fn file(&self) -> Option<String> {
        env::var(self.variable).ok()
    }

    fn reference(&self) -> Option<Server> {
        let redis = Launch::redis().arg("--loadmodule").arg(&self.file()?).start();
        let listed = redis.client().call("MODULE LIST").to_string();
        assert!(listed.contains(&format!("{} ver 808", self.name)), "{listed}");
        Some(redis)
    }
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

fn compare_with_recording(ostraca: &Server, workload: &Workload, recording: &str) {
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
                "in episode {number}, the module does not answer {:.400} with {:.400}",
                show(step),
                format!("{reply:?}")
            );
        }
    }
}

pub fn run(server: &Server, episode: u64, steps: Vec<Step>) -> Vec<(Step, Reply)> {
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
