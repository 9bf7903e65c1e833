//! A request's arguments, as slices of a buffer that somebody else owns.

use std::ops::{Index, Range};

/// Where one argument lies in its buffer, which is smaller than 4 GiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    #[inline]
    pub fn new(range: Range<usize>) -> Self {
        debug_assert!(u32::try_from(range.end).is_ok());
        Self { start: range.start as u32, end: range.end as u32 }
    }

    #[inline]
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..self.end as usize]
    }
}

/// A run of arguments. In a whole request, argument 0 is the command's name.
#[derive(Clone, Copy, Debug, Default)]
pub struct Args<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Args<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], spans: &'a [Span]) -> Self {
        Self { bytes, spans }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.spans.is_empty()
    }

    #[inline]
    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        self.spans.get(index).map(|span| span.of(self.bytes))
    }

    /// Like indexing, but the result outlives `self`.
    #[inline]
    pub fn at(self, index: usize) -> &'a [u8] {
        self.spans[index].of(self.bytes)
    }

    /// The arguments from `start` on; none if there are fewer.
    #[inline]
    pub fn from(self, start: usize) -> Self {
        Self { spans: self.spans.get(start..).unwrap_or_default(), ..self }
    }

    #[inline]
    pub fn slice(self, range: Range<usize>) -> Self {
        Self { spans: &self.spans[range], ..self }
    }

    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> + DoubleEndedIterator + Clone {
        self.spans.iter().map(|span| span.of(self.bytes))
    }

    /// The arguments two at a time, without an odd last one.
    #[inline]
    pub fn pairs(self) -> impl ExactSizeIterator<Item = (&'a [u8], &'a [u8])> + Clone {
        self.spans.chunks_exact(2).map(|pair| (pair[0].of(self.bytes), pair[1].of(self.bytes)))
    }
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    #[inline]
    fn index(&self, index: usize) -> &[u8] {
        self.at(index)
    }
}

/// Arguments that own their bytes, which are fewer than 4 GiB. [`crate::Names`] has no such limit.
#[derive(Clone, Debug, Default)]
pub struct ArgBuffer {
    bytes: Vec<u8>,
    spans: Vec<Span>,
}

impl ArgBuffer {
    #[inline]
    pub fn push(&mut self, argument: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(argument);
        assert!(u32::try_from(self.bytes.len()).is_ok(), "a request is smaller than 4 GiB");
        self.spans.push(Span::new(start..self.bytes.len()));
    }

    #[inline]
    pub fn args(&self) -> Args<'_> {
        Args::new(&self.bytes, &self.spans)
    }

    /// The memory that the arguments take.
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(self.spans.as_slice())
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
    }
}

impl<T: AsRef<[u8]>> Extend<T> for ArgBuffer {
    fn extend<I: IntoIterator<Item = T>>(&mut self, arguments: I) {
        for argument in arguments {
            self.push(argument.as_ref());
        }
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for ArgBuffer {
    fn from_iter<I: IntoIterator<Item = T>>(arguments: I) -> Self {
        let mut buffer = Self::default();
        buffer.extend(arguments);
        buffer
    }
}
