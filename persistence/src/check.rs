//! Verifies a folder without loading it, and cuts a damaged log.

use crate::error::InFile;
use crate::log::{Ending, LogReader};
use crate::manifest::Manifest;
use crate::rdb::{Reader, Record};
use crate::{Error, Folder, MANIFEST, Saved};
use ostraca_storage::collections::Limits;
use std::io::{self, Read};

pub struct Report {
    pub keys: u64,
    /// The rounds of writes that can be replayed.
    pub rounds: u64,
    pub snapshot_damage: Vec<Error>,
    pub log_damage: Option<Error>,
    /// Where the sound part of the logs ends.
    pub ending: Ending,
}

pub fn check(Saved { snapshot, mut log }: Saved) -> Report {
    let (mut keys, mut snapshot_damage) = (0, Vec::new());
    for mut input in snapshot {
        let read = Reader::read(&mut input, Limits::default(), |record, _| {
            keys += u64::from(matches!(record, Record::Key { .. }));
            Ok(())
        });
        snapshot_damage.extend(read.err());
    }
    let (rounds, log_damage) = read_through(&mut log);
    Report { keys, rounds, snapshot_damage, log_damage, ending: log.ending() }
}

fn read_through(log: &mut LogReader) -> (u64, Option<Error>) {
    let (mut rounds, mut commands) = (0, Vec::new());
    loop {
        commands.clear();
        match log.next_round(&mut commands) {
            Ok(true) => rounds += 1,
            end => return (rounds, end.err()),
        }
    }
}

/// Cuts the logs at `ending`. What that removes stays in the files whose names are returned.
pub fn repair(folder: &mut Folder, ending: &Ending) -> Result<Vec<String>, Error> {
    let mut manifest: Manifest = folder.manifest.clone().unwrap_or_default();
    let Some(index) = manifest.logs.iter().position(|log| Some(log.set) == ending.set) else {
        return Ok(Vec::new());
    };
    let later = manifest.logs.split_off(index + 1);
    let whole_files = later.iter().flat_map(|log| log.set.log_names()).map(|name| (name, 0));
    let tails = ending.torn().map(|file| (file.name.clone(), file.kept));
    let mut copies = Vec::new();
    for (name, kept) in tails.chain(whole_files) {
        let copy_name = format!("{name}.from-{kept}.removed");
        let (mut source, _) = folder.disk.open(&name).in_file(&name)?;
        io::copy(&mut source.by_ref().take(kept), &mut io::sink()).in_file(&name)?;
        let copy = folder.disk.create(&copy_name).in_file(&copy_name)?;
        io::copy(&mut source, &mut &*copy).and_then(|_| copy.sync()).in_file(&copy_name)?;
        copies.push(copy_name);
    }
    folder.disk.sync().in_file(MANIFEST)?;
    manifest.logs[index].rounds = None;
    folder.replace_manifest(manifest)?;
    folder.close_log(ending).map(|()| copies)
}
