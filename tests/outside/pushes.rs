//! Each command makes the keyspace events and invalidations that it makes in Redis 8.8.

use std::collections::BTreeMap;

use ostraca_test_support::workload::{Step, Workload};
use ostraca_test_support::{Client, Launch, Server, show};

const GROUPS: [&str; 12] = [
    "strings",
    "generic",
    "hashes",
    "lists",
    "sets",
    "sorted_sets",
    "bitmaps",
    "streams",
    "hyperloglog",
    "geo",
    "sort",
    "scripts",
];
/// See "Differences" in `docs/compatibility.md`.
const KNOWN_TO_DIFFER: [&[u8]; 3] = [b"bitfield", b"msetex", b"xread"];
const COMMANDS_PER_GROUP: usize = 1000;

struct Observed {
    actor: Client,
    listener: Client,
    _server: Server,
}

impl Observed {
    fn new(launch: Launch) -> Self {
        let server = launch.flags("--notify-keyspace-events AKESTIVnocm").start();
        let mut listener = server.resp3_client();
        listener.ok("CLIENT TRACKING ON BCAST");
        listener.call("PSUBSCRIBE __*");
        Self { actor: server.client(), listener, _server: server }
    }

    fn pushes_of(&mut self, step: &Step) -> Vec<String> {
        self.actor.call(step);
        self.listener.send("PING");
        let pushes = std::iter::repeat_with(|| self.listener.read().to_string());
        pushes.take_while(|push| push != "PONG").collect()
    }
}

#[test]
fn events_and_invalidations_agree_with_redis() {
    let mut mismatches = BTreeMap::new();
    for group in GROUPS {
        let mut servers = [Launch::ostraca().workers(4), Launch::redis()].map(Observed::new);
        for step in Workload::load(group).generate(1, COMMANDS_PER_GROUP) {
            let [mut ours, mut theirs] = servers.each_mut().map(|server| server.pushes_of(&step));
            if group == "sort" {
                // Redis looks up the weights in the order of its own hash table.
                ours.sort();
                theirs.sort();
            }
            let name = step.arguments[0].to_ascii_lowercase();
            if ours != theirs && !KNOWN_TO_DIFFER.contains(&&name[..]) {
                let report = format!("{}\n  ours:  {ours:?}\n  Redis: {theirs:?}\n", show(&step));
                mismatches.entry(name).or_insert(report);
            }
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.into_values().collect::<String>());
}
