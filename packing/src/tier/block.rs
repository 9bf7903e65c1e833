//! Up to 64 records that lie together, in memory or in one page, and the references to them.
//!
//! Invariant: a record lives for as long as an [`Extent`] names it, and its bytes are counted as
//! live, and as staged or in their page, for just that long. Its checksum stays in memory, so bytes
//! that were once right at that place of the disk do not pass either.

use super::file::File;
use crate::compression::Dictionary;
use crate::{Unreadable, lock};
use ostraca_buffers::Slice;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

const MISMATCH: &str = "its checksum does not match";

fn checksum(bytes: &[u8]) -> u32 {
    xxhash_rust::xxh3::xxh3_64(bytes) as u32
}

pub(super) struct Block {
    file: Arc<File>,
    state: Mutex<State>,
}

struct State {
    /// The live records, in order of index.
    records: Vec<Record>,
    /// A bit for the index of each of them, and of each whose bytes are gone.
    live: u64,
    lost: u64,
    /// The next record's index. It is 64 once the writer has had the block.
    next_index: u8,
    /// Counts its departures from a page, which may then be overwritten under a reader.
    moves: u16,
    place: Place,
}

enum Place {
    /// The bytes of each of the live records.
    Staged(Vec<Slice>),
    Page(usize),
}

struct Record {
    holders: u32,
    /// From the start of the page.
    offset: u32,
    length: u32,
    checksum: u32,
    dictionary: Option<Dictionary>,
}

impl Record {
    fn range(&self) -> Range<usize> {
        self.offset as usize..self.offset as usize + self.length as usize
    }
}

impl State {
    fn position(&self, index: u8) -> usize {
        (self.live & ((1 << index) - 1)).count_ones() as usize
    }

    fn indexes(&self) -> impl Iterator<Item = u8> + use<> {
        let live = self.live;
        (0..64).filter(move |index| live >> index & 1 == 1)
    }

    fn bytes(&self) -> usize {
        self.records.iter().map(|record| record.length as usize).sum()
    }

    /// The count that its records' bytes are part of.
    fn account<'f>(&self, file: &'f File) -> &'f AtomicU64 {
        match self.place {
            Place::Staged(_) => &file.staged,
            Place::Page(page) => file.live_in(page),
        }
    }

    fn move_to(&mut self, place: Place, file: &File) {
        let bytes = self.bytes() as u64;
        self.account(file).fetch_sub(bytes, Relaxed);
        self.place = place;
        self.account(file).fetch_add(bytes, Relaxed);
    }
}

/// Where the writer has put a record.
pub(super) struct Placed {
    index: u8,
    offset: u32,
    checksum: u32,
}

impl Block {
    pub fn new(file: &Arc<File>) -> Arc<Self> {
        let place = Place::Staged(Vec::new());
        let state = State { records: Vec::new(), live: 0, lost: 0, next_index: 0, moves: 0, place };
        Arc::new(Self { file: Arc::clone(file), state: Mutex::new(state) })
    }

    pub fn bytes(&self) -> usize {
        lock(&self.state).bytes()
    }

    pub fn takes(&self, length: usize) -> bool {
        let state = lock(&self.state);
        state.next_index < 64 && state.bytes() + length <= self.file.block_bytes()
    }

    /// The block must [take](Self::takes) the bytes. `length` is that of the plain string.
    pub fn add(
        self: &Arc<Self>,
        bytes: Slice,
        length: u32,
        dictionary: Option<Dictionary>,
    ) -> Extent {
        let state = &mut *lock(&self.state);
        let (index, stored) = (state.next_index, bytes.len() as u32);
        let Place::Staged(slices) = &mut state.place else { unreachable!("it takes records") };
        slices.push(bytes);
        state.records.push(Record {
            holders: 1,
            offset: 0,
            length: stored,
            checksum: 0,
            dictionary,
        });
        state.live |= 1 << index;
        state.next_index += 1;
        self.file.live.fetch_add(stored.into(), Relaxed);
        self.file.staged.fetch_add(stored.into(), Relaxed);
        Extent { block: Arc::clone(self), length, index, is_edited: false }
    }

    /// Has it take no more records.
    pub fn seal(&self) {
        lock(&self.state).next_index = 64;
    }

    /// Copies a sealed block's records to the front of `out`, which will lie at `offset` of a page.
    /// Returns their bytes too.
    pub fn copy_to(&self, out: &mut [u8], offset: usize) -> (Vec<Placed>, usize) {
        let records: Vec<_> = {
            let state = lock(&self.state);
            let Place::Staged(slices) = &state.place else { unreachable!("it is queued") };
            state.indexes().zip(slices.iter().cloned()).collect()
        };
        let (mut placed, mut end) = (Vec::with_capacity(records.len()), 0);
        for (index, bytes) in records {
            out[end..][..bytes.len()].copy_from_slice(&bytes);
            placed.push(Placed {
                index,
                offset: (offset + end) as u32,
                checksum: checksum(&bytes),
            });
            end += bytes.len();
        }
        (placed, end)
    }

