//! The key table on kernels with pages of 4, 16 and 64 KiB.
//!
//! This program replaces the C library's `sysconf` and `madvise` with ones that act as such a kernel
//! would. A kernel's page size never changes, so each size gets a process of its own.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use libc::{c_int, c_long, c_void};
use ostraca_storage::{Content, Meta, Table, hash, memory};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const VARIABLE: &str = "OSTRACA_EMULATED_PAGE_SIZE";
const KEYS: usize = 60_000;
/// About one page of entries. Removing three runs in five leaves free pages beside live ones.
const RUN: usize = 400;

/// 0 until the emulation begins.
static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);
static RELEASED_BYTES: AtomicUsize = AtomicUsize::new(0);

#[unsafe(no_mangle)]
extern "C" fn sysconf(name: c_int) -> c_long {
    let size = PAGE_SIZE.load(Relaxed);
    if name == libc::_SC_PAGESIZE && size > 0 {
        return size as c_long;
    }
    // SAFETY: the next definition is the C library's, which has this signature.
    let real: extern "C" fn(c_int) -> c_long =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"sysconf".as_ptr())) };
    real(name)
}

/// As Linux does, refuses a start that is not on a page's border, and rounds the length up.
#[unsafe(no_mangle)]
unsafe extern "C" fn madvise(start: *mut c_void, length: usize, advice: c_int) -> c_int {
    let size = PAGE_SIZE.load(Relaxed);
    if size == 0 || advice != libc::MADV_DONTNEED {
        // SAFETY: the caller's contract is the system call's.
        return unsafe { libc::syscall(libc::SYS_madvise, start, length, advice) } as c_int;
    }
    if !start.addr().is_multiple_of(size) {
        return -1;
    }
    let length = length.next_multiple_of(size);
    // SAFETY: the caller asks for these pages to be zeroed.
    unsafe { start.write_bytes(0, length) };
    RELEASED_BYTES.fetch_add(length, Relaxed);
    0
}

fn insert(table: &mut Table, number: usize) {
    let key = format!("{number:08}");
    let value = key.repeat(8);
    let content = Content::String(value.as_bytes());
    table.insert(hash(key.as_bytes()), key.as_bytes(), content, &Meta::default());
}

fn remove(table: &mut Table, number: usize) {
    let key = format!("{number:08}");
    let found = table.find(hash(key.as_bytes()), key.as_bytes());
    table.remove(found.expect("the key was inserted").0);
}

fn is_intact(table: &Table, number: usize) -> bool {
    let key = format!("{number:08}");
    let found = table.find(hash(key.as_bytes()), key.as_bytes());
    found.is_some_and(|(_, entry)| entry.string() == Some(key.repeat(8).as_bytes()))
}

fn fill_and_empty_a_table() {
    let mut table = Table::default();
    let (removed, kept): (Vec<_>, Vec<_>) = (0..KEYS).partition(|it| it / RUN % 5 < 3);
    // The second pass runs on pages that the first released.
    for _ in 0..2 {
        for number in 0..KEYS {
            insert(&mut table, number);
        }
        let entry_bytes = table.entry_bytes();
        for number in removed.iter() {
            remove(&mut table, *number);
        }
        memory::release_spares();
        assert_eq!(kept.iter().filter(|number| !is_intact(&table, **number)).count(), 0);

        for number in kept.iter() {
            remove(&mut table, *number);
        }
        memory::release_spares();
        let released = RELEASED_BYTES.swap(0, Relaxed);
        assert!(released >= entry_bytes, "{released} of {entry_bytes} bytes were released");
    }
}

#[test]
fn releasing_pages_spares_their_neighbours_and_returns_the_memory() {
    if let Ok(size) = std::env::var(VARIABLE) {
        PAGE_SIZE.store(size.parse().expect("a number"), Relaxed);
        fill_and_empty_a_table();
        return PAGE_SIZE.store(0, Relaxed);
    }
    for size in [4 << 10, 16 << 10, 64 << 10] {
        let mut program = Command::new(std::env::current_exe().expect("the test has a path"));
        let output = program.env(VARIABLE, size.to_string()).output().expect("it starts");
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.contains("1 passed"), "with pages of {size} bytes: {}\n{text}", output.status);
    }
}
