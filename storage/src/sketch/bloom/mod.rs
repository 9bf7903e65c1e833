//! Scalable Bloom filters.
//!
//! Invariant: an item that was added is always found. When a layer is full a larger one is added,
//! each allowed half the false positives of the one before, so that together they stay within the
//! rate that was asked for.

mod format;
mod legacy;

pub use format::{BadChunk, LayerShape};

use super::{Contents, Pages, Refusal, check_room};
use crate::collections::cow::{Part, array_bytes};
use murmur2::{murmur2, murmur64a};

/// The module's values for ln 2 and its square. Their last digits decide some sizes.
#[allow(clippy::approx_constant)]
const LN_2: f64 = 0.693_147_180_559_945;
const LN_2_SQUARED: f64 = 0.480_453_013_918_201;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Hashing {
    Murmur64,
    /// Only in filters that the module's first versions made.
    Murmur32,
    /// See [`legacy`].
    Legacy,
}

#[derive(Clone)]
pub struct Filter {
    hashing: Hashing,
    /// A new layer's size is a power of two, as in the module's first versions.
    rounds_up: bool,
    scales: bool,
    expansion: u32,
    items: u64,
    layers: Vec<Layer>,
}

#[derive(Clone)]
pub struct Layer {
    pub shape: LayerShape,
    pub bits: Pages,
}

impl Layer {
    fn empty(shape: LayerShape) -> Self {
        Self { bits: Pages::zeros((shape.bits / 8) as usize), shape }
    }

    /// The byte and the mask of each of an item's bits.
    fn places(
        &self,
        hashing: Hashing,
        (first, step): (u64, u64),
    ) -> impl Iterator<Item = (usize, u8)> + use<> {
        let LayerShape { bits, power, hashes, .. } = self.shape;
        let range = if power == 0 { bits } else { 1 << power };
        (0..u64::from(hashes)).map(move |index| {
            let point = first.wrapping_add(index.wrapping_mul(step));
            let bit = match hashing {
                Hashing::Legacy => legacy::bit(point, range),
                _ => point % range,
            };
            ((bit / 8) as usize, 1 << (bit % 8))
        })
    }
}

impl Filter {
    /// Takes the factor by which layers grow, and the bytes that the first may use.
    pub fn new(
        error_rate: f64,
        capacity: u64,
        expansion: u32,
        scales: bool,
        room: u64,
    ) -> Result<Self, Refusal> {
        let (hashing, scales) = (Hashing::Murmur64, scales && expansion > 0);
        let mut filter =
            Self { hashing, rounds_up: false, scales, expansion, items: 0, layers: Vec::new() };
        let error_rate = if scales { error_rate / 2.0 } else { error_rate };
        filter.push(filter.next_shape(error_rate, capacity)?, room)?;
        Ok(filter)
    }

    fn next_shape(&self, error_rate: f64, mut capacity: u64) -> Result<LayerShape, Refusal> {
        if !(error_rate > 0.0 && error_rate < 1.0 && capacity > 0) {
            return Err(Refusal::Invalid);
        }
        let bits_per_item = -error_rate.ln() / LN_2_SQUARED;
        let needed = capacity as f64 * bits_per_item;
        let (mut bits, mut power) = ((needed as u64).clamp(1, 1 << 62), 0);
        if self.rounds_up {
            power = bits.ilog2() as u8 + 1;
            bits = 1 << power;
            let spare = ((bits as f64 - needed).trunc() / bits_per_item) as u64;
            capacity = capacity.saturating_add(spare);
        }
        let (bits, hashes) = (bits.next_multiple_of(64), (LN_2 * bits_per_item).ceil() as u32);
        Ok(LayerShape { capacity, error_rate, hashes, bits_per_item, bits, power, items: 0 })
    }

    fn push(&mut self, shape: LayerShape, room: u64) -> Result<(), Refusal> {
        check_room(shape.bits / 8, self.bit_bytes(), room)?;
        self.layers.reserve_exact(1);
        self.layers.push(Layer::empty(shape));
        Ok(())
    }

    fn hash(&self, item: &[u8]) -> (u64, u64) {
        match self.hashing {
            Hashing::Murmur64 => {
                let first = murmur64a(item, 0xc6a4_a793_5bd1_e995);
                (first, murmur64a(item, first))
            }
            Hashing::Murmur32 => {
                let first = murmur2(item, 0x9747_b28c);
                (first.into(), murmur2(item, first).into())
            }
            Hashing::Legacy => legacy::hash(item),
        }
    }

    fn contains_hash(&self, hash: (u64, u64)) -> bool {
        self.layers.iter().rev().any(|layer| {
            layer.places(self.hashing, hash).all(|(byte, mask)| layer.bits.byte(byte) & mask != 0)
        })
    }

    pub fn contains(&self, item: &[u8]) -> bool {
        self.contains_hash(self.hash(item))
    }

    /// Returns false if the item seemed to be there already. A new layer may take `room` bytes.
    pub fn add(&mut self, item: &[u8], room: u64) -> Result<bool, Refusal> {
        let hash = self.hash(item);
        if self.contains_hash(hash) {
            return Ok(false);
        }
        let last = self.layers.last().expect("a filter has a layer").shape;
        if last.items >= last.capacity {
            if !self.scales {
                return Err(Refusal::Full);
            }
            let capacity = last.capacity.saturating_mul(self.expansion.into());
            let shape = match self.hashing {
                Hashing::Legacy => self.next_legacy_shape(last.error_rate, capacity),
                _ => self.next_shape(last.error_rate / 2.0, capacity),
            };
            self.push(shape?, room)?;
        }
        let layer = self.layers.last_mut().expect("a filter has a layer");
        for (byte, mask) in layer.places(self.hashing, hash) {
            *layer.bits.byte_mut(byte) |= mask;
        }
        layer.shape.items += 1;
        self.items = self.items.saturating_add(1);
        Ok(true)
    }

    /// How many additions were new.
    pub fn items(&self) -> u64 {
        self.items
    }

    /// How many items fit before another layer is needed.
    pub fn capacity(&self) -> u64 {
        self.layers.iter().fold(0, |sum, layer| layer.shape.capacity.saturating_add(sum))
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    pub fn bit_bytes(&self) -> u64 {
        self.layers.iter().map(|layer| layer.bits.size() as u64).sum()
    }

    /// A filter that does not scale has one too, which means nothing.
    pub fn expansion(&self) -> u32 {
        self.expansion
    }

    pub fn scales(&self) -> bool {
        self.scales
    }

    pub fn hash_width(&self) -> u32 {
        if self.hashing == Hashing::Murmur32 { 32 } else { 64 }
    }
}

impl Contents for Filter {
    const NAME: &str = "MBbloom--";

    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Pages> {
        self.layers.iter_mut().map(|layer| &mut layer.bits)
    }
}

impl Part for Filter {
    fn own_bytes(&self) -> usize {
        let lists = self.layers.iter().map(|layer| layer.bits.own_bytes());
        array_bytes::<Layer>(self.layers.len()) + lists.sum::<usize>()
    }

    fn whole_bytes(&self) -> usize {
        let bits = self.layers.iter().map(|layer| layer.bits.whole_bytes());
        size_of_val(&*self.layers) + bits.sum::<usize>()
    }
}
