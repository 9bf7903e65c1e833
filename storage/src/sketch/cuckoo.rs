//! Cuckoo filters: a byte of each item's hash, in one of two buckets of some layer.
//!
//! Invariant: a layer's number of buckets is a power of two. So either of a fingerprint's buckets
//! gives the other, and a bucket of a larger layer gives that of a smaller, without the item.
//!
//! ```text
//! header = items (8), buckets (8), deletions (8), layer count (8), bucket size (2), most kicks (2),
//!          expansion (2)
//! ```

use super::pages::locate;
use super::{Contents, Pages, Refusal, check_room, take};
use crate::collections::cow::{Part, array_bytes};
use murmur2::murmur64a;

const EMPTY: u8 = 0;
const MOST_LAYERS: usize = u16::MAX as usize;
pub const HEADER_BYTES: usize = 38;

#[derive(Clone, Copy)]
pub struct Shape {
    /// In the first layer.
    pub buckets: u64,
    pub bucket_size: u8,
    /// How many fingerprints an insertion may displace before the filter counts as full.
    pub most_kicks: u16,
    /// Each layer is so many times as large as the one before. With 0 there is only one.
    pub expansion: u16,
}

impl Shape {
    /// Rounds the capacity and the expansion as the module does.
    pub fn new(capacity: u64, bucket_size: u8, most_kicks: u16, expansion: u16) -> Self {
        let buckets = (capacity / u64::from(bucket_size)).next_power_of_two();
        let expansion = if expansion == 0 { 0 } else { expansion.next_power_of_two() };
        Self { buckets, bucket_size, most_kicks, expansion }
    }

    fn is_valid(self) -> bool {
        self.buckets.is_power_of_two()
            && (self.bucket_size > 0 && self.most_kicks > 0)
            && (self.expansion == 0 || self.expansion.is_power_of_two())
    }

    fn layer_bytes(self, index: usize) -> u64 {
        let growth = u64::from(self.expansion).saturating_pow(index as u32);
        self.buckets.saturating_mul(growth).saturating_mul(self.bucket_size.into())
    }
}

/// A fingerprint, and a number whose low bits are one of its buckets.
#[derive(Clone, Copy)]
struct Probe {
    fingerprint: u8,
    home: u64,
}

impl Probe {
    fn of(item: &[u8]) -> Self {
        let home = murmur64a(item, 0);
        Self { fingerprint: (home % 255) as u8 + 1, home }
    }

    fn other(self) -> Self {
        Self { home: self.home ^ (u64::from(self.fingerprint) * 0x5bd1_e995), ..self }
    }
}

#[derive(Clone)]
pub struct Filter {
    shape: Shape,
    items: u64,
    /// Since the last compaction.
    deletions: u64,
    layers: Vec<Pages>,
}

impl Filter {
    pub fn new(shape: Shape, room: u64) -> Result<Self, Refusal> {
        let mut filter = Self { shape, items: 0, deletions: 0, layers: Vec::new() };
        filter.grow(room)?;
        Ok(filter)
    }

    /// `None` unless they make a filter.
    pub fn from_parts(
        shape: Shape,
        items: u64,
        deletions: u64,
        layers: Vec<Pages>,
    ) -> Option<Self> {
        let fits = |(index, layer): (usize, &Pages)| {
            layer.size() > 0 && layer.size() as u64 == shape.layer_bytes(index)
        };
        let is_valid = shape.is_valid()
            && (1..=MOST_LAYERS).contains(&layers.len())
            && layers.iter().enumerate().all(fits);
        is_valid.then_some(Self { shape, items, deletions, layers })
    }

    fn grow(&mut self, room: u64) -> Result<(), Refusal> {
        let bytes = check_room(self.shape.layer_bytes(self.layers.len()), self.bytes(), room)?;
        if bytes == 0 {
            return Err(Refusal::Full);
        } else if self.layers.len() == MOST_LAYERS {
            return Err(Refusal::TooLarge);
        }
        self.layers.push(Pages::zeros(bytes as usize));
        Ok(())
    }

