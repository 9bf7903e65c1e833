//! The files of one instance: its snapshots, its AOF, and `dbfilename`.
//!
//! Invariant: data that this process neither loaded nor wrote is never overwritten. It is set aside
//! before the first write to its store, and a `dbfilename` that changed meanwhile is left alone.

mod choice;
mod resume;

pub use choice::{Choice, Data, Origin};

use crate::aof::{AofWriter, Ending};
use crate::error::InFile;
use crate::fingerprint::Fingerprint;
use crate::manifest::{Manifest, Marks};
use crate::store::copy;
use crate::{Disk, DiskFile, Error, FileSet, Merge, Merged, Names, Salvage, Store, import};
use std::sync::Arc;

pub struct DataDir {
    names: Names,
    snapshots: Store,
    aof: Store,
    /// A folder of format version 1 that was loaded, and is yet to be converted.
    version_1: Option<Store>,
    /// `dbfilename` as this process found it or left it.
    known_rdb: Option<Fingerprint>,
    /// `dbfilename` was replaced or removed, so the shards' files no longer count.
    is_snapshot_stale: bool,
    /// The AOF on disk, if any, was loaded or written by this process.
    is_aof_ours: bool,
    /// Where loading stopped in the AOF, until it has been cut there.
    ending: Option<Ending>,
    notices: Vec<String>,
}

/// How the AOF relates to a snapshot that is being committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AofState {
    /// It is written, and may hold later writes.
    On,
    /// It is synced and holds the same data, because the server is about to exit.
    Final,
    /// It is not written, so the snapshot is newer.
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Published {
    Yes,
    /// Someone else changed `dbfilename`, so only the shards' files were saved.
    RdbIsForeign,
}

/// Keeps only the error that another process holds the lock. A server may start from a folder
/// where it cannot take one, such as a read-only folder.
fn unless_locked(outcome: Result<(), Error>) -> Result<(), Error> {
    if matches!(outcome, Err(Error::Locked(_))) { outcome } else { Ok(()) }
}

impl DataDir {
    /// Nothing is read yet.
    pub fn new(disk: Arc<dyn Disk>, names: Names) -> Self {
        Self {
            snapshots: Store::new(disk.clone(), "", &names.dbfilename),
            aof: Store::new(disk, &names.appenddirname, &names.appendfilename),
            names,
            version_1: None,
            known_rdb: None,
            is_snapshot_stale: false,
            is_aof_ours: false,
            ending: None,
            notices: Vec::new(),
        }
    }

    pub fn names(&self) -> &Names {
        &self.names
    }

    pub fn aof(&self) -> &Store {
        &self.aof
    }

