//! A script's result as a reply.
//!
//! Invariant: no Lua code runs meanwhile, as metamethods are ignored, and writing stops at the
//! budget, so even a table that holds itself twice takes bounded time.

use ostraca_text::{FloatBuffer, format_f64};

use crate::from_resp::COUNTED;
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
    pub fn refuse(error: &Error, call: &Call<'_>, out: &mut Vec<u8>) -> Outcome {
        let reply = format!("-{error}\r\n");
        if reply.len() > call.budget {
            return Outcome::TooLarge;
        }
        out.extend_from_slice(reply.as_bytes());
        Outcome::Error { counted: false }
    }

    fn put(&mut self, bytes: &[u8]) -> Written {
        if self.out.len() + bytes.len() > self.limit {
            return Err(TooLarge);
        }
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    /// Writes text that must stay on one line.
    fn put_flat(&mut self, text: &[u8]) -> Written {
        let start = self.out.len();
        self.put(text)?;
        self.out[start..]
            .iter_mut()
            .filter(|byte| matches!(byte, b'\r' | b'\n'))
            .for_each(|byte| *byte = b' ');
        self.put(b"\r\n")
    }

    pub fn line(&mut self, kind: u8, text: &[u8]) -> Written {
        self.put(&[kind])?;
        self.put_flat(text)
    }

    fn header(&mut self, kind: u8, number: impl itoa::Integer) -> Written {
        self.put(&[kind])?;
        self.put(itoa::Buffer::new().format(number).as_bytes())?;
        self.put(b"\r\n")
    }

    fn bulk(&mut self, bytes: &[u8]) -> Written {
        self.header(b'$', bytes.len())?;
        self.put(bytes)?;
        self.put(b"\r\n")
    }

    /// A line in RESP3, and a bulk string in RESP2.
    fn typed_line(&mut self, kind: u8, text: &[u8]) -> Written {
        if self.resp == Resp::Three {
            return self.line(kind, text);
        }
        self.header(b'$', text.len())?;
        self.put_flat(text)
    }

    /// Writes and pops the value on top of the stack.
    pub fn value(&mut self, lua: Lua, depth: usize) -> Written {
        let index = lua.top();
        let resp3 = self.resp == Resp::Three;
        match lua.kind(index) {
            Kind::String => self.bulk(lua.check_text(index)),
            Kind::Number => self.header(b':', truncate(lua.number(index))),
            Kind::Boolean if lua.context().run.resp.get() == Resp::Three => match resp3 {
                true => self.line(b'#', if lua.truthy(index) { b"t" } else { b"f" }),
                false => self.header(b':', u8::from(lua.truthy(index))),
            },
            Kind::Boolean if lua.truthy(index) => self.put(b":1\r\n"),
            Kind::Table if depth < MAX_DEPTH && lua.reserve(16) => self.table(lua, index, depth),
            Kind::Table => self.line(b'-', b"ERR reached lua stack limit"),
            _ => self.put(if resp3 { b"_\r\n" } else { b"$-1\r\n" }),
        }?;
        lua.set_top(index - 1);
        Ok(())
    }

    fn table(&mut self, lua: Lua, table: i32, depth: usize) -> Written {
        if let Some(written) = self.tagged(lua, table, depth) {
            return written;
        }
        let is_present = |position: &i32| {
            lua.get_item(table, *position);
            let kind = lua.kind(-1);
            lua.pop(1);
            kind != Kind::Nil
        };
        let length = (1..i32::MAX).take_while(is_present).last().unwrap_or(0);
        self.header(b'*', length)?;
        (1..=length).try_for_each(|position| {
            lua.get_item(table, position);
            self.value(lua, depth + 1)
        })
    }

    /// Writes a table whose field names a reply type.
    fn tagged(&mut self, lua: Lua, table: i32, depth: usize) -> Option<Written> {
        let has = |name, kind| {
            lua.set_top(table);
            lua.get(table, name) == kind
        };
        let written = if has("err", Kind::String) {
            let message = trim_line_ends(until_nul(lua.check_text(-1)));
            if depth == 0 {
                self.outcome = Outcome::Error { counted: lua.get(table, COUNTED) == Kind::Boolean };
            }
            self.line(b'-', message)
        } else if has("ok", Kind::String) {
            self.line(b'+', until_nul(lua.check_text(-1)))
        } else if has("double", Kind::Number) {
            self.typed_line(b',', format_f64(lua.number(-1), &mut FloatBuffer::default()).as_ref())
        } else if has("big_number", Kind::String) {
            self.typed_line(b'(', lua.check_text(-1))
        } else if has("verbatim_string", Kind::Table)
            && lua.get(-1, "format") == Kind::String
            && lua.get(-2, "string") == Kind::String
        {
            self.verbatim(until_nul(lua.check_text(-2)), lua.check_text(-1))
        } else if has("map", Kind::Table) {
            self.entries(lua, true, depth)
        } else if has("set", Kind::Table) {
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
        [&prefix[..], text, b"\r\n"].iter().try_for_each(|part| self.put(part))
    }

    fn entries(&mut self, lua: Lua, is_map: bool, depth: usize) -> Written {
        let table = lua.top();
        let count = lua.count_entries(table);
        match (self.resp, is_map) {
            (Resp::Three, _) => self.header(if is_map { b'%' } else { b'~' }, count),
            (Resp::Two, _) => self.header(b'*', if is_map { count * 2 } else { count }),
        }?;
        lua.push_nil();
        while lua.next(table) {
            lua.copy(-2);
            self.value(lua, depth + 1)?;
            if is_map { self.value(lua, depth + 1)? } else { lua.pop(1) }
        }
        Ok(())
    }
}

/// Out of range, Redis gives what x86's conversion does.
pub fn truncate(number: f64) -> i64 {
    if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
}
