//! How large a table's values are: exact counts by length for INFO keysizes, and a sample of the
//! heavy values, which a sample of all keys would miss.
//!
//! Invariant: each key is counted under its [`SizeClass`]. So whatever changes a value in place must
//! take its class first, and call [`Table::reclassify`] afterwards.

use super::slot::Slot;
use super::{Entry, SlotId, Table};
use crate::value::{Kind, ValueRef};
use std::collections::BTreeSet;

/// A value is heavy from 2 to this power of bytes outside its entry.
const LEAST_HEAVY: u8 = 8;
/// From 2 to this power of bytes, every value is in the sample. Lighter ones are in it in
/// proportion to their weight, so it takes about 0.15% of their memory.
const ALWAYS_SAMPLED: u8 = 14;
/// Weighing a longer collection takes samples, which would cost too much at each change. It is
/// weighed when its length doubles or halves.
const LONGEST_WEIGHED: usize = 15;

/// The length by which a value is counted, and the name of its type's line in INFO keysizes.
#[inline]
fn measure(value: ValueRef<'_>) -> (usize, Option<&'static str>) {
    match value {
        ValueRef::String(string) => (string.len(), Some("strings_sizes")),
        ValueRef::Packed(string) => (string.len(), Some("strings_sizes")),
        ValueRef::List(list) => (list.len(), Some("lists_items")),
        ValueRef::Set(set) => (set.len(), Some("sets_items")),
        ValueRef::SortedSet(set) => (set.len(), Some("zsets_items")),
        ValueRef::Hash(hash) => (hash.len(), Some("hashes_items")),
        ValueRef::Array(array) => (array.count(), None),
        ValueRef::Stream(stream) => (stream.len() as usize, None),
        // A module's value is quick to weigh, and Redis gives it no line.
        ValueRef::Json(_)
        | ValueRef::Bloom(_)
        | ValueRef::Cuckoo(_)
        | ValueRef::CountMin(_)
        | ValueRef::TopK(_)
        | ValueRef::TDigest(_) => (1, None),
    }
}

/// Its weight in memory.
#[inline]
fn weight(value: ValueRef<'_>) -> usize {
    match value {
        ValueRef::Packed(string) => string.frame().map_or(0, <[u8]>::len),
        _ => value.weight(),
    }
}

pub(super) fn bits(number: usize) -> u8 {
    (usize::BITS - number.leading_zeros()) as u8
}

/// The orders of magnitude of a value's length and weight. It is quick to take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SizeClass {
    kind: Kind,
    length_bits: u8,
    /// 0 if it is not heavy, and the same for all values that are too long to weigh.
    weight_bits: u8,
}

impl Entry<'_> {
    #[inline]
    pub fn size_class(self) -> SizeClass {
        let layout = self.layout();
        if !layout.is_short_string() {
            return self.object_size_class();
        }
        SizeClass { kind: Kind::String, length_bits: bits(layout.value_size()), weight_bits: 0 }
    }

    #[inline(never)]
    fn object_size_class(self) -> SizeClass {
        let value = ValueRef::from(self);
        let (length, _) = measure(value);
        let is_weighed = length <= LONGEST_WEIGHED || matches!(value, ValueRef::Packed(_));
        let weight = if is_weighed { weight(value) } else { 1 << LEAST_HEAVY };
        let weight_bits = if weight >> LEAST_HEAVY == 0 { 0 } else { bits(weight) };
        SizeClass { kind: self.kind(), length_bits: bits(length), weight_bits }
    }
}

/// The keys of one type by length. Index 0 counts the empty values, and `n` those from 2^(n-1) on.
#[derive(Clone, Default)]
pub struct Histogram {
    /// The name of its line in INFO keysizes, if the type has one.
    pub name: Option<&'static str>,
    pub counts: Vec<usize>,
}

impl Histogram {
    pub fn add(&mut self, other: &Self) {
        self.name = self.name.or(other.name);
        self.counts.resize(self.counts.len().max(other.counts.len()), 0);
        for (sum, count) in self.counts.iter_mut().zip(&other.counts) {
            *sum += count;
        }
    }
}

#[derive(Default)]
pub(super) struct Sizes {
    /// By kind, up to the last that the table has held.
    histograms: Vec<Histogram>,
    /// For each sampled value: the power of two that it last weighed, and its key's hash.
    heavy: BTreeSet<(u8, u64)>,
    /// A bit for each power that is in `heavy`, or was since that was last empty.
    powers: u64,
}

/// The share of the values of this power that is in the sample.
fn sampled_share(power: u8) -> f64 {
    0.5_f64.powi(ALWAYS_SAMPLED.saturating_sub(power).into())
}

fn is_sampled(power: u8, hash: u64) -> bool {
    hash <= u64::MAX >> ALWAYS_SAMPLED.saturating_sub(power)
}

impl Sizes {
    fn powers(&self) -> impl Iterator<Item = u8> + use<> {
        let powers = self.powers;
        (LEAST_HEAVY..bits(powers as usize)).filter(move |power| powers >> power & 1 == 1)
    }
}

impl Table {
    pub fn histograms(&self) -> &[Histogram] {
        &self.sizes.histograms
    }

    /// Follows a change to the value at `id`, whose class was `before`.
    #[inline]
    pub fn reclassify(&mut self, id: SlotId, before: SizeClass) {
        let after = self.entry(id).size_class();
        if after != before {
            self.uncount(id, before);
            self.count(id, after);
        }
    }

