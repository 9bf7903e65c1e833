//! Scripts that run on a guess of their shards, and start over with every shard if that was wrong.
//!
//! Invariant: a script that misses leaves no trace, and neither do the requests behind it in its
//! batch. Each of those runs on a shard that the script holds, so it has not started, and none has
//! changed its connection by being planned. The connection gets their bytes back, and plans them
//! again.

use super::{Batch, Context, Plan, Round, Work};
use ostraca_commands::{Flag, Routing};
use ostraca_keyspace::{CommandError, Outcome, Sharding};
use ostraca_order::ShardSet;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// A script whose shards are a guess.
pub(crate) struct Guess {
    pub op: usize,
    pub shards: ShardSet,
    /// The round's input from its request to the end of its batch.
    pub input: Range<usize>,
    /// The same requests, by their numbers in the batch.
    pub requests: Range<u64>,
}

/// The requests that a connection must plan again.
pub struct Withdrawn<'r> {
    pub input: &'r [u8],
    pub requests: u64,
}

impl Plan {
    /// Ends the guesses from number `first` on with their batch, and gives each script the shards of
    /// the ops behind it. One that could not take those back gets every shard, and is reported to
    /// `on_widened` by its op.
    #[inline(never)]
    pub(crate) fn close_guesses(
        &mut self,
        first: usize,
        (input_end, requests): (usize, u64),
        mut can_restart: bool,
        sharding: &Sharding,
        on_widened: impl Fn(Work),
    ) {
        let (mut behind, mut seen, mut wider) =
            (ShardSet::default(), self.ops.len(), BTreeMap::new());
        for guess in self.guesses[first..].iter_mut().rev() {
            for op in &self.ops[guess.op + 1..seen] {
                match op.work {
                    Work::Hint => {}
                    Work::Command(command)
                        if !command.is(Flag::Session)
                            && !matches!(command.routing, Routing::Transaction(_)) =>
                    {
                        behind.insert(op.shard_id.into());
                    }
                    _ => can_restart = false,
                }
            }
            seen = guess.op + 1;
            guess.input.end = input_end;
            guess.requests.end = requests;
            let planned = guess.shards;
            guess.shards |= behind;
            if !can_restart || guess.shards.includes(&sharding.data()) {
                guess.shards = sharding.everything();
                on_widened(self.ops[guess.op].work);
            }
            if guess.shards != planned {
                wider.insert(guess.op, guess.shards);
            }
        }
        self.widen(wider);
        let everything = sharding.everything();
        self.guesses.extract_if(first.., |guess| guess.shards == everything).count();
        // Only an op that is timed alone can be skipped without counting as a call.
        let skippable = self.guesses.get(first).map_or(self.ops.len(), |guess| guess.op);
        for op in self.ops[skippable..].iter_mut().filter(|op| !matches!(op.work, Work::Hint)) {
            op.is_plain = false;
            op.is_brief = false;
        }
    }

    fn guess_at(&self, op: u32) -> Option<&Guess> {
        let found = self.guesses.binary_search_by_key(&(op as usize), |guess| guess.op);
        Some(&self.guesses[found.ok()?])
    }

    /// What a batch of this round has not run because of a script that missed.
    #[inline]
    pub fn withdrawn(&self, batch: &Batch) -> Option<Withdrawn<'_>> {
        if self.guesses.is_empty() {
            return None;
        }
        let Guess { input, requests, .. } = self.guess_at(batch.withdrawn_from.load(Relaxed))?;
        Some(Withdrawn {
            input: &self.input[input.clone()],
            requests: requests.end - requests.start,
        })
    }

    /// Whether the op of this index is, or is behind, a script that has missed.
    #[inline]
    pub(crate) fn is_withdrawn(&self, index: u32) -> bool {
        let op = &self.ops[index as usize];
        !self.guesses.is_empty()
            && !matches!(op.work, Work::Task(_))
            && self.batches[usize::from(op.batch)].withdrawn_from.load(Relaxed) <= index
    }
}

impl<'a> Context<'a> {
    /// The op's round and guess, if it may lack a shard that it needs.
    fn guess(&self) -> Option<(&'a Round, &'a Guess)> {
        let round = self.round.filter(|_| !self.holds_everything())?;
        Some((round, round.guess_at(self.position().1)?))
    }

    /// Whether the running op is a script whose shards are a guess. Its run must be tentative.
    #[inline]
    pub fn is_guessed(&self) -> bool {
        self.guess().is_some()
    }

    /// Keeps the tentative run of a script with these declared keys, or undoes it if it has missed.
    /// The handler must then return the error.
    pub fn end_tentative(&mut self, declared: &[&[u8]]) -> Outcome {
        if self.has_missed() || !self.can_serve_waiters(declared) {
            self.undo();
            return Err(CommandError::Restart);
        }
        self.keep();
        Ok(())
    }

    /// Whether the op holds the shards of every blocked command that it may wake, also through
    /// another. The gate has seen to that for the declared keys.
    fn can_serve_waiters(&self, declared: &[&[u8]]) -> bool {
        let is_undeclared = |(_, key): &(u32, &[u8])| !declared.contains(key);
        let mut keys: Vec<_> = self.newly_ready().filter(is_undeclared).collect();
        let mut seen = BTreeSet::new();
        while let Some((db, key)) = keys.pop() {
            if !seen.insert((db, key)) {
                continue;
            }
            for waiter in self.held_shards()[self.locate(key).shard].waiters.on(db, key) {
                if !self.holds(waiter.shards) {
                    return false;
                }
                let (command, args) =
                    (self.engine.commands.all()[waiter.command], waiter.request.args());
                if command.wakes {
                    command.for_each_key(args, |index, _| keys.push((db, args.at(index))));
                }
            }
        }
        true
    }

    /// Takes the running script, and the rest of its batch, out of the order.
    #[cold]
    pub(crate) fn withdraw(&self) {
        let (round, guess) = self.guess().expect("only a guess can miss");
        let batch = &round.batches[usize::from(round.ops[guess.op].batch)];
        batch.withdrawn_from.store(guess.op as u32, Relaxed);
        self.stats.counters.ostraca_script_restarts.add(1);
        if let Some(trace) = self.engine.trace.get() {
            for _ in guess.requests.clone() {
                trace.withdrawn(self.position(), batch.client.reference.id);
            }
        }
    }
}
