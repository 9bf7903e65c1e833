//! A filter in parts, for an RDB, and as the header and chunks of BF.SCANDUMP.
//!
//! ```text
//! header = items (8), layer count (4), options (4), expansion (4), layer...
//! layer  = bytes (8), bits (8), items (8), error rate (8), bits per item (8), hashes (4),
//!          capacity (8), power (1)
//! ```
//!
//! Numbers are little-endian. Any bits are valid, so only the header is checked.

use super::{Filter, Hashing, LN_2, Layer};
use crate::sketch::pages::locate;
use crate::sketch::{Refusal, take};

mod option {
    pub const EXACT_SIZE: u32 = 1;
    pub const WIDE_HASH: u32 = 4;
    pub const NON_SCALING: u32 = 8;
}

/// More than the smallest error rate needs in the last layer.
pub(super) const MOST_HASHES: u32 = 4096;
/// Each layer halves the error rate, and no rate can be halved so often.
const MOST_LAYERS: usize = 1100;

/// All of a layer but its bits.
#[derive(Clone, Copy)]
pub struct LayerShape {
    pub capacity: u64,
    pub error_rate: f64,
    pub hashes: u32,
    pub bits_per_item: f64,
    pub bits: u64,
    /// If not 0, only the first 2 to this power of the bits are used.
    pub power: u8,
    pub items: u64,
}

impl LayerShape {
    fn is_valid(&self) -> bool {
        (self.error_rate > 0.0 && self.error_rate < 1.0)
            && (1..=MOST_HASHES).contains(&self.hashes)
            && f64::from(self.hashes) == (LN_2 * self.bits_per_item).ceil()
            && self.bits.is_multiple_of(8)
            && self.bits.checked_ilog2() >= Some(self.power.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadChunk {
    PastTheEnd,
    /// It begins in one layer, and does not end there.
    TooLong,
}

impl Filter {
    /// The flags that the module stores.
    pub fn options(&self) -> u32 {
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        flag(!self.rounds_up, option::EXACT_SIZE)
            | flag(self.hashing == Hashing::Murmur64, option::WIDE_HASH)
            | flag(!self.scales, option::NON_SCALING)
    }

    fn without_layers(items: u64, options: u32, expansion: u32) -> Option<Self> {
        let has = |flag| options & flag != 0;
        let filter = Self {
            hashing: if has(option::WIDE_HASH) { Hashing::Murmur64 } else { Hashing::Murmur32 },
            rounds_up: !has(option::EXACT_SIZE),
            scales: !has(option::NON_SCALING),
            expansion,
            items,
            layers: Vec::new(),
        };
        (filter.options() == options).then_some(filter)
    }

    /// `None` unless they make a filter.
    pub fn from_parts(
        items: u64,
        options: u32,
        expansion: u32,
        layers: Vec<Layer>,
    ) -> Option<Self> {
        let is_sound =
            |it: &Layer| it.shape.is_valid() && it.shape.bits / 8 == it.bits.size() as u64;
        let is_valid = (1..=MOST_LAYERS).contains(&layers.len()) && layers.iter().all(is_sound);
        is_valid.then_some(Self { layers, ..Self::without_layers(items, options, expansion)? })
    }

    pub fn header(&self) -> Vec<u8> {
        if self.is_legacy() {
            return self.legacy_header();
        }
        let mut header = self.items.to_le_bytes().to_vec();
        let numbers = [self.layers.len() as u32, self.options(), self.expansion];
        header.extend(numbers.map(u32::to_le_bytes).as_flattened());
        for Layer { shape, .. } in &self.layers {
            let [rate, per_item] = [shape.error_rate, shape.bits_per_item].map(f64::to_bits);
            let numbers = [shape.bits / 8, shape.bits, shape.items, rate, per_item];
            header.extend(numbers.map(u64::to_le_bytes).as_flattened());
            header.extend(shape.hashes.to_le_bytes());
            header.extend(shape.capacity.to_le_bytes());
            header.push(shape.power);
        }
        header
    }

    /// A filter with no bit set, from either kind of header. Its bits may take `room` bytes.
    pub fn from_header(header: &[u8], room: u64) -> Result<Self, Refusal> {
        let (mut filter, shapes) = match Self::read_legacy_header(header) {
            Some((filter, shapes, [])) => (filter, shapes),
            _ => Self::read_header(header).ok_or(Refusal::Invalid)?,
        };
        for shape in shapes {
            filter.push(shape, room - filter.bit_bytes())?;
        }
        Ok(filter)
    }

    /// Returns a filter without layers, and the shapes of those.
    fn read_header(mut header: &[u8]) -> Option<(Self, Vec<LayerShape>)> {
        let rest = &mut header;
        let items = u64::from_le_bytes(take(rest)?);
        let mut number = || take(rest).map(u32::from_le_bytes);
        let (count, options, expansion) = (number()? as usize, number()?, number()?);
        let (mut shapes, mut total) = (Vec::new(), 0u64);
        for _ in 0..count.min(MOST_LAYERS) {
            let bytes = u64::from_le_bytes(take(rest)?);
            let shape = LayerShape {
                bits: u64::from_le_bytes(take(rest)?),
                items: u64::from_le_bytes(take(rest)?),
                error_rate: f64::from_le_bytes(take(rest)?),
                bits_per_item: f64::from_le_bytes(take(rest)?),
                hashes: u32::from_le_bytes(take(rest)?),
                capacity: u64::from_le_bytes(take(rest)?),
                power: u8::from_le_bytes(take(rest)?),
            };
            total = total.checked_add(shape.items)?;
            shapes.push(Some(shape).filter(|it| it.is_valid() && it.bits / 8 == bytes)?);
        }
        let is_whole = count > 0 && shapes.len() == count && rest.is_empty() && total == items;
        Self::without_layers(items, options, expansion).filter(|_| is_whole).zip(Some(shapes))
    }

    /// Overwrites bits from a byte offset, or else changes nothing.
    pub fn write_bits(&mut self, offset: usize, mut bits: &[u8]) -> Result<(), BadChunk> {
        let found = locate(self.layers.iter().map(|layer| &layer.bits), offset);
        let (first, mut start) = found.ok_or(BadChunk::PastTheEnd)?;
        // The first release's chunks go on from one layer to the next.
        let end = if self.is_legacy() { self.layers.len() } else { first + 1 };
        let layers = &mut self.layers[first..end];
        if start + bits.len() > layers.iter().map(|layer| layer.bits.size()).sum() {
            return Err(BadChunk::TooLong);
        }
        for layer in layers {
            let (piece, rest) = bits.split_at(bits.len().min(layer.bits.size() - start));
            layer.bits.write(start, piece);
            (start, bits) = (0, rest);
        }
        Ok(())
    }
}