    #[inline]
    pub(super) fn count(&mut self, id: SlotId, class: SizeClass) {
        let histogram = self.sizes.histograms.get_mut(class.kind as usize);
        match histogram.and_then(|it| it.counts.get_mut(usize::from(class.length_bits))) {
            Some(count) => *count += 1,
            None => self.count_first(id, class),
        }
        if class.weight_bits > 0 {
            self.sample_heavy(id);
        }
    }

    #[cold]
    fn count_first(&mut self, id: SlotId, class: SizeClass) {
        let (_, name) = measure(self.entry(id).into());
        let histograms = &mut self.sizes.histograms;
        histograms.resize(histograms.len().max(class.kind as usize + 1), Histogram::default());
        let histogram = &mut histograms[class.kind as usize];
        histogram.name = name;
        histogram.counts.resize(class.length_bits.into(), 0);
        histogram.counts.push(1);
    }

    #[inline]
    pub(super) fn uncount(&mut self, id: SlotId, class: SizeClass) {
        self.sizes.histograms[class.kind as usize].counts[usize::from(class.length_bits)] -= 1;
        if class.weight_bits > 0 && self.sizes.powers != 0 {
            self.forget_heavy(id);
        }
    }

    #[inline(never)]
    fn sample_heavy(&mut self, id: SlotId) {
        let entry = self.entry(id);
        let power = bits(weight(entry.into()) >> 1).max(LEAST_HEAVY);
        let hash = crate::hash(entry.key());
        if is_sampled(power, hash) {
            self.sizes.heavy.insert((power, hash));
            self.sizes.powers |= 1 << power;
        }
    }

    #[inline(never)]
    fn forget_heavy(&mut self, id: SlotId) {
        let hash = crate::hash(self.entry(id).key());
        for power in self.sizes.powers().filter(|power| is_sampled(*power, hash)) {
            if self.sizes.heavy.remove(&(power, hash)) {
                break;
            }
        }
        if self.sizes.heavy.is_empty() {
            self.sizes.powers = 0;
        }
    }

    /// Visits a random sample of the keys, each with the number of keys that it stands for. Light
    /// values are in it with the chance `share`. Heavy ones are in it with a chance that grows with
    /// their weight: at most one for each `spacing` bytes.
    pub fn sample_by_weight<'a>(
        &'a self,
        random: &mut crate::Random,
        share: f64,
        spacing: usize,
        mut visit: impl FnMut(Entry<'a>, f64),
    ) {
        const HASHES: f64 = u64::MAX as f64;
        if share >= 1.0 {
            return self.iter().for_each(|entry| visit(entry, 1.0));
        }
        // From this weight on, the sample of heavy values has more of them than `share` would.
        let least_heavy = ((2 << ALWAYS_SAMPLED) as f64 * share).max(1024.0) as usize;
        let is_heavy = |entry: Entry<'_>| weight(entry.into()) >= least_heavy;
        let mut entries = Vec::new();
        let width = (share * HASHES) as u128;
        self.fetch_range(random.u64(..), width, false, |entry| entries.push(entry));
        for entry in entries.into_iter().filter(|entry| !is_heavy(*entry)) {
            visit(entry, 1.0 / share);
        }
        for power in self.sizes.powers() {
            let share = sampled_share(power).min((1_u64 << power) as f64 / spacing as f64);
            for &(_, hash) in self.sizes.heavy.range((power, 0)..=(power, (share * HASHES) as u64))
            {
                let has_hash = |slot: &Slot| crate::hash(slot.entry().key()) == hash;
                let found = self.segments[self.segment_of(hash)].find(hash, has_hash);
                if let Some((_, slot)) = found.filter(|(_, slot)| is_heavy(slot.entry())) {
                    visit(slot.entry(), 1.0 / share);
                }
            }
        }
    }
}

#[test]
fn the_counts_and_the_sample_follow_every_change() {
    use super::{Content, Meta};
    let (mut table, mut random) = (Table::default(), crate::Random::with_seed(1));
    let bytes = vec![b'x'; 1 << 16];
    for _ in 0..5000 {
        let key = [random.u8(..100)];
        let (hash, longest) = (crate::hash(&key), 1 << random.u32(..16));
        let string = &bytes[..random.usize(..longest)];
        match (table.find(hash, &key).map(|(id, _)| id), random.u8(..3)) {
            (None, _) => _ = table.insert(hash, &key, Content::String(string), &Meta::default()),
            (Some(id), 0) => _ = table.replace(id, Content::String(string), &Meta::default()),
            (Some(id), 1) => _ = table.edit_string(id, string.len()),
            (Some(id), _) => _ = table.remove(id),
        }
        let (mut counts, mut heavy) =
            (vec![0; table.histograms()[0].counts.len()], BTreeSet::new());
        for entry in table.iter() {
            let (length, hash) = (entry.string().unwrap().len(), crate::hash(entry.key()));
            counts[usize::from(bits(length))] += 1;
            let power = bits(length >> 1);
            heavy.extend((length >= 1024 && is_sampled(power, hash)).then_some((power, hash)));
        }
        assert_eq!((&table.histograms()[0].counts, &table.sizes.heavy), (&counts, &heavy));
    }
}
