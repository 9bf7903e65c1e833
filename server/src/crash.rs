//! The report that a panic or a fatal signal leaves in the server log.
//!
//! The handlers allocate and take locks, which no signal handler may rely on. That is accepted in a
//! process that is ending: the first line goes out first, and an alarm ends a report that hangs.
//!
//! Invariant: the process still dies of the signal, so a supervisor and a core dump see the cause.
//! The report holds no keys or values.
#![allow(unsafe_code)]

use crate::version::VERSION;
use libc::{SA_ONSTACK, SA_SIGINFO, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGUSR2, c_int};
use ostraca_config::Config;
use ostraca_storage::memory;
use signal_hook::low_level::{emulate_default_handler, raise, signal_name};
use std::backtrace::Backtrace;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

/// The whole report may take this long.
const REPORT_SECONDS: u32 = 30;
/// A thread that has not begun to log its stack after this long is passed over.
const THREAD_PATIENCE: Duration = Duration::from_secs(1);
/// The threads whose stacks can explain a hang, by the start of their names.
const TRACED_THREADS: [&str; 4] = ["worker-", "snapshotter", "aof-fsync", "link"];

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

static IS_ENABLED: AtomicBool = AtomicBool::new(true);
static STARTED: OnceLock<Instant> = OnceLock::new();
/// The standard library's handler, which tells a stack overflow from other faults.
static OVERFLOW_HANDLER: OnceLock<Handler> = OnceLock::new();
static FAULT_ADDRESS: AtomicUsize = AtomicUsize::new(0);
static IS_REPORTING: AtomicBool = AtomicBool::new(false);
/// Goes up when another thread begins to log its stack, and again when it is done.
static TRACE_STEPS: AtomicUsize = AtomicUsize::new(0);

/// Has a panic or a fatal signal end the process with a report.
pub fn install(config: &Config) {
    follow(config);
    STARTED.get_or_init(Instant::now);
    abort_on_panic();
    for signal in [SIGABRT, SIGILL, SIGFPE] {
        set_handler(signal, report, 0);
    }
    for signal in [SIGSEGV, SIGBUS] {
        if let Some(handler) = set_handler(signal, on_fault, SA_ONSTACK) {
            OVERFLOW_HANDLER.get_or_init(|| handler);
        }
    }
}

/// A worker that unwound would keep its shard for ever, and the others would hang.
pub fn abort_on_panic() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        log::error!("ostraca has a bug, and stops: {panic}");
        print(panic);
        process::abort();
    }));
}

/// Applies `crash-log-enabled`.
pub fn follow(config: &Config) {
    IS_ENABLED.store(config.crash_log_enabled, SeqCst);
}

/// Returns the handler before it, if that is of the same type.
fn set_handler(signal: c_int, handler: Handler, flags: c_int) -> Option<Handler> {
    // SAFETY: all zeros is a valid `sigaction` with an empty mask, and `SA_SIGINFO` says that its
    // handler has the type `Handler`. The old one has that type if it has that flag too.
    unsafe {
        let (mut new, mut old): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        new.sa_sigaction = handler as usize;
        new.sa_flags = flags | SA_SIGINFO;
        libc::sigaction(signal, &new, &mut old);
        let has_handler = ![libc::SIG_DFL, libc::SIG_IGN].contains(&old.sa_sigaction);
        (has_handler && old.sa_flags & SA_SIGINFO != 0)
            .then(|| std::mem::transmute::<usize, Handler>(old.sa_sigaction))
    }
}

/// Runs on the thread's small signal stack, and leaves the report to its ordinary one.
extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    if let Some(handler) = OVERFLOW_HANDLER.get() {
        handler(signal, info, context);
    }
    // SAFETY: the kernel passes a valid `info`, and a positive code says that it holds an address.
    let address = unsafe { ((*info).si_code > 0).then(|| (*info).si_addr().addr()) };
    FAULT_ADDRESS.store(address.unwrap_or(0), SeqCst);
    set_handler(signal, report, 0);
    // The signal is blocked until this handler returns.
    _ = raise(signal);
}

extern "C" fn report(signal: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    if IS_REPORTING.swap(true, SeqCst) {
        // The thread that is reporting ends the process, or else its alarm does.
        loop {
            thread::sleep(Duration::MAX);
        }
    }
    if IS_ENABLED.load(SeqCst) {
        // SAFETY: the call only sets a timer.
        unsafe { libc::alarm(REPORT_SECONDS) };
        log_report(signal);
    }
    _ = emulate_default_handler(signal);
}

fn log_report(signal: c_int) {
    let name = signal_name(signal).unwrap_or("a signal");
    log::error!("Crash report: ostraca {VERSION} stops on {name}");
    if let address @ 1.. = FAULT_ADDRESS.load(SeqCst) {
        log::error!("The fault was at the address {address:#x}");
    }
    let uptime = STARTED.get().map_or(0, |started| started.elapsed().as_secs());
    let (used, resident) = (memory::used(), memory::resident());
    log::error!("It ran for {uptime} seconds, and has {used} bytes in use and {resident} resident");
    // With this, addresses can be looked up for a binary that has no symbols.
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let program = maps.lines().find(|line| line.contains('/')).unwrap_or_default();
    log::error!("The program is mapped at 0x{}", program.split('-').next().unwrap_or_default());
    log_stack();
    log_other_stacks();
    log::error!("The crash report ends here");
}

fn log_stack() {
    let name = fs::read_to_string("/proc/thread-self/comm").unwrap_or_default();
    log::error!("The stack of the thread {}:", name.trim());
    for line in format!("{:#}", Backtrace::force_capture()).lines() {
        log::error!("{line}");
    }
}

/// Has the threads log their own stacks, one after another.
fn log_other_stacks() {
    extern "C" fn on_request(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
        TRACE_STEPS.fetch_add(1, SeqCst);
        log_stack();
        TRACE_STEPS.fetch_add(1, SeqCst);
    }
    set_handler(SIGUSR2, on_request, libc::SA_RESTART);
    let own = fs::read_link("/proc/thread-self").unwrap_or_default();
    for task in fs::read_dir("/proc/self/task").into_iter().flatten().flatten() {
        let name = fs::read_to_string(task.path().join("comm")).unwrap_or_default();
        let Ok(id) = task.file_name().to_string_lossy().parse::<libc::pid_t>() else { continue };
        if own.ends_with(task.file_name()) || !TRACED_THREADS.iter().any(|it| name.starts_with(it))
        {
            continue;
        }
        let (before, asked) = (TRACE_STEPS.load(SeqCst), Instant::now());
        // SAFETY: the call sends a signal to a thread of this process, and touches no memory.
        unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), id, SIGUSR2) };
        let has_begun = || TRACE_STEPS.load(SeqCst) > before;
        while TRACE_STEPS.load(SeqCst) < before + 2
            && (has_begun() || asked.elapsed() < THREAD_PATIENCE)
        {
            thread::sleep(Duration::from_millis(1));
        }
        if !has_begun() {
            log::error!("The thread {} does not answer. It may be waiting for a disk", name.trim());
        }
    }
}
