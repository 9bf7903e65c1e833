//! One run of a script or function, from its arguments to its reply.
//!
//! Invariant: a run appends exactly one whole reply, or nothing if that would pass its budget, and
//! starts from the same [`RunState`] whatever ran before.

use std::cell::Cell;

use crate::from_resp::ALREADY_COUNTED;
use crate::host::{Host, Resp};
use crate::to_resp::Writer;
use crate::vm::{Context, Kind, Lua, Reference, Vm, native};

/// The arguments of an EVAL or FCALL, and the form that its reply must take.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub keys: &'a [&'a [u8]],
    pub args: &'a [&'a [u8]],
    /// The client's protocol.
    pub resp: Resp,
    /// How many bytes the reply may take.
    pub budget: usize,
}

/// The kind of reply that a run appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Value,
    /// An error reply. It is `counted` if it repeats an error from [`Host::call`], which is already in
    /// the server's statistics.
    Error {
        counted: bool,
    },
    /// Nothing, because the reply would pass its budget.
    TooLarge,
}

/// What a script can set for the rest of its run.
#[derive(Default)]
pub struct RunState {
    pub resp: Cell<Resp>,
    pub killed: Cell<bool>,
    pub tuned_collector: Cell<bool>,
    pub random_state: Cell<Option<u64>>,
    /// The line at which the script failed, and whether a command counted the error.
    failure: Cell<(Option<i32>, bool)>,
}

impl RunState {
    pub fn reset(&self) {
        self.resp.take();
        self.killed.take();
        self.tuned_collector.take();
        self.random_state.take();
        self.failure.take();
    }
}

pub fn until_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

pub fn trim_line_ends(mut text: &[u8]) -> &[u8] {
    while let [b'\r' | b'\n', rest @ ..] | [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    text
}

/// The error that ends a script which the host has interrupted.
pub fn kill_message(context: &Context) -> &'static str {
    if context.registered.borrow().is_some() { "ERR FUNCTION LOAD timeout" } else { KILLED }
}

const KILLED: &str = "ERR Script killed by user with SCRIPT KILL...";

pub fn push_strings(lua: &mut Lua, strings: &[&[u8]]) {
    lua.new_table(i32::try_from(strings.len()).unwrap_or(0), 0);
    for (position, string) in (1..).zip(strings) {
        lua.push(string);
        lua.set_item(-2, position);
    }
}

/// Puts the error handler that [`execute`] needs in the registry.
pub fn install_error_handler(lua: &mut Lua) -> Reference {
    lua.push_native(native!(handle_error), 0);
    lua.reference()
}

/// Pushes the text of the error value at this positive index, with its code.
pub fn push_error_text(lua: &mut Lua, index: i32) {
    if lua.kind(index) == Kind::Table {
        lua.get(index, "err");
        lua.push(lua.text(-1).map_or(&b"ERR unknown error"[..], until_nul));
        lua.remove(-2);
        return;
    }
    lua.push("ERR ");
    match lua.kind(index) {
        Kind::Boolean => lua.push(if lua.truthy(index) { "true" } else { "false" }),
        _ => lua.push(lua.text(index).map_or(lua.type_name(index).as_bytes(), until_nul)),
    }
    lua.concat();
}

/// The error handler. It turns an error into `{text, chunk}` before Lua unwinds the stack, while the
/// failing chunk and line can still be read.
fn handle_error(lua: &mut Lua) -> i32 {
    let counted = lua.kind(1) == Kind::Table && lua.get(1, ALREADY_COUNTED) == Kind::Boolean;
    let site = lua.failure_site();
    lua.context().run.failure.set((site.map(|(_, line)| line), counted));
    lua.new_table(2, 0);
    push_error_text(lua, 1);
    lua.set_item(-2, 1);
    lua.push(site.map_or(&[][..], |(chunk, _)| chunk));
    lua.set_item(-2, 2);
    1
}

/// Raises the full text for the error on top of the stack.
fn raise_failure(lua: &Lua, name: &[u8]) -> ! {
    let error = lua.top();
    lua.start_text();
    if lua.kind(error) != Kind::Table {
        // Lua calls no handler when memory runs out.
        lua.raise();
    }
    lua.get_item(error, 1);
    lua.append(lua.check_text(-1));
    if let (Some(line), _) = lua.context().run.failure.get() {
        lua.get_item(error, 2);
        for part in [b" script: ", name, b", on ", lua.check_text(-1)] {
            lua.append(part);
        }
        lua.append_display(format_args!(":{line}."));
    }
    lua.push_text();
    lua.raise()
}

/// Runs the function that `push_call` pushes, with as many arguments as it returns.
///
/// # Safety
/// `push_call` must keep the rule of [`Vm::enter`].
#[allow(unsafe_code)]
pub unsafe fn execute(
    vm: &mut Vm,
    handler: Reference,
    name: &[u8],
    call: &Call<'_>,
    host: &mut dyn Host,
    out: &mut Vec<u8>,
    push_call: impl Fn(&mut Lua) -> i32,
) -> Outcome {
    let start = out.len();
    let limit = start.saturating_add(call.budget);
    let mut writer = Writer { out, limit, resp: call.resp, outcome: Outcome::Value };
    let mut written = Ok(());
    let mut was_handled = false;
    let job = &mut |lua: &mut Lua| {
        lua.push_referenced(handler);
        let arguments = push_call(lua);
        if !lua.try_call(arguments, 1, 1) {
            was_handled = lua.kind(-1) == Kind::Table;
            raise_failure(lua, name);
        }
        if lua.context().run.killed.get() {
            // A coroutine was killed, and the script ended before the main thread ran the hook.
            was_handled = true;
            lua.push(KILLED);
            lua.raise();
        }
        written = writer.value(lua, 0);
    };
    // SAFETY: the job only borrows: the reply grows in `out`. The caller vouches for `push_call`.
    let result = unsafe { vm.enter(Some(host), job) };
    if let Err(mut message) = result {
        if !was_handled || message == b"not enough memory" {
            message.splice(..0, *b"ERR ");
        }
        writer.out.truncate(start);
        writer.outcome = Outcome::Error { counted: vm.context().run.failure.get().1 };
        written = writer.line(b'-', &message);
    }
    if written.is_err() {
        writer.out.truncate(start);
        return Outcome::TooLarge;
    }
    writer.outcome
}
