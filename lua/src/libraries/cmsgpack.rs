//! `cmsgpack`: values to and from MessagePack.
//!
//! Invariant: nothing is allocated for a length in the input until that many bytes are there.

use super::MAX_DEPTH;
use crate::vm::{Kind, Lua, native};

/// Deeper tables are packed as nil, which also ends cycles.
const MAX_PACKED_DEPTH: i32 = 16;
const NIL: u8 = 0xc0;

pub fn push_library(lua: &mut Lua) {
    lua.new_table(0, 6);
    lua.set_natives(&[
        ("pack", native!(pack)),
        ("unpack", native!(|lua| unpack(lua, 0, 0))),
        ("unpack_one", native!(|lua| unpack(lua, 1, lua.optional_integer(2, 0)))),
        (
            "unpack_limit",
            native!(|lua| unpack(lua, lua.check_integer(2), lua.optional_integer(3, 0))),
        ),
    ]);
    for (name, value) in [("_NAME", "cmsgpack"), ("_VERSION", "lua-cmsgpack 0.4.0")] {
        lua.push(value);
        lua.set(-2, name);
    }
}

fn pack(lua: &mut Lua) -> i32 {
    if lua.top() == 0 {
        lua.bad_argument(0, "MessagePack pack needs input.");
    }
    if !lua.reserve(4 * MAX_PACKED_DEPTH) {
        lua.bad_argument(0, "Too many arguments for MessagePack pack.");
    }
    lua.start_text();
    for index in 1..=lua.top() {
        lua.push_copy(index);
        pack_value(lua, 0);
    }
    lua.push_text();
    1
}

/// Appends a tag and the low `size` bytes of `bits`.
fn put(lua: &Lua, tag: u8, bits: u64, size: usize) {
    lua.append(&[tag]);
    lua.append(&bits.to_be_bytes()[8 - size..]);
}

/// Appends a length in the short form, if it is under `short_limit`, or else in 16 or 32 bits.
fn put_length(lua: &Lua, length: usize, short_limit: usize, short_tag: u8, tag: u8) {
    match length {
        _ if length < short_limit => lua.append(&[short_tag | length as u8]),
        ..=0xffff => put(lua, tag, length as u64, 2),
        _ => put(lua, tag + 1, length as u64, 4),
    }
}

/// Appends and pops the value on top of the stack.
fn pack_value(lua: &mut Lua, depth: i32) {
    match lua.kind(-1) {
        Kind::Boolean => lua.append(&[0xc2 + u8::from(lua.truthy(-1))]),
        Kind::Number => pack_number(lua, lua.number(-1)),
        Kind::String => {
            let text = lua.check_text(-1);
            match text.len() {
                length @ 32..=0xff => put(lua, 0xd9, length as u64, 1),
                length => put_length(lua, length, 32, 0xa0, 0xda),
            }
            lua.append(text);
        }
        Kind::Table if depth < MAX_PACKED_DEPTH => pack_table(lua, lua.top(), depth + 1),
        _ => lua.append(&[NIL]),
    }
    lua.pop(1);
}

fn pack_number(lua: &Lua, number: f64) {
    let integer = crate::to_resp::truncate(number);
    if integer as f64 != number {
        return match number as f32 {
            single if f64::from(single) == number => put(lua, 0xca, single.to_bits().into(), 4),
            _ => put(lua, 0xcb, number.to_bits(), 8),
        };
    }
    let (tag, size) = match integer {
        -32..=0x7f => (integer as u8, 0),
        0x80..=0xff => (0xcc, 1),
        0x100..=0xffff => (0xcd, 2),
        0x1_0000..=0xffff_ffff => (0xce, 4),
        0x1_0000_0000.. => (0xcf, 8),
        -0x80..-32 => (0xd0, 1),
        -0x8000..-0x80 => (0xd1, 2),
        -0x8000_0000..-0x8000 => (0xd2, 4),
        _ => (0xd3, 8),
    };
    put(lua, tag, integer as u64, size);
}

