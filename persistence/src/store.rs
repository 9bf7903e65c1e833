//! One manifest and its files, changed in an order that a power cut cannot spoil.
//!
//! Invariant: at every instant the durable manifest names only durable files, which together hold
//! a prefix of the order. A file is synced, with its name, before a manifest names it, and is
//! removed only after one that does not is durable. Every name begins with the store's prefix, and
//! no other file is touched.

use crate::aof::{AofReader, AofWriter, Ending, SIGNATURE};
use crate::error::{InFile, if_present};
use crate::fingerprint::Fingerprint;
use crate::manifest::{Aof, Manifest};
use crate::{Disk, DiskFile, Error, FileSet, Input, Lock};
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

const MAX_MANIFEST_SIZE: u64 = 1 << 20;
/// The prefix of the one store of format version 1, and the end of every other.
const OSTRACA: &str = "ostraca";

pub struct Store {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) folder: String,
    pub(crate) prefix: String,
    pub(crate) manifest: Manifest,
    pub(crate) has_manifest: bool,
    last_generation: u64,
    /// A failed replacement may have taken effect, so the files that either manifest names stay.
    is_manifest_in_doubt: bool,
    lock: Option<Lock>,
    /// The files of its AOFs that are lost, and are read as if they had no frame.
    pub(crate) missing: Vec<String>,
}

/// The data of a store. Its files are open, so a server that goes on writing cannot spoil it.
pub struct Saved {
    pub snapshot: Vec<Input<'static>>,
    pub aof: AofReader,
}

pub(crate) fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

/// The generation of a data file, given what follows the store's prefix in its name.
fn generation_of(suffix: &str) -> Option<u64> {
    let generation = match suffix.strip_prefix('-')?.rsplit_once('.')? {
        (generation, "tmp") => generation,
        (stem, "rdb" | "aof") => {
            stem.split_once('-').filter(|(_, shard)| shard.parse::<u16>().is_ok())?.0
        }
        _ => return None,
    };
    generation.parse::<u32>().ok().map(u64::from)
}

/// Whether some store would take a file of this name for its own.
pub fn is_store_file(name: &str) -> bool {
    name.rsplit_once(OSTRACA).is_some_and(|(setting, suffix)| {
        (setting.is_empty() || setting.ends_with('.'))
            && (matches!(suffix, ".manifest" | ".manifest.next" | ".lock")
                || suffix.ends_with(".history")
                || generation_of(suffix).is_some())
    })
}

impl Store {
    /// The store of the `dbfilename` or `appendfilename` given. Nothing is read yet.
    pub fn new(disk: Arc<dyn Disk>, folder: &str, setting: &str) -> Self {
        Self {
            folder: folder.into(),
            prefix: format!("{setting}.{OSTRACA}"),
            ..Self::of_version_1(disk)
        }
    }

    pub fn of_version_1(disk: Arc<dyn Disk>) -> Self {
        Self {
            disk,
            folder: String::new(),
            prefix: OSTRACA.into(),
            manifest: Manifest::default(),
            has_manifest: false,
            last_generation: 0,
            is_manifest_in_doubt: false,
            lock: None,
            missing: Vec::new(),
        }
    }

    /// Another view of the same files, which holds no lock.
    pub fn reread(&self) -> Result<Self, Error> {
        let mut store = self.moved_to(self.folder.clone());
        store.read().map(|()| store)
    }

    /// The store of the same name in another folder. Nothing is read yet.
    pub(crate) fn moved_to(&self, folder: String) -> Self {
        Self { folder, prefix: self.prefix.clone(), ..Self::of_version_1(self.disk.clone()) }
    }

    pub(crate) fn path(&self, suffix: &str) -> String {
        join(&self.folder, &format!("{}{suffix}", self.prefix))
    }

    pub fn manifest_name(&self) -> String {
        self.path(".manifest")
    }

    fn names(&self, set: FileSet, extension: &str) -> Vec<String> {
        let name = |shard| self.path(&format!("-{}-{shard}.{extension}", set.generation));
        (0..set.files).map(name).collect()
    }

    pub(crate) fn snapshot_names(&self, set: FileSet) -> Vec<String> {
        self.names(set, "rdb")
    }

    pub(crate) fn aof_names(&self, set: FileSet) -> Vec<String> {
        self.names(set, "aof")
    }

    /// The merged RDB of a snapshot, until it is renamed to `dbfilename`.
    pub(crate) fn merged_name(&self, set: FileSet) -> String {
        self.path(&format!("-{}.tmp", set.generation))
    }

    fn listed_names(&self) -> (Vec<String>, Vec<String>) {
        let snapshot = self.manifest.snapshot.map(|set| self.snapshot_names(set));
        let aofs = self.manifest.aofs.iter().flat_map(|aof| self.aof_names(aof.set));
        (snapshot.unwrap_or_default(), aofs.collect())
    }

