//! A data folder in memory, written as one string of bytes: `~name~contents~name~contents`.

use crc_fast::crc32_iscsi;
use ostraca_persistence::{Disk, DiskFile, Lock};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::sync::{Arc, Mutex, MutexGuard};

const SEPARATOR: u8 = b'~';

#[derive(Clone, Default)]
pub struct MemoryDisk {
    files: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
    /// The most bytes that one read gives.
    piece: usize,
}

pub fn pack<'a>(files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    let parts = files.into_iter().flat_map(|(name, bytes)| [name.as_bytes(), bytes]);
    parts.flat_map(|part| [&[SEPARATOR], part].concat()).collect()
}

impl MemoryDisk {
    /// Checksums are put right, since no mutation would, unless the bytes start with `!`.
    pub fn unpack(packed: &[u8], piece: usize) -> Self {
        let disk = Self { piece, ..Self::default() };
        let mut parts = packed.split(|byte| *byte == SEPARATOR).skip(1);
        while let (Some(name), Some(bytes)) = (parts.next(), parts.next()) {
            let (name, mut bytes) = (String::from_utf8_lossy(name).into_owned(), bytes.to_vec());
            if !packed.starts_with(b"!") {
                if name.ends_with("ostraca.manifest") {
                    mend_manifest(&mut bytes);
                } else if name.contains("ostraca-") {
                    mend_frames(&mut bytes);
                }
            }
            disk.files().insert(name, bytes);
        }
        disk
    }

    pub fn files(&self) -> MutexGuard<'_, BTreeMap<String, Vec<u8>>> {
        self.files.lock().unwrap()
    }
}

/// A list of AOFs that no server writes, with one twice or an open one before the last, is left to
/// fail its checksum.
fn mend_manifest(text: &mut Vec<u8>) {
    let lines = String::from_utf8_lossy(text);
    let lines = lines.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let logs: Vec<_> =
        lines.filter(|words| matches!(words.first(), Some(&("log" | "aof")))).collect();
    let is_ordered = logs.is_sorted_by(|one, next| one.len() == 4 && one.get(1) < next.get(1));
    if is_ordered && let Some(end) = text.windows(9).position(|window| window == b"checksum ") {
        text.truncate(end);
        text.extend(format!("checksum {:08x}\n", crc32_iscsi(text)).bytes());
    }
}

/// A frame is taken to last until the next line that starts like a header.
fn mend_frames(aof: &mut [u8]) {
    const HEADER_SIZE: usize = 48;
    let mut end = aof.len();
    for start in (0..aof.len()).rev() {
        if aof[start..].starts_with(b"#0000") && start + HEADER_SIZE <= end {
            let (header, body) = aof[start..end].split_at_mut(HEADER_SIZE);
            let sums = format!("{:010x} {:08x} ", body.len(), crc32_iscsi(body));
            header[18..38].copy_from_slice(sums.as_bytes());
            let own_sum = format!("{:08x}\r\n", crc32_iscsi(&header[..38]));
            header[38..].copy_from_slice(own_sum.as_bytes());
            end = start;
        }
    }
}

struct Trickle(io::Cursor<Vec<u8>>, usize);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(self.1);
        self.0.read(&mut buffer[..length])
    }
}

impl Disk for MemoryDisk {
    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let entry = |path: &String| Some(path.strip_prefix(&prefix)?.split('/').next()?.to_owned());
        Ok(self.files().keys().filter_map(entry).collect())
    }

    fn open(&self, name: &str, offset: u64) -> io::Result<(Box<dyn Read + Send>, u64)> {
        let mut bytes = io::Cursor::new(self.files().get(name).ok_or(ErrorKind::NotFound)?.clone());
        bytes.set_position(offset);
        let size = bytes.get_ref().len() as u64;
        Ok((Box::new(Trickle(bytes, self.piece)), size))
    }

    fn create_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn link(&self, _: &str, _: &str) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn lock(&self, _: &str) -> io::Result<Lock> {
        Ok(Box::new(()))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.files().insert(name.into(), Vec::new());
        Ok(Box::new(File(self.clone(), name.into())))
    }

    fn cut(&self, name: &str, length: u64) -> io::Result<()> {
        self.files().get_mut(name).ok_or(ErrorKind::NotFound)?.truncate(length as usize);
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let bytes = self.files().remove(from).ok_or(ErrorKind::NotFound)?;
        self.files().insert(to.into(), bytes);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.files().remove(name).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn sync(&self, _: &str) -> io::Result<()> {
        Ok(())
    }
}

struct File(MemoryDisk, String);

impl DiskFile for File {
    fn append(&self, bytes: &[u8]) -> io::Result<usize> {
        self.0.files().get_mut(&self.1).ok_or(ErrorKind::NotFound)?.extend(bytes);
        Ok(bytes.len())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
