//! `cjson.encode`.
//!
//! Invariant: bytes above ASCII pass through unchanged, and a table is an array exactly when it is
//! marked as one, or has keys and all are positive integers.

use super::{ARRAY_MARK, Setting, Settings};
use crate::libraries::{MAX_DEPTH, max_array_index};
use crate::sandbox;
use crate::vm::{Kind, Lua};

pub fn encode(lua: &mut Lua) -> i32 {
    if lua.top() != 1 {
        lua.bad_argument(1, "expected 1 argument");
    }
    let encoder = Encoder { settings: Settings::current(lua) };
    lua.start_text();
    encoder.value(lua, 0);
    lua.push_text();
    1
}

struct Encoder {
    settings: Settings,
}

impl Encoder {
    fn cannot_serialise(&self, lua: &Lua, index: i32, reason: &str) -> ! {
        lua.fail(format_args!("Cannot serialise {}: {reason}", lua.type_name(index)))
    }

    /// Appends and pops the value on top of the stack.
    fn value(&self, lua: &mut Lua, depth: i32) {
        match lua.kind(-1) {
            Kind::Nil | Kind::Null => lua.append(b"null"),
            Kind::Boolean => lua.append(if lua.truthy(-1) { b"true" } else { b"false" }),
            Kind::Number => self.number(lua, -1),
            Kind::String => self.string(lua, lua.check_text(-1)),
            Kind::Table => self.table(lua, lua.top(), depth + 1),
            Kind::Function | Kind::Thread => self.cannot_serialise(lua, -1, "type not supported"),
        }
        lua.pop(1);
    }

    fn number(&self, lua: &Lua, index: i32) {
        let number = lua.number(index);
        let precision = self.settings.get(Setting::Precision);
        match self.settings.get(Setting::EncodeInvalidNumbers) {
            0 if !number.is_finite() => self.cannot_serialise(lua, index, "must not be NaN or Inf"),
            2 if !number.is_finite() => lua.append(b"null"),
            _ if number.is_nan() => lua.append(b"nan"),
            _ if number.fract() == 0.0 && (1.0..10f64.powi(precision)).contains(&number.abs()) => {
                lua.append(itoa::Buffer::new().format(number as i64).as_bytes());
            }
            _ => lua.append_number(number, precision),
        }
    }

    fn string(&self, lua: &Lua, mut text: &[u8]) {
        lua.append(b"\"");
        while let Some(at) =
            text.iter().position(|byte| matches!(byte, ..b' ' | b'"' | b'\\' | b'/' | 0x7f))
        {
            lua.append(&text[..at]);
            match super::ESCAPES.iter().find(|(byte, _)| *byte == text[at]) {
                Some(&(_, letter)) => lua.append(&[b'\\', letter]),
                None => lua.append_display(format_args!("\\u{:04x}", text[at])),
            }
            text = &text[at + 1..];
        }
        lua.append(text);
        lua.append(b"\"");
    }

    fn array_length(&self, lua: &mut Lua, table: i32) -> Option<usize> {
        if lua.push_metatable(table) {
            sandbox::unwrap_proxy(lua, table + 1);
            lua.get(-1, ARRAY_MARK);
            let marked = lua.truthy(-1);
            lua.pop(2);
            if marked {
                return Some(lua.length(table));
            }
        }
        let length = max_array_index(lua, table).filter(|&length| length > 0)?;
        let ratio = self.settings.get(Setting::SparseRatio) as usize;
        let is_sparse = ratio > 0
            && length > self.settings.get(Setting::SparseSafe) as usize
            && length > lua.count_entries(table) * ratio;
        if is_sparse && self.settings.get(Setting::SparseConvert) == 0 {
            self.cannot_serialise(lua, table, "excessively sparse array");
        }
        (!is_sparse).then_some(length)
    }

    fn table(&self, lua: &mut Lua, table: i32, depth: i32) {
        if depth > self.settings.get(Setting::EncodeMaxDepth).min(MAX_DEPTH) || !lua.reserve(8) {
            lua.fail(format_args!("Cannot serialise, excessive nesting ({depth})"));
        }
        sandbox::unwrap_proxy(lua, table);
        let mut separator: &[u8] = b"";
        let mut separate = |lua: &Lua| lua.append(std::mem::replace(&mut separator, b","));
        if let Some(length) = self.array_length(lua, table) {
            lua.append(b"[");
            for position in 1..=length as i32 {
                separate(lua);
                lua.get_item(table, position);
                self.value(lua, depth);
            }
            return lua.append(b"]");
        }
        lua.append(b"{");
        lua.push_nil();
        while lua.next(table) {
            separate(lua);
            match lua.kind(-2) {
                Kind::String => self.string(lua, lua.check_text(-2)),
                Kind::Number => {
                    lua.append(b"\"");
                    self.number(lua, -2);
                    lua.append(b"\"");
                }
                _ => self.cannot_serialise(lua, -2, "table key must be a number or string"),
            }
            lua.append(b":");
            self.value(lua, depth);
        }
        lua.append(b"}");
    }
}
