//! Plays the sampled reads and writes to a miniature cache of each size, and counts their misses.
//!
//! It assumes that a client stores what it missed. So a cache that misses where the server hit gets
//! the key at once, and one that hits where the server missed is spared the write that follows.
//!
//! Invariant: a key is kept for as long as the server or some cache holds it.

use super::miniature::{CACHES, Id, Key, Miniature, Rules, Stored, touch};
use crate::Uncounted;
use ostraca_packing::TierFigures;
use ostraca_storage::Random;
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::iter::Sum;

/// The sizes, as multiples of the server's.
pub const FACTORS: [f64; CACHES] = [0.25, 0.5, 1.0, 2.0, 4.0];
/// The index of the server's own size.
const OWN: usize = 2;
/// One key in 2 to the power of the *level* is sampled. This one costs under 1% of instructions.
const USUAL_LEVEL: u32 = 6;
/// A miniature of a few keys evicts unlike a real cache. So a server whose limit fits few keys is
/// sampled more densely, down to this level, until its own miniature holds [`FEWEST_KEYS`].
pub const FIRST_LEVEL: u32 = 2;
const FEWEST_KEYS: usize = 1024;
const LAST_LEVEL: u32 = 24;
const MOST_KEYS: usize = 8192;
/// The counts are halved whenever they have about this many sampled reads, at the usual level.
const WINDOW: f64 = 65_536.0;
/// Beyond what the server took at its start, at most this much is taken not to grow with the data.
const MOST_OVERHEAD: usize = 1 << 20;

/// The bits that are zero in a sampled hash. The table, the ghosts and the adaptive policy's scouts
/// use others.
pub fn mask(level: u32) -> u64 {
    ((1 << level) - 1) << 24
}

fn is_sampled(hash: u64, level: u32) -> bool {
    hash & mask(level) == 0
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Hit(Stored),
    Miss,
    Write(Stored),
    /// By a client, or at the key's deadline.
    Removal,
    Eviction,
}

impl Access {
    pub fn stored(self) -> Option<Stored> {
        match self {
            Self::Hit(stored) | Self::Write(stored) => Some(stored),
            _ => None,
        }
    }
}

pub struct Event {
    pub id: Id,
    pub access: Access,
    /// How often it happened in a row.
    pub times: u32,
    pub touches: bool,
    pub is_on_disk: bool,
}

/// What some tables hold.
#[derive(Clone, Copy, Default)]
pub struct Tables {
    pub bytes: usize,
    pub keys: usize,
    pub packed_values: usize,
    /// At least the bytes in memory that could move to the disk tier.
    pub movable_bytes: usize,
}

impl Sum for Tables {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            bytes: sum.bytes + part.bytes,
            keys: sum.keys + part.keys,
            packed_values: sum.packed_values + part.packed_values,
            movable_bytes: sum.movable_bytes + part.movable_bytes,
        })
    }
}

/// The sampled keys that the server holds.
#[derive(Default)]
struct Sample {
    keys: usize,
    bytes: usize,
    unmovable_bytes: usize,
}

impl Hash for Id {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0.wrapping_add(self.1.into()));
    }
}

/// An [`Id`] is a keyed hash already.
#[derive(Default)]
struct Unhashed(u64);

impl Hasher for Unhashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("an id is one number");
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }
}

/// Estimates for the whole server, from the sample.
#[derive(Default)]
struct Counts {
    /// By size: the server's hits that would have missed, and its misses that would have hit.
    lost: [f64; CACHES],
    gained: [f64; CACHES],
    misses: f64,
    tier_hits: f64,
    /// The server's own counts of hits and misses, less those that these counts cover.
    earlier: [f64; 2],
}

pub struct Simulation {
    pub level: u32,
    keys: Vec<Key>,
    places: HashMap<Id, u32, BuildHasherDefault<Unhashed>>,
    free: Vec<u32>,
    /// The keys that some cache has let go of during this event.
    left: Vec<u32>,
    caches: [Miniature; CACHES],
    /// The share of the server's data that fits each size.
    shares: [f64; CACHES],
    real: Sample,
    /// By shard.
    tables: Vec<Tables>,
    counts: Counts,
    random: Random,
    /// Its own memory, which would otherwise cost a small cache many keys.
    uncounted: Uncounted,
}

