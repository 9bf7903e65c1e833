use super::*;
use crate::Random;
use std::collections::HashMap;

/// A slab, with the size and the filling of each of its blocks.
#[derive(Default)]
struct Checked {
    slab: Slab,
    blocks: HashMap<NonNull<u8>, (usize, u8)>,
    order: Vec<NonNull<u8>>,
}

impl Checked {
    fn allocate(&mut self, size: usize) -> NonNull<u8> {
        let filling = (self.blocks.len() % 200) as u8;
        // SAFETY: the whole block is filled at once, and not with the mark of a free one.
        let block = unsafe {
            let block = self.slab.allocate(size);
            block.write_bytes(filling, block_size(size));
            block
        };
        assert!(block.addr().get().is_multiple_of(if size.is_multiple_of(8) { 8 } else { 4 }));
        assert!(self.blocks.insert(block, (size, filling)).is_none());
        block
    }

    fn free(&mut self, block: NonNull<u8>) {
        let (size, filling) = self.blocks.remove(&block).expect("the block is handed out");
        // SAFETY: the block is this slab's, was filled, and is forgotten here.
        unsafe {
            let bytes = std::slice::from_raw_parts(block.as_ptr(), block_size(size));
            assert!(bytes == vec![filling; bytes.len()], "a block of {size} bytes was changed");
            self.slab.free(block, size);
        }
    }

    /// Adds or frees blocks until there are `count`.
    fn resize(&mut self, count: usize, sizes: (usize, usize), random: &mut Random) {
        while self.order.len() > count {
            let block = self.order.swap_remove(random.usize(..self.order.len()));
            self.free(block);
        }
        while self.order.len() < count {
            let block = self.allocate(random.usize(sizes.0..=sizes.1));
            self.order.push(block);
        }
    }

    fn compact(&mut self) {
        let mut order: HashMap<_, _> = self.order.iter().copied().zip(0..).collect();
        loop {
            // SAFETY: the map has the size of each block that is handed out.
            let blocks = unsafe { self.slab.blocks_to_move(|it| block_size(self.blocks[&it].0)) };
            if blocks.is_empty() {
                return;
            }
            for block in blocks {
                let (index, moved) = (order[&block], self.allocate(self.blocks[&block].0));
                self.free(block);
                order.insert(moved, index);
                self.order[index] = moved;
            }
        }
    }

    fn uniform_classes(&self) -> usize {
        self.slab.uniform.iter().filter(|pages| pages.has_pages()).count()
    }
}

#[test]
fn blocks_keep_their_bytes_through_churn_and_compaction() {
    let random = &mut Random::with_seed(1);
    let mut checked = Checked::default();
    for sizes in [(6, 30), (6, 1400), (1150, 1200), (50, 52), (900, 1344), (6, 1400)] {
        for count in [300, 12_000, 7000, 9000, 500, 2000] {
            checked.resize(count, sizes, random);
            if random.bool() {
                checked.compact();
            }
        }
    }
    checked.resize(0, (0, 0), random);
    assert_eq!((checked.slab.live_bytes(), checked.slab.idle_bytes()), (0, 0));
    assert_eq!(checked.uniform_classes(), 0);
}

#[test]
fn a_small_slab_of_many_sizes_stays_dense_under_churn() {
    let random = &mut Random::with_seed(2);
    for count in [10, 500, 20_000] {
        let mut checked = Checked::default();
        for _ in 0..20_000 {
            checked.resize(count, (20, 1020), random);
            checked.resize(count - 1, (20, 1020), random);
        }
        let (idle, live) = (checked.slab.idle_bytes(), checked.slab.live_bytes());
        assert!(idle <= live / 4 + SMALL_PAGE_SIZE, "{idle} bytes lie between {live}");
        checked.compact();
        let (idle, live) = (checked.slab.idle_bytes(), checked.slab.live_bytes());
        assert!(idle <= live / 12 + SMALL_PAGE_SIZE, "{idle} bytes stay between {live}");
        assert_eq!(checked.uniform_classes() > 0, count == 20_000);
    }
}

#[test]
fn classes_that_shrink_give_up_their_own_pages() {
    let random = &mut Random::with_seed(3);
    let mut checked = Checked::default();
    checked.resize(20_000, (500, 1000), random);
    assert!(checked.uniform_classes() > 10);
    checked.resize(100, (500, 1000), random);
    checked.compact();
    assert_eq!(checked.uniform_classes(), 0);
    assert!(checked.slab.idle_bytes() < 3 * SMALL_PAGE_SIZE, "{}", checked.slab.idle_bytes());
}
