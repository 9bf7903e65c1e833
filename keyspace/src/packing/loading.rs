//! Packs data while it is loaded, so that more of it can be loaded than memory holds.

use super::Goal;
use super::hand::{Hand, is_compressible};
use super::packer::{Packer, Progress};
use crate::{Database, RuntimeState, Shared, budget};
use ostraca_runtime::{clock, threads};
use ostraca_storage::SlotId;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(1);
/// The effort between two counts of a shard's candidates.
const STRETCH: usize = 16 * 1024;

/// Packs the databases that one thread fills from an RDB, before any shard has them.
pub struct Loader<'a> {
    shared: &'a Shared,
    state: &'a RuntimeState,
    now: i64,
    packer: Option<Packer<'a>>,
    /// By shard.
    hands: Vec<Hand>,
}

impl<'a> Loader<'a> {
    /// `None` if nothing is packed.
    pub fn new(shared: &'a Shared, state: &'a RuntimeState) -> Option<Self> {
        state.fast.packs.then(|| {
            let hands = (0..shared.sharding.shards()).map(|_| Hand::default()).collect();
            Self { shared, state, now: clock::now(), packer: None, hands }
        })
    }

    fn packer(&self) -> Packer<'a> {
        Packer::new(self.shared, self.state, self.now, false)
    }

    /// Compresses a key that has just been added. A family's first values stay plain, as samples.
    pub fn compress(&mut self, db: u32, database: &mut Database, slot: SlotId) {
        if self.state.config.value_compression && is_compressible(database.table.entry(slot)) {
            let mut packer = self.packer.take().unwrap_or_else(|| self.packer());
            while packer.compress(db, database, slot) == Progress::Waiting {
                threads::sleep(PAUSE);
            }
            self.packer = Some(packer);
        }
    }

    /// Packs one shard's keys until memory is within `maxmemory`, or none of them can be packed.
    pub fn make_room(&mut self, shard: usize, databases: &mut [Database]) {
        // This tells the families how well their dictionaries have done.
        self.packer = None;
        let (packing, shards) = (&self.shared.packing, self.hands.len());
        while packing.surplus(self.shared, self.state) > 0
            && let Some(goal) = packing
                .goal_among(self.state, |goal| shards * packing.candidates_in(databases, goal))
        {
            let mut packer = self.packer();
            while packer.spent < STRETCH && packing.allows(goal, self.state) {
                if packer.relieve(&mut self.hands[shard], databases, goal) == Progress::Waiting {
                    threads::sleep(PAUSE);
                }
            }
        }
    }
}

/// Holds back the thread that replays an AOF or a primary's stream, while packing is behind.
pub fn wait_for_room(shared: &Shared, state: impl Fn() -> Arc<RuntimeState>) {
    let packing = &shared.packing;
    while let state = state()
        && state.fast.packs
    {
        let counted = budget::counted(shared);
        if packing.is_behind_load(&state, counted, 1) {
            packing.request_slices(Some(Goal::Compress));
        } else if packing.surplus(shared, &state) == 0 && packing.in_progress.load(Relaxed) == 0 {
            return;
        } else {
            packing.request_slices(packing.goal(&state));
            if !(state.fast.has_budget
                && packing.can_free(&state)
                && packing.delays_writes(&state, counted, 0))
            {
                return;
            }
        }
        threads::sleep(PAUSE);
    }
}
