//! Kills and power cuts under load. `CRASH_SEED` and `CRASH_ROUNDS` make longer runs.

use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use ostraca_test_support::{Launch, Server};

use crate::history::History;
use crate::{cut, files, logging, size, write_ballast};

const BALLAST: usize = 3000;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

/// Kills the server while every history advances and `chore`, if any, is asked for over and over.
fn kill_under_load(
    server: &mut Server,
    histories: &mut [History],
    chore: Option<&str>,
    random: &mut Rng,
) {
    thread::scope(|scope| {
        for history in histories {
            let mut client = server.client();
            assert!(history.advance(&mut client));
            scope.spawn(move || while history.advance(&mut client) {});
        }
        if let Some(chore) = chore {
            let mut client = server.client();
            scope.spawn(move || {
                while client.try_call(chore).is_ok() {
                    thread::sleep(Duration::from_millis(2));
                }
            });
        }
        thread::sleep(Duration::from_millis(random.u64(..150)));
        server.kill();
    });
}

#[test]
fn no_acknowledged_write_is_lost_to_a_kill() {
    let mut random = Rng::with_seed(setting("CRASH_SEED", 1));
    let (mut server, mut histories) = (logging(4, "everysec").start(), [0, 1, 2].map(History::new));
    write_ballast(&mut server.client(), BALLAST);
    for _ in 0..setting("CRASH_ROUNDS", 12) {
        let chore =
            random.choice([None, Some("BGREWRITEAOF"), Some("BGSAVE"), Some("SAVE")]).unwrap();
        kill_under_load(&mut server, &mut histories, chore, &mut random);
        for _ in 0..random.u8(..3) {
            server.begin_restart();
            thread::sleep(Duration::from_millis(random.u64(..60)));
        }
        let policy = random.choice(["always", "everysec", "no"]).unwrap();
        assert!(server.try_restart_as(logging(random.usize(1..=5), policy)));
        let mut client = server.client();
        histories.iter_mut().for_each(|history| history.resume(&mut client, history.acknowledged));
        assert_eq!(client.call("KEYS ballast:*").items().len(), BALLAST);
    }
}

#[test]
fn a_snapshot_under_load_is_one_moment_on_every_shard() {
    let mut random = Rng::with_seed(setting("CRASH_SEED", 1));
    let (mut server, mut histories) =
        (Launch::ostraca().workers(4).start(), [0, 1].map(History::new));
    write_ballast(&mut server.client(), BALLAST);
    for _ in 0..setting("CRASH_ROUNDS", 6) {
        histories.iter_mut().for_each(|history| assert!(history.advance(&mut server.client())));
        let saved = histories.each_ref().map(|history| history.acknowledged);
        server.client().ok("SAVE");
        kill_under_load(&mut server, &mut histories, Some("BGSAVE"), &mut random);
        server.restart();
        let mut client = server.client();
        histories
            .iter_mut()
            .zip(saved)
            .for_each(|(history, saved)| history.resume(&mut client, saved));
        assert_eq!(client.call("KEYS ballast:*").items().len(), BALLAST);
    }
}

/// The files' sizes at a moment when everything is synced are where a power cut may take each back.
#[test]
fn a_power_cut_leaves_a_prefix_with_every_synced_write() {
    let mut random = Rng::with_seed(setting("CRASH_SEED", 1));
    // A rewrite would replace the files whose sizes were taken.
    let launch = logging(4, "always").flags("--auto-aof-rewrite-percentage 0");
    let (mut server, mut histories) = (launch.start(), [0, 1].map(History::new));
    for _ in 0..setting("CRASH_ROUNDS", 6) {
        histories.iter_mut().for_each(|history| assert!(history.advance(&mut server.client())));
        let promised = histories.each_ref().map(|history| history.acknowledged);
        let synced: Vec<_> =
            files(&server, "aof").into_iter().map(|path| (size(&path), path)).collect();
        kill_under_load(&mut server, &mut histories, None, &mut random);
        for (synced, path) in synced {
            let written = size(&path);
            cut(&path, random.u64(synced..=written));
            if random.bool() {
                cut(&path, written);
            }
        }
        server.restart();
        let mut client = server.client();
        for (history, promised) in histories.iter_mut().zip(promised) {
            history.resume(&mut client, promised);
        }
    }
}
