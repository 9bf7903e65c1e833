//! Frames rounds in memory, and appends many to each file at once.
//!
//! Invariant: a file holds a prefix of its frames. The bytes that a failed write leaves over are
//! kept, and the next write starts with them.

use super::SIGNATURE;
use super::frame::{HEADER_SIZE, Header, push_run};
use crate::{DiskFile, FileSet};
use crc_fast::crc32_iscsi;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A buffer that one huge write grew beyond this is given back.
const MAX_IDLE_BUFFER: usize = 1 << 20;

struct File {
    disk_file: Box<dyn DiskFile>,
    is_dirty: AtomicBool,
}

/// An AOF's files, for other threads to sync while it is being written.
#[derive(Clone)]
pub struct AofFiles(Arc<[File]>);

impl AofFiles {
    /// Makes what was flushed to one file before this call durable. A file has one caller at a
    /// time. After a failure the system may have dropped those bytes, so it cannot be tried again.
    pub fn sync(&self, shard: usize) -> io::Result<()> {
        let file = &self.0[shard];
        if file.is_dirty.swap(false, Ordering::AcqRel) { file.disk_file.sync() } else { Ok(()) }
    }

    /// The shards whose files have something to sync.
    pub fn dirty(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|&shard| self.0[shard].is_dirty.load(Ordering::Acquire))
    }
}

#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    /// Where the frame of the current round starts, if it has one here.
    open_frame: Option<usize>,
}

pub struct AofWriter {
    set: FileSet,
    files: AofFiles,
    buffers: Vec<Buffer>,
    /// The shards on which the current round has a frame.
    open: Vec<usize>,
    rounds: u64,
    size: u64,
}

impl AofWriter {
    /// The files hold their signature already.
    pub(crate) fn new(set: FileSet, files: Vec<Box<dyn DiskFile>>) -> Self {
        let buffers = files.iter().map(|_| Buffer::default()).collect();
        let files = files.into_iter().map(|disk_file| File { disk_file, is_dirty: false.into() });
        Self {
            set,
            files: AofFiles(files.collect()),
            buffers,
            open: Vec::new(),
            rounds: 0,
            size: (set.files * SIGNATURE.len()) as u64,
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

    /// The bytes that wait for a flush.
    pub fn buffered(&self) -> usize {
        self.buffers.iter().map(|buffer| buffer.bytes.len()).sum()
    }

    /// Adds whole commands to the current round. A load replays them by position, then by shard,
    /// and then in the order in which they were added.
    #[inline]
    pub fn push(&mut self, shard: usize, position: u64, database: usize, commands: &[u8]) {
        let buffer = &mut self.buffers[shard];
        if buffer.open_frame.is_none() {
            buffer.open_frame = Some(buffer.bytes.len());
            buffer.bytes.extend([0; HEADER_SIZE]);
            self.open.push(shard);
        }
        push_run(&mut buffer.bytes, position, database, commands);
    }

    /// Returns whether the round had any commands.
    pub fn end_round(&mut self) -> bool {
        let frames = self.open.len() as u64;
        self.rounds += u64::from(frames > 0);
        for shard in self.open.drain(..) {
            let buffer = &mut self.buffers[shard];
            let start = buffer.open_frame.take().expect("the frame is open");
            let (header, body) = buffer.bytes[start..].split_at_mut(HEADER_SIZE);
            let length = body.len() as u64;
            let checksum = crc32_iscsi(body);
            header.copy_from_slice(
                &Header { round: self.rounds, frames, length, checksum }.to_bytes(),
            );
        }
        frames > 0
    }

    /// Hands every ended round to the system. Call it between rounds.
    pub fn flush(&mut self) -> io::Result<()> {
        for (buffer, file) in self.buffers.iter_mut().zip(self.files.0.iter()) {
            while !buffer.bytes.is_empty() {
                match file.disk_file.append(&buffer.bytes) {
                    Ok(0) => return Err(ErrorKind::WriteZero.into()),
                    Ok(count) => {
                        file.is_dirty.store(true, Ordering::Release);
                        buffer.bytes.drain(..count);
                        self.size += count as u64;
                    }
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
            buffer.bytes.shrink_to(MAX_IDLE_BUFFER);
        }
        Ok(())
    }
}
