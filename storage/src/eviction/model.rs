//! Learns how often keys of each age and frequency are used again, and ranks keys by that.
//!
//! ```text
//! usage = tick of the last use (17 bits) · scout (1) · weight: a fading count of uses (6)
//! ```
//!
//! Time is the bytes that have passed through the cache, so nothing depends on the speed of the
//! traffic. Keys fall into cells by weight and age. A cell's *density* is its hits over its
//! population, which is estimated from a random sample of keys, the *census*. A key is worth the
//! best density that it can average from its own cell into older ones, divided by its size. Under
//! skewed traffic that favours frequency, under recent traffic youth, and in a loop the keys whose
//! turn comes next.
//!
//! Invariant: all of it is a hint, so threads share it through relaxed atomics.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

pub(super) const WEIGHT_BITS: u32 = 6;
pub(super) const WEIGHT: u32 = (1 << WEIGHT_BITS) - 1;
/// What one use adds to a weight.
const USE: u32 = 4;
/// Marks a *scout*: one of a few keys that are kept until [`SCOUT_AGE`] whatever they seem worth.
/// Without them, the model would learn nothing about ages that other keys do not reach.
const SCOUT: u32 = 1 << WEIGHT_BITS;
const ONE_SCOUT_IN: u64 = 128;
const SCOUT_AGE: u32 = 4 * TURNOVER;
const TICK_SHIFT: u32 = WEIGHT_BITS + 1;
const TICKS: u32 = (1 << (24 - TICK_SHIFT)) - 1;

/// One *turnover*: the ticks in which as many bytes pass through the cache as it holds.
const TURNOVER: u32 = 256;
/// The age at which a weight counts half.
const HALF_LIFE: u32 = 8 * TURNOVER;
const TICKS_PER_LESSON: u32 = 8;
/// Each update of the model multiplies the earlier counts by this.
const RETAINED: f32 = 0.95;
/// The strength, in sampled keys, of the prior belief that young and frequently used keys get more
/// hits.
const PRIOR_KEYS: f32 = 16.0;

/// Above this size, a value that [`is_in_use`] is not charged for its size.
const LARGE_BYTES: usize = 1024;

const CLASSES: usize = 8;
/// There are four age classes for each doubling of the age, up to 64 turnovers.
const AGES: usize = 48;
const CELLS: usize = CLASSES * AGES;

/// About how many times the key has been used lately.
pub fn uses(usage: u32) -> u8 {
    (usage & WEIGHT).div_ceil(USE) as u8
}

pub fn with_uses(usage: u32, uses: u8) -> u32 {
    usage & !WEIGHT | (u32::from(uses) * USE).min(WEIGHT)
}

#[inline]
fn cell(usage: u32, age: u32) -> usize {
    /// For each half of a use.
    const CLASS: &[u8; 32] = b"00012334445555566666666677777777";
    let class = usize::from(CLASS[(usage & WEIGHT) as usize / 2] - b'0');
    let shift = (age + 4).ilog2() - 2;
    class * AGES + ((shift * 4 + ((age + 4) >> shift) - 4) as usize).min(AGES - 1)
}

#[inline]
fn faded(usage: u32, age: u32) -> u32 {
    ((usage & WEIGHT) * HALF_LIFE + (HALF_LIFE + age) / 2) / (HALF_LIFE + age)
}

/// Whether a key was used lately, and more often than its weight can tell. A weight stops at a few
/// uses, so by hits for its size a busy queue or bitmap would be the coldest key of all. Each use of
/// a collection is of only a part, so there the second use is enough.
fn is_in_use(usage: u32, age: u32, is_collection: bool) -> bool {
    let least_weight = if is_collection { USE + 1 } else { WEIGHT - USE };
    age < TURNOVER / 2 && usage & WEIGHT >= least_weight
}

/// One thread's running counts of hits and sampled keys. Only that thread writes them.
pub struct Tally {
    hits: [AtomicU32; CELLS],
    census: [AtomicU32; CELLS],
}

impl Default for Tally {
    fn default() -> Self {
        Self { hits: [const { AtomicU32::new(0) }; _], census: [const { AtomicU32::new(0) }; _] }
    }
}

#[inline]
fn increment(count: &AtomicU32) {
    count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
}

/// One count, summed over all threads' tallies, with exponential decay.
#[derive(Clone, Copy, Default)]
struct Evidence {
    taken: u32,
    sum: f32,
}

impl Evidence {
    fn update<'a>(&mut self, counts: impl Iterator<Item = &'a AtomicU32>) {
        let total = counts.fold(0, |total: u32, count| total.wrapping_add(count.load(Relaxed)));
        let sum = self.sum * RETAINED + total.wrapping_sub(self.taken) as f32;
        // Subnormal numbers are slow.
        *self = Self { taken: total, sum: if sum < 1e-3 { 0.0 } else { sum } };
    }
}

pub struct Model {
    tick: AtomicU32,
    /// For each cell, the bits of one over its worth.
    coldness: [AtomicU32; CELLS],
    /// In 65,536ths of a tick.
    time: AtomicU64,
    /// The hits and the population of each cell.
    evidence: Mutex<[(Evidence, Evidence); CELLS]>,
}

impl Default for Model {
    fn default() -> Self {
        let model = Self {
            tick: AtomicU32::new(0),
            coldness: [const { AtomicU32::new(0) }; _],
            time: AtomicU64::new(0),
            evidence: Mutex::new([Default::default(); _]),
        };
        model.learn([].into_iter());
        model
    }
}

