//! The file that says which others hold a store's data. `docs/persistence.md` explains each line.
//!
//! ```text
//! ostraca-manifest 2
//! dbfilename "dump.rdb"
//! snapshot 7 4          generation, files
//! aof 7 4 1520          generation, files, and its rounds once it is closed
//! aof 8 4
//! checksum 1c291ca3
//! ```

use crate::Fault;
use crate::error::ensure;
use crate::fingerprint::Fingerprint;
use crc_fast::crc32_iscsi;
use ostraca_text::{parse_u64, quote, split_words};
use std::fmt::Write;

const VERSION: u64 = 2;
/// The most that a frame's header can count.
const MAX_FILES: u64 = 0xfff;

/// One file for each shard of the server that wrote them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileSet {
    pub generation: u64,
    pub files: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aof {
    pub set: FileSet,
    /// Known once the AOF is closed. From then on its files are durable and whole.
    pub rounds: Option<u64>,
    /// False for the files of format version 1.
    pub has_signature: bool,
}

/// A position in a replication stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResumePoint {
    pub replid: String,
    pub offset: u64,
    /// The database that the stream has selected there.
    pub database: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    /// The `dbfilename` of the instance that wrote an AOF, or claimed a version 1 folder.
    pub owner: Option<String>,
    /// A snapshot, or the base of the AOFs.
    pub snapshot: Option<FileSet>,
    pub aofs: Vec<Aof>,
    /// Version 1 only: Redis's files that the snapshot was made from.
    pub imported: Vec<String>,
    /// The AOF was switched off, so it lacks later writes.
    pub is_off: bool,
    pub marks: Marks,
    /// Where the data stood at a clean shutdown, and the fingerprint of the store's files then.
    pub resume: Option<(ResumePoint, Fingerprint)>,
}

/// What a manifest knows of files outside its store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// The `dbfilename` that was merged from the snapshot.
    pub rdb: Option<Fingerprint>,
    /// The `dbfilename` before it, which stays in place if the save does not finish.
    pub replaces: Option<Fingerprint>,
    /// The AOF that holds exactly the snapshot's data.
    pub equals_aof: Option<Fingerprint>,
    /// The AOF that lay unused when the snapshot was taken.
    pub after_aof: Option<Fingerprint>,
    /// Redis's append-only files, as this AOF's server last saw them.
    pub redis_aof: Option<Fingerprint>,
    /// The `dbfilename` that is older than this AOF, which is off.
    pub older_rdb: Option<Fingerprint>,
}

impl Marks {
    fn by_keyword(&mut self) -> [(&'static str, &mut Option<Fingerprint>); 6] {
        [
            ("rdb", &mut self.rdb),
            ("replaces", &mut self.replaces),
            ("equals-aof", &mut self.equals_aof),
            ("after-aof", &mut self.after_aof),
            ("redis-aof", &mut self.redis_aof),
            ("older-rdb", &mut self.older_rdb),
        ]
    }
}

impl Manifest {
    pub fn has_data(&self) -> bool {
        self.snapshot.is_some() || !self.aofs.is_empty()
    }

    pub fn last_generation(&self) -> u64 {
        let sets = self.snapshot.into_iter().chain(self.aofs.iter().map(|aof| aof.set));
        sets.map(|set| set.generation).max().unwrap_or(0)
    }

    pub fn to_text(&self) -> String {
        self.to_text_of(VERSION)
    }

    fn to_text_of(&self, version: u64) -> String {
        let mut text = format!("ostraca-manifest {version}\n");
        if let Some(owner) = &self.owner {
            _ = writeln!(text, "dbfilename {}", quote(owner.as_bytes()));
        }
        if let Some(FileSet { generation, files }) = self.snapshot {
            _ = writeln!(text, "snapshot {generation} {files}");
        }
        for Aof { set: FileSet { generation, files }, rounds, has_signature } in &self.aofs {
            let keyword = if *has_signature { "aof" } else { "log" };
            let rounds = rounds.map_or(String::new(), |rounds| format!(" {rounds}"));
            _ = writeln!(text, "{keyword} {generation} {files}{rounds}");
        }
        for name in &self.imported {
            _ = writeln!(text, "imported {}", quote(name.as_bytes()));
        }
        if self.is_off {
            text += "off\n";
        }
        let mut marks = self.marks;
        for (keyword, mark) in marks.by_keyword() {
            if let Some(Fingerprint { size, checksum }) = mark {
                _ = writeln!(text, "{keyword} {size} {checksum:016x}");
            }
        }
        if let Some((ResumePoint { replid, offset, database }, files)) = &self.resume {
            let Fingerprint { size, checksum } = files;
            _ = writeln!(text, "replication {size} {checksum:016x} {replid} {offset} {database}");
        }
        let checksum = crc32_iscsi(text.as_bytes());
        text + &format!("checksum {checksum:08x}\n")
    }

    pub fn parse(text: &[u8]) -> Result<Self, Fault> {
        const DAMAGED: Fault = Fault::Corrupt("a line of the manifest is damaged");
        let text = String::from_utf8_lossy(text);
        let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let mut manifest = Self::default();
        let mut version = VERSION;
        for line in &lines {
            let words = split_words(line.as_bytes()).or(Err(DAMAGED))?;
            let word = |index: usize| str::from_utf8(words.get(index)?).ok();
            let number = |index: usize| parse_u64(words.get(index)?);
            let set = || {
                let files = number(2).filter(|files| (1..=MAX_FILES).contains(files))? as usize;
                Some(FileSet { generation: number(1).filter(|&n| n <= u32::MAX.into())?, files })
            };
            let fingerprint = || {
                let checksum = u64::from_str_radix(word(2)?, 16).ok()?;
                Some(Fingerprint { size: number(1)?, checksum })
            };
            let point = || {
                let database = number(5)?.try_into().ok()?;
                Some(ResumePoint { replid: word(3)?.into(), offset: number(4)?, database })
            };
            match word(0).ok_or(DAMAGED)? {
                "ostraca-manifest" if number(1) > Some(VERSION) => {
                    return Err(Fault::Unsupported("a later version of ostraca wrote it".into()));
                }
                "ostraca-manifest" => version = number(1).ok_or(DAMAGED)?,
                "checksum" => {}
                "dbfilename" => manifest.owner = Some(word(1).ok_or(DAMAGED)?.into()),
                "snapshot" => manifest.snapshot = Some(set().ok_or(DAMAGED)?),
                keyword @ ("aof" | "log") => manifest.aofs.push(Aof {
                    set: set().ok_or(DAMAGED)?,
                    rounds: number(3),
                    has_signature: keyword == "aof",
                }),
                "imported" => manifest.imported.push(word(1).ok_or(DAMAGED)?.into()),
                "off" => manifest.is_off = true,
                "replication" => manifest.resume = Some(point().zip(fingerprint()).ok_or(DAMAGED)?),
                keyword => {
                    let mut marks = manifest.marks.by_keyword().into_iter();
                    let (_, mark) = marks.find(|(name, _)| *name == keyword).ok_or(DAMAGED)?;
                    *mark = Some(fingerprint().ok_or(DAMAGED)?);
                }
            }
        }
        let is_intact = manifest.to_text_of(version).lines().eq(lines);
        ensure(is_intact, "the manifest's checksum is wrong")?;
        Ok(manifest)
    }
}
