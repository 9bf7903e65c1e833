//! `struct`: values to and from binary records, laid out by a format string.
//!
//! Invariant: every read is checked against the end of the data.

use crate::run::until_nul;
use crate::to_resp::truncate;
use crate::vm::{Lua, native};

const MAX_INTEGER_BYTES: usize = 32;

pub fn push_library(lua: &mut Lua) {
    lua.new_table(0, 3);
    lua.set_natives(&[
        ("pack", native!(pack)),
        ("unpack", native!(unpack)),
        ("size", native!(size)),
    ]);
}

struct Format<'a> {
    rest: &'a [u8],
    big_endian: bool,
    alignment: usize,
    /// `struct.size` skips unknown letters and digits.
    lenient: bool,
}

struct Field {
    code: u8,
    size: usize,
    /// The bytes that go before the field, to align it.
    padding: usize,
}

impl<'a> Format<'a> {
    fn new(lua: &mut Lua<'a>) -> Self {
        Self {
            rest: until_nul(lua.check_and_pin_text(1)),
            big_endian: cfg!(target_endian = "big"),
            alignment: 1,
            lenient: false,
        }
    }

    fn number(&mut self, lua: &Lua, default: usize) -> usize {
        let (digits, rest) =
            self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        self.rest = rest;
        let value = digits.iter().try_fold(0i32, |value, digit| {
            value.checked_mul(10)?.checked_add((digit - b'0').into())
        });
        let value = value.unwrap_or_else(|| lua.fail("integral size overflow"));
        if digits.is_empty() { default } else { value as usize }
    }

    /// The next field, for a record that has reached `offset`.
    fn next(&mut self, lua: &Lua, offset: usize) -> Option<Field> {
        loop {
            let code = *self.rest.split_off_first()?;
            let size = match code {
                b'b' | b'B' | b'x' => 1,
                b'h' | b'H' => 2,
                b'f' => 4,
                b'l' | b'L' | b'T' | b'd' => 8,
                b's' => 0,
                b'c' => self.number(lua, 1),
                b'i' | b'I' => self.number(lua, 4),
                _ => {
                    self.set_option(lua, code);
                    continue;
                }
            };
            if code != b'c' && size > MAX_INTEGER_BYTES {
                lua.fail(format_args!(
                    "integral size {size} is larger than limit of {MAX_INTEGER_BYTES}"
                ));
            }
            let unit = if code == b'c' { 1 } else { size.clamp(1, self.alignment) };
            return Some(Field {
                code,
                size,
                padding: (unit - (offset & (unit - 1))) & (unit - 1),
            });
        }
    }

    fn set_option(&mut self, lua: &Lua, code: u8) {
        match code {
            b' ' => {}
            _ if self.lenient && code.is_ascii_alphanumeric() => {}
            b'<' | b'>' => self.big_endian = code == b'>',
            b'!' => {
                self.alignment = self.number(lua, 8);
                if !self.alignment.is_power_of_two() {
                    lua.fail(format_args!("alignment {} is not a power of 2", self.alignment));
                }
            }
            _ => lua.bad_argument(1, format_args!("invalid format option '{}'", char::from(code))),
        }
    }
}

fn pack(lua: &mut Lua) -> i32 {
    let mut format = Format::new(lua);
    let (mut offset, mut argument) = (0, 1);
    // As in Redis, the error for a missing argument then says "got nil", not "got no value".
    lua.push_nil();
    lua.start_text();
    while let Some(Field { code, mut size, padding }) = format.next(lua, offset) {
        lua.append(&[0; MAX_INTEGER_BYTES][..padding]);
        argument += i32::from(code != b'x');
        match code {
            b'x' => lua.append(&[0]),
            b'c' | b's' => {
                let text = lua.check_text(argument);
                size = if size == 0 { text.len() } else { size };
                lua.append(
                    text.get(..size)
                        .unwrap_or_else(|| lua.bad_argument(argument + 1, "string too short")),
                );
                if code == b's' {
                    lua.append(&[0]);
                    size += 1;
                }
            }
            _ => {
                let number = lua.check_number(argument);
                let bits = match code {
                    b'f' => (number as f32).to_bits().into(),
                    b'd' => number.to_bits(),
                    _ if number >= u64::MAX as f64 => 0,
                    _ if number >= 0.0 => number as u64,
                    _ => truncate(number) as u64,
                };
                let mut bytes = [0; MAX_INTEGER_BYTES];
                bytes[..8].copy_from_slice(&bits.to_le_bytes());
                if format.big_endian {
                    bytes[..size].reverse();
                }
                lua.append(&bytes[..size]);
            }
        }
        offset += padding + size;
    }
    lua.push_text();
    1
}

fn unpack(lua: &mut Lua) -> i32 {
    let mut format = Format::new(lua);
    let data = lua.check_and_pin_text(2);
    let start = lua.optional_integer(3, 1) as usize;
    let mut offset =
        start.checked_sub(1).unwrap_or_else(|| lua.bad_argument(3, "offset must be 1 or greater"));
    lua.set_top(2);
    let read = |lua: &Lua, offset: usize, size: usize| {
        data.get(offset..)
            .and_then(|rest| rest.get(..size))
            .unwrap_or_else(|| lua.bad_argument(2, "data string too short"))
    };
    while let Some(Field { code, mut size, padding }) = format.next(lua, offset) {
        offset = offset.saturating_add(padding);
        let bytes = read(lua, offset, size);
        if !lua.reserve(2) {
            lua.fail("stack overflow (too many results)");
        }
        match code {
            b'x' => {}
            b'c' if size == 0 => {
                if lua.top() == 2 || !lua.is_numeric(-1) {
                    lua.fail("format 'c0' needs a previous size");
                }
                size = truncate(lua.number(-1)) as usize;
                lua.pop(1);
                lua.push(read(lua, offset, size));
            }
            b'c' => lua.push(bytes),
            b's' => {
                let length = memchr::memchr(0, &data[offset..])
                    .unwrap_or_else(|| lua.fail("unfinished string in data"));
                lua.push(read(lua, offset, length));
                size = length + 1;
            }
            _ => lua.push_number(decode_number(code, bytes, format.big_endian)),
        }
        offset += size;
    }
    lua.push_number(offset as f64 + 1.0);
    lua.top() - 2
}

fn decode_number(code: u8, bytes: &[u8], big_endian: bool) -> f64 {
    let shift_in = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
    let bits =
        if big_endian { bytes.iter().fold(0, shift_in) } else { bytes.iter().rfold(0, shift_in) };
    let unused = 64 - 8 * bytes.len().clamp(1, 8);
    match code {
        b'f' => f32::from_bits(bits as u32).into(),
        b'd' => f64::from_bits(bits),
        b'b' | b'h' | b'i' | b'l' => ((bits << unused) as i64 >> unused) as f64,
        _ => bits as f64,
    }
}

fn size(lua: &mut Lua) -> i32 {
    let mut format = Format { lenient: true, ..Format::new(lua) };
    let mut offset = 0;
    while let Some(Field { code, size, padding }) = format.next(lua, offset) {
        match (code, size) {
            (b's', _) => lua.bad_argument(1, "option 's' has no fixed size"),
            (b'c', 0) => lua.bad_argument(1, "option 'c0' has no fixed size"),
            _ => offset += padding + size,
        }
    }
    lua.push_number(offset as f64);
    1
}
