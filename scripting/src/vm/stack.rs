//! The stack of a running Lua thread.
//!
//! Invariant: a `Lua` exists only in protected mode, so raising an error is always possible.
//!
//! Its users keep Lua's stack discipline, which the types do not check: indices are valid, raw
//! table operations are given tables, more than 20 slots are reserved first, and a string is read
//! only while its value is on the stack. Debug builds of Lua assert the first three.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::{fmt, mem, ptr, slice};

use mlua_sys::lua51::{lauxlib as aux, lua as ffi};

use super::{Context, Native, RawState};

pub const REGISTRY: i32 = ffi::LUA_REGISTRYINDEX;
pub const GLOBALS: i32 = ffi::LUA_GLOBALSINDEX;

/// Far below the 2 GiB at which the lexer's count of a long bracket's `=` signs overflows
/// (CVE-2025-46819).
const MAX_SOURCE_BYTES: usize = 64 << 20;

pub const fn upvalue(number: i32) -> i32 {
    ffi::lua_upvalueindex(number)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Nil,
    Boolean,
    /// `cjson.null`, the only userdata that scripts meet.
    Null,
    Number,
    String,
    Table,
    Function,
    Thread,
}

/// A value kept in the registry.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot(c_int);

#[derive(Clone, Copy)]
pub struct Lua<'a> {
    state: RawState,
    frame: PhantomData<&'a Context>,
}

