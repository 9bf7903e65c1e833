//! Writes replies in RESP2 or RESP3.
//!
//! Invariant: a reply stops growing by more than a few bytes a call once it has passed its limit,
//! so that one request cannot spend gigabytes before its size is checked.
//!
//! The `inline(always)` here are on the path of GET and SET. With the others on that path, in this
//! crate and in storage, they save 3% of its instructions at pipeline 64.

use crate::encode::{Out, bulk, header};
use crate::pending::{ArrayHeader, Pending};
use ostraca_buffers::{Chain, LARGE_VALUE, Slice};
use ostraca_text::{FloatBuffer, format_f64};
use std::collections::VecDeque;
use std::ops::Range;

/// A streamed reply leaves in chunks of about this size.
const CHUNK_BYTES: usize = 256 * 1024;
/// Stands in the bytes for a reply that is still to come.
const PLACEHOLDER: &[u8] = b"?";

/// Takes a chunk of a streamed reply. Returns false if the rest is not wanted.
type Sink = Box<dyn FnMut(Chain) -> bool + Send>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

/// A buffer of replies. Each method writes the shape that Redis uses in the current protocol.
pub struct Reply {
    chain: Chain,
    /// Large values are held by reference, and so are missing from [`Reply::bytes`].
    shares: bool,
    protocol: Protocol,
    limit: usize,
    /// The size past which a bulk string takes the slow path: the limit, or the end of a chunk.
    next_check: usize,
    overflowed: bool,
    /// Each with the offset of its placeholder.
    pending: VecDeque<(usize, Box<dyn Pending>)>,
    sink: Option<Sink>,
}

impl Default for Reply {
    fn default() -> Self {
        Self::new(Protocol::Resp2)
    }
}

impl Reply {
    pub fn new(protocol: Protocol) -> Self {
        Self {
            chain: Chain::default(),
            shares: false,
            protocol,
            limit: usize::MAX,
            next_check: usize::MAX,
            overflowed: false,
            pending: VecDeque::new(),
            sink: None,
        }
    }

    /// Replies for a socket, which hold large values by reference.
    pub fn sharing() -> Self {
        Self { shares: true, ..Self::default() }
    }

    /// One reply, which goes to `sink` in chunks once its handler calls [`Reply::stream`].
    pub fn streaming(sink: impl FnMut(Chain) -> bool + Send + 'static) -> Self {
        Self { sink: Some(Box::new(sink)), ..Self::default() }
    }

    /// Starts a reply that may take `budget` bytes, and returns its offset.
    #[inline]
    pub fn begin(&mut self, protocol: Protocol, budget: usize) -> usize {
        self.protocol = protocol;
        self.limit = self.size().saturating_add(budget);
        self.next_check = self.limit;
        self.overflowed = false;
        self.mark()
    }

    /// The bytes that the current reply may still take.
    #[inline]
    pub fn output_budget(&self) -> usize {
        if self.overflowed { 0 } else { self.limit.saturating_sub(self.size()) }
    }

