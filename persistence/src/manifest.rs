//! The one file that says which others hold the data.
//!
//! ```text
//! ostraca-manifest 1
//! snapshot 7 4          generation, files
//! log 7 4 1520          generation, files, and its rounds once it is closed
//! log 8 4
//! imported "dump.rdb"   still to be renamed
//! checksum 1c291ca3
//! ```

use crate::Fault;
use crate::error::ensure;
use crc_fast::crc32_iscsi;
use ostraca_text::{quote, split_words};
use std::fmt::Write;

pub const MANIFEST: &str = "ostraca.manifest";
const VERSION: u64 = 1;
/// The most that a frame's header can count.
const MAX_FILES: u64 = 0xfff;

/// One file for each shard of the server that wrote them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileSet {
    pub generation: u64,
    pub files: usize,
}

impl FileSet {
    pub fn snapshot_names(self) -> impl Iterator<Item = String> {
        self.names("rdb")
    }

    pub fn log_names(self) -> impl Iterator<Item = String> {
        self.names("aof")
    }

    fn names(self, extension: &str) -> impl Iterator<Item = String> {
        (0..self.files).map(move |shard| format!("ostraca-{}-{shard}.{extension}", self.generation))
    }
}

/// The generation of a file, if it has the name of one of a set.
pub fn generation_of(name: &str) -> Option<u64> {
    let stem = name.strip_suffix(".rdb").or(name.strip_suffix(".aof"))?;
    let (generation, shard) = stem.strip_prefix("ostraca-")?.split_once('-')?;
    shard.parse::<u16>().ok().and(generation.parse::<u32>().ok()).map(u64::from)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Log {
    pub set: FileSet,
    /// Known once the log is closed. From then on its files are durable and whole.
    pub rounds: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    pub snapshot: Option<FileSet>,
    pub logs: Vec<Log>,
    pub imported: Vec<String>,
}

impl Manifest {
    pub fn names(&self) -> impl Iterator<Item = String> {
        let snapshot = self.snapshot.into_iter().flat_map(FileSet::snapshot_names);
        snapshot.chain(self.logs.iter().flat_map(|log| log.set.log_names()))
    }

    pub fn to_text(&self) -> String {
        let mut text = format!("ostraca-manifest {VERSION}\n");
        if let Some(FileSet { generation, files }) = self.snapshot {
            _ = writeln!(text, "snapshot {generation} {files}");
        }
        for Log { set: FileSet { generation, files }, rounds } in &self.logs {
            let rounds = rounds.map_or(String::new(), |rounds| format!(" {rounds}"));
            _ = writeln!(text, "log {generation} {files}{rounds}");
        }
        for name in &self.imported {
            _ = writeln!(text, "imported {}", quote(name.as_bytes()));
        }
        let checksum = crc32_iscsi(text.as_bytes());
        text + &format!("checksum {checksum:08x}\n")
    }

    pub fn parse(text: &[u8]) -> Result<Self, Fault> {
        const DAMAGED: Fault = Fault::Corrupt("a line of the manifest is damaged");
        let text = String::from_utf8_lossy(text);
        let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let mut manifest = Self::default();
        for line in &lines {
            let words = split_words(line.as_bytes()).or(Err(DAMAGED))?;
            let number = |index: usize| ostraca_text::parse_u64(words.get(index)?);
            let set = || {
                let files = number(2).filter(|files| (1..=MAX_FILES).contains(files))? as usize;
                Some(FileSet { generation: number(1).filter(|&n| n <= u32::MAX.into())?, files })
            };
            match (words.first().ok_or(DAMAGED)?.as_slice(), words.get(1)) {
                (b"ostraca-manifest", _) if number(1) > Some(VERSION) => {
                    return Err(Fault::Unsupported("a later version of ostraca wrote it".into()));
                }
                (b"ostraca-manifest" | b"checksum", _) => {}
                (b"snapshot", _) => manifest.snapshot = Some(set().ok_or(DAMAGED)?),
                (b"log", _) => {
                    manifest.logs.push(Log { set: set().ok_or(DAMAGED)?, rounds: number(3) })
                }
                (b"imported", Some(name)) => {
                    manifest.imported.push(String::from_utf8_lossy(name).into())
                }
                _ => return Err(DAMAGED),
            }
        }
        ensure(manifest.to_text().lines().eq(lines), "the manifest's checksum is wrong")?;
        Ok(manifest)
    }
}