    /// What was set aside or cut since the last call, for the server log.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notices)
    }

    /// Locks the stores that the settings will write to, and chooses the data to load.
    pub fn start(&mut self, appendonly: bool, has_save_rules: bool) -> Result<Choice, Error> {
        if has_save_rules && !self.names.dbfilename.is_empty() {
            unless_locked(self.snapshots.lock())?;
        }
        if appendonly {
            unless_locked(self.aof.lock())?;
        }
        let choice = self.choose(appendonly)?;
        let Some(mut old) = self.version_1.take() else { return Ok(choice) };
        unless_locked(old.lock())?;
        let owner = Some(self.names.dbfilename.clone());
        if !old.manifest.has_data() || old.manifest.owner.is_some() && old.manifest.owner != owner {
            // Another instance has claimed the folder meanwhile.
            return self.choose(appendonly);
        }
        // If the claim cannot be written, the lock is kept instead.
        if old.is_locked()
            && old.replace_manifest(Manifest { owner, ..old.manifest.clone() }).is_ok()
        {
            old.unlock();
        }
        self.version_1 = Some(old);
        Ok(choice)
    }

    /// Records that `origin` has been loaded. What fails here is done again before the next write
    /// to that store.
    pub fn loaded(&mut self, origin: Origin, ending: Ending) -> Result<(), Error> {
        self.ending = Some(ending).filter(|_| matches!(origin, Origin::Aof | Origin::Version1));
        if origin == Origin::Snapshot {
            // A killed process may have renamed files into place, and not yet synced that.
            self.snapshots.sync()?;
            self.switch_off_equal_aof()?;
        }
        if self.is_snapshot_stale && self.snapshots.manifest.has_data() {
            self.prepare_snapshots()?;
        }
        Ok(())
    }

    /// A start without `appendonly` switches the AOF off, if the snapshot holds all of it. Any
    /// other AOF stays as it is: the setting may be a mistake, or the AOF another instance's.
    fn switch_off_equal_aof(&mut self) -> Result<(), Error> {
        let Some(equal) = self.snapshots.manifest.marks.equals_aof else { return Ok(()) };
        let Ok(mut aof) = self.aof.reread() else { return Ok(()) };
        if !aof.manifest.is_off && aof.aof_fingerprint() == Some(equal) {
            aof.lock()?;
            aof.replace_manifest(Manifest { is_off: true, ..aof.manifest.clone() })?;
        }
        Ok(())
    }

    /// Follows a change of `dir` or `dbfilename`. As in Redis, a save replaces what is there now.
    pub fn move_snapshots(&mut self, disk: Arc<dyn Disk>, dbfilename: &str) -> Result<(), Error> {
        let known_rdb = Fingerprint::of_rdb(&*disk, dbfilename)?;
        // The new folder may be the old one under another name.
        self.snapshots.unlock();
        let mut snapshots = Store::new(disk, "", dbfilename);
        snapshots.read()?;
        self.snapshots = snapshots;
        self.names.dbfilename = dbfilename.into();
        self.known_rdb = known_rdb;
        self.is_snapshot_stale = !self.snapshot_matches(known_rdb);
        Ok(())
    }

    /// Follows a change of `dir`. A rewrite must come next.
    pub fn move_aof(&mut self, disk: Arc<dyn Disk>) {
        self.aof = Store::new(disk, &self.names.appenddirname, &self.names.appendfilename);
        self.is_aof_ours = false;
        self.ending = None;
    }

    fn prepare_snapshots(&mut self) -> Result<(), Error> {
        if self.names.dbfilename.is_empty() {
            return Err(Error::Refused("dbfilename is empty, so there is nowhere to save".into()));
        }
        let seen = self.snapshots.manifest.clone();
        let was_locked = self.snapshots.is_locked();
        self.snapshots.lock()?;
        self.is_snapshot_stale |= !was_locked && self.snapshots.manifest != seen;
        if self.is_snapshot_stale {
            if let Some(folder) = self.snapshots.displace()? {
                self.notices.push(format!("The earlier snapshot is kept in {folder}"));
            }
            self.is_snapshot_stale = false;
        }
        Ok(())
    }

    fn prepare_aof(&mut self) -> Result<(), Error> {
        let seen = self.aof.manifest.clone();
        let was_locked = self.aof.is_locked();
        self.aof.lock()?;
        self.is_aof_ours &= was_locked || self.aof.manifest == seen;
        if !self.is_aof_ours {
            // The history is that of the AOF which is set aside.
            self.aof.history().keep_newest(0)?;
            if let Some(folder) = self.aof.displace()? {
                self.notices.push(format!("The earlier AOF is kept in {folder}"));
            }
            self.is_aof_ours = true;
        }
        if self.version_1.is_none() { self.cut_torn_tail() } else { Ok(()) }
    }

    fn cut_torn_tail(&mut self) -> Result<(), Error> {
        let Some(ending) = &self.ending else { return Ok(()) };
        let copies = self.version_1.as_mut().unwrap_or(&mut self.aof).close_aof(ending)?;
        for (file, copy) in ending.torn().zip(copies) {
            self.notices.push(format!(
                "Cut {} from {} bytes back to {}, the end of its last whole round. The rest is \
                 kept in {copy}",
                file.name, file.size, file.kept
            ));
        }
        self.ending = None;
        Ok(())
    }

    /// Creates the shards' files of a snapshot. Once they are synced, the merge can run.
    pub fn begin_snapshot(
        &mut self,
        shards: usize,
    ) -> Result<(Vec<Box<dyn DiskFile>>, Merge), Error> {
        self.prepare_snapshots()?;
        let store = &mut self.snapshots;
        let set = store.next_set(shards);
        let sources = store.snapshot_names(set);
        let target = store.merged_name(set);
        Ok((store.create_snapshot(set)?, Merge { disk: store.disk.clone(), set, sources, target }))
    }

    /// Makes a snapshot the current one, and renames its merged RDB to `dbfilename`.
    pub fn commit_snapshot(&mut self, merged: Merged, aof: AofState) -> Result<Published, Error> {
        let published = self.publish(merged, aof)?;
        if aof == AofState::Off && self.aof.is_locked() {
            self.mark_aof_off(None)?;
        }
        self.remove_version_1()?;
        Ok(published)
    }

    /// The manifest goes first. If the rename never happens, the merged file is still there, and
    /// tells the next start that the old `dbfilename` is not a restored backup.
    fn publish(&mut self, merged: Merged, aof: AofState) -> Result<Published, Error> {
        let disk = self.snapshots.disk.clone();
        let name = self.names.dbfilename.clone();
        let found = Fingerprint::of_rdb(&*disk, &name)?;
        if found.is_some() && found != self.known_rdb {
            self.snapshots.commit(merged.set, false)?;
            return Ok(Published::RdbIsForeign);
        }
        if let Some(foreign) = found.filter(|_| !self.snapshot_matches(found)) {
            self.keep_rdb(foreign)?;
        }
        let mut marks =
            Marks { rdb: Some(merged.fingerprint), replaces: found, ..Marks::default() };
        let aof_fingerprint = || self.aof.reread().ok()?.aof_fingerprint();
        match aof {
            AofState::On => {}
            AofState::Final => marks.equals_aof = aof_fingerprint(),
            AofState::Off => marks.after_aof = aof_fingerprint(),
        }
        let manifest = Manifest { marks, ..Manifest::default() };
        self.snapshots.commit_as(manifest, Some(merged.set), None)?;
        if Fingerprint::of_rdb(&*disk, &name)? != found {
            self.snapshots.commit(merged.set, false)?;
            return Ok(Published::RdbIsForeign);
        }
        disk.rename(&self.snapshots.merged_name(merged.set), &name).in_file(&name)?;
        self.known_rdb = Some(merged.fingerprint);
        self.snapshots.sync()?;
        Ok(Published::Yes)
    }

    /// Gives a second name to a `dbfilename` that ostraca did not write here.
    fn keep_rdb(&mut self, fingerprint: Fingerprint) -> Result<(), Error> {
        let disk = &*self.snapshots.disk;
        let name = &self.names.dbfilename;
        let kept = format!("{name}.{:016x}.kept", fingerprint.checksum);
        if Fingerprint::of_rdb(disk, &kept)? != Some(fingerprint) {
            // Not every file system has hard links, and another user's file may not get one.
            disk.link(name, &kept).or_else(|_| copy(disk, name, 0, &kept))?;
            self.notices.push(format!("The earlier {name} is kept as {kept}"));
        }
        Ok(())
    }

    /// A manifest for the AOF, with its owner and marks but no files yet.
    fn aof_manifest(&self) -> Manifest {
        let found = import::aof_fingerprint(&*self.aof.disk, &self.names);
        // A live Redis may be in the middle of replacing its files.
        let redis_aof = found.unwrap_or(self.aof.manifest.marks.redis_aof);
        Manifest {
            owner: Some(self.names.dbfilename.clone()),
            marks: Marks { redis_aof, ..Marks::default() },
            ..Manifest::default()
        }
    }

    /// Opens an AOF that goes on from the one loaded, or from nothing if nothing was loaded.
    pub fn resume_aof(&mut self, shards: usize) -> Result<AofWriter, Error> {
        self.prepare_aof()?;
        let set = self.aof.next_set(shards);
        let writer = self.aof.create_aof(set)?;
        if self.aof.manifest.has_data() {
            self.aof.continue_aof(0, set)?;
        } else {
            self.aof.commit_as(self.aof_manifest(), None, Some(set))?;
        }
        Ok(writer)
    }

    /// The AOF's store, ready for the files of a rewrite.
    pub fn begin_rewrite(&mut self) -> Result<&mut Store, Error> {
        self.prepare_aof()?;
        Ok(&mut self.aof)
    }

    /// See [`Store::continue_aof`].
    pub fn continue_aof(&mut self, rounds: u64, next: FileSet) -> Result<(), Error> {
        self.aof.continue_aof(rounds, next)
    }

    /// Replaces the AOF with a base whose files are synced, and the AOF of its generation if any.
    pub fn commit_rewrite(&mut self, set: FileSet, has_aof: bool) -> Result<(), Error> {
        self.aof.commit_as(self.aof_manifest(), Some(set), has_aof.then_some(set))?;
        // A failure to tidy up must not fail a rewrite that has taken effect.
        if has_aof && let Err(error) = self.remove_version_1() {
            self.notices.push(format!("The files of format version 1 stay: {error}"));
        }
        Ok(())
    }

    /// Notes that the AOF lacks later writes, and that no snapshot has taken its place.
    pub fn switch_aof_off(&mut self) -> Result<(), Error> {
        self.prepare_aof()?;
        self.mark_aof_off(self.known_rdb)
    }

    fn mark_aof_off(&mut self, older_rdb: Option<Fingerprint>) -> Result<(), Error> {
        let Manifest { snapshot, aofs, is_off, marks, .. } = self.aof.manifest.clone();
        if is_off && marks.older_rdb == older_rdb {
            return Ok(());
        }
        let mut manifest = Manifest { snapshot, aofs, is_off: true, ..self.aof_manifest() };
        manifest.marks.older_rdb = older_rdb;
        self.aof.replace_manifest(manifest)
    }

    /// Records Redis's append-only files as they are now, so that what a live Redis writes beside
    /// this server is not taken for a restore. Only for a server whose AOF is being written.
    pub fn note_redis_aof(&mut self) -> Result<(), Error> {
        let Manifest { owner, marks, .. } = self.aof_manifest();
        let manifest = Manifest { owner, marks, ..self.aof.manifest.clone() };
        if !self.aof.is_locked() || !manifest.has_data() || manifest == self.aof.manifest {
            return Ok(());
        }
        self.aof.replace_manifest(manifest)
    }

    /// Ends the conversion of a version 1 folder, whose data has just been committed elsewhere.
    fn remove_version_1(&mut self) -> Result<(), Error> {
        let Some(old) = &self.version_1 else { return Ok(()) };
        if self.has_imported_aof(old) && !self.aof.is_locked() {
            // Otherwise a later start with `appendonly yes` would import those files again.
            self.prepare_aof()?;
            self.mark_aof_off(None)?;
        }
        self.cut_torn_tail()?;
        if let Some(old) = &mut self.version_1 {
            old.remove()?;
        }
        self.version_1 = None;
        self.notices.push("The files of format version 1 have been converted".into());
        Ok(())
    }

    /// See [`Store::leftovers`].
    pub fn snapshot_leftovers(&self) -> impl FnOnce() + use<> {
        self.snapshots.leftovers(None)
    }

    pub fn has_lost_aof_manifest(&self) -> bool {
        self.aof
            .reread()
            .is_ok_and(|aof| !aof.has_manifest && aof.files().is_ok_and(|it| !it.is_empty()))
    }

    /// What can be recovered of the AOF, if its manifest or one of its files is missing.
    pub fn salvage_aof(&self, locks: bool) -> Result<Option<Salvage>, Error> {
        let mut aof = self.aof.reread()?;
        if locks && !aof.files()?.is_empty() {
            aof.lock()?;
        }
        aof.salvage(self.aof_manifest())
    }

    /// The stores that hold data, for `ostraca check`.
    pub fn stores(&self, with_aof: bool) -> Result<Vec<Store>, Error> {
        let mut old = Store::of_version_1(self.snapshots.disk.clone());
        old.read()?;
        let mut stores = vec![self.snapshots.reread()?];
        if old.manifest.owner.as_ref().is_none_or(|owner| *owner == self.names.dbfilename) {
            stores.push(old);
        }
        if with_aof {
            stores.push(self.aof.reread()?);
        }
        stores.retain(|store| store.manifest.has_data());
        Ok(stores)
    }
}
