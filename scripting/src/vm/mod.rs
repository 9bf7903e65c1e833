//! A Lua state: its memory, its protected entry point, and the way back to the host.
//!
//! Invariant: Lua raises errors with `longjmp`, and any operation on a [`Lua`] may raise one, if
//! only for lack of memory. So code that holds a `Lua` owns nothing with a destructor and holds no
//! `RefCell` borrow across such an operation. What it must build lives in the [`Context`], or
//! outside [`Vm::enter`].
//!
//! This is built on mlua's C bindings, because its safe layer pays for a protected call and a
//! registry reference per value.
#![allow(unsafe_code)]

mod stack;

use std::alloc::{self, Layout};
use std::cell::{Cell, RefCell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use mlua_sys as ffi;

use crate::functions::Function;
use crate::host::Host;
use crate::libraries::cjson::JsonSettings;
use crate::run::RunState;
pub use stack::{GLOBALS, Kind, Lua, REGISTRY, Slot, upvalue};

const INSTRUCTIONS_PER_POLL: c_int = 100_000;
const ALIGNMENT: usize = 8;
const KEPT_TEXT_BYTES: usize = 1 << 20;

/// A function that Lua can call.
pub type Native = ffi::lua_CFunction;
pub type RawState = *mut ffi::lua_State;

/// Makes a [`Native`] of a `fn(Lua) -> i32`, which returns how many results it pushed.
macro_rules! native {
    ($function:expr) => {{
        #[allow(unsafe_code)]
        unsafe extern "C-unwind" fn entry(state: $crate::vm::RawState) -> i32 {
            let function: fn($crate::vm::Lua<'_>) -> i32 = $function;
            // SAFETY: only Lua calls this, in protected mode, with a thread of a `Vm`.
            function(unsafe { $crate::vm::Lua::from_raw(state) })
        }
        entry as $crate::vm::Native
    }};
}
pub(crate) use native;

type Job<'a> = dyn FnMut(Lua<'_>) + 'a;

/// The Rust side of a Lua state.
#[derive(Default)]
pub struct Context {
    pub run: RunState,
    pub json: Arc<JsonSettings>,
    /// The functions of the library being loaded, if one is.
    pub registered: RefCell<Option<Vec<Function>>>,
    used: Cell<usize>,
    limit: Cell<usize>,
    out_of_memory: Cell<bool>,
    text: UnsafeCell<Vec<u8>>,
    arguments: UnsafeCell<Vec<&'static [u8]>>,
    host: Cell<Option<NonNull<dyn Host>>>,
    job: Cell<Option<NonNull<Job<'static>>>>,
}

pub struct Vm {
    state: RawState,
    context: NonNull<Context>,
}

// SAFETY: the state and the context are reachable only through this value, Lua keeps nothing in
// thread-local storage, and the host and job pointers are cleared before `enter` returns.
unsafe impl Send for Vm {}

impl Vm {
    /// Creates a state and lets `set_up` fill it. The limit applies from then on.
    pub fn new(
        memory_limit: usize,
        json: Arc<JsonSettings>,
        mut set_up: impl FnMut(Lua<'_>),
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
            ffi::lua_sethook(state, Some(poll), ffi::LUA_MASKCOUNT, INSTRUCTIONS_PER_POLL);
            state
        };
        let mut vm = Self { state, context };
        vm.enter(None, &mut set_up).expect("setting up a Lua state cannot fail");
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

    /// Lets a kept value be collected.
    pub fn release(&mut self, slot: Slot) {
        let limit = self.context().limit.replace(usize::MAX);
        self.protect(&mut |lua| lua.release(slot)).expect("releasing has no limit");
        self.context().limit.set(limit);
    }

    /// Collects a little. Left alone, Lua waits until its memory has doubled.
    pub fn collect_some(&mut self) {
        let limit = self.context().limit.replace(usize::MAX);
        self.protect(&mut |lua| lua.step_collector(2)).expect("collecting has no limit");
        self.context().limit.set(limit);
    }

    /// Runs `job` in protected mode, and returns the text of any error that it raised.
    pub fn enter(&mut self, host: Option<&mut dyn Host>, job: &mut Job<'_>) -> Result<(), Vec<u8>> {
        let context = self.context();
        context.run.reset();
        // SAFETY: only lifetimes are erased, and both pointers are cleared below.
        context.host.set(unsafe {
            std::mem::transmute::<Option<&mut dyn Host>, Option<NonNull<dyn Host>>>(host)
        });
        let result = self.protect(job);
        context.host.set(None);
        if context.run.killed.get() {
            // SAFETY: the state is live, and setting a hook cannot raise.
            unsafe {
                ffi::lua_sethook(self.state, Some(poll), ffi::LUA_MASKCOUNT, INSTRUCTIONS_PER_POLL)
            };
        }
        if context.out_of_memory.take() || context.run.tuned_collector.get() {
            // Lua 5.1 does not collect when an allocation fails. Collecting itself allocates.
            let limit = context.limit.replace(usize::MAX);
            self.protect(&mut |lua| lua.reset_collector()).expect("collecting has no limit");
            context.limit.set(limit);
        }
        // SAFETY: no job is running, so nothing borrows the buffer.
        let text = unsafe { &mut *context.text.get() };
        if text.capacity() > KEPT_TEXT_BYTES {
            *text = Vec::new();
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
            let lua = Lua::from_raw(self.state);
            let message = lua.string(-1).unwrap_or(b"unknown error").to_vec();
            lua.pop(1);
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
    // SAFETY: only `protect` calls this, in protected mode, while the job it stored is borrowed.
    unsafe {
        let lua = Lua::from_raw(state);
        if let Some(mut job) = lua.context().job.take() {
            job.as_mut()(lua);
        }
    }
    0
}

unsafe extern "C-unwind" fn poll(state: RawState, _: *mut ffi::lua_Debug) {
    // SAFETY: hooks run only while Lua code does, which is inside `protect`.
    let lua = unsafe { Lua::from_raw(state) };
    let killed = &lua.context().run.killed;
    if killed.get() || lua.with_host(0, |host, _| host.interrupted()) {
        killed.set(true);
        // SAFETY: the thread is live. Failing at every instruction defeats any `pcall`.
        unsafe { ffi::lua_sethook(state, Some(poll), ffi::LUA_MASKCOUNT, 1) };
        crate::run::raise_killed(lua);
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
            (true, _) => alloc::alloc(layout(new)),
            (false, 0) => {
                alloc::dealloc(block.cast(), layout(old));
                ptr::null_mut()
            }
            (false, _) => alloc::realloc(block.cast(), layout(old), new),
        };
        if new == 0 || !result.is_null() {
            context.used.set(used);
        }
        result.cast()
    }
}

impl<'a> Lua<'a> {
    /// Lends the host and the first `count` values, which must be strings. `action` may push
    /// values, but must not run Lua code or come back here.
    pub fn with_host<T>(self, count: i32, action: impl FnOnce(&mut dyn Host, &[&[u8]]) -> T) -> T {
        let context = self.context();
        let Some(mut host) = context.host.get() else { self.fail("no script is running") };
        // SAFETY: `enter` borrows the host for as long as the pointer is set. Pushing runs no Lua
        // code, since scripts cannot create finalizers, so these are the only borrows. The strings
        // stay on the stack during `action`, and stale slices are cleared unread.
        unsafe {
            let arguments = &mut *context.arguments.get();
            arguments.clear();
            for index in 1..=count {
                arguments.push(&*ptr::from_ref(self.string(index).unwrap_or_default()));
            }
            action(host.as_mut(), arguments)
        }
    }

    /// Starts a new string in the state's one scratch buffer.
    pub fn start_text(self) {
        // SAFETY: no borrow of the buffer outlives a method of `Lua`.
        unsafe { (*self.context().text.get()).clear() }
    }

    pub fn append(self, bytes: &[u8]) {
        let context = self.context();
        // SAFETY: as in `start_text`.
        let text = unsafe { &mut *context.text.get() };
        if text.len() + bytes.len() > context.limit.get() {
            self.fail("not enough memory");
        }
        text.extend_from_slice(bytes);
    }

    /// Appends a number as C's `%.*g` prints it.
    pub fn append_number(self, number: f64, precision: i32) {
        let mut digits = [0u8; 40];
        // SAFETY: the format matches its arguments, and `snprintf` stays within the size given.
        let length = unsafe {
            libc::snprintf(
                digits.as_mut_ptr().cast(),
                digits.len(),
                c"%.*g".as_ptr(),
                precision,
                number,
            )
        };
        self.append(&digits[..(length as usize).min(digits.len() - 1)]);
    }

    /// Pushes what was appended since `start_text`.
    pub fn push_text(self) {
        // SAFETY: as in `start_text`; pushing does not touch the buffer.
        self.push(unsafe { &*self.context().text.get() });
    }
}

#[test]
fn long_strings_that_differ_in_a_few_bytes_get_different_hashes() {
    const RECORDS: usize = 20_000;
    let mut hashes = std::collections::HashSet::new();
    Vm::new(usize::MAX, Arc::default(), |lua| {
        let mut record = [b'x'; 340];
        for number in 0..RECORDS {
            let mut digits = itoa::Buffer::new();
            let digits = digits.format(1_000_000 + number).as_bytes();
            record[7..14].copy_from_slice(digits);
            lua.push(record);
            let bytes = lua.check_text(-1).as_ptr().addr();
            // SAFETY: a string's header lies just before its bytes, and ends with a hash of four
            // bytes and the length. `allocate` handed the block to C, which exposed it.
            let (hash, length) = unsafe {
                let length = ptr::with_exposed_provenance::<usize>(bytes).sub(1);
                (length.cast::<u32>().sub(1).read(), length.read())
            };
            assert_eq!(length, record.len());
            hashes.insert(hash);
            lua.pop(1);
        }
    });
    assert!(hashes.len() > RECORDS * 9 / 10, "{} hashes", hashes.len());
}
