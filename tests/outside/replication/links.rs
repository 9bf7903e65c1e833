//! Links that break, stall or need a password.

use super::{assert_same_data, await_online, fill, follow, ostraca, replica_of, start};
use ostraca_test_support::{Launch, keys_on_distinct_shards, wait_until};

#[test]
fn a_dropped_link_resumes_with_a_partial_resync() {
    let own = || Launch::ostraca().workers(3);
    for (primary, replica) in [(own(), own()), (own(), Launch::redis()), (Launch::redis(), own())] {
        let primary = start(primary);
        let (replica, mut client) = (replica_of(&primary, replica), primary.client());
        client.pipeline(["SELECT 3", "INCR count", "WAIT 1 0"]);
        assert_eq!(replica.client().call("CLIENT KILL TYPE master").integer(), 1);
        client.call("INCR count");
        client.wait_for_info("sync_partial_ok", "1");
        assert_same_data(&primary, &replica);
        assert_eq!(client.call("CLIENT KILL TYPE replica").integer(), 1);
        client.call("INCR count");
        assert_same_data(&primary, &replica);
        assert_eq!(
            (client.info_number("sync_full"), client.info_number("sync_partial_ok")),
            (1, 2)
        );
    }
}

#[test]
fn a_stalled_replica_is_cut_off_while_the_primary_goes_on() {
    let primary = ostraca("--client-output-buffer-limit replica 2mb 0 0");
    let (replica, mut client) = (replica_of(&primary, Launch::ostraca()), primary.client());
    replica.freeze();
    // Every one of these writes is answered while the replica takes nothing.
    wait_until("the replica is cut off", || {
        fill(&mut client, "key", 20, 100_000);
        client.info_number("connected_slaves") == 0
    });
    assert_eq!(client.info_number("client_output_buffer_limit_disconnections"), 1);
    fill(&mut client, "missed", 20, 100_000);
    replica.thaw();
    client.wait_for_info("sync_full", "2");
    assert_same_data(&primary, &replica);
}

#[test]
fn a_replica_that_does_not_read_its_snapshot_is_cut_off_too() {
    let primary = ostraca("--client-output-buffer-limit replica 2mb 0 0 --rdbcompression no");
    let (mut stalled, mut client) = (primary.client(), primary.client());
    fill(&mut client, "key", 300, 100_000);
    stalled.send("PSYNC ? -1");
    assert!(stalled.read().text().starts_with("FULLRESYNC"));
    wait_until("the replica is cut off", || {
        fill(&mut client, "key", 20, 100_000);
        client.info_number("connected_slaves") == 0
    });
    assert!(primary.log().contains("client-output-buffer-limit"));
}

#[test]
fn wait_counts_only_replicas_that_have_the_write() {
    let primary = ostraca("--min-replicas-to-write 1 --min-replicas-max-lag 3600");
    let mut client = primary.client();
    client.fails("SET key 1", "NOREPLICAS");
    let replicas = [Launch::ostraca(), Launch::redis()].map(|launch| replica_of(&primary, launch));
    client.wait_for_info("min_slaves_good_slaves", "2");
    client.ok("SET key 1");
    assert_eq!(client.call("WAIT 2 0").integer(), 2);
    replicas[0].freeze();
    client.ok("SET key 2");
    assert_eq!(client.call("WAIT 1 0").integer(), 1);
    assert_eq!(client.call("WAIT 2 50").integer(), 1);
    let mut waiter = primary.client();
    let id = waiter.call("CLIENT ID").integer();
    waiter.send("WAIT 2 0");
    client.wait_for_info("blocked_clients", "1");
    assert_eq!(client.call(format!("CLIENT UNBLOCK {id}")).integer(), 1);
    assert_eq!(waiter.read().integer(), 1);
    assert_eq!(client.info_number("blocked_clients"), 0);
}

