//! MEMORY HITCURVE and MEMORY PREFIXES.

use ostraca_test_support::{Client, Launch, at_1_and_4_workers, free_port, http};

fn curve(client: &mut Client) -> Vec<(i64, f64)> {
    let points = client.call("MEMORY HITCURVE");
    let points = points.items().iter().map(|point| point.items());
    points.map(|pair| (pair[0].integer(), pair[1].text().parse().unwrap())).collect()
}

/// Reads keys at random, and stores those that are missing.
fn look_aside(client: &mut Client, random: &mut fastrand::Rng, keys: usize, reads: usize) {
    let value = "x".repeat(400);
    for _ in 0..reads / 500 {
        let names: Vec<_> = (0..500).map(|_| format!("key:{}", random.usize(..keys))).collect();
        let lengths = client.pipeline(names.iter().map(|name| ["STRLEN", name]));
        let missed = names.iter().zip(lengths).filter(|(_, length)| length.integer() == 0);
        client.pipeline(missed.map(|(name, _)| ["SET", name, &value]));
    }
}

/// Under even traffic, any policy hits as often as the share of the keys that it holds.
#[test]
fn the_curve_of_even_traffic_follows_the_share_of_keys_that_fit() {
    const KEYS: usize = 40_000;
    for (workers, policy) in [(1, "allkeys-lru"), (4, "allkeys-adaptive")] {
        let (port, mut random) = (free_port(), fastrand::Rng::with_seed(1));
        let flags = format!("--maxmemory 12mb --maxmemory-policy {policy} --metrics-port {port}");
        let server = Launch::ostraca().workers(workers).flags(&flags).start();
        let mut client = server.client();

        look_aside(&mut client, &mut random, KEYS, 3 * KEYS);
        client.ok("CONFIG RESETSTAT");
        look_aside(&mut client, &mut random, KEYS, KEYS);

        let (sizes, ratios): (Vec<_>, Vec<_>) = curve(&mut client).into_iter().unzip();
        assert_eq!(sizes, [3 << 20, 6 << 20, 12 << 20, 24 << 20, 48 << 20]);
        let held = client.call("DBSIZE").integer() as f64 / KEYS as f64;
        let half = held - f64::from(6 << 20) / 430.0 / KEYS as f64;
        for (ratio, expected) in ratios[1..].iter().zip([half, held, 0.97, 0.97]) {
            assert!((ratio - expected).abs() < 0.12, "{policy}: {ratios:?}, with {held} held");
        }
        assert!(ratios[0] < ratios[1]);
        let metrics = http(port, "GET /metrics").1;
        assert!(metrics.contains("ostraca_expected_hit_ratio{memory=\"0.5\"} 0."), "{metrics}");
        assert!(!metrics.contains("key:"));
    }
}

#[test]
fn more_memory_does_not_bring_back_what_was_removed() {
    for removal in ["DEL", "FLUSHALL", "SWAPDB 0 1"] {
        let flags = "--maxmemory 4mb --maxmemory-policy allkeys-random";
        let server = Launch::ostraca().workers(2).flags(flags).start();
        let (mut client, value) = (server.client(), "x".repeat(400));
        let each = |command: &'static str| (0..12_000).map(move |n| format!("{command} key:{n}"));
        client.pipeline(each("SET").map(|request| format!("{request} {value}")));
        client.pipeline(each("STRLEN"));
        let before = curve(&mut client);
        assert!(before[2].1 < 0.8 && before[4].1 > 0.95, "{before:?}");
        if removal == "DEL" {
            client.pipeline(each("DEL"));
        } else {
            client.ok(removal);
        }
        client.ok("CONFIG RESETSTAT");
        client.pipeline(each("STRLEN"));
        assert_eq!(curve(&mut client)[4].1, 0.0, "{removal}");
    }
}

#[test]
fn without_a_limit_the_curve_is_around_the_memory_in_use_and_it_can_be_switched_off() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    client.pipeline(["SET key value", "GET key", "GET key", "GET key", "GET none"]);
    let (points, used) = (curve(&mut client), client.info_number("used_memory") as f64);
    assert!((points[2].0 as f64 / used - 1.0).abs() < 0.5);
    assert_eq!((points[2].1, points[4].1), (0.75, 0.75));
    client.ok("CONFIG SET hit-curve no");
    client.fails("MEMORY HITCURVE", "hit-curve is no");
}

fn prefixes(client: &mut Client, request: &str) -> Vec<(String, i64, i64)> {
    let rows = client.call(request);
    let rows = rows.items().iter().map(|row| row.items());
    rows.map(|row| (row[0].text(), row[1].integer(), row[2].integer())).collect()
}

#[test]
fn the_prefixes_of_a_small_server_are_exact() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        client.check("MEMORY PREFIXES", "[]");
        client.pipeline((100..200).map(|n| format!("HSET user:{n}:cart item {}", "x".repeat(50))));
        client.ok("SELECT 3");
        client.pipeline((10..40).map(|n| format!("SET sess_{n}f3a 1")));
        let session = client.call("MEMORY USAGE sess_10f3a").integer();
        client.ok("SELECT 0");
        let cart = client.call("MEMORY USAGE user:100:cart").integer();
        let expected =
            [("user:*:cart".into(), 100, 100 * cart), ("sess_*".into(), 30, 30 * session)];
        assert_eq!(prefixes(&mut client, "MEMORY PREFIXES"), expected);
        assert_eq!(prefixes(&mut client, "MEMORY PREFIXES count 1"), expected[..1]);
        client.fails("MEMORY PREFIXES COUNT 0", "greater than 0");
        client.fails("MEMORY PREFIXES COUNT", "syntax");
        let replies = client.pipeline(["MULTI", "MEMORY PREFIXES", "EXEC", "MEMORY PREFIXES"]);
        assert_eq!(replies[2].items()[0], replies[3]);
    });
}

#[test]
fn a_few_heavy_keys_are_found_among_many_light_ones() {
    let server = Launch::ostraca().workers(4).flags("--enable-debug-command yes").start();
    let mut client = server.client();
    client.ok("DEBUG POPULATE 100000 light 100");
    client.ok("DEBUG POPULATE 3 blob 2000000");
    client.pipeline((0..4000).map(|_| format!("RPUSH queue {}", "x".repeat(1000))));
    let found = prefixes(&mut client, "MEMORY PREFIXES");
    let expected =
        [("light:*", "light:50000", 100_000), ("blob:*", "blob:0", 3), ("queue", "queue", 1)];
    assert_eq!(found.len(), 3, "{found:?}");
    for ((prefix, keys, bytes), (name, example, count)) in found.into_iter().zip(expected) {
        let total = count * client.call(["MEMORY", "USAGE", example]).integer();
        assert_eq!(prefix, name);
        assert!(
            (keys - count).abs() <= count / 20 && (bytes - total).abs() <= total / 20,
            "{name}"
        );
    }
}

#[test]
fn whoever_may_not_list_keys_by_category_may_not_list_prefixes() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    for category in ["dangerous", "keyspace", "read", "slow", "admin"] {
        client.ok(format!("ACL SETUSER app reset on nopass ~* +@all -@{category}"));
        let [keys, prefixes] = ["KEYS *", "MEMORY PREFIXES"]
            .map(|command| client.call(format!("ACL DRYRUN app {command}")).text() == "OK");
        assert_eq!((keys, prefixes), (category == "admin", category == "admin"), "{category}");
    }
}
