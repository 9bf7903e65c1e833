//! The eight-byte slot that owns an entry, and everything that writes an entry's block.
//!
//! Invariant: a slot that is not empty is the only owner of a block that holds a whole entry. It
//! cannot be copied, and a slab that is dropped leaks the blocks that are still owned. A slot does
//! not know its slab, so whatever pairs the two is `unsafe`.
#![allow(unsafe_code)]

use super::entry::{Content, Entry};
use super::layout::{HEADER_SIZE, LONG_KEY, Layout, MAX_SHORT_STRING, Meta, TRIED, USAGE_OFFSET};
use super::slab::{self, Slab};
use crate::memory::pages::ADDRESS_BITS;
use crate::value::{KindVisitor, Object, Value, ValueVisitor};
use ostraca_packing::{Packed, PackedRef};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::slice;

/// Toggles each time a snapshot takes the entry.
const MARK: u64 = 1;
/// Repeats the entry's own bit, so that expiry need not visit entries without a deadline.
const VOLATILE: u64 = 2;
const ADDRESS: u64 = (1 << ADDRESS_BITS) - 4;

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
        impl ValueVisitor for Place<'_> {
            type Output = Slot;
            fn visit<T: Object>(self, object: T) -> Slot {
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
            Content::String(string) => Value::from(string.to_vec()),
            Content::Value(value) => value,
        };
        if let Value::Packed(packed) = &value
            && let Some((header, frame)) = packed.to_inline(MAX_SHORT_STRING)
        {
            return Self::with_packed(slab, key, [&header, frame], meta);
        }
        value.dispatch(Place(slab, key, meta))
    }

    #[inline(never)]
    fn with_packed(slab: &mut Slab, key: &[u8], [header, frame]: [&[u8]; 2], meta: &Meta) -> Self {
        let layout = Layout::of_packed(key, header.len() + frame.len(), meta);
        // SAFETY: the layout has room for both parts, and all of it is written.
        unsafe {
            Self::build(slab, layout, key, meta, |value| {
                copy(header, value);
                copy(frame, value.add(header.len()));
            })
        }
    }

    /// A short string that starts with `string` and is padded with zeroes to `length`.
    #[inline]
    fn with_string(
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
    /// it describes, without panicking.
    #[inline]
    unsafe fn build(
        slab: &mut Slab,
        layout: Layout,
        key: &[u8],
        meta: &Meta,
        write_value: impl FnOnce(NonNull<u8>),
    ) -> Self {
        // SAFETY: the entry is laid out below, before the borrow of the slab ends.
        let block = unsafe { slab.allocate(layout.size()) };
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
    /// The slot must be full. `layout` must describe `meta`, and be true of the block once the caller is done.
    #[inline]
    unsafe fn write_meta(&mut self, layout: Layout, meta: &Meta) {
        self.0 = self.0 & !VOLATILE | if meta.deadline.is_some() { VOLATILE } else { 0 };
        let (block, [low, middle, high, _]) = (self.block(), meta.usage.to_le_bytes());
        // SAFETY: the layout has room for the header, and for whatever `meta` holds.
        unsafe {
            block.add(USAGE_OFFSET).cast().write([low, middle, high]);
            block.cast().write(layout.bits.to_le());
            if let Some(deadline) = meta.deadline {
                block.add(HEADER_SIZE).cast().write_unaligned(deadline);
            }
            if let Some(extension) = meta.extension {
                block.add(layout.extension_offset()).cast().write(extension.to_bytes());
            }
        }
    }

    /// Replaces one short string with another, if the block suits it as it is.
    #[inline]
    fn overwrite_string(&mut self, string: &[u8], meta: &Meta) -> bool {
        let entry = self.entry();
        let (old, block) = (entry.layout(), self.block());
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

    /// Replaces a short string with one of the same length, if no other part changes its size. Beside
    /// [`Self::overwrite_string`], it saves 7% of the instructions of half GETs and half SETs at
    /// pipeline 64.
    #[inline]
    fn overwrite_alike(&mut self, string: &[u8], meta: &Meta) -> bool {
        let (layout, block) = (self.entry().layout(), self.block());
        let is_alike = string.len() <= MAX_SHORT_STRING
            && Layout::of_string(b"", string.len(), false, meta).bits == layout.bits;
        if is_alike {
            // SAFETY: equal bits mean that the layout describes `meta` and a short string of this
            // length, and `string` cannot borrow from a slot that is borrowed exclusively.
            unsafe {
                self.write_meta(layout, meta);
                copy(string, block.add(layout.value_offset()));
            }
        }
        is_alike
    }

    /// Takes the entry of `other` and keeps the tag and mark. Returns the entry that was here.
    #[inline]
    fn exchange(&mut self, other: Self) -> Self {
        let entry = ADDRESS | VOLATILE;
        let old = Self(self.0 & entry, PhantomData);
        self.0 = self.0 & !entry | other.0 & entry;
        old
    }

    /// Frees the block, and returns the object that it held, if any. Panics if the slot is empty.
    ///
    /// # Safety
    /// The block must be from `slab`.
    #[inline]
    pub unsafe fn free(self, slab: &mut Slab) -> Option<Value> {
        struct MoveOut<'a>(Entry<'a>);
        impl KindVisitor for MoveOut<'_> {
            type Output = Value;
            fn visit<T: Object>(self) -> Value {
                let object = self.0.object_pointer::<T>().expect("the kind is the entry's own");
                // SAFETY: the object is read once, just before its block is freed.
                unsafe { object.read() }.into()
            }
        }
        let entry = self.entry();
        let layout = entry.layout();
        let mut value = None;
        if !layout.is_short_string() {
            value = layout.object_kind().map(|kind| kind.dispatch(MoveOut(entry)));
            if layout.is_inline_packed()
                && let Some(PackedRef::Inline(bytes)) = entry.packed()
            {
                Packed::release_inline(bytes);
            }
        }
        // SAFETY: the block came from this slab for a size of this class, and the slot is consumed.
        unsafe { slab.free(self.block(), layout.size()) };
        value
    }

    #[inline]
    fn block(&self) -> NonNull<u8> {
        NonNull::new(ptr::with_exposed_provenance_mut(self.address())).expect("the slot is full")
    }

    /// Panics if the slot is empty.
    #[inline]
    pub fn entry(&self) -> Entry<'_> {
        // SAFETY: a full slot owns a whole entry, which is changed or freed only through `&mut self`
        // or `self`. A slot is not `Sync`, so no other thread shares this borrow.
        unsafe { Entry::new(self.block()) }
    }

    #[inline]
    pub fn object_mut<T: Object>(&mut self) -> Option<&mut T> {
        // SAFETY: as in `Entry::object`, and the exclusive borrow rules out any other reference.
        self.entry().object_pointer().map(|mut object| unsafe { object.as_mut() })
    }

    fn short_string_mut(&mut self) -> Option<&mut [u8]> {
        let entry = self.entry();
        let layout = entry.layout();
        // SAFETY: as in `Entry::string`, and the exclusive borrow rules out any other reference.
        layout.is_short_string().then(|| unsafe {
            slice::from_raw_parts_mut(
                self.block().add(layout.value_offset()).as_ptr(),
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

/// A slot with the slab that its block is from, which is what moving its entry takes. The methods
/// panic if the slot is empty.
pub struct SlotMut<'a> {
    slot: &'a mut Slot,
    slab: &'a mut Slab,
}

impl<'a> SlotMut<'a> {
    /// # Safety
    /// The slot must be empty, or its block be from `slab`.
    #[inline]
    pub unsafe fn new(slot: &'a mut Slot, slab: &'a mut Slab) -> Self {
        Self { slot, slab }
    }

    #[inline]
    pub fn entry(&self) -> Entry<'_> {
        self.slot.entry()
    }

    #[inline]
    pub fn is_volatile(&self) -> bool {
        self.slot.is_volatile()
    }

    #[inline]
    pub fn into_object<T: Object>(self) -> Option<&'a mut T> {
        self.slot.object_mut()
    }

    pub fn into_short_string(self) -> Option<&'a mut [u8]> {
        self.slot.short_string_mut()
    }

    #[inline]
    pub fn overwrite_alike(&mut self, string: &[u8], meta: &Meta) -> bool {
        self.slot.overwrite_alike(string, meta)
    }

    /// Gives the key a new value. Returns the old one if it was an object.
    #[inline]
    pub fn replace(&mut self, content: Content<'_>, meta: &Meta) -> Option<Value> {
        if let Content::String(string) = content
            && self.slot.overwrite_string(string, meta)
        {
            return None;
        }
        let new = Slot::new(self.slab, self.slot.entry().key(), content, meta);
        // SAFETY: the old block is from this slab, as `new` requires, and so is the one that stays.
        unsafe { self.slot.exchange(new).free(self.slab) }
    }

    /// Pads the entry's short string with zeroes to `length`, and marks it as edited.
    pub fn pad_short_string(&mut self, length: usize) {
        let entry = self.slot.entry();
        let string = entry.string().expect("the value is a string");
        let new = Slot::with_string(self.slab, entry.key(), string, length, true, &entry.meta());
        // SAFETY: as in `replace`.
        unsafe { self.slot.exchange(new).free(self.slab) };
    }

    /// Panics unless the value is a plain string.
    pub fn set_tried(&mut self, is_tried: bool) {
        let entry = self.entry();
        assert!(entry.string().is_some());
        let (mut layout, meta) = (entry.layout(), entry.meta());
        layout.bits = layout.bits & !TRIED | if is_tried { TRIED } else { 0 };
        // SAFETY: `entry` found the slot full, and the layout does not depend on this bit.
        unsafe { self.slot.write_meta(layout, &meta) }
    }

    /// Changes the metadata, moving the entry if its layout changes.
    pub fn set_meta(&mut self, meta: &Meta) {
        let layout = self.entry().layout();
        if layout.with_meta(meta) == layout {
            // SAFETY: `entry` found the slot full. The layout describes `meta`, and is the block's.
            unsafe { self.slot.write_meta(layout, meta) }
        } else {
            self.relocate(meta);
        }
    }

    /// Moves the entry to a new block.
    pub fn relocate(&mut self, meta: &Meta) {
        let entry = self.slot.entry();
        let (old, block) = (entry.layout(), self.slot.block());
        // SAFETY: the value's bytes move to a layout of the same form. The old block, which is from
        // this slab, is then freed without dropping them, and the slot forgets it.
        unsafe {
            let source = block.add(old.value_offset());
            let moved = Slot::build(self.slab, old.with_meta(meta), entry.key(), meta, |value| {
                value.copy_from_nonoverlapping(source, old.value_size());
            });
            self.slab.free(block, old.size());
            self.slot.exchange(moved);
        }
    }
}

/// # Safety
/// `target` must have room for `bytes`, and not overlap them.
#[inline]
unsafe fn copy(bytes: &[u8], target: NonNull<u8>) {
    // SAFETY: the caller's promise.
    unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target.as_ptr(), bytes.len()) };
}
