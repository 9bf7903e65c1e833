//! The disk tier: one file of pages, to which values are appended.
//!
//! ```text
//! value ──▶ staged block ──writer──▶ page ──▶ read, and checked
//!                ▲                    │
//!                └──── compaction ────┘   when no page is free, the emptiest one
//! ```
//!
//! A value's [`Extent`] names a record of a *block*, and only the block knows where its records lie.
//! So neither writing nor compaction needs a key's table.
//!
//! Invariant: a record is in memory until a write of it has succeeded. At most four fifths of the
//! file is live, so the emptiest page has room, and a byte is written at most five times on average.

mod block;
mod file;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use block::Extent;

use crate::compression::Dictionary;
use crate::packed::{Body, Form};
use crate::{Packed, PackedRef};
use block::Block;
use file::File;
use ostraca_buffers::Slice;
use ostraca_runtime::device::Device;
use ostraca_runtime::threads::{self, Signal};
use ostraca_runtime::{clock, lock};
use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A disk that takes this many milliseconds over one page counts as failing, so writes stop waiting.
const LONGEST_STALL: i64 = 10_000;

pub struct Tier {
    file: Arc<File>,
    /// The staged blocks, of which the last may still take records.
    queue: Mutex<VecDeque<Arc<Block>>>,
    work: Signal,
    /// Somebody waits until nothing is staged.
    is_hurried: AtomicBool,
    is_failing: AtomicBool,
    /// The most live bytes, in the pages that can be written now.
    capacity: AtomicU64,
    /// The monotonic millisecond at which the writer turned to the disk, or 0.
    busy_since: AtomicI64,
}

/// What INFO shows of the tier. All sizes are bytes.
pub struct TierFigures {
    pub size: u64,
    pub capacity: u64,
    pub live: u64,
    pub staged: u64,
    pub is_failing: bool,
    pub reads: u64,
    pub read_bytes: u64,
    pub read_errors: u64,
    pub writes: u64,
    pub written_bytes: u64,
    pub write_errors: u64,
    /// What values brought, and what compaction wrote again.
    pub admitted_bytes: u64,
    pub compacted_bytes: u64,
}

impl Tier {
    /// Starts the `tier-writer` thread, which uses at most `size` bytes of the device.
    pub fn start(device: Box<dyn Device>, size: u64) -> io::Result<Arc<Self>> {
        let tier = Self::new(device, size)?;
        let writer = writer::Writer::new(&tier);
        threads::spawn("tier-writer", move || writer.run())?;
        Ok(tier)
    }

    fn new(device: Box<dyn Device>, size: u64) -> io::Result<Arc<Self>> {
        let file = Arc::new(File::new(device, size)?);
        Ok(Arc::new(Self {
            capacity: file.capacity_of(file.pages()).into(),
            file,
            queue: Mutex::default(),
            work: Signal::default(),
            is_hurried: AtomicBool::new(false),
            is_failing: AtomicBool::new(false),
            busy_since: AtomicI64::new(0),
        }))
    }

    /// A value of this length or more never moves to disk. It is a power of two.
    pub fn too_long(&self) -> usize {
        1 << (self.file.size() / 2).min(1 << 32).ilog2()
    }

    /// Whether it would take so many more bytes, and a block's worth in any case.
    pub fn has_room(&self, bytes: usize) -> bool {
        let wanted = self.file.live.load(Relaxed) + bytes.max(self.file.block_bytes()) as u64;
        wanted <= self.capacity.load(Relaxed) && !self.is_failing.load(Relaxed)
    }

    #[inline]
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    /// Whether the values that wait for the disk take `most` bytes, and at least two writes.
    pub fn is_backed_up(&self, most: usize) -> bool {
        self.file.staged.load(Relaxed) >= most.max(2 * self.file.write_bytes()) as u64
    }

    /// Takes a plain string, which is shorter than [`Self::too_long`].
    pub fn add_plain(&self, bytes: &Slice) -> Packed {
        self.add(bytes, bytes.len(), None)
    }

    /// Takes a string that is compressed, and leaves it so. `None` if it is on disk already.
    pub fn add_compressed(&self, string: PackedRef<'_>) -> Option<Packed> {
        let (dictionary, frame) = string.leaving_frame()?;
        let mut packed = self.add(&frame, string.len(), Some(dictionary));
        if string.is_edited() {
            packed.mark_edited();
        }
        Some(packed)
    }

    fn add(&self, bytes: &Slice, length: usize, dictionary: Option<Dictionary>) -> Packed {
        let (length, most) = (length as u32, self.file.block_bytes());
        let mut queue = lock(&self.queue);
        let (was_empty, staged) = (queue.is_empty(), self.file.staged.load(Relaxed) as usize);
        let mut stage = |bytes: Slice, dictionary| {
            if !queue.back().is_some_and(|block| block.takes(bytes.len())) {
                queue.push_back(Block::new(&self.file));
            }
            queue.back().expect("it was just seen").add(bytes, length, dictionary)
        };
        let packed = if bytes.len() <= most {
            Packed(Form::Extent(stage(bytes.clone(), dictionary)))
        } else {
            let piece =
                |start: usize| stage(bytes.part(start..bytes.len().min(start + most)), None);
            let body = Body::Pieces((0..bytes.len()).step_by(most).map(piece).collect());
            Packed::boxed(length, dictionary, body)
        };
        drop(queue);
        self.file.counts.admitted_bytes.fetch_add(bytes.len() as u64, Relaxed);
        if was_empty || (staged..=staged + bytes.len()).contains(&self.file.write_bytes()) {
            self.work.notify_one();
        }
        packed
    }

    /// For tests: waits until all that is staged is on disk, or the disk has failed.
    pub fn flush(&self) {
        let is_done = || self.file.staged.load(Relaxed) == 0 || self.is_failing.load(Relaxed);
        while !is_done() {
            let queue = lock(&self.queue);
            self.is_hurried.store(true, Relaxed);
            drop(queue);
            self.work.notify_one();
            threads::wait_for(Some(Duration::from_micros(100)), |pause| {
                std::thread::sleep(pause.unwrap_or_default());
                is_done()
            });
        }
    }

    /// Notices a disk that hangs. For tests, `delay` is added to each use of the disk.
    pub fn cron(&self, delay: Duration) {
        self.file.set_delay(delay);
        let since = self.busy_since.load(Relaxed);
        if since > 0
            && clock::monotonic() - since > LONGEST_STALL
            && !self.is_failing.swap(true, Relaxed)
        {
            log::warn!("The disk tier's disk does not answer, so no more values move there");
        }
    }

    pub fn figures(&self) -> TierFigures {
        let (file, counts) = (&self.file, &self.file.counts);
        TierFigures {
            size: file.size(),
            capacity: self.capacity.load(Relaxed),
            live: file.live.load(Relaxed),
            staged: file.staged.load(Relaxed),
            is_failing: self.is_failing.load(Relaxed),
            reads: counts.reads.load(Relaxed),
            read_bytes: counts.read_bytes.load(Relaxed),
            read_errors: counts.read_errors.load(Relaxed),
            writes: counts.writes.load(Relaxed),
            written_bytes: counts.written_bytes.load(Relaxed),
            write_errors: counts.write_errors.load(Relaxed),
            admitted_bytes: counts.admitted_bytes.load(Relaxed),
            compacted_bytes: counts.compacted_bytes.load(Relaxed),
        }
    }
}
