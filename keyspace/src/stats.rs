//! What each worker has counted.
//!
//! Invariant: one thread writes a worker's counters, so counting is a plain load and store on a
//! cache line that nobody contends for. Readers add up all workers.

use histogram::AtomicHistogram;
use ostraca_runtime::lock;
use ostraca_runtime::processors::ThreadClock;
use ostraca_storage::eviction::Tally;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

pub use crate::uncounted::{Account, Charge};

/// A number with one writer.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    /// For the rare counter that several threads write.
    pub fn add_shared(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Each is a field of INFO stats, under the same name.
        #[derive(Default)]
        pub struct Counters {
            $($(#[$doc])* pub $name: Counter,)*
        }

        impl Counters {
            pub fn iter(&self) -> impl Iterator<Item = (&'static str, &Counter)> {
                [$((stringify!($name), &self.$name),)*].into_iter()
            }
        }
    };
}

counters! {
    total_connections_received,
    total_net_input_bytes,
    total_net_output_bytes,
    total_reads_processed,
    total_writes_processed,
    total_error_replies,
    expired_keys,
    expired_subkeys,
    /// Slices of expiry that left work for another.
    expired_time_cap_reached_count,
    evicted_keys,
    evicted_clients,
    active_defrag_hits,
    active_defrag_misses,
    active_defrag_key_hits,
    active_defrag_key_misses,
    evicted_scripts,
    keyspace_hits,
    keyspace_misses,
    client_query_buffer_limit_disconnections,
    client_output_buffer_limit_disconnections,
    cache_leases_granted,
    cache_waits,
    cache_busy_answers,
    cache_stale_answers,
    cache_absent_answers,
    cache_failed_answers,
    /// Calls of CACHE.SET and CACHE.ABSENT whose lease was no longer held.
    cache_refused_stores,
    /// GETs that waited under `coalesce-misses`, and those of them that then found a value.
    cache_coalesced_gets,
    cache_loads_saved,
    cache_purged_keys,
    /// The outcomes on the memcached port that its `stats` tells of.
    memcached_total_items,
    memcached_delete_hits,
    memcached_delete_misses,
    memcached_incr_hits,
    memcached_incr_misses,
    memcached_decr_hits,
    memcached_decr_misses,
    memcached_cas_hits,
    memcached_cas_misses,
    memcached_cas_badval,
    memcached_touch_hits,
    memcached_touch_misses,
    ostraca_rounds,
    ostraca_parts,
    ostraca_rendezvous,
    ostraca_wakeups,
    /// Slow reads and slow writes that ran on the pool, and slow writes that then had to run again
    /// on their shards.
    ostraca_offloaded_reads,
    ostraca_offloaded_writes,
    ostraca_offloads_abandoned,
    /// Scripts that needed more than the shards of their keys, and started over.
    ostraca_script_restarts,
    /// Time around the ticket lock, for one round in every 64.
    ostraca_ticket_sample_nanoseconds,
    ostraca_ticket_samples,
}

/// Eight buckets for each doubling of the time, up to 2³⁶ nanoseconds, which is about a minute.
const GROUPING_POWER: u8 = 3;
const MAX_POWER: u8 = 36;

fn empty_histogram() -> AtomicHistogram {
    AtomicHistogram::new(GROUPING_POWER, MAX_POWER).expect("the powers are valid")
}

#[derive(Default)]
pub struct CommandStats {
    pub calls: Counter,
    pub nanoseconds: Counter,
    pub rejected: Counter,
    pub failed: Counter,
    pub histogram: OnceLock<AtomicHistogram>,
}

impl CommandStats {
    /// Counts `calls` calls that took `each` nanoseconds.
    #[inline]
    pub fn record(&self, calls: u64, each: u64, keeps_histogram: bool) {
        self.calls.add(calls);
        self.nanoseconds.add(calls * each);
        if keeps_histogram {
            _ = self
                .histogram
                .get_or_init(empty_histogram)
                .add(each.min((1 << MAX_POWER) - 1), calls);
        }
    }
}

/// The calls in each bucket, over all workers.
pub struct Histogram(histogram::Histogram);

impl Default for Histogram {
    fn default() -> Self {
        Self(empty_histogram().load())
    }
}

impl Histogram {
    /// None if no call was counted.
    pub fn sum<'a>(workers: impl Iterator<Item = &'a CommandStats>) -> Option<Self> {
        let loaded = workers.filter_map(|stats| Some(stats.histogram.get()?.load()));
        let sum =
            Self(loaded.reduce(|sum, one| sum.wrapping_add(&one).expect("the buckets are alike"))?);
        (sum.calls() > 0).then_some(sum)
    }

    pub fn calls(&self) -> u64 {
        self.0.as_slice().iter().sum()
    }

    /// For each bucket, the longest time in it, in nanoseconds, and its calls.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().map(|bucket| (bucket.end(), bucket.count()))
    }

    /// For each bucket in use, the longest time in it and the calls that took no longer.
    pub fn cumulative(&self) -> impl Iterator<Item = (u64, u64)> {
        self.buckets().filter(|(_, calls)| *calls > 0).scan(0, |sum, (limit, calls)| {
            *sum += calls;
            Some((limit, *sum))
        })
    }

    /// In nanoseconds, up to an eighth too high.
    pub fn percentile(&self, percent: f64) -> u64 {
        self.0.quantile_bucket(percent / 100.0).ok().flatten().map_or(0, |bucket| bucket.end())
    }
}

