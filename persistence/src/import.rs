//! Finds the files that Redis or Valkey left in a folder.

use crate::error::InFile;
use crate::{Disk, Error, Fault, Input};
use ostraca_text::split_words;
use std::io::Read;

/// The settings `dbfilename`, `appenddirname` and `appendfilename`.
#[derive(Clone, Debug)]
pub struct RedisNames {
    pub snapshot: String,
    pub log_folder: String,
    pub log: String,
}

impl RedisNames {
    pub(crate) fn present(&self, disk: &dyn Disk) -> Result<Vec<String>, Error> {
        let mut names = disk.list().in_file(".")?;
        names.retain(|name| [&self.snapshot, &self.log_folder, &self.log].contains(&name));
        Ok(names)
    }
}

pub struct Import {
    /// An RDB, which commands may follow.
    pub snapshot: Option<Input<'static>>,
    /// Whether the snapshot is the start of a log.
    pub is_log: bool,
    /// Commands, in order.
    pub logs: Vec<Input<'static>>,
    /// Every name of Redis's in the folder, loaded or not.
    pub originals: Vec<String>,
}

impl Import {
    /// As in Redis, `appendonly` decides between a snapshot and a log. Where Redis would start
    /// empty because only the other is there, that one is loaded.
    pub(crate) fn choose(
        disk: &dyn Disk,
        names: &RedisNames,
        originals: Vec<String>,
        prefers_log: bool,
    ) -> Result<Option<Self>, Error> {
        let has_snapshot = originals.contains(&names.snapshot);
        let mut files = Vec::new();
        if prefers_log || !has_snapshot {
            if originals.contains(&names.log_folder) {
                files = listed_files(disk, names, originals.contains(&names.log))?;
            }
            if files.is_empty() && originals.contains(&names.log) {
                files.push(Input::open(disk, &names.log)?);
            }
        }
        let is_log = !files.is_empty();
        let snapshot = match files.first_mut().map(Input::is_at_rdb) {
            Some(true) => Some(files.remove(0)),
            None if has_snapshot => Some(Input::open(disk, &names.snapshot)?),
            _ => None,
        };
        Ok((!originals.is_empty()).then_some(Self { snapshot, is_log, logs: files, originals }))
    }
}

/// The base and then the increments that Redis's own manifest lists.
fn listed_files(
    disk: &dyn Disk,
    names: &RedisNames,
    has_old_log: bool,
) -> Result<Vec<Input<'static>>, Error> {
    let manifest = format!("{}/{}.manifest", names.log_folder, names.log);
    let mut text = Vec::new();
    match disk.open(&manifest) {
        // Redis makes the folder before it moves an old log in.
        Err(_) if has_old_log => return Ok(Vec::new()),
        opened => {
            opened.and_then(|(mut file, _)| file.read_to_end(&mut text)).in_file(&manifest)?
        }
    };
    let (mut files, mut offset) = (Vec::new(), 0);
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        let start = offset;
        offset += line.len() as u64;
        if matches!(line.trim_ascii(), [] | [b'#', ..]) {
            continue;
        }
        let words = split_words(line).unwrap_or_default();
        let field = |name: &[u8]| {
            let pair = words.chunks_exact(2).find(|pair| pair[0].eq_ignore_ascii_case(name))?;
            str::from_utf8(&pair[1]).ok()
        };
        let (name, kind) = (field(b"file").filter(|name| !name.contains('/')), field(b"type"));
        let (Some(name), Some(kind @ ("b" | "i" | "h"))) = (name, kind) else {
            let fault = Fault::Corrupt("the line names no file and type");
            return Err(Error::At { file: manifest, offset: start, fault });
        };
        let open = || match Input::open(disk, &format!("{}/{name}", names.log_folder)) {
            Err(_) if has_old_log && name == names.log => Input::open(disk, name),
            opened => opened,
        };
        match kind {
            "b" => files.insert(0, open()?),
            "i" => files.push(open()?),
            _ => {}
        }
    }
    Ok(files)
}
