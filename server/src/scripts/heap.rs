//! Counts the heap of a Lua state in `used_memory`, but not against `maxmemory`.
//!
//! Invariant: the charge rises before `used_memory` does and falls after it, so that no write
//! evicts for the heap.

use ostraca_keyspace::stats::{Account, Charge};
use ostraca_lua::Meter;
use ostraca_storage::memory;
use std::sync::Arc;

struct Heap {
    charge: Charge,
    /// The part of the charge that the allocator does not count.
    external: usize,
}

impl Heap {
    fn set(&mut self, heap: usize, scratch: usize) {
        self.charge.set(self.charge.bytes().max(heap + scratch));
        memory::count_external(heap as isize - self.external as isize);
        self.external = heap;
        self.charge.set(heap + scratch);
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        self.set(0, 0);
    }
}

/// A meter for one Lua state, which adds its heap to `account` for as long as the state lives.
pub fn meter(account: &Arc<Account>) -> Meter {
    let mut heap = Heap { charge: Charge::new(account, 0), external: 0 };
    Box::new(move |bytes, scratch| heap.set(bytes, scratch))
}