    /// The files of the snapshot, and then of the AOFs.
    pub(crate) fn listed(&self) -> Vec<String> {
        let (snapshot, aofs) = self.listed_names();
        [snapshot, aofs].concat()
    }

    /// The data files on disk, listed in the manifest or not, each with its generation.
    pub(crate) fn files(&self) -> Result<Vec<(String, u64)>, Error> {
        let names = if_present(self.disk.list(&self.folder).in_file(&join(&self.folder, ".")))?;
        let own = |name: String| {
            let generation = generation_of(name.strip_prefix(&self.prefix)?)?;
            Some((join(&self.folder, &name), generation))
        };
        Ok(names.into_iter().flatten().filter_map(own).collect())
    }

    /// Reads the manifest, and changes nothing.
    pub fn read(&mut self) -> Result<(), Error> {
        let name = self.manifest_name();
        let text = read_text(&*self.disk, &name)?;
        let manifest = text.as_deref().map(Manifest::parse).transpose();
        let manifest = manifest.map_err(|fault| Error::At { file: name, offset: 0, fault })?;
        self.has_manifest = manifest.is_some();
        self.manifest = manifest.unwrap_or_default();
        let on_disk = self.files()?.into_iter().map(|(_, generation)| generation).max();
        self.last_generation = on_disk.unwrap_or(0).max(self.manifest.last_generation());
        Ok(())
    }

