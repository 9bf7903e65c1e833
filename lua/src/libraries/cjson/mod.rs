//! `cjson`: values to and from JSON, and the settings for both.
//!
//! Invariant: the settings of the global `cjson` are the [`JsonSettings`], and carry over to later
//! scripts, as in Redis. An instance from `cjson.new` keeps its own, in a table that is its
//! functions' upvalue.

mod decode;
mod encode;

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use crate::sandbox;
use crate::vm::{Kind, Lua, Native, REGISTRY, native, upvalue};

/// A table whose metatable has this field is encoded as an array, even when empty. The registry holds
/// such a metatable under the same name.
const ARRAY_MARK: &str = "__is_cjson_array";

#[derive(Clone, Copy)]
enum Setting {
    SparseConvert,
    SparseRatio,
    SparseSafe,
    EncodeMaxDepth,
    DecodeMaxDepth,
    Precision,
    KeepBuffer,
    EncodeInvalidNumbers,
    DecodeInvalidNumbers,
    MarkArrays,
}

/// The settings of the global `cjson`, which several Lua states may share. A script that could change
/// them does not [touch only its declared keys](crate::Script::reach), so no
/// other runs beside it.
pub struct JsonSettings([AtomicI32; 10]);

impl Default for JsonSettings {
    fn default() -> Self {
        Self(Settings::default().0.map(AtomicI32::new))
    }
}

impl JsonSettings {
    /// Restores the defaults, as SCRIPT FLUSH must.
    pub fn reset(&self) {
        for (setting, default) in self.0.iter().zip(Settings::default().0) {
            setting.store(default, Relaxed);
        }
    }
}

/// A value for each [`Setting`], in order.
#[derive(Clone, Copy)]
struct Settings([i32; 10]);

impl Default for Settings {
    fn default() -> Self {
        Self([0, 2, 10, 1000, 1000, 14, 1, 0, 1, 0])
    }
}

impl Settings {
    fn get(&self, setting: Setting) -> i32 {
        self.0[setting as usize]
    }

    /// The settings of the instance whose function is running.
    fn current(lua: &mut Lua) -> Self {
        if lua.kind(upvalue(1)) == Kind::Nil {
            return Self(lua.context().json.0.each_ref().map(|setting| setting.load(Relaxed)));
        }
        Self(std::array::from_fn(|position| {
            lua.get_item(upvalue(1), position as i32);
            let value =
                if lua.truthy(-1) { lua.number(-1) as i32 } else { Self::default().0[position] };
            lua.pop(1);
            value
        }))
    }

    fn change(lua: &mut Lua, setting: Setting, value: i32) {
        if lua.kind(upvalue(1)) == Kind::Nil {
            lua.context().json.0[setting as usize].store(value, Relaxed);
        } else {
            lua.push_number(value.into());
            lua.set_item(upvalue(1), setting as i32);
        }
    }
}

/// The values that a setting accepts.
enum Values {
    Integers(RangeInclusive<i32>),
    /// A boolean, or one of these words. The first two mean false and true.
    Words(&'static [&'static str]),
}

const SWITCH: Values = Values::Words(&["off", "on"]);
const NATURAL: Values = Values::Integers(0..=i32::MAX);
const POSITIVE: Values = Values::Integers(1..=i32::MAX);

pub fn push_library(lua: &mut Lua) {
    lua.new_table(0, 1);
    lua.push_bool(true);
    lua.set(-2, ARRAY_MARK);
    sandbox::make_read_only(lua);
    lua.set(REGISTRY, ARRAY_MARK);
    lua.push_nil();
    make_instance(lua);
}

/// Pops a table for an instance's settings, or nil for the shared ones, and pushes a `cjson` table.
fn make_instance(lua: &mut Lua) {
    use Setting::*;
    let functions: [(&str, Native); 11] = [
        ("encode", native!(encode::encode)),
        ("decode", native!(decode::decode)),
        ("new", native!(new)),
        (
            "encode_sparse_array",
            native!(|lua| configure(
                lua,
                &[(SparseConvert, SWITCH), (SparseRatio, NATURAL), (SparseSafe, NATURAL)]
            )),
        ),
        ("encode_max_depth", native!(|lua| configure(lua, &[(EncodeMaxDepth, POSITIVE)]))),
        ("decode_max_depth", native!(|lua| configure(lua, &[(DecodeMaxDepth, POSITIVE)]))),
        (
            "encode_number_precision",
            native!(|lua| configure(lua, &[(Precision, Values::Integers(1..=14))])),
        ),
        ("encode_keep_buffer", native!(|lua| configure(lua, &[(KeepBuffer, SWITCH)]))),
        (
            "encode_invalid_numbers",
            native!(|lua| configure(
                lua,
                &[(EncodeInvalidNumbers, Values::Words(&["off", "on", "null"]))]
            )),
        ),
        (
            "decode_invalid_numbers",
            native!(|lua| configure(lua, &[(DecodeInvalidNumbers, SWITCH)])),
        ),
        ("decode_array_with_array_mt", native!(|lua| configure(lua, &[(MarkArrays, SWITCH)]))),
    ];
    lua.new_table(0, 14);
    for (name, function) in functions {
        lua.push_copy(-2);
        lua.push_native(function, 1);
        lua.set(-2, name);
    }
    for (name, value) in [("_NAME", "cjson"), ("_VERSION", "2.1.0")] {
        lua.push(value);
        lua.set(-2, name);
    }
    lua.push_null();
    lua.set(-2, "null");
    lua.remove(-2);
}

fn new(lua: &mut Lua) -> i32 {
    lua.new_table(0, 0);
    make_instance(lua);
    1
}

/// Sets each setting whose argument is not nil, and returns them all.
fn configure(lua: &mut Lua, settings: &[(Setting, Values)]) -> i32 {
    let count = settings.len() as i32;
    if lua.top() > count {
        lua.bad_argument(count + 1, "found too many arguments");
    }
    lua.set_top(count);
    for (index, (setting, values)) in (1..).zip(settings) {
        if lua.kind(index) != Kind::Nil {
            let value = read_value(lua, index, values);
            Settings::change(lua, *setting, value);
        }
        match (values, Settings::current(lua).get(*setting)) {
            (Values::Integers(_), value) => lua.push_number(value.into()),
            (Values::Words(_), value @ (0 | 1)) => lua.push_bool(value == 1),
            (Values::Words(words), value) => lua.push(words[value as usize]),
        }
    }
    count
}

fn read_value(lua: &Lua, index: i32, values: &Values) -> i32 {
    match values {
        Values::Integers(range) => {
            let value = lua.check_integer(index) as i32;
            if !range.contains(&value) {
                lua.bad_argument(
                    1,
                    format_args!("expected integer between {} and {}", range.start(), range.end()),
                );
            }
            value
        }
        Values::Words(_) if lua.kind(index) == Kind::Boolean => lua.truthy(index).into(),
        Values::Words(words) => {
            let word = crate::run::until_nul(lua.check_text(index));
            let position = words.iter().position(|known| known.as_bytes() == word);
            position.unwrap_or_else(|| {
                lua.bad_argument(index, format_args!("invalid option '{}'", word.escape_ascii()))
            }) as i32
        }
    }
}

/// The bytes that have a short escape, each with its letter.
const ESCAPES: [(u8, u8); 8] = [
    (b'"', b'"'),
    (b'\\', b'\\'),
    (b'/', b'/'),
    (8, b'b'),
    (b'\t', b't'),
    (b'\n', b'n'),
    (12, b'f'),
    (b'\r', b'r'),
];