    /// Follows a successful write of what [`Self::copy_to`] gave.
    pub fn written(&self, page: usize, placed: &[Placed]) {
        let state = &mut *lock(&self.state);
        let live = state.live;
        let placed = placed.iter().filter(|placed| live >> placed.index & 1 == 1);
        for (record, placed) in state.records.iter_mut().zip(placed) {
            record.offset = placed.offset;
            record.checksum = placed.checksum;
        }
        state.records.shrink_to_fit();
        state.move_to(Place::Page(page), &self.file);
    }

    /// Takes a written block's live records back into memory, so that its page can be used again.
    /// Only the writer may call this.
    pub fn restage(&self) -> io::Result<()> {
        // A record is given up only if it is wrong twice.
        if !self.try_restage(false)? {
            self.file.bad_read(MISMATCH);
            self.try_restage(true)?;
        }
        Ok(())
    }

    fn try_restage(&self, accepts_loss: bool) -> io::Result<bool> {
        let (page, span) = {
            let state = lock(&self.state);
            let Place::Page(page) = state.place else { unreachable!("a page lists it") };
            let start = state.records.first().map_or(0, |first| first.range().start);
            (page, start..state.records.last().map_or(0, |last| last.range().end))
        };
        let (buffer, start) = self.file.read(page, span.clone())?;
        let buffer = Slice::from(buffer);
        let state = &mut *lock(&self.state);
        let (mut slices, mut damaged) = (Vec::new(), 0);
        for (index, record) in state.indexes().zip(&state.records) {
            let at = start + record.range().start - span.start;
            let bytes = buffer.part(at..at + record.length as usize);
            damaged |= u64::from(checksum(&bytes) != record.checksum) << index;
            slices.push(bytes);
        }
        if damaged != 0 && !accepts_loss {
            return Ok(false);
        }
        state.lost |= damaged;
        state.moves = state.moves.wrapping_add(1);
        state.move_to(Place::Staged(slices), &self.file);
        self.file.counts.compacted_bytes.fetch_add(state.bytes() as u64, Relaxed);
        Ok(true)
    }
}

/// A counted reference to one record.
pub(crate) struct Extent {
    block: Arc<Block>,
    /// The length of the plain string, and whether that was changed in place.
    pub length: u32,
    pub is_edited: bool,
    index: u8,
}

impl Extent {
    /// About the memory of a record, with its share of its block.
    pub const BYTES: usize = size_of::<Record>() + 8;

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.block, &other.block) && self.index == other.index
    }

    pub fn condemn(&self) {
        lock(&self.block.state).lost |= 1 << self.index;
    }

    /// Appends the record's bytes. Returns its dictionary's number, if it has one.
    pub fn read(&self, out: &mut Vec<u8>) -> Result<Option<u16>, Unreadable> {
        let Block { file, state: shared } = &*self.block;
        loop {
            let state = lock(shared);
            if state.lost >> self.index & 1 == 1 {
                drop(state);
                return Err(file.bad_read("an earlier read of it failed"));
            }
            let position = state.position(self.index);
            let record = &state.records[position];
            let dictionary = record.dictionary.as_ref().map(Dictionary::number);
            let page = match &state.place {
                Place::Staged(slices) => {
                    out.extend_from_slice(&slices[position]);
                    return Ok(dictionary);
                }
                Place::Page(page) => *page,
            };
            let (range, expected, moves) = (record.range(), record.checksum, state.moves);
            drop(state);

            let outcome = file.read(page, range.clone());
            if lock(shared).moves != moves {
                continue;
            }
            let (buffer, start) = outcome.map_err(|error| file.bad_read(error))?;
            let bytes = &buffer[start..][..range.len()];
            if checksum(bytes) != expected {
                return Err(file.bad_read(MISMATCH));
            }
            out.extend_from_slice(bytes);
            return Ok(dictionary);
        }
    }
}

impl Clone for Extent {
    fn clone(&self) -> Self {
        let state = &mut *lock(&self.block.state);
        let position = state.position(self.index);
        state.records[position].holders = state.records[position].holders.strict_add(1);
        Self { block: Arc::clone(&self.block), ..*self }
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let (file, state) = (&self.block.file, &mut *lock(&self.block.state));
        let position = state.position(self.index);
        state.records[position].holders -= 1;
        if state.records[position].holders > 0 {
            return;
        }
        let bytes = state.records.remove(position).length.into();
        state.live &= !(1 << self.index);
        state.account(file).fetch_sub(bytes, Relaxed);
        file.live.fetch_sub(bytes, Relaxed);
        match &mut state.place {
            Place::Staged(slices) => drop(slices.remove(position)),
            Place::Page(_) if state.records.len() <= state.records.capacity() / 2 => {
                state.records = state.records.drain(..).collect();
            }
            Place::Page(_) => {}
        }
    }
}
