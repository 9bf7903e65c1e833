//! In a process of its own, since it reads the process's counts.

use ostraca_storage::memory::{self, Allocator};
use ostraca_storage::{Content, Meta, Table, hash};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// A small page, a block of buckets and the table's own lists.
const TABLE_BYTES: usize = 12 << 10;

/// There is a table for each worker and database, and the same keys are spread over all of them.
#[test]
fn a_table_costs_a_small_page_whatever_sizes_it_holds() {
    memory::start_with_small_pages();
    let value = [b'x'; 1000];
    for (count, keys) in [(1024, 1024), (1, 40_000), (64, 40_000), (1024, 40_000)] {
        memory::release_spares();
        let (used, resident) = (memory::used(), memory::resident());
        let mut tables: Vec<_> = (0..count).map(|_| Table::default()).collect();
        for number in 0..keys {
            let (key, value) = (usize::to_le_bytes(number), &value[..10 + number * 7919 % 991]);
            let content = Content::String(value);
            tables[number % count].insert(hash(&key), &key, content, &Meta::default());
        }
        let data: usize = tables.iter().map(Table::entry_bytes).sum();
        let counted = memory::used() - used;
        let most = data + data / 10 + count * TABLE_BYTES;
        assert!(counted <= most, "{data} bytes count as {counted} in {count} tables");

        // What is resident is counted, apart from the gaps and the rest of the last huge pages.
        let idle: usize = tables.iter().map(Table::idle_bytes).sum();
        assert!(idle <= data / 32, "{idle} bytes seem fragmented in {count} tables");
        let grown = memory::resident().saturating_sub(resident);
        assert!(grown <= counted + idle + (5 << 20), "{grown} are resident, {counted} counted");

        // The pool's lists of free pages have grown.
        drop(tables);
        assert!(memory::used().abs_diff(used) < 128 << 10, "{used} became {}", memory::used());
    }
}
