//! A Lua state: its memory, its protected entry point, and the way back to the host.
//!
//! All of the crate's calls to C are in this module. The methods of [`Lua`] check what those calls
//! require, so they are safe. One rule cannot be checked, and it makes the two functions that hand
//! out a `Lua` `unsafe`: see [`Vm::enter`].
//!
//! This is built on mlua's C bindings, because its safe layer pays for a protected call and a
//! registry reference per value.
#![allow(unsafe_code)]

mod calls;
mod errors;
mod frame;
mod scratch;
mod stack;
#[cfg(test)]
mod tests;

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, RefCell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use mimalloc::MiMalloc;
use mlua_sys as ffi;

use crate::functions::Function;
use crate::host::Host;
use crate::libraries::cjson::JsonSettings;
use crate::run::RunState;
pub use calls::Native;
pub(crate) use calls::native;
pub use stack::{GLOBALS, Kind, Lua, REGISTRY, Reference, upvalue};

const INSTRUCTIONS_PER_HOOK: c_int = 100_000;
const ALIGNMENT: usize = 8;
const KEPT_TEXT_BYTES: usize = 64 << 10;
/// A smaller change in a state's memory is not worth a write that all threads share.
const METERED_CHANGE: usize = 16 << 10;
/// Between runs, a state may hold this much garbage, and as much again as it has live values.
const KEPT_GARBAGE_BYTES: usize = 256 << 10;

/// Is told the bytes of a state's heap and of its scratch buffer as they change, also in the middle
/// of a script. The heap bypasses the global allocator, so only the meter can count it.
pub type Meter = Box<dyn FnMut(usize, usize) + Send>;

pub type RawState = *mut ffi::lua_State;

type Job<'a> = dyn FnMut(&mut Lua<'_>) + 'a;

/// The Rust side of a Lua state.
#[derive(Default)]
pub struct Context {
    pub run: RunState,
    pub json: Arc<JsonSettings>,
    /// The functions of the library being loaded, if one is.
    pub registered: RefCell<Option<Vec<Function>>>,
    used: Cell<usize>,
    limit: Cell<usize>,
    meter: RefCell<Option<Meter>>,
    /// What the meter was last told.
    metered: Cell<usize>,
    out_of_memory: Cell<bool>,
    text: UnsafeCell<Vec<u8>>,
    text_capacity: Cell<usize>,
    /// Always empty: only its capacity is kept.
    strings: Cell<Vec<&'static [u8]>>,
    host: Cell<Option<NonNull<dyn Host>>>,
    job: Cell<Option<NonNull<Job<'static>>>>,
}

impl Context {
    #[cold]
    fn update_meter(&self) {
        self.metered.set(self.used.get());
        if let Some(meter) = &mut *self.meter.borrow_mut() {
            meter(self.used.get(), self.text_capacity.get());
        }
    }
}

pub struct Vm {
    state: RawState,
    context: NonNull<Context>,
    /// A run that leaves more memory in use than this is followed by a full collection.
    collect_at: usize,
}

// SAFETY: the state and the context are reachable only through this value, Lua keeps nothing in
// thread-local storage, and the host and job pointers are cleared before `enter` returns.
unsafe impl Send for Vm {}

