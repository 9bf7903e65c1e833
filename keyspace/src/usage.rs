//! What the 24 bits of usage in each entry mean, which the eviction policy decides.
//!
//! Invariant: any bits are valid under any [`Meter`], so after a change of policy eviction only
//! chooses badly for a while.

use ostraca_config::{Config, MaxmemoryPolicy};
use ostraca_persistence::rdb::Usage;
use ostraca_storage::Random;
use ostraca_storage::eviction::{self, Model};

const MASK: i64 = (1 << 24) - 1;
/// A new key's LFU counter, which gives it time to be read.
const FIRST_COUNT: u8 = 5;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Meter {
    /// The second of the last use.
    #[default]
    Recency,
    /// The second of the last change.
    Modification,
    /// The minute of the last use, above a logarithmic counter of eight bits.
    Frequency,
    /// See [`Model`].
    Adaptive,
}

impl Meter {
    #[inline]
    pub fn counts_uses(self) -> bool {
        matches!(self, Self::Frequency | Self::Adaptive)
    }

    pub fn of(policy: MaxmemoryPolicy) -> Self {
        use MaxmemoryPolicy::*;
        match policy {
            AllkeysLrm | VolatileLrm => Self::Modification,
            AllkeysLfu | VolatileLfu => Self::Frequency,
            AllkeysAdaptive => Self::Adaptive,
            _ => Self::Recency,
        }
    }
}

#[inline]
pub fn used_at(now: i64) -> u32 {
    ((now / 1000) & MASK) as u32
}

/// Rounds on different shards differ a little in their time, so a last use up to a minute in the
/// future counts as now.
#[inline]
pub fn idle_seconds(usage: u32, now: i64) -> i64 {
    ((i64::from(used_at(now)) - i64::from(usage) + 60) & MASK).max(60) - 60
}

fn counted_at(now: i64, count: u8) -> u32 {
    u32::from((now / 60_000) as u16) << 8 | u32::from(count)
}

/// The LFU counter, less one for each `decay_minutes` that the key has been idle.
#[inline]
pub fn count(usage: u32, now: i64, decay_minutes: u32) -> u8 {
    let idle = u32::from(((now / 60_000) as u16).wrapping_sub((usage >> 8) as u16));
    (usage & 0xff).saturating_sub(idle.checked_div(decay_minutes).unwrap_or(0)) as u8
}

/// Turns usage into what a snapshot or RESTORE says of it, and back, at one time.
#[derive(Clone, Copy)]
pub struct UsageCodec {
    now: i64,
    policy: MaxmemoryPolicy,
    decay_minutes: u32,
    /// The adaptive usage of a key that has just been used once.
    adaptive: u32,
}

impl UsageCodec {
    pub fn new(config: &Config, now: i64, model: &Model) -> Self {
        let (policy, decay_minutes) = (config.maxmemory_policy, config.lfu_decay_time);
        Self { now, policy, decay_minutes, adaptive: model.admit_plainly() }
    }

    #[inline]
    pub fn save(self, usage: u32) -> Option<Usage> {
        use MaxmemoryPolicy::*;
        Some(match self.policy {
            AllkeysLru | VolatileLru => Usage::IdleSeconds(idle_seconds(usage, self.now) as u64),
            AllkeysLfu | VolatileLfu => {
                Usage::Frequency(count(usage, self.now, self.decay_minutes))
            }
            AllkeysAdaptive => Usage::Frequency(eviction::uses(usage)),
            _ => return None,
        })
    }

    /// What OBJECT FREQ answers, if the policy counts uses.
    pub fn frequency(self, usage: u32) -> Option<u8> {
        match self.save(usage) {
            Some(Usage::Frequency(count)) => Some(count),
            _ => None,
        }
    }

    #[inline]
    pub fn load(self, saved: Option<Usage>) -> u32 {
        match (Meter::of(self.policy), saved) {
            (Meter::Frequency, Some(Usage::Frequency(count))) => counted_at(self.now, count),
            (Meter::Frequency, _) => counted_at(self.now, FIRST_COUNT),
            (Meter::Adaptive, Some(Usage::Frequency(uses))) => {
                eviction::with_uses(self.adaptive, uses)
            }
            (Meter::Adaptive, _) => self.adaptive,
            (_, Some(Usage::IdleSeconds(idle))) => {
                used_at(self.now - 1000 * idle.min(MASK as u64 - 60) as i64)
            }
            _ => used_at(self.now),
        }
    }
}

/// A key's usage after one more use, under LFU.
pub(crate) fn count_use(usage: u32, config: &Config, now: i64, random: &mut Random) -> u32 {
    let count = count(usage, now, config.lfu_decay_time);
    let odds = u64::from(count.saturating_sub(FIRST_COUNT)) * u64::from(config.lfu_log_factor);
    let rises = odds == 0 || random.u64(..=odds) == 0;
    counted_at(now, count.saturating_add(rises.into()))
}

/// The LFU usage of a new key.
pub(crate) fn first_count(now: i64) -> u32 {
    counted_at(now, FIRST_COUNT)
}
