//! Changes to a data folder, in an order that a power cut cannot spoil.
//!
//! Invariant: at every instant the durable manifest names only durable files, which together hold
//! a prefix of the order. A file is synced, with its name, before a manifest names it, and is
//! removed only after one that does not is durable.

use crate::error::InFile;
use crate::log::{Ending, LogReader, LogWriter};
use crate::manifest::{Log, Manifest, generation_of};
use crate::{Disk, DiskFile, Error, FileSet, Import, Input, MANIFEST, RedisNames};
use std::io::{Read, Write};
use std::sync::Arc;

const NEXT_MANIFEST: &str = "ostraca.manifest.next";
const MAX_MANIFEST_SIZE: u64 = 1 << 20;

pub struct Folder {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) manifest: Option<Manifest>,
    last_generation: u64,
    /// A failed replacement may have taken effect, so the files that either manifest names stay.
    is_manifest_in_doubt: bool,
    is_importing: bool,
}

/// The data of a folder. Its files are open, so a server that goes on writing cannot spoil it.
pub struct Saved {
    pub snapshot: Vec<Input<'static>>,
    pub log: LogReader,
}

impl Folder {
    /// Reads the manifest, and changes nothing.
    pub fn open(disk: Arc<dyn Disk>) -> Result<Self, Error> {
        let names = disk.list().in_file(".")?;
        let mut manifest = None;
        if names.iter().any(|name| name == MANIFEST) {
            let (mut text, (file, _)) = (Vec::new(), disk.open(MANIFEST).in_file(MANIFEST)?);
            file.take(MAX_MANIFEST_SIZE).read_to_end(&mut text).in_file(MANIFEST)?;
            let at_start = |fault| Error::At { file: MANIFEST.into(), offset: 0, fault };
            manifest = Some(Manifest::parse(&text).map_err(at_start)?);
        }
        let last_generation =
            names.iter().filter_map(|name| generation_of(name)).max().unwrap_or(0);
        Ok(Self {
            disk,
            manifest,
            last_generation,
            is_manifest_in_doubt: false,
            is_importing: false,
        })
    }

    pub fn has_manifest(&self) -> bool {
        self.manifest.is_some()
    }

    pub fn log_count(&self) -> usize {
        self.manifest.as_ref().map_or(0, |manifest| manifest.logs.len())
    }

    /// The bytes of the snapshot, and of the logs.
    pub fn sizes(&self) -> (u64, u64) {
        let size = |extension: &str| {
            let names = self.manifest.iter().flat_map(Manifest::names);
            let files = names.filter(|name| name.ends_with(extension));
            files.filter_map(|name| self.disk.open(&name).ok()).map(|(_, size)| size).sum()
        };
        (size(".rdb"), size(".aof"))
    }

    pub fn saved(&self) -> Result<Saved, Error> {
        let Manifest { snapshot, logs, .. } = self.manifest.clone().unwrap_or_default();
        let names = snapshot.into_iter().flat_map(FileSet::snapshot_names);
        let snapshot =
            names.map(|name| Input::open(&*self.disk, &name)).collect::<Result<_, _>>()?;
        Ok(Saved { snapshot, log: LogReader::open(&*self.disk, &logs)? })
    }

    /// Redis's files, if they are what this folder holds. Beside a manifest they are a refusal.
    pub fn import(
        &mut self,
        names: &RedisNames,
        prefers_log: bool,
    ) -> Result<Option<Import>, Error> {
        let present = names.present(&*self.disk)?;
        let Some(manifest) = &self.manifest else {
            self.is_importing = !present.is_empty();
            if !self.is_importing && self.last_generation > 0 {
                return Err(Error::Refused(format!(
                    "ostraca's data files are here, but {MANIFEST} is not. Put it back, or to \
                     start empty, remove ostraca-*.rdb and ostraca-*.aof."
                )));
            }
            return Import::choose(&*self.disk, names, present, prefers_log);
        };
        match present.iter().find(|name| !manifest.imported.contains(name)) {
            None => Ok(None),
            Some(name) => Err(Error::Refused(format!(
                "both {MANIFEST} and Redis's {name} are here. To keep ostraca's data, move {name} \
                 away. To replace it with Redis's, move {MANIFEST} away."
            ))),
        }
    }

    /// Makes what has been read the folder's data for good. Otherwise the rounds that were dropped,
    /// or whatever had not reached the disk, could change after the next crash.
    pub fn close_log(&mut self, ending: &Ending) -> Result<(), Error> {
        let mut manifest = self.manifest.clone().unwrap_or_default();
        let Some(log) = manifest.logs.last_mut().filter(|log| log.rounds.is_none()) else {
            // A killed process may have renamed the manifest into place, and not yet synced that.
            return self.disk.sync().in_file(MANIFEST);
        };
        for file in &ending.files {
            self.disk.cut(&file.name, file.kept).in_file(&file.name)?;
        }
        log.rounds = Some(ending.rounds);
        manifest.logs.retain(|log| log.rounds != Some(0));
        self.replace_manifest(manifest)
    }

