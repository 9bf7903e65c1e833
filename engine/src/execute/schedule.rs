//! Sorts replayed writes into tasks, so that as few as possible run in the round's barriers.
//!
//! ```text
//! each shard's own writes ─▶ cross-shard writes, and those between them ─▶ the rest, by shard
//! ```
//!
//! Invariant: two writes that share a key keep their order, and so do all around one that may touch
//! any key. Others may change places, since nobody reads in the middle of a round. A blocked reader
//! is served after each task, so one shard's part of a transaction is never split.

use crate::Engine;
use crate::coordinator::shards_to_replay;
use ostraca_commands::{Flag, Registered, Routing, ShardScope};
use ostraca_order::{ShardId, ShardSet};
use ostraca_protocol::Args;
use std::collections::HashSet;
use std::ops::Range;

#[derive(Clone)]
pub(super) struct Entry {
    pub command: &'static Registered,
    pub database: u32,
    pub spans: Range<usize>,
    /// It is in one transaction with the entry before it.
    pub continues: bool,
    pub reach: Reach,
}

/// What a write may touch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// Only subscribers.
    Channel,
    Shard(ShardId),
    /// Its keys, which are on several shards.
    Keys,
    Anything,
}

impl Reach {
    #[inline]
    pub fn of(engine: &Engine, command: &Registered, args: Args<'_>) -> Self {
        if command.has_one_leading_key {
            return Self::Shard(engine.sharding().shard_of(&args[1]));
        }
        let keeps_to_its_keys = match command.routing {
            Routing::Held(scope) => matches!(scope, ShardScope::Keys),
            Routing::Chosen(choose) => matches!(choose(args), ShardScope::Keys),
            Routing::EachKey(_) | Routing::Connection => true,
            _ => false,
        };
        let mut shards = shards_to_replay(engine, command, args).iter();
        match (shards.next(), shards.next()) {
            _ if command.is(Flag::PubSub) => Self::Channel,
            _ if !keeps_to_its_keys => Self::Anything,
            (None, _) => Self::Anything,
            (Some(shard_id), None) => Self::Shard(shard_id),
            _ => Self::Keys,
        }
    }
}

/// Whether a command or transaction must run as one task, with several shards held.
fn gathers(unit: &[Entry]) -> bool {
    unit.iter().any(|entry| matches!(entry.reach, Reach::Keys | Reach::Anything))
}

/// The keys of some writes, in any database.
#[derive(Default)]
struct Touched<'a> {
    keys: HashSet<&'a [u8]>,
    is_everything: bool,
}

impl<'a> Touched<'a> {
    /// Adds a command or transaction, if it gathers or shares a key with those so far.
    fn absorb(&mut self, unit: &[Entry], args: impl Fn(&Entry) -> Args<'a>) -> bool {
        let each_key = |visit: &mut dyn FnMut(&'a [u8])| {
            for entry in unit {
                let args = args(entry);
                entry.command.for_each_key(args, |index, _| visit(args.at(index)));
            }
        };
        let mut is_absorbed = self.is_everything || gathers(unit);
        if !is_absorbed && !self.keys.is_empty() {
            each_key(&mut |key| is_absorbed |= self.keys.contains(key));
        }
        self.is_everything |= unit.iter().any(|entry| entry.reach == Reach::Anything);
        if is_absorbed && !self.is_everything {
            each_key(&mut |key| _ = self.keys.insert(key));
        }
        is_absorbed
    }
}

/// The tasks so far, and for each shard the writes of its next one.
struct Tasks {
    closed: Vec<(ShardSet, Vec<Entry>)>,
    open: Vec<Vec<Entry>>,
}

impl Tasks {
    fn spread(&mut self, unit: &[Entry]) {
        for entry in unit {
            if let Reach::Shard(shard_id) = entry.reach {
                self.open[shard_id].push(entry.clone());
            }
        }
    }

    fn close(&mut self, shards: ShardSet) {
        for shard_id in shards.iter() {
            let entries = std::mem::take(&mut self.open[shard_id]);
            if !entries.is_empty() {
                self.closed.push((ShardSet::of(shard_id), entries));
            }
        }
    }

    fn gather(&mut self, shards: ShardSet, unit: &[Entry]) {
        self.close(shards);
        let writes = unit.iter().filter(|entry| entry.reach != Reach::Channel).cloned();
        match self.closed.last_mut() {
            Some((last, entries)) if *last == shards => entries.extend(writes),
            _ => self.closed.push((shards, writes.collect())),
        }
    }
}

/// The tasks of one round, in order, each with its shards.
pub(super) fn schedule<'a>(
    engine: &Engine,
    entries: &[Entry],
    args: impl Fn(&Entry) -> Args<'a> + Copy,
) -> Vec<(ShardSet, Vec<Entry>)> {
    let everything = engine.sharding().everything();
    let mut tasks = Tasks { closed: Vec::new(), open: vec![Vec::new(); everything.len()] };
    let (mut late, mut touched) = (Vec::new(), Touched::default());
    for unit in entries.chunk_by(|_, next| next.continues) {
        if (!late.is_empty() || gathers(unit)) && touched.absorb(unit, args) {
            late.push((unit, true));
        } else {
            tasks.spread(unit);
        }
    }
    tasks.close(everything);

    // Only what a later cross-shard write depends on has to run before it.
    let mut touched = Touched::default();
    for (unit, is_needed) in late.iter_mut().rev() {
        *is_needed = touched.absorb(unit, args);
    }
    for (unit, _) in late.iter().filter(|(_, is_needed)| *is_needed) {
        if gathers(unit) {
            let mut shards = ShardSet::default();
            for entry in unit.iter().filter(|entry| entry.reach != Reach::Channel) {
                shards |= shards_to_replay(engine, entry.command, args(entry));
            }
            tasks.gather(if shards.is_empty() { everything } else { shards }, unit);
        } else {
            tasks.spread(unit);
        }
    }
    for (unit, _) in late.iter().filter(|(_, is_needed)| !is_needed) {
        tasks.spread(unit);
    }
    tasks.close(everything);

    // Messages go last, so that none overtakes the events and invalidations of an earlier write.
    let control = engine.sharding().control();
    tasks.open[control]
        .extend(entries.iter().filter(|entry| entry.reach == Reach::Channel).cloned());
    tasks.close(ShardSet::of(control));
    tasks.closed
}
