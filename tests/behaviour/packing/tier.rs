//! Data that outgrows memory, on a disk that may be slow, full or damaged.

use super::{MIB, fill, films, noise, page, read_back, try_fill, wait_for_least};
use crate::memcached::exchange;
use ostraca_test_support::{Client, Launch, Server, wait_until};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

/// Five times `maxmemory`, in values of 4 KB.
const KEYS: usize = 20_000;
const FILE: &str = "ostraca.tier";

fn tiered(flags: &str) -> Launch {
    let launch = Launch::ostraca().workers(4).flags("--enable-debug-command local");
    launch.flags("--maxmemory 16mb --tier-dir . --tier-size 256mb").flags(flags)
}

/// Each of its strings is on disk before any command runs.
fn all_on_disk(flags: &str) -> Launch {
    tiered("--debug-pack-values disk").flags(flags)
}

fn damage(server: &Server) {
    let file = File::options().write(true).open(server.dir().join(FILE)).unwrap();
    file.write_all_at(&vec![b'!'; file.metadata().unwrap().len() as usize], 0).unwrap();
    file.sync_all().unwrap();
}

#[test]
fn five_times_the_memory_reads_back_and_survives_a_restart() {
    for (workers, flags) in
        [(1, "--appendonly yes --maxmemory-policy allkeys-lru"), (4, ""), (64, "--maxmemory 32mb")]
    {
        let mut server = tiered(flags).workers(workers).start();
        let client = &mut server.client();
        client.ok("SELECT 2");
        fill(client, "page", 0..KEYS, page);
        let limit = client.info_number("maxmemory");
        assert!(client.info_number("tier_plain_bytes") > 4096 * KEYS as u64 - limit);
        assert_eq!(read_back(client, "page", 0..KEYS, page), (0, 0));
        if workers > 1 {
            client.ok("SAVE");
        }
        server.kill();
        server.restart();
        let client = &mut server.client();
        client.wait_for("SELECT 2", "OK");
        client.wait_for("DBSIZE", &KEYS.to_string());
        let peak = client.info_number("used_memory_peak");
        assert!(peak < 2 * limit, "{peak} on {workers} workers");
        assert_eq!(read_back(client, "page", 0..KEYS, page), (0, 0));
    }
}

#[test]
fn a_replica_with_little_memory_takes_a_sync_and_the_stream() {
    let primary = tiered("").start();
    let client = &mut primary.client();
    fill(client, "page", 0..KEYS / 2, page);
    let replica = tiered(&format!("--replicaof 127.0.0.1 {}", primary.port())).start();
    let follower = &mut replica.client();
    follower.wait_for_info("master_link_status", "up");
    fill(client, "page", KEYS / 2..KEYS, page);
    client.pipeline(["APPEND page:0 x", "COPY page:1 copy", "RENAME page:2 moved", "WAIT 1 0"]);
    follower.check("DEBUG DIGEST", &client.call("DEBUG DIGEST").text());
    assert!(follower.info_number("used_memory_peak") < 32 * MIB);
}

#[test]
fn values_of_every_size_move_and_compressed_ones_stay_so() {
    let server = tiered("--value-compression yes").start();
    let client = &mut server.client();
    let sized = |number: usize| noise(number, 150 << (number % 14));
    // Values that must move while their dictionary is trained go plain.
    fill(client, "film", 0..500, films);
    wait_for_least(client, "compressed_values", 500);
    fill(client, "blob", 0..51, sized);
    fill(client, "film", 500..KEYS, films);
    assert_eq!(read_back(client, "blob", 0..51, sized), (0, 0));
    client.call(
        ["DEL".to_owned()]
            .into_iter()
            .chain((0..51).map(|number| format!("blob:{number}")))
            .collect::<Vec<_>>(),
    );
    wait_until("only the compressed values are on disk", || {
        client.info_number("tier_live_bytes") < client.info_number("tier_plain_bytes") / 3
    });
}

#[test]
fn a_string_that_the_tier_has_no_room_for_keeps_no_other_out() {
    let server = tiered("--tier-size 32mb").start();
    let client = &mut server.client();
    fill(client, "page", 0..7000, page);
    client.check("SETRANGE long 9000000 x", "9000001");
    fill(client, "page", 7000..7200, page);
    assert_eq!(read_back(client, "page", 0..7200, page), (0, 0));
}

