//! Scalable Bloom filters.
//!
//! Invariant: an item that was added is always found. When a layer is full a larger one is added,
//! each allowed half the false positives of the one before, so that together they stay within the
//! rate that was asked for.
//!
//! Bits live in shared pages. A clone is cheap, and a page that was never written costs nothing.
//! The hash and the way it picks bits are part of the stored format, and must never change.

mod format;
#[cfg(test)]
mod tests;

use crate::collections::cow::{CowArc, Part, array_bytes, leave_behind};
use crate::value_type::ValueType;
use std::f64::consts::LN_2;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_128;

const PAGE: usize = 16 * 1024;
const MOST_LAYERS: usize = 1024;

/// The default is a placeholder with no layers: it holds nothing and can take nothing.
#[derive(Clone, Default)]
pub struct Bloom(Option<CowArc<Filter>>);

#[derive(Clone, Default)]
struct Filter {
    error_rate: f64,
    expansion: u32,
    items: u64,
    layers: Vec<Layer>,
}

static EMPTY: Filter = Filter { error_rate: 0.0, expansion: 0, items: 0, layers: Vec::new() };

#[derive(Clone)]
struct Layer {
    capacity: u64,
    hashes: u32,
    bytes: u64,
    pages: Vec<Arc<[u8]>>,
}

/// Why a filter was not made, or an item not added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The filter does not scale, and holds its capacity.
    Full,
    /// The bits would take more than the room given, or than [`Bloom::LARGEST`].
    TooLarge,
}

impl Layer {
    fn new(capacity: u64, hashes: u32, bytes: u64) -> Self {
        let (whole, rest) = (bytes as usize / PAGE, bytes as usize % PAGE);
        let mut pages = Vec::with_capacity(whole + 1);
        if whole > 0 {
            pages.resize(whole, Arc::from([0; PAGE]));
        }
        pages.extend((rest > 0).then(|| vec![0; rest].into()));
        Self { capacity, hashes, bytes, pages }
    }

    /// The page, byte and mask of each of an item's bits.
    fn places(&self, hash: u128) -> impl Iterator<Item = (usize, usize, u8)> + use<> {
        let (mut state, step, bits) = (hash as u64, (hash >> 64) as u64 | 1, self.bytes * 8);
        (0..self.hashes).map(move |_| {
            // Evenly spaced bits would collide too often in a small layer, so each is scrambled.
            state = state.wrapping_add(step);
            let scrambled = (state ^ state >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let bit = ((u128::from(scrambled) * u128::from(bits)) >> 64) as usize;
            (bit / 8 / PAGE, bit / 8 % PAGE, 1 << (bit % 8))
        })
    }

    fn contains(&self, hash: u128) -> bool {
        self.places(hash).all(|(page, byte, mask)| self.pages[page][byte] & mask != 0)
    }
}

impl Filter {
    fn grow(&mut self, capacity: u64, room: u64) -> Result<(), Refusal> {
        let halvings = self.layers.len() + usize::from(self.expansion != 0);
        let hashes = halvings as f64 - self.error_rate.log2();
        let bytes = ((capacity as f64 * hashes / LN_2 / 64.0).ceil() as u64).saturating_mul(8);
        let used: u64 = self.layers.iter().map(|layer| layer.bytes).sum();
        if bytes > room.min(Bloom::LARGEST - used) || self.layers.len() == MOST_LAYERS {
            return Err(Refusal::TooLarge);
        }
        self.layers.push(Layer::new(capacity, (hashes.round() as u32).max(1), bytes));
        Ok(())
    }
}

impl Bloom {
    /// The most bytes that all of a filter's bits may take.
    pub const LARGEST: u64 = 4 << 30;

    /// Takes a rate strictly between 0 and 1, a positive capacity, the factor by which layers grow
    /// (0 for a filter that does not scale), and the bytes that it may use.
    pub fn new(error_rate: f64, capacity: u64, expansion: u32, room: u64) -> Result<Self, Refusal> {
        assert!(error_rate > 0.0 && error_rate < 1.0 && capacity > 0);
        let mut filter = Filter { error_rate, expansion, ..Filter::default() };
        filter.grow(capacity, room)?;
        Ok(Self(Some(CowArc::new(filter))))
    }

    fn filter(&self) -> &Filter {
        self.0.as_deref().unwrap_or(&EMPTY)
    }

    fn filter_mut(&mut self) -> &mut Filter {
        CowArc::make_mut(self.0.get_or_insert_default())
    }

    fn contains_hash(&self, hash: u128) -> bool {
        self.filter().layers.iter().rev().any(|layer| layer.contains(hash))
    }

    pub fn contains(&self, item: &[u8]) -> bool {
        self.contains_hash(xxh3_128(item))
    }

    /// Returns false if the item seemed to be there already. A new layer may take `room` bytes.
    pub fn add(&mut self, item: &[u8], room: u64) -> Result<bool, Refusal> {
        let hash = xxh3_128(item);
        if self.contains_hash(hash) {
            return Ok(false);
        }
        let is_full = self.items() >= self.capacity();
        let filter = self.filter_mut();
        if is_full {
            let last = filter.layers.last().filter(|_| filter.expansion > 0);
            let capacity = last.ok_or(Refusal::Full)?.capacity;
            filter.grow(capacity.saturating_mul(filter.expansion.into()), room)?;
        }
        let layer = filter.layers.last_mut().ok_or(Refusal::Full)?;
        for (page, byte, mask) in layer.places(hash) {
            let page = &mut layer.pages[page];
            if Arc::strong_count(page) > 1 {
                leave_behind(|| array_bytes::<u8>(16 + page.len()));
            }
            Arc::make_mut(page)[byte] |= mask;
        }
        filter.items += 1;
        Ok(true)
    }

    /// How many additions were new.
    pub fn items(&self) -> u64 {
        self.filter().items
    }

    /// How many items fit before another layer is needed.
    pub fn capacity(&self) -> u64 {
        self.filter().layers.iter().map(|layer| layer.capacity).sum()
    }

    pub fn layers(&self) -> usize {
        self.filter().layers.len()
    }

    /// Zero for a filter that does not scale.
    pub fn expansion(&self) -> u32 {
        self.filter().expansion
    }
}

impl ValueType for Bloom {
    const NAME: &str = "MBbloom--";

    fn encoding(&self) -> &'static str {
        "raw"
    }

    /// With every page written.
    fn heap_bytes(&self) -> usize {
        let layers = self.filter().layers.iter();
        size_of::<Filter>()
            + layers
                .map(|l| size_of::<Layer>() + l.bytes as usize + 32 * l.pages.len())
                .sum::<usize>()
    }
}

impl Part for Filter {
    fn own_bytes(&self) -> usize {
        let pages = self.layers.iter().map(|layer| array_bytes::<Arc<[u8]>>(layer.pages.len()));
        array_bytes::<Layer>(self.layers.len()) + pages.sum::<usize>()
    }
}
