//! Count-min sketches: rows of counters, of which an item has one in each row.
//!
//! Invariant: an estimate is never below the true count. A counter stops at `u32::MAX`.

use super::{Contents, Pages, Refusal, check_room};
use crate::collections::cow::Part;
use murmur2::murmur2;

#[derive(Clone)]
pub struct Counters {
    width: usize,
    depth: usize,
    total: u64,
    cells: Pages,
}

/// The index of an item's cell in each row of a table.
pub(super) fn cells(item: &[u8], width: usize, depth: usize) -> impl Iterator<Item = usize> {
    (0..depth).map(move |row| row * width + murmur2(item, row as u32) as usize % width)
}

impl Counters {
    /// Takes a positive width and depth, and the bytes that it may use.
    pub fn new(width: u64, depth: u64, room: u64) -> Result<Self, Refusal> {
        let bytes = check_room(width.saturating_mul(depth).saturating_mul(4), 0, room)?;
        Self::from_parts(width, depth, 0, Pages::zeros(bytes as usize)).ok_or(Refusal::Invalid)
    }

    /// `None` unless they make a sketch.
    pub fn from_parts(width: u64, depth: u64, total: u64, cells: Pages) -> Option<Self> {
        let bytes = width.checked_mul(depth)?.checked_mul(4)?;
        let (width, depth) = (width as usize, depth as usize);
        (bytes > 0 && bytes == cells.size() as u64).then_some(Self { width, depth, total, cells })
    }

    /// Returns the new estimate.
    pub fn add(&mut self, item: &[u8], count: u64) -> u32 {
        let mut least = u32::MAX;
        for cell in cells(item, self.width, self.depth) {
            let sum = self.cells.number(cell).saturating_add(count.min(u32::MAX.into()) as u32);
            self.cells.set_number(cell, sum);
            least = least.min(sum);
        }
        self.total = self.total.wrapping_add(count);
        least
    }

    pub fn estimate(&self, item: &[u8]) -> u32 {
        cells(item, self.width, self.depth).map(|cell| self.cells.number(cell)).min().unwrap_or(0)
    }

    /// The weighted sum of sketches with this one's dimensions. `None` if a count is out of range.
    pub fn weighted_sum(&self, sources: &[(&Self, i64)]) -> Option<Self> {
        let mut total = 0i64;
        for (source, weight) in sources {
            let product = i128::from(source.total) * i128::from(*weight);
            total = total.checked_add(product.try_into().ok()?)?;
        }
        let mut cells = Pages::zeros(self.cells.size());
        let (mut offset, mut sums, mut bytes) = (0, Vec::new(), Vec::new());
        for piece in self.cells.pieces() {
            sums.clear();
            sums.resize(piece.len() / 4, 0i64);
            for (source, weight) in sources {
                let (counters, _) =
                    source.cells.read(offset..offset + piece.len()).next()?.as_chunks();
                for (sum, counter) in sums.iter_mut().zip(counters) {
                    let product = weight.checked_mul(u32::from_le_bytes(*counter).into())?;
                    *sum = sum.checked_add(product)?;
                }
            }
            bytes.clear();
            for sum in &sums {
                bytes.extend(u32::try_from(*sum).ok()?.to_le_bytes());
            }
            cells.write(offset, &bytes);
            offset += piece.len();
        }
        Some(Self { width: self.width, depth: self.depth, total: total.try_into().ok()?, cells })
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The sum of all that was added.
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn cells(&self) -> &Pages {
        &self.cells
    }
}

impl Contents for Counters {
    const NAME: &str = "CMSk-TYPE";

    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Pages> {
        std::iter::once(&mut self.cells)
    }
}

impl Part for Counters {
    fn own_bytes(&self) -> usize {
        self.cells.own_bytes()
    }

    fn whole_bytes(&self) -> usize {
        self.cells.whole_bytes()
    }
}
