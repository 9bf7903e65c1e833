//! Which data a start loads. `docs/persistence.md` has the same rules as a table.
//!
//! Invariant: choosing changes no file, so a server starts from a folder that it cannot write to.

use super::DataDir;
use crate::error::if_present;
use crate::fingerprint::Fingerprint;
use crate::{Error, Import, Input, Names, Saved, Store, import};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    RedisAof,
    Aof,
    Version1,
    /// The shards' files of the last save.
    Snapshot,
    /// `dbfilename` itself.
    Rdb,
    Nothing,
}

#[allow(clippy::large_enum_variant, reason = "there is one value for each load")]
pub enum Data {
    Own(Saved),
    Import(Import),
    Nothing,
}

pub struct Choice {
    pub origin: Origin,
    /// What was chosen and why, for the server log.
    pub reason: String,
}

fn chosen(origin: Origin, reason: String) -> Result<Choice, Error> {
    Ok(Choice { origin, reason })
}

/// Fails if the store has data files but no manifest.
fn ensure_manifest(store: &Store) -> Result<(), Error> {
    match store.files()?.first().filter(|_| !store.has_manifest) {
        None => Ok(()),
        Some((name, _)) => Err(Error::Refused(format!(
            "{name} is here, but {} is not. Put the manifest back, make a new one with \
             `ostraca check --repair`, or move that file and its siblings to another folder.",
            store.manifest_name()
        ))),
    }
}

impl DataDir {
    pub fn choose(&mut self, appendonly: bool) -> Result<Choice, Error> {
        let disk = self.snapshots.disk.clone();
        self.snapshots.read()?;
        let rdb = Fingerprint::of_rdb(&*disk, &self.names.dbfilename);
        self.known_rdb = rdb.as_ref().ok().copied().flatten();
        self.is_snapshot_stale = rdb.is_ok() && !self.snapshot_matches(self.known_rdb);
        if appendonly {
            self.aof.read()?;
        }
        let mut version_1 = Store::of_version_1(disk);
        let is_new = !self.snapshots.manifest.has_data() && !self.aof.manifest.has_data();
        if is_new {
            version_1.read()?;
        }
        let owner = version_1.manifest.owner.as_ref();
        let is_available = version_1.manifest.has_data()
            && owner.is_none_or(|owner| *owner == self.names.dbfilename);
        let available = is_available.then_some(&version_1);

        let aof = if appendonly { self.choose_aof(available)? } else { None };
        let choice = match aof {
            Some(choice) => choice,
            None => self.choose_snapshot(rdb?, available, appendonly)?,
        };
        match choice.origin {
            Origin::Version1 => self.version_1 = Some(version_1),
            Origin::Nothing if is_new && !self.snapshots.has_manifest => {
                ensure_manifest(&version_1)?
            }
            _ => {}
        }
        self.is_aof_ours = choice.origin == Origin::Aof;
        Ok(choice)
    }

    fn choose_aof(&self, version_1: Option<&Store>) -> Result<Option<Choice>, Error> {
        let own = &self.aof.manifest;
        let redis = import::aof_fingerprint(&*self.aof.disk, &self.names)?;
        let is_imported = redis == own.marks.redis_aof
            || version_1.is_some_and(|store| self.has_imported_aof(store));
        let choice = if redis.is_some() && !is_imported {
            let why = if own.marks.redis_aof.is_some() {
                "they changed while ostraca was stopped"
            } else {
                "appendonly is yes, and ostraca has not seen them before"
            };
            chosen(Origin::RedisAof, format!("Loading Redis's append-only files: {why}"))
        } else if own.has_data() && !own.is_off {
            let name = self.aof.manifest_name();
            chosen(Origin::Aof, format!("Loading the AOF of {name}: appendonly is yes"))
        } else {
            return ensure_manifest(&self.aof).map(|()| None);
        };
        choice.map(Some)
    }

