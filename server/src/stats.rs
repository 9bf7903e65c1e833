//! What each worker has counted.
//!
//! Invariant: one thread writes a worker's counters, so counting is a plain load and store on a
//! cache line that nobody contends for. Readers add up all workers.

use crate::lock;
use ostraca_storage::eviction::Tally;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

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
    evicted_keys,
    evicted_clients,
    active_defrag_hits,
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
    ostraca_rounds,
    ostraca_parts,
    ostraca_rendezvous,
    ostraca_wakeups,
    /// Time around the ticket lock, for one round in every 64.
    ostraca_ticket_sample_nanoseconds,
    ostraca_ticket_samples,
}

/// Eight buckets for each doubling of the time, up to about a minute.
pub const BUCKETS: usize = 8 * 34;

#[inline]
fn bucket(nanoseconds: u64) -> usize {
    let shift = (nanoseconds | 8).ilog2() - 3;
    (shift as usize * 8 + (nanoseconds >> shift) as usize).min(BUCKETS - 1)
}

/// The longest time, in nanoseconds, that falls in a bucket.
pub fn bucket_limit(bucket: usize) -> u64 {
    let shift = (bucket / 8).saturating_sub(1);
    (((bucket - shift * 8) as u64 + 1) << shift) - 1
}

#[derive(Default)]
pub struct CommandStats {
    pub calls: Counter,
    pub nanoseconds: Counter,
    pub rejected: Counter,
    pub failed: Counter,
    pub histogram: OnceLock<Box<[Counter; BUCKETS]>>,
}

impl CommandStats {
    /// Counts `calls` calls that took `each` nanoseconds.
    #[inline]
    pub fn record(&self, calls: u64, each: u64, keeps_histogram: bool) {
        self.calls.add(calls);
        self.nanoseconds.add(calls * each);
        if keeps_histogram {
            let empty = || Box::new(std::array::from_fn(|_| Counter::default()));
            self.histogram.get_or_init(empty)[bucket(each)].add(calls);
        }
    }
}

/// The calls in each bucket, over all workers.
pub struct Histogram([u64; BUCKETS]);

impl Histogram {
    pub fn sum<'a>(parts: impl Iterator<Item = &'a CommandStats>) -> Option<Self> {
        let mut sum = Self([0; BUCKETS]);
        for buckets in parts.filter_map(|part| part.histogram.get()) {
            sum.0.iter_mut().zip(&**buckets).for_each(|(sum, calls)| *sum += calls.get());
        }
        (sum.calls() > 0).then_some(sum)
    }

    pub fn calls(&self) -> u64 {
        self.0.iter().sum()
    }

    /// For each bucket in use, its limit in nanoseconds and the calls that took no longer.
    pub fn cumulative(&self) -> impl Iterator<Item = (u64, u64)> {
        let used = self.0.iter().enumerate().filter(|(_, calls)| **calls > 0);
        used.scan(0, |sum, (bucket, calls)| {
            *sum += calls;
            Some((bucket_limit(bucket), *sum))
        })
    }

    /// In nanoseconds, up to an eighth too high.
    pub fn percentile(&self, percent: f64) -> u64 {
        let rank = (self.calls() as f64 * percent / 100.0).round() as u64;
        self.cumulative().find(|(_, calls)| *calls >= rank).map_or(0, |(limit, _)| limit)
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
        }
    }

    pub fn calls(&self) -> u64 {
        self.commands.iter().map(|command| command.calls.get()).sum()
    }

    /// Counts an error reply, given as it is sent.
    #[cold]
    pub fn count_error(&self, reply: &[u8]) {
        self.counters.total_error_replies.add(1);
        let text = reply.get(1..).unwrap_or_default();
        let end = text.iter().take(32).position(|byte| *byte == b' ');
        let code = end.map_or(b"ERR".as_slice(), |end| &text[..end]);
        let mut errors = lock(&self.errors);
        if let Some(count) = errors.get_mut(code) {
            *count += 1;
        } else if errors.len() < Self::MAX_ERROR_CODES {
            errors.insert(code.to_vec(), 1);
        }
    }

    pub fn reset(&self) {
        self.counters.iter().for_each(|(_, counter)| counter.set(0));
        for CommandStats { calls, nanoseconds, rejected, failed, histogram } in &self.commands {
            let buckets = histogram.get().into_iter().flat_map(|buckets| buckets.iter());
            [calls, nanoseconds, rejected, failed]
                .into_iter()
                .chain(buckets)
                .for_each(|it| it.set(0));
        }
        lock(&self.errors).clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_ends_at_its_limit() {
        for index in 0..BUCKETS - 1 {
            assert_eq!(bucket(bucket_limit(index)), index);
            assert_eq!(bucket(bucket_limit(index) + 1), index + 1);
        }
    }
}
