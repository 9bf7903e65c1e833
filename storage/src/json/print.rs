//! Writes JSON text, as RedisJSON does.

use super::large::Large;
use super::names::{self, Name};
use super::node::Place;
use super::packed::{self, *};
use super::{Node, Number, Precision};
use std::io;

/// About the size of each part of a snapshot's text.
const PART_BYTES: usize = 32 * 1024;

/// What JSON.GET puts before a line's contents at each level, at a line's end, and after a colon.
#[derive(Clone, Copy, Default)]
pub struct Style<'a> {
    pub indent: &'a [u8],
    pub newline: &'a [u8],
    pub space: &'a [u8],
}

pub struct Printer<'a> {
    out: &'a mut Vec<u8>,
    /// `None` for the compact style.
    style: Option<Style<'a>>,
    level: usize,
    /// Once `out` is longer than this, the text is cut short.
    limit: usize,
    is_snapshot: bool,
}

impl<'a> Printer<'a> {
    pub fn new(out: &'a mut Vec<u8>, style: Style<'a>, limit: usize) -> Self {
        let is_compact =
            style.indent.is_empty() && style.newline.is_empty() && style.space.is_empty();
        Self { out, style: (!is_compact).then_some(style), level: 0, limit, is_snapshot: false }
    }

    /// Writes a narrow float exactly, and marks its precision with white space.
    pub fn for_snapshot(out: &'a mut Vec<u8>) -> Self {
        Self { is_snapshot: true, ..Self::new(out, Style::default(), usize::MAX) }
    }

    /// The same text, given to `write` a part at a time. Only a long string makes a long part.
    pub fn snapshot_in_parts(
        root: Node<'_>,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut out = Vec::with_capacity(2 * PART_BYTES);
        Printer::for_snapshot(&mut out).parts(root, false, &mut write)?;
        write(&out)
    }

    fn parts(
        &mut self,
        node: Node<'_>,
        is_element: bool,
        write: &mut impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        if node.weight() <= PART_BYTES || node.count() == 0 {
            self.node(node, is_element);
            return Ok(());
        }
        let is_array = node.is_array();
        let [mut separator, closer] = if is_array { *b"[]" } else { *b"{}" };
        for (name, child) in node.children() {
            self.out.push(std::mem::replace(&mut separator, b','));
            if !is_array {
                self.string(name.bytes());
                self.out.push(b':');
            }
            self.parts(child, is_array, write)?;
            if self.out.len() >= PART_BYTES {
                write(self.out)?;
                self.out.clear();
            }
        }
        self.out.push(closer);
        Ok(())
    }

    pub fn value(&mut self, node: Node<'_>) {
        self.node(node, false);
    }

    pub fn null(&mut self) {
        self.out.extend_from_slice(b"null");
    }

    pub fn number(&mut self, number: Number) {
        match number {
            Number::Integer(number) => self.text(itoa::Buffer::new().format(number)),
            Number::Unsigned(number) => self.text(itoa::Buffer::new().format(number)),
            Number::Float(number) => self.text(ryu::Buffer::new().format_finite(number)),
        }
    }