    fn choose_snapshot(
        &self,
        rdb: Option<Fingerprint>,
        version_1: Option<&Store>,
        appendonly: bool,
    ) -> Result<Choice, Error> {
        let name = &self.names.dbfilename;
        let aof = &self.aof.manifest;
        if let Some(old) = version_1.map(|store| &store.manifest)
            && (rdb.is_none() || old.imported.contains(name) || appendonly)
        {
            let reason = "Loading the files of ostraca.manifest: they are of format version 1";
            return chosen(Origin::Version1, reason.into());
        }
        let note = if !appendonly {
            "appendonly is no"
        } else if aof.is_off {
            "the AOF was switched off"
        } else {
            "there is no AOF"
        };
        if aof.is_off && rdb.is_some() && rdb == aof.marks.older_rdb {
            chosen(Origin::Nothing, format!("Starting empty: {note}, and {name} is older still"))
        } else if self.snapshot_matches(rdb) {
            chosen(Origin::Snapshot, format!("Loading the last save of {name}: {note}"))
        } else if rdb.is_some() {
            let reason = format!("Loading {name}: {note}, and it is not ostraca's last save here");
            chosen(Origin::Rdb, reason)
        } else {
            chosen(Origin::Nothing, format!("Starting empty: {note}, and there is no {name}"))
        }
    }

    /// Whether `rdb` is what the last save left as `dbfilename`.
    pub(super) fn snapshot_matches(&self, rdb: Option<Fingerprint>) -> bool {
        let Store { manifest, disk, .. } = &self.snapshots;
        let is_unfinished = || {
            let merged = manifest.snapshot.map(|set| self.snapshots.merged_name(set));
            merged.is_some_and(|name| disk.open(&name, 0).is_ok())
        };
        manifest.has_data()
            && (rdb == manifest.marks.rdb || rdb == manifest.marks.replaces && is_unfinished())
    }

    pub(super) fn has_imported_aof(&self, version_1: &Store) -> bool {
        let Names { appenddirname, appendfilename, .. } = &self.names;
        let mut imported = version_1.manifest.imported.iter();
        imported.any(|name| name == appenddirname || name == appendfilename)
    }

    /// Whether there is an AOF, ostraca's or Redis's, that `appendonly yes` would load.
    pub fn has_aof(&self) -> bool {
        let Ok(Store { manifest, .. }) = self.aof.reread() else { return false };
        let redis = import::aof_fingerprint(&*self.aof.disk, &self.names).ok().flatten();
        let is_mine = manifest.owner.as_ref() == Some(&self.names.dbfilename);
        is_mine && manifest.has_data() && !manifest.is_off
            || redis.is_some() && redis != manifest.marks.redis_aof
    }

    /// What `DEBUG RELOAD NOSAVE` loads: the choice of a start without the AOF.
    pub fn choose_again(&mut self) -> Result<Origin, Error> {
        if !self.snapshots.is_locked() {
            self.snapshots.read()?;
        }
        self.known_rdb = Fingerprint::of_rdb(&*self.snapshots.disk, &self.names.dbfilename)?;
        self.is_snapshot_stale = !self.snapshot_matches(self.known_rdb);
        Ok(if self.is_snapshot_stale { Origin::Rdb } else { Origin::Snapshot })
    }

    pub fn open(&self, origin: Origin) -> Result<Data, Error> {
        let disk = &*self.snapshots.disk;
        Ok(match (origin, &self.version_1) {
            (Origin::RedisAof, _) => Data::Import(Import::of_aof(disk, &self.names)?),
            (Origin::Aof, _) => Data::Own(self.aof.saved()?),
            (Origin::Version1, Some(store)) => Data::Own(store.saved()?),
            (Origin::Snapshot, _) => Data::Own(self.snapshots.saved()?),
            (Origin::Rdb, _) => Data::Import(Import::of_rdb(disk, &self.names.dbfilename)?),
            (Origin::Nothing | Origin::Version1, _) => Data::Nothing,
        })
    }

    /// Whether `dbfilename` holds the same data as the shards' files, and so can stand in for them.
    pub fn is_rdb_current(&self) -> bool {
        self.known_rdb.is_some() && self.known_rdb == self.snapshots.manifest.marks.rdb
    }

    /// `dbfilename`, if there is one.
    pub fn open_rdb(&self) -> Result<Option<Input<'static>>, Error> {
        let name = &self.names.dbfilename;
        if name.is_empty() {
            return Ok(None);
        }
        if_present(Input::open(&*self.snapshots.disk, name))
    }
}