impl Vm {
    /// Creates a state with the standard libraries, and lets `set_up` fill it. The limit applies from
    /// then on.
    ///
    /// # Safety
    /// `set_up` must keep the rule of [`Self::enter`].
    pub unsafe fn new(
        memory_limit: usize,
        json: Arc<JsonSettings>,
        mut set_up: impl FnMut(&mut Lua<'_>),
    ) -> Self {
        let context = NonNull::from(Box::leak(Box::new(Context { json, ..Context::default() })));
        // SAFETY: the context outlives the state (see `drop`). With no limit yet, these calls fail
        // only if the process is out of memory, and then abort it.
        let state = unsafe {
            context.as_ref().limit.set(usize::MAX);
            let state = ffi::lua_newstate(allocate, context.as_ptr().cast());
            assert!(!state.is_null(), "no memory for a Lua state");
            // The entry point stays at the bottom of the stack, so that entering allocates nothing.
            ffi::lua_pushcfunction(state, run_job);
            ffi::lua_sethook(state, Some(hook), ffi::LUA_MASKCOUNT, INSTRUCTIONS_PER_HOOK);
            state
        };
        let mut vm = Self { state, context, collect_at: KEPT_GARBAGE_BYTES };
        vm.run_unlimited(&mut |lua| lua.open_standard_libraries());
        // SAFETY: the caller's promise.
        unsafe { vm.enter(None, &mut set_up) }.expect("setting up a Lua state cannot fail");
        vm.context().limit.set(memory_limit.min(isize::MAX as usize / 2));
        vm
    }

    pub fn context(&self) -> &Context {
        // SAFETY: the context lives until `drop`, and is only ever shared.
        unsafe { self.context.as_ref() }
    }

    pub fn memory_used(&self) -> usize {
        self.context().used.get()
    }

    pub fn set_meter(&mut self, meter: Meter) {
        self.context().meter.replace(Some(meter));
        self.context().update_meter();
    }

    /// Lua collects only while it allocates, so an idle state would keep its garbage for ever.
    #[inline]
    pub fn has_much_garbage(&self) -> bool {
        self.memory_used() > self.collect_at
    }

    /// Frees all garbage. The next collection is due when memory has doubled, so the work stays in
    /// proportion to what scripts allocate.
    #[cold]
    pub fn collect_all(&mut self) {
        // One cycle only halves Lua's table of strings, its stack and its buffer.
        loop {
            let before = self.memory_used();
            self.run_unlimited(&mut |lua| lua.reset_collector());
            if self.memory_used() >= before - before / 8 {
                break;
            }
        }
        self.collect_at = 2 * self.memory_used() + KEPT_GARBAGE_BYTES;
    }

    /// Lets a referenced value be collected.
    pub fn release(&mut self, reference: Reference) {
        self.run_unlimited(&mut |lua| lua.release(reference));
    }

    /// Collects a little. Left alone, Lua waits until its memory has doubled.
    pub fn collect_some(&mut self) {
        self.run_unlimited(&mut |lua| lua.step_collector(2));
    }

    /// Runs one of this module's own jobs, which can fail only for lack of memory.
    fn run_unlimited(&self, job: &mut Job<'_>) {
        let limit = self.context().limit.replace(usize::MAX);
        self.protect(job).expect("there is no limit on memory");
        self.context().limit.set(limit);
    }

    /// Runs `job` in protected mode, and returns the text of any error that it raised.
    ///
    /// # Safety
    /// Lua raises an error with `longjmp`, which runs no destructors, and any method of [`Lua`] may
    /// raise one, if only for lack of memory. So `job`, and every native that it gives to the state,
    /// must not own a value with a destructor, such as a `Vec` or a `RefCell`'s guard, during a call
    /// that can raise. What they build belongs in the [`Context`], or outside `job`. Nor may they use
    /// the `Lua` of another state.
    pub unsafe fn enter(
        &mut self,
        host: Option<&mut dyn Host>,
        job: &mut Job<'_>,
    ) -> Result<(), Vec<u8>> {
        let context = self.context();
        context.run.reset();
        // SAFETY: only lifetimes are erased, and both pointers are cleared below.
        context.host.set(unsafe {
            std::mem::transmute::<Option<&mut dyn Host>, Option<NonNull<dyn Host>>>(host)
        });
        let result = self.protect(job);
        context.host.set(None);
        if let Some(state) = context.run.random_state.get() {
            crate::libraries::random::share(state);
        }
        if context.run.killed.get() {
            // SAFETY: the state is live, and setting a hook cannot raise.
            unsafe {
                ffi::lua_sethook(self.state, Some(hook), ffi::LUA_MASKCOUNT, INSTRUCTIONS_PER_HOOK)
            };
        }
        if context.out_of_memory.take() || context.run.tuned_collector.get() {
            // Lua 5.1 does not collect when an allocation fails. Collecting itself allocates.
            self.run_unlimited(&mut |lua| lua.reset_collector());
        }
        // SAFETY: no job is running, so nothing borrows the buffer.
        let text = unsafe { &mut *context.text.get() };
        if text.capacity() > KEPT_TEXT_BYTES {
            *text = Vec::new();
            context.text_capacity.set(0);
            context.update_meter();
        }
        result
    }

    fn protect(&self, job: &mut Job<'_>) -> Result<(), Vec<u8>> {
        let context = self.context();
        // SAFETY: the job pointer is taken by `run_job` during this call. Slot 1 holds `run_job`.
        // Outside `lua_pcall`, nothing here allocates in Lua: only a string is read as one.
        unsafe {
            context.job.set(Some(std::mem::transmute::<&mut Job<'_>, NonNull<Job<'static>>>(job)));
            ffi::lua_pushvalue(self.state, 1);
            if ffi::lua_pcall(self.state, 0, 0, 0) == 0 {
                return Ok(());
            }
            context.job.set(None);
            let mut message = b"unknown error".as_slice();
            if ffi::lua_type(self.state, -1) == ffi::LUA_TSTRING {
                let mut length = 0;
                let bytes = ffi::lua_tolstring(self.state, -1, &mut length);
                message = std::slice::from_raw_parts(bytes.cast(), length);
            }
            let message = message.to_vec();
            ffi::lua_pop(self.state, 1);
            Err(message)
        }
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        // SAFETY: both were created in `new`, and the state goes first as it uses the context.
        unsafe {
            ffi::lua_close(self.state);
            drop(Box::from_raw(self.context.as_ptr()));
        }
    }
}

unsafe extern "C-unwind" fn run_job(state: RawState) -> c_int {
    // SAFETY: only `protect` has Lua call this, while the job that it stored is borrowed.
    unsafe {
        Lua::run_native(state, |lua| {
            if let Some(mut job) = lua.context.job.take() {
                job.as_mut()(lua);
            }
            0
        })
    }
}

/// Lua calls this every so many instructions, to let the host end the script.
unsafe extern "C-unwind" fn hook(state: RawState, _: *mut ffi::lua_Debug) {
    // SAFETY: hooks run only while Lua code does, which is inside `protect`. The frame is that code's,
    // and the handle only reaches the host and raises.
    let mut lua = unsafe { Lua::from_raw(state) };
    let context = lua.context;
    let is_interrupted = |lua: &mut Lua<'_>| lua.with_host(|_, host| host.interrupted());
    if context.run.killed.get() || context.host.get().is_some() && is_interrupted(&mut lua) {
        context.run.killed.set(true);
        // SAFETY: the thread is live. Failing at every instruction defeats any `pcall`.
        unsafe { ffi::lua_sethook(state, Some(hook), ffi::LUA_MASKCOUNT, 1) };
        lua.raise_error_table(crate::run::kill_message(context));
    }
}

unsafe extern "C" fn allocate(
    context: *mut c_void,
    block: *mut c_void,
    old: usize,
    new: usize,
) -> *mut c_void {
    // SAFETY: `context` is the pointer given to `lua_newstate`. Lua passes a null block with a size
    // of zero, or a block from this function with its size. The limit keeps sizes below
    // `isize::MAX` whenever a script chooses them.
    unsafe {
        let context = &*context.cast::<Context>();
        let used = (context.used.get() - old).saturating_add(new);
        if new > old && used > context.limit.get() {
            context.out_of_memory.set(true);
            return ptr::null_mut();
        }
        let layout = |size| Layout::from_size_align_unchecked(size, ALIGNMENT);
        let result = match (block.is_null(), new) {
            (true, 0) => ptr::null_mut(),
            (true, _) => MiMalloc.alloc(layout(new)),
            (false, 0) => {
                MiMalloc.dealloc(block.cast(), layout(old));
                ptr::null_mut()
            }
            (false, _) => MiMalloc.realloc(block.cast(), layout(old), new),
        };
        if new == 0 || !result.is_null() {
            context.used.set(used);
            if used.abs_diff(context.metered.get()) >= METERED_CHANGE {
                context.update_meter();
            }
        }
        result.cast()
    }
}

impl<'a> Lua<'a> {
    #[inline]
    pub fn context(&self) -> &'a Context {
        self.context
    }
}
