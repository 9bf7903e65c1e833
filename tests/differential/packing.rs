//! The workloads that use strings, on servers whose every string is compressed, or on disk.

use super::{COMMANDS_PER_EPISODE, Episode, Mismatches, setting};
use ostraca_test_support::workload::Workload;
use ostraca_test_support::{Dataset, Launch, Server};
use std::fs::File;
use std::os::unix::fs::FileExt;

const GROUPS: [&str; 7] =
    ["generic", "bitmaps", "hyperloglog", "sort", "transactions", "scripts", "strings"];

/// Returns the two servers, which have the last episode's data.
fn agrees_with_redis(mode: &str, workers: usize, disk_bytes: Option<u64>) -> [Server; 2] {
    let redis = Launch::redis().flags("--locale-collate C").start();
    let ostraca = Launch::ostraca().workers(workers).flags("--locale-collate C --tier-dir .");
    let ostraca = ostraca.flags(&format!("--tier-size 1mb --debug-pack-values {mode}"));
    let ostraca = ostraca.flags(if disk_bytes.is_none() { "--appendonly yes" } else { "" }).start();
    ostraca.limit_file_size(disk_bytes);
    let (seed, mut mismatches) = (setting("DIFFERENTIAL_SEED", 1), Mismatches::default());
    let mut seeds = fastrand::Rng::with_seed(seed);
    for group in GROUPS {
        let workload = Workload::load(group);
        for number in 0..setting("DIFFERENTIAL_EPISODES", 4) {
            let steps = workload.generate(seeds.u64(..), COMMANDS_PER_EPISODE);
            Episode::new([&ostraca, &redis], 2 + number % 2, &steps).run(
                seeds.fork(),
                |command, report| {
                    mismatches
                        .add(command, &format!("seed {seed}, {group}, episode {number}\n{report}"));
                },
            );
        }
    }
    assert!(mismatches.0.is_empty(), "mismatches by command: {:?}", mismatches.0);
    [ostraca, redis]
}

#[track_caller]
fn agree_after_a_kill([mut ostraca, redis]: [Server; 2]) {
    ostraca.kill();
    ostraca.restart();
    ostraca.client().wait_for_info("loading", "0");
    let [ours, theirs] = [ostraca, redis].map(|server| Dataset::read(&mut server.client()));
    assert!(!theirs.is_empty());
    assert_eq!(ours.differences_beyond_clocks(&theirs), [""; 0]);
}

#[test]
fn with_every_string_compressed() {
    let servers = agrees_with_redis("compressed", 4, None);
    assert!(servers[0].client().info_number("compressed_values") > 0);
    agree_after_a_kill(servers);
}

#[test]
fn with_every_string_on_a_disk_that_then_fails() {
    for (mode, workers) in [("disk", 4), ("both", 1)] {
        let servers = agrees_with_redis(mode, workers, None);
        let [mut ours, mut theirs] = servers.each_ref().map(Server::client);
        let file = File::options().write(true).open(servers[0].dir().join("ostraca.tier")).unwrap();
        file.write_all_at(&[b'!'; 1 << 20], 0).unwrap();
        file.sync_all().unwrap();
        let mut errors = 0;
        for key in theirs.scan("SCAN 0 TYPE string", 1) {
            let [ours, theirs] = [&mut ours, &mut theirs].map(|it| it.call([b"GET", key.bytes()]));
            let is_unreadable = ours.to_string().contains("IOERR");
            assert!(is_unreadable || ours == theirs, "{ours} for {theirs}");
            errors += usize::from(is_unreadable);
        }
        assert!(errors > 0);
        agree_after_a_kill(servers);
    }
}

#[test]
fn with_every_string_on_a_disk_that_is_full() {
    let [ostraca, _] = agrees_with_redis("disk", 4, Some(200_000));
    let client = &mut ostraca.client();
    assert!(client.info_number("tier_write_errors") > 0 && client.info_number("tier_reads") > 0);
}
