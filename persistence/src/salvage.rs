//! Reads an AOF that has lost its manifest or some of its files, up to the first missing round.
//!
//! Invariant: what is read is a prefix of the order. An AOF is followed by the next only if it is
//! known to be whole, and the next is known to go on from it.

use crate::aof::SIGNATURE;
use crate::error::{InFile, if_present};
use crate::manifest::{Aof, Manifest};
use crate::store::copy;
use crate::{Error, FileSet, Input, Store, check_rdb};
use std::collections::BTreeMap;
use std::io::Write;

/// A store whose manifest, in memory only, lists what can be recovered.
pub struct Salvage {
    pub store: Store,
    /// The files that are missing.
    pub lost: Vec<String>,
    /// The AOFs that cannot be replayed, since a round before them is missing.
    cut_off: Vec<Aof>,
}

impl Store {
    /// `None` if neither the manifest nor a file of an AOF is missing. `blank` is the manifest to
    /// fill if that is.
    pub(crate) fn salvage(mut self, blank: Manifest) -> Result<Option<Salvage>, Error> {
        let mut lost = Vec::new();
        let has_lost_manifest = !self.has_manifest && !self.files()?.is_empty();
        if has_lost_manifest {
            lost.push(self.manifest_name());
            self.manifest = self.manifest_from_files(blank)?;
        }
        for name in
            self.manifest.aofs.iter().flat_map(|aof| self.aof_names(aof.set)).collect::<Vec<_>>()
        {
            if if_present(self.disk.open(&name, 0).in_file(&name))?.is_none() {
                self.missing.push(name);
            }
        }
        lost.extend(self.missing.clone());
        if lost.is_empty() {
            return Ok(None);
        }
        if !has_lost_manifest && self.reread()?.manifest != self.manifest {
            return Err(Error::Refused("the AOF is being rewritten; try again".into()));
        }

        let mut rest = std::mem::take(&mut self.manifest.aofs).into_iter();
        let mut cut_off = Vec::new();
        while let Some(listed) = rest.next() {
            let (rounds, is_sound, needs_base) = self.read_alone(listed)?;
            if needs_base && self.manifest.snapshot.is_none_or(|base| base != listed.set) {
                cut_off.push(listed);
                break;
            }
            let is_complete =
                !self.aof_names(listed.set).iter().any(|it| self.missing.contains(it));
            let is_whole = is_sound && listed.rounds.map_or(is_complete, |all| all == rounds);
            let is_closed = is_whole && (listed.rounds.is_some() || rest.len() > 0);
            self.manifest.aofs.push(Aof { rounds: is_closed.then_some(rounds), ..listed });
            if !is_whole {
                break;
            }
        }
        cut_off.extend(rest);
        if !self.manifest.has_data() {
            return Err(Error::Refused(format!(
                "{} is missing, and so is the AOF's base",
                lost[0]
            )));
        }
        Ok(Some(Salvage { store: self, lost, cut_off }))
    }

    /// The newest base that is whole, and every AOF from its generation on.
    fn manifest_from_files(&self, blank: Manifest) -> Result<Manifest, Error> {
        /// Its number of files, and whether any is of a base and of an AOF.
        type Generation = (usize, bool, bool);
        let mut generations = BTreeMap::<u64, Generation>::new();
        for (name, generation) in self.files()? {
            let Some((stem, extension @ ("rdb" | "aof"))) = name.rsplit_once('.') else { continue };
            let shard = stem.rsplit('-').next().and_then(|it| it.parse::<usize>().ok());
            let (files, has_base, has_aof) = generations.entry(generation).or_default();
            *files = (shard.unwrap_or(0) + 1).max(*files);
            *if extension == "rdb" { has_base } else { has_aof } = true;
        }
        let sets = |is_wanted: fn(&Generation) -> bool| {
            let wanted = generations.iter().filter(move |(_, found)| is_wanted(found));
            wanted.map(|(&generation, &(files, ..))| FileSet { generation, files })
        };
        let is_whole = |name: &String| Input::open(&*self.disk, name).and_then(check_rdb).is_ok();
        let snapshot = sets(|it| it.1).rfind(|set| self.snapshot_names(*set).iter().all(is_whole));
        if snapshot.is_none() && generations.values().next().is_some_and(|first| first.1) {
            let name = self.manifest_name();
            return Err(Error::Refused(format!(
                "{name} is missing, and the AOF's base is damaged"
            )));
        }
        let first = snapshot.map_or(0, |set| set.generation);
        let aofs = sets(|it| it.2).filter(|set| set.generation >= first);
        let aofs = aofs.map(|set| Aof { set, rounds: None, has_signature: true }).collect();
        Ok(Manifest { snapshot, aofs, ..blank })
    }

    /// An AOF's rounds up to the first that is missing, whether its files hold nothing else, and
    /// whether it goes on only from a base of its own.
    fn read_alone(&self, aof: Aof) -> Result<(u64, bool, bool), Error> {
        let mut reader = self.open_aofs(&[Aof { rounds: None, ..aof }])?;
        let is_undamaged = reader.skip_to_end().is_ok();
        let ending = reader.ending();
        let is_sound = is_undamaged && ending.torn().count() == 0 && ending.emptied.is_empty();
        Ok((ending.rounds, is_sound, reader.needs_base()))
    }
}

impl Salvage {
    /// Writes the manifest, and an empty file for each that is missing. Returns the files that keep
    /// the AOFs which were cut off. The store must be locked.
    pub fn restore(&mut self) -> Result<Vec<String>, Error> {
        let (store, mut copies) = (&mut self.store, Vec::new());
        let missing = std::mem::take(&mut store.missing);
        let cut_off = self.cut_off.iter().flat_map(|aof| store.aof_names(aof.set));
        for name in cut_off.filter(|name| !missing.contains(name)) {
            let kept = store.name_for_removed(&name, 0);
            copy(&*store.disk, &name, 0, &kept)?;
            copies.push(kept);
        }
        store.replace_manifest(store.manifest.clone())?;
        for name in store.listed().iter().filter(|name| missing.contains(name)) {
            let file = store.disk.create(name).in_file(name)?;
            (&*file).write_all(SIGNATURE).and_then(|()| file.sync()).in_file(name)?;
        }
        store.sync().map(|()| copies)
    }
}
