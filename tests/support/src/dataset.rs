//! A server's whole data set, read with ordinary commands, in a form that does not depend on the
//! server's tables: two servers hold the same data exactly when their `Dataset`s are equal.

use std::collections::{BTreeMap, BTreeSet};

use crate::workload::Comparison;
use crate::{Client, Reply, show};

/// Type, contents and deadlines, by database and key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dataset(BTreeMap<(usize, Vec<u8>), Reply>);

impl Dataset {
    /// Reads the 16 default databases through a RESP2 connection, which ends in database 0.
    pub fn read(client: &mut Client) -> Dataset {
        let mut entries = BTreeMap::new();
        for database in (0..16).rev() {
            client.ok(format!("SELECT {database}"));
            for key in client.call("KEYS *").items() {
                entries.insert((database, key.bytes().to_vec()), read_key(client, key.bytes()));
            }
        }
        Dataset(entries)
    }

    /// Only the large encoding of a sorted set keeps the sign of a score of -0, and even between two
    /// Redis servers a copy need not have the encoding of its original.
    pub fn with_unsigned_zeros(mut self) -> Dataset {
        for entry in self.0.values_mut() {
            if let Reply::Array(parts) = entry
                && let [kind, Reply::Array(pairs), ..] = parts.as_mut_slice()
                && kind.text() == "zset"
            {
                let zeros = pairs.iter_mut().skip(1).step_by(2).filter(|it| it.bytes() == b"-0");
                zeros.for_each(|score| *score = Reply::Bulk(b"0".into()));
            }
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A description of each key that differs.
    pub fn differences(&self, other: &Dataset) -> Vec<String> {
        self.compare(other, &Comparison::Exact)
    }

    /// For servers that ran the same workload, each by its own clock.
    pub fn differences_beyond_clocks(&self, other: &Dataset) -> Vec<String> {
        self.compare(other, &Comparison::Deadline { per_second: 1000 })
    }

    fn compare(&self, other: &Dataset, comparison: &Comparison) -> Vec<String> {
        let places: BTreeSet<_> = self.0.keys().chain(other.0.keys()).collect();
        let describe = |place: &(usize, Vec<u8>)| {
            let [ours, theirs] =
                [self, other].map(|data| data.0.get(place).unwrap_or(&Reply::Null));
            let (database, key) = (place.0, show([&place.1]));
            (!comparison.accepts(ours, theirs))
                .then(|| format!("{key} in database {database}: {ours:?} against {theirs:?}"))
        };
        places.into_iter().filter_map(describe).collect()
    }
}

/// The type, the contents, the key's deadline, then any fields' deadlines.
fn read_key(client: &mut Client, key: &[u8]) -> Reply {
    let mut ask =
        |command: &str, rest: &[&[u8]]| client.call([&[command.as_bytes(), key], rest].concat());
    // A sketch cannot list what it holds, so it is asked about these.
    let items = [&b"i0"[..], b"i1", b"i2", b"i3", b"i4", b"i5", b"1", b"4", b"9", b"16"];
    let kind = ask("TYPE", &[]);
    let mut deadlines = vec![ask("PEXPIRETIME", &[])];
    let contents = match kind.text().as_str() {
        "string" => ask("GET", &[]),
        "list" => ask("LRANGE", &[b"0", b"-1"]),
        "zset" => ask("ZRANGE", &[b"0", b"-1", b"WITHSCORES"]),
        "array" => {
            let elements = ask("ARSCAN", &[b"0", b"18446744073709551614"]);
            Reply::Array(vec![elements, ask("ARNEXT", &[])])
        }
        "stream" => ask("XRANGE", &[b"-", b"+"]),
        "ReJSON-RL" => ask("JSON.GET", &[]),
        "MBbloom--" | "MBbloomCF" => {
            let prefix = if kind.text() == "MBbloomCF" { "CF" } else { "BF" };
            let mut parts =
                ["INFO", "DEBUG"].map(|it| ask(&format!("{prefix}.{it}"), &[])).to_vec();
            let mut iterator = 1;
            while iterator != 0 {
                let chunk = ask(&format!("{prefix}.SCANDUMP"), &[iterator.to_string().as_bytes()]);
                iterator = chunk.items()[0].integer();
                parts.push(chunk);
            }
            Reply::Array(parts)
        }
        "CMSk-TYPE" => Reply::Array(vec![ask("CMS.INFO", &[]), ask("CMS.QUERY", &items)]),
        "TopK-TYPE" => {
            let list = ask("TOPK.LIST", &[b"WITHCOUNT"]);
            Reply::Array(vec![ask("TOPK.INFO", &[]), list, ask("TOPK.COUNT", &items)])
        }
        "TDIS-TYPE" => {
            let shares: &[&[u8]] = &[b"0.07", b"0.3", b"0.5", b"0.81", b"1"];
            Reply::Array(vec![
                ask("TDIGEST.QUANTILE", shares),
                ask("TDIGEST.MIN", &[]),
                ask("TDIGEST.RANK", &[b"inf"]),
            ])
        }
        "set" => {
            let mut members = ask("SMEMBERS", &[]).items().to_vec();
            members.sort();
            Reply::Set(members)
        }
        "hash" => {
            let all = ask("HGETALL", &[]);
            let mut pairs: Vec<_> = all.items().chunks(2).collect();
            pairs.sort();
            let count = pairs.len().to_string();
            let mut arguments = vec![b"FIELDS", count.as_bytes()];
            arguments.extend(pairs.iter().map(|pair| pair[0].bytes()));
            deadlines.extend_from_slice(ask("HPEXPIRETIME", &arguments).items());
            Reply::Map(pairs.concat())
        }
        other => panic!("cannot read {}, whose type is {other}", show([key])),
    };
    Reply::Array([vec![kind, contents], deadlines].concat())
}
