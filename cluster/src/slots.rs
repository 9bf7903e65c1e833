//! Sets of hash slots.

use std::ops::RangeInclusive;
use std::sync::Arc;

pub const SLOTS: usize = 16_384;
pub(crate) const BITMAP_BYTES: usize = SLOTS / 8;
const WORDS: usize = SLOTS / 64;

/// A number below [`SLOTS`].
pub type Slot = u16;

/// A bitmap that is shared until it changes. An empty one takes no memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SlotSet {
    words: Option<Arc<[u64; WORDS]>>,
    len: usize,
}

impl SlotSet {
    fn of_words(words: [u64; WORDS]) -> Self {
        let len = words.iter().map(|word| word.count_ones() as usize).sum();
        Self { words: (len > 0).then(|| Arc::new(words)), len }
    }

    /// The lowest bit of the first word is slot 0.
    pub fn words(&self) -> &[u64; WORDS] {
        self.words.as_deref().unwrap_or(&[0; WORDS])
    }

    pub fn all() -> Self {
        Self::of_words([u64::MAX; WORDS])
    }

    pub(crate) fn from_bitmap(bytes: &[u8; BITMAP_BYTES]) -> Self {
        let (words, _) = bytes.as_chunks();
        Self::of_words(std::array::from_fn(|index| u64::from_le_bytes(words[index])))
    }

    pub(crate) fn write_bitmap(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.words().map(u64::to_le_bytes).as_flattened());
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn contains(&self, slot: Slot) -> bool {
        self.words()[usize::from(slot) / 64] >> (slot % 64) & 1 == 1
    }

    /// Returns whether the slot is new.
    pub fn insert(&mut self, slot: Slot) -> bool {
        let is_new = !self.contains(slot);
        let words = self.words.get_or_insert_with(|| Arc::new([0; WORDS]));
        Arc::make_mut(words)[usize::from(slot) / 64] |= 1 << (slot % 64);
        self.len += usize::from(is_new);
        is_new
    }

    fn combine(&self, other: &Self, word: impl Fn(u64, u64) -> u64) -> Self {
        let (own, others) = (self.words(), other.words());
        Self::of_words(std::array::from_fn(|index| word(own[index], others[index])))
    }

    pub fn union(&self, other: &Self) -> Self {
        if other.is_empty() { self.clone() } else { self.combine(other, |own, other| own | other) }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        if self.is_empty() || other.is_empty() {
            return Self::default();
        }
        self.combine(other, |own, other| own & other)
    }

    pub fn without(&self, other: &Self) -> Self {
        if self.is_empty() || other.is_empty() {
            return self.clone();
        }
        self.combine(other, |own, other| own & !other)
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        self.words.iter().flat_map(|words| words.iter().enumerate()).flat_map(|(index, &word)| {
            let without_lowest = |rest: &u64| Some(rest & (rest - 1)).filter(|rest| *rest != 0);
            let rests = std::iter::successors((word != 0).then_some(word), without_lowest);
            rests.map(move |rest| index as Slot * 64 + rest.trailing_zeros() as Slot)
        })
    }

    /// The runs of consecutive slots, in order.
    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<Slot>> {
        let mut slots = self.iter().peekable();
        std::iter::from_fn(move || {
            let first = slots.next()?;
            let mut last = first;
            while slots.next_if_eq(&(last + 1)).is_some() {
                last += 1;
            }
            Some(first..=last)
        })
    }
}

impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut words = [0; WORDS];
        for slot in slots {
            words[usize::from(slot) / 64] |= 1 << (slot % 64);
        }
        Self::of_words(words)
    }
}
