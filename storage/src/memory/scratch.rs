//! The memory that a thread takes for one job, told apart from the data.

use super::publish;
use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

static TOTAL: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    /// What this thread has allocated, less what it has freed, since its job began.
    static BALANCE: Cell<Option<isize>> = const { Cell::new(None) };
}

/// While this lives, whatever its thread allocates is part of [`Scratch::total`].
pub struct Scratch(PhantomData<*const ()>);

impl Scratch {
    pub fn begin() -> Self {
        publish();
        BALANCE.set(Some(0));
        Self(PhantomData)
    }

    /// The bytes of all threads' jobs.
    #[inline]
    pub fn total() -> usize {
        TOTAL.load(Relaxed).max(0) as usize
    }

    pub fn bytes(&self) -> usize {
        publish();
        BALANCE.get().unwrap_or(0).max(0) as usize
    }

    /// Says that another thread now answers for bytes that this one allocated.
    pub fn hand_over(bytes: usize) {
        note(-(bytes as isize));
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        publish();
        TOTAL.fetch_sub(BALANCE.take().unwrap_or(0).max(0), Relaxed);
    }
}

pub(super) fn note(change: isize) {
    if let Some(old) = BALANCE.get() {
        BALANCE.set(Some(old + change));
        TOTAL.fetch_add((old + change).max(0) - old.max(0), Relaxed);
    }
}
