//! A packed string: owned, borrowed, and as the bytes that lie inside a table's entry.

use crate::compression::Dictionary;
use crate::tier::Extent;
use ostraca_buffers::{Blob, Slice};
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, io};

/// An inline string starts with its dictionary's number and its plain length, of two bytes each.
pub const INLINE_HEADER: usize = 4;
/// Decompressing a longer string would hold up its shard.
const LONGEST_QUICK: usize = 256 * 1024;
/// Those who read a longer string at the same time share one copy of it.
const LONGEST_UNSHARED: usize = 1 << 20;
/// The allocations of a [`Boxed`] and of its frame's [`Blob`].
const BOXED_BYTES: usize = 112;

/// Why a value on disk could not be read.
#[derive(Clone, Debug)]
pub struct Unreadable(pub(crate) String);

impl fmt::Display for Unreadable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the value cannot be read from the disk tier: {}", self.0)
    }
}

impl std::error::Error for Unreadable {}

impl From<Unreadable> for io::Error {
    fn from(error: Unreadable) -> Self {
        Self::other(error)
    }
}

/// A string that is compressed, on disk, or both. A clone shares it.
#[derive(Clone)]
pub struct Packed(pub(crate) Form);

#[derive(Clone)]
pub(crate) enum Form {
    /// The usual form on disk, which needs no allocation of its own.
    Extent(Extent),
    Boxed(Arc<Boxed>),
}

pub(crate) struct Boxed {
    length: u32,
    is_edited: bool,
    /// `None` if the body is the plain bytes.
    dictionary: Option<Dictionary>,
    body: Body,
    unpacked: Mutex<Weak<Blob>>,
}

pub(crate) enum Body {
    Frame(Arc<Blob>),
    Pieces(Box<[Extent]>),
}

/// The empty string.
impl Default for Packed {
    fn default() -> Self {
        Self::boxed(0, None, Body::Pieces(Box::default()))
    }
}

impl Packed {
    pub(crate) fn boxed(length: u32, dictionary: Option<Dictionary>, body: Body) -> Self {
        let unpacked = Mutex::default();
        Self(Form::Boxed(Arc::new(Boxed { length, is_edited: false, dictionary, body, unpacked })))
    }

    pub(crate) fn compressed(dictionary: Dictionary, length: usize, frame: Vec<u8>) -> Self {
        let length = length.try_into().expect("a longer string is not compressed");
        Self::boxed(length, Some(dictionary), Body::Frame(Arc::new(frame.into())))
    }

    /// Remembers that the string was changed in place, which OBJECT ENCODING tells. It must not
    /// have been cloned.
    pub fn mark_edited(&mut self) {
        match &mut self.0 {
            Form::Extent(extent) => extent.is_edited = true,
            Form::Boxed(boxed) => Arc::get_mut(boxed).expect("it is new").is_edited = true,
        }
    }

    /// Its header and its frame, if the two can lie inside an entry in at most `room` bytes. The
    /// bytes hold the dictionary until they are given to [`Self::release_inline`].
    pub fn to_inline(&self, room: usize) -> Option<([u8; INLINE_HEADER], &[u8])> {
        let (dictionary, frame) = self.frame()?;
        let string = PackedRef::Object(self);
        let length = u16::try_from(string.len()).ok()?;
        if string.is_edited() || INLINE_HEADER + frame.len() > room {
            return None;
        }
        let ([a, b], [c, d]) =
            (dictionary.clone().into_number().to_le_bytes(), length.to_le_bytes());
        Some(([a, b, c, d], frame))
    }

    pub fn release_inline(bytes: &[u8]) {
        drop(Dictionary::from_number(Inline::of(bytes).dictionary));
    }

    pub(crate) fn frame(&self) -> Option<(&Dictionary, &Arc<Blob>)> {
        let Form::Boxed(boxed) = &self.0 else { return None };
        let Body::Frame(frame) = &boxed.body else { return None };
        Some((boxed.dictionary.as_ref()?, frame))
    }

    fn extents(&self) -> &[Extent] {
        match &self.0 {
            Form::Extent(extent) => std::slice::from_ref(extent),
            Form::Boxed(boxed) => match &boxed.body {
                Body::Pieces(pieces) => pieces,
                Body::Frame(_) => &[],
            },
        }
    }

    /// About the memory that it holds outside its entry.
    pub fn heap_bytes(&self) -> usize {
        let boxed = if matches!(self.0, Form::Boxed(_)) { BOXED_BYTES } else { 0 };
        let frame = self.frame().map_or(0, |(_, frame)| frame.allocated());
        boxed + frame + self.extents().len() * Extent::BYTES
    }

    /// Makes every later read fail, for a value that has missed a change.
    pub fn condemn(&self) {
        for extent in self.extents() {
            extent.condemn();
        }
    }

