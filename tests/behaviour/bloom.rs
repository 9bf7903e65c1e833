//! Bloom filters, which the reference Redis lacks.

use ostraca_test_support::{Client, Launch, Reply};

/// How many of the items the command answers 1 for.
fn count(client: &mut Client, command: &str, prefix: &str, items: usize) -> i64 {
    let items: Vec<_> = (0..items).map(|n| format!("{prefix}{n}")).collect();
    client.call(format!("{command} {}", items.join(" "))).items().iter().map(Reply::integer).sum()
}

#[test]
fn a_filter_grown_fivefold_keeps_its_items_and_its_rate() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    client.ok("BF.RESERVE users 0.01 5000");
    let added = count(&mut client, "BF.MADD users", "in", 25_000);
    assert_eq!(client.call("BF.CARD users").integer(), added);
    assert_eq!(client.call("BF.INFO users FILTERS").items()[0].integer(), 3);
    assert_eq!(count(&mut client, "BF.MEXISTS users", "in", 25_000), 25_000);
    assert!(count(&mut client, "BF.MEXISTS users", "out", 50_000) <= 600);
}

#[test]
fn what_cannot_fit_is_refused() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    client.fails("BF.RESERVE f 0.01 9223372036854775807", "capacity must be in the range");
    client.fails("BF.RESERVE f 1e-300 1073741824", "Insufficient memory");
    client.ok("CONFIG SET maxmemory 100mb");
    client.fails("BF.RESERVE f 0.01 1000000000", "Insufficient memory");
    client.fails("BF.INSERT f CAPACITY 1000000000 ITEMS a", "Insufficient memory");
    client.fails("BF.INSERT f NOCREATE ITEMS a", "not found");
    client.check("EXISTS f", "0");
    let answers = client.call("BF.INSERT f CAPACITY 1 ERROR 1e-9 NONSCALING ITEMS a a b c");
    assert!(
        matches!(answers.items(), [Reply::Integer(1), Reply::Integer(0), full] if full.is_error())
    );
    client.fails("BF.ADD f b", "non scaling filter is full");
    client.fails("BF.RESERVE f 0.01 10", "item exists");
}

#[test]
fn chunks_copy_a_filter() {
    let server = Launch::ostraca().start();
    let mut client = server.client();
    client.ok("BF.RESERVE old 0.01 13000000");
    count(&mut client, "BF.MADD old", "in", 1000);
    let (mut iterator, mut chunks) = (0, 0);
    loop {
        let reply = client.call(format!("BF.SCANDUMP old {iterator}"));
        iterator = reply.items()[0].integer();
        if iterator == 0 {
            break;
        }
        let (position, chunk) = (iterator.to_string(), reply.items()[1].bytes());
        client.ok([b"BF.LOADCHUNK", &b"new"[..], position.as_bytes(), chunk]);
        chunks += 1;
    }
    assert_eq!(chunks, 3);
    assert_eq!(client.call("BF.INFO new"), client.call("BF.INFO old"));
    assert_eq!(count(&mut client, "BF.MEXISTS new", "in", 1000), 1000);
    client.fails("BF.LOADCHUNK new 1 junk", "bad data");
    for iterator in [i64::MIN, -1, 0, i64::MAX] {
        let error = if iterator > 0 { "invalid offset" } else { "bad data" };
        client.fails(format!("BF.LOADCHUNK new {iterator} junk"), error);
        let next = client.call(format!("BF.SCANDUMP new {iterator}")).items()[0].integer();
        assert_eq!(next, i64::from(iterator == 0));
    }
}
