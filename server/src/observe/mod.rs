//! What operators see of the commands that run: SLOWLOG, LATENCY, MONITOR, hot keys and rates.
//!
//! Invariant: a command pays for none of this unless it was slow, or somebody is watching. No secret
//! among its arguments is kept or shown.

mod hot_keys;
mod latency;
pub mod monitor;
mod rates;
mod secrets;
mod slowlog;

pub use hot_keys::{HotKeys, Metric, Survey};
pub use latency::Spikes;
pub use rates::cpu_time;
pub use slowlog::Tally;

use crate::client::Client;
use crate::commands::{Flag, Registered};
use crate::engine::{Keyspace, Regime};
use crate::server::Server;
use crate::{clock, lock};
use ostraca_acl::Categories;
use ostraca_config::Config;
use ostraca_protocol::Args;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

#[derive(Default)]
pub struct Observations {
    pub slowlog: Mutex<slowlog::Slowlog>,
    /// By event.
    pub latency: Mutex<BTreeMap<&'static str, Spikes>>,
    pub rates: Mutex<rates::Rates>,
}

/// The nanoseconds from which a command enters SLOWLOG or LATENCY.
pub fn slow_from(config: &Config) -> u64 {
    slowlog::threshold(config).min(latency::threshold(config))
}

impl Observations {
    /// Takes a command that ran for at least [`slow_from`].
    #[cold]
    pub fn note_slow(
        &self,
        config: &Config,
        client: &Client,
        command: &Registered,
        args: Args<'_>,
        nanoseconds: u64,
    ) {
        let event = if command.is(Flag::Fast) { "fast-command" } else { "command" };
        self.note_latency(config, event, nanoseconds);
        if nanoseconds >= slowlog::threshold(config) && !command.is(Flag::SkipSlowlog) {
            let entry = slowlog::Entry::new(config, client, command, args, nanoseconds);
            lock(&self.slowlog).add(entry, config.slowlog_max_len);
        }
    }

    pub fn note_latency(&self, config: &Config, event: &'static str, nanoseconds: u64) {
        if nanoseconds >= latency::threshold(config) {
            let (second, milliseconds) = (clock::now() / 1000, (nanoseconds / 1_000_000) as i64);
            lock(&self.latency).entry(event).or_default().add(second, milliseconds);
        }
    }

    /// CONFIG RESETSTAT.
    pub fn reset_counts(&self) {
        lock(&self.slowlog).tallies.clear();
        *lock(&self.rates) = rates::Rates::default();
    }
}

/// One run of a command's handler.
pub struct Call<'a> {
    pub command: &'a Registered,
    pub args: Args<'a>,
    /// The request as it came. Of a scattered command, only the first piece has it.
    pub whole: Option<Args<'a>>,
    pub is_scripted: bool,
}

/// Runs a command while somebody is watching. `run` returns the size of the reply.
#[cold]
pub fn watch<'a>(
    db: &mut Keyspace<'a>,
    call: Call<'_>,
    run: impl FnOnce(&mut Keyspace<'a>) -> usize,
) {
    // A script is shown before the commands that it calls.
    let is_script = call.command.categories.contains(Categories::SCRIPTING);
    if is_script {
        monitor::show(db, &call);
    }
    let started = Instant::now();
    let reply_bytes = run(db);
    if let Some(survey) = db.regime().hot_keys.as_ref().filter(|_| !call.is_scripted) {
        survey.count(db, &call, started.elapsed(), reply_bytes);
    }
    if !is_script && !call.command.is(Flag::SkipMonitor) {
        monitor::show(db, &call);
    }
}

/// Samples the rates, and turns off what has run out, so that commands stop paying for it.
pub fn tick(server: &Server) {
    lock(&server.observations.rates).sample(server);
    let (regime, now) = (server.regime.get(), clock::now());
    if let Some(survey) = regime.hot_keys.as_ref().filter(|survey| survey.is_due(now)) {
        survey.stop(now);
    }
    let has_stale_survey = regime.derived.is_surveyed && !is_surveyed(&regime);
    let has_stale_monitor = regime.monitors.iter().any(|it| !server.clients.contains_key(&it.id));
    let has_stale_pause = regime.pause.is_some() && regime.pause_at(now).is_none();
    if has_stale_survey || has_stale_monitor || has_stale_pause {
        server.run(server.sharding.everything(), |db| {
            let (server, now) = (db.server, db.now());
            db.change_regime(|regime| {
                regime.pause = regime.pause_at(now);
                monitor::retain(regime, |id| server.clients.contains_key(&id));
            });
        });
    }
}

pub fn is_surveyed(regime: &Regime) -> bool {
    regime.hot_keys.as_ref().is_some_and(|survey| survey.is_active())
}