#[test]
fn waits_in_a_transaction_answer_with_what_is_acknowledged() {
    let primary = ostraca("--appendonly yes");
    let replica = replica_of(&primary, Launch::ostraca().flags("--appendonly yes"));
    let mut client = primary.client();
    client.ok("SET key 1");
    client.check("WAITAOF 1 1 0", "[1 1]");
    replica.freeze();
    let mut exec = |before: &str, inside: &str| {
        let requests = [before, "MULTI", inside, "WAIT 2 0", "WAITAOF 0 2 0", "EXEC"];
        let replies = client.pipeline(requests).pop().unwrap();
        format!("{} {}", replies.items()[1], replies.items()[2])
    };
    assert_eq!(exec("PING", "GET key"), "1 [1 1]");
    assert_eq!(exec("PING", "SET key 2"), "0 [0 0]");
    replica.thaw();
    for key in keys_on_distinct_shards::<4>("key") {
        assert_eq!(primary.client().call("WAIT 1 0").integer(), 1);
        assert_eq!(exec(&format!("SET {key} 1"), "PING"), "0 [0 0]");
    }
}

#[test]
fn a_replica_logs_in_and_may_refuse_stale_data() {
    let primary = ostraca("");
    let mut client = primary.client();
    client.ok("SET key 1");
    client.ok("ACL SETUSER copier on >secret +psync +replconf +ping");
    let replica = ostraca("--masteruser copier --masterauth wrong --replica-serve-stale-data no");
    let mut reader = replica.client();
    reader.ok(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    wait_until("the password is refused", || replica.log().contains("WRONGPASS"));
    reader.fails("GET key", "MASTERDOWN");
    reader.ok("CONFIG SET masterauth secret replica-announce-ip localhost");
    await_online(&primary, &replica);
    assert_eq!(reader.call("GET key").text(), "1");
    reader.fails("SET key 2", "READONLY");
    reader.fails(["EVAL", "return redis.call('SET', 'key', 2)", "0"], "READONLY");
    assert!(client.info_field("slave0").starts_with("ip=localhost,"));
}

#[test]
fn only_the_primary_removes_an_expired_key() {
    let (primary, replica) = (ostraca("--enable-debug-command yes"), ostraca(""));
    follow(&replica, &primary);
    let (mut client, mut reader) = (primary.client(), replica.client());
    client.pipeline(["DEBUG SET-ACTIVE-EXPIRE 0", "SET key 1 PX 20", "WAIT 1 0"]);
    wait_until("the key is hidden", || reader.call("GET key").is_null());
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert_eq!(reader.call("DBSIZE").integer(), 1);
    client.ok("DEBUG SET-ACTIVE-EXPIRE 1");
    wait_until("the key is removed", || reader.call("DBSIZE").integer() == 0);
}

#[test]
fn links_go_over_tls_in_both_directions() {
    let certificates = crate::tls::Certificates::new();
    let ports = [(); 3].map(|()| ostraca_test_support::free_port());
    let flags = ports.map(|port| format!("{} --tls-replication yes", certificates.flags(port)));
    let following =
        |index: usize| format!("{} --replicaof 127.0.0.1 {}", flags[index + 1], ports[index]);
    let first = start(Launch::redis().flags(&flags[0]));
    fill(&mut first.client(), "key", 100, 30_000);
    let _second = ostraca(&following(0));
    let third = start(Launch::redis().flags(&following(1)));
    third.client().wait_for_info("master_link_status", "up");
    fill(&mut first.client(), "later", 100, 30_000);
    assert_same_data(&first, &third);
}

#[test]
fn what_waits_for_a_replica_evicts_nothing() {
    let primary = ostraca("--maxmemory-policy allkeys-lru");
    let (replica, mut client) = (replica_of(&primary, Launch::ostraca()), primary.client());
    replica.freeze();
    let limit = client.info_number("used_memory") + (16 << 20);
    client.ok(format!("CONFIG SET maxmemory {limit}"));
    (0..600).for_each(|_| fill(&mut client, "key", 5, 20_000));
    assert!(client.info_number("used_memory") > limit);
    assert_eq!(client.info_number("evicted_keys"), 0);
}