    /// Keeps every other writer out, and reads the manifest as the last one left it.
    pub fn lock(&mut self) -> Result<(), Error> {
        if !self.folder.is_empty() {
            let created = self.disk.create_folder(&self.folder);
            created.and_then(|()| self.disk.sync("")).in_file(&self.folder)?;
        }
        if self.lock.is_some() {
            return Ok(());
        }
        // A server of format version 1 locks the folder itself.
        let name = if self.prefix == OSTRACA { ".".into() } else { self.path(".lock") };
        let lock = match self.disk.lock(&name) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(Error::Locked(self.manifest_name()));
            }
            lock => lock.in_file(&name)?,
        };
        self.read()?;
        // A killed process may have renamed the manifest into place, and not yet synced that.
        self.sync()?;
        self.lock = Some(lock);
        Ok(())
    }

    pub fn is_locked(&self) -> bool {
        self.lock.is_some()
    }

    pub(crate) fn unlock(&mut self) {
        self.lock = None;
    }

    pub(crate) fn sync(&self) -> Result<(), Error> {
        self.disk.sync(&self.folder).in_file(&join(&self.folder, "."))
    }

    pub fn aof_count(&self) -> usize {
        self.manifest.aofs.len()
    }

    /// The bytes of the snapshot, and of the AOFs.
    pub fn sizes(&self) -> (u64, u64) {
        let size = |names: Vec<String>| {
            names.iter().filter_map(|name| self.disk.open(name, 0).ok()).map(|(_, size)| size).sum()
        };
        let (snapshot, aofs) = self.listed_names();
        (size(snapshot), size(aofs))
    }

    /// Changes with every write, cut and rewrite.
    pub(crate) fn aof_fingerprint(&self) -> Option<Fingerprint> {
        let (mut names, aofs) = self.listed_names();
        names.extend(aofs);
        Fingerprint::of_aof(&*self.disk, &names).ok().filter(|_| !names.is_empty())
    }

    /// Whether `set` is the open AOF, and nobody has removed a file that it builds on.
    pub fn is_appending_to(&self, set: FileSet) -> bool {
        let (snapshot, aofs) = self.listed_names();
        self.manifest.aofs.last().is_some_and(|aof| aof.set == set && aof.rounds.is_none())
            && snapshot.iter().chain(&aofs).all(|name| self.disk.open(name, 0).is_ok())
    }

    pub fn saved(&self) -> Result<Saved, Error> {
        let (names, _) = self.listed_names();
        let snapshot = names.iter().map(|name| Input::open(&*self.disk, name));
        let snapshot = snapshot.collect::<Result<_, _>>()?;
        Ok(Saved { snapshot, aof: self.open_aofs(&self.manifest.aofs)? })
    }

    pub(crate) fn open_aofs(&self, aofs: &[Aof]) -> Result<AofReader, Error> {
        AofReader::open(
            aofs,
            |set| self.aof_names(set),
            |name| {
                if self.missing.iter().any(|missing| missing == name) {
                    return Ok(Input::new(name, Box::new(SIGNATURE), SIGNATURE.len() as u64));
                }
                Input::open(&*self.disk, name)
            },
        )
    }

    /// A free name for what follows byte `kept` of a file.
    pub(crate) fn name_for_removed(&self, name: &str, kept: u64) -> String {
        let mut names = (1..).map(|number| format!("{name}.from-{kept}.{number}.removed"));
        names.find(|name| self.disk.open(name, 0).is_err()).expect("endless names")
    }

    /// Ends the AOFs where reading stopped, and returns the files that keep the bytes cut off.
    /// Otherwise dropped rounds, or bytes that had not reached the disk, could change after the
    /// next crash.
    pub fn close_aof(&mut self, ending: &Ending) -> Result<Vec<String>, Error> {
        let mut manifest = self.manifest.clone();
        let index = manifest.aofs.iter().position(|aof| Some(aof.set) == ending.set);
        let Some(index) = index else {
            // A killed process may have renamed the manifest into place, and not yet synced that.
            return self.sync().map(|()| Vec::new());
        };
        let later = manifest.aofs.split_off(index + 1);
        let whole_files = later.iter().flat_map(|aof| self.aof_names(aof.set)).map(|it| (it, 0));
        let tails = ending.torn().map(|file| (file.name.clone(), file.kept));
        let mut copies = Vec::new();
        for (name, kept) in tails.chain(whole_files) {
            let free = self.name_for_removed(&name, kept);
            copy(&*self.disk, &name, kept, &free)?;
            copies.push(free);
        }
        if !copies.is_empty() {
            self.sync()?;
        }
        // A closed AOF must be whole, so it is reopened for as long as it is being cut.
        if manifest.aofs[index].rounds.take().is_some() {
            self.replace_manifest(manifest.clone())?;
        }
        for file in &ending.files {
            self.disk.cut(&file.name, file.kept).in_file(&file.name)?;
        }
        manifest.aofs[index].rounds = Some(ending.rounds);
        manifest.aofs.retain(|aof| aof.rounds != Some(0));
        self.replace_manifest(manifest).map(|()| copies)
    }

    pub fn next_set(&mut self, files: usize) -> FileSet {
        self.last_generation += 1;
        FileSet { generation: self.last_generation, files }
    }

    fn create(&mut self, names: &[String]) -> Result<Vec<Box<dyn DiskFile>>, Error> {
        // Data files without a manifest then mean that it was lost, not that a first save crashed.
        if !self.has_manifest {
            self.replace_manifest(Manifest::default())?;
        }
        names.iter().map(|name| self.disk.create(name).in_file(name)).collect()
    }

    pub fn create_snapshot(&mut self, set: FileSet) -> Result<Vec<Box<dyn DiskFile>>, Error> {
        self.create(&self.snapshot_names(set))
    }

    /// The AOF counts for nothing until [`Self::continue_aof`] or [`Self::commit`] names it.
    pub fn create_aof(&mut self, set: FileSet) -> Result<AofWriter, Error> {
        let names = self.aof_names(set);
        let files = self.create(&names)?;
        for (file, name) in files.iter().zip(&names) {
            (&**file).write_all(SIGNATURE).in_file(name)?;
        }
        for (file, name) in files.iter().zip(&names) {
            file.sync().in_file(name)?;
        }
        Ok(AofWriter::new(set, files))
    }

    /// Names an AOF that goes on from where the store's data ends. If an AOF is open, `rounds` is
    /// how many it has, and all must be synced.
    pub fn continue_aof(&mut self, rounds: u64, next: FileSet) -> Result<(), Error> {
        let mut manifest = self.manifest.clone();
        if let Some(open) = manifest.aofs.last_mut() {
            open.rounds.get_or_insert(rounds);
        }
        manifest.aofs.push(Aof { set: next, rounds: None, has_signature: true });
        self.replace_manifest(manifest)
    }

    /// Replaces the data with a snapshot whose files are synced, and with the AOF of the same
    /// generation if there is one.
    pub fn commit(&mut self, set: FileSet, has_aof: bool) -> Result<(), Error> {
        self.commit_as(Manifest::default(), Some(set), has_aof.then_some(set))
    }

    pub(crate) fn commit_as(
        &mut self,
        rest: Manifest,
        snapshot: Option<FileSet>,
        aof: Option<FileSet>,
    ) -> Result<(), Error> {
        let aofs = aof.map(|set| Aof { set, rounds: None, has_signature: true });
        self.replace_manifest(Manifest { snapshot, aofs: aofs.into_iter().collect(), ..rest })
    }

    pub(crate) fn replace_manifest(&mut self, manifest: Manifest) -> Result<(), Error> {
        let name = self.manifest_name();
        let next = self.path(".manifest.next");
        write_text(&*self.disk, &next, &manifest.to_text())?;
        self.sync()?;
        self.is_manifest_in_doubt = true;
        self.disk.rename(&next, &name).in_file(&name)?;
        self.sync()?;
        self.manifest = manifest;
        self.has_manifest = true;
        self.is_manifest_in_doubt = false;
        Ok(())
    }

    /// Moves the data into a folder of its own, where it is a store that loads, and returns that
    /// folder. A move that was interrupted goes on into the same one.
    pub(crate) fn displace(&mut self) -> Result<Option<String>, Error> {
        let Manifest { snapshot, aofs, .. } = self.manifest.clone();
        let text = Manifest { snapshot, aofs, ..Manifest::default() }.to_text();
        let mut names: Vec<_> = self.files()?.into_iter().map(|(name, _)| name).collect();
        if self.has_manifest {
            let (snapshot, aofs) = self.listed_names();
            names.retain(|name| snapshot.contains(name) || aofs.contains(name));
        }
        let inside = |folder: &str, name: &str| join(folder, name.rsplit('/').next().unwrap_or(""));
        let is_free = |folder: &String| {
            let manifest = read_text(&*self.disk, &inside(folder, &self.manifest_name()));
            let is_same_move =
                manifest.is_ok_and(|found| found.is_some_and(|it| it == text.as_bytes()));
            let found = self.disk.list(folder).unwrap_or_default();
            found.iter().all(|name| name.ends_with(".manifest"))
                || is_same_move
                    && names.iter().all(|name| self.disk.open(&inside(folder, name), 0).is_err())
        };
        let mut folders = (1..).map(|number| self.path(&format!("-displaced-{number}")));
        let folder = if names.is_empty() { None } else { folders.find(is_free) };
        if let Some(folder) = &folder {
            self.disk.create_folder(folder).in_file(folder)?;
            if self.has_manifest {
                write_text(&*self.disk, &inside(folder, &self.manifest_name()), &text)?;
            }
            self.disk.sync(folder).in_file(folder)?;
            self.sync()?;
            for name in &names {
                self.disk.rename(name, &inside(folder, name)).in_file(name)?;
            }
            self.disk.sync(folder).in_file(folder)?;
        }
        if self.manifest.has_data() {
            self.commit_as(self.manifest.clone(), None, None)?;
        }
        Ok(folder)
    }

    /// Removes the whole store. The manifest goes last, so that no file is left without it.
    pub(crate) fn remove(&mut self) -> Result<(), Error> {
        self.commit_as(self.manifest.clone(), None, None)?;
        for (name, _) in self.files()? {
            self.disk.remove(&name).in_file(&name)?;
        }
        self.sync()?;
        self.disk.remove(&self.manifest_name()).in_file(&self.manifest_name())
    }

    /// Returns a job that removes the files that nothing needs. Removing a large file is slow, so
    /// the caller chooses when. No snapshot may be under way, and no AOF but `in_use`.
    pub fn leftovers(&self, in_use: Option<FileSet>) -> impl FnOnce() + use<> {
        let (mut needed, aofs) = self.listed_names();
        needed.extend(aofs);
        needed.extend(in_use.into_iter().flat_map(|set| self.aof_names(set)));
        if self.manifest.marks.rdb.is_some() {
            needed.extend(self.manifest.snapshot.map(|set| self.merged_name(set)));
        }
        let is_sure = self.is_locked() && self.has_manifest && !self.is_manifest_in_doubt;
        let mut files = self.files().unwrap_or_default();
        files.retain(|(name, _)| is_sure && !needed.contains(name));
        let disk = self.disk.clone();
        move || {
            for (name, _) in files {
                // A file that stays only wastes space, and the next call finds it again.
                _ = disk.remove(&name);
            }
        }
    }
}

pub(crate) fn read_text(disk: &dyn Disk, name: &str) -> Result<Option<Vec<u8>>, Error> {
    let mut text = Vec::new();
    let read =
        disk.open(name, 0).and_then(|it| it.0.take(MAX_MANIFEST_SIZE).read_to_end(&mut text));
    Ok(if_present(read.in_file(name))?.map(|_| text))
}

pub(crate) fn write_text(disk: &dyn Disk, name: &str, text: &str) -> Result<(), Error> {
    let file = disk.create(name).in_file(name)?;
    (&*file).write_all(text.as_bytes()).and_then(|()| file.sync()).in_file(name)
}

/// Copies a file from `offset` on. A copy that fails is removed.
pub(crate) fn copy(disk: &dyn Disk, from: &str, offset: u64, to: &str) -> Result<(), Error> {
    let (mut source, _) = disk.open(from, offset).in_file(from)?;
    let file = disk.create(to).in_file(to)?;
    let outcome = io::copy(&mut source, &mut &*file).and_then(|_| file.sync());
    if outcome.is_err() {
        _ = disk.remove(to);
    }
    outcome.in_file(to)
}
