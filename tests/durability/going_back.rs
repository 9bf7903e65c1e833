//! `ostraca export --until`, and the history that it reads.

use crate::{assert_holds, failing_disk, logging, read, tool, wait_for_snapshots, write_variety};
use ostraca_test_support::{Client, Dataset, Launch, Server, wait_until};
use std::fs;

fn now(client: &mut Client) -> i64 {
    client.call("TIME").items()[0].text().parse().unwrap()
}

/// Waits for the current second to end, and returns it.
fn end_second(client: &mut Client) -> i64 {
    let second = now(client);
    wait_until("the next second", || now(client) > second);
    second
}

fn rewrite(client: &mut Client) {
    assert!(!client.call("BGREWRITEAOF").is_error());
    wait_for_snapshots(client);
}

fn as_of(server: &Server, time: i64) -> Result<Server, String> {
    let (is_done, messages) = tool(server, "export", &["--until", &time.to_string(), "past"]);
    if !is_done {
        return Err(messages);
    }
    assert!(messages.contains(&format!("from the AOF as of {time}")), "{messages}");
    Ok(Launch::ostraca().file("dump.rdb", read(server, "past")).start())
}

#[track_caller]
fn assert_refused(server: &Server, time: i64, reason: &str) {
    let messages = as_of(server, time).err().expect("it was exported");
    assert!(messages.contains(reason), "{messages}");
}

fn history_files(server: &Server) -> usize {
    let folder = server.dir().join("appendonlydir/appendonly.aof.ostraca-history");
    fs::read_dir(folder).map_or(0, Iterator::count)
}

#[test]
fn each_second_is_exported_across_a_flushall_rewrites_and_a_restart() {
    let mut server = logging(4, "no").start();
    let (mut client, mut moments) = (server.client(), Vec::new());
    let start = now(&mut client);
    for step in 0..4 {
        match step {
            1 => client.ok("FLUSHALL"),
            2 => (0..2).for_each(|_| rewrite(&mut client)),
            3 => {
                assert!(server.try_restart_as(logging(2, "no")));
                client = server.client();
            }
            _ => {}
        }
        for database in [5, 0] {
            client.pipeline([format!("SELECT {database}"), format!("RPUSH steps {step}")]);
        }
        moments.push((Dataset::read(&mut client), end_second(&mut client)));
    }
    write_variety(&mut client, 1);
    rewrite(&mut client);
    for (expected, time) in &moments {
        assert_holds(&as_of(&server, *time).unwrap(), expected);
    }
    assert_refused(&server, start - 1, "the earliest is");
    assert_refused(&server, start * 1000, "yet to come");

    client.ok("CONFIG SET aof-history-seconds 1");
    wait_until("the history has expired", || history_files(&server) == 0);
    let messages = as_of(&server, moments[3].1).err().unwrap();
    let earliest = messages.split("the earliest is ").nth(1).unwrap().split(' ').next().unwrap();
    assert!(as_of(&server, earliest.parse().unwrap()).is_ok());
    assert_refused(&server, earliest.parse::<i64>().unwrap() - 1, earliest);
}

#[test]
fn a_time_while_the_aof_was_off_is_refused() {
    let server = logging(2, "no").start();
    let mut client = server.client();
    client.ok("SET key logged");
    let (_, report) = tool(&server, "export", &["out"]);
    let logged = report.split("last written at ").nth(1).unwrap().split(' ').next().unwrap();
    client.ok("CONFIG SET appendonly no");
    wait_until("the AOF is off", || server.log().contains("The AOF is off"));
    end_second(&mut client);
    client.ok("SET key unlogged");
    let off = end_second(&mut client);
    assert_refused(&server, off, "switched off");
    client.ok("CONFIG SET appendonly yes");
    wait_until("the AOF is on", || server.log().contains("has been rewritten"));
    assert_refused(&server, off, "nothing between");
    as_of(&server, logged.parse().unwrap()).unwrap().client().check("GET key", "logged");
    as_of(&server, now(&mut client)).unwrap().client().check("GET key", "unlogged");
}

#[test]
fn a_full_disk_costs_the_history_first() {
    let (_library, preload) = failing_disk();
    for request in ["SET key value", "SAVE", "BGREWRITEAOF"] {
        let server = logging(2, "no").under(&preload).start();
        let mut client = server.client();
        client.ok("SET key value");
        rewrite(&mut client);
        assert!(history_files(&server) > 0);
        fs::write(server.dir().join("full"), "").unwrap();
        _ = client.try_call(request);
        wait_until("the history is given up", || history_files(&server) == 0);
    }
}

#[test]
fn an_export_says_how_old_its_data_is() {
    for (appendonly, source) in [("yes", "the AOF"), ("no", "the snapshot")] {
        let server = Launch::ostraca().flags(&format!("--appendonly {appendonly}")).start();
        let mut client = server.client();
        let first = now(&mut client);
        client.pipeline(["SET key value", "SAVE"]);
        let last = end_second(&mut client);
        let (_, report) = tool(&server, "export", &["out"]);
        let says = |time| report.contains(&format!("from {source}, last written at {time} ("));
        assert!((first..=last).any(says) && report.contains(" ago"), "{report}");
        assert_eq!(as_of(&server, last).is_ok(), appendonly == "yes");
    }
}
