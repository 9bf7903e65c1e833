//! `bit`: operations on 32-bit integers.
//!
//! Invariant: arguments are reduced modulo 2^32, and results are signed.

use crate::vm::{Lua, native};

pub fn push_library(lua: &mut Lua) {
    lua.new_table(0, 12);
    lua.set_natives(&[
        ("tobit", native!(|lua| return_bits(lua, bits(lua, 1)))),
        ("bnot", native!(|lua| return_bits(lua, !bits(lua, 1)))),
        ("bswap", native!(|lua| return_bits(lua, bits(lua, 1).swap_bytes()))),
        ("band", native!(|lua| fold(lua, |left, right| left & right))),
        ("bor", native!(|lua| fold(lua, |left, right| left | right))),
        ("bxor", native!(|lua| fold(lua, |left, right| left ^ right))),
        ("lshift", native!(|lua| shift(lua, u32::wrapping_shl))),
        ("rshift", native!(|lua| shift(lua, u32::wrapping_shr))),
        ("arshift", native!(|lua| shift(lua, |value, by| (value as i32).wrapping_shr(by) as u32))),
        ("rol", native!(|lua| shift(lua, u32::rotate_left))),
        ("ror", native!(|lua| shift(lua, u32::rotate_right))),
        ("tohex", native!(tohex)),
    ]);
}

/// Adding 2^52 + 2^51 rounds a number and leaves its low bits at the bottom of the mantissa.
fn bits(lua: &Lua, index: i32) -> u32 {
    (lua.check_number(index) + (3u64 << 51) as f64).to_bits() as u32
}

fn return_bits(lua: &Lua, value: u32) -> i32 {
    lua.push_number((value as i32).into());
    1
}

fn fold(lua: &Lua, combine: fn(u32, u32) -> u32) -> i32 {
    return_bits(
        lua,
        (2..=lua.top()).rev().fold(bits(lua, 1), |value, index| combine(value, bits(lua, index))),
    )
}

fn shift(lua: &Lua, operation: fn(u32, u32) -> u32) -> i32 {
    return_bits(lua, operation(bits(lua, 1), bits(lua, 2)))
}

fn tohex(lua: &mut Lua) -> i32 {
    let value = bits(lua, 1);
    let width = if lua.top() < 2 { 8 } else { bits(lua, 2) as i32 };
    let alphabet = if width < 0 { b"0123456789ABCDEF" } else { b"0123456789abcdef" };
    let digits: [u8; 8] =
        std::array::from_fn(|at| alphabet[(value >> (28 - 4 * at)) as usize & 15]);
    lua.push(&digits[8 - width.unsigned_abs().min(8) as usize..]);
    1
}
