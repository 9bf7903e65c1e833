//! The stack frame of a Rust function that Lua has called.
//!
//! Lua's C API checks nothing. Each method here checks what its call requires, and panics on a bad
//! index, a value of the wrong type or a pop from an empty frame. A push makes its own room.
//!
//! A string's bytes live only while the string is on the stack. So a method that only reads or pushes
//! takes `&self`, and one that can remove a value takes `&mut self`, which ends the borrow of any
//! string. A string that must outlast such calls is *pinned*, and removing it then panics.
//!
//! Invariant: a `Lua` is the only handle to its frame, and exists only in protected mode, where
//! raising an error is always possible.

use std::ffi::{CStr, c_int};
use std::{ptr, slice};

use mlua_sys::lua51::{lauxlib as aux, lua as ffi};

use super::{Context, Native, RawState, frame};

pub const REGISTRY: i32 = ffi::LUA_REGISTRYINDEX;
pub const GLOBALS: i32 = ffi::LUA_GLOBALSINDEX;

/// The pseudo-index of one of the running function's upvalues, counted from 1.
pub const fn upvalue(number: u8) -> i32 {
    ffi::lua_upvalueindex(number as i32)
}

/// A value's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// A key in the registry, which keeps a value from being collected. A stale one finds another value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference(c_int);

/// An index counts from 1 at the bottom of the frame, or from -1 at its top. Methods that only read
/// also take a pseudo-index, or a positive one past the top, where they find nil.
pub struct Lua<'a> {
    pub(super) state: RawState,
    pub(super) context: &'a Context,
    /// So many values at the bottom of the frame may not be removed or replaced.
    pub(super) pinned: i32,
    /// While it is, no Lua code may run: that could borrow the host again.
    pub(super) is_host_borrowed: bool,
}

/// The checks.
impl Lua<'_> {
    /// How many values the frame holds, which is also the index of the last.
    #[inline]
    pub fn top(&self) -> i32 {
        // SAFETY: the thread is live while it has a handle.
        unsafe { frame::len(self.state) }
    }

    /// Returns a positive index or a pseudo-index, for which Lua reads within bounds.
    #[inline]
    pub(super) fn absolute(&self, index: i32) -> i32 {
        if index > 0 || index <= REGISTRY {
            return index;
        }
        let absolute = self.top() + index + 1;
        assert!(index != 0 && absolute > 0, "the index is outside the frame");
        absolute
    }

    /// Returns the absolute index of a table.
    #[inline]
    fn table(&self, index: i32) -> i32 {
        let index = self.absolute(index);
        assert!(self.kind(index) == Kind::Table, "the value is not a table");
        index
    }

    /// Returns the positive index of a value that may be moved or replaced, as may all above it.
    #[inline]
    fn unpinned(&self, index: i32) -> i32 {
        let index = self.absolute(index);
        assert!(index > self.pinned && index <= self.top(), "the value is pinned or absent");
        index
    }

    #[inline]
    pub(super) fn assert_removable(&self, count: i32) {
        assert!(count >= 0 && count <= self.top() - self.pinned, "the values are pinned or absent");
    }

    /// Raises an error if the frame cannot take `count` more values.
    #[inline]
    pub(super) fn make_room(&self, count: i32) {
        // SAFETY: the thread is live.
        if unsafe { frame::room(self.state) } < count {
            self.grow(count);
        }
    }

    #[cold]
    fn grow(&self, count: i32) {
        if !self.reserve(count) {
            self.fail("stack overflow");
        }
    }

    /// Makes room for `count` more values, or returns false if the frame would pass Lua's limit.
    #[inline]
    pub fn reserve(&self, count: i32) -> bool {
        // SAFETY: the call takes any count. It may move the stack, into which nothing here points.
        unsafe { ffi::lua_checkstack(self.state, count) != 0 }
    }
}

