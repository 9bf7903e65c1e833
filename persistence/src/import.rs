//! Opens the files of Redis or Valkey. They are only ever read.

use crate::error::{InFile, if_present};
use crate::fingerprint::Fingerprint;
use crate::store::{join, read_text};
use crate::{Disk, Error, Fault, Input, Names};
use ostraca_text::split_words;

pub struct Import {
    /// An RDB, which commands may follow.
    pub snapshot: Option<Input<'static>>,
    /// Whether the snapshot is the start of an AOF.
    pub is_aof: bool,
    /// Commands, in order.
    pub aofs: Vec<Input<'static>>,
}

impl Import {
    pub(crate) fn of_rdb(disk: &dyn Disk, name: &str) -> Result<Self, Error> {
        Ok(Self { snapshot: Some(Input::open(disk, name)?), is_aof: false, aofs: Vec::new() })
    }

    pub(crate) fn of_aof(disk: &dyn Disk, names: &Names) -> Result<Self, Error> {
        let files = aof_files(disk, names)?;
        let aofs = files.iter().map(|name| Input::open(disk, name));
        let mut aofs = aofs.collect::<Result<Vec<_>, _>>()?;
        let snapshot = aofs.first_mut().is_some_and(Input::is_at_rdb).then(|| aofs.remove(0));
        Ok(Self { snapshot, is_aof: true, aofs })
    }
}

/// The fingerprint of Redis's append-only files, if there are any.
pub(crate) fn aof_fingerprint(
    disk: &dyn Disk,
    names: &Names,
) -> Result<Option<Fingerprint>, Error> {
    let files = aof_files(disk, names)?;
    if files.is_empty() { Ok(None) } else { Fingerprint::of_aof(disk, &files).map(Some) }
}

/// The base and then the increments that Redis's manifest lists, or else the one file of Redis 6.
fn aof_files(disk: &dyn Disk, names: &Names) -> Result<Vec<String>, Error> {
    let Names { appenddirname, appendfilename, .. } = names;
    let exists = |name: &str| if_present(disk.open(name, 0).in_file(name)).map(|it| it.is_some());
    let manifest = join(appenddirname, &format!("{appendfilename}.manifest"));
    let text = read_text(disk, &manifest)?.unwrap_or_default();
    let mut files = Vec::new();
    let mut offset = 0;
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
        let name = field(b"file").filter(|name| !name.contains('/'));
        let kind = field(b"type");
        let (Some(name), Some(kind @ ("b" | "i" | "h"))) = (name, kind) else {
            let fault = Fault::Corrupt("the line names no file and type");
            return Err(Error::At { file: manifest, offset: start, fault });
        };
        let mut path = join(appenddirname, name);
        // Redis 7 lists an old file before it moves it into the folder.
        if name == appendfilename && !exists(&path)? {
            path = name.into();
        }
        match kind {
            "b" => files.insert(0, path),
            "i" => files.push(path),
            _ => {}
        }
    }
    if files.is_empty() && exists(appendfilename)? {
        files.push(appendfilename.clone());
    }
    Ok(files)
}
