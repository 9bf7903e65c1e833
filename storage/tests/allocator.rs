//! The allocator, installed as the binary installs it.

use ostraca_storage::memory::{self, Allocator};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// One test, because the count is the whole process's.
#[test]
fn blocks_are_counted_and_outlive_the_discarding_of_their_neighbours() {
    memory::set_frugal(true);
    let sizes = (0..200).map(|step| 1 + step * 777);
    let mut blocks: Vec<Vec<u8>> = sizes.clone().map(|size| vec![size as u8 | 1; size]).collect();
    assert!(memory::used() >= sizes.sum());

    let (before, mut freed) = (memory::used(), 0);
    for block in blocks.iter_mut().step_by(2) {
        freed += std::mem::take(block).len();
    }
    assert!(memory::used() <= before - freed);
    memory::release_free(true);

    for block in &mut blocks {
        let expected = vec![block.len() as u8 | 1; block.len()];
        block.reserve_exact(block.len());
        assert!(*block == expected, "a block of {} bytes was changed", block.len());
    }
}
