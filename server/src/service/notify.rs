//! What the service manager is told.
//!
//! Invariant: READY means that the data is loaded and that signals are handled. The watchdog is fed
//! only while the workers answer, compute, or are known to wait for something that ends.

use super::workers_answer;
use crate::durability::Durability;
use ostraca_config::{Config, Supervision};
use ostraca_runtime::clock;
use sd_notify::NotifyState::{self, ExtendTimeoutUsec, Ready, Status, Stopping, Watchdog};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, io, thread};

const LOADING_PERIOD: Duration = Duration::from_millis(50);
/// A load may take any time, as long as it never stands still for this long.
const LOADING_GRACE_MICROSECONDS: u32 = 300_000_000;
const SERVING: NotifyState<'_> = Status("Ready to accept connections");

/// A server that does not answer is at work, not hung, while it uses this fraction of a core.
const BUSY_DIVISOR: u32 = 20;

static EXCUSES: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manager {
    Systemd,
    Upstart,
}

impl Manager {
    /// The manager that `supervised` asks for, if the environment shows that it is there.
    pub fn of(config: &Config) -> Option<Self> {
        let is = |kind, variable| {
            [kind, Supervision::Auto].contains(&config.supervised)
                && env::var_os(variable).is_some()
        };
        let upstart = is(Supervision::Upstart, "UPSTART_JOB").then_some(Self::Upstart);
        upstart.or(is(Supervision::Systemd, "NOTIFY_SOCKET").then_some(Self::Systemd))
    }
}

fn tell(config: &Config, states: &[NotifyState<'_>]) {
    if Manager::of(config) == Some(Manager::Systemd)
        && let Err(error) = send(states)
    {
        log::warn!("Cannot notify systemd: {error}");
    }
}

/// `sd_notify::notify` takes every address for a path, but one after `@` is an abstract name.
fn send(states: &[NotifyState<'_>]) -> io::Result<()> {
    let address = env::var_os("NOTIFY_SOCKET").unwrap_or_default();
    let Some(name) = address.as_encoded_bytes().strip_prefix(b"@") else {
        return sd_notify::notify(states);
    };
    let message: String = states.iter().map(|state| format!("{state}\n")).collect();
    let address = SocketAddr::from_abstract_name(name)?;
    UnixDatagram::unbound()?.send_to_addr(message.as_bytes(), &address).map(drop)
}

/// Reports to the manager from now on, if there is one. Loading must have begun.
pub fn supervise(durability: &Arc<Durability>) -> io::Result<()> {
    let state = durability.engine.state();
    let Some(manager) = Manager::of(&state.config) else {
        if matches!(state.config.supervised, Supervision::Systemd | Supervision::Upstart) {
            log::warn!("supervised is {}, which did not start us", state.config.supervised.name());
        }
        return Ok(());
    };
    let durability = Arc::clone(durability);
    thread::Builder::new().name("supervision".into()).spawn(move || {
        await_loading(&durability, &state.config);
        match manager {
            // Upstart takes a stop for readiness, and has the process continue.
            Manager::Upstart => _ = signal_hook::low_level::raise(signal_hook::consts::SIGSTOP),
            Manager::Systemd => {
                tell(&state.config, &[SERVING, Ready]);
                feed_watchdog(&durability, &state.config);
            }
        }
    })?;
    Ok(())
}

fn await_loading(durability: &Durability, config: &Config) {
    let mut told = None;
    while durability.engine.state().loading {
        let percent = durability.status().loaded_percent();
        if told.replace(percent) != Some(percent) {
            let status = format!("Loading the data: {percent}%");
            tell(config, &[Status(&status), ExtendTimeoutUsec(LOADING_GRACE_MICROSECONDS)]);
        }
        thread::sleep(LOADING_PERIOD);
    }
}

fn feed_watchdog(durability: &Durability, config: &Config) {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    let (engine, period) = (&durability.engine, limit / 4);
    let cpu_time = || clock::cpu_time().into_iter().sum::<Duration>();
    loop {
        // Killing a server in a long script would lose more than SCRIPT KILL does.
        let is_excused = EXCUSES.load(Relaxed) > 0 || engine.state().busy.is_some();
        let before = cpu_time();
        if is_excused || workers_answer(engine, period) {
            tell(config, &[Watchdog]);
            thread::sleep(period);
        } else if cpu_time().saturating_sub(before) >= period / BUSY_DIVISOR {
            tell(config, &[Watchdog]);
        }
    }
}

/// Keeps the watchdog fed while `work` holds shards and waits, for the disk or for a set time.
pub fn excuse<T>(work: impl FnOnce() -> T) -> T {
    EXCUSES.fetch_add(1, Relaxed);
    let result = work();
    EXCUSES.fetch_sub(1, Relaxed);
    result
}

/// Keeps the watchdog fed while `save` holds the workers. STOPPING is sent only afterwards: if the
/// save fails the server goes on, and systemd would kill a server that had sent it.
pub fn during_final_save(config: &Config, save: impl FnOnce() -> bool) -> bool {
    tell(config, &[Status("Shutting down")]);
    let is_saved = excuse(save);
    if !is_saved {
        tell(config, &[SERVING]);
    }
    is_saved
}

pub fn stopping(config: &Config) {
    tell(config, &[Stopping]);
}
