//! A digest that is made on the pool is of the data at its position.

use ostraca_test_support::{Launch, at_1_and_4_workers};

#[test]
fn later_changes_do_not_show_in_a_digest() {
    at_1_and_4_workers(|launch| {
        let server = launch.flags("--enable-debug-command yes").start();
        let mut client = server.client();
        for last in ["PING", "SWAPDB 0 1", "FLUSHDB", "FLUSHALL"] {
            client.pipeline(["FLUSHALL", "SELECT 1", "SET other 1", "SELECT 0"]);
            client.ok("DEBUG POPULATE 3000");
            client.pipeline((0..600).map(|n| format!("SADD set member:{n}")));
            client.ok("CONFIG SET offload-threshold -1");
            let expected = client.call("DEBUG DIGEST");
            client.ok("CONFIG SET offload-threshold 64");
            let offloaded = client.info_number("ostraca_offloaded_reads");

            // In a transaction, every change comes before the walk's first step.
            let changes = ["SET key:1 new", "DEL key:2", "SET new 1", "EXPIRE key:3 100"];
            client.pipeline(["MULTI", "DEBUG DIGEST", "SREM set member:1"]);
            client.pipeline(changes.into_iter().chain([last, "DEBUG DIGEST"]));
            let replies = client.call("EXEC");
            assert_eq!(replies.items()[0], expected, "{last}");
            assert_ne!(replies.items()[7], expected);
            assert!(client.info_number("ostraca_offloaded_reads") > offloaded);
            assert_eq!(replies.items()[7], client.call("DEBUG DIGEST"), "{last}");
        }
    });
}

#[test]
fn a_digest_under_writes_sees_no_half_of_a_transaction() {
    let server = Launch::ostraca().workers(4).flags("--enable-debug-command yes").start();
    let mut client = server.client();
    client.ok("DEBUG POPULATE 5000");
    let expected = client.call("DEBUG DIGEST");
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut writer = server.client();
            for n in 0..1000 {
                let renames = [format!("RENAME key:{n} away"), format!("RENAME away key:{n}")];
                writer.pipeline(["MULTI", &renames[0], &renames[1], "EXEC"]);
            }
        });
        while !writer.is_finished() {
            assert_eq!(client.call("DEBUG DIGEST"), expected);
        }
    });
}
