//! A view of one key with its value, which lie together in one block.
//!
//! Invariant: an [`Entry`] points at a block that is laid out and initialised as its first bytes say
//! (see [`super::layout`]), and in which only the usage and the idle bit change while the entry lives.
#![allow(unsafe_code)]

use super::layout::{Extension, HEADER_SIZE, IDLE, Layout, Meta, TRIED, USAGE_OFFSET};
use super::slab;
use crate::string::LongString;
use crate::value::{Kind, KindVisitor, Object, Value, ValueRef};
use ostraca_packing::{Packed, PackedRef};
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::slice;

/// A value on its way into a table.
pub enum Content<'a> {
    String(&'a [u8]),
    Value(Value),
}

/// A view of a key and its value.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    block: NonNull<u8>,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Entry<'a> {
    /// # Safety
    /// `block` must hold a whole entry. For `'a`, nothing may free it or change more than its usage
    /// and its idle bit, and no other thread may touch it.
    #[inline]
    pub(super) unsafe fn new(block: NonNull<u8>) -> Self {
        Self { block, borrow: PhantomData }
    }

    /// # Safety
    /// The block must hold initialised plain bytes there.
    #[inline]
    unsafe fn read<T: Copy>(self, offset: usize) -> T {
        // SAFETY: the caller vouches for the range, and the block lives for `'a`.
        unsafe { self.block.add(offset).cast().read_unaligned() }
    }

    #[inline]
    pub(super) fn layout(self) -> Layout {
        // SAFETY: every entry has a header, and a long key has its length where the layout says.
        unsafe {
            let mut layout =
                Layout { bits: u16::from_le(self.read(0)), key_length: self.read::<u8>(2).into() };
            if layout.has_long_key() {
                layout.key_length = self.read::<u32>(layout.long_key_length_offset()) as usize;
            }
            layout
        }
    }

    #[inline]
    pub fn key(self) -> &'a [u8] {
        let layout = self.layout();
        // SAFETY: the key was copied there, and does not change for `'a`.
        unsafe {
            slice::from_raw_parts(self.block.add(layout.key_offset()).as_ptr(), layout.key_length)
        }
    }

    #[inline]
    pub fn kind(self) -> Kind {
        self.stored_kind().as_seen()
    }

    /// Like [`Self::kind`], but tells a packed string from a plain one.
    #[inline]
    pub(super) fn stored_kind(self) -> Kind {
        let layout = self.layout();
        if layout.is_short_string() {
            return Kind::String;
        }
        layout.object_kind().unwrap_or(Kind::Packed)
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
        // SAFETY: the bytes are in the header, which no reference ever covers. No other thread
        // can see the block: `new` requires it, and an `Entry` is neither `Send` nor `Sync`.
        unsafe { self.block.add(USAGE_OFFSET).cast().write([low, middle, high]) };
    }

    #[inline]
    pub fn meta(self) -> Meta {
        Meta { deadline: self.deadline(), extension: self.extension(), usage: self.usage() }
    }

    /// Whether the string has not been used since [`Self::set_idle`]. A write clears this.
    #[inline]
    pub fn is_idle(self) -> bool {
        self.layout().bits & IDLE != 0
    }

    #[inline]
    pub fn set_idle(self, is_idle: bool) {
        let bits = self.layout().bits & !IDLE | if is_idle { IDLE } else { 0 };
        // SAFETY: as in `set_usage`. The layout does not depend on this bit.
        unsafe { self.block.cast().write(bits.to_le_bytes()) };
    }

    /// See [`super::Table::mark_tried`].
    pub fn is_tried(self) -> bool {
        self.layout().bits & TRIED != 0
    }

    /// The value, if it is a plain string. A packed one is a string too: see [`Self::packed`].
    #[inline]
    pub fn string(self) -> Option<&'a [u8]> {
        let layout = self.layout();
        if !layout.is_short_string() {
            return self.object::<LongString>().map(|string| string.as_slice());
        }
        Some(self.inline_bytes(layout))
    }

    #[inline]
    pub fn packed(self) -> Option<PackedRef<'a>> {
        let layout = self.layout();
        if layout.is_inline_packed() {
            return Some(PackedRef::Inline(self.inline_bytes(layout)));
        }
        self.object::<Packed>().map(PackedRef::Object)
    }

    /// `layout` must be the entry's own, and not that of an object.
    #[inline]
    fn inline_bytes(self, layout: Layout) -> &'a [u8] {
        // SAFETY: both callers check the form. The bytes were written there, and do not change for `'a`.
        unsafe {
            slice::from_raw_parts(
                self.block.add(layout.value_offset()).as_ptr(),
                layout.value_size(),
            )
        }
    }

    /// Whether the value is a short string that was changed in place.
    pub fn is_edited(self) -> bool {
        self.layout().is_edited()
    }

    /// The value, if it is a `T`. A short string is not a [`LongString`].
    #[inline]
    pub fn object<T: Object>(self) -> Option<&'a T> {
        // SAFETY: `object_pointer` yields an aligned, initialised `T`, which does not change for `'a`.
        self.object_pointer().map(|object| unsafe { object.as_ref() })
    }

    /// `Object` is sealed and gives each type its own kind, so the form proves the type. An entry
    /// with an object has a size that is a multiple of eight, so the slab aligned it.
    #[inline]
    pub(super) fn object_pointer<T: Object>(self) -> Option<NonNull<T>> {
        let layout = self.layout();
        // SAFETY: the offset lies inside the block.
        layout.holds(T::KIND).then(|| unsafe { self.block.add(layout.value_offset()).cast() })
    }

    /// A copy of the value that shares whatever is large.
    pub fn content(self) -> Content<'a> {
        struct Share<'a>(Entry<'a>);
        impl KindVisitor for Share<'_> {
            type Output = Value;
            fn visit<T: Object>(self) -> Value {
                self.0.object::<T>().expect("the kind is the entry's own").clone().into()
            }
        }
        match self.layout().object_kind() {
            Some(kind) => Content::Value(kind.dispatch(Share(self))),
            None => match self.packed() {
                Some(packed) => Content::Value(packed.share().into()),
                None => Content::String(self.string().expect("it is neither of the others")),
            },
        }
    }

    /// Like [`Self::content`], but borrows nothing.
    pub fn share(self) -> Value {
        match self.content() {
            Content::String(string) => string.to_vec().into(),
            Content::Value(value) => value,
        }
    }

    /// The bytes of the entry's own block.
    pub fn block_size(self) -> usize {
        slab::block_size(self.layout().size())
    }
}

macro_rules! define_borrow {
    ($($variant:ident($object:ty),)*) => {
        impl<'a> From<Entry<'a>> for ValueRef<'a> {
            #[inline]
            fn from(entry: Entry<'a>) -> Self {
                match entry.stored_kind() {
                    Kind::String => entry.string().map(Self::String),
                    Kind::Packed => entry.packed().map(Self::Packed),
                    $(Kind::$variant => entry.object().map(Self::$variant),)*
                }
                .expect("the kind is the entry's own")
            }
        }
    };
}

crate::value_types!(define_borrow);
