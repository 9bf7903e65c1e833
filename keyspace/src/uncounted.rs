//! Memory that does not count against `maxmemory`, since evicting for it would only make more.
//!
//! Invariant: each guard takes its bytes off the total again when it is dropped.

use ostraca_storage::memory;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static UNCOUNTED: AtomicUsize = AtomicUsize::new(0);

/// The bytes of all [`Uncounted`] and [`Charge`] guards.
#[inline]
pub(crate) fn total() -> usize {
    UNCOUNTED.load(Relaxed) + ostraca_buffers::in_transit() + memory::Scratch::total()
}

/// Bytes that will soon be freed, and that the budget leaves out until this is dropped.
#[derive(Default)]
pub struct Uncounted(usize);

impl Uncounted {
    #[inline]
    pub fn raise_to(&mut self, bytes: usize) {
        if bytes > self.0 {
            UNCOUNTED.fetch_add(bytes - std::mem::replace(&mut self.0, bytes), Relaxed);
        }
    }
}

impl Drop for Uncounted {
    #[inline]
    fn drop(&mut self) {
        if self.0 > 0 {
            UNCOUNTED.fetch_sub(self.0, Relaxed);
        }
    }
}

/// A share of the bytes that an account in INFO shows, which the budget leaves out until this is
/// dropped. Raise it before allocating, or another thread might evict meanwhile.
pub struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

/// The sum of some [`Charge`]s.
#[derive(Default)]
pub struct Account {
    bytes: AtomicUsize,
    peak: AtomicUsize,
}

impl Account {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }
}

impl Charge {
    pub fn new(account: &Arc<Account>, bytes: usize) -> Self {
        let mut charge = Self { account: Arc::clone(account), bytes: 0 };
        charge.set(bytes);
        charge
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        let old = std::mem::replace(&mut self.bytes, bytes);
        if bytes > old {
            UNCOUNTED.fetch_add(bytes - old, Relaxed);
            let sum = self.account.bytes.fetch_add(bytes - old, Relaxed) + bytes - old;
            self.account.peak.fetch_max(sum, Relaxed);
        } else if bytes < old {
            // Other threads must see the memory go before they see its charge go.
            memory::publish();
            UNCOUNTED.fetch_sub(old - bytes, Relaxed);
            self.account.bytes.fetch_sub(old - bytes, Relaxed);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
