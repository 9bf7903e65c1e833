//! One key with its value, in one block, and the eight-byte slot that owns it.
//!
//! Invariant: a slot that is not empty holds the address of a block from its table's slab, laid
//! out and initialised as its first bytes say (see [`super::layout`]). Only [`Slot::build`] and
//! [`Slot::overwrite_string`] lay a block out, and a slot cannot be copied. The table passes each
//! slot only its own slab, and empties every slot before it drops that slab.
#![allow(unsafe_code)]

use super::layout::{
    Extension, HEADER_SIZE, LONG_KEY, Layout, MAX_SHORT_STRING, Meta, USAGE_OFFSET,
};
use super::pages::ADDRESS_BITS;
use super::slab::{self, Era, Slab};
use crate::value::{ForObject, Kind, LongString, Object, Value, WithObject};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

/// Toggles each time a snapshot takes the entry.
const MARK: u64 = 1;
/// Repeats the entry's own bit, so that expiry need not visit entries without a deadline.
const VOLATILE: u64 = 2;
const ADDRESS: u64 = (1 << ADDRESS_BITS) - 4;

/// A value on its way into a table.
pub enum Content<'a> {
    String(&'a [u8]),
    Value(Value),
}

/// A view of a key and its value.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    block: NonNull<u8>,
    slot: PhantomData<&'a Slot>,
}

impl<'a> Entry<'a> {
    /// # Safety
    /// The block must hold initialised plain bytes there.
    #[inline]
    unsafe fn read<T: Copy>(self, offset: usize) -> T {
        // SAFETY: the caller vouches for the range, and the borrow of the slot keeps the block.
        unsafe { self.block.add(offset).cast().read_unaligned() }
    }

    #[inline]
    fn layout(self) -> Layout {
        // SAFETY: every entry has a header, and a long key has its length where the layout says.
        unsafe {
            let mut layout = Layout { bits: self.read(0), key_length: self.read::<u8>(2).into() };
            if layout.has_long_key() {
                layout.key_length = self.read::<u32>(layout.long_key_length_offset()) as usize;
            }
            layout
        }
    }

    #[inline]
    pub fn key(self) -> &'a [u8] {
        let layout = self.layout();
        // SAFETY: the key was copied there, and changes only through `&mut Slot`.
        unsafe {
            slice::from_raw_parts(self.block.add(layout.key_offset()).as_ptr(), layout.key_length)
        }
    }

    #[inline]
    pub fn kind(self) -> Kind {
        self.layout().object_kind().unwrap_or(Kind::String)
    }

    #[inline]
    pub fn deadline(self) -> Option<i64> {
        // SAFETY: the bit is set only when a deadline follows the header.
        self.layout().has_deadline().then(|| unsafe { self.read(HEADER_SIZE) })
    }

    #[inline]
    pub fn extension(self) -> Option<Extension> {
        let layout = self.layout();
        // SAFETY: the bit is set only when an extension lies at that offset.
        layout
            .has_extension()
            .then(|| Extension::from_bytes(unsafe { self.read(layout.extension_offset()) }))
    }

    #[inline]
    pub fn usage(self) -> u32 {
        // SAFETY: the header ends with the key's length and the three bytes of usage.
        u32::from_le(unsafe { self.read(USAGE_OFFSET - 1) }) >> 8
    }

    /// A read records its use too, so this needs no exclusive borrow.
    #[inline]
    pub fn set_usage(self, usage: u32) {
        let [low, middle, high, _] = usage.to_le_bytes();
        // SAFETY: the bytes are in the header, which no reference ever covers. A slot is not
        // `Sync`, so no other thread can see the entry.
        unsafe { self.block.add(USAGE_OFFSET).cast().write([low, middle, high]) };
    }

    #[inline]
    pub fn meta(self) -> Meta {
        Meta { deadline: self.deadline(), extension: self.extension(), usage: self.usage() }
    }

    /// The value, if it is a string.
    #[inline]
    pub fn string(self) -> Option<&'a [u8]> {
        let layout = self.layout();
        if !layout.is_short_string() {
            return self.object::<LongString>().map(|string| string.as_slice());
        }
        // SAFETY: the string was written there, and changes only through `&mut Slot`.
        Some(unsafe {
            slice::from_raw_parts(
                self.block.add(layout.value_offset()).as_ptr(),
                layout.value_size(),
            )
        })
    }

    /// Whether the value is a short string that was changed in place.
    pub fn is_edited(self) -> bool {
        self.layout().is_edited()
    }

    /// The value, if it is a `T`. A short string is not a [`LongString`].
    #[inline]
    pub fn object<T: Object>(self) -> Option<&'a T> {
        // SAFETY: `object_pointer` yields an aligned, initialised `T`, which changes only through
        // `&mut Slot`.
        self.object_pointer().map(|object| unsafe { object.as_ref() })
    }

    /// `Object` is sealed and gives each type its own kind, so the form proves the type. An entry
    /// with an object has a size that is a multiple of eight, so the slab aligned it.
    #[inline]
    fn object_pointer<T: Object>(self) -> Option<NonNull<T>> {
        let layout = self.layout();
        // SAFETY: the offset lies inside the block.
        layout.holds(T::KIND).then(|| unsafe { self.block.add(layout.value_offset()).cast() })
    }

    /// A copy of the value that shares whatever is large.
    pub fn content(self) -> Content<'a> {
        struct Share<'a>(Entry<'a>);
        impl ForObject for Share<'_> {
            type Output = Value;
            fn run<T: Object>(self) -> Value {
                self.0.object::<T>().expect("the kind is the entry's own").clone().into()
            }
        }
        match self.layout().object_kind() {
            Some(kind) => Content::Value(kind.dispatch(Share(self))),
            None => Content::String(self.string().expect("not an object")),
        }
    }

    /// The bytes of the entry's own block.
    pub fn block_size(self) -> usize {
        slab::block_size(self.layout().size())
    }
}

