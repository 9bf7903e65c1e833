//! Which values are compressed, and what becomes of the dictionaries.

use super::{MIB, fill, film, films, noise, quake, read_back, wait_for_least};
use ostraca_test_support::{Client, Launch, wait_until};

const KEYS: usize = 6000;

fn compressing() -> Launch {
    Launch::ostraca().workers(4).flags("--value-compression yes --enable-debug-command local")
}

fn ratio(client: &mut Client) -> f64 {
    client.info_number("compressed_plain_bytes") as f64
        / client.info_number("compressed_bytes") as f64
}

#[test]
fn cold_values_of_each_family_shrink_and_random_ones_are_given_up() {
    for (workers, policy) in [(1, "noeviction"), (64, "allkeys-lfu")] {
        let launch = Launch::ostraca().workers(workers).flags("--enable-debug-command local");
        let server = launch.flags(&format!("--maxmemory-policy {policy}")).start();
        let client = &mut server.client();
        fill(client, "app:film", 0..KEYS, film);
        fill(client, "token", 0..KEYS, |number| noise(number, 500));
        client.ok("SELECT 3");
        fill(client, "app:quake", 0..KEYS, quake);
        let long = (0..3000).flat_map(film).collect::<Vec<_>>();
        client.ok([b"SET".as_slice(), b"app:film:0", &long]);
        let digest = client.call("DEBUG DIGEST").text();

        client.ok("CONFIG SET value-compression yes");
        wait_for_least(client, "compressed_values", 2 * KEYS as u64 + 1);
        assert!(ratio(client) > 3.5, "{}", ratio(client));
        client.wait_for_info("compression_hopeless_families", "1");
        let dictionaries = client.info_number("compression_dictionaries");
        assert!((2..=4).contains(&dictionaries));

        client.ok("CONFIG SET value-compression no");
        assert_eq!(client.info_number("compressed_values"), 2 * KEYS as u64 + 1);
        client.check("DEBUG DIGEST", &digest);
        assert_eq!(read_back(client, "app:quake", 0..KEYS, quake), (0, 0));
        assert!(client.call("GET app:film:0").bytes() == long);
        client.ok("FLUSHDB");
        wait_until("one is freed", || {
            client.info_number("compression_dictionaries") < dictionaries
        });
    }
}

#[test]
fn a_hot_value_is_plain_and_a_dictionary_ends_with_its_last_value() {
    let server = compressing().start();
    let client = &mut server.client();
    fill(client, "film", 0..KEYS, film);
    let plain = client.call("MEMORY USAGE film:0").integer();
    wait_until("all but the hot and the edited value are compressed", || {
        client.pipeline(["GET film:0", "SETRANGE film:1 0 {"]);
        client.info_number("compressed_values") == KEYS as u64 - 2
    });
    client.check("MEMORY USAGE film:0", &plain.to_string());
    assert!(client.call("MEMORY USAGE film:2").integer() < plain / 2);
    wait_until("a value that is read often comes back", || {
        client.call("GET film:2");
        client.info_number("compression_promotions") > 0
    });
    assert_eq!(read_back(client, "film", 0..KEYS, film), (0, 0));

    client.pipeline((0..KEYS).map(|number| format!("DEL film:{number}")));
    client.wait_for_info("compression_dictionaries", "0");
    assert_eq!(client.info_number("compression_dictionary_bytes"), 0);
}

#[test]
fn compressing_comes_before_evicting_or_refusing() {
    const MANY: usize = 42_000;
    for (workers, policy) in [(1, "noeviction"), (4, "allkeys-lru")] {
        let flags = format!("--maxmemory 14mb --maxmemory-policy {policy}");
        let server = compressing().workers(workers).flags(&flags).start();
        let client = &mut server.client();
        fill(client, "film", 0..MANY, film);
        let written: usize = (0..MANY).map(|number| film(number).len()).sum();
        assert!(written as u64 > 14 * MIB);
        assert!(client.info_number("used_memory_peak") < 18 * MIB);
        assert_eq!(read_back(client, "film", 0..MANY, film), (0, 0));
        assert_eq!(client.info_number("evicted_keys"), 0);
        client.ok("FLUSHALL");
        client.wait_for_info("compression_dictionaries", "0");
    }
}

#[test]
fn a_family_whose_values_change_gets_a_new_dictionary() {
    let server = compressing().start();
    let client = &mut server.client();
    fill(client, "row", 0..KEYS, film);
    wait_for_least(client, "compressed_values", KEYS as u64);
    client.pipeline((1..KEYS).map(|number| format!("DEL row:{number}")));
    fill(client, "row", 1..6 * KEYS, quake);
    wait_for_least(client, "compressed_values", 6 * KEYS as u64);
    assert_eq!(client.info_number("compression_trainings"), 2);
    assert!(ratio(client) > 3.0, "{}", ratio(client));
    assert_eq!(read_back(client, "row", 0..1, film), (0, 0));
}

#[test]
fn a_load_and_a_full_sync_compress_as_they_go() {
    const MANY: usize = 10_000;
    for is_aof in [false, true] {
        let launch =
            Launch::ostraca().workers(4).flags(if is_aof { "--appendonly yes" } else { "" });
        let mut server = launch.clone().flags("--auto-aof-rewrite-percentage 0").start();
        let client = &mut server.client();
        fill(client, "film", 0..MANY, films);
        let plain = client.info_number("used_memory");
        let replica =
            compressing().flags(&format!("--replicaof 127.0.0.1 {}", server.port())).start();
        replica.client().wait_for_info("master_link_status", "up");
        if !is_aof {
            client.ok("SAVE");
        }
        server.kill();
        assert!(server.try_restart_as(launch.flags("--value-compression yes")));
        for server in [&server, &replica] {
            let client = &mut server.client();
            client.wait_for("DBSIZE", &MANY.to_string());
            let peak = client.info_number("used_memory_peak");
            assert!(peak < plain * 2 / 3, "{peak} of {plain}");
            assert_eq!(read_back(client, "film", 0..MANY, films), (0, 0));
        }
    }
}
