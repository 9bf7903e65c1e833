//! Stock replicas that cannot hold filters and sketches, or JSON.

use super::{await_online, catch_up, ostraca, replica_of};
use ostraca_test_support::{Launch, Server, encode, wait_until};

/// Makes the filters `chunked` and `restored`, which have the hash of the first release.
const FIRST_FILTERS: &[u8] = include_bytes!("../../durability/version-1-filters/chunks.resp");

fn keys(server: &Server) -> String {
    let mut keys = server.client().call("KEYS *").texts();
    keys.sort();
    keys.join(" ")
}

#[test]
fn a_replica_without_the_module_has_every_other_key_and_wait_knows_what_it_missed() {
    for launch in [Launch::redis(), Launch::valkey()] {
        let primary = ostraca("");
        let mut client = primary.client();
        client.pipeline(["BF.ADD saved a", "CF.ADD cuckoo a", "MSET a 1 b 1 c 1 d 1 e 1"]);
        let (own, stock) = (replica_of(&primary, Launch::ostraca()), replica_of(&primary, launch));
        let payload = client.call("DUMP saved");
        for write in [
            encode("CMS.INITBYDIM streamed 5 2"),
            encode("RENAME saved a"),
            encode("RENAMENX cuckoo free"),
            encode([b"RESTORE", &b"b"[..], b"0", payload.bytes(), b"REPLACE"]),
            encode("COPY a copied"),
            encode("MOVE copied 1"),
        ] {
            let mut writer = primary.client();
            writer.ok("SET plain 1");
            writer.check("WAIT 2 0", "2");
            writer.write(&write);
            assert!(!writer.read().is_error());
            for replica in [&own, &stock] {
                catch_up(&primary, replica);
            }
            // The other connection's answer shows that both replicas have acknowledged.
            primary.client().check("WAIT 2 0", "2");
            writer.check("WAIT 2 1", "1");
        }
        client.pipeline(["SET streamed text XX", "MULTI", "TOPK.RESERVE t 1", "DEL c", "EXEC"]);
        catch_up(&primary, &stock);
        assert_eq!(keys(&stock), "d e plain streamed");
        assert_eq!(client.info_number("sync_full"), 2);

        client.check("COPY a d REPLACE", "1");
        wait_until("the replica is back", || keys(&stock) == "e plain streamed");
        await_online(&primary, &stock);
        catch_up(&primary, &own);
        assert_eq!(keys(&own), keys(&primary));
        for replica in [&own, &stock] {
            assert_eq!(replica.client().info_number("unexpected_error_replies"), 0);
        }
        let log = primary.log();
        for name in ["\"saved\"", "\"cuckoo\"", "\"streamed\"", "\"a\"", "\"b\"", "\"t\""] {
            assert!(
                log.lines().any(|it| it.contains("Bloom module") && it.contains(name)),
                "{name}"
            );
        }
    }
}

#[test]
fn a_replica_with_the_module_goes_without_the_filters_of_the_first_release() {
    // This replica only claims the module, so it would fail any of its commands that it was sent.
    let primary = ostraca("--redis-replica-version 8.8");
    let mut client = primary.client();
    let mut load = || {
        client.write([&encode("FLUSHALL"), FIRST_FILTERS, &encode("PING")].concat());
        while client.read().text() == "OK" {}
        client.pipeline(["MSET a 1 b 1", "BF.ADD chunked new", "RENAME restored a"]);
    };
    load();
    let stock = replica_of(&primary, Launch::redis());
    assert_eq!(keys(&stock), "b");
    load();
    primary.client().check("WAIT 1 0", "1");
    client.check("WAIT 1 1", "0");
    assert_eq!(keys(&stock), "b");
    assert_eq!(stock.client().info_number("unexpected_error_replies"), 0);
    assert_eq!(client.info_number("sync_full"), 1);
    assert!(
        primary.log().lines().any(|it| it.contains("\"chunked\"") && it.contains("be converted"))
    );
}

#[test]
fn a_replica_without_json_loses_its_link_until_the_document_is_gone() {
    let primary = ostraca("");
    let (stock, mut client) = (replica_of(&primary, Launch::redis()), primary.client());
    client.ok("JSON.SET document $ 1");
    client.check("WAIT 1 200", "0");
    wait_until("the sync is refused", || {
        let reason = client.info_field("ostraca_last_unfit_for_replica");
        reason.contains("Refusing") && reason.contains("document")
    });
    client.pipeline(["DEL document", "SET plain 1"]);
    wait_until("the replica is back", || keys(&stock) == "plain");
}

#[test]
fn a_string_over_a_filter_keeps_its_deadline_on_a_replica_without_the_module() {
    let primary = ostraca("");
    let replica = replica_of(&primary, Launch::redis());
    primary.client().pipeline(["BF.ADD k a", "EXPIREAT k 9999999999", "SET k text KEEPTTL"]);
    replica.client().wait_for("EXPIRETIME k", "9999999999");
}
