//! The keys that blocked commands have linked together.
//!
//! Invariant: while a command is blocked on keys of several shards, every later command that can
//! wake a waiter on one of those keys holds all those shards. A served BLMOVE may wake a further
//! waiter, so links are transitive. They change only under the ticket lock, which rejects a round
//! that was sealed under other links.
//!
//! Keys are known by a short hash, in any database, so a few others are taken for linked too.

use ostraca_order::{ShardId, ShardSet};
use std::collections::BTreeMap;
use std::sync::Arc;

const BUCKETS: usize = 4096;
const UNLINKED: u16 = u16::MAX;

/// Keeps a link alive, from the planning of a blocking command until its reply.
pub type LinkHold = Arc<()>;

/// The bucket and the shard of each key of one blocking command.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Link(Vec<(usize, ShardId)>);

impl Link {
    pub fn add(&mut self, key: &[u8], shard_id: ShardId) {
        self.0.push((bucket_of(key), shard_id));
    }
}

fn bucket_of(key: &[u8]) -> usize {
    ostraca_storage::hash(key) as usize % BUCKETS
}

/// The connected groups of keys.
#[derive(Clone, Default)]
pub(crate) struct LinkTable {
    /// An index into `groups` for each bucket. Empty while nothing is linked.
    group_of: Vec<u16>,
    /// Each began with a bucket of its own, so there are at most [`BUCKETS`].
    groups: Vec<ShardSet>,
}

impl LinkTable {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// The shards that a write to `key` must hold, if they are several.
    pub fn shards_for(&self, key: &[u8]) -> Option<ShardSet> {
        let group = self.group(bucket_of(key))?;
        Some(self.groups[usize::from(group)]).filter(|shards| shards.len() > 1)
    }

    fn group(&self, bucket: usize) -> Option<u16> {
        self.group_of.get(bucket).copied().filter(|group| *group != UNLINKED)
    }

    fn add(&mut self, Link(keys): &Link) {
        self.group_of.resize(BUCKETS, UNLINKED);
        let group = keys.iter().find_map(|(bucket, _)| self.group(*bucket)).unwrap_or_else(|| {
            self.groups.push(ShardSet::default());
            self.groups.len() as u16 - 1
        });
        for &(bucket, shard_id) in keys {
            let mut shards = ShardSet::of(shard_id);
            if let Some(other) = self.group(bucket).filter(|other| *other != group) {
                shards |= self.groups[usize::from(other)];
                for member in &mut self.group_of {
                    *member = if *member == other { group } else { *member };
                }
            }
            self.group_of[bucket] = group;
            self.groups[usize::from(group)] |= shards;
        }
    }
}

#[derive(Default)]
pub struct Links {
    /// Each planner keeps the table that it last saw, so a change makes a new one.
    pub(crate) table: Arc<LinkTable>,
    /// With whether each was used since the last expiry.
    holds: BTreeMap<Link, (LinkHold, bool)>,
}

impl Links {
    pub(crate) fn hold(&mut self, link: Link) -> LinkHold {
        let (hold, was_used) = self.holds.entry(link).or_insert_with_key(|link| {
            Arc::make_mut(&mut self.table).add(link);
            Default::default()
        });
        *was_used = true;
        Arc::clone(hold)
    }

    /// Drops the links that nobody has used since the last call, so a busy queue stays linked.
    pub(crate) fn expire(&mut self) {
        let before = self.holds.len();
        self.holds
            .retain(|_, (hold, was_used)| std::mem::take(was_used) || Arc::strong_count(hold) > 1);
        if self.holds.len() < before {
            let mut table = LinkTable::default();
            for link in self.holds.keys() {
                table.add(link);
            }
            self.table = Arc::new(table);
        }
    }
}