impl Model {
    #[inline]
    fn age(&self, usage: u32) -> u32 {
        self.tick.load(Relaxed).wrapping_sub(usage >> TICK_SHIFT) & TICKS
    }

    #[inline]
    fn used_now(&self, scout: u32, weight: u32) -> u32 {
        (self.tick.load(Relaxed) & TICKS) << TICK_SHIFT | scout | (weight + USE).min(WEIGHT)
    }

    /// The usage of a new key, given what its ghost weighed.
    #[inline]
    pub fn admit(&self, hash: u64, weight: u32) -> u32 {
        let is_scout = (hash >> 16).is_multiple_of(ONE_SCOUT_IN);
        self.used_now(if is_scout { SCOUT } else { 0 }, weight)
    }

    /// The usage of a new key that is no scout and had no ghost.
    pub fn admit_plainly(&self) -> u32 {
        self.used_now(0, 0)
    }

    /// Counts a hit, and returns the key's next usage.
    #[inline]
    pub fn reuse(&self, usage: u32, tally: &Tally) -> u32 {
        let age = self.age(usage);
        increment(&tally.hits[cell(usage, age)]);
        self.used_now(usage & SCOUT, faded(usage, age))
    }

    /// Counts a key that was picked at random. There should be about one for each key evicted.
    #[inline]
    pub fn observe(&self, usage: u32, tally: &Tally) {
        increment(&tally.census[cell(usage, self.age(usage))]);
    }

    /// The weight for an evicted key's ghost, which will be about a turnover older if it returns.
    #[inline]
    pub fn legacy(&self, usage: u32) -> u32 {
        faded(usage, self.age(usage) + TURNOVER)
    }

    /// The size to give [`Self::coldness`]. A large value that is in use is not charged for it.
    #[inline]
    pub fn charged_size(&self, usage: u32, size: usize, is_collection: bool) -> usize {
        if size > LARGE_BYTES && is_in_use(usage, self.age(usage), is_collection) {
            1
        } else {
            size
        }
    }

    /// The bytes that keeping the key costs for each hit.
    #[inline]
    pub fn coldness(&self, usage: u32, size: usize) -> f32 {
        let age = self.age(usage);
        if usage & SCOUT != 0 && age < SCOUT_AGE {
            return size as f32 / 1024.0;
        }
        f32::from_bits(self.coldness[cell(usage, age)].load(Relaxed)) * size as f32
    }

    /// Advances the model's clock, after `bytes` were written to a cache of `capacity` bytes.
    pub fn advance<'a>(
        &self,
        bytes: usize,
        capacity: usize,
        tallies: impl Iterator<Item = &'a Tally> + Clone,
    ) {
        if self.pass(bytes, capacity) {
            self.learn(tallies);
        }
    }

    /// Only advances the clock. Returns whether it is time to [`Self::learn`].
    pub fn pass(&self, bytes: usize, capacity: usize) -> bool {
        let share = (bytes as f64 / capacity.max(1) as f64).min(1.0);
        let passed = (share * f64::from(TURNOVER << 16)) as u64;
        let before = self.time.fetch_add(passed, Relaxed);
        let (old, new) = ((before >> 16) as u32, (before.wrapping_add(passed) >> 16) as u32);
        if old != new {
            self.tick.fetch_add(new.wrapping_sub(old), Relaxed);
        }
        old / TICKS_PER_LESSON != new / TICKS_PER_LESSON
    }

    /// Updates the ranks from what the tallies have counted since the last time.
    pub fn learn<'a>(&self, tallies: impl Iterator<Item = &'a Tally> + Clone) {
        let Ok(mut evidence) = self.evidence.try_lock() else { return };
        for (cell, (hits, census)) in evidence.iter_mut().enumerate() {
            hits.update(tallies.clone().map(|tally| &tally.hits[cell]));
            census.update(tallies.clone().map(|tally| &tally.census[cell]));
        }
        for (class, cells) in evidence.chunks(AGES).enumerate() {
            let density = |age: usize| {
                let prior = (class + 1) as f32 * 0.1 / (0.2 + first_age(age) / TURNOVER as f32);
                let (hits, census) = cells[age];
                (hits.sum + prior * PRIOR_KEYS) / (census.sum + PRIOR_KEYS)
            };
            let densities: [f32; AGES] = std::array::from_fn(density);
            for age in 0..AGES {
                let coldness = 1.0 / best_average(&densities, age);
                self.coldness[class * AGES + age].store(coldness.to_bits(), Relaxed);
            }
        }
    }
}

/// The lowest age in a class's cell of this index.
fn first_age(index: usize) -> f32 {
    (((4 + index % 4) << (index / 4)) - 4) as f32
}

/// The most hits for the time spent that a key can expect, if it is kept from one age to the best
/// later one, or until it is hit.
fn best_average(densities: &[f32; AGES], from: usize) -> f32 {
    let (mut best, mut hits, mut time, mut unhit) = (0.0_f32, 0.0, 0.0, 1.0);
    for (age, density) in densities.iter().enumerate().skip(from) {
        let width = (first_age(age + 1) - first_age(age)) / TURNOVER as f32;
        let stay = unhit * width / (1.0 + density * width);
        (hits, time, unhit) = (hits + density * stay, time + stay, unhit - density * stay);
        best = best.max(hits / time);
        if unhit < 1e-3 {
            break;
        }
    }
    best
}