#[test]
fn a_script_reads_a_value_from_disk_at_most_twice() {
    let server = all_on_disk("").start();
    let client = &mut server.client();
    client.ok("SET a 1");
    let script = "for i = 1, 100 do redis.call('GETBIT', KEYS[1], i) end";
    assert!(client.call(["EVAL", script, "1", "a"]).is_null());
    assert_eq!(client.info_number("tier_reads"), 2);
}

#[test]
fn a_value_that_is_read_again_comes_back_even_if_all_is_full() {
    let server = tiered("--tier-size 32mb --maxmemory-policy allkeys-lru").start();
    let client = &mut server.client();
    fill(client, "page", 0..KEYS, page);
    let is_on_disk = |client: &mut Client, number: usize| {
        let usage = client.call(format!("MEMORY USAGE page:{number}"));
        !usage.is_null() && usage.integer() < 1000
    };
    let cold: Vec<_> = (0..KEYS).filter(|number| is_on_disk(client, *number)).take(400).collect();
    for number in cold {
        wait_until("it is back", || {
            assert!(client.call(format!("GET page:{number}")).bytes() == page(number));
            !is_on_disk(client, number)
        });
    }
}

#[test]
fn a_full_tier_evicts_or_refuses_and_writes_each_byte_only_a_few_times() {
    for policy in ["allkeys-lru", "allkeys-adaptive", "noeviction"] {
        let server = tiered(&format!("--tier-size 32mb --maxmemory-policy {policy}")).start();
        let client = &mut server.client();
        let replies = try_fill(client, "page", 0..KEYS, page);
        let refused = replies.iter().filter(|reply| reply.to_string().contains("OOM")).count();
        let evicted = client.info_number("evicted_keys") as usize;
        assert_eq!((refused > 0, evicted > 0), (policy == "noeviction", policy != "noeviction"));
        let (missing, errors) = read_back(client, "page", 0..KEYS, page);
        assert_eq!((missing, errors), (KEYS - client.call("DBSIZE").integer() as usize, 0));
        assert!(policy != "noeviction" || missing == refused);
        assert!((KEYS - missing) as u64 * 4096 > 30 * MIB, "{policy} keeps {}", KEYS - missing);
        assert!(
            client.info_number("tier_written_bytes")
                <= 5 * client.info_number("tier_admitted_bytes")
        );
        assert!(
            client.info_number("tier_written_bytes") / client.info_number("tier_writes")
                > 128 * 1024
        );
        assert!(fs::metadata(server.dir().join(FILE)).unwrap().len() <= 32 * MIB);
    }
}

#[test]
fn a_slow_disk_slows_writes_and_holds_up_no_other_reader() {
    let server = tiered("--debug-tier-delay 20000").workers(1).start();
    let (client, other) = (&mut server.client(), &mut server.client());
    fill(client, "page", 0..KEYS / 2, page);
    assert!(client.info_number("used_memory_peak") < 24 * MIB);
    client.wait_for_info("tier_staged_bytes", "0");
    let is_cold =
        |number: &usize| client.call(format!("MEMORY USAGE page:{number}")).integer() < 1000;
    let cold = (0..KEYS).find(is_cold).unwrap();

    // The disk now takes longer than this test may.
    client.ok("CONFIG SET debug-tier-delay 600000000");
    let mut readers = Vec::new();
    for read in [
        "GET #",
        "MGET # x",
        "GETRANGE # 1 2",
        "BITCOUNT #",
        "DUMP #",
        "BITOP NOT x #",
        "GETEX # EX 99",
    ] {
        readers.push(server.client());
        readers.last_mut().unwrap().send(read.replace('#', &format!("page:{cold}")));
        wait_for_least(other, "tier_reads", readers.len().min(6) as u64);
    }
    other.check(format!("STRLEN page:{cold}"), "4096");
    other.ok("SET hot 1");
    other.check("GET hot", "1");
}