    /// The offsets of the slots in the probe's own bucket.
    fn bucket(&self, layer: usize, probe: Probe) -> std::ops::Range<usize> {
        let size = usize::from(self.shape.bucket_size);
        let start = (probe.home as usize & (self.layers[layer].size() / size - 1)) * size;
        start..start + size
    }

    /// The slots of both buckets that hold `byte`.
    fn slots(&self, layer: usize, probe: Probe, byte: u8) -> impl Iterator<Item = usize> {
        let slots = self.bucket(layer, probe).chain(self.bucket(layer, probe.other()));
        slots.filter(move |slot| self.layers[layer].byte(*slot) == byte)
    }

    /// Replaces the first `old` that the probe finds in these layers.
    fn replace(
        &mut self,
        mut layers: impl Iterator<Item = usize>,
        probe: Probe,
        (old, new): (u8, u8),
    ) -> bool {
        let found = layers.find_map(|layer| Some((layer, self.slots(layer, probe, old).next()?)));
        if let Some((layer, slot)) = found {
            *self.layers[layer].byte_mut(slot) = new;
        }
        found.is_some()
    }

    fn copies(&self, item: &[u8]) -> impl Iterator<Item = usize> {
        let probe = Probe::of(item);
        (0..self.layers.len()).flat_map(move |layer| self.slots(layer, probe, probe.fingerprint))
    }

    pub fn contains(&self, item: &[u8]) -> bool {
        self.copies(item).next().is_some()
    }

    pub fn count(&self, item: &[u8]) -> usize {
        self.copies(item).count()
    }

    /// Adds another copy of an item, or changes nothing. A new layer may take `room` bytes.
    pub fn add(&mut self, item: &[u8], room: u64) -> Result<(), Refusal> {
        let probe = Probe::of(item);
        while !self.replace((0..self.layers.len()).rev(), probe, (EMPTY, probe.fingerprint))
            && !self.kick(probe)
        {
            self.grow(room)?;
        }
        self.items = self.items.saturating_add(1);
        Ok(())
    }

    /// Makes room in the last layer, by moving each displaced fingerprint to its other bucket. If
    /// that finds no free slot, it is all taken back.
    fn kick(&mut self, mut probe: Probe) -> bool {
        let (layer, kicks) = (self.layers.len() - 1, usize::from(self.shape.most_kicks));
        let swap = |filter: &mut Self, probe: &mut Probe, turn: usize| {
            let bucket = filter.bucket(layer, *probe);
            let slot = filter.layers[layer].byte_mut(bucket.start + turn % bucket.len());
            std::mem::swap(slot, &mut probe.fingerprint);
        };
        for turn in 0..kicks {
            swap(self, &mut probe, turn);
            probe = probe.other();
            let free = self.bucket(layer, probe).find(|at| self.layers[layer].byte(*at) == EMPTY);
            if let Some(slot) = free {
                *self.layers[layer].byte_mut(slot) = probe.fingerprint;
                return true;
            }
        }
        for turn in (0..kicks).rev() {
            probe = probe.other();
            swap(self, &mut probe, turn);
        }
        false
    }

    /// Whether the next removal will pass over the later layers.
    pub fn is_due_to_compact(&self) -> bool {
        let left = self.items.saturating_sub(1);
        self.layers.len() > 1 && self.deletions.saturating_add(1) as f64 > left as f64 * 0.1
    }

    /// Removes one copy of an item.
    pub fn remove(&mut self, item: &[u8]) -> bool {
        let (probe, is_due) = (Probe::of(item), self.is_due_to_compact());
        if !self.replace((0..self.layers.len()).rev(), probe, (probe.fingerprint, EMPTY)) {
            return false;
        }
        self.items = self.items.saturating_sub(1);
        self.deletions = self.deletions.saturating_add(1);
        if is_due {
            self.compact(false);
        }
        true
    }

