//! The disk tier's file, as a trait, so that tests can slow, fill or damage it.

use crate::simulator::simulator;
use rustix::fs::{FallocateFlags, OFlags};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

const FILE_NAME: &str = "ostraca.tier";

/// Bytes that are read and written at any place, by any number of threads, past the page cache.
pub trait Device: Send + Sync {
    /// Every offset, length and buffer address must be a multiple of this.
    fn alignment(&self) -> usize;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Erases a range, and gives its space back.
    fn discard(&self, range: Range<u64>) -> io::Result<()>;
}

/// A new, empty file in `dir` that only this user can open, or the simulator's device. Also returns
/// the free bytes there.
pub fn create(dir: &Path) -> io::Result<(Box<dyn Device>, u64)> {
    if let Some(simulator) = simulator() {
        return Ok((simulator.device(), u64::MAX));
    }
    let path = dir.join(FILE_NAME);
    // A file that a crash left is replaced, not reused: somebody else may have it open.
    if let Ok(old) = File::open(&path)
        && let Err(TryLockError::WouldBlock) = old.try_lock()
    {
        return Err(io::Error::other("another ostraca is using it"));
    }
    remove(dir);
    let mut options = File::options();
    options.read(true).write(true).create_new(true).mode(0o600);
    let file =
        options.custom_flags(OFlags::DIRECT.bits() as i32).open(&path).map_err(
            |error| match error.kind() {
                ErrorKind::InvalidInput => {
                    remove(dir);
                    io::Error::other("its file system has no direct I/O")
                }
                _ => error,
            },
        )?;
    file.try_lock()?;
    let space = rustix::fs::fstatvfs(&file)?;
    Ok((Box::new(file), space.f_bavail * space.f_frsize))
}

/// Removes the file that [`create`] made in `dir`.
pub fn remove(dir: &Path) {
    if simulator().is_none() {
        _ = fs::remove_file(dir.join(FILE_NAME));
    }
}

impl Device for File {
    fn alignment(&self) -> usize {
        4096
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn discard(&self, range: Range<u64>) -> io::Result<()> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(rustix::fs::fallocate(self, flags, range.start, range.end - range.start)?)
    }
}