    /// The plain string, for a reply. This may wait for the disk, or for another reader.
    pub fn unpack_shared(&self) -> Result<Arc<Blob>, Unreadable> {
        let unpack = || Ok(Arc::new(self.unpack()?.into()));
        match &self.0 {
            Form::Boxed(boxed) if boxed.length as usize > LONGEST_UNSHARED => {
                let mut unpacked = ostraca_runtime::lock(&boxed.unpacked);
                let plain = unpacked.upgrade().map_or_else(unpack, Ok)?;
                *unpacked = Arc::downgrade(&plain);
                Ok(plain)
            }
            _ => unpack(),
        }
    }

    fn unpack(&self) -> Result<Vec<u8>, Unreadable> {
        let length = PackedRef::Object(self).len();
        if let Some((dictionary, frame)) = self.frame() {
            return Ok(Dictionary::decompress(dictionary.number(), frame, length));
        }
        let mut stored = Vec::new();
        let dictionary = match &self.0 {
            Form::Extent(extent) => extent.read(&mut stored)?,
            Form::Boxed(boxed) => {
                stored.reserve_exact(if boxed.dictionary.is_none() { length } else { 0 });
                for piece in self.extents() {
                    piece.read(&mut stored)?;
                }
                boxed.dictionary.as_ref().map(Dictionary::number)
            }
        };
        Ok(match dictionary {
            Some(number) => Dictionary::decompress(number, &stored, length),
            None => stored,
        })
    }
}

struct Inline<'a> {
    dictionary: u16,
    length: usize,
    frame: &'a [u8],
}

impl<'a> Inline<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        let (&[a, b, c, d], frame) = bytes.split_first_chunk().expect("it has a header");
        let length = u16::from_le_bytes([c, d]).into();
        Self { dictionary: u16::from_le_bytes([a, b]), length, frame }
    }
}

/// A borrowed packed string.
#[derive(Clone, Copy)]
pub enum PackedRef<'a> {
    /// The bytes from [`Packed::to_inline`].
    Inline(&'a [u8]),
    Object(&'a Packed),
}

impl<'a> PackedRef<'a> {
    /// The length of the plain string.
    #[expect(clippy::len_without_is_empty, reason = "only tests pack an empty string")]
    pub fn len(self) -> usize {
        match self {
            Self::Inline(bytes) => Inline::of(bytes).length,
            Self::Object(Packed(Form::Extent(extent))) => extent.length as usize,
            Self::Object(Packed(Form::Boxed(boxed))) => boxed.length as usize,
        }
    }

    pub fn is_edited(self) -> bool {
        match self {
            Self::Inline(_) => false,
            Self::Object(Packed(Form::Extent(extent))) => extent.is_edited,
            Self::Object(Packed(Form::Boxed(boxed))) => boxed.is_edited,
        }
    }

    /// The compressed bytes, if they are in memory.
    pub fn frame(self) -> Option<&'a [u8]> {
        match self {
            Self::Inline(bytes) => Some(Inline::of(bytes).frame),
            Self::Object(packed) => packed.frame().map(|(_, frame)| frame.as_slice()),
        }
    }

    pub fn is_on_disk(self) -> bool {
        self.frame().is_none()
    }

    /// Whether unpacking it would hold up a shard.
    pub fn is_slow(self) -> bool {
        self.is_on_disk() || self.len() > LONGEST_QUICK
    }

    /// The plain string. This may wait for the disk.
    pub fn unpack(self) -> Result<Vec<u8>, Unreadable> {
        match self {
            Self::Inline(bytes) => {
                let Inline { dictionary, length, frame } = Inline::of(bytes);
                Ok(Dictionary::decompress(dictionary, frame, length))
            }
            Self::Object(packed) => packed.unpack(),
        }
    }

    pub fn share(self) -> Packed {
        match self {
            Self::Inline(bytes) => {
                let Inline { dictionary, length, frame } = Inline::of(bytes);
                Packed::compressed(Dictionary::share_number(dictionary), length, frame.to_vec())
            }
            Self::Object(packed) => packed.clone(),
        }
    }

    /// Whether `other` is what [`Self::share`] gave, or holds the same frame.
    pub fn is(self, other: &Packed) -> bool {
        match (self, &other.0) {
            (Self::Inline(bytes), _) => other.frame().is_some_and(|(dictionary, frame)| {
                let own = Inline::of(bytes);
                own.dictionary == dictionary.number() && own.frame == frame.as_slice()
            }),
            (Self::Object(Packed(Form::Extent(own))), Form::Extent(other)) => own.is(other),
            (Self::Object(Packed(Form::Boxed(own))), Form::Boxed(other)) => Arc::ptr_eq(own, other),
            _ => false,
        }
    }

    /// Its dictionary, and a reference to its frame that counts as in transit, if it is in memory.
    pub(crate) fn leaving_frame(self) -> Option<(Dictionary, Slice)> {
        match self {
            Self::Inline(bytes) => {
                let Inline { dictionary, frame, .. } = Inline::of(bytes);
                Some((Dictionary::share_number(dictionary), frame.to_vec().into()))
            }
            Self::Object(packed) => {
                let (dictionary, frame) = packed.frame()?;
                let slice = Slice::of(frame, frame)?;
                frame.abandon();
                Some((dictionary.clone(), slice))
            }
        }
    }
}
