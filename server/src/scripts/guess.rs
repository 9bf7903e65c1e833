//! Whether to try a script or function on the shards of its keys, although its text proves nothing.
//!
//! A script that has needed other shards gets them all, until it has done without for some runs in a
//! row. One that never misses writes nothing here, so threads share no cache line over it.

use super::pace::needs_only_keys;
use ostraca_commands::{Flag, Registered};
use ostraca_engine::{Context, Engine};
use ostraca_lua::Reach;
use ostraca_order::ShardSet;
use ostraca_protocol::Args;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

/// So at worst one run in 17 starts over. The simulation wants many more.
const PROBATION: u8 = if cfg!(test) { 1 } else { 16 };

pub struct Guesser {
    /// What the text allows to be tried.
    reach: Reach,
    /// The runs that must still keep to their shards: for calls whose keys are on one shard, and for
    /// the others. One script may serve queues with a hash tag and without.
    probation: [AtomicU8; 2],
}

/// Watches one run, to learn whether the shards of its keys are enough.
pub(super) struct Trial<'g> {
    probation: &'g AtomicU8,
    shards: ShardSet,
    has_strayed: bool,
}

impl Guesser {
    pub fn new(reach: Reach) -> Self {
        Self { reach, probation: Default::default() }
    }

    /// `None` if a call with these keys has nothing to gain from a guess.
    pub(super) fn trial<'k>(
        &self,
        engine: &Engine,
        keys: impl Iterator<Item = &'k [u8]>,
    ) -> Option<Trial<'_>> {
        if self.reach == Reach::Anything {
            return None;
        }
        let sharding = engine.sharding();
        let mut shards: ShardSet = keys.map(|key| sharding.shard_of(key)).collect();
        let count = Some(shards.len()).filter(|count| (1..sharding.shards()).contains(count))?;
        if self.reach == Reach::DeclaredKeysAndChannels {
            shards.insert(sharding.control());
        }
        Some(Trial {
            probation: &self.probation[usize::from(count > 1)],
            shards,
            has_strayed: false,
        })
    }

    /// What to try this request on, if anything.
    pub fn guess(&self, engine: &Engine, request: Args<'_>) -> Option<Reach> {
        let count = usize::try_from(ostraca_text::parse_i64(&request[2])?).ok()?;
        let trial = self.trial(engine, request.from(3).iter().take(count))?;
        (trial.probation.load(Relaxed) == 0).then_some(self.reach)
    }
}

impl Trial<'_> {
    /// Called before each command of the run.
    pub fn note_call(&mut self, db: &Context<'_>, command: &Registered, args: Args<'_>) {
        // A writable replica keeps its own deadlines in an index that is not restored.
        let can_undo = if command.is(Flag::Write) && db.state().is_replica() {
            false
        } else {
            needs_only_keys(command, args)
                || matches!(&*command.full_name, "time" | "ping" | "echo" | "publish" | "spublish")
        };
        // A tentative run finds out by itself that it lacks a shard.
        let lacks_shard = || !self.shards.includes(&db.shards_for(command, args));
        if !can_undo || !db.is_tentative() && !self.has_strayed && lacks_shard() {
            self.stray(db);
        }
    }

    pub fn stray(&mut self, db: &Context<'_>) {
        self.has_strayed = true;
        db.miss();
    }

    pub fn end(self, was_undone: bool) {
        let left = self.probation.load(Relaxed);
        let now = if was_undone || self.has_strayed { PROBATION } else { left.saturating_sub(1) };
        if now != left {
            self.probation.store(now, Relaxed);
        }
    }
}
