//! The tier's file: its division into pages, how much of each is live, and aligned reads and writes.

use crate::Unreadable;
use ostraca_runtime::device::Device;
use ostraca_runtime::{clock, threads};
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

const FEWEST_PAGES: u64 = 16;
/// Pages grow with the file, from this number of them, until they have the usual size.
const FEW_PAGES: u64 = 64;
const USUAL_PAGE_BYTES: u64 = 4 << 20;
/// The writer looks at every page to choose one, so they grow again from this number.
const MOST_PAGES: u64 = 16 * 1024;
/// A page's unused end, and the padding of one write, are each at most one part in so many of it.
const PARTS: usize = 16;
const MOST_BLOCK_BYTES: usize = 256 * 1024;
const WRITE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Counts {
    pub reads: AtomicU64,
    pub read_bytes: AtomicU64,
    pub read_errors: AtomicU64,
    pub writes: AtomicU64,
    pub written_bytes: AtomicU64,
    pub write_errors: AtomicU64,
    pub admitted_bytes: AtomicU64,
    pub compacted_bytes: AtomicU64,
}

pub(super) struct File {
    device: Box<dyn Device>,
    pub page_bytes: usize,
    /// By page: the bytes of its records that something still refers to.
    live_in_page: Box<[AtomicU64]>,
    /// The bytes of all such records, and of those among them that wait to be written.
    pub live: AtomicU64,
    pub staged: AtomicU64,
    pub counts: Counts,
    delay_microseconds: AtomicU64,
    /// The monotonic second of the last bad read in the log.
    last_logged: AtomicI64,
}

impl File {
    pub fn new(device: Box<dyn Device>, size: u64) -> io::Result<Self> {
        let least_page = (PARTS * device.alignment()) as u64;
        let page = (size / FEW_PAGES).clamp(least_page, USUAL_PAGE_BYTES).max(size / MOST_PAGES);
        let page = 1 << page.ilog2();
        if size / page < FEWEST_PAGES {
            let least = FEWEST_PAGES * least_page;
            return Err(io::Error::other(format!("it needs {least} bytes, and has {size}")));
        }
        Ok(Self {
            device,
            page_bytes: page as usize,
            live_in_page: (0..size / page).map(|_| AtomicU64::new(0)).collect(),
            live: AtomicU64::new(0),
            staged: AtomicU64::new(0),
            counts: Counts::default(),
            delay_microseconds: AtomicU64::new(0),
            last_logged: AtomicI64::new(-1),
        })
    }

    pub fn pages(&self) -> usize {
        self.live_in_page.len()
    }

    pub fn size(&self) -> u64 {
        self.start_of(self.pages())
    }

    pub fn start_of(&self, page: usize) -> u64 {
        page as u64 * self.page_bytes as u64
    }

    pub fn live_in(&self, page: usize) -> &AtomicU64 {
        &self.live_in_page[page]
    }

    /// The most live bytes in so many pages. One is the page that is being filled.
    pub fn capacity_of(&self, pages: usize) -> u64 {
        self.start_of(pages.saturating_sub(1)) / 5 * 4
    }

    /// Whether writing a page's live bytes again is sure to leave room in it.
    pub fn is_worth_compacting(&self, page: usize) -> bool {
        self.live_in(page).load(Relaxed) <= (self.page_bytes / PARTS * (PARTS - 3)) as u64
    }

    pub fn block_bytes(&self) -> usize {
        (self.page_bytes / PARTS).min(MOST_BLOCK_BYTES)
    }

    /// The usual size of a write.
    pub fn write_bytes(&self) -> usize {
        self.page_bytes.min(WRITE_BYTES)
    }

    pub fn padded(&self, length: usize) -> usize {
        length.next_multiple_of(self.device.alignment())
    }

    /// Zeroes, and where `length` of them start at an address that the device takes.
    pub fn buffer(&self, length: usize) -> (Vec<u8>, usize) {
        let buffer = vec![0; length + self.device.alignment()];
        let start = self.padded(buffer.as_ptr().addr()) - buffer.as_ptr().addr();
        (buffer, start)
    }

    pub fn set_delay(&self, delay: Duration) {
        self.delay_microseconds.store(delay.as_micros() as u64, Relaxed);
    }

    fn device(&self) -> &dyn Device {
        match self.delay_microseconds.load(Relaxed) {
            0 => {}
            delay => threads::sleep(Duration::from_micros(delay)),
        }
        &*self.device
    }

    /// A buffer with a range of a page, and where the range starts in it.
    pub fn read(&self, page: usize, range: Range<usize>) -> io::Result<(Vec<u8>, usize)> {
        let first = range.start - range.start % self.device.alignment();
        let length = self.padded(range.end) - first;
        let (mut buffer, start) = self.buffer(length);
        self.counts.reads.fetch_add(1, Relaxed);
        self.counts.read_bytes.fetch_add(length as u64, Relaxed);
        self.device()
            .read_at(&mut buffer[start..][..length], self.start_of(page) + first as u64)?;
        Ok((buffer, start + range.start - first))
    }

    /// The bytes, their address and `offset` must all be aligned.
    pub fn write(&self, page: usize, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.device().write_at(bytes, self.start_of(page) + offset as u64)?;
        self.counts.writes.fetch_add(1, Relaxed);
        self.counts.written_bytes.fetch_add(bytes.len() as u64, Relaxed);
        Ok(())
    }

    /// Gives a page's space back to the file system. One that cannot do that keeps it.
    pub fn discard(&self, page: usize) {
        _ = self.device.discard(self.start_of(page)..self.start_of(page + 1));
    }

    /// Counts a bad read. At most one a second is logged.
    pub fn bad_read(&self, cause: impl ToString) -> Unreadable {
        let (cause, second) = (cause.to_string(), clock::monotonic() / 1000);
        let count = self.counts.read_errors.fetch_add(1, Relaxed) + 1;
        if self.last_logged.swap(second, Relaxed) != second {
            log::error!("A read from the disk tier failed ({count} so far): {cause}");
        }
        Unreadable(cause)
    }
}
