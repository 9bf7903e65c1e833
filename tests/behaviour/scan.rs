//! A whole SCAN returns every key that was there throughout, and none that never was.

use std::collections::HashSet;

use ostraca_test_support::{Client, at_1_and_4_workers};

const STAYING: usize = 500;
const BATCH: usize = 1000;
const BATCHES: usize = 40;

fn add_batch(client: &mut Client, batch: usize) {
    client.ok(format!(
        "MSET{}",
        (0..BATCH).map(|n| format!(" passing:{batch}:{n} x")).collect::<String>()
    ));
}

fn remove_batch(client: &mut Client, batch: usize) {
    let keys: String = (0..BATCH).map(|n| format!(" passing:{batch}:{n}")).collect();
    client.check(format!("DEL{keys}"), &BATCH.to_string());
}

/// Scans to the end, and calls `disturb` with the page number after each page.
fn scan_finds_the_staying_keys(client: &mut Client, mut disturb: impl FnMut(&mut Client, usize)) {
    client.pipeline((0..STAYING).map(|n| format!("SET staying:{n} x")));
    client.pipeline(["SET gone x", "DEL gone"]);
    let (mut cursor, mut found) = ("0".to_owned(), HashSet::new());
    for page_number in 0.. {
        let page = client.call(["SCAN", &cursor, "COUNT", "10"]);
        found
            .extend(page.items()[1].texts().into_iter().filter(|key| !key.starts_with("passing:")));
        cursor = page.items()[0].text();
        if cursor == "0" {
            assert!(page_number >= 10, "COUNT 10 gave only {page_number} pages");
            break;
        }
        assert!(page_number < 100_000, "the scan does not end");
        disturb(client, page_number);
    }
    assert!(found.iter().all(|key| key.starts_with("staying:")));
    assert_eq!(found.len(), STAYING);
}

#[test]
fn while_the_table_grows() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        scan_finds_the_staying_keys(&mut server.client(), |client, page| {
            if page < BATCHES {
                add_batch(client, page);
            }
        });
    });
}

#[test]
fn while_the_table_shrinks() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        let mut client = server.client();
        (0..BATCHES).for_each(|batch| add_batch(&mut client, batch));
        scan_finds_the_staying_keys(&mut client, |client, page| {
            if page % 10 == 0 && page / 10 < BATCHES {
                remove_batch(client, page / 10);
            }
        });
    });
}

#[test]
fn while_the_table_grows_and_shrinks_by_turns() {
    at_1_and_4_workers(|launch| {
        let server = launch.start();
        scan_finds_the_staying_keys(&mut server.client(), |client, page| match page % 16 {
            _ if page >= 160 => {}
            batch @ 0..8 => add_batch(client, batch),
            step => remove_batch(client, step - 8),
        });
    });
}
