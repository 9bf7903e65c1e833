//! Queues frames in memory, and appends each group of them to one file.
//!
//! Invariant: a file holds a prefix of its frames. The bytes that a failed write leaves over are
//! kept, and the next write starts with them, in the same file.
//!
//! The writer stays with a file until a sync of it begins. So a sync has one file to do, and the
//! writes that arrive meanwhile do not wait for that file's pages.

use super::frame::Timestamp;
use super::{Frame, SIGNATURE};
use crate::{DiskFile, FileSet};
use ostraca_buffers::Queue;
use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A buffer that one huge write grew beyond this is given back.
const MAX_IDLE_BUFFER: usize = 1 << 20;
/// The limits of one system call.
const MAX_SEGMENTS: usize = 128;
const MAX_WRITE: usize = 1 << 30;

struct File {
    disk_file: Box<dyn DiskFile>,
    is_dirty: AtomicBool,
}

/// An AOF's files, for other threads to sync while it is being written.
#[derive(Clone)]
pub struct AofFiles(Arc<[File]>);

impl AofFiles {
    /// Makes what was written before this call durable. It has one caller at a time. After a
    /// failure the system may have dropped those bytes, so it cannot be tried again.
    pub fn sync(&self) -> io::Result<()> {
        // All are claimed first, so that a file which becomes dirty meanwhile is left for next time.
        let claim = |file: &&File| file.is_dirty.swap(false, Ordering::AcqRel);
        let dirty: Vec<_> = self.0.iter().filter(claim).collect();
        dirty.into_iter().try_for_each(|file| file.disk_file.sync())
    }
}

/// The frames that were queued when it was taken. It is written without the [`AofWriter`].
pub struct Group {
    queue: Queue,
    files: AofFiles,
    file: usize,
    written: usize,
}

impl Group {
    pub fn write(&mut self) -> io::Result<()> {
        let file = &self.files.0[self.file];
        while !self.queue.is_empty() {
            let mut segments = [IoSlice::new(&[]); MAX_SEGMENTS];
            match file.disk_file.append_vectored(self.queue.front(&mut segments, MAX_WRITE)) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => {
                    file.is_dirty.store(true, Ordering::Release);
                    self.queue.advance(count);
                    self.written += count;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.queue.shrink_to(MAX_IDLE_BUFFER);
        Ok(())
    }
}

pub struct AofWriter {
    set: FileSet,
    files: AofFiles,
    queue: Queue,
    /// An empty queue, which takes the other's place while a group is being written.
    spare: Queue,
    /// The file of the last group, and whether it took all of that.
    file: usize,
    may_leave_file: bool,
    rounds: u64,
    size: u64,
    buffered: usize,
    /// The second of the last timestamp.
    second: Option<i64>,
    /// It does not go on from the AOF before it.
    pub needs_base: bool,
}

impl AofWriter {
    /// The files hold their signature already.
    pub(crate) fn new(set: FileSet, files: Vec<Box<dyn DiskFile>>) -> Self {
        let files = files.into_iter().map(|disk_file| File { disk_file, is_dirty: false.into() });
        Self {
            set,
            files: AofFiles(files.collect()),
            queue: Queue::default(),
            spare: Queue::default(),
            file: 0,
            may_leave_file: false,
            rounds: 0,
            size: (set.files * SIGNATURE.len()) as u64,
            buffered: 0,
            second: None,
            needs_base: false,
        }
    }

    pub fn set(&self) -> FileSet {
        self.set
    }

    pub fn files(&self) -> &AofFiles {
        &self.files
    }

    pub fn rounds(&self) -> u64 {
        self.rounds
    }

    /// The bytes that the files have taken.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The bytes that wait to be written, large values included.
    pub fn buffered(&self) -> usize {
        self.buffered
    }

    /// Queues the next round, which commits in this Unix second.
    pub fn push_at(&mut self, mut frame: Frame, second: i64) {
        if self.second.replace(second) != Some(second) {
            frame.stamp(Timestamp { second, needs_base: self.needs_base && self.rounds == 0 });
        }
        self.push(frame);
    }

    /// Queues the next round, without a timestamp.
    pub fn push(&mut self, frame: Frame) {
        self.rounds += 1;
        let mut bytes = frame.numbered(self.rounds);
        self.buffered += bytes.len();
        self.queue.take(&mut bytes);
    }

    /// Takes all queued frames, if there are any. The caller must give the group to
    /// [`Self::end_group`] before anyone takes another.
    pub fn take_group(&mut self) -> Option<Group> {
        if self.queue.is_empty() {
            return None;
        }
        if self.may_leave_file && !self.files.0[self.file].is_dirty.load(Ordering::Acquire) {
            self.file = (self.file + 1) % self.set.files;
        }
        let queue = std::mem::replace(&mut self.queue, std::mem::take(&mut self.spare));
        Some(Group { queue, files: self.files.clone(), file: self.file, written: 0 })
    }

    /// Counts what the file took. The rest goes back to the front of the queue.
    pub fn end_group(&mut self, Group { mut queue, written, .. }: Group) {
        self.size += written as u64;
        self.buffered -= written;
        self.may_leave_file = queue.is_empty();
        if !queue.is_empty() {
            queue.take(self.queue.tail());
            std::mem::swap(&mut queue, &mut self.queue);
        }
        self.spare = queue;
    }
}