/// Declares methods that are one call to the C API.
macro_rules! forward {
    ($state:ident; $($(#[$doc:meta])* fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)? = $call:expr;)*) => {
        $($(#[$doc])*
        #[inline]
        pub fn $name(self, $($argument: $kind),*) $(-> $result)? {
            let $state = self.state;
            // SAFETY: the thread is live and protected, and callers keep the module's discipline.
            unsafe { $call }
        })*
    };
}

impl<'a> Lua<'a> {
    /// # Safety
    /// `state` must be a thread of a `Vm` that lives for `'a`, and be in protected mode.
    pub unsafe fn from_raw(state: RawState) -> Self {
        Self { state, frame: PhantomData }
    }

    forward! { state;
        fn top() -> i32 = ffi::lua_gettop(state);
        fn set_top(index: i32) = ffi::lua_settop(state, index);
        fn pop(count: i32) = ffi::lua_pop(state, count);
        fn copy(index: i32) = ffi::lua_pushvalue(state, index);
        fn insert(index: i32) = ffi::lua_insert(state, index);
        fn replace(index: i32) = ffi::lua_replace(state, index);
        fn remove(index: i32) = ffi::lua_remove(state, index);
        fn reserve(count: i32) -> bool = ffi::lua_checkstack(state, count) != 0;
        fn push_nil() = ffi::lua_pushnil(state);
        fn push_null() = ffi::lua_pushlightuserdata(state, ptr::null_mut());
        fn push_bool(value: bool) = ffi::lua_pushboolean(state, value.into());
        fn push_number(value: f64) = ffi::lua_pushnumber(state, value);
        fn push_bytes(bytes: &[u8]) = ffi::lua_pushlstring_(state, if bytes.is_empty() { c"".as_ptr() } else { bytes.as_ptr().cast() }, bytes.len());
        /// Pops `upvalues` values into a new closure.
        fn push_native(function: Native, upvalues: i32) = ffi::lua_pushcclosure(state, function, upvalues);
        fn new_table(items: i32, fields: i32) = ffi::lua_createtable(state, items, fields);
        fn truthy(index: i32) -> bool = ffi::lua_toboolean(state, index) != 0;
        fn same(left: i32, right: i32) -> bool = ffi::lua_rawequal(state, left, right) != 0;
        fn is_numeric(index: i32) -> bool = ffi::lua_isnumber(state, index) != 0;
        fn number(index: i32) -> f64 = ffi::lua_tonumber(state, index);
        fn length(index: i32) -> usize = ffi::lua_objlen(state, index);
        fn type_name(index: i32) -> &'static str = CStr::from_ptr(aux::luaL_typename(state, index)).to_str().unwrap_or("?");
        fn raw_get(table: i32) = ffi::lua_rawget_(state, table);
        fn raw_set(table: i32) = ffi::lua_rawset(state, table);
        fn get_item(table: i32, position: i32) = ffi::lua_rawgeti_(state, table, position);
        fn set_item(table: i32, position: i32) = ffi::lua_rawseti_(state, table, position);
        fn next(table: i32) -> bool = ffi::lua_next(state, table) != 0;
        fn push_metatable(index: i32) -> bool = ffi::lua_getmetatable(state, index) != 0;
        fn set_metatable(index: i32) = { ffi::lua_setmetatable(state, index); };
        fn concat(count: i32) = ffi::lua_concat(state, count);
        fn call(arguments: i32, results: i32) = ffi::lua_call(state, arguments, results);
        /// Calls in protected mode. -1 keeps all results, and a handler of 0 is none.
        fn try_call(arguments: i32, results: i32, handler: i32) -> bool = ffi::lua_pcall(state, arguments, results, handler) == 0;
        fn check_any(index: i32) = aux::luaL_checkany(state, index);
        fn check_table(index: i32) = aux::luaL_checktype(state, index, ffi::LUA_TTABLE);
        fn check_function(index: i32) = aux::luaL_checktype(state, index, ffi::LUA_TFUNCTION);
        fn check_number(index: i32) -> f64 = aux::luaL_checknumber(state, index);
        fn check_integer(index: i32) -> i64 = aux::luaL_checkinteger(state, index);
        fn optional_integer(index: i32, default: i64) -> i64 = aux::luaL_optinteger(state, index, default);
        /// Pops a value into the registry.
        fn keep() -> Slot = Slot(aux::luaL_ref(state, REGISTRY));
        fn push_kept(slot: Slot) = ffi::lua_rawgeti_(state, REGISTRY, slot.0);
        fn release(slot: Slot) = aux::luaL_unref(state, REGISTRY, slot.0);
        /// Raises the value on top of the stack.
        fn raise() -> ! = ffi::lua_error(state);
        /// Pushes the script's position, as in `user_script:1: `.
        fn push_position() = aux::luaL_where(state, 1);
        /// Does the collector's work for so many kilobytes of allocation.
        fn step_collector(kilobytes: i32) = { ffi::lua_gc(state, ffi::LUA_GCSTEP, kilobytes); };
        /// Undoes any tuning, and collects everything.
        fn reset_collector() = for (option, value) in [(ffi::LUA_GCSETPAUSE, 200), (ffi::LUA_GCSETSTEPMUL, 200), (ffi::LUA_GCCOLLECT, 0)] {
            ffi::lua_gc(state, option, value);
        };
        /// Opens the base, coroutine, table, string, math and os libraries, unrestricted.
        fn open_standard_libraries() = for open in [mlua_sys::luaopen_base, mlua_sys::luaopen_table, mlua_sys::luaopen_string, mlua_sys::luaopen_math, mlua_sys::luaopen_os] {
            ffi::lua_pushcfunction(state, open);
            ffi::lua_call(state, 0, 0);
        };
        /// Runs the C function in upvalue 1, which has no upvalues itself, in the current frame.
        fn delegate() -> i32 = ffi::lua_tocfunction(state, upvalue(1)).map_or(0, |function| function(state));
    }

    #[inline]
    pub fn context(self) -> &'a Context {
        let mut context = ptr::null_mut();
        // SAFETY: every `Vm` gives its context to its allocator, and outlives `'a`.
        unsafe {
            ffi::lua_getallocf(self.state, &mut context);
            &*context.cast()
        }
    }

    /// A missing argument counts as nil.
    #[inline]
    pub fn kind(self, index: i32) -> Kind {
        // SAFETY: the thread is live.
        match unsafe { ffi::lua_type(self.state, index) } {
            ffi::LUA_TBOOLEAN => Kind::Boolean,
            ffi::LUA_TLIGHTUSERDATA => Kind::Null,
            ffi::LUA_TNUMBER => Kind::Number,
            ffi::LUA_TSTRING => Kind::String,
            ffi::LUA_TTABLE => Kind::Table,
            ffi::LUA_TFUNCTION => Kind::Function,
            ffi::LUA_TTHREAD => Kind::Thread,
            _ => Kind::Nil,
        }
    }

    /// Reads a string, or a number after turning it into one in place.
    #[inline]
    pub fn text(self, index: i32) -> Option<&'a [u8]> {
        let mut length = 0;
        // SAFETY: Lua returns null, or `length` bytes that live while the value is on the stack.
        unsafe {
            let bytes = ffi::lua_tolstring(self.state, index, &mut length);
            (!bytes.is_null()).then(|| slice::from_raw_parts(bytes.cast(), length))
        }
    }

    #[inline]
    pub fn string(self, index: i32) -> Option<&'a [u8]> {
        if self.kind(index) == Kind::String { self.text(index) } else { None }
    }

    pub fn check_text(self, index: i32) -> &'a [u8] {
        self.text(index).unwrap_or_else(|| {
            self.bad_argument(index, format_args!("string expected, got {}", self.type_name(index)))
        })
    }

    /// Reads a number as C's `strtod` does, from `offset` in a string, and counts its bytes.
    pub fn parse_number(self, index: i32, offset: usize) -> (f64, usize) {
        let start = self.check_text(index)[offset..].as_ptr().cast();
        let mut end = ptr::null_mut();
        // SAFETY: Lua ends every string with a NUL, where `strtod` stops at the latest.
        let number = unsafe { libc::strtod(start, &mut end) };
        (number, end.addr() - start.addr())
    }

    #[inline]
    pub fn push(self, bytes: impl AsRef<[u8]>) {
        self.push_bytes(bytes.as_ref());
    }

    fn absolute(self, index: i32) -> i32 {
        if index < 0 && index > REGISTRY { self.top() + index + 1 } else { index }
    }

    /// Pushes a table's field, ignoring metamethods.
    pub fn get(self, table: i32, name: &str) -> Kind {
        let table = self.absolute(table);
        self.push(name);
        self.raw_get(table);
        self.kind(-1)
    }

    /// Pops a value into a table's field, ignoring metamethods.
    pub fn set(self, table: i32, name: &str) {
        let table = self.absolute(table);
        self.push(name);
        self.insert(-2);
        self.raw_set(table);
    }

    /// Counts the keys of the table at this positive index.
    pub fn count_entries(self, table: i32) -> usize {
        let mut count = 0;
        self.push_nil();
        while self.next(table) {
            self.pop(1);
            count += 1;
        }
        count
    }

    /// Adds functions to the table on top of the stack.
    pub fn set_natives(self, functions: &[(&str, Native)]) {
        for &(name, function) in functions {
            self.push_native(function, 0);
            self.set(-2, name);
        }
    }

    pub fn append_display(self, value: impl fmt::Display) {
        struct Text<'a>(Lua<'a>);
        impl fmt::Write for Text<'_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.0.append(text.as_bytes());
                Ok(())
            }
        }
        // `Text` reports failure by raising, never through the result.
        let _ = fmt::write(&mut Text(self), format_args!("{value}"));
    }

    /// Raises a message that starts with the script's position.
    pub fn fail(self, message: impl fmt::Display) -> ! {
        self.start_text();
        self.append_display(message);
        self.fail_with_text()
    }

    /// Like `fail`, for the message in the scratch buffer.
    pub fn fail_with_text(self) -> ! {
        self.set_top(0);
        self.push_position();
        self.push_text();
        self.concat(2);
        self.raise()
    }

    pub fn bad_argument(self, index: i32, message: impl fmt::Display) -> ! {
        self.start_text();
        self.append_display(message);
        self.set_top(0);
        self.push_text();
        // SAFETY: the message is a NUL-terminated string on the stack.
        unsafe { aux::luaL_argerror(self.state, index, ffi::lua_tostring(self.state, -1)) };
        unreachable!("luaL_argerror raises")
    }

    /// From an error handler: the chunk and line that failed, or that called the failing native.
    pub fn failure_site(self) -> Option<(&'a [u8], i32)> {
        // SAFETY: all zeroes is a valid `lua_Debug`. `lua_getinfo` fills `what` and `source` with C
        // strings that live as long as the function, which is on the call stack.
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

    /// Compiles text, never bytecode. Pushes the function, or returns false and pushes the error.
    pub fn compile(self, source: &[u8], name: &[u8]) -> bool {
        if source.len() > MAX_SOURCE_BYTES {
            self.push("script is longer than 64 MiB");
            return false;
        }
        // After a space, the mark of bytecode is one more syntax error.
        let source = if source.first() == Some(&0x1b) { b" \x1b" } else { source };
        // The parser interns the name but hides it from the collector (CVE-2025-49844). The same
        // string on the stack keeps it alive.
        self.push(crate::run::until_nul(name));
        // SAFETY: the source is a valid slice, and the name a NUL-terminated string on the stack.
        let status = unsafe {
            let name = ffi::lua_tostring(self.state, -1);
            aux::luaL_loadbuffer(self.state, source.as_ptr().cast(), source.len(), name)
        };
        self.remove(-2);
        status == 0
    }
}
