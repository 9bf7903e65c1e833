//! Joins the shards' RDBs into one, through a small buffer.
//!
//! Each shard's file selects a database before its first key, so the records of one file can
//! follow those of another unchanged.

use crate::error::{InFile, ensure};
use crate::fingerprint::Fingerprint;
use crate::{Disk, Error, Fault, FileSet, Input};
use crc_fast::{CrcAlgorithm, Digest};
use std::io::Write;
use std::sync::Arc;

/// `REDIS` and four digits.
const HEADER_SIZE: usize = 9;
const END_OPCODE: u8 = 0xff;
/// That opcode and the checksum.
const TRAILER_SIZE: u64 = 9;

/// The slow part of a save, which needs no access to the store.
pub struct Merge {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) set: FileSet,
    pub(crate) sources: Vec<String>,
    pub(crate) target: String,
}

/// A snapshot whose files, and the RDB merged from them, are synced.
pub struct Merged {
    pub(crate) set: FileSet,
    pub(crate) fingerprint: Fingerprint,
}

impl Merged {
    /// The bytes of the RDB.
    pub fn size(&self) -> u64 {
        self.fingerprint.size
    }
}

impl Merge {
    /// `version` is the oldest RDB version that holds every record.
    pub fn run(self, version: u16) -> Result<Merged, Error> {
        let Self { disk, set, sources, target } = self;
        let file = disk.create(&target).in_file(&target)?;
        let mut digest = Digest::new(CrcAlgorithm::Crc64Redis);
        let mut write = |bytes: &[u8]| {
            digest.update(bytes);
            (&*file).write_all(bytes).in_file(&target)
        };
        write(format!("REDIS{version:04}").as_bytes())?;
        for name in &sources {
            copy_records(&mut Input::open(&*disk, name)?, &mut write)?;
        }
        write(&[END_OPCODE])?;
        (&*file).write_all(&digest.finalize().to_le_bytes()).in_file(&target)?;
        file.sync().in_file(&target)?;
        let fingerprint = Fingerprint::of_rdb(&*disk, &target)?;
        let fingerprint = fingerprint.ok_or(Error::Refused(format!("{target} has vanished")))?;
        Ok(Merged { set, fingerprint })
    }
}

/// Verifies the source's checksum, or the new one would vouch for damaged bytes.
fn copy_records(
    input: &mut Input<'_>,
    write: &mut impl FnMut(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let name = input.name().to_owned();
    let at = |offset| {
        let file = &name;
        move |fault| Error::At { file: file.clone(), offset, fault }
    };
    let end = input.size().saturating_sub(TRAILER_SIZE);
    input.array::<HEADER_SIZE>().map_err(at(0))?;
    while input.offset() < end {
        let offset = input.offset();
        let arrived = input.peek(1).map_err(at(offset))?;
        let count = (end - offset).min(arrived.len() as u64) as usize;
        if count == 0 {
            return Err(at(offset)(Fault::Truncated));
        }
        write(&arrived[..count])?;
        input.consume(count);
    }
    input.byte().map_err(at(end))?;
    let actual = input.checksum();
    let stated = input.array().map_err(at(end))?;
    ensure(actual == u64::from_le_bytes(stated), "the file's checksum is wrong").map_err(at(end))
}
