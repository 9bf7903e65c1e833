//! The stream is in memory once, however many replicas follow it.

use super::{assert_same_data, catch_up, fill, ostraca, replica_of};
use ostraca_test_support::{Launch, wait_until};

const MB: u64 = 1 << 20;

#[test]
fn a_huge_value_is_not_copied_for_replicas_nor_kept_for_the_backlog() {
    const SIZE: u64 = 64 * MB;
    let primary = ostraca("");
    let replicas =
        [Launch::ostraca().workers(2), Launch::redis()].map(|it| replica_of(&primary, it));
    let mut client = primary.client();
    let (before, peak) = (client.info_number("used_memory"), primary.memory("VmHWM"));
    let replica_peak = replicas[0].memory("VmHWM");
    client.ok(["SET", "huge", &"v".repeat(SIZE as usize)]);
    for replica in &replicas {
        catch_up(&primary, replica);
        assert_eq!(replica.client().call("STRLEN huge").integer() as u64, SIZE);
    }
    let growths = [primary.memory("VmHWM") - peak, replicas[0].memory("VmHWM") - replica_peak];
    assert!(growths.iter().all(|growth| *growth < SIZE * 3 / 2), "{growths:?}");
    client.check("DEL huge", "1");
    wait_until("the value is freed", || client.info_number("used_memory") < before + 4 * MB);
    let mut replica = replicas[0].client();
    wait_until("the replica frees it", || replica.info_number("used_memory") < before + 4 * MB);
}

#[test]
fn stalled_replicas_share_the_stream_and_cost_no_key() {
    let primary = ostraca("--maxmemory 24mb --maxmemory-policy allkeys-lru");
    let replicas = [Launch::ostraca(), Launch::redis(), Launch::valkey()]
        .map(|launch| replica_of(&primary, launch));
    let mut client = primary.client();
    let before = client.info_number("used_memory");
    for replica in &replicas {
        replica.freeze();
    }
    for _ in 0..25 {
        fill(&mut client, "small", 1000, 1000);
        // These requests do not become values, so only the stream keeps them.
        client.pipeline((0..4).map(|_| format!("HSET hash field {}", "v".repeat(250_000))));
    }
    client.call("WAIT 0 0");
    let stream = client.info_number("master_repl_offset");
    let total = client.info_number("mem_total_replication_buffers");
    assert!((stream / 2..=stream).contains(&total), "{total} of {stream}");
    assert_eq!(client.info_number("mem_replication_backlog"), MB);
    assert!((stream / 2..stream).contains(&client.info_number("mem_clients_slaves")));
    let growth = client.info_number("used_memory") - before;
    assert!(growth < stream * 5 / 4, "{growth} for {stream}");
    assert_eq!(client.info_number("evicted_keys"), 0);
    for replica in &replicas {
        replica.thaw();
        assert_same_data(&primary, replica);
    }
    client.wait_for_info("mem_clients_slaves", "0");
    assert_eq!(client.info_number("sync_full"), 3);
}
