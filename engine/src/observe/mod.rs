//! What operators see of the commands that run: SLOWLOG, LATENCY, MONITOR, hot keys and rates.
//!
//! Invariant: a command pays for none of this unless it was slow, or somebody is watching. No
//! secret among its arguments is kept or shown.

mod all_shards;
pub(crate) mod large;
mod latency;
pub(crate) mod monitor;
mod rates;
mod secrets;
mod slowlog;

pub use latency::Spikes;
pub use slowlog::{Log, Tally};

use ostraca_acl::Categories;
use ostraca_commands::{Flag, Registered};
use ostraca_keyspace::client::Client;
use ostraca_keyspace::{Call, RuntimeState, Shared};
use ostraca_protocol::Args;
use ostraca_runtime::{Instant, clock, lock};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub struct Observations {
    pub all_shards: Mutex<all_shards::AllShards>,
    pub slowlog: Mutex<Log>,
    pub large_requests: Mutex<Log>,
    pub large_replies: Arc<Mutex<Log>>,
    /// By event.
    pub latency: Mutex<BTreeMap<&'static str, Spikes>>,
    pub rates: Mutex<rates::Rates>,
    pub acl_log: Mutex<ostraca_acl::Log>,
}

impl Observations {
    /// Records a command that ran long enough for SLOWLOG or for LATENCY.
    #[cold]
    pub(crate) fn note_slow(
        &self,
        state: &RuntimeState,
        client: &Client,
        command: &Registered,
        args: Args<'_>,
        nanoseconds: u64,
    ) {
        let event = if command.is(Flag::Fast) { "fast-command" } else { "command" };
        self.note_latency(state, event, nanoseconds);
        if nanoseconds >= state.fast.slowlog_threshold && !command.is(Flag::SkipSlowlog) {
            let entry =
                slowlog::Entry::new(&state.config, client, command, args, nanoseconds / 1000);
            lock(&self.slowlog).add_slow(entry, state.config.slowlog_max_len);
        }
    }

    pub(crate) fn note_latency(&self, state: &RuntimeState, event: &'static str, nanoseconds: u64) {
        if nanoseconds >= state.fast.latency_threshold {
            let (second, milliseconds) = (clock::now() / 1000, (nanoseconds / 1_000_000) as i64);
            lock(&self.latency).entry(event).or_default().add(second, milliseconds);
        }
    }

    pub(crate) fn sample_rates(&self, shared: &Shared) {
        lock(&self.rates).sample(shared);
    }

    /// Clears what CONFIG RESETSTAT clears.
    pub fn reset_counts(&self) {
        lock(&self.slowlog).tallies.clear();
        *lock(&self.rates) = rates::Rates::default();
    }
}

/// One run of a command's handler.
pub(crate) struct Observed<'a> {
    pub command: &'a Registered,
    pub args: Args<'a>,
    /// The request as it came. Of a scattered command, only the first sub-op has it.
    pub whole: Option<Args<'a>>,
    pub is_scripted: bool,
}

impl Observed<'_> {
    fn is_script(&self) -> bool {
        self.command.categories.contains(Categories::SCRIPTING)
    }
}

/// Called before a command while MONITOR or HOTKEYS is on. Returns the time for [`end_observing`].
#[cold]
pub(crate) fn begin_observing(call: &mut Call<'_>, observed: &Observed<'_>) -> Instant {
    // A script is shown before the commands that it calls.
    if observed.is_script() {
        monitor::show(call, observed);
    }
    Instant::now()
}

fn request_bytes(args: Args<'_>) -> usize {
    let header = |length: usize| 3 + itoa::Buffer::new().format(length).len();
    header(args.len()) + args.iter().map(|word| header(word.len()) + word.len() + 2).sum::<usize>()
}

#[cold]
pub(crate) fn end_observing(
    call: &mut Call<'_>,
    observed: &Observed<'_>,
    started: Instant,
    reply_bytes: usize,
) {
    let Observed { command, args, is_scripted, .. } = *observed;
    if let Some(session) =
        call.state().hot_keys.as_ref().filter(|it| it.is_active() && !is_scripted)
    {
        let time = started.elapsed();
        let mut keys = Vec::new();
        if call.random().u32(..session.options.sample) == 0 {
            command.for_each_key(args, |index, _| keys.push(args.at(index)));
        }
        session.count(&keys, time, request_bytes(args) + reply_bytes);
    }
    let slot_stats = call.config().cluster_slot_stats_enabled;
    if let Some(routes) =
        call.state().routes.as_ref().filter(|_| !is_scripted && (slot_stats.cpu || slot_stats.net))
    {
        let mut slot = None;
        crate::checks::cluster::for_each_name(command, args, |name| {
            slot = Some(ostraca_keyspace::slot_of(name))
        });
        if let Some(slot) = slot.filter(|slot| routes.is_in_shard(*slot)) {
            let nanoseconds = started.elapsed().as_nanos() as u64;
            routes.traffic.add(slot, [nanoseconds, request_bytes(args) as u64, reply_bytes as u64]);
        }
    }
    if !observed.is_script() && !command.is(Flag::SkipMonitor) {
        monitor::show(call, observed);
    }
}
