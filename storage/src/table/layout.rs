//! Where the parts of an entry lie in its block.
//!
//! ```text
//! 0      2      3       6
//! ┌──────┬──────┬───────┬┄┄┄┄┄┄┄┄┄┄┬┄┄┄┄┄┄┄┄┄┄┄┬┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┬─────┬─────────────────────┐
//! │ bits │ key  │ usage │ deadline │ extension │ long key length │ key │ inline bytes, or an │
//! │      │length│       │    8     │    20     │        4        │     │ aligned object      │
//! └──────┴──────┴───────┴┄┄┄┄┄┄┄┄┄┄┴┄┄┄┄┄┄┄┄┄┄┄┴┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┴─────┴─────────────────────┘
//! bits: form (2), tried (1), idle (1), has deadline (1), has extension (1), a length or a kind (10)
//! ```

use crate::value::{Kind, OBJECT_SIZE};

pub const HEADER_SIZE: usize = 6;
pub const USAGE_OFFSET: usize = 3;
pub const EXTENSION_SIZE: usize = 20;
/// The longest string that sits inside its entry.
pub const MAX_SHORT_STRING: usize = 1023;
/// In place of a key's length: the length follows in four bytes.
pub const LONG_KEY: u8 = u8::MAX;

const WRITTEN: u16 = 0;
const EDITED: u16 = 1;
const OBJECT: u16 = 2;
/// A compressed string inside the entry.
const PACKED: u16 = 3;
const FORM: u16 = 3;
/// A plain string that compression is not to try again.
pub const TRIED: u16 = 1 << 2;
/// A string that has not been used since a sweep passed it.
pub const IDLE: u16 = 1 << 3;
const HAS_DEADLINE: u16 = 1 << 4;
const HAS_EXTENSION: u16 = 1 << 5;
const LENGTH_SHIFT: u32 = 6;

// A first byte of all ones marks the slab's free blocks. No entry has it: a packed one is not tried.
const _: () = assert!(Kind::ALL.len() <= 1 << (u16::BITS - LENGTH_SHIFT));

/// The bits of an entry with an object of this kind, and without a deadline or an extension.
#[inline]
fn object_bits(kind: Kind) -> u16 {
    (kind as u16) << LENGTH_SHIFT | OBJECT
}

/// What an entry holds beside its key and value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    /// Unix milliseconds.
    pub deadline: Option<i64>,
    pub extension: Option<Extension>,
    /// 24 bits, whose meaning is the eviction policy's.
    pub usage: u32,
}

/// Rarely needed facts about a string. Keys without them pay nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extension {
    /// memcached's opaque flags.
    pub flags: u32,
    /// memcached's compare-and-swap value.
    pub version: u64,
    /// When the value turns stale, in Unix milliseconds; 0 for never.
    pub fresh_until: i64,
}

/// Snapshots hold these bytes too, so their layout is permanent.
impl Extension {
    pub fn to_bytes(self) -> [u8; EXTENSION_SIZE] {
        let mut bytes = [0; EXTENSION_SIZE];
        bytes[..4].copy_from_slice(&self.flags.to_le_bytes());
        bytes[4..12].copy_from_slice(&self.version.to_le_bytes());
        bytes[12..].copy_from_slice(&self.fresh_until.to_le_bytes());
        bytes
    }

    pub fn from_bytes(bytes: [u8; EXTENSION_SIZE]) -> Self {
        Self {
            flags: u32::from_le_bytes(std::array::from_fn(|index| bytes[index])),
            version: u64::from_le_bytes(std::array::from_fn(|index| bytes[4 + index])),
            fresh_until: i64::from_le_bytes(std::array::from_fn(|index| bytes[12 + index])),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    pub bits: u16,
    pub key_length: usize,
}

impl Layout {
    #[inline]
    pub fn of_string(key: &[u8], length: usize, edited: bool, meta: &Meta) -> Self {
        assert!(length <= MAX_SHORT_STRING);
        Self::new(
            key,
            (length as u16) << LENGTH_SHIFT | if edited { EDITED } else { WRITTEN },
            meta,
        )
    }

    pub fn of_packed(key: &[u8], length: usize, meta: &Meta) -> Self {
        assert!(length <= MAX_SHORT_STRING);
        Self::new(key, (length as u16) << LENGTH_SHIFT | PACKED, meta)
    }

    pub fn of_object(key: &[u8], kind: Kind, meta: &Meta) -> Self {
        Self::new(key, object_bits(kind), meta)
    }

    #[inline]
    fn new(key: &[u8], form: u16, meta: &Meta) -> Self {
        assert!(u32::try_from(key.len()).is_ok());
        Self { bits: form, key_length: key.len() }.with_meta(meta)
    }

    #[inline]
    pub fn with_meta(self, meta: &Meta) -> Self {
        let deadline = if meta.deadline.is_some() { HAS_DEADLINE } else { 0 };
        let extension = if meta.extension.is_some() { HAS_EXTENSION } else { 0 };
        Self { bits: self.bits & !(HAS_DEADLINE | HAS_EXTENSION) | deadline | extension, ..self }
    }

    /// The kind of the object, if the entry holds one and not inline bytes.
    #[inline]
    pub fn object_kind(self) -> Option<Kind> {
        (!self.is_inline()).then(|| Kind::ALL[usize::from(self.bits >> LENGTH_SHIFT)])
    }

    #[inline]
    pub fn holds(self, kind: Kind) -> bool {
        self.bits & !(HAS_DEADLINE | HAS_EXTENSION | TRIED | IDLE) == object_bits(kind)
    }

    #[inline]
    pub fn is_short_string(self) -> bool {
        // Only the forms of a short string lack this bit.
        self.bits & OBJECT == 0
    }

    #[inline]
    pub fn is_inline_packed(self) -> bool {
        self.bits & FORM == PACKED
    }

    #[inline]
    fn is_inline(self) -> bool {
        self.is_short_string() || self.is_inline_packed()
    }

    pub fn is_edited(self) -> bool {
        self.bits & FORM == EDITED
    }

    #[inline]
    pub fn has_deadline(self) -> bool {
        self.bits & HAS_DEADLINE != 0
    }

    #[inline]
    pub fn has_extension(self) -> bool {
        self.bits & HAS_EXTENSION != 0
    }

    #[inline]
    pub fn extension_offset(self) -> usize {
        HEADER_SIZE + if self.has_deadline() { 8 } else { 0 }
    }

    #[inline]
    pub fn long_key_length_offset(self) -> usize {
        self.extension_offset() + if self.has_extension() { EXTENSION_SIZE } else { 0 }
    }

    #[inline]
    pub fn has_long_key(self) -> bool {
        self.key_length >= usize::from(LONG_KEY)
    }

    #[inline]
    pub fn key_offset(self) -> usize {
        if !self.has_extension() && !self.has_long_key() {
            return self.extension_offset();
        }
        std::hint::cold_path();
        self.long_key_length_offset() + if self.has_long_key() { 4 } else { 0 }
    }

    #[inline]
    pub fn value_offset(self) -> usize {
        let key_end = self.key_offset() + self.key_length;
        if self.is_inline() { key_end } else { key_end.next_multiple_of(8) }
    }

    #[inline]
    pub fn value_size(self) -> usize {
        if self.is_inline() { usize::from(self.bits >> LENGTH_SHIFT) } else { OBJECT_SIZE }
    }

    /// A multiple of eight if the entry holds an object.
    #[inline]
    pub fn size(self) -> usize {
        self.value_offset() + self.value_size()
    }
}
