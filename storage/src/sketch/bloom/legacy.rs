//! The filters of ostraca's first release, which has its own hash, sizes and stored form.
//!
//! Invariant: such a filter keeps all three for life. Its items are not known, so it cannot be
//! converted. That release's AOF leaves out an item that seemed to be there already, so a replay
//! under another hash would lose that item.
//!
//! ```text
//! header = "OBF1", error rate, expansion, items, layer count, layer..., XXH3 of all that
//! layer  = capacity, hashes, bytes
//! ```
//!
//! Each number is eight bytes, little-endian. Every layer's shape has the whole filter's error rate.

use super::format::MOST_HASHES;
use super::{Filter, Hashing, Layer, LayerShape};
use crate::sketch::{Refusal, take};
use std::f64::consts::LN_2;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

const MAGIC: &[u8] = b"OBF1";
const MOST_LAYERS: usize = 1024;
/// The most bytes that all of its bits may take.
const LARGEST: u64 = 4 << 30;

/// The first of an item's points, and the step to each next.
pub(super) fn hash(item: &[u8]) -> (u64, u64) {
    let hash = xxh3_128(item);
    let step = (hash >> 64) as u64 | 1;
    ((hash as u64).wrapping_add(step), step)
}

pub(super) fn bit(point: u64, bits: u64) -> u64 {
    let scrambled = (point ^ point >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((u128::from(scrambled) * u128::from(bits)) >> 64) as u64
}

fn shape(error_rate: f64, capacity: u64, hashes: u32, bytes: u64, items: u64) -> LayerShape {
    let bits = bytes.saturating_mul(8);
    let bits_per_item = bits as f64 / capacity as f64;
    LayerShape { capacity, error_rate, hashes, bits_per_item, bits, power: 0, items }
}

impl Filter {
    fn empty_legacy(expansion: u32, items: u64) -> Self {
        let (hashing, scales) = (Hashing::Legacy, expansion > 0);
        Self { hashing, rounds_up: false, scales, expansion, items, layers: Vec::new() }
    }

    /// What the first release's BF.RESERVE made. An expansion of 0 means that it does not scale.
    pub fn legacy(error_rate: f64, capacity: u64, expansion: u32) -> Result<Self, Refusal> {
        let mut filter = Self::empty_legacy(expansion, 0);
        filter.push(filter.next_legacy_shape(error_rate, capacity)?, u64::MAX)?;
        Ok(filter)
    }

    pub fn is_legacy(&self) -> bool {
        self.hashing == Hashing::Legacy
    }

    pub(super) fn next_legacy_shape(
        &self,
        rate: f64,
        capacity: u64,
    ) -> Result<LayerShape, Refusal> {
        let hashes = (self.layers.len() + usize::from(self.scales)) as f64 - rate.log2();
        let bytes = ((capacity as f64 * hashes / LN_2 / 64.0).ceil() as u64).saturating_mul(8);
        if self.layers.len() == MOST_LAYERS || bytes > LARGEST - self.bit_bytes() {
            return Err(Refusal::TooLarge);
        }
        Ok(shape(rate, capacity, (hashes.round() as u32).max(1), bytes, 0))
    }

    pub(super) fn legacy_header(&self) -> Vec<u8> {
        let (rate, count) = (self.layers[0].shape.error_rate, self.layers.len() as u64);
        let numbers = [rate.to_bits(), self.expansion.into(), self.items, count];
        let shapes = self.layers.iter().map(|layer| layer.shape);
        let layers = shapes.flat_map(|it| [it.capacity, it.hashes.into(), it.bits / 8]);
        let mut header = MAGIC.to_vec();
        header.extend(numbers.into_iter().chain(layers).flat_map(u64::to_le_bytes));
        header.extend(xxh3_64(&header).to_le_bytes());
        header
    }

    /// Returns a filter without layers, the shapes of those, and what follows the header.
    pub(super) fn read_legacy_header(bytes: &[u8]) -> Option<(Self, Vec<LayerShape>, &[u8])> {
        let mut rest = bytes.strip_prefix(MAGIC)?;
        let mut number = || take(&mut rest).map(u64::from_le_bytes);
        let rate = Some(f64::from_bits(number()?)).filter(|rate| *rate > 0.0 && *rate < 1.0)?;
        let filter = Self::empty_legacy(number()?.try_into().ok()?, number()?);
        let count = number().filter(|count| (1..=MOST_LAYERS as u64).contains(count))?;
        let (mut shapes, mut room, mut items) = (Vec::new(), LARGEST, filter.items);
        for _ in 0..count {
            let capacity = number().filter(|capacity| (1..1 << 52).contains(capacity))?;
            let hashes = number().filter(|hashes| (1..=MOST_HASHES.into()).contains(hashes))?;
            let size = number().filter(|size| (1..=room).contains(size))?;
            shapes.push(shape(rate, capacity, hashes as u32, size, items.min(capacity)));
            room -= size;
            items -= items.min(capacity);
        }
        let checksum = number()?;
        let is_intact = checksum == xxh3_64(&bytes[..bytes.len() - rest.len() - 8]);
        (is_intact && items == 0).then_some((filter, shapes, rest))
    }

    /// Reads the stored form, which is the header and then the bits of each layer.
    pub fn from_legacy_bytes(bytes: &[u8]) -> Option<Self> {
        let (mut filter, shapes, bits) = Self::read_legacy_header(bytes)?;
        if bits.len() as u64 != shapes.iter().map(|shape| shape.bits / 8).sum() {
            return None;
        }
        filter.layers = shapes.into_iter().map(Layer::empty).collect();
        filter.write_bits(0, bits).ok().map(|()| filter)
    }
}
