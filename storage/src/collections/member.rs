//! Members as callers see them, whether stored as text or as a number.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use std::hash::Hasher;
use std::ops::Deref;

/// A member's bytes, borrowed from its collection or formatted from a stored integer.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a>(Form<'a>);

#[derive(Clone, Copy, Debug)]
enum Form<'a> {
    Borrowed(&'a [u8]),
    Digits { text: [u8; 20], length: u8 },
}

impl<'a> From<&'a [u8]> for Member<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(Form::Borrowed(bytes))
    }
}

impl From<i64> for Member<'_> {
    fn from(number: i64) -> Self {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(number).as_bytes();
        let mut text = [0; 20];
        text[..digits.len()].copy_from_slice(digits);
        Self(Form::Digits { text, length: digits.len() as u8 })
    }
}

impl Deref for Member<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Form::Borrowed(bytes) => bytes,
            Form::Digits { text, length } => &text[..usize::from(*length)],
        }
    }
}

impl AsRef<[u8]> for Member<'_> {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// The integer that prints as exactly these bytes.
#[inline]
pub fn as_integer(bytes: &[u8]) -> Option<i64> {
    match bytes {
        b"0" => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] if bytes.len() <= 20 => {
            str::from_utf8(bytes).ok()?.parse().ok()
        }
        _ => None,
    }
}

/// A member that carries its hash from one table to the next, computing it at most once.
#[derive(Clone, Copy)]
pub struct Hashed<'a> {
    pub bytes: Member<'a>,
    hash: Option<u32>,
}

impl<'a> Hashed<'a> {
    #[inline]
    pub fn new(bytes: Member<'a>, hash: Option<u32>) -> Self {
        Self { bytes, hash }
    }

    #[inline]
    pub fn hash(&mut self) -> u32 {
        *self.hash.get_or_insert_with(|| super::index::short_hash(&self.bytes))
    }

    /// The member with its hash computed, so that a [`MemberMap`] and later tables all reuse it.
    #[inline]
    pub fn with_hash(mut self) -> Self {
        self.hash();
        self
    }
}

impl PartialEq for Hashed<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        *self.bytes == *other.bytes
    }
}

impl Eq for Hashed<'_> {}

impl std::hash::Hash for Hashed<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.hash.unwrap_or_else(|| super::index::short_hash(&self.bytes)));
    }
}

/// A scratch map for set algebra, in order of insertion. A member's own hash is already keyed with
/// a secret, so the map's hasher only has to spread its 32 bits over 64.
pub type MemberMap<'a, T> = IndexMap<Hashed<'a>, T, FxBuildHasher>;

/// How many members to expect in the union of inputs of these sizes. Two inputs never outgrow it.
pub fn union_capacity(sizes: impl Iterator<Item = usize> + Clone) -> usize {
    let largest = sizes.clone().max().unwrap_or(0);
    sizes.sum::<usize>().min(2 * largest)
}

pub fn member_map<'a, T>(capacity: usize) -> MemberMap<'a, T> {
    MemberMap::with_capacity_and_hasher(capacity, FxBuildHasher)
}
