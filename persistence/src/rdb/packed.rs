//! Redis's packed runs of strings and integers: listpacks, ziplists, zipmaps and integer sets.

use super::Target;
use crate::Fault;
use ostraca_storage::collections::Member;

const END: u8 = 0xff;
/// In place of a count that does not fit.
const MANY: u16 = u16::MAX;

#[derive(Clone, Copy)]
pub enum Item<'a> {
    Text(&'a [u8]),
    Integer(i64),
}

impl<'a> Item<'a> {
    pub fn text(self) -> Member<'a> {
        match self {
            Item::Text(text) => text.into(),
            Item::Integer(number) => number.into(),
        }
    }

    pub fn integer(self) -> Option<i64> {
        match self {
            Item::Text(text) => ostraca_text::parse_i64(text),
            Item::Integer(number) => Some(number),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Packing {
    Listpack,
    Ziplist,
    Zipmap,
    Integers,
}

impl Packing {
    pub fn items(self, bytes: &[u8]) -> Result<Vec<Item<'_>>, Fault> {
        match self {
            Packing::Listpack => run(bytes, 0, listpack_item),
            Packing::Ziplist => run(bytes, 4, ziplist_item),
            Packing::Zipmap => zipmap(bytes),
            Packing::Integers => integers(bytes),
        }
        .ok_or(Fault::Corrupt("a packed collection is damaged"))
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn text<'a>(bytes: &mut &'a [u8], length: impl Into<u32>) -> Option<Item<'a>> {
    bytes.split_off(..length.into() as usize).map(Item::Text)
}

/// A signed little-endian number of `width` bytes.
fn integer<'a>(bytes: &mut &[u8], width: usize) -> Option<Item<'a>> {
    let mut padded = [0; 8];
    padded[8 - width..].copy_from_slice(bytes.split_off(..width)?);
    Some(Item::Integer(i64::from_le_bytes(padded) >> (64 - 8 * width)))
}

/// A total size, `gap` bytes, a count, the items and an end mark.
fn run<'a>(
    whole: &'a [u8],
    gap: usize,
    item: fn(&mut &'a [u8]) -> Option<Item<'a>>,
) -> Option<Vec<Item<'a>>> {
    let mut bytes = whole.strip_suffix(&[END])?;
    let size = u32::from_le_bytes(take(&mut bytes)?);
    bytes.split_off(..gap)?;
    let count = u16::from_le_bytes(take(&mut bytes)?);
    let mut items = Vec::with_capacity(bytes.len().min(count.into()));
    while !bytes.is_empty() {
        items.push(item(&mut bytes)?);
    }
    (size as usize == whole.len() && (count == MANY || items.len() == count.into()))
        .then_some(items)
}

/// The sizes of an item at which Redis 8.8 and Valkey 9.1 have a back-length one byte shorter than
/// earlier releases, whose first byte is then zero. No bytes suit both kinds of reader.
const DISPUTED_SIZES: [usize; 3] = [(1 << 14) - 1, (1 << 21) - 1, (1 << 28) - 1];
/// What comes before a text of 4,096 bytes or more.
const LONG_TEXT_HEAD: usize = 5;

/// Whether a listpack that holds this text is read rightly by only some releases.
pub fn is_disputed(text: &[u8]) -> bool {
    DISPUTED_SIZES.contains(&(LONG_TEXT_HEAD + text.len()))
}

/// How many bytes follow a listpack's item to give its size backwards, seven bits to a byte.
fn back_length_width(size: usize, is_long: bool) -> usize {
    size.ilog2() as usize / 7 + 1 + usize::from(is_long && DISPUTED_SIZES.contains(&size))
}

fn listpack_item<'a>(bytes: &mut &'a [u8]) -> Option<Item<'a>> {
    let before = bytes.len();
    let [first] = take(bytes)?;
    let item = match first {
        ..0x80 => Item::Integer(first.into()),
        0x80..0xc0 => text(bytes, first & 0x3f)?,
        0xc0..0xe0 => {
            let [low] = take(bytes)?;
            Item::Integer((i16::from_be_bytes([first, low]) << 3 >> 3).into())
        }
        0xe0..0xf0 => {
            take(bytes).and_then(|[low]| text(bytes, u16::from_be_bytes([first & 0xf, low])))?
        }
        0xf0 => take(bytes).and_then(|length| text(bytes, u32::from_le_bytes(length)))?,
        0xf1..=0xf3 => integer(bytes, usize::from(first - 0xf1) + 2)?,
        0xf4 => integer(bytes, 8)?,
        _ => return None,
    };
    bytes.split_off(..back_length_width(before - bytes.len(), bytes.first() == Some(&0)))?;
    Some(item)
}

