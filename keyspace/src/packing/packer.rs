//! Packs one string at a time, in a shard's databases or in those of a load.

use super::arrivals::Origin;
use super::hand::{self, BATCH, Hand, is_compressible};
use super::{Goal, SHARE};
use crate::victims::Policy;
use crate::{Database, RuntimeState, Shared};
use ostraca_buffers::Slice;
use ostraca_packing::{Attempt, Compressor, Method, Tier};
use ostraca_storage::{Entry, LongString, Packed, PackedRef, SlotId, hash, memory};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A helper compresses a longer string, since that would hold up its shard.
const LONGEST_INLINE: usize = 64 * 1024;
/// The helpers have at most this much to do, and one string more.
const MOST_IN_PROGRESS: usize = 16 << 20;
/// At most this much waits for the disk, or a share of `maxmemory` if that is less.
const MOST_STAGED: usize = 32 << 20;

/// Effort is in bytes to compress. These are worth one key's visit, and one string's setup.
const KEY_EFFORT: usize = 4;
const STRING_EFFORT: usize = 256;
/// Moving is so many times cheaper than compressing, for each byte.
const MOVE_DISCOUNT: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    Made,
    /// The string is to be offered again.
    Sampled,
    /// A dictionary, a helper or the disk must come first.
    Waiting,
}

pub(super) struct Packer<'a> {
    shared: &'a Shared,
    state: &'a RuntimeState,
    now: i64,
    pub compressor: Compressor<'a>,
    /// It holds a shard, and so leaves slow work to the helpers.
    is_on_shard: bool,
    pub spent: usize,
}

impl<'a> Packer<'a> {
    pub fn new(shared: &'a Shared, state: &'a RuntimeState, now: i64, is_on_shard: bool) -> Self {
        let compressor = shared.packing.families.compressor();
        Self { shared, state, now, compressor, is_on_shard, spent: 0 }
    }

    fn tier(&self) -> Option<&'a Tier> {
        self.shared.packing.tier.get().map(|tier| &**tier)
    }

    /// Compresses the next cold string, or looks for more.
    pub fn sweep(&mut self, hand: &mut Hand, databases: &mut [Database]) -> Progress {
        if hand.has_picks() {
            return self.pack_next(hand, databases, Goal::Compress);
        }
        self.spent += BATCH * KEY_EFFORT;
        hand.pick_cold(databases, self.state.fast.meter, self.now);
        Progress::Made
    }

    /// Packs one of the coldest strings, or looks for more.
    pub fn relieve(&mut self, hand: &mut Hand, databases: &mut [Database], goal: Goal) -> Progress {
        let most_staged = MOST_STAGED.min(self.state.config.maxmemory as usize / SHARE);
        if goal == Goal::Move && self.tier().is_some_and(|tier| tier.is_backed_up(most_staged)) {
            return Progress::Waiting;
        }
        if hand.has_picks() {
            return self.pack_next(hand, databases, goal);
        }
        let policy = Policy::new(self.state, self.now, &self.shared.memory);
        hand.pick_coldest(databases, goal, &policy, self.shared.packing.too_long());
        self.spent += BATCH * KEY_EFFORT;
        Progress::Made
    }

    fn pack_next(&mut self, hand: &mut Hand, databases: &mut [Database], goal: Goal) -> Progress {
        let Some((db, key)) = hand.pop() else { return Progress::Made };
        let Some(database) = databases.get_mut(db as usize) else { return Progress::Made };
        let Some((slot, entry)) = database.table.find(hash(key), key) else {
            return Progress::Made;
        };
        self.spent += STRING_EFFORT;
        if self.state.config.value_compression && is_compressible(entry) {
            let progress = self.compress(db, database, slot);
            // Writes are waiting, and a string can go to disk without its dictionary.
            if progress != Progress::Waiting || goal == Goal::Compress {
                return progress;
            }
        }
        let entry = database.table.entry(slot);
        if goal == Goal::Move
            && let Some((tier, length)) = self.tier().zip(hand::movable(entry))
            && length < tier.too_long()
        {
            self.spent += length / MOVE_DISCOUNT;
            if tier.has_room(length) {
                let packed = stage(tier, entry);
                install(self.shared, database, slot, packed);
            } else {
                self.shared.packing.shortest_refused.fetch_min(length, Relaxed);
            }
        }
        Progress::Made
    }

    pub fn compress(&mut self, db: u32, database: &mut Database, slot: SlotId) -> Progress {
        let (entry, packing) = (database.table.entry(slot), &self.shared.packing);
        let (key, string) = (entry.key(), entry.string().expect("it is compressible"));
        let long = entry.object::<LongString>().filter(|it| it.len() > LONGEST_INLINE);
        let attempt = match long.filter(|_| self.is_on_shard) {
            Some(_) if packing.in_progress.load(Relaxed) >= MOST_IN_PROGRESS => {
                return Progress::Waiting;
            }
            Some(long) => self.compressor.method(key, string).and_then(|method| {
                compress_on_helper(Origin::new(self.shared, db, key), method, Arc::clone(long));
                // It is marked as tried meanwhile, so that no hand picks it again.
                Attempt::Useless
            }),
            None => self.compressor.compress(key, string),
        };
        self.spent += string.len().min(LONGEST_INLINE);
        match attempt {
            Attempt::Done(packed) => install(self.shared, database, slot, packed),
            Attempt::Useless => database.table.mark_tried(slot),
            Attempt::Sampled => return Progress::Sampled,
            Attempt::Training(training) => {
                if let Some(training) = training {
                    let shared = Arc::clone(packing);
                    packing.compute(move || {
                        let _scratch = memory::Scratch::begin();
                        shared.families.train(training);
                        memory::release_free(true);
                    });
                }
                return Progress::Waiting;
            }
        }
        Progress::Made
    }
}

fn compress_on_helper(origin: Origin, method: Method, string: LongString) {
    let packing = Arc::clone(&origin.packing);
    packing.in_progress.fetch_add(string.len(), Relaxed);
    packing.compute(move || {
        let scratch = memory::Scratch::begin();
        let packed = method.compress_alone(&string);
        drop(scratch);
        origin.send_compressed(string, packed);
    });
}

/// Hands the tier a string that is in memory.
pub(super) fn stage(tier: &Tier, entry: Entry<'_>) -> Packed {
    let Some(string) = entry.string() else {
        let compressed =
            entry.packed().and_then(|string: PackedRef<'_>| tier.add_compressed(string));
        return compressed.expect("it is a string in memory");
    };
    let shared = entry.object::<LongString>().and_then(|long| Slice::of(long, string));
    tier.add_plain(&shared.unwrap_or_else(|| string.to_vec().into()))
}

/// Puts a packed string in place of its other form.
pub(super) fn install(shared: &Shared, database: &mut Database, slot: SlotId, packed: Packed) {
    database.pins.give_up(database.table.entry(slot).key());
    shared.lazyfree.discard_value(database.table.pack(slot, packed));
}
