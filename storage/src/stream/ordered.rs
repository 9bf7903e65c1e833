//! An ordered map in shared chunks, quickest when keys arrive last and leave first.
//!
//! Invariant: no chunk is empty, and keys ascend within and across chunks.

use crate::collections::cow::{CowArc, Part, array_bytes};
use std::collections::VecDeque;

const CHUNK: usize = if cfg!(test) { 4 } else { 128 };

#[derive(Clone)]
pub struct Ordered<K: Clone, V: Clone> {
    chunks: VecDeque<CowArc<VecDeque<(K, V)>>>,
    len: usize,
}

impl<K: Clone, V: Clone> Default for Ordered<K, V> {
    fn default() -> Self {
        Self { chunks: VecDeque::new(), len: 0 }
    }
}

impl<K: Ord + Copy, V: Clone> Ordered<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The chunk and the index at which `key` is, or would be. Past the end, a missing chunk.
    fn place(&self, key: K) -> (usize, usize) {
        let chunk = self.chunks.partition_point(|items| items[items.len() - 1].0 < key);
        (chunk, self.chunks.get(chunk).map_or(0, |items| items.partition_point(|i| i.0 < key)))
    }

    pub fn get(&self, key: K) -> Option<&V> {
        self.from(key).next().filter(|item| item.0 == key).map(|item| &item.1)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &(K, V)> {
        self.chunks.iter().flat_map(|items| items.iter())
    }

    /// The items whose keys are at least `key`.
    pub fn from(&self, key: K) -> impl Iterator<Item = &(K, V)> {
        let (chunk, mut index) = self.place(key);
        self.chunks.range(chunk..).flat_map(move |items| items.range(std::mem::take(&mut index)..))
    }

    /// Adds a key that is not there.
    pub fn insert(&mut self, key: K, value: V) {
        self.len += 1;
        let (chunk, index) = self.place(key);
        if chunk == self.chunks.len() {
            match self.chunks.back_mut().filter(|items| items.len() < CHUNK) {
                Some(items) => CowArc::make_mut(items).push_back((key, value)),
                None => self.chunks.push_back(CowArc::new([(key, value)].into())),
            }
            return;
        }
        let items = CowArc::make_mut(&mut self.chunks[chunk]);
        items.insert(index, (key, value));
        if items.len() > CHUNK {
            let upper = items.split_off(CHUNK / 2);
            items.shrink_to(CHUNK);
            self.chunks.insert(chunk + 1, CowArc::new(upper));
        }
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        let (chunk, index) = self.place(key);
        let items = CowArc::make_mut(self.chunks.get_mut(chunk).filter(|i| i[index].0 == key)?);
        let (_, value) = items.remove(index)?;
        if items.is_empty() {
            self.chunks.remove(chunk);
        } else if items.len() * 8 <= items.capacity() {
            items.shrink_to_fit();
        }
        self.len -= 1;
        Some(value)
    }

    /// Its memory without the chunks, which a copy shares.
    pub fn own_bytes(&self) -> usize {
        array_bytes::<usize>(self.chunks.capacity())
    }

    pub fn heap_bytes(&self) -> usize {
        self.len * size_of::<(K, V)>() + self.chunks.len() * 64
    }
}

impl<T: Clone> Part for VecDeque<T> {
    fn own_bytes(&self) -> usize {
        array_bytes::<T>(self.capacity())
    }
}