fn pack_table(lua: &mut Lua, table: i32, depth: i32) {
    let count = lua.count_entries(table);
    if super::max_array_index(lua, table) == Some(count) {
        put_length(lua, count, 16, 0x90, 0xdc);
        for position in 1..=count as i32 {
            lua.get_item(table, position);
            pack_value(lua, depth);
        }
        return;
    }
    put_length(lua, count, 16, 0x80, 0xde);
    lua.push_nil();
    while lua.next(table) {
        lua.push_copy(-2);
        pack_value(lua, depth);
        pack_value(lua, depth);
    }
}

/// With no limit and no offset, returns every value. Otherwise returns the offset at which to go on,
/// or -1 at the end, and then up to `limit` values.
fn unpack(lua: &mut Lua, limit: i64, offset: i64) -> i32 {
    let data = lua.check_and_pin_text(1);
    let (limit, offset) = (limit as i32, offset as i32);
    if limit < 0 || offset < 0 {
        lua.fail(format_args!(
            "Invalid request to unpack with offset of {offset} and limit of {}.",
            data.len()
        ));
    }
    let Some(rest) = data.get(offset as usize..) else {
        lua.fail(format_args!("Start offset {offset} greater than input length {}.", data.len()))
    };
    lua.set_top(1);
    let everything = limit == 0 && offset == 0;
    let mut reader = Reader { rest };
    while !reader.rest.is_empty() && (everything || lua.top() <= limit) {
        reader.value(lua, 0);
    }
    if !everything {
        lua.push_number(if reader.rest.is_empty() {
            -1.0
        } else {
            (data.len() - reader.rest.len()) as f64
        });
        lua.insert(2);
    }
    lua.top() - 1
}

struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    fn take(&mut self, lua: &Lua, length: u64) -> &'a [u8] {
        self.rest
            .split_off(..length as usize)
            .unwrap_or_else(|| lua.fail("Missing bytes in input."))
    }

    fn unsigned(&mut self, lua: &Lua, size: u64) -> u64 {
        self.take(lua, size).iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    fn value(&mut self, lua: &mut Lua, depth: i32) {
        if depth > MAX_DEPTH || !lua.reserve(3) {
            lua.fail("stack overflow (too many return values at once; use unpack_one or unpack_limit instead.)");
        }
        match self.take(lua, 1)[0] {
            tag @ (..=0x7f | 0xe0..) => lua.push_number((tag as i8).into()),
            NIL => lua.push_nil(),
            tag @ (0xc2 | 0xc3) => lua.push_bool(tag == 0xc3),
            0xca => lua.push_number(f32::from_bits(self.unsigned(lua, 4) as u32).into()),
            0xcb => lua.push_number(f64::from_bits(self.unsigned(lua, 8))),
            tag @ 0xcc..=0xcf => lua.push_number(self.unsigned(lua, 1 << (tag - 0xcc)) as f64),
            tag @ 0xd0..=0xd3 => {
                let size = 1 << (tag - 0xd0);
                let unused = 64 - 8 * size;
                lua.push_number(((self.unsigned(lua, size) << unused) as i64 >> unused) as f64);
            }
            tag @ 0xa0..=0xbf => lua.push(self.take(lua, (tag & 0x1f).into())),
            tag @ 0xd9..=0xdb => {
                let length = self.unsigned(lua, 1 << (tag - 0xd9));
                lua.push(self.take(lua, length));
            }
            tag @ 0x80..=0x9f => self.table(lua, (tag & 0xf).into(), tag < 0x90, depth),
            tag @ 0xdc..=0xdf => {
                let count = self.unsigned(lua, 2 << (tag & 1));
                self.table(lua, count, tag >= 0xde, depth);
            }
            _ => lua.fail("Bad data format in input."),
        }
    }

    fn table(&mut self, lua: &mut Lua, count: u64, is_map: bool, depth: i32) {
        lua.new_table(0, 0);
        for position in 1..=count {
            if is_map {
                self.value(lua, depth + 1)
            } else {
                lua.push_number(position as f64)
            }
            self.value(lua, depth + 1);
            lua.raw_set(-3);
        }
    }
}
