//! DUMP, RESTORE, MIGRATE and WAITAOF.

use ostraca_test_support::{Dataset, Launch, Reply, at_1_and_4_workers, free_port};

use crate::{assert_holds, logging, write_variety};

#[test]
fn restore_takes_what_dump_gives_and_is_logged_with_its_deadline() {
    let mut server = logging(2, "no").start();
    let mut client = server.client();
    client.check("DUMP list", "nil");
    client.call("RPUSH list a b");
    let mut payload = client.call("DUMP list").bytes().to_vec();
    let mut restore = |key: &str, ttl: &str, payload: &[u8], options: &str| {
        let head = [b"RESTORE", key.as_bytes(), ttl.as_bytes(), payload];
        client
            .call(
                head.into_iter()
                    .chain(options.split_whitespace().map(str::as_bytes))
                    .collect::<Vec<_>>(),
            )
            .to_string()
    };
    assert_eq!(restore("copy", "100000", &payload, "IDLETIME 5"), "OK");
    assert!(restore("copy", "0", &payload, "").starts_with("-BUSYKEY"));
    assert!(restore("other", "-1", &payload, "").contains("Invalid TTL value"));
    assert!(restore("other", "0", &payload, "IDLETIME 1 FREQ 1").contains("syntax error"));
    assert_eq!(restore("list", "1", &payload, "REPLACE ABSTTL"), "OK");
    payload[1] ^= 1;
    assert!(restore("other", "0", &payload, "").contains("version or checksum are wrong"));
    let expected = Dataset::read(&mut client);
    server.restart();
    assert_holds(&server, &expected);
    server.client().check("KEYS *", "[copy]");
}

#[test]
fn migrate_moves_keys_and_keeps_those_that_the_target_refuses() {
    at_1_and_4_workers(|launch| {
        let (mut source, target) =
            (launch.clone().flags("--appendonly yes").start(), launch.start());
        let mut client = source.client();
        write_variety(&mut client, 1);
        // A deadline travels as the time left, so it arrives a little later.
        for database in ["3", "2", "1", "0"] {
            client.ok(["SELECT", database]);
            let keys = client.call("KEYS *");
            client.pipeline(keys.items().iter().map(|key| [b"PERSIST", key.bytes()]));
        }
        let expected = Dataset::read(&mut client);
        for database in ["3", "2", "1", "0"] {
            client.ok(["SELECT", database]);
            let (keys, port) = (client.call("KEYS *"), target.port().to_string());
            let head = ["MIGRATE", "127.0.0.1", &port, "", database, "60000", "KEYS", "missing"]
                .map(str::as_bytes);
            let request: Vec<_> =
                head.into_iter().chain(keys.items().iter().map(Reply::bytes)).collect();
            client.check(request, if keys.items().is_empty() { "NOKEY" } else { "OK" });
        }
        assert_holds(&target, &expected);
        let migrate =
            |port: u16, rest: &str| format!("MIGRATE 127.0.0.1 {port} key 0 60000 {rest}");
        client.check(migrate(target.port(), ""), "NOKEY");
        client.ok("SET key value EX 9000");
        client.ok(migrate(target.port(), "COPY"));
        assert!((8000..=9000).contains(&target.client().call("TTL key").integer()));
        client.fails(migrate(target.port(), ""), "Target instance replied with error: BUSYKEY");
        client.fails(migrate(free_port(), ""), "IOERR");
        source.restart();
        source.client().check("KEYS *", "[key]");
    });
}

#[test]
fn waitaof_waits_for_the_local_disk() {
    let unlogged = Launch::ostraca().start();
    unlogged.client().fails("WAITAOF 1 0 0", "appendonly is disabled");
    unlogged.client().check("WAITAOF 0 0 0", "[0 0]");
    for policy in ["always", "everysec", "no"] {
        let server = logging(2, policy).start();
        let mut client = server.client();
        assert_eq!(client.pipeline(["SET key value", "WAITAOF 1 0 0"])[1].to_string(), "[1 0]");
        client.check("WAITAOF 1 1 10", "[1 0]");
    }
}
