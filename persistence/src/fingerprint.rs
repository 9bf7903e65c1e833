//! Recognizes a file by its contents. File times are never used: copies and restores change them.

use crate::error::{InFile, if_present};
use crate::{Disk, Error};
use crc_fast::{CrcAlgorithm, Digest};
use std::io::{self, Read};

/// How much of each end of a large file is read.
const END_SIZE: u64 = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub size: u64,
    pub checksum: u64,
}

impl Fingerprint {
    /// An RDB ends with a checksum of all of it, so its ends stand for the whole. One that was
    /// written with `rdbchecksum no` is read through.
    pub fn of_rdb(disk: &dyn Disk, name: &str) -> Result<Option<Self>, Error> {
        let read = || {
            let (_, size) = disk.open(name, 0)?;
            let mut trailer = Vec::new();
            disk.open(name, size.saturating_sub(8))?.0.take(8).read_to_end(&mut trailer)?;
            let mut digest = new_digest();
            let end_size = if trailer == [0; 8] { size } else { END_SIZE };
            let size = add_ends(&mut digest, disk, name, end_size)?;
            Ok(Self { size, checksum: digest.finalize() })
        };
        if name.is_empty() { Ok(None) } else { if_present(read().in_file(name)) }
    }

    /// Append-only files change by growing, by being cut, or by being replaced under new names.
    pub fn of_aof(disk: &dyn Disk, names: &[String]) -> Result<Self, Error> {
        let mut digest = new_digest();
        let mut size = 0;
        for name in names {
            // The folder is left out, so that renaming it with `appenddirname` changes nothing.
            digest.update(name.rsplit('/').next().unwrap_or_default().as_bytes());
            size += add_ends(&mut digest, disk, name, END_SIZE).in_file(name)?;
        }
        Ok(Self { size, checksum: digest.finalize() })
    }
}

/// Not Redis's own CRC-64, which is zero for every RDB taken together with its trailer.
fn new_digest() -> Digest {
    Digest::new(CrcAlgorithm::Crc64Nvme)
}

/// Returns the file's size.
fn add_ends(digest: &mut Digest, disk: &dyn Disk, name: &str, end_size: u64) -> io::Result<u64> {
    let (head, size) = disk.open(name, 0)?;
    io::copy(&mut head.take(end_size.min(size)), digest)?;
    if size > end_size {
        let start = end_size.max(size - end_size);
        io::copy(&mut disk.open(name, start)?.0.take(size - start), digest)?;
    }
    Ok(size)
}