    /// An array, with an element from each call of `print`.
    pub fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        print: impl FnMut(&mut Self, T),
    ) {
        self.container(*b"[]", items, print);
    }

    /// An object, with a value from each call of `print`.
    pub fn object<'n, T>(
        &mut self,
        members: impl IntoIterator<Item = (&'n [u8], T)>,
        mut print: impl FnMut(&mut Self, T),
    ) {
        self.container(*b"{}", members, |printer, (name, value)| {
            printer.string(name);
            printer.out.push(b':');
            printer.out.extend_from_slice(printer.style.unwrap_or_default().space);
            print(printer, value);
        });
    }

    #[inline]
    fn text(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.out.len() > self.limit
    }

    #[inline]
    fn new_line(&mut self) {
        let Some(Style { indent, newline, .. }) = self.style else { return };
        for part in std::iter::once(newline).chain(std::iter::repeat_n(indent, self.level)) {
            if !self.is_full() {
                self.out.extend_from_slice(part);
            }
        }
    }

    #[inline]
    fn container<T>(
        &mut self,
        [opener, closer]: [u8; 2],
        items: impl IntoIterator<Item = T>,
        mut print: impl FnMut(&mut Self, T),
    ) {
        self.out.push(opener);
        self.level += 1;
        let start = self.out.len();
        for item in items {
            self.new_line();
            print(self, item);
            self.out.push(b',');
            if self.is_full() {
                break;
            }
        }
        self.level -= 1;
        if self.out.len() > start {
            self.out.pop();
            self.new_line();
        }
        self.out.push(closer);
    }

    fn node(&mut self, node: Node<'_>, is_element: bool) {
        match node.0 {
            Place::Packed(bytes) if self.style.is_none() || !matches!(bytes[0], ARRAY..PLAIN) => {
                self.packed(bytes, is_element);
            }
            Place::Large(large) if let Large::String(string) = &**large => self.string(string),
            _ if node.is_array() => {
                self.array(node.children(), |printer, (_, element)| printer.node(element, true));
            }
            _ => self.object(node.children().map(|(name, it)| (name.bytes(), it)), Self::value),
        }
    }

    /// Writes the value at the start of `bytes` in the compact style, and returns its size. Forced
    /// inline, so that only containers cost a call.
    #[inline(always)]
    fn packed(&mut self, bytes: &[u8], is_element: bool) -> usize {
        let size = packed::size(bytes);
        match bytes[0] {
            ..SMALL => {
                self.out.push(b'"');
                push_start(self.out, &bytes[1..], size - 1);
                self.out.push(b'"');
            }
            tag @ SMALL..INTEGER => self.decimal((tag - SMALL).into(), 0),
            INTEGER..DECIMAL => self.decimal(signed(bytes), 0),
            DECIMAL..NULL => {
                let (digits, places) = decimal(bytes);
                self.decimal(digits, places);
            }
            NULL => self.null(),
            FALSE => self.text("false"),
            TRUE => self.text("true"),
            UNSIGNED..ARRAY => self.fixed_number(bytes, is_element),
            ARRAY..OBJECT => self.packed_array(bytes, size),
            OBJECT..PLAIN => self.packed_object(bytes, size),
            PLAIN..ESCAPED => {
                self.out.push(b'"');
                self.out.extend_from_slice(&bytes[2..size]);
                self.out.push(b'"');
            }
            _ => self.string(&bytes[2..size]),
        }
        size
    }

    fn packed_array(&mut self, bytes: &[u8], size: usize) {
        self.out.push(b'[');
        let mut at = 2;
        while at < size {
            at += self.packed(&bytes[at..], true);
            self.out.push(b',');
        }
        self.out.truncate(self.out.len() - usize::from(size > 2));
        self.out.push(b']');
    }

    fn packed_object(&mut self, bytes: &[u8], size: usize) {
        self.out.push(b'{');
        let mut at = 2;
        while at < size {
            let name = Name(&bytes[at..at + names::size(&bytes[at..])]);
            if !name.print_if_shared(self.out) {
                self.string(name.bytes());
                self.out.push(b':');
            }
            at += name.0.len();
            at += self.packed(&bytes[at..], false);
            self.out.push(b',');
        }
        self.out.truncate(self.out.len() - usize::from(size > 2));
        self.out.push(b'}');
    }

    /// Writes `digits / 10^places`, from its last digit back, straight into the text.
    #[inline]
    fn decimal(&mut self, digits: i64, places: usize) {
        let mut rest = digits.unsigned_abs();
        let count = (rest.max(1).ilog10() as usize).max(places) + 1;
        let (start, sign) = (self.out.len(), usize::from(digits < 0));
        self.out.extend_from_slice(&[b'-'; 24]);
        self.out.truncate(start + sign + count + usize::from(places > 0));
        for (place, byte) in self.out[start + sign..].iter_mut().rev().enumerate() {
            if place == places && places > 0 {
                *byte = b'.';
            } else {
                *byte = b'0' + (rest % 10) as u8;
                rest /= 10;
            }
        }
    }

    /// Within its array, a narrow float has only the digits that its precision needs.
    #[inline(never)]
    fn fixed_number(&mut self, bytes: &[u8], is_element: bool) {
        let (number, precision) = (packed::number(bytes), packed::precision(bytes[0]));
        if precision == Precision::Double || !is_element {
            self.number(number);
        } else if self.is_snapshot {
            self.number(number);
            self.out.extend(precision.mark());
        } else if precision == Precision::Single {
            self.text(ryu::Buffer::new().format_finite(number.to_f64() as f32));
        } else {
            self.number(Number::Float(precision.shortest(number.to_f64())));
        }
    }

    fn string(&mut self, mut rest: &[u8]) {
        self.out.push(b'"');
        loop {
            let (plain, special) = rest.split_at(plain_length(rest));
            self.out.extend_from_slice(plain);
            let Some((&byte, after)) = special.split_first() else { break };
            match b"\"\\\x08\x0c\n\r\t".iter().position(|known| *known == byte) {
                Some(index) => self.out.extend([b'\\', b"\"\\bfnrt"[index]]),
                None => {
                    self.text("\\u00");
                    self.out
                        .extend([byte >> 4, byte & 15].map(|it| b"0123456789abcdef"[it as usize]));
                }
            }
            rest = after;
        }
        self.out.push(b'"');
    }
}