/// Reading.
impl<'a> Lua<'a> {
    #[inline]
    pub fn kind(&self, index: i32) -> Kind {
        let tag = match self.absolute(index) {
            // SAFETY: it is a pseudo-index, and a C function is running, whose upvalues Lua counts.
            index @ ..0 => unsafe { ffi::lua_type(self.state, index) },
            index if index > self.top() => ffi::LUA_TNONE,
            // SAFETY: the index is in the frame.
            index => unsafe { frame::type_tag(self.state, index) },
        };
        match tag {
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

    #[inline]
    pub fn truthy(&self, index: i32) -> bool {
        // SAFETY: the call takes a value of any type, and the index is checked.
        unsafe { ffi::lua_toboolean(self.state, self.absolute(index)) != 0 }
    }

    pub fn raw_equal(&self, left: i32, right: i32) -> bool {
        // SAFETY: as in `truthy`.
        unsafe { ffi::lua_rawequal(self.state, self.absolute(left), self.absolute(right)) != 0 }
    }

    /// Whether the value is a number, or a string that reads as one.
    pub fn is_numeric(&self, index: i32) -> bool {
        // SAFETY: as in `truthy`.
        unsafe { ffi::lua_isnumber(self.state, self.absolute(index)) != 0 }
    }

    /// 0 unless the value is numeric.
    #[inline]
    pub fn number(&self, index: i32) -> f64 {
        // SAFETY: as in `truthy`.
        unsafe { ffi::lua_tonumber(self.state, self.absolute(index)) }
    }

    /// What `#` gives, without metamethods.
    pub fn length(&self, index: i32) -> usize {
        // SAFETY: as in `truthy`.
        unsafe { ffi::lua_objlen(self.state, self.absolute(index)) }
    }

    pub fn type_name(&self, index: i32) -> &'static str {
        // SAFETY: as in `truthy`, and the names are static C strings.
        let name = unsafe { CStr::from_ptr(aux::luaL_typename(self.state, self.absolute(index))) };
        name.to_str().unwrap_or("?")
    }

    /// Reads a string, or a number after turning it into one in place.
    #[inline]
    pub fn text(&self, index: i32) -> Option<&[u8]> {
        // SAFETY: the string stays where it is until a method takes `&mut self`, or one that never
        // returns clears the frame. No method replaces an upvalue.
        unsafe { self.unbounded_text(index) }
    }

    /// Like [`Self::text`], but the bytes last as long as the frame: the value and all below it can no
    /// longer be removed.
    #[inline]
    pub fn pin_text(&mut self, index: i32) -> Option<&'a [u8]> {
        // SAFETY: the string is pinned below, and `'a` ends before the frame does.
        let text = unsafe { self.unbounded_text(index) }?;
        self.pinned = self.pinned.max(self.absolute(index));
        Some(text)
    }

    /// # Safety
    /// The value must stay on the stack while the bytes are used.
    #[inline]
    unsafe fn unbounded_text<'any>(&self, index: i32) -> Option<&'any [u8]> {
        let mut length = 0;
        // SAFETY: the index is checked. Lua returns null, or `length` bytes that it never changes or
        // moves, and frees only once the string is unreachable.
        unsafe {
            let bytes = ffi::lua_tolstring(self.state, self.absolute(index), &mut length);
            (!bytes.is_null()).then(|| slice::from_raw_parts(bytes.cast(), length))
        }
    }

    /// Reads a string, but not a number.
    #[inline]
    pub fn string(&self, index: i32) -> Option<&[u8]> {
        if self.kind(index) == Kind::String { self.text(index) } else { None }
    }

    /// Reads a number as C's `strtod` does, from `offset` in a string, and counts its bytes.
    pub fn parse_number(&self, index: i32, offset: usize) -> (f64, usize) {
        let start = self.check_text(index)[offset..].as_ptr().cast();
        let mut end = ptr::null_mut();
        // SAFETY: Lua ends every string with a NUL, where `strtod` stops at the latest.
        let number = unsafe { libc::strtod(start, &mut end) };
        (number, end.addr() - start.addr())
    }
}

