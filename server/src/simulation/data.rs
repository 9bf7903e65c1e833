//! All that a server holds, in a form that does not depend on shards, hashes or encodings.

use ostraca_keyspace::Keyspace;
use ostraca_persistence::rdb::ValueRef;
use ostraca_storage::Entry;
use std::fmt;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    database: usize,
    /// The inline commands that make it.
    recipe: String,
    deadline: Option<i64>,
}

#[derive(Default)]
pub struct Data {
    /// Unix milliseconds.
    pub time: i64,
    keys: Vec<Key>,
}

impl Data {
    /// Reads all the data. The caller must hold every shard.
    pub fn read(db: &mut Keyspace<'_>) -> Self {
        let mut keys = Vec::new();
        for (database, it) in db.shards().flat_map(|shard| shard.databases.iter().enumerate()) {
            let key = |entry| Key { database, recipe: recipe(entry), deadline: entry.deadline() };
            keys.extend(it.table.iter().filter(|entry| db.is_live(*entry)).map(key));
        }
        keys.sort_unstable();
        Self { time: db.now(), keys }
    }

    /// Whether time alone turns this into `later`.
    pub fn becomes(&self, later: &Self) -> bool {
        let lasts = |key: &&Key| key.deadline.is_none_or(|deadline| deadline >= later.time);
        self.keys.iter().filter(lasts).eq(&later.keys)
    }
}

/// The inline commands that make the data.
impl fmt::Display for Data {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut selected = 0;
        for Key { database, recipe, .. } in &self.keys {
            if std::mem::replace(&mut selected, *database) != *database {
                writeln!(out, "SELECT {database}")?;
            }
            out.write_str(recipe)?;
        }
        Ok(())
    }
}

/// The workload's keys and values are single words of text.
fn recipe(entry: Entry<'_>) -> String {
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
    let key = text(entry.key());
    let line = |name: &str, words: Vec<String>| format!("{name} {key} {}\n", words.join(" "));
    let sorted = |mut words: Vec<String>| {
        words.sort_unstable();
        words
    };
    let pair = |(name, value)| format!("{} {}", text(name), text(value));
    let mut recipe = match ValueRef::from(entry) {
        ValueRef::String(string) => line("SET", vec![text(string)]),
        ValueRef::Packed(string) => line("SET", vec![text(&string.unpack().unwrap())]),
        ValueRef::List(list) => line("RPUSH", list.iter().map(text).collect()),
        ValueRef::Set(set) => {
            line("SADD", sorted(set.iter().map(|it| text(it.as_ref())).collect()))
        }
        ValueRef::SortedSet(set) => {
            line("ZADD", set.iter().map(|(it, score)| format!("{score} {}", text(it))).collect())
        }
        ValueRef::Hash(hash) => {
            line("HSET", sorted(hash.iter().map(|field| pair((field.name, field.value))).collect()))
        }
        ValueRef::Array(_) => unreachable!("the workload makes no array"),
        ValueRef::Stream(stream) => {
            let entries = stream.entries().map(|entry| {
                line(
                    "XADD",
                    [entry.id.to_string()].into_iter().chain(entry.fields().map(pair)).collect(),
                )
            });
            entries.collect()
        }
        ValueRef::Bloom(_)
        | ValueRef::Cuckoo(_)
        | ValueRef::CountMin(_)
        | ValueRef::TopK(_)
        | ValueRef::TDigest(_)
        | ValueRef::Json(_) => {
            unreachable!("the workload makes no module's type")
        }
    };
    recipe.extend(entry.deadline().map(|at| line("PEXPIREAT", vec![at.to_string()])));
    recipe
}