    pub fn next_set(&mut self, files: usize) -> FileSet {
        self.last_generation += 1;
        FileSet { generation: self.last_generation, files }
    }

    fn create(
        &mut self,
        names: impl Iterator<Item = String>,
    ) -> Result<Vec<Box<dyn DiskFile>>, Error> {
        // So that data files without a manifest mean that it was lost, and not a first save's crash.
        if self.manifest.is_none() && !self.is_importing {
            self.replace_manifest(Manifest::default())?;
        }
        names.map(|name| self.disk.create(&name).in_file(&name)).collect()
    }

    pub fn create_snapshot(&mut self, set: FileSet) -> Result<Vec<Box<dyn DiskFile>>, Error> {
        self.create(set.snapshot_names())
    }

    /// Removes the files of a snapshot that failed.
    pub fn abandon_snapshot(&self, set: FileSet) {
        set.snapshot_names().for_each(|name| _ = self.disk.remove(&name));
    }

    /// The log counts for nothing until [`Self::continue_log`] or [`Self::commit`] names it.
    pub fn create_log(&mut self, set: FileSet) -> Result<LogWriter, Error> {
        Ok(LogWriter::new(set, self.create(set.log_names())?))
    }

    /// Names a log that goes on from where the folder's data ends. If a log is open, `rounds` is
    /// how many it has, and all must be synced.
    pub fn continue_log(&mut self, rounds: u64, next: FileSet) -> Result<(), Error> {
        let mut manifest = self.manifest.clone().unwrap_or_default();
        manifest.logs.retain(|log| log.set != next);
        if let Some(open) = manifest.logs.last_mut() {
            open.rounds.get_or_insert(rounds);
        }
        manifest.logs.push(Log { set: next, rounds: None });
        self.replace_manifest(manifest)
    }

    /// Replaces everything with a snapshot whose files are synced, and the log of the same
    /// generation if there is one. `imported` are the files of Redis's that it came from.
    pub fn commit(
        &mut self,
        set: FileSet,
        has_log: bool,
        imported: &[String],
    ) -> Result<(), Error> {
        let logs = has_log.then_some(Log { set, rounds: None }).into_iter().collect();
        self.replace_manifest(Manifest { snapshot: Some(set), logs, imported: imported.to_vec() })
    }

    /// Renames the files that the snapshot was imported from, and returns old and new names.
    pub fn finish_import(&mut self) -> Result<Vec<(String, String)>, Error> {
        let mut manifest = self.manifest.clone().unwrap_or_default();
        if manifest.imported.is_empty() {
            return Ok(Vec::new());
        }
        let (present, mut renamed) = (self.disk.list().in_file(".")?, Vec::new());
        for name in manifest.imported.drain(..).filter(|name| present.contains(name)) {
            let later = (2..).map(|number| format!("{name}.{number}.imported"));
            let mut names = [format!("{name}.imported")].into_iter().chain(later);
            let free = names.find(|name| !present.contains(name)).expect("endless names");
            self.disk.rename(&name, &free).in_file(&name)?;
            renamed.push((name, free));
        }
        self.replace_manifest(manifest).map(|()| renamed)
    }

    pub(crate) fn replace_manifest(&mut self, manifest: Manifest) -> Result<(), Error> {
        let file = self.disk.create(NEXT_MANIFEST).in_file(NEXT_MANIFEST)?;
        (&*file).write_all(manifest.to_text().as_bytes()).in_file(NEXT_MANIFEST)?;
        file.sync().and_then(|()| self.disk.sync()).in_file(NEXT_MANIFEST)?;
        self.is_manifest_in_doubt = true;
        self.disk
            .rename(NEXT_MANIFEST, MANIFEST)
            .and_then(|()| self.disk.sync())
            .in_file(MANIFEST)?;
        (self.manifest, self.is_manifest_in_doubt) = (Some(manifest), false);
        Ok(())
    }

    /// The files of ostraca's that nothing needs, if `in_use` is the only log being written and no
    /// snapshot is. Removing a large file is slow, so that is left to the caller.
    pub fn leftovers(&self, in_use: Option<FileSet>) -> impl FnOnce() + use<> {
        let mut needed: Vec<_> = self.manifest.iter().flat_map(Manifest::names).collect();
        needed.extend(in_use.into_iter().flat_map(FileSet::log_names));
        let mut names = self.disk.list().unwrap_or_default();
        names.retain(|name| {
            generation_of(name).is_some() && !needed.contains(name) && !self.is_manifest_in_doubt
        });
        let disk = self.disk.clone();
        // One that stays is only waste, and the next call finds it again.
        move || names.iter().for_each(|name| _ = disk.remove(name))
    }
}