/// Pushing. Any push may run the collector, but never Lua code: there are no finalizers.
impl Lua<'_> {
    #[inline]
    pub fn push_nil(&self) {
        self.make_room(1);
        // SAFETY: there is room.
        unsafe { ffi::lua_pushnil(self.state) }
    }

    #[inline]
    pub fn push_null(&self) {
        self.make_room(1);
        // SAFETY: there is room, and Lua never follows a light userdata's pointer.
        unsafe { ffi::lua_pushlightuserdata(self.state, ptr::null_mut()) }
    }

    #[inline]
    pub fn push_bool(&self, value: bool) {
        self.make_room(1);
        // SAFETY: there is room.
        unsafe { ffi::lua_pushboolean(self.state, value.into()) }
    }

    #[inline]
    pub fn push_number(&self, value: f64) {
        self.make_room(1);
        // SAFETY: there is room.
        unsafe { ffi::lua_pushnumber(self.state, value) }
    }

    /// Pushes a string.
    #[inline]
    pub fn push(&self, bytes: impl AsRef<[u8]> + Copy) {
        let bytes = bytes.as_ref();
        // C does not allow the dangling pointer of an empty slice.
        let start = if bytes.is_empty() { c"".as_ptr() } else { bytes.as_ptr().cast() };
        self.make_room(1);
        // SAFETY: there is room, and Lua copies the bytes.
        unsafe { ffi::lua_pushlstring_(self.state, start, bytes.len()) }
    }

    #[inline]
    pub fn push_copy(&self, index: i32) {
        let index = self.absolute(index);
        self.make_room(1);
        // SAFETY: there is room, and the index is checked.
        unsafe { ffi::lua_pushvalue(self.state, index) }
    }

    /// Pushes an empty table, with space for so many array items and other fields.
    #[inline]
    pub fn new_table(&self, items: i32, fields: i32) {
        self.make_room(1);
        // SAFETY: there is room, and the sizes are not negative.
        unsafe { ffi::lua_createtable(self.state, items.max(0), fields.max(0)) }
    }

    /// Pops `upvalues` values into a new closure, and pushes that.
    pub fn push_native(&mut self, function: Native, upvalues: u8) {
        self.assert_removable(upvalues.into());
        self.make_room(1);
        // SAFETY: the upvalues and the room are there, and a `Native` is safe for Lua to call.
        unsafe { ffi::lua_pushcclosure(self.state, function.0, upvalues.into()) }
    }
}

/// Removing and moving.
impl Lua<'_> {
    #[inline]
    pub fn pop(&mut self, count: i32) {
        self.assert_removable(count);
        // SAFETY: the values are there, and not pinned.
        unsafe { ffi::lua_pop(self.state, count) }
    }

    /// Pops values, or pushes nils, until the frame holds `count`.
    #[inline]
    pub fn set_top(&mut self, count: i32) {
        assert!(count >= self.pinned, "the values are pinned or absent");
        self.make_room(count - self.top());
        // SAFETY: the count is not negative, there is room, and no pinned value goes.
        unsafe { ffi::lua_settop(self.state, count) }
    }

    /// Moves the top value down to `index`.
    #[inline]
    pub fn insert(&mut self, index: i32) {
        // SAFETY: the index is in the frame, and no pinned value moves.
        unsafe { ffi::lua_insert(self.state, self.unpinned(index)) }
    }

    /// Pops the top value into `index`.
    #[inline]
    pub fn replace(&mut self, index: i32) {
        // SAFETY: as in `insert`.
        unsafe { ffi::lua_replace(self.state, self.unpinned(index)) }
    }

    #[inline]
    pub fn remove(&mut self, index: i32) {
        // SAFETY: as in `insert`.
        unsafe { ffi::lua_remove(self.state, self.unpinned(index)) }
    }

    /// Pops a table, and makes it this thread's globals.
    pub fn replace_globals(&mut self) {
        self.unpinned(self.table(-1));
        // SAFETY: the top value is a table, as the globals must be, and is not pinned.
        unsafe { ffi::lua_replace(self.state, GLOBALS) }
    }
}