    /// Moves fingerprints to earlier layers, and drops the last ones if that empties them. Unless it
    /// `is_thorough`, it stops after a layer that it could not empty.
    pub fn compact(&mut self, is_thorough: bool) {
        let size = usize::from(self.shape.bucket_size);
        for layer in (1..self.layers.len()).rev() {
            let mut is_emptied = true;
            let pages: Vec<_> = self.layers[layer].written().collect();
            for slot in pages.into_iter().flatten() {
                let fingerprint = self.layers[layer].byte(slot);
                if fingerprint == EMPTY {
                    continue;
                }
                let probe = Probe { fingerprint, home: (slot / size) as u64 };
                if self.replace(0..layer, probe, (EMPTY, fingerprint)) {
                    *self.layers[layer].byte_mut(slot) = EMPTY;
                } else {
                    is_emptied = false;
                }
            }
            if is_emptied && layer + 1 == self.layers.len() {
                self.layers.pop();
            } else if !is_emptied && !is_thorough {
                break;
            }
        }
        self.deletions = 0;
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn items(&self) -> u64 {
        self.items
    }

    pub fn deletions(&self) -> u64 {
        self.deletions
    }

    pub fn layers(&self) -> &[Pages] {
        &self.layers
    }

    /// The size of all layers.
    pub fn bytes(&self) -> u64 {
        self.layers.iter().map(|layer| layer.size() as u64).sum()
    }

    pub fn header(&self) -> Vec<u8> {
        let Shape { buckets, bucket_size, most_kicks, expansion } = self.shape;
        let long = [self.items, buckets, self.deletions, self.layers.len() as u64];
        let short = [bucket_size.into(), most_kicks, expansion].map(u16::to_le_bytes);
        [long.map(u64::to_le_bytes).as_flattened(), short.as_flattened()].concat()
    }

    /// A filter whose slots are all empty. They may take `room` bytes.
    pub fn from_header(mut header: &[u8], room: u64) -> Option<Self> {
        let mut long = || take(&mut header).map(u64::from_le_bytes);
        let (items, buckets, deletions, count) = (long()?, long()?, long()?, long()?);
        let mut short = || take(&mut header).map(u16::from_le_bytes);
        let (bucket_size, most_kicks, expansion) = (short()?.try_into().ok()?, short()?, short()?);
        let shape = Shape { buckets, bucket_size, most_kicks, expansion };
        let (mut layers, mut used) = (Vec::new(), 0);
        for index in 0..count.min(MOST_LAYERS as u64 + 1) {
            let bytes = check_room(shape.layer_bytes(index as usize), used, room - used).ok()?;
            layers.push(Pages::zeros(bytes as usize));
            used += bytes;
        }
        Self::from_parts(shape, items, deletions, layers)
    }

    /// Overwrites slots of one layer. Returns false, and changes nothing, if they do not fit.
    #[must_use]
    pub fn write_slots(&mut self, offset: usize, slots: &[u8]) -> bool {
        let found = locate(self.layers.iter(), offset)
            .filter(|(layer, start)| start + slots.len() <= self.layers[*layer].size());
        if let Some((layer, start)) = found {
            self.layers[layer].write(start, slots);
        }
        found.is_some()
    }
}

impl Contents for Filter {
    const NAME: &str = "MBbloomCF";

    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Pages> {
        self.layers.iter_mut()
    }
}

impl Part for Filter {
    fn own_bytes(&self) -> usize {
        let lists: usize = self.layers.iter().map(Pages::own_bytes).sum();
        array_bytes::<Pages>(self.layers.len()) + lists
    }

    fn whole_bytes(&self) -> usize {
        size_of_val(&*self.layers) + self.layers.iter().map(Pages::whole_bytes).sum::<usize>()
    }
}
