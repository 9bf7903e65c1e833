//! What the server tells about packed values, and to whom.

use super::{MIB, Maker, fill, film, films, noise, page, read_back};
use ostraca_test_support::{Client, Launch, cluster, free_port, http, wait_until};
use std::io::BufRead;
use std::process::Command;

const SIZES: [&str; 4] = [
    "MEMORY USAGE {a}:short:0",
    "MEMORY USAGE {a}:long:0",
    "MEMORY PREFIXES",
    "CLUSTER SLOT-STATS SLOTSRANGE 15495 15495",
];

fn sizes(client: &mut Client) -> Vec<String> {
    client.pipeline(SIZES).iter().map(ToString::to_string).collect()
}

fn fill_both(client: &mut Client) {
    fill(client, "{a}:short", 0..1, film);
    fill(client, "{a}:long", 0..1, films);
}

#[test]
fn only_a_user_who_may_read_every_key_sees_packed_sizes() {
    let launch = Launch::ostraca().flags("--cluster-slot-stats-enabled mem");
    let node = cluster::primaries(&launch.flags("--tier-dir . --tier-size 16mb"), 1).remove(0);
    let (admin, tenant, reader) = (&mut node.client(), &mut node.client(), &mut node.client());
    admin.ok("ACL SETUSER tenant on nopass +@all ~{a}:* %W~*");
    admin.ok("ACL SETUSER reader on nopass +@all %R~*");
    tenant.ok("AUTH tenant any");
    reader.ok("AUTH reader any");
    fill_both(admin);
    let plain = sizes(admin);
    for mode in ["compressed", "both"] {
        admin.ok(format!("CONFIG SET debug-pack-values {mode}"));
        let packed = sizes(admin);
        assert!(packed.iter().zip(&plain).all(|(packed, plain)| packed != plain), "{packed:?}");
        assert_eq!(sizes(reader), packed);
        assert_eq!(sizes(tenant), plain);
        let script = ["EVAL", "return redis.call('MEMORY', 'USAGE', KEYS[1])", "1", "{a}:short:0"];
        tenant.check(script, &plain[0]);
    }
    for field in ["compressed_bytes", "tier_live_bytes", "tier_admitted_bytes"] {
        assert!(reader.call("INFO").text().contains(field));
        assert!(!tenant.call("INFO").text().contains(field));
    }
}

#[test]
fn the_memcached_port_tells_plain_sizes() {
    let server = Launch::ostraca().workers(1).start_with_memcached_port();
    let (client, memcached) =
        (&mut server.client(), &mut Client::connect(server.memcached_address()).unwrap());
    fill_both(client);
    let mut sizes = || {
        memcached.write("me {a}:short:0\r\nme {a}:long:0\r\nlru_crawler metadump all\r\n");
        let lines = memcached.reader().lines().map(Result::unwrap).take_while(|it| it != "END");
        Vec::from_iter(lines.map(|line| line.split_once("size=").unwrap().1.to_owned()))
    };
    let plain = sizes();
    client.ok("CONFIG SET debug-pack-values compressed");
    client.wait_for_info("compressed_values", "2");
    assert_eq!((plain.len(), sizes()), (4, plain));
}

#[test]
fn the_metrics_and_the_doctor_follow_the_tier() {
    let port = free_port();
    let flags = format!("--tier-dir . --tier-size 64mb --metrics-port {port}");
    let server = Launch::ostraca().workers(2).flags(&flags).start();
    let client = &mut server.client();
    let diagnosis = |client: &mut Client| client.call("MEMORY DOCTOR").text();
    assert!(diagnosis(client).contains("until maxmemory is set"));
    client.ok("CONFIG SET maxmemory 8mb");
    fill(client, "page", 0..4000, page);
    assert_eq!(read_back(client, "page", 0..4000, page), (0, 0));
    assert!(diagnosis(client).contains("No memory problems"));
    assert!(client.call("MEMORY STATS").field("tier.count").integer() > 2000);
    let metrics = http(port, "GET /metrics").1;
    assert!(metrics.contains("ostraca_tier_ok 1\n"), "{metrics}");
    assert!(metrics.contains("ostraca_compressed_values 0\n"));
    assert!(client.info_number("tier_reads") > 0);
    client.ok("CONFIG RESETSTAT");
    assert_eq!(client.info_number("tier_reads"), 0);
    assert!(client.info_number("tier_live_bytes") > 8 * MIB);

    server.limit_file_size(Some(0));
    client.ok("CONFIG SET maxmemory-policy allkeys-lru");
    fill(client, "more", 0..1000, page);
    wait_until("the doctor names the disk", || diagnosis(client).contains("cannot write"));
}