/// Tables. No method here calls a metamethod.
impl Lua<'_> {
    /// Replaces the key on top of the stack with its value.
    #[inline]
    pub fn raw_get(&mut self, table: i32) {
        self.assert_removable(1);
        // SAFETY: the table is checked, and so is the key's presence.
        unsafe { ffi::lua_rawget_(self.state, self.table(table)) }
    }

    /// Pops a value, and then its key, into a table.
    #[inline]
    pub fn raw_set(&mut self, table: i32) {
        self.assert_removable(2);
        // SAFETY: the table is checked, and so is the presence of the key and the value.
        unsafe { ffi::lua_rawset(self.state, self.table(table)) }
    }

    /// Pushes a table's field.
    pub fn get(&self, table: i32, name: &str) -> Kind {
        let table = self.table(table);
        self.push(name);
        // SAFETY: the table is checked, and only the key that was just pushed is replaced.
        unsafe { ffi::lua_rawget_(self.state, table) };
        self.kind(-1)
    }

    /// Pops a value into a table's field.
    pub fn set(&mut self, table: i32, name: &str) {
        let table = self.absolute(table);
        self.push(name);
        self.insert(-2);
        self.raw_set(table);
    }

    /// Pushes a table's item.
    #[inline]
    pub fn get_item(&self, table: i32, position: i32) {
        let table = self.table(table);
        self.make_room(1);
        // SAFETY: the table is checked, and there is room.
        unsafe { ffi::lua_rawgeti_(self.state, table, position) }
    }

    /// Pops a value into a table's item.
    #[inline]
    pub fn set_item(&mut self, table: i32, position: i32) {
        self.assert_removable(1);
        // SAFETY: the table is checked, and so is the value's presence.
        unsafe { ffi::lua_rawseti_(self.state, self.table(table), position) }
    }

    /// Pops a key, and pushes the next with its value. Returns false after the last.
    #[inline]
    pub fn next(&mut self, table: i32) -> bool {
        self.assert_removable(1);
        self.make_room(1);
        // SAFETY: the table is checked, the key is there, and there is room for the value.
        unsafe { ffi::lua_next(self.state, self.table(table)) != 0 }
    }

    /// Counts a table's keys.
    pub fn count_entries(&mut self, table: i32) -> usize {
        let (table, mut count) = (self.absolute(table), 0);
        self.push_nil();
        while self.next(table) {
            self.pop(1);
            count += 1;
        }
        count
    }

    /// Adds functions to the table on top of the stack.
    pub fn set_natives(&mut self, functions: &[(&str, Native)]) {
        for &(name, function) in functions {
            self.push_native(function, 0);
            self.set(-2, name);
        }
    }

    /// Pushes a value's metatable, or returns false if it has none.
    pub fn push_metatable(&self, index: i32) -> bool {
        let index = self.absolute(index);
        self.make_room(1);
        // SAFETY: the index is checked, and there is room.
        unsafe { ffi::lua_getmetatable(self.state, index) != 0 }
    }

    /// Pops a table, and makes it the metatable of another.
    pub fn set_metatable(&mut self, table: i32) {
        self.unpinned(self.table(-1));
        // SAFETY: both values are tables, and the one that goes is not pinned.
        unsafe { ffi::lua_setmetatable(self.state, self.table(table)) };
    }

    /// Pops a value into the registry.
    pub fn reference(&mut self) -> Reference {
        self.assert_removable(1);
        self.make_room(1);
        // SAFETY: the value is there, with room for the one that the call pushes meanwhile.
        Reference(unsafe { aux::luaL_ref(self.state, REGISTRY) })
    }

    #[inline]
    pub fn push_referenced(&self, reference: Reference) {
        self.make_room(1);
        // SAFETY: the registry is a table, and there is room.
        unsafe { ffi::lua_rawgeti_(self.state, REGISTRY, reference.0) }
    }

    pub(super) fn release(&self, reference: Reference) {
        self.make_room(1);
        // SAFETY: the call only reads and writes items of the registry, with one value of its own.
        unsafe { aux::luaL_unref(self.state, REGISTRY, reference.0) }
    }
}