impl Simulation {
    pub fn new(shards: usize) -> Self {
        Self {
            level: FIRST_LEVEL,
            keys: Vec::new(),
            places: HashMap::default(),
            free: Vec::new(),
            left: Vec::new(),
            caches: std::array::from_fn(Miniature::new),
            shares: FACTORS,
            real: Sample::default(),
            tables: vec![Tables::default(); shards],
            counts: Counts::default(),
            random: Random::with_seed(1),
            uncounted: Uncounted::default(),
        }
    }

    /// The keys that a sampled one stands for.
    fn scale(&self) -> f64 {
        f64::from(1 << self.level)
    }

    pub fn note_tables(&mut self, shard_id: usize, tables: Tables) {
        self.tables[shard_id] = tables;
    }

    /// Fits the caches to a server of `size` bytes, of which it uses `used`.
    pub fn resize(
        &mut self,
        (size, is_limit): (usize, bool),
        (used, startup): (usize, usize),
        tier: Option<&TierFigures>,
    ) {
        self.choose_level(size, is_limit);
        let tables: Tables = self.tables.iter().copied().sum();
        let fixed = used.saturating_sub(tables.bytes).min(startup + MOST_OVERHEAD);
        let data = (used - fixed).max(1) as f64;
        let for_all_keys = |bytes| bytes as f64 * tables.keys as f64 / self.real.keys.max(1) as f64;
        // Packed data takes less memory than it is charged, so only the keys can be compared.
        let is_packed = tables.packed_values > 0 && self.real.keys > 0;
        let charged = if is_packed { for_all_keys(self.real.bytes) } else { data };
        // The sample cannot tell which strings are too long to move, or too short once compressed.
        let unmovable = for_all_keys(self.real.unmovable_bytes)
            .max(data - tables.movable_bytes as f64)
            .clamp(1.0, data);
        // By chance, the sample has a little more or less than its share of the data. A large
        // shortfall is keys that were loaded and not used yet.
        let (expected, chance) =
            (charged / self.scale(), 4.0 / (self.real.keys as f64 + 64.0).sqrt());
        let sampled =
            (self.real.bytes as f64).clamp(expected * (1.0 - chance), expected * (1.0 + chance));
        for (at, cache) in self.caches.iter_mut().enumerate() {
            let memory = size as f64 * FACTORS[at] - fixed as f64;
            self.shares[at] = tier.map_or(memory / data, |tier| {
                let with_disk = (memory + tier.capacity as f64) / (data + tier.live as f64);
                with_disk.min(memory / unmovable)
            });
            cache.capacity = (self.shares[at] * sampled) as usize;
            cache.is_boundless = !is_limit && at >= OWN;
            cache.most_uses_per_lesson =
                if self.level < USUAL_LEVEL { 1024 } else { (1 << 19 >> self.level).max(256) };
        }
    }

    fn choose_level(&mut self, size: usize, is_limit: bool) {
        /// What a key is taken to weigh until a few have been seen.
        const TYPICAL_BYTES: usize = 1024;
        let Sample { keys: count, bytes, .. } = self.real;
        let fitting = size / if count < 16 { TYPICAL_BYTES } else { bytes / count };
        let dense = (fitting / FEWEST_KEYS).max(1).ilog2().clamp(FIRST_LEVEL, USUAL_LEVEL);
        let wanted = if is_limit { dense } else { USUAL_LEVEL };
        if wanted > self.level {
            self.thin(wanted);
        } else if wanted + 1 < self.level
            && self.level <= USUAL_LEVEL
            && self.places.len() < FEWEST_KEYS / 4
        {
            self.level = wanted;
        }
    }

    fn thin(&mut self, level: u32) {
        self.level = level;
        self.retain(|key| is_sampled(key.id.0, level));
    }

    pub fn run(&mut self, rules: &Rules<'_>, events: &[Event]) {
        for event in events {
            if is_sampled(event.id.0, self.level) {
                self.play(rules, event);
            }
        }
        self.uncounted.raise_to(self.allocated());
        if self.places.len() >= MOST_KEYS {
            self.retain(|key| key.stored.deadline >= rules.now);
            if self.places.len() >= MOST_KEYS * 3 / 4 && self.level < LAST_LEVEL {
                self.thin(self.level + 1);
            }
        }
    }