fn ziplist_item<'a>(bytes: &mut &'a [u8]) -> Option<Item<'a>> {
    // The size of the item before.
    match take(bytes)? {
        [END] => return None,
        [0xfe] => _ = take::<4>(bytes)?,
        _ => {}
    }
    let [first] = take(bytes)?;
    match first {
        ..0x40 => text(bytes, first),
        0x40..0x80 => {
            take(bytes).and_then(|[low]| text(bytes, u16::from_be_bytes([first & 0x3f, low])))
        }
        0x80 => take(bytes).and_then(|length| text(bytes, u32::from_be_bytes(length))),
        0xc0 => integer(bytes, 2),
        0xd0 => integer(bytes, 4),
        0xe0 => integer(bytes, 8),
        0xf0 => integer(bytes, 3),
        0xf1..=0xfd => Some(Item::Integer((first - 0xf1).into())),
        0xfe => integer(bytes, 1),
        _ => None,
    }
}

/// A count, then names and values with their lengths. A value may be followed by unused bytes.
fn zipmap(whole: &[u8]) -> Option<Vec<Item<'_>>> {
    const LONG: u8 = 254;
    fn length(bytes: &mut &[u8]) -> Option<u32> {
        match take(bytes)? {
            [END] => None,
            [LONG] => take(bytes).map(u32::from_le_bytes),
            [short] => Some(short.into()),
        }
    }
    let bytes = &mut whole.strip_suffix(&[END])?;
    let [count] = take(bytes)?;
    let mut items = Vec::new();
    while !bytes.is_empty() {
        let name_length = length(bytes)?;
        items.push(text(bytes, name_length)?);
        let value_length = length(bytes)?;
        let [unused] = take(bytes)?;
        items.push(text(bytes, value_length)?);
        bytes.split_off(..usize::from(unused))?;
    }
    (count >= LONG || items.len() == 2 * usize::from(count)).then_some(items)
}

fn integers(mut bytes: &[u8]) -> Option<Vec<Item<'_>>> {
    let width = u32::from_le_bytes(take(&mut bytes)?) as usize;
    let count = u32::from_le_bytes(take(&mut bytes)?) as usize;
    if !matches!(width, 2 | 4 | 8) || bytes.len() != width * count {
        return None;
    }
    (0..count).map(|_| integer(&mut bytes, width)).collect()
}

/// A listpack being built.
pub struct Listpack {
    bytes: Vec<u8>,
    count: usize,
    has_long_back_lengths: bool,
}

impl Listpack {
    pub fn new(target: Target) -> Self {
        Self {
            bytes: vec![0; 6],
            count: 0,
            has_long_back_lengths: !target.needs_short_back_lengths(),
        }
    }

    pub fn integer(&mut self, number: i64) {
        let bytes = number.to_le_bytes();
        match number {
            0..0x80 => self.push(&bytes[..1], &[]),
            -0x1000..0x1000 => self.push(&[0xc0 | bytes[1] & 0x1f], &bytes[..1]),
            -0x8000..0x8000 => self.push(&[0xf1], &bytes[..2]),
            -0x80_0000..0x80_0000 => self.push(&[0xf2], &bytes[..3]),
            -0x8000_0000..0x8000_0000 => self.push(&[0xf3], &bytes[..4]),
            _ => self.push(&[0xf4], &bytes),
        }
    }

    pub fn text(&mut self, text: &[u8]) {
        let [a, b, c, d] = (text.len() as u32).to_le_bytes();
        match (ostraca_text::parse_i64(text), text.len()) {
            (Some(number), _) => self.integer(number),
            (None, ..0x40) => self.push(&[0x80 | a], text),
            (None, ..0x1000) => self.push(&[0xe0 | b, a], text),
            (None, _) => self.push(&[0xf0, a, b, c, d], text),
        }
    }

    fn push(&mut self, head: &[u8], body: &[u8]) {
        self.bytes.extend_from_slice(head);
        self.bytes.extend_from_slice(body);
        let size = head.len() + body.len();
        let width = back_length_width(size, self.has_long_back_lengths);
        let groups = (0..width).rev().map(|group| (size >> (7 * group)) as u8 & 0x7f);
        self.bytes.extend(groups.enumerate().map(|(index, bits)| bits | u8::from(index > 0) << 7));
        self.count += 1;
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.push(END);
        let size = self.bytes.len() as u32;
        self.bytes[..4].copy_from_slice(&size.to_le_bytes());
        self.bytes[4..6].copy_from_slice(&u16::try_from(self.count).unwrap_or(MANY).to_le_bytes());
        self.bytes
    }
}
