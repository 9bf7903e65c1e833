//! In a process of its own, since it reads the process's resident memory.

use ostraca_storage::{Content, Meta, Table, hash, memory};

const KEYS: u32 = 1_000_000;

fn waste() -> isize {
    memory::release_spares();
    memory::resident() as isize - memory::used() as isize
}

#[test]
fn a_shrinking_table_gives_back_the_pages_of_its_buckets() {
    let mut table = Table::default();
    for key in (0..KEYS).map(u32::to_le_bytes) {
        table.insert(hash(&key), &key, Content::String(b""), &Meta::default());
    }
    let (when_full, mut most) = (waste(), 0);
    // In the order of their making, so that the entries leave no holes.
    for number in 0..KEYS {
        let key = number.to_le_bytes();
        let (position, _) = table.find(hash(&key), &key).expect("it has not been removed");
        table.remove(position);
        if number % 10_000 == 0 {
            most = most.max(waste() - when_full);
        }
    }
    // The buckets of the full table take about 10 MB.
    assert!(most < 3 << 19, "{most} bytes");
}
