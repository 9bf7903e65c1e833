//! A filter as bytes: a header, then the bits of each layer.
//!
//! ```text
//! header = "OBF1", error rate, expansion, items, layer count, layer..., XXH3 of all that
//! layer  = capacity, hashes, bytes
//! ```
//!
//! Each number is eight bytes, little-endian. Any bits are valid, so only the header is checked.

use super::{Bloom, Filter, Layer, MOST_LAYERS, PAGE};
use crate::collections::cow::CowArc;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

const MAGIC: &[u8] = b"OBF1";

/// More than the smallest error rate needs in the last layer.
const MOST_HASHES: u64 = 4096;

impl Bloom {
    pub fn header(&self) -> Vec<u8> {
        let Filter { error_rate, expansion, items, layers } = self.filter();
        let numbers = [error_rate.to_bits(), (*expansion).into(), *items, layers.len() as u64];
        let layers = layers.iter().flat_map(|l| [l.capacity, l.hashes.into(), l.bytes]);
        let mut header = MAGIC.to_vec();
        header.extend(numbers.into_iter().chain(layers).flat_map(u64::to_le_bytes));
        header.extend(xxh3_64(&header).to_le_bytes());
        header
    }

    /// The bits, in order and in pieces of a few kilobytes.
    pub fn pages(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.filter().layers.iter().flat_map(|layer| &layer.pages).map(|page| &**page)
    }

    /// The sum of the lengths of [`Bloom::pages`].
    pub fn bit_bytes(&self) -> u64 {
        self.filter().layers.iter().map(|layer| layer.bytes).sum()
    }

    /// Reads the header at the start of `bytes`. Returns a filter with no bit set, and the rest.
    pub fn from_header(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let mut rest = bytes.strip_prefix(MAGIC)?;
        let mut number = || Some(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?));
        let error_rate = Some(f64::from_bits(number()?)).filter(|r| *r > 0.0 && *r < 1.0)?;
        let (expansion, items) = (number()?.try_into().ok()?, number()?);
        let count = number().filter(|count| (1..=MOST_LAYERS as u64).contains(count))?;
        let mut filter = Filter { error_rate, expansion, items, layers: Vec::new() };
        let mut room = Self::LARGEST;
        for _ in 0..count {
            let capacity = number().filter(|capacity| (1..1 << 52).contains(capacity))?;
            let hashes = number().filter(|hashes| (1..=MOST_HASHES).contains(hashes))?;
            let size = number().filter(|size| (1..=room).contains(size))?;
            room -= size;
            filter.layers.push(Layer::new(capacity, hashes as u32, size));
        }
        let checksum = number()?;
        let bloom = Self(Some(CowArc::new(filter)));
        let intact = checksum == xxh3_64(&bytes[..bytes.len() - rest.len() - 8]);
        (intact && items <= bloom.capacity()).then_some((bloom, rest))
    }

    /// Overwrites bits from a byte offset. Returns false, and changes nothing, past their end.
    #[must_use]
    pub fn write_bits(&mut self, mut offset: u64, mut bits: &[u8]) -> bool {
        if offset.saturating_add(bits.len() as u64) > self.bit_bytes() {
            return false;
        }
        for layer in &mut self.filter_mut().layers {
            while offset < layer.bytes && !bits.is_empty() {
                let page = Arc::make_mut(&mut layer.pages[offset as usize / PAGE]);
                let target = &mut page[offset as usize % PAGE..];
                let (piece, rest) = bits.split_at(target.len().min(bits.len()));
                target[..piece.len()].copy_from_slice(piece);
                (offset, bits) = (offset + piece.len() as u64, rest);
            }
            offset = offset.saturating_sub(layer.bytes);
        }
        true
    }

    /// The inverse of [`Bloom::header`] followed by [`Bloom::pages`].
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (mut bloom, bits) = Self::from_header(bytes)?;
        (bits.len() as u64 == bloom.bit_bytes() && bloom.write_bits(0, bits)).then_some(bloom)
    }
}
