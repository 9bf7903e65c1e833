//! A command's reply as a Lua value.
//!
//! Invariant: values go straight from the reply's bytes to the stack, and a malformed reply raises
//! an error.

use ostraca_text::parse_i64;

use crate::api;
use crate::vm::Lua;

/// The field that marks an error table as a command's, which INFO errorstats has already counted.
pub const ALREADY_COUNTED: &str = "ignore_error_stats_update";

pub fn push(lua: &mut Lua, reply: &[u8]) {
    if (Reader { rest: reply }).value(lua).is_none() {
        lua.fail("malformed reply from a command");
    }
}

/// Replaces the value on top of the stack with `{field = value}`.
pub fn wrap_in(lua: &mut Lua, field: &str) {
    lua.new_table(0, 1);
    lua.insert(-2);
    lua.set(-2, field);
}

struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest.get(2..)?;
        Some(taken)
    }

    fn bulk(&mut self, length: &[u8]) -> Option<&'a [u8]> {
        self.take(parse_i64(length)?.try_into().ok()?)
    }

    fn error(&self, lua: &mut Lua, message: &[u8]) {
        api::push_error(lua, message);
        lua.push_bool(true);
        lua.set(-2, ALREADY_COUNTED);
    }

    fn value(&mut self, lua: &mut Lua) -> Option<()> {
        let (&kind, line) = self.take(memchr::memchr(b'\r', self.rest)?)?.split_first()?;
        match kind {
            b'$' | b'*' if line == b"-1" => lua.push_bool(false),
            b'$' => lua.push(self.bulk(line)?),
            b':' => lua.push_number(parse_i64(line)? as f64),
            b'_' => lua.push_nil(),
            b'#' => lua.push_bool(line == b"t"),
            b'-' => self.error(lua, line),
            b'!' => self.bulk(line).map(|message| self.error(lua, message))?,
            b'+' | b'(' => {
                lua.push(line);
                wrap_in(lua, if kind == b'+' { "ok" } else { "big_number" });
            }
            b',' => {
                lua.push_number(str::from_utf8(line).ok()?.parse().ok()?);
                wrap_in(lua, "double");
            }
            b'=' => {
                let text = self.bulk(line)?;
                lua.push(text.get(4..)?);
                wrap_in(lua, "string");
                lua.push(&text[..3]);
                lua.set(-2, "format");
                wrap_in(lua, "verbatim_string");
            }
            _ => self.aggregate(lua, kind, parse_i64(line)?.try_into().ok()?)?,
        }
        Some(())
    }

    fn aggregate(&mut self, lua: &mut Lua, kind: u8, count: i32) -> Option<()> {
        if count as usize > self.rest.len() || !lua.reserve(8) {
            return None;
        }
        if kind == b'*' {
            lua.new_table(count, 0);
            return (1..=count)
                .try_for_each(|position| self.value(lua).map(|()| lua.set_item(-2, position)));
        }
        lua.new_table(0, 0);
        for _ in 0..count {
            self.value(lua)?;
            if kind == b'~' {
                lua.push_bool(true)
            } else {
                self.value(lua)?
            }
            lua.raw_set(-3);
        }
        match kind {
            b'%' => wrap_in(lua, "map"),
            b'~' => wrap_in(lua, "set"),
            // Scripts do not see attributes, only the value that follows.
            b'|' => {
                lua.pop(1);
                self.value(lua)?;
            }
            _ => return None,
        }
        Some(())
    }
}
