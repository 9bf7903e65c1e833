//! The thread that appends staged blocks to pages, and compacts a page when none is free.
//!
//! Invariant: it writes only into a page that had no live bytes when it chose it. A page that fails
//! is left alone for a while, and on a full file system so is every page that has no space yet.

use super::Tier;
use super::block::Block;
use ostraca_runtime::{Instant, clock, lock, threads};
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// Less than a whole write waits this long for more.
const LINGER: Duration = Duration::from_millis(250);
/// How often empty pages go back to the file system, and a failing disk is tried again.
const PERIOD: Duration = Duration::from_secs(1);
const BAR: Duration = Duration::from_secs(60);

pub(super) struct Writer {
    tier: Arc<Tier>,
    /// By page: the blocks that have been written to it.
    blocks: Vec<Vec<Weak<Block>>>,
    /// The page that is being filled, and how far it is.
    open: Option<(usize, usize)>,
    /// The pages that have failed, or for which the file system has no room.
    barred: BTreeSet<usize>,
    /// The bytes of one write, which start at `start`.
    buffer: Vec<u8>,
    start: usize,
}

impl Writer {
    pub fn new(tier: &Arc<Tier>) -> Self {
        let file = &tier.file;
        let (buffer, start) = file.buffer(file.padded(file.write_bytes() + file.block_bytes()));
        Self {
            tier: Arc::clone(tier),
            blocks: vec![Vec::new(); file.pages()],
            open: None,
            barred: BTreeSet::new(),
            buffer,
            start,
        }
    }

    pub fn run(mut self) {
        let (mut tidied, mut unbarred, mut logged) = (Instant::now(), Instant::now(), None);
        loop {
            self.wait();
            self.tier.busy_since.store(clock::monotonic().max(1), Relaxed);
            let outcome = self.write();
            self.tier.busy_since.store(0, Relaxed);
            self.tier.is_failing.store(outcome.is_err(), Relaxed);
            if let Err(error) = outcome {
                if logged.is_none_or(|since: Instant| since.elapsed() >= BAR) {
                    log::warn!("Values stay in memory, since the disk tier failed: {error}");
                    logged = Some(Instant::now());
                }
                threads::sleep(PERIOD);
            }
            // Space that a full file system got back would soon be somebody else's.
            if tidied.elapsed() >= PERIOD
                && (self.barred.is_empty() || self.tier.file.live.load(Relaxed) == 0)
            {
                self.discard_empty_pages();
                tidied = Instant::now();
            }
            if unbarred.elapsed() >= BAR {
                self.unbar();
                unbarred = Instant::now();
            }
        }
    }

    fn wait(&self) {
        let Tier { queue, work, file, is_hurried, .. } = &*self.tier;
        let mut staged = lock(queue);
        if staged.is_empty() {
            is_hurried.store(false, Relaxed);
            staged = work.wait(queue, staged, PERIOD);
        }
        let is_whole = file.staged.load(Relaxed) >= file.write_bytes() as u64;
        if !staged.is_empty() && !is_whole && !is_hurried.load(Relaxed) {
            drop(work.wait(queue, staged, LINGER));
        }
    }

    /// Makes one write, if anything is staged. After a failure its blocks are staged still.
    pub fn write(&mut self) -> io::Result<()> {
        let tier = Arc::clone(&self.tier);
        let Some(first) = lock(&tier.queue).front().map(|block| block.bytes()) else {
            return Ok(());
        };
        let fits = |(_, offset): &(usize, usize)| offset + first <= tier.file.page_bytes;
        let (page, offset) = self.open.take().filter(fits).map_or_else(|| self.free_page(), Ok)?;
        let blocks = self.take_blocks(tier.file.page_bytes - offset);

        let (buffer, mut length, mut placed) = (&mut self.buffer[self.start..], 0, Vec::new());
        for block in &blocks {
            let (records, bytes) = block.copy_to(&mut buffer[length..], offset + length);
            placed.push(records);
            length += bytes;
        }
        let padded = tier.file.padded(length);
        buffer[length..padded].fill(0);
        let outcome = tier.file.write(page, offset, &buffer[..padded]);
        if let Err(error) = &outcome {
            tier.file.counts.write_errors.fetch_add(1, Relaxed);
            self.stage_first(blocks);
            self.bar(page, error);
            return outcome;
        }
        for (block, records) in blocks.iter().zip(placed) {
            block.written(page, &records);
        }
        self.blocks[page].extend(blocks.iter().map(Arc::downgrade));
        self.open = Some((page, offset + padded));
        Ok(())
    }

    /// The first staged blocks, for one write of at most `room` bytes.
    fn take_blocks(&self, room: usize) -> Vec<Arc<Block>> {
        let (mut queue, mut blocks, mut bytes) = (lock(&self.tier.queue), Vec::new(), 0);
        while bytes < self.tier.file.write_bytes()
            && let Some(block) = queue.pop_front_if(|block| bytes + block.bytes() <= room)
        {
            block.seal();
            bytes += block.bytes();
            blocks.push(block);
        }
        blocks
    }

    fn stage_first(&self, blocks: Vec<Arc<Block>>) {
        let mut queue = lock(&self.tier.queue);
        for block in blocks.into_iter().rev() {
            queue.push_front(block);
        }
    }

    /// The start of the emptiest page, whose live blocks are staged again.
    fn free_page(&mut self) -> io::Result<(usize, usize)> {
        let file = Arc::clone(&self.tier.file);
        let usable = (0..self.blocks.len()).filter(|page| !self.barred.contains(page));
        let page = usable.min_by_key(|page| file.live_in(*page).load(Relaxed));
        let page = page.filter(|page| file.is_worth_compacting(*page));
        let page = page.ok_or_else(|| io::Error::other("no page has room"))?;
        let mut moved = Vec::new();
        let mut outcome = Ok(());
        while let Some(listed) = self.blocks[page].last() {
            if let Some(block) = listed.upgrade() {
                outcome = block.restage();
                if let Err(error) = &outcome {
                    file.bad_read(error);
                    self.bar(page, error);
                    break;
                }
                moved.push(block);
            }
            self.blocks[page].pop();
        }
        self.stage_first(moved);
        outcome.map(|()| (page, 0))
    }

    fn bar(&mut self, page: usize, error: &io::Error) {
        use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        if matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge) {
            let is_unwritten = |page: &usize| self.blocks[*page].is_empty();
            self.barred.extend((0..self.blocks.len()).filter(is_unwritten));
        }
        self.barred.insert(page);
        self.publish_capacity();
    }

    pub fn unbar(&mut self) {
        self.barred.clear();
        self.publish_capacity();
    }

    fn publish_capacity(&self) {
        let pages = self.blocks.len() - self.barred.len();
        self.tier.capacity.store(self.tier.file.capacity_of(pages), Relaxed);
    }

    /// So that removed values do not stay on the disk.
    pub fn discard_empty_pages(&mut self) {
        for (page, blocks) in self.blocks.iter_mut().enumerate() {
            if !blocks.is_empty() && blocks.iter().all(|block| block.strong_count() == 0) {
                self.tier.file.discard(page);
                *blocks = Vec::new();
                self.open.take_if(|(open, _)| *open == page);
            }
        }
    }
}