#[test]
fn a_bad_read_is_an_error_and_fails_the_save_but_not_the_writes() {
    let server = all_on_disk("--save 3600 1").start_with_memcached_port();
    let (client, memcached) =
        (&mut server.client(), &mut Client::connect(server.memcached_address()).unwrap());
    client.ok("MSET a 1 b 2");
    exchange(memcached, "get a\r\nmg b v\r\n", "VALUE a 0 1\r\n1\r\nEND\r\nVA 1\r\n2\r\n");
    client.check("RPUSH list a", "1");
    client.check("MGET a b", "[1 2]");
    // A value that is read again comes back, and is then written anew.
    client.ok("MSET a 1 b 2");
    client.check("EXISTS a b", "2");
    damage(&server);
    for request in [
        "GET a",
        "INCR a",
        "APPEND a x",
        "GETDEL a",
        "GETRANGE a 0 0",
        "DUMP a",
        "SORT list BY nosort GET *",
        "DEBUG DIGEST",
    ] {
        client.fails(request, "IOERR the value cannot be read from the disk tier");
    }
    client.fails(["EVAL", "return redis.call('GET', 'a')", "0"], "IOERR");
    let leasing = "return redis.call('CACHE.MGET', 2, 'absent', 'a')[1][1]";
    client.check(["EVAL", leasing, "0"], "miss");
    let unreadable = "SERVER_ERROR the value cannot be read from the disk tier\r\n";
    exchange(memcached, "get a b\r\nmg a v\r\n", &format!("END\r\n{unreadable}"));
    assert!(server.log().contains("A read from the disk tier failed"));

    client.call("BGSAVE");
    client.wait_for_info("rdb_last_bgsave_status", "err");
    assert!(server.log().contains("The snapshot failed: at the key"), "{}", server.log());
    client.ok("SET a 3");
    client.check("DEL b", "1");
    client.ok("SAVE");
    client.check("GET a", "3");

    client.ok("CONFIG SET maxmemory-policy allkeys-lru");
    client.ok("SET a 4");
    client.check("EXISTS a", "1");
    damage(&server);
    client.fails("GET a", "IOERR");
    client.wait_for("EXISTS a", "0");
}

#[test]
fn a_replica_that_cannot_read_what_a_write_needs_syncs_again() {
    let primary = Launch::ostraca().workers(1).start();
    let replica = all_on_disk(&format!("--replicaof 127.0.0.1 {}", primary.port())).start();
    let (client, follower) = (&mut primary.client(), &mut replica.client());
    client.ok("SET text a");
    follower.wait_for("EXISTS text", "1");
    follower.wait_for_info("tier_values", "1");
    damage(&replica);
    client.check("APPEND text b", "2");
    follower.wait_for("GET text", "ab");
    assert_eq!(client.info_number("sync_full"), 2);
}

#[test]
fn a_full_disk_leaves_a_working_cache() {
    let server = tiered("--maxmemory-policy allkeys-lru").start();
    server.limit_file_size(Some(24 * MIB));
    let client = &mut server.client();
    fill(client, "page", 0..KEYS, page);
    assert!(client.info_number("tier_write_errors") > 0 && client.info_number("evicted_keys") > 0);
    assert!(client.info_number("used_memory_peak") < 24 * MIB);
    assert_eq!(read_back(client, "page", 0..KEYS, page).1, 0);
    let kept = client.call("DBSIZE").integer() as u64;
    assert!(kept * 4096 > 16 * MIB, "{kept} keys are left");
    assert!(server.log().contains("Values stay in memory, since the disk tier failed"));
}

#[test]
fn the_file_is_private_and_keeps_nothing() {
    let mut server = tiered("").start();
    let (path, client) = (server.dir().join(FILE), &mut server.client());
    fill(client, "page", 0..KEYS / 2, page);
    assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
    let second = Launch::ostraca().flags(&format!("--tier-dir {}", server.dir().display()));
    assert!(second.refusal().contains("another ostraca is using it"));
    assert!(tiered("--tier-dir nowhere").refusal().contains("cannot use tier-dir nowhere"));
    assert!(tiered("--tier-size 100kb").refusal().contains("it needs 1048576 bytes"));

    client.ok("FLUSHALL");
    wait_until("the file is erased", || fs::read(&path).unwrap().iter().all(|byte| *byte == 0));
    assert_eq!(client.info_number("tier_live_bytes"), 0);
    assert!(server.terminate().success());
    assert!(!path.exists());
}
