//! Raising errors, and the checks of a native's arguments that raise them.
//!
//! A method that raises never returns, so it may clear the frame although strings are borrowed or
//! pinned. It copies its message first.

use std::ffi::CStr;
use std::{fmt, mem};

use mlua_sys::lua51::{lauxlib as aux, lua as ffi};

use super::{Kind, Lua};

/// What Lua pushes to build the message for a bad argument.
const MESSAGE_SLOTS: i32 = 4;

impl<'a> Lua<'a> {
    /// Raises the value on top of the stack.
    pub fn raise(&self) -> ! {
        assert!(self.top() > 0, "there is no error to raise");
        // SAFETY: the value is there, and the thread is in protected mode.
        unsafe { ffi::lua_error(self.state) }
    }

    /// Raises `{err = message}`, the form of an error reply.
    pub fn raise_error_table(&self, message: impl fmt::Display) -> ! {
        self.start_text();
        self.append_display(message);
        self.new_table(0, 2);
        self.push("err");
        self.push_text();
        // SAFETY: the table, the key and the value were just pushed.
        unsafe { ffi::lua_rawset(self.state, -3) };
        self.raise()
    }

    /// Pushes the script's position, as in `user_script:1: `.
    pub fn push_position(&self) {
        self.make_room(1);
        // SAFETY: there is room for the one string that the call leaves.
        unsafe { aux::luaL_where(self.state, 1) }
    }

    /// Raises a message that starts with the script's position.
    pub fn fail(&self, message: impl fmt::Display) -> ! {
        self.start_text();
        self.append_display(message);
        self.fail_with_text()
    }

    /// Like `fail`, for the message in the scratch buffer.
    pub fn fail_with_text(&self) -> ! {
        // SAFETY: nothing reads a string of the frame again, since this never returns. Clearing the
        // frame leaves room for the two strings, which `lua_concat` joins without a metamethod.
        unsafe {
            ffi::lua_settop(self.state, 0);
            self.push_position();
            self.push_text();
            ffi::lua_concat(self.state, 2);
        }
        self.raise()
    }

    /// Raises `bad argument #1 to 'name' (message)`.
    pub fn bad_argument(&self, number: i32, message: impl fmt::Display) -> ! {
        self.start_text();
        self.append_display(message);
        // SAFETY: the frame is cleared as in `fail_with_text`. The message is a NUL-terminated string
        // on the stack, and the number is only printed.
        unsafe {
            ffi::lua_settop(self.state, 0);
            self.push_text();
            self.make_room(MESSAGE_SLOTS);
            aux::luaL_argerror(self.state, number, ffi::lua_tostring(self.state, -1));
        }
        unreachable!("luaL_argerror raises")
    }

    #[cold]
    fn wrong_type(&self, index: i32, expected: &str) -> ! {
        self.bad_argument(index, format_args!("{expected} expected, got {}", self.type_name(index)))
    }

    pub fn check_any(&self, index: i32) {
        if self.absolute(index) > self.top() {
            self.bad_argument(index, "value expected");
        }
    }

    #[inline]
    pub fn check_table(&self, index: i32) {
        if self.kind(index) != Kind::Table {
            self.wrong_type(index, "table");
        }
    }

    pub fn check_function(&self, index: i32) {
        if self.kind(index) != Kind::Function {
            self.wrong_type(index, "function");
        }
    }

    #[inline]
    pub fn check_number(&self, index: i32) -> f64 {
        if self.kind(index) != Kind::Number && !self.is_numeric(index) {
            self.wrong_type(index, "number");
        }
        self.number(index)
    }

    /// A number is cut to an integer as C does it.
    pub fn check_integer(&self, index: i32) -> i64 {
        self.check_number(index);
        // SAFETY: the call takes a value of any type, and the index is checked.
        unsafe { ffi::lua_tointeger_(self.state, self.absolute(index)) }
    }

    pub fn optional_integer(&self, index: i32, default: i64) -> i64 {
        if self.kind(index) == Kind::Nil { default } else { self.check_integer(index) }
    }

    #[inline]
    pub fn check_text(&self, index: i32) -> &[u8] {
        self.text(index).unwrap_or_else(|| self.wrong_type(index, "string"))
    }

    /// Like [`Self::check_text`], and pins the string as [`Self::pin_text`] does.
    pub fn check_and_pin_text(&mut self, index: i32) -> &'a [u8] {
        self.pin_text(index).unwrap_or_else(|| self.wrong_type(index, "string"))
    }

    /// From an error handler: the chunk and line that failed, or that called the failing native.
    pub fn failure_site(&self) -> Option<(&'a [u8], i32)> {
        // SAFETY: all zeroes is a valid `lua_Debug`. `lua_getinfo` fills `what` and `source` with C
        // strings that live as long as the function, whose frame lies below this one.
        unsafe {
            let mut frame: ffi::lua_Debug = mem::zeroed();
            for level in 1..=2 {
                if ffi::lua_getstack(self.state, level, &mut frame) == 0 {
                    return None;
                }
                ffi::lua_getinfo(self.state, c"Sl".as_ptr(), &mut frame);
                if CStr::from_ptr(frame.what) != c"C" {
                    break;
                }
            }
            Some((CStr::from_ptr(frame.source).to_bytes(), frame.currentline))
        }
    }
}
