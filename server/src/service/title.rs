//! The command line that `ps` and `/proc/PID/cmdline` show to every user of the host.
//!
//! Invariant: only the bytes of the process's own arguments are written to.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;

unsafe extern "C" {
    /// `argv[0]`, in glibc and in musl.
    static program_invocation_name: *mut c_char;
}

/// Takes the secrets out of `arguments`, which end the process's own. No other thread may exist
/// yet, and `std::env::args` is of no use afterwards.
pub fn hide_secrets(arguments: &[OsString]) {
    let shown = ostraca_config::without_secrets(arguments);
    if shown == arguments {
        return;
    }
    let all: Vec<OsString> = std::env::args_os().collect();
    // SAFETY: libc sets this before `main`, and nothing changes it later.
    let mut next = unsafe { program_invocation_name };
    let mut start = next;
    for (index, argument) in all.iter().enumerate() {
        // SAFETY: `next` is `argv[0]`, or follows one of its strings. The kernel lays the arguments
        // end to end, and after them the environment and the program's path, each with a NUL.
        if unsafe { CStr::from_ptr(next) }.to_bytes() != argument.as_bytes() {
            log::warn!("Cannot hide the secrets on the command line: use a configuration file");
            return;
        }
        next = next.wrapping_add(argument.len() + 1);
        if index + arguments.len() < all.len() {
            start = next;
        }
    }
    let mut title = shown.join("\0".as_ref()).into_encoded_bytes();
    title.resize(next.addr() - start.addr() - 1, 0);
    // SAFETY: the loop has found the arguments in `start..next`, which is on the writable stack.
    // `title` stops short of their last NUL. Rust holds no reference to them, since `args_os` makes
    // copies, and there is no other thread.
    unsafe { start.cast::<u8>().copy_from_nonoverlapping(title.as_ptr(), title.len()) };
}
