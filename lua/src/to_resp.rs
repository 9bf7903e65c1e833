//! A script's result as a reply.
//!
//! Invariant: no Lua code runs meanwhile, as metamethods are ignored, and writing stops at the
//! budget, so even a table that holds itself twice takes bounded time.

use ostraca_text::{FloatBuffer, format_f64};

use crate::from_resp::ALREADY_COUNTED;
use crate::host::Resp;
use crate::run::{Call, Outcome, trim_line_ends, until_nul};
use crate::script::Error;
use crate::vm::{Kind, Lua};

const MAX_DEPTH: usize = 1000;

/// The reply passed its budget.
pub struct TooLarge;
type Written = Result<(), TooLarge>;

pub struct Writer<'a> {
    pub out: &'a mut Vec<u8>,
    /// The length that `out` must not pass.
    pub limit: usize,
    pub resp: Resp,
    pub outcome: Outcome,
}

impl Writer<'_> {
    /// Appends the reply for a run that could not start.
    pub fn write_error(error: &Error, call: &Call<'_>, out: &mut Vec<u8>) -> Outcome {
        let reply = format!("-{error}\r\n");
        if reply.len() > call.budget {
            return Outcome::TooLarge;
        }
        out.extend_from_slice(reply.as_bytes());
        Outcome::Error { counted: false }
    }

    fn append(&mut self, bytes: &[u8]) -> Written {
        if self.out.len() + bytes.len() > self.limit {
            return Err(TooLarge);
        }
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes text and a line end, with spaces in place of any line breaks in the text.
    fn append_line(&mut self, text: &[u8]) -> Written {
        let start = self.out.len();
        self.append(text)?;
        self.out[start..]
            .iter_mut()
            .filter(|byte| matches!(byte, b'\r' | b'\n'))
            .for_each(|byte| *byte = b' ');
        self.append(b"\r\n")
    }

    pub fn line(&mut self, kind: u8, text: &[u8]) -> Written {
        self.append(&[kind])?;
        self.append_line(text)
    }

    fn header(&mut self, kind: u8, number: impl itoa::Integer) -> Written {
        self.append(&[kind])?;
        self.append(itoa::Buffer::new().format(number).as_bytes())?;
        self.append(b"\r\n")
    }

    fn bulk(&mut self, bytes: &[u8]) -> Written {
        self.header(b'$', bytes.len())?;
        self.append(bytes)?;
        self.append(b"\r\n")
    }

    /// Writes a double or a big number: as its own type in RESP3, and as a bulk string in RESP2.
    fn typed_line(&mut self, kind: u8, text: &[u8]) -> Written {
        if self.resp == Resp::Three {
            return self.line(kind, text);
        }
        self.header(b'$', text.len())?;
        self.append_line(text)
    }

    /// Writes and pops the value on top of the stack.
    pub fn value(&mut self, lua: &mut Lua, depth: usize) -> Written {
        let index = lua.top();
        let resp3 = self.resp == Resp::Three;
        match lua.kind(index) {
            Kind::String => self.bulk(lua.check_text(index)),
            Kind::Number => self.header(b':', truncate(lua.number(index))),
            Kind::Boolean if lua.context().run.resp.get() == Resp::Three => match resp3 {
                true => self.line(b'#', if lua.truthy(index) { b"t" } else { b"f" }),
                false => self.header(b':', u8::from(lua.truthy(index))),
            },
            Kind::Boolean if lua.truthy(index) => self.append(b":1\r\n"),
            Kind::Table if depth < MAX_DEPTH && lua.reserve(16) => self.table(lua, index, depth),
            Kind::Table => self.line(b'-', b"ERR reached lua stack limit"),
            _ => self.append(if resp3 { b"_\r\n" } else { b"$-1\r\n" }),
        }?;
        lua.set_top(index - 1);
        Ok(())
    }

    fn table(&mut self, lua: &mut Lua, table: i32, depth: usize) -> Written {
        if let Some(written) = self.typed_table(lua, table, depth) {
            return written;
        }
        let mut length = 0;
        while length < i32::MAX - 1 {
            lua.get_item(table, length + 1);
            let is_present = lua.kind(-1) != Kind::Nil;
            lua.pop(1);
            if !is_present {
                break;
            }
            length += 1;
        }
        self.header(b'*', length)?;
        (1..=length).try_for_each(|position| {
            lua.get_item(table, position);
            self.value(lua, depth + 1)
        })
    }

    /// Writes a table such as `{err = ...}` or `{map = ...}`, or returns `None` for a plain array.
    fn typed_table(&mut self, lua: &mut Lua, table: i32, depth: usize) -> Option<Written> {
        let has = |lua: &mut Lua, name, kind| {
            lua.set_top(table);
            lua.get(table, name) == kind
        };
        let written = if has(lua, "err", Kind::String) {
            let message = trim_line_ends(until_nul(lua.check_text(-1)));
            if depth == 0 {
                self.outcome =
                    Outcome::Error { counted: lua.get(table, ALREADY_COUNTED) == Kind::Boolean };
            }
            self.line(b'-', message)
        } else if has(lua, "ok", Kind::String) {
            self.line(b'+', until_nul(lua.check_text(-1)))
        } else if has(lua, "double", Kind::Number) {
            self.typed_line(b',', format_f64(lua.number(-1), &mut FloatBuffer::default()).as_ref())
        } else if has(lua, "big_number", Kind::String) {
            self.typed_line(b'(', lua.check_text(-1))
        } else if has(lua, "verbatim_string", Kind::Table)
            && lua.get(-1, "format") == Kind::String
            && lua.get(-2, "string") == Kind::String
        {
            self.verbatim(until_nul(lua.check_text(-2)), lua.check_text(-1))
        } else if has(lua, "map", Kind::Table) {
            self.entries(lua, true, depth)
        } else if has(lua, "set", Kind::Table) {
            self.entries(lua, false, depth)
        } else {
            lua.set_top(table);
            return None;
        };
        Some(written)
    }

    fn verbatim(&mut self, format: &[u8], text: &[u8]) -> Written {
        if self.resp == Resp::Two {
            return self.bulk(text);
        }
        let mut prefix = *b"   :";
        prefix[..3].iter_mut().zip(format).for_each(|(slot, byte)| *slot = *byte);
        self.header(b'=', text.len() + prefix.len())?;
        [&prefix[..], text, b"\r\n"].iter().try_for_each(|part| self.append(part))
    }

    fn entries(&mut self, lua: &mut Lua, is_map: bool, depth: usize) -> Written {
        let table = lua.top();
        let count = lua.count_entries(table);
        match (self.resp, is_map) {
            (Resp::Three, _) => self.header(if is_map { b'%' } else { b'~' }, count),
            (Resp::Two, _) => self.header(b'*', if is_map { count * 2 } else { count }),
        }?;
        lua.push_nil();
        while lua.next(table) {
            lua.push_copy(-2);
            self.value(lua, depth + 1)?;
            if is_map { self.value(lua, depth + 1)? } else { lua.pop(1) }
        }
        Ok(())
    }
}

/// Converts a number to an integer. One out of range becomes `i64::MIN`, as it does in Redis on x86.
pub fn truncate(number: f64) -> i64 {
    if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
}