    fn allocated(&self) -> usize {
        let caches: usize = self.caches.iter().map(Miniature::allocated).sum();
        size_of::<Self>()
            + self.keys.capacity() * size_of::<Key>()
            + self.places.capacity() * size_of::<(Id, u32)>()
            + caches
    }

    #[inline]
    fn play(&mut self, rules: &Rules<'_>, event: &Event) {
        let reads = f64::from(event.times) * self.scale();
        if event.is_on_disk && matches!(event.access, Access::Hit(_)) {
            self.counts.tier_hits += reads;
        }
        let at = match (self.places.get(&event.id), event.access) {
            (Some(&at), _) => at,
            (None, Access::Write(stored)) => self.add(event.id, stored),
            (None, Access::Hit(stored)) => self.add_loaded(rules, event.id, stored),
            (None, Access::Miss) => return self.counts.misses += reads,
            (None, Access::Removal | Access::Eviction) => return,
        };
        let key = &mut self.keys[at as usize];
        match event.access {
            Access::Hit(stored) => {
                self.update(at, stored);
                self.use_in_each(rules, at, event, event.touches);
            }
            Access::Write(stored) => {
                let is_fill = std::mem::take(&mut key.awaits_fill);
                self.update(at, stored);
                self.use_in_each(rules, at, event, !is_fill);
            }
            Access::Miss if key.stored.deadline >= rules.now => {
                self.counts.misses += reads;
                key.awaits_fill = true;
                touch(&mut self.caches, key, rules, false, event.times, &mut self.random);
                for (cache, gained) in self.caches.iter().zip(&mut self.counts.gained) {
                    if cache.holds(key) {
                        *gained += reads;
                    }
                }
            }
            Access::Miss => {
                self.counts.misses += reads;
                self.remove(at);
            }
            Access::Removal => self.remove(at),
            Access::Eviction => {
                self.set_real(at, false);
                self.left.push(at);
            }
        }
        while let Some(at) = self.left.pop() {
            let key = &self.keys[at as usize];
            if key.held == 0 && !key.is_real {
                self.remove(at);
            }
        }
    }

    /// Plays a hit or a write of the server.
    #[inline]
    fn use_in_each(&mut self, rules: &Rules<'_>, at: u32, event: &Event, touches: bool) {
        let (writes, scale) = (matches!(event.access, Access::Write(_)), self.scale());
        let Self { caches, keys, random, left, counts, .. } = self;
        let key = &mut keys[at as usize];
        if touches {
            touch(caches, key, rules, writes, event.times, random);
        }
        let mut lacking = !key.held & ((1 << CACHES) - 1);
        while lacking != 0 {
            let index = lacking.trailing_zeros() as usize;
            lacking &= lacking - 1;
            let has_room = caches[index].make_room(keys, rules, random, left);
            if has_room {
                caches[index].insert(keys, at, rules);
            }
            if !writes {
                counts.lost[index] += if has_room { scale } else { scale * f64::from(event.times) };
            }
        }
    }

    fn add(&mut self, id: Id, stored: Stored) -> u32 {
        let at = self.free.pop().unwrap_or_else(|| {
            self.keys.push(Key::default());
            self.keys.len() as u32 - 1
        });
        let key = &mut self.keys[at as usize];
        key.id = id;
        key.stored = stored;
        key.awaits_fill = false;
        self.places.insert(id, at);
        at
    }

    /// Adds a key that the server had before it was sampled. A smaller cache has its share of those.
    fn add_loaded(&mut self, rules: &Rules<'_>, id: Id, stored: Stored) -> u32 {
        let (at, point) = (self.add(id, stored), self.random.f64());
        for (index, cache) in self.caches.iter_mut().enumerate() {
            if index >= OWN || point < self.shares[index] {
                cache.make_room(&mut self.keys, rules, &mut self.random, &mut self.left);
                cache.insert(&mut self.keys, at, rules);
            }
        }
        at
    }

    /// Records that the server holds the key, as `stored`.
    #[inline]
    fn update(&mut self, at: u32, stored: Stored) {
        let key = &self.keys[at as usize];
        if key.stored == stored && key.is_real {
            return;
        }
        self.set_real(at, false);
        let key = &mut self.keys[at as usize];
        for cache in self.caches.iter_mut().filter(|cache| cache.holds(key)) {
            cache.resize(key.stored.bytes, stored.bytes);
        }
        key.stored = stored;
        self.set_real(at, true);
    }

