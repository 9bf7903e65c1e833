//! Running under a service manager or an init script: daemonizing, the pidfile and health checks.

mod notify;
mod paths;
mod policy;
mod title;

pub use notify::{during_final_save, excuse, supervise};
pub use paths::check_paths;
pub use policy::{adjust_oom_score, apply_policy};
pub use title::hide_secrets;

use crate::net::Listeners;
use crate::version::VERSION;
use ostraca_config::{Config, MaxmemoryPolicy};
use ostraca_engine::Engine;
use ostraca_keyspace::RuntimeState;
use std::fs;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

/// Detaches, and writes the pidfile, as the settings say. No other thread may exist yet.
pub fn settle(config: &Config) -> Result<(), String> {
    // A manager would take the end of the first process for the end of the service.
    if config.daemonize && notify::Manager::of(config).is_none() {
        fork::daemon(true, false).map_err(|error| format!("cannot daemonize: {error}"))?;
    }
    if let Some(path) = &config.pidfile
        && let Err(error) = fs::write(path, format!("{}\n", std::process::id()))
    {
        log::warn!("Cannot write pidfile {}: {error}", path.display());
    }
    Ok(())
}

/// Cleans up before an orderly exit.
pub fn leave(config: &Config) {
    notify::stopping(config);
    if let Some(path) = &config.pidfile {
        _ = fs::remove_file(path);
    }
}

/// Logs how the server is set up, and what an operator should mend.
pub fn introduce(state: &RuntimeState, listeners: &Listeners) {
    let config = &state.config;
    let limit = match config.maxmemory {
        0 => "no memory limit".into(),
        bytes => format!("maxmemory {} MiB ({})", bytes >> 20, config.maxmemory_policy.name()),
    };
    log::info!("ostraca {} with {} workers and {limit}", VERSION, config.workers);
    if config.maxmemory == 0 && config.maxmemory_policy != MaxmemoryPolicy::NoEviction {
        log::warn!("Nothing is evicted until maxmemory is set");
    }
    if config.memcached_port != 0 && config.maxmemory_policy == MaxmemoryPolicy::NoEviction {
        log::warn!(
            "memcached-port is on under maxmemory-policy noeviction, so unlike memcached this \
            server evicts nothing. For a cache, set maxmemory and maxmemory-policy allkeys-adaptive"
        );
    }
    ostraca_keyspace::budget::warn_if_above_system(config);
    let somaxconn = fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap_or_default();
    if let Some(most) =
        somaxconn.trim().parse().ok().filter(|most: &i32| *most < config.tcp_backlog)
    {
        log::warn!("tcp-backlog is lowered to {most} by the sysctl net.core.somaxconn");
    }
    if !config.protected_mode && !state.requires_login() && listeners.is_exposed() {
        log::warn!(
            "Other hosts can connect without a password: set requirepass, or bind 127.0.0.1"
        );
    }
}

/// Whether every worker takes a task, and every shard runs it, in time. Not for a worker to call.
pub fn workers_answer(engine: &Engine, patience: Duration) -> bool {
    let ((sender, answers), deadline) = (channel(), Instant::now() + patience);
    for shard_id in engine.sharding().data().iter() {
        let sender = sender.clone();
        engine.run_on(shard_id, move |_| _ = sender.send(()));
    }
    let answer = |_| answers.recv_timeout(deadline.duration_since(Instant::now())).is_ok();
    engine.sharding().data().iter().all(answer)
}
