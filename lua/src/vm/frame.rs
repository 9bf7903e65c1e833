//! The bounds of the current stack frame, and the types of its values, read straight from Lua's own
//! structures.
//!
//! Every stack operation checks these first. Through the C API, each check would be one more call
//! that cannot be inlined. `frame.c` makes the build verify the layouts.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;

use super::RawState;

/// Lua's `TValue`.
#[repr(C)]
struct Value {
    payload: u64,
    tag: c_int,
}

/// The start of Lua's `CallInfo`.
#[repr(C)]
struct CallInfo {
    base: *const Value,
    function: *const Value,
    /// The end of the room that the frame has reserved.
    top: *const Value,
}

/// The start of Lua's `lua_State`.
#[repr(C)]
struct State {
    collector_header: [u64; 2],
    top: *const Value,
    base: *const Value,
    globals: *const c_void,
    call: *const CallInfo,
}

const _: () = {
    assert!(size_of::<Value>() == 16 && offset_of!(Value, tag) == 8);
    assert!(offset_of!(CallInfo, top) == 16);
    assert!(offset_of!(State, top) == 16 && offset_of!(State, base) == 24);
    assert!(offset_of!(State, call) == 40);
};

/// How many values the frame holds.
///
/// # Safety
/// `state` must be a live thread.
#[inline]
pub unsafe fn len(state: RawState) -> i32 {
    let state = state.cast::<State>();
    // SAFETY: the layout is Lua's, and both pointers are into the thread's stack.
    unsafe { (*state).top.offset_from((*state).base) as i32 }
}

/// How many more values it has room for.
///
/// # Safety
/// `state` must be a live thread.
#[inline]
pub unsafe fn room(state: RawState) -> i32 {
    let state = state.cast::<State>();
    // SAFETY: as in `len`, and a thread always has a current call.
    unsafe { (*(*state).call).top.offset_from((*state).top) as i32 }
}

/// The `LUA_T*` constant of a value's type.
///
/// # Safety
/// `state` must be a live thread, and `index` be in `1..=len(state)`.
#[inline]
pub unsafe fn type_tag(state: RawState, index: i32) -> c_int {
    // SAFETY: the layout is Lua's, and the values of a frame are initialised.
    unsafe { (*(*state.cast::<State>()).base.add(index as usize - 1)).tag }
}
