//! Counts the commands, scripts and functions that hold every shard, for INFO barriers.

use super::Observations;
use ostraca_runtime::lock;
use std::collections::BTreeMap;

/// Users choose the scripts, so each kind has a bound. Later names count as `other`.
const MAX_NAMES: usize = 512;

/// Calls by kind, then by name.
pub type AllShards = BTreeMap<&'static str, BTreeMap<Vec<u8>, u64>>;

impl Observations {
    pub fn note_all_shards(&self, kind: &'static str, name: &[u8]) {
        let mut kinds = lock(&self.all_shards);
        let names = kinds.entry(kind).or_default();
        if let Some(calls) = names.get_mut(name) {
            *calls += 1;
        } else {
            let name = if names.len() < MAX_NAMES { name } else { b"other" };
            *names.entry(name.to_vec()).or_default() += 1;
        }
    }
}
