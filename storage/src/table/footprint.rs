//! Measures and defragments the memory that values hold outside their entries.

use super::layout::{Layout, MAX_SHORT_STRING};
use super::segment::TAGS;
use super::{Entry, SlotId, Table, slab};
use crate::string::heap_bytes_of;
use crate::value::{Kind, KindVisitor, Object};
use ostraca_packing::PackedRef;

/// The index's bytes for one key: its slot, and a share of the empty slots.
const INDEX_BYTES: usize = 10;
/// Copying this much is one unit of effort.
const BYTES_PER_MOVE: usize = 2048;
/// One move is charged for no more than this, since a large collection moves a few chunks at a time.
const MAX_CHARGED_BYTES: usize = 128 * 1024;

impl Entry<'_> {
    /// All the memory that the key takes.
    #[inline]
    pub fn total_bytes(self) -> usize {
        struct HeapBytes<'a>(Entry<'a>);
        impl KindVisitor for HeapBytes<'_> {
            type Output = usize;
            fn visit<T: Object>(self) -> usize {
                self.0.object().map_or(0, T::heap_bytes)
            }
        }
        INDEX_BYTES + self.block_size() + self.stored_kind().dispatch(HeapBytes(self))
    }

    /// The length of a string, whether it is packed or not.
    pub fn string_length(self) -> Option<usize> {
        self.string().map(<[u8]>::len).or_else(|| self.packed().map(PackedRef::len))
    }

    /// The [total](Self::total_bytes) that the key would have if nothing were packed. A string's
    /// follows from its length alone, so it does not even tell whether the string is packed.
    pub fn plain_bytes(self) -> usize {
        let Some(length) = self.string_length() else { return self.total_bytes() };
        let heap = if length > MAX_SHORT_STRING { heap_bytes_of(length) } else { 0 };
        INDEX_BYTES + self.plain_block_size() + heap
    }

    /// The same for the [size of its block](Self::block_size).
    pub fn plain_block_size(self) -> usize {
        let layout = match self.packed().map(PackedRef::len) {
            None => return self.block_size(),
            Some(length @ ..=MAX_SHORT_STRING) => {
                Layout::of_string(self.key(), length, false, &self.meta())
            }
            Some(_) => Layout::of_object(self.key(), Kind::String, &self.meta()),
        };
        slab::block_size(layout.size())
    }
}

/// Where a pass of [`Table::defragment`] stands. Changes to the table only make it skip or repeat.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct DefragCursor {
    hash: u64,
    /// How many keys of that hash's home bucket are done.
    done: usize,
    /// The cursor within the next key's value.
    inner: u64,
}

impl DefragCursor {
    pub fn is_at_start(self) -> bool {
        self == Self::default()
    }
}

/// What a step of defragmentation did.
#[derive(Default)]
pub struct Moves {
    /// Values, or parts of large collections.
    pub parts: u64,
    pub keys: u64,
    /// The keys that had nothing to move.
    pub skipped_keys: u64,
}

impl Table {
    /// Allocates some values anew, so that they fill the allocator's holes and leave its sparse
    /// pages. The cursor is back at its start when the pass is over.
    pub fn defragment(&mut self, cursor: &mut DefragCursor, effort: usize) -> Moves {
        let (mut spent, mut moved) = (0, Moves::default());
        loop {
            let index = self.segment_of(cursor.hash);
            let segment = &self.segments[index];
            let tags = segment.tags_at_home(segment.tag(cursor.hash));
            let next = segment.hash_at(tags.end.min(TAGS));
            let place = segment.places(tags).nth(cursor.done);
            if let Some(place) = place {
                let is_first_part = cursor.inner == 0;
                let cost = self.move_value(SlotId::new(index, place), &mut cursor.inner);
                spent += 1 + cost;
                moved.parts += u64::from(cost > 0);
                moved.keys += u64::from(is_first_part && cost > 0);
                moved.skipped_keys += u64::from(is_first_part && cost == 0);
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
    fn move_value(&mut self, id: SlotId, inner: &mut u64) -> usize {
        struct Defragment<'a>(&'a mut Table, SlotId, u64);
        impl KindVisitor for Defragment<'_> {
            type Output = Option<u64>;
            fn visit<T: Object>(self) -> Option<u64> {
                let Defragment(table, id, cursor) = self;
                table.object_mut::<T>(id)?.defragment(cursor)
            }
        }
        let entry = self.entry(id);
        let (kind, bytes) = (entry.stored_kind(), entry.total_bytes());
        let before = entry.size_class();
        let next = kind.dispatch(Defragment(self, id, *inner));
        self.reclassify(id, before);
        *inner = next.unwrap_or(0);
        next.map_or(0, |_| 1 + bytes.min(MAX_CHARGED_BYTES) / BYTES_PER_MOVE)
    }
}
