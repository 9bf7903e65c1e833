//! COMMAND INFO says of each command what Redis's does.

use ostraca_test_support::{Client, Launch, Reply};
use std::collections::BTreeMap;

/// The groups of commands that stock Redis does not have.
const OWN_GROUPS: &[&str] = &["bf", "cache", "json"];
/// How the names begin of the other commands that it does not have: Valkey's, and ostraca's own.
const OTHERS: &[&str] =
    &["cache.purge", "cluster|flushslot", "commandlog", "memory|hitcurve", "memory|prefixes"];
/// The groups of Redis's commands that ostraca leaves out.
const ABSENT_GROUPS: &[&str] = &["module"];
/// What only Redis's own nodes and tests send each other, and the loading of modules.
const ABSENT: &[&str] = &["module|load", "module|loadex", "module|unload", "sflush"];

/// Each command and subcommand: its arity, flags, key positions, categories and key specifications.
fn declarations(client: &mut Client) -> BTreeMap<String, String> {
    let mut commands = client.call("COMMAND").items().to_vec();
    let mut all = BTreeMap::new();
    while let Some(command) = commands.pop() {
        let [name, arity, flags, first, last, step, categories, tips, keys, subcommands] =
            command.items()
        else {
            panic!("{command}")
        };
        let head = [name, arity, flags, first, last, step, categories, tips];
        let search = |keys: &Reply| {
            ["flags", "begin_search", "find_keys"].map(|name| keys.field(name).clone())
        };
        let keys: Vec<_> = keys.items().iter().map(search).collect();
        all.insert(name.text(), format!("{head:?} {keys:?}"));
        commands.extend_from_slice(subcommands.items());
    }
    all
}

fn group_of(client: &mut Client, name: &str) -> String {
    client.call(["COMMAND", "DOCS", name]).field(name).field("group").text()
}

#[test]
fn every_command_is_declared_as_in_redis() {
    let (redis, ostraca) = (Launch::redis().start(), Launch::ostraca().start());
    let (mut reference, mut client) = (redis.resp3_client(), ostraca.resp3_client());
    let (theirs, ours) = (declarations(&mut reference), declarations(&mut client));
    let differences: Vec<_> = ours
        .iter()
        .filter(|(name, own)| {
            theirs.get(*name) != Some(own)
                && !OTHERS
                    .iter()
                    .any(|other| name.starts_with(other) && !theirs.contains_key(*name))
                && !OWN_GROUPS.contains(&group_of(&mut client, name).as_str())
        })
        .map(|(name, own)| {
            format!("ours:  {own}\nRedis: {}", theirs.get(name).map_or("none", |it| it))
        })
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));

    let is_expected = |name: &&String| {
        !ABSENT_GROUPS.contains(&group_of(&mut reference, name).as_str())
            && !ABSENT.contains(&name.as_str())
    };
    let missing: Vec<_> =
        theirs.keys().filter(|name| !ours.contains_key(*name)).filter(is_expected).collect();
    assert!(missing.is_empty(), "missing commands: {missing:?}");
}