pub struct Stats {
    pub counters: Counters,
    /// By command id.
    pub commands: Box<[CommandStats]>,
    /// What `allkeys-adaptive` learns from.
    pub tally: Tally,
    /// By error code.
    pub errors: Mutex<BTreeMap<Vec<u8>, u64>>,
    /// The epoch in which the script that this worker is running began, or 0 if it runs none.
    pub script_epoch: Counter,
    pub expiry_nanoseconds: Counter,
    /// The pool's time on the keys of the shard that this worker owns. Any thread adds to it.
    pub offloaded_nanoseconds: Counter,
    /// Set when the worker starts.
    pub cpu_clock: OnceLock<ThreadClock>,
}

impl Stats {
    /// Scripts can invent codes, so the table has a bound. Later codes count only in the total.
    const MAX_ERROR_CODES: usize = 128;

    pub fn new(commands: usize) -> Self {
        Self {
            counters: Counters::default(),
            commands: (0..commands).map(|_| CommandStats::default()).collect(),
            tally: Tally::default(),
            errors: Mutex::default(),
            script_epoch: Counter::default(),
            expiry_nanoseconds: Counter::default(),
            offloaded_nanoseconds: Counter::default(),
            cpu_clock: OnceLock::new(),
        }
    }

    pub fn calls(&self) -> u64 {
        self.commands.iter().map(|command| command.calls.get()).sum()
    }

    /// All the processor time of the worker's thread, its system calls included.
    pub fn cpu_time(&self) -> Duration {
        self.cpu_clock.get().map_or(Duration::ZERO, |clock| clock.total())
    }

    /// Counts an error reply, given as it is sent.
    #[cold]
    pub fn count_error(&self, reply: &[u8]) {
        self.counters.total_error_replies.add(1);
        let text = reply.get(1..).unwrap_or_default();
        let end = text.iter().take(32).position(|byte| *byte == b' ');
        let code = end.map_or(b"ERR".as_slice(), |end| &text[..end]);
        self.count_code(code, 1);
    }

    fn count_code(&self, code: &[u8], times: u64) {
        let mut errors = lock(&self.errors);
        if let Some(count) = errors.get_mut(code) {
            *count += times;
        } else if errors.len() < Self::MAX_ERROR_CODES {
            errors.insert(code.to_vec(), times);
        }
    }

    /// Adds what was counted elsewhere.
    pub(crate) fn absorb(&self, other: &Self) {
        for ((_, own), (_, theirs)) in self.counters.iter().zip(other.counters.iter()) {
            own.add(theirs.get());
        }
        for (own, theirs) in self.commands.iter().zip(&other.commands) {
            own.calls.add(theirs.calls.get());
            own.nanoseconds.add(theirs.nanoseconds.get());
            own.rejected.add(theirs.rejected.get());
            own.failed.add(theirs.failed.get());
            for (limit, calls) in
                Histogram::sum([theirs].into_iter()).iter().flat_map(Histogram::buckets)
            {
                _ = own
                    .histogram
                    .get_or_init(empty_histogram)
                    .add(limit.min((1 << MAX_POWER) - 1), calls);
            }
        }
        let errors = std::mem::take(&mut *lock(&other.errors));
        for (code, times) in errors {
            self.count_code(&code, times);
        }
    }

    pub fn reset(&self) {
        for (_, counter) in self.counters.iter() {
            counter.set(0);
        }
        for CommandStats { calls, nanoseconds, rejected, failed, histogram } in &self.commands {
            for counter in [calls, nanoseconds, rejected, failed] {
                counter.set(0);
            }
            if let Some(histogram) = histogram.get() {
                histogram.drain();
            }
        }
        self.expiry_nanoseconds.set(0);
        lock(&self.errors).clear();
    }
}
