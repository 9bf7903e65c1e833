//! The most frequent items of a stream, by HeavyKeeper (Gong and others, 2018).
//!
//! A cell counts one fingerprint. Another item that lands there wears the count down, by a chance
//! that falls as the count rises, and takes the cell over at zero. A heap keeps the k leaders.
//!
//! Invariant: chance comes from a counter that is part of the value, so a replay gives the same value.

use super::count_min::cells;
use super::{Contents, Pages, Refusal, check_room};
use crate::collections::cow::{Part, array_bytes};
use murmur2::murmur2;
use triomphe::Arc;
use xxhash_rust::xxh3::xxh3_64;

const FINGERPRINT_SEED: u32 = 1919;

/// A place in the heap. The default is an unused one.
#[derive(Clone, Default)]
pub struct Leader {
    pub fingerprint: u32,
    pub count: u32,
    pub item: Option<Arc<[u8]>>,
}

impl Leader {
    fn item_bytes(&self) -> usize {
        self.item.as_ref().map_or(0, |item| size_of::<usize>() + item.len())
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub width: u32,
    pub depth: u32,
    pub decay: f64,
}

impl Shape {
    fn bytes(self) -> u64 {
        (u64::from(self.width) * u64::from(self.depth)).saturating_mul(8)
    }
}

#[derive(Clone)]
pub struct Ranking {
    shape: Shape,
    /// A fingerprint and a count for each cell.
    cells: Pages,
    /// The least count comes first.
    heap: Box<[Leader]>,
    item_bytes: usize,
    /// How many random numbers have been drawn.
    draws: u64,
}

impl Ranking {
    pub fn new(k: u32, shape: Shape, room: u64) -> Result<Self, Refusal> {
        check_room(shape.bytes().saturating_add(Self::heap_bytes(k)), 0, room)?;
        let heap = vec![Leader::default(); k as usize];
        Self::from_parts(shape, Pages::zeros(shape.bytes() as usize), heap, 0)
            .ok_or(Refusal::Invalid)
    }

    /// What the heap of a new one takes at once.
    pub fn heap_bytes(k: u32) -> u64 {
        u64::from(k) * size_of::<Leader>() as u64
    }

    /// `None` unless they make a ranking.
    pub fn from_parts(shape: Shape, cells: Pages, heap: Vec<Leader>, draws: u64) -> Option<Self> {
        let is_valid = (shape.decay > 0.0 && shape.decay <= 1.0)
            && (cells.size() > 0 && cells.size() as u64 == shape.bytes())
            && !heap.is_empty();
        let item_bytes = heap.iter().map(Leader::item_bytes).sum();
        is_valid.then_some(Self { shape, cells, heap: heap.into(), item_bytes, draws })
    }

    fn cells_of<'i>(&self, item: &'i [u8]) -> impl Iterator<Item = usize> + use<'i> {
        cells(item, self.shape.width as usize, self.shape.depth as usize)
    }

    fn cell(&self, index: usize) -> (u32, u32) {
        (self.cells.number(2 * index), self.cells.number(2 * index + 1))
    }

    fn position(&self, item: &[u8], fingerprint: u32) -> Option<usize> {
        let is_it = |it: &Leader| it.fingerprint == fingerprint && it.item.as_deref() == Some(item);
        self.heap.iter().rposition(is_it)
    }

    /// How many hits pass before one lowers this count. Drawing that at once saves a draw for each.
    fn misses_before_decay(&mut self, count: u32) -> u32 {
        self.draws = self.draws.wrapping_add(1);
        let uniform =
            ((xxh3_64(&self.draws.to_le_bytes()) >> 11) as f64 + 0.5) / (1u64 << 53) as f64;
        let chance = self.shape.decay.powf(count.into());
        (uniform.ln() / (-chance).ln_1p()) as u32
    }

    /// What a cell holds after `hits` of an item.
    fn after_hits(&mut self, index: usize, fingerprint: u32, mut hits: u32) -> (u32, u32) {
        let (owner, mut count) = self.cell(index);
        if count == 0 || owner == fingerprint {
            return (fingerprint, count.saturating_add(hits));
        }
        while hits > 0 {
            hits = hits.saturating_sub(self.misses_before_decay(count));
            if hits > 0 {
                count -= 1;
                if count == 0 {
                    return (fingerprint, hits);
                }
                hits -= 1;
            }
        }
        (owner, count)
    }

    /// Returns the item that this one has pushed out of the leaders.
    pub fn add(&mut self, item: &[u8], hits: u32) -> Option<Arc<[u8]>> {
        let (fingerprint, mut count) = (murmur2(item, FINGERPRINT_SEED), 0);
        for index in self.cells_of(item) {
            let (owner, new) = self.after_hits(index, fingerprint, hits);
            self.cells.set_number(2 * index, owner);
            self.cells.set_number(2 * index + 1, new);
            if owner == fingerprint {
                count = count.max(new);
            }
        }
        if count < self.heap[0].count {
            return None;
        }
        if let Some(position) = self.position(item, fingerprint) {
            self.heap[position].count = count;
            self.sift_down(position);
            return None;
        }
        let leader = Leader { fingerprint, count, item: Some(item.into()) };
        self.item_bytes += leader.item_bytes();
        let expelled = std::mem::replace(&mut self.heap[0], leader);
        self.item_bytes -= expelled.item_bytes();
        self.sift_down(0);
        expelled.item
    }

    /// Only the first step passes an equal count. That decides which of equals is expelled next.
    fn sift_down(&mut self, start: usize) {
        let (heap, mut at) = (&mut self.heap, start);
        let children = |at: usize, length: usize| 2 * at + 1..length.min(2 * at + 3);
        while let Some(child) = children(at, heap.len()).min_by_key(|child| heap[*child].count) {
            let (own, least) = (heap[at].count, heap[child].count);
            if least > own || least == own && at != start {
                break;
            }
            heap.swap(at, child);
            at = child;
        }
    }

    pub fn is_leader(&self, item: &[u8]) -> bool {
        self.position(item, murmur2(item, FINGERPRINT_SEED)).is_some()
    }

    pub fn estimate(&self, item: &[u8]) -> u32 {
        let fingerprint = murmur2(item, FINGERPRINT_SEED);
        let least = self.position(item, fingerprint).map_or(0, |_| self.heap[0].count);
        let cells = self.cells_of(item).map(|index| self.cell(index));
        let own = cells.filter(|(owner, count)| *owner == fingerprint && *count >= least);
        own.map(|(_, count)| count).max().unwrap_or(0)
    }

    /// The items and their counts, the most frequent first.
    pub fn leaders(&self) -> Vec<(&[u8], u32)> {
        let counted = self.heap.iter().filter(|leader| leader.count > 0);
        let mut leaders: Vec<_> =
            counted.map(|it| (it.item.as_deref().unwrap_or_default(), it.count)).collect();
        leaders.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        leaders
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn cells(&self) -> &Pages {
        &self.cells
    }

    /// It has k places.
    pub fn heap(&self) -> &[Leader] {
        &self.heap
    }

    pub fn draws(&self) -> u64 {
        self.draws
    }
}

impl Contents for Ranking {
    const NAME: &str = "TopK-TYPE";

    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Pages> {
        std::iter::once(&mut self.cells)
    }
}

impl Part for Ranking {
    fn own_bytes(&self) -> usize {
        self.cells.own_bytes() + array_bytes::<Leader>(self.heap.len())
    }

    fn whole_bytes(&self) -> usize {
        self.cells.whole_bytes() + size_of_val(&*self.heap) + self.item_bytes
    }
}
