//! The libraries that Redis adds to Lua.
//!
//! Invariant: none of them runs Lua code, so each has the scratch buffer to itself, and all of
//! their recursion is bounded.

mod bit;
pub mod cjson;
mod cmsgpack;
pub mod random;
mod structs;

use crate::vm::{Kind, Lua};

/// Pushes a library's table.
type Push = fn(&mut Lua);

pub const ALL: [(&str, Push); 4] = [
    ("bit", bit::push_library),
    ("cjson", cjson::push_library),
    ("cmsgpack", cmsgpack::push_library),
    ("struct", structs::push_library),
];

/// How deep encoders and decoders go, whatever a script configures.
const MAX_DEPTH: i32 = 2000;

/// Returns the highest key of a table, if all of its keys are positive integers.
fn max_array_index(lua: &mut Lua, table: i32) -> Option<usize> {
    let mut highest = 0;
    lua.push_nil();
    while lua.next(table) {
        let key = if lua.kind(-2) == Kind::Number { lua.number(-2) } else { 0.0 };
        if !(1.0..=i32::MAX.into()).contains(&key) || key.fract() != 0.0 {
            lua.pop(2);
            return None;
        }
        highest = highest.max(key as usize);
        lua.pop(1);
    }
    Some(highest)
}
