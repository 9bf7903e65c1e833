//! The memory that entries hold outside their blocks: measuring it, and moving it.

use super::segment::TAGS;
use super::{Entry, Position, Table};
use crate::bloom::Bloom;
use crate::collections::{Hash, List, Set, SortedSet};
use crate::stream::Stream;
use crate::value::{Kind, LongString, string_heap_bytes};
use std::sync::Arc;

/// A slot, and its share of the empty ones.
const INDEX_BYTES: usize = 10;
/// A longer string has pages of its own, and so leaves no holes.
const LONGEST_MOVED: usize = 512 * 1024;
/// Copying this much is one unit of effort.
const BYTES_PER_MOVE: usize = 2048;

impl Entry<'_> {
    /// All the memory that the key takes.
    #[inline]
    pub fn total_bytes(self) -> usize {
        let heap_bytes = match self.kind() {
            Kind::String => self.object().map(string_heap_bytes),
            Kind::List => self.object().map(List::heap_bytes),
            Kind::Set => self.object().map(Set::heap_bytes),
            Kind::SortedSet => self.object().map(SortedSet::heap_bytes),
            Kind::Hash => self.object().map(Hash::heap_bytes),
            Kind::Stream => self.object().map(Stream::heap_bytes),
            Kind::Bloom => self.object().map(Bloom::heap_bytes),
        };
        INDEX_BYTES + self.block_size() + heap_bytes.unwrap_or(0)
    }
}

/// Where a pass of [`Table::defragment`] stands. Changes to the table only make it skip or repeat.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct DefragCursor {
    hash: u64,
    /// How many keys at that hash's home are done.
    done: usize,
    /// Within the next one's collection.
    inner: u64,
}

impl DefragCursor {
    pub fn is_at_start(self) -> bool {
        self == Self::default()
    }
}

impl Table {
    /// Allocates some values anew, so that they fill the allocator's holes and leave its sparse
    /// pages. Returns how many it moved. The cursor is back at its start when the pass is over.
    pub fn defragment(&mut self, cursor: &mut DefragCursor, effort: usize) -> usize {
        let (mut spent, mut moved) = (0, 0);
        loop {
            let index = self.segment_of(cursor.hash);
            let segment = &self.segments[index];
            let tags = segment.tags_at_home(segment.tag(cursor.hash));
            let next = segment.hash_at(tags.end.min(TAGS));
            let place = segment.places(tags).nth(cursor.done);
            if let Some(place) = place {
                let cost = self.move_value(Position::new(index, place), &mut cursor.inner);
                (spent, moved) = (spent + 1 + cost, moved + usize::from(cost > 0));
                cursor.done += usize::from(cursor.inner == 0);
            } else {
                *cursor = DefragCursor { hash: next, ..DefragCursor::default() };
            }
            if spent >= effort || cursor.is_at_start() {
                return moved;
            }
        }
    }

    /// Moves the value, or its part at `inner`, and returns the effort: 0 if nothing can move.
    fn move_value(&mut self, position: Position, inner: &mut u64) -> usize {
        let entry = self.entry(position);
        let (kind, bytes, from) = (entry.kind(), entry.total_bytes(), *inner);
        let next = match kind {
            Kind::String if bytes <= LONGEST_MOVED => {
                let string = self.object_mut::<LongString>(position);
                string.filter(|string| Arc::strong_count(string) == 1).map(|string| {
                    *string = Arc::new(string.to_vec());
                    0
                })
            }
            Kind::List => self.object_mut::<List>(position).map(|it| it.defragment(from)),
            Kind::Set => self.object_mut::<Set>(position).map(|it| it.defragment(from)),
            Kind::SortedSet => self.object_mut::<SortedSet>(position).map(|it| it.defragment(from)),
            Kind::Hash => self.object_mut::<Hash>(position).map(|it| it.defragment(from)),
            Kind::String | Kind::Stream | Kind::Bloom => None,
        };
        *inner = next.unwrap_or(0);
        next.map_or(0, |_| 1 + bytes.min(LONGEST_MOVED / 4) / BYTES_PER_MOVE)
    }
}
