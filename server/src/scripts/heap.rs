//! Counts the heap of a Lua state in `used_memory`, but not against `maxmemory`.
//!
//! Invariant: the charge rises before `used_memory` does and falls after it, so that no write
//! evicts for the heap.

use ostraca_keyspace::stats::{Account, Charge};
use ostraca_lua::Meter;
use ostraca_storage::memory;
use std::sync::Arc;

struct Heap(Charge);

impl Heap {
    fn set(&mut self, bytes: usize) {
        let old = self.0.bytes();
        self.0.set(bytes.max(old));
        memory::count_external(bytes as isize - old as isize);
        self.0.set(bytes);
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// A meter for one Lua state, which adds its heap to `account` for as long as the state lives.
pub fn meter(account: &Arc<Account>) -> Meter {
    let mut heap = Heap(Charge::new(account, 0));
    Box::new(move |bytes| heap.set(bytes))
}
