//! Calls between Rust and Lua: natives, the host, and compiling and running Lua code.
//!
//! Invariant: no Lua code runs while the host is borrowed, and Lua code can reach nothing that breaks
//! the interpreter: no bytecode, no finalizer and no change to the process.

use std::{mem, ptr};

use mlua_sys::lua51::{lauxlib as aux, lua as ffi};

use super::{GLOBALS, Kind, Lua, RawState, upvalue};
use crate::host::Host;

/// Far below the 2 GiB at which the lexer's count of a long bracket's `=` signs overflows
/// (CVE-2025-46819).
const MAX_SOURCE_BYTES: usize = 64 << 20;

/// A Rust function that Lua can call. [`native!`] makes one.
#[derive(Clone, Copy)]
pub struct Native(pub(super) ffi::lua_CFunction);

impl Native {
    /// # Safety
    /// `entry` must be safe to call as Lua calls a C function, on any thread of a `Vm`.
    pub unsafe fn from_raw(entry: ffi::lua_CFunction) -> Self {
        Self(entry)
    }
}

/// Makes a [`Native`] of a `fn(&mut Lua) -> i32`, which returns how many results it left on top.
macro_rules! native {
    ($function:expr) => {{
        #[allow(unsafe_code)]
        unsafe extern "C-unwind" fn entry(state: $crate::vm::RawState) -> i32 {
            let function: fn(&mut $crate::vm::Lua<'_>) -> i32 = $function;
            // SAFETY: only Lua calls this, as a C function.
            unsafe { $crate::vm::Lua::run_native(state, function) }
        }
        // SAFETY: `entry` needs nothing but a call from Lua.
        #[allow(unsafe_code)]
        let native = unsafe { $crate::vm::Native::from_raw(entry) };
        native
    }};
}
pub(crate) use native;

impl<'a> Lua<'a> {
    /// # Safety
    /// `state` must be a thread of a `Vm`, in protected mode. Its current frame must have no other
    /// handle, and last for `'a`. Unless that frame is a C function's, the handle may be used only to
    /// reach the host and to raise an error.
    #[inline]
    pub(super) unsafe fn from_raw(state: RawState) -> Self {
        let mut context = ptr::null_mut();
        // SAFETY: every `Vm` gives its context to its allocator, and outlives its frames.
        let context = unsafe {
            ffi::lua_getallocf(state, &mut context);
            &*context.cast()
        };
        Self { state, context, pinned: 0, is_host_borrowed: false }
    }

    /// # Safety
    /// The caller must be a C function that Lua has just called with `state`, a thread of a `Vm`.
    #[inline]
    pub unsafe fn run_native(state: RawState, function: impl FnOnce(&mut Lua<'_>) -> i32) -> i32 {
        // SAFETY: Lua runs only in protected mode, and gave the call a new frame. `function` works for
        // any lifetime, so it can keep neither the handle nor a pinned string.
        let mut lua = unsafe { Lua::from_raw(state) };
        let results = function(&mut lua);
        assert!((0..=lua.top()).contains(&results), "the results are not on the stack");
        results
    }

    /// Lends the host to `action`, which may use the stack but panics if it would run Lua code.
    pub fn with_host<T>(&mut self, action: impl FnOnce(&mut Self, &mut dyn Host) -> T) -> T {
        let Some(mut host) = self.context.host.get() else { self.fail("no script is running") };
        self.assert_host_is_free();
        self.is_host_borrowed = true;
        // SAFETY: `Vm::enter` borrows the host for as long as the pointer is set. This handle lends it
        // once at a time. No other frame is entered meanwhile, unless `action` raises an error, and
        // then it never resumes. A frame further out cannot have lent it, since it ran Lua code.
        let result = action(self, unsafe { host.as_mut() });
        self.is_host_borrowed = false;
        result
    }

    #[inline]
    fn assert_host_is_free(&self) {
        assert!(!self.is_host_borrowed, "the host is borrowed");
    }

    /// Lends `action` all values of the frame. One that is not a string reads as empty.
    pub fn with_strings<T>(&self, action: impl FnOnce(&[&[u8]]) -> T) -> T {
        // The list is reused, so that a command allocates nothing.
        let mut strings: Vec<&[u8]> = self.context.strings.take();
        strings.extend((1..=self.top()).map(|index| self.string(index).unwrap_or_default()));
        let result = action(&strings);
        strings.clear();
        // SAFETY: only the lifetime differs, and the list holds no reference.
        self.context
            .strings
            .set(unsafe { mem::transmute::<Vec<&[u8]>, Vec<&'static [u8]>>(strings) });
        result
    }

    /// Checks what `lua_call` and `lua_pcall` require, and returns the function's index.
    #[inline]
    fn prepare_call(&self, arguments: i32, results: i32) -> i32 {
        self.assert_host_is_free();
        assert!(arguments >= 0 && results >= ffi::LUA_MULTRET);
        self.assert_removable(arguments.saturating_add(1));
        self.make_room(results - arguments);
        self.top() - arguments
    }

    /// Replaces a function and its arguments with its results. -1 keeps them all.
    pub fn call(&mut self, arguments: i32, results: i32) {
        self.prepare_call(arguments, results);
        // SAFETY: the function and its arguments are there and not pinned, and the results fit.
        unsafe { ffi::lua_call(self.state, arguments, results) }
    }

    /// Like [`Self::call`], but on an error returns false and leaves the error in place of the results.
    /// `handler` is the positive index of an error handler below the function, or 0 for none.
    #[inline]
    pub fn try_call(&mut self, arguments: i32, results: i32, handler: i32) -> bool {
        let function = self.prepare_call(arguments, results);
        assert!((0..function).contains(&handler), "the handler is not below the function");
        // SAFETY: as in `call`, and the handler's index is in the frame.
        unsafe { ffi::lua_pcall(self.state, arguments, results, handler) == 0 }
    }

    /// Runs the C function in upvalue 1 on this frame, and returns its count of results. Its errors
    /// then name the function that the script called, as they would without a wrapper.
    pub fn delegate(&mut self) -> i32 {
        self.assert_host_is_free();
        assert!(self.pinned == 0, "a value is pinned");
        self.make_room(ffi::LUA_MINSTACK);
        // SAFETY: a C function expects only its own upvalues and that much room, and may remove any
        // value of the frame. This one has no upvalues, and no string of the frame is borrowed.
        unsafe {
            let function = ffi::lua_tocfunction(self.state, upvalue(1)).expect("a C function");
            assert!(ffi::lua_getupvalue(self.state, upvalue(1), 1).is_null(), "it has upvalues");
            function(self.state)
        }
    }

    /// Replaces the two strings on top of the stack with their concatenation.
    pub fn concat(&mut self) {
        self.assert_removable(2);
        assert!(self.kind(-1) == Kind::String && self.kind(-2) == Kind::String);
        // SAFETY: both values are there and not pinned. They are strings, so no metamethod runs.
        unsafe { ffi::lua_concat(self.state, 2) }
    }

    /// Compiles text, never bytecode. Pushes the function, or returns false and pushes the error.
    pub fn compile(&self, source: &[u8], name: &[u8]) -> bool {
        if source.len() > MAX_SOURCE_BYTES {
            self.push("script is longer than 64 MiB");
            return false;
        }
        // After a space, the mark of bytecode is one more syntax error.
        let source = if source.first() == Some(&0x1b) { b" \x1b" } else { source };
        // The parser interns the name but hides it from the collector (CVE-2025-49844). The same
        // string on the stack keeps it alive.
        self.push(crate::run::until_nul(name));
        self.make_room(1);
        // SAFETY: the source is a valid slice, the name is a NUL-terminated string on the stack, and
        // there is room for the result. Only that name, which was pushed here, is removed.
        unsafe {
            let name = ffi::lua_tostring(self.state, -1);
            let status =
                aux::luaL_loadbuffer(self.state, source.as_ptr().cast(), source.len(), name);
            ffi::lua_remove(self.state, -2);
            status == 0
        }
    }

    /// Opens the base, coroutine, table, string, math and os libraries, less the functions through
    /// which Lua code could corrupt memory or reach outside the state.
    pub(super) fn open_standard_libraries(&mut self) {
        use mlua_sys::{luaopen_base, luaopen_math, luaopen_os, luaopen_string, luaopen_table};
        for open in [luaopen_base, luaopen_table, luaopen_string, luaopen_math, luaopen_os] {
            self.push_native(Native(open), 0);
            self.call(0, 0);
        }
        // The loaders take bytecode, `newproxy` makes finalizers, and `unpack` overflows an `int`.
        for name in ["load", "loadstring", "loadfile", "dofile", "newproxy", "unpack"] {
            self.push_nil();
            self.set(GLOBALS, name);
        }
        self.new_table(0, 1);
        self.get(GLOBALS, "os");
        self.get(-1, "clock");
        self.set(-3, "clock");
        self.pop(1);
        self.set(GLOBALS, "os");
        // The registry's list of loaded libraries would still lead to the whole of `os`.
        self.push_nil();
        self.set(super::REGISTRY, "_LOADED");
    }

    /// Does the collector's work for so many kilobytes of allocation.
    pub(super) fn step_collector(&self, kilobytes: i32) {
        // SAFETY: collecting frees no value that is on a stack.
        unsafe { ffi::lua_gc(self.state, ffi::LUA_GCSTEP, kilobytes) };
    }

    /// Undoes any tuning, and collects everything.
    pub(super) fn reset_collector(&self) {
        // SAFETY: as in `step_collector`.
        unsafe {
            ffi::lua_gc(self.state, ffi::LUA_GCSETPAUSE, 200);
            ffi::lua_gc(self.state, ffi::LUA_GCSETSTEPMUL, 200);
            ffi::lua_gc(self.state, ffi::LUA_GCCOLLECT, 0);
        }
    }
}