    fn set_real(&mut self, at: u32, is_real: bool) {
        let (key, real) = (&mut self.keys[at as usize], &mut self.real);
        if std::mem::replace(&mut key.is_real, is_real) != is_real {
            let count = if is_real { usize::strict_add } else { usize::strict_sub };
            real.keys = count(real.keys, 1);
            real.bytes = count(real.bytes, key.stored.bytes);
            real.unmovable_bytes = count(real.unmovable_bytes, key.stored.unmovable_bytes);
        }
    }

    /// Does nothing if the key has been removed already.
    fn remove(&mut self, at: u32) {
        self.set_real(at, false);
        let key = &mut self.keys[at as usize];
        for cache in &mut self.caches {
            cache.remove(key);
        }
        if self.places.remove(&key.id).is_some() {
            self.free.push(at);
        }
    }

    /// The indexes of the keys.
    fn indexes(&self) -> Vec<u32> {
        self.places.values().copied().collect()
    }

    fn retain(&mut self, is_kept: impl Fn(&Key) -> bool) {
        for at in self.indexes() {
            if !is_kept(&self.keys[at as usize]) {
                self.remove(at);
            }
        }
    }

    pub fn move_databases(&mut self, moved: impl Fn(u32) -> Option<u32>) {
        self.retain(|key| moved(key.id.1).is_some());
        let indexes = self.indexes();
        self.places.clear();
        for at in indexes {
            let id = &mut self.keys[at as usize].id;
            id.1 = moved(id.1).expect("it was kept");
            self.places.insert(*id, at);
        }
        if self.places.is_empty() {
            let counts = std::mem::take(&mut self.counts);
            *self = Self { counts, ..Self::new(self.tables.len()) };
        }
    }

    /// `totals` are the server's hits and misses so far.
    pub fn restart(&mut self, totals: [f64; 2]) {
        self.counts = Counts { earlier: totals, ..Counts::default() };
    }

    fn recent(&self, totals: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|at| (totals[at] - self.counts.earlier[at]).max(0.0))
    }

    /// Lets old traffic count less, and samples more keys again if few are left.
    pub fn fade(&mut self, totals: [f64; 2]) {
        let recent = self.recent(totals);
        if recent[0] + recent[1] < WINDOW * f64::from(1 << self.level.max(USUAL_LEVEL)) {
            return;
        }
        let Counts { lost, gained, misses, tier_hits, earlier } = &mut self.counts;
        for count in lost.iter_mut().chain(gained).chain([misses, tier_hits]) {
            *count /= 2.0;
        }
        *earlier = [0, 1].map(|at| earlier[at] + recent[at] / 2.0);
        if self.places.len() < MOST_KEYS / 8 && self.level > USUAL_LEVEL {
            self.level -= 1;
        }
    }

    pub fn tier_hit_ratio(&self, totals: [f64; 2]) -> f64 {
        let [hits, misses] = self.recent(totals);
        self.counts.tier_hits.min(hits) / (hits + misses).max(1.0)
    }

    /// The server's own hit ratio is known exactly, so the sample only says how the others differ
    /// from it. That cancels most of the chance in which keys were sampled.
    pub fn hit_ratios(&self, totals: [f64; 2]) -> Option<[f64; CACHES]> {
        let [hits, misses] = self.recent(totals);
        let Counts { lost, gained, misses: sampled, .. } = self.counts;

        let extra = |at: usize| (lost[at] - gained[at]) - (lost[OWN] - gained[OWN]);
        let mut missed = [misses; CACHES];
        // A miniature learns more slowly than the server, and so loses a share of its hits.
        let simulated_hits = |at: usize| hits - (lost[at] - gained[at]);
        for at in (0..OWN).rev() {
            let kept = simulated_hits(at) / simulated_hits(OWN).max(1.0);
            missed[at] = (misses + hits * (1.0 - kept)).clamp(missed[at + 1], hits + misses);
        }
        for at in OWN + 1..CACHES {
            let own = (sampled + lost[OWN] - gained[OWN]).max(1.0);
            missed[at] = (misses * (1.0 + extra(at) / own)).clamp(0.0, missed[at - 1]);
        }
        (hits + misses > 0.0).then(|| missed.map(|missed| 1.0 - missed / (hits + misses)))
    }
}
