//! What the 24 bits of usage in each entry mean: the second of the key's last use.

use ostraca_config::{Config, MaxmemoryPolicy};
use ostraca_persistence::rdb::Usage;

const MASK: i64 = (1 << 24) - 1;

#[inline]
pub fn used_at(now: i64) -> u32 {
    ((now / 1000) & MASK) as u32
}

pub fn idle_seconds(usage: u32, now: i64) -> i64 {
    (i64::from(used_at(now)) - i64::from(usage)) & MASK
}

/// Turns usage into what a snapshot or RESTORE says of it, and back, at one time.
#[derive(Clone, Copy)]
pub struct Saver {
    now: i64,
    is_saved: bool,
}

impl Saver {
    pub fn new(config: &Config, now: i64) -> Self {
        use MaxmemoryPolicy::{AllkeysLru, VolatileLru};
        Self { now, is_saved: matches!(config.maxmemory_policy, AllkeysLru | VolatileLru) }
    }

    #[inline]
    pub fn save(self, usage: u32) -> Option<Usage> {
        self.is_saved.then(|| Usage::IdleSeconds(idle_seconds(usage, self.now) as u64))
    }

    #[inline]
    pub fn load(self, saved: Option<Usage>) -> u32 {
        match saved {
            Some(Usage::IdleSeconds(idle)) => {
                used_at(self.now - 1000 * idle.min(MASK as u64) as i64)
            }
            _ => used_at(self.now),
        }
    }
}
