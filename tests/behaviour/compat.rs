//! Short conversations in which other Redis-compatible servers have gone wrong, with the replies of
//! Redis 8.8. `COMPAT_CASE=words` runs only the cases whose names contain those words.
//!
//! In `compat.json`, strings are bytes, one Latin-1 character each. A step is one of:
//!
//! - `[n, args, reply]`: send `args`, if any, on connection `n`. The next raw reply must equal
//!   `reply`, or hold the pattern of `{"match": regex}` and not the text of its optional
//!   `"unless"`. With `null`, nothing is read.
//! - `["sleep", ms]` and `["close", n]`.
//! - `["blocked", count]`: wait until that many clients are blocked.
//! - `["scan", options, keys]`: a whole SCAN finds exactly `keys`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use std::{env, thread};

use ostraca_test_support::{Launch, Server};
use regex_lite::Regex;
use serde_json::Value;

#[test]
fn cases_pass_with_1_worker() {
    run_cases(1);
}

#[test]
fn cases_pass_with_4_workers() {
    run_cases(4);
}

fn run_cases(workers: usize) {
    let cases: Vec<Value> = serde_json::from_str(include_str!("compat.json")).unwrap();
    let wanted = env::var("COMPAT_CASE").unwrap_or_default();
    let mut failed = Vec::new();
    let mut chosen = cases
        .iter()
        .map(|case| (case["name"].as_str().unwrap(), &case["steps"]))
        .filter(|(name, _)| name.contains(&wanted))
        .peekable();
    assert!(chosen.peek().is_some(), "no case has {wanted:?} in its name");
    for (name, steps) in chosen {
        let steps = steps.as_array().unwrap().clone();
        let run = move || converse(&Launch::ostraca().workers(workers).start(), &steps);
        if thread::Builder::new().name(name.to_owned()).spawn(run).unwrap().join().is_err() {
            failed.push(name);
        }
    }
    assert!(failed.is_empty(), "failing cases: {failed:#?}");
}

fn converse(server: &Server, steps: &[Value]) {
    let mut clients = BTreeMap::new();
    for step in steps {
        match step[0].as_str() {
            Some("sleep") => thread::sleep(Duration::from_millis(step[1].as_u64().unwrap())),
            Some("close") => drop(clients.remove(&step[1].as_u64().unwrap())),
            Some("blocked") => {
                server.client().wait_for_info("blocked_clients", &step[1].to_string())
            }
            Some("scan") => {
                let request = [vec![b"SCAN".into(), b"0".into()], strings(&step[1])].concat();
                let found = server.client().scan(request, 1);
                let found: BTreeSet<_> = found.iter().map(|key| key.bytes().to_vec()).collect();
                assert_eq!(Vec::from_iter(found), strings(&step[2]), "{step}");
            }
            Some(other) => panic!("no step is called {other}"),
            None => {
                let client =
                    clients.entry(step[0].as_u64().unwrap()).or_insert_with(|| server.client());
                let request = strings(&step[1]);
                if !request.is_empty() {
                    client.send(request);
                }
                if !step[2].is_null() {
                    check(client.read_raw(), step);
                }
            }
        }
    }
    for client in clients.values_mut() {
        // A case may end by having its connection closed.
        if let Ok(reply) = client.try_call("PING the-end") {
            assert!(reply.to_string().contains("the-end"), "a reply was left over: {reply:?}");
        }
    }
}

fn check(raw: Vec<u8>, step: &Value) {
    let reply: String = raw.into_iter().map(char::from).collect();
    let as_expected = match step[2]["match"].as_str() {
        Some(pattern) => Regex::new(&format!("(?s){pattern}")).unwrap().is_match(&reply),
        None => step[2] == reply,
    };
    let forbidden = step[2]["unless"].as_str().is_some_and(|text| reply.contains(text));
    assert!(as_expected && !forbidden, "{} answered {reply:?}, not {}", step[1], step[2]);
}

fn strings(list: &Value) -> Vec<Vec<u8>> {
    let latin1 =
        |text: &Value| text.as_str().unwrap().chars().map(|c| u8::try_from(c).unwrap()).collect();
    list.as_array().unwrap().iter().map(latin1).collect()
}