/// Reads keys at random, and stores those that are missing. Returns the hit ratio.
fn look_aside(client: &mut Client, seed: u64, keys: usize, reads: usize, make: Maker) -> f64 {
    let (mut random, mut misses) = (fastrand::Rng::with_seed(seed), 0);
    for _ in 0..reads / 200 {
        let numbers: Vec<_> = (0..200).map(|_| random.usize(..keys)).collect();
        let lengths = client.pipeline(numbers.iter().map(|number| format!("STRLEN key:{number}")));
        let missed = numbers.into_iter().zip(lengths).filter(|(_, length)| length.integer() == 0);
        let set = |(number, _)| [b"SET".to_vec(), format!("key:{number}").into(), make(number)];
        misses += client.pipeline(missed.map(set)).len();
    }
    1.0 - misses as f64 / reads as f64
}

/// Checks what servers of 4 and 8 MiB predict for each other. `check` gets each one's client and hit
/// ratio.
fn check_the_curve(flags: &str, keys: usize, make: Maker, check: impl Fn(&mut Client, f64)) {
    let [(small, from_small), (large, from_large)] = [4, 8].map(|megabytes| {
        let budget = format!("--maxmemory {megabytes}mb --maxmemory-policy allkeys-lru");
        let server = Launch::ostraca().workers(1).flags(flags).flags(&budget).start();
        let client = &mut server.client();
        look_aside(client, 1, keys, 2 * keys, make);
        client.ok("CONFIG RESETSTAT");
        let measured = look_aside(client, 2, keys, keys / 2, make);
        let points = client.call("MEMORY HITCURVE");
        let ratios = points.items().iter().map(|it| it.items()[1].text().parse::<f64>().unwrap());
        let ratios: Vec<_> = ratios.collect();
        check(client, measured);
        (measured, ratios)
    });
    assert!((from_large[1] - small).abs() < 0.1, "{from_large:?}, but {small} at half");
    assert!((from_small[3] - large).abs() < 0.1, "{from_small:?}, but {large} at twice");
}

#[test]
fn the_hit_curve_counts_what_compression_saves() {
    let value = |number| noise(number, 400).repeat(5);
    check_the_curve("--value-compression yes", 16_000, value, |client, _| {
        assert!(client.info_number("compressed_values") > 0);
    });
}

#[test]
fn the_hit_curve_counts_the_tier_and_its_hits() {
    check_the_curve("--tier-dir . --tier-size 12mb", 6000, page, |client, hit_ratio| {
        let on_disk = client.info_number("tier_values") as f64;
        let expected = hit_ratio * on_disk / client.call("DBSIZE").integer() as f64;
        let told: f64 = client.info_field("tier_hit_ratio").parse().unwrap();
        assert!((told - expected).abs() < 0.1, "{told}, not {expected}");
    });
}

#[test]
fn export_loads_more_than_its_memory_through_a_tier() {
    const KEYS: usize = 6000;
    let server = Launch::ostraca().flags("--appendonly yes").start();
    let client = &mut server.client();
    fill(client, "page", 0..KEYS, page);
    let folder = tempfile::TempDir::new_in(server.dir()).unwrap();
    let export = |flags: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ostraca"));
        command.args(["export", "--dir"]).arg(server.dir()).args(flags.split(' '));
        command.current_dir(&folder).output().unwrap()
    };
    assert!(!export("--maxmemory 8mb -").status.success());
    let output = export("--maxmemory 8mb --tier-dir . --tier-size 64mb -");
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && log.contains("The disk tier takes"), "{log}");
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
    let copy = Launch::ostraca().file("dump.rdb", output.stdout).start();
    assert_eq!(read_back(&mut copy.client(), "page", 0..KEYS, page), (0, 0));
}