    /// Whether the reply has outgrown its budget, and so will never be sent. A loop that the
    /// data does not bound must stop then.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.overflowed || self.size() > self.limit
    }

    /// Gives up on a reply that is known to outgrow its budget.
    pub fn overflow(&mut self) {
        self.overflowed = true;
    }

    #[inline]
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    #[inline]
    pub fn set_protocol(&mut self, protocol: Protocol) {
        self.protocol = protocol;
    }

    #[inline]
    pub fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    /// The bytes of all the replies, large values included.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.chain.len()
    }

    /// The bytes that were copied in.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.chain.copied()
    }

    #[inline(always)]
    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    #[inline(always)]
    pub fn chain_mut(&mut self) -> &mut Chain {
        &mut self.chain
    }

    /// For writers that encode RESP themselves. They may only change what they add.
    #[inline]
    pub fn write_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.chain.copied_mut().edit(write)
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        self.write_with(std::mem::take)
    }

    /// Empties the buffer, and frees it if one large reply made it grow.
    #[inline]
    pub fn recycle(&mut self) {
        self.drop_pending_from(0);
        self.chain.recycle();
    }

    /// The current offset, for [`Reply::truncate`] or [`Reply::insert_array`].
    #[inline]
    pub fn mark(&self) -> usize {
        self.chain.mark()
    }

    #[inline]
    pub fn truncate(&mut self, mark: usize) {
        self.drop_pending_from(mark);
        self.chain.truncate(mark);
    }

    #[inline(always)]
    pub fn raw(&mut self, encoded: &[u8]) {
        self.chain.extend(encoded);
    }

    #[inline]
    pub fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    #[inline]
    pub fn status(&mut self, text: &str) {
        self.line(b'+', text.as_bytes());
    }

    /// `text` starts with the error's code. It may quote a user, so line breaks become spaces.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        let one_line = |byte: &u8| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte };
        self.raw(b"-");
        self.write_with(|bytes| bytes.extend(text.as_ref().iter().map(one_line)));
        self.raw(b"\r\n");
    }

    #[inline]
    pub fn integer(&mut self, number: i64) {
        match usize::try_from(number) {
            Ok(count) => self.count(count),
            Err(_) => self.line(b':', itoa::Buffer::new().format(number).as_bytes()),
        }
    }

    #[inline]
    pub fn count(&mut self, count: usize) {
        header(&mut self.chain, b':', count);
    }

    /// The integer 1 or 0, in either protocol.
    #[inline]
    pub fn flag(&mut self, flag: bool) {
        self.count(usize::from(flag));
    }

    /// RESP3's boolean, which RESP2 spells as an integer.
    pub fn boolean(&mut self, truth: bool) {
        match self.protocol {
            Protocol::Resp2 => self.flag(truth),
            Protocol::Resp3 => self.raw(if truth { b"#t\r\n" } else { b"#f\r\n" }),
        }
    }

    #[inline(always)]
    pub fn bulk(&mut self, contents: impl AsRef<[u8]>) {
        let contents = contents.as_ref();
        if self.size() + contents.len() > self.next_check {
            self.checked_bulk(contents);
        } else {
            bulk(&mut self.chain, contents);
        }
    }

    #[cold]
    #[inline(never)]
    fn checked_bulk(&mut self, contents: &[u8]) {
        if let Some(sink) = &mut self.sink
            && self.next_check < self.limit
            && !self.overflowed
        {
            self.overflowed = !sink(std::mem::take(&mut self.chain));
            self.chain.reserve(CHUNK_BYTES + 64);
        }
        self.overflowed |= self.size() + contents.len() > self.limit;
        if !self.overflowed {
            bulk(&mut self.chain, contents);
        }
    }

    /// A bulk string that is held by reference if it is large and `share` gives a slice of it.
    #[inline(always)]
    pub fn shared_bulk(&mut self, contents: &[u8], share: impl FnOnce() -> Option<Slice>) {
        if contents.len() < LARGE_VALUE {
            self.bulk(contents);
        } else {
            self.large_bulk(contents, share);
        }
    }

    #[cold]
    #[inline(never)]
    fn large_bulk(&mut self, contents: &[u8], share: impl FnOnce() -> Option<Slice>) {
        header(&mut self.chain, b'$', contents.len());
        self.shared_line(contents, share);
    }

    /// The contents of a [`Reply::shared_bulk`] and a line break, after a header that is written.
    #[inline]
    pub fn shared_line(&mut self, contents: &[u8], share: impl FnOnce() -> Option<Slice>) {
        self.shared_then(contents, b"\r\n", share);
    }

    /// Like [`Reply::shared_line`], with any ending. A reply must end in a byte that is copied.
    #[inline(always)]
    pub fn shared_then(
        &mut self,
        contents: &[u8],
        ending: &[u8],
        share: impl FnOnce() -> Option<Slice>,
    ) {
        if contents.len() > self.output_budget() {
            return self.overflow();
        }
        if self.shares
            && contents.len() >= LARGE_VALUE
            && let Some(slice) = share()
        {
            self.chain.share(slice);
        } else {
            self.chain.reserve(contents.len() + 32);
            self.raw(contents);
        }
        self.raw(ending);
    }

    #[inline(always)]
    pub fn bulk_or_null(&mut self, contents: Option<impl AsRef<[u8]>>) {
        match contents {
            Some(contents) => self.bulk(contents),
            None => self.null(),
        }
    }

    pub fn bulk_integer(&mut self, number: impl itoa::Integer) {
        self.bulk(itoa::Buffer::new().format(number));
    }

    /// An array of bulk strings.
    pub fn bulks(&mut self, items: impl ExactSizeIterator<Item = impl AsRef<[u8]>>) {
        self.array(items.len());
        for item in items {
            self.bulk(item);
        }
    }

    pub fn double(&mut self, number: f64) {
        let mut buffer = FloatBuffer::default();
        let text = format_f64(number, &mut buffer);
        match self.protocol {
            Protocol::Resp2 => self.bulk(text),
            Protocol::Resp3 => self.line(b',', text),
        }
    }

    /// Text for people, such as INFO's.
    pub fn verbatim(&mut self, text: impl AsRef<[u8]>) {
        let text = text.as_ref();
        if !self.is_resp3() {
            return self.bulk(text);
        }
        header(&mut self.chain, b'=', text.len() + 4);
        self.raw(b"txt:");
        self.raw(text);
        self.raw(b"\r\n");
    }

    #[inline]
    pub fn null(&mut self) {
        if self.is_resp3() { self.raw(b"_\r\n") } else { self.raw(b"$-1\r\n") }
    }

    pub fn null_array(&mut self) {
        if self.is_resp3() { self.raw(b"_\r\n") } else { self.raw(b"*-1\r\n") }
    }

    #[inline]
    pub fn array(&mut self, length: usize) {
        header(&mut self.chain, b'*', length);
    }

    pub fn set(&mut self, length: usize) {
        self.aggregate(b'~', length);
    }

    pub fn push(&mut self, length: usize) {
        self.aggregate(b'>', length);
    }

    pub fn map(&mut self, pairs: usize) {
        self.aggregate(b'%', if self.is_resp3() { pairs } else { pairs * 2 });
    }

    /// Puts an array's header before the elements written since `mark`.
    pub fn insert_array(&mut self, mark: usize, length: usize) {
        self.insert_header(mark, |reply| reply.array(length));
    }

    /// Moves what `write` writes to `mark`, for a header whose length was not known in time.
    pub fn insert_header(&mut self, mark: usize, write: impl FnOnce(&mut Self)) {
        let end = self.mark();
        write(self);
        let written = self.mark() - end;
        self.chain.move_tail(written, mark);
        for (offset, _) in self.pending.iter_mut().rev().take_while(|(offset, _)| *offset >= mark) {
            *offset += written;
        }
    }

    fn aggregate(&mut self, resp3_marker: u8, length: usize) {
        let marker = if self.is_resp3() { resp3_marker } else { b'*' };
        header(&mut self.chain, marker, length);
    }

    #[inline]
    fn line(&mut self, marker: u8, text: &[u8]) {
        self.raw(&[marker]);
        self.raw(text);
        self.raw(b"\r\n");
    }
}