/// Where an entry was seen, which leads back to it without a look at its slot.
#[derive(Clone, Copy, Default)]
pub struct Sighting {
    address: usize,
    era: Era,
}

impl Sighting {
    /// An address to prefetch. It leads to no entry, since no slab has the default era.
    #[inline(always)]
    pub fn of_nothing(address: usize) -> Self {
        Self { address, era: Era::default() }
    }

    /// By default 0.
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.address
    }

    /// The entry, if it is this slab's and the slab has freed no block since. Then the block is
    /// still handed out, and so a whole entry, which cannot change while the slab's table is borrowed.
    #[inline(always)]
    pub fn entry<'a>(&self, slab: &'a Slab) -> Option<Entry<'a>> {
        let block = NonNull::new(ptr::with_exposed_provenance_mut(self.address))?;
        (self.era == slab.era()).then_some(Entry { block, slot: PhantomData })
    }
}

/// A tag of 16 bits, an entry's address and two flags; or zero. Dropping a full slot leaks.
#[derive(Default)]
#[repr(transparent)]
pub struct Slot(u64, PhantomData<std::cell::Cell<()>>);

impl Slot {
    pub const EMPTY: Self = Self(0, PhantomData);

    /// A slot with neither tag nor mark.
    #[inline]
    pub fn new(slab: &mut Slab, key: &[u8], content: Content<'_>, meta: &Meta) -> Self {
        struct Place<'a>(&'a mut Slab, &'a [u8], &'a Meta);
        impl WithObject for Place<'_> {
            type Output = Slot;
            fn run<T: Object>(self, object: T) -> Slot {
                let Place(slab, key, meta) = self;
                let layout = Layout::of_object(key, T::KIND, meta);
                // SAFETY: the layout has aligned room for any `Object`, and names this one.
                unsafe { Slot::build(slab, layout, key, meta, |value| value.cast().write(object)) }
            }
        }
        let value = match content {
            Content::String(string) if string.len() <= MAX_SHORT_STRING => {
                return Self::with_string(slab, key, string, string.len(), false, meta);
            }
            Content::Value(Value::String(string)) if string.len() <= MAX_SHORT_STRING => {
                return Self::with_string(slab, key, &string, string.len(), false, meta);
            }
            Content::String(string) => Value::String(Arc::new(string.to_vec())),
            Content::Value(value) => value,
        };
        value.dispatch(Place(slab, key, meta))
    }

    /// A short string that starts with `string` and is padded with zeroes to `length`.
    #[inline]
    pub fn with_string(
        slab: &mut Slab,
        key: &[u8],
        string: &[u8],
        length: usize,
        edited: bool,
        meta: &Meta,
    ) -> Self {
        let padding = length.checked_sub(string.len()).expect("a string only grows");
        let layout = Layout::of_string(key, length, edited, meta);
        // SAFETY: the layout has room for `length` bytes, and all of them are written.
        unsafe {
            Self::build(slab, layout, key, meta, |value| {
                copy(string, value);
                if padding > 0 {
                    value.add(string.len()).write_bytes(0, padding);
                }
            })
        }
    }

    /// # Safety
    /// `layout` must describe `key` and `meta`, and `write_value` must initialise the value that
    /// it describes.
    #[inline]
    unsafe fn build(
        slab: &mut Slab,
        layout: Layout,
        key: &[u8],
        meta: &Meta,
        write_value: impl FnOnce(NonNull<u8>),
    ) -> Self {
        let block = slab.allocate(layout.size());
        let mut slot = Self(block.as_ptr().expose_provenance() as u64, PhantomData);
        // SAFETY: the block is `layout.size()` bytes long, which covers every offset written.
        unsafe {
            block.add(2).write(u8::try_from(key.len()).unwrap_or(LONG_KEY));
            if layout.has_long_key() {
                block.add(layout.long_key_length_offset()).cast().write_unaligned(key.len() as u32);
            }
            slot.write_meta(layout, meta);
            copy(key, block.add(layout.key_offset()));
            write_value(block.add(layout.value_offset()));
        }
        slot
    }

    /// # Safety
    /// `layout` must describe `meta`, and be true of the block once the caller is done.
    #[inline]
    unsafe fn write_meta(&mut self, layout: Layout, meta: &Meta) {
        self.0 = self.0 & !VOLATILE | if meta.deadline.is_some() { VOLATILE } else { 0 };
        let entry = self.entry();
        entry.set_usage(meta.usage);
        // SAFETY: the layout has room for whatever `meta` holds.
        unsafe {
            entry.block.cast().write(layout.bits);
            if let Some(deadline) = meta.deadline {
                entry.block.add(HEADER_SIZE).cast().write_unaligned(deadline);
            }
            if let Some(extension) = meta.extension {
                entry.block.add(layout.extension_offset()).cast().write(extension.to_bytes());
            }
        }
    }

    /// Replaces one short string with another, if the block suits it as it is.
    #[inline]
    pub fn overwrite_string(&mut self, string: &[u8], meta: &Meta) -> bool {
        let entry = self.entry();
        let (old, block) = (entry.layout(), entry.block);
        if !old.is_short_string() || string.len() > MAX_SHORT_STRING {
            return false;
        }
        let new = Layout::of_string(entry.key(), string.len(), false, meta);
        let fits = new.key_offset() == old.key_offset()
            && slab::block_size(new.size()) == slab::block_size(old.size());
        if fits {
            // SAFETY: the key stays where it is, the block has room for the new layout, and
            // `string` cannot borrow from a slot that is borrowed exclusively.
            unsafe {
                self.write_meta(new, meta);
                copy(string, block.add(new.value_offset()));
            }
        }
        fits
    }

    /// Changes the metadata, moving the entry if its layout changes.
    pub fn set_meta(&mut self, slab: &mut Slab, meta: &Meta) {
        let layout = self.entry().layout();
        if layout.with_meta(meta) == layout {
            // SAFETY: the layout describes `meta` and is the block's own.
            unsafe { self.write_meta(layout, meta) }
        } else {
            self.relocate(slab, meta);
        }
    }

    /// Moves the entry to a new block.
    pub fn relocate(&mut self, slab: &mut Slab, meta: &Meta) {
        let entry = self.entry();
        let (old, block) = (entry.layout(), entry.block);
        // SAFETY: the value's bytes move to a layout of the same form. The old block is then freed
        // without dropping them, and the slot forgets it.
        unsafe {
            let source = block.add(old.value_offset());
            let moved = Self::build(slab, old.with_meta(meta), entry.key(), meta, |value| {
                value.copy_from_nonoverlapping(source, old.value_size());
            });
            slab.free(block, old.size());
            self.exchange(moved);
        }
    }

    /// Takes the entry of `other` and keeps the tag and mark. Returns the entry that was here.
    #[inline]
    pub fn exchange(&mut self, other: Self) -> Self {
        let entry = ADDRESS | VOLATILE;
        let old = Self(self.0 & entry, PhantomData);
        self.0 = self.0 & !entry | other.0 & entry;
        old
    }

    /// Frees the block, and returns the object that it held, if any.
    #[inline]
    pub fn free(self, slab: &mut Slab) -> Option<Value> {
        struct MoveOut<'a>(Entry<'a>);
        impl ForObject for MoveOut<'_> {
            type Output = Value;
            fn run<T: Object>(self) -> Value {
                let object = self.0.object_pointer::<T>().expect("the kind is the entry's own");
                // SAFETY: the object is read once, just before its block is freed.
                unsafe { object.read() }.into()
            }
        }
        let entry = self.entry();
        let layout = entry.layout();
        let value = layout.object_kind().map(|kind| kind.dispatch(MoveOut(entry)));
        // SAFETY: the block came from this slab for a size of this class, and the slot is consumed.
        unsafe { slab.free(entry.block, layout.size()) };
        value
    }

    /// Panics if the slot is empty.
    #[inline]
    pub fn entry(&self) -> Entry<'_> {
        let block = NonNull::new(ptr::with_exposed_provenance_mut(self.address()));
        Entry { block: block.expect("the slot is full"), slot: PhantomData }
    }

    #[inline(always)]
    pub fn sighting(&self, slab: &Slab) -> Sighting {
        Sighting { address: self.address(), era: slab.era() }
    }

    #[inline]
    pub fn object_mut<T: Object>(&mut self) -> Option<&mut T> {
        // SAFETY: as in `Entry::object`, and the exclusive borrow rules out any other reference.
        self.entry().object_pointer().map(|mut object| unsafe { object.as_mut() })
    }

    pub fn short_string_mut(&mut self) -> Option<&mut [u8]> {
        let entry = self.entry();
        let layout = entry.layout();
        // SAFETY: as in `Entry::string`, and the exclusive borrow rules out any other reference.
        layout.is_short_string().then(|| unsafe {
            slice::from_raw_parts_mut(
                entry.block.add(layout.value_offset()).as_ptr(),
                layout.value_size(),
            )
        })
    }

    #[inline]
    pub fn address(&self) -> usize {
        (self.0 & ADDRESS) as usize
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0 & ADDRESS == 0
    }

    #[inline]
    pub fn is_volatile(&self) -> bool {
        self.0 & VOLATILE != 0
    }

    #[inline]
    pub fn tag(&self) -> u16 {
        (self.0 >> ADDRESS_BITS) as u16
    }

    #[inline]
    pub fn set_tag(&mut self, tag: u16) {
        self.0 = self.0 & ((1 << ADDRESS_BITS) - 1) | u64::from(tag) << ADDRESS_BITS;
    }

    #[inline]
    pub fn mark(&self) -> bool {
        self.0 & MARK != 0
    }

    #[inline]
    pub fn set_mark(&mut self, mark: bool) {
        self.0 = self.0 & !MARK | u64::from(mark);
    }
}

/// The key's hash and the address of each entry that is worth moving out of a sparse page.
pub fn entries_to_move(slab: &mut Slab) -> Vec<(u64, usize)> {
    // Each block is handed out, so it is a whole entry, and nothing changes while `slab` is borrowed.
    let describe = |block: NonNull<u8>| {
        (crate::hash(Entry { block, slot: PhantomData }.key()), block.addr().get())
    };
    slab.blocks_to_move().into_iter().map(describe).collect()
}

/// # Safety
/// `target` must have room for `bytes`, and not overlap them.
#[inline]
unsafe fn copy(bytes: &[u8], target: NonNull<u8>) {
    // SAFETY: the caller's promise.
    unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target.as_ptr(), bytes.len()) };
}