/// Replies that are made elsewhere, or later.
impl Reply {
    /// Promises that the handler cannot fail from here on, and uses no earlier mark. What it writes may
    /// then leave before it has finished.
    #[inline]
    pub fn stream(&mut self) {
        if self.sink.is_some() {
            self.next_check = CHUNK_BYTES.min(self.limit / 2);
        }
    }

    /// Whether [`Reply::stream`] has an effect.
    #[inline]
    pub fn can_stream(&self) -> bool {
        self.sink.is_some()
    }

    /// Whether these replies go to a socket, whose queue can keep a place for one that is to come.
    #[inline]
    pub fn accepts_pending(&self) -> bool {
        self.shares
    }

    #[inline]
    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn add_pending(&mut self, pending: impl Pending + 'static) {
        self.pending.push_back((self.mark(), Box::new(pending)));
        self.raw(PLACEHOLDER);
    }

    /// Like [`Reply::insert_array`], for `known` elements and those that are pending.
    pub fn insert_counted_array(&mut self, mark: usize, known: usize) {
        let first = self.pending.partition_point(|(offset, _)| *offset < mark);
        let pending: Vec<_> =
            self.pending.range(first..).filter_map(|(_, it)| it.count()).collect();
        if pending.is_empty() {
            return self.insert_array(mark, known);
        }
        self.insert_header(mark, |reply| reply.raw(PLACEHOLDER));
        self.pending.insert(first, (mark, Box::new(ArrayHeader { known, pending })));
    }

    /// Appends a range of another buffer. The pending replies up to its end move here.
    pub fn append_from(&mut self, other: &mut Self, range: Range<usize>) {
        while let Some((offset, pending)) = other.pending.pop_front_if(|it| it.0 < range.end) {
            self.pending.push_back((self.mark() + offset - range.start, pending));
        }
        self.chain.append(other.chain.part(range));
    }

    /// Appends all of another buffer, which has nothing pending.
    pub fn take_reply(&mut self, other: &mut Self) {
        if self.chain.is_empty() {
            std::mem::swap(&mut self.chain, &mut other.chain);
        } else {
            self.chain.append(other.chain.whole());
        }
    }

    /// Replaces each pending reply from `mark` on by what `wrap` makes of it.
    pub fn wrap_pending(
        &mut self,
        mark: usize,
        mut wrap: impl FnMut(Box<dyn Pending>) -> Box<dyn Pending>,
    ) {
        let first = self.pending.partition_point(|(offset, _)| *offset < mark);
        for (offset, pending) in self.pending.split_off(first) {
            self.pending.push_back((offset, wrap(pending)));
        }
    }

    pub fn has_pending_from(&self, mark: usize) -> bool {
        self.pending.back().is_some_and(|(offset, _)| *offset >= mark)
    }

    /// Takes the first pending reply, with the offsets before and after its place.
    pub fn take_pending(&mut self) -> Option<(Range<usize>, Box<dyn Pending>)> {
        let (offset, pending) = self.pending.pop_front()?;
        Some((offset..offset + PLACEHOLDER.len(), pending))
    }

    #[inline]
    fn drop_pending_from(&mut self, mark: usize) {
        if self.has_pending() {
            self.pending.truncate(self.pending.partition_point(|(offset, _)| *offset < mark));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bulk_past_the_budget_is_not_copied() {
        let mut reply = Reply::default();
        reply.begin(Protocol::Resp2, 100);
        reply.bulk([b'x'; 60]);
        assert!(!reply.is_full());
        reply.bulk([b'x'; 60]);
        assert!(reply.is_full());
        assert_eq!(reply.mark(), 67);
    }

    #[test]
    fn an_error_cannot_smuggle_a_second_reply() {
        let mut reply = Reply::default();
        reply.error("ERR no\r\n+OK");
        assert_eq!(reply.bytes(), b"-ERR no  +OK\r\n");
    }
}
