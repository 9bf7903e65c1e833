//! The generations that rewrites have replaced, kept so that data can be read as of an earlier time.
//!
//! ```text
//! appendonly.aof.ostraca-history/
//!   appendonly.aof.ostraca-5-1767225600.history    the manifest that generation 5 replaced, and when
//!   appendonly.aof.ostraca-3-0.rdb  -3-0.aof ...   a second name for each file that it lists
//! ```
//!
//! Invariant: no start reads this folder, so any of it may be removed at any time.

use crate::aof::Commands;
use crate::error::{InFile, if_present};
use crate::manifest::Manifest;
use crate::store::{join, read_text, write_text};
use crate::{Error, Saved, Store};
use std::collections::BTreeSet;
use std::io::ErrorKind;

/// A manifest that a rewrite has replaced.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Replaced {
    /// The generation that took its place.
    successor: u64,
    /// Unix seconds.
    pub time: i64,
}

impl Replaced {
    /// Given what follows the store's prefix in its file's name.
    fn parse(suffix: &str) -> Option<Self> {
        let (successor, time) =
            suffix.strip_prefix('-')?.strip_suffix(".history")?.split_once('-')?;
        Some(Self { successor: successor.parse().ok()?, time: time.parse().ok()? })
    }
}

/// Why there is no data as of some time.
pub enum Uncovered {
    /// The earliest time that is covered, if any is.
    TooEarly(Option<i64>),
    /// The AOF was not written after the first time, until the second if it was begun again.
    Gap(i64, Option<i64>),
}

/// The history of one store. It takes no lock of its own: only the store's owner may change it.
pub struct History(Store);

impl Store {
    pub fn history(&self) -> History {
        History(self.moved_to(self.path("-history")))
    }

    /// Adds the current files to the history, before generation `successor` replaces them.
    pub fn keep_in_history(&self, successor: u64, time: i64) -> Result<(), Error> {
        if self.manifest.aofs.is_empty() {
            return Ok(());
        }
        let history = self.history();
        let Manifest { snapshot, aofs, .. } = self.manifest.clone();
        let kept = history.view(Manifest { snapshot, aofs, ..Manifest::default() });
        self.disk.create_folder(&kept.folder).in_file(&kept.folder)?;
        for (from, to) in self.listed().iter().zip(kept.listed()) {
            match self.disk.link(from, &to) {
                // The generation before lists the AOF that followed it.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                linked => linked.in_file(&to)?,
            }
        }
        write_text(
            &*self.disk,
            &history.name(Replaced { successor, time }),
            &kept.manifest.to_text(),
        )?;
        kept.sync()?;
        self.sync()
    }

    /// The data as it was at the end of the second `time`, from the AOF or its history.
    pub fn saved_as_of(&self, time: i64) -> Result<Result<Saved, Uncovered>, Error> {
        let history = self.history();
        let mut older = history.list()?;
        let (mut replaced_store, mut goes_on) = (None, !self.manifest.is_off);
        let mut later_start = None;
        loop {
            let store = replaced_store.as_ref().unwrap_or(self);
            let start = store.first_time()?;
            if let Some(start) = start.filter(|start| *start <= time) {
                let end = if goes_on { time } else { store.last_time()?.unwrap_or(start) };
                if time > end {
                    return Ok(Err(Uncovered::Gap(end, later_start)));
                }
                let mut saved = store.saved()?;
                saved.aof.stop_after(time);
                return Ok(Ok(saved));
            }
            later_start = start.or(later_start);
            let Some(replaced) = older.pop() else {
                return Ok(Err(Uncovered::TooEarly(later_start)));
            };
            let base = store.manifest.snapshot.map(|set| set.generation);
            let store = replaced_store.insert(history.open(replaced)?);
            goes_on = store.manifest.aofs.last().map(|aof| aof.set.generation) == base;
        }
    }

    /// The first second as of which these files give the data.
    fn first_time(&self) -> Result<Option<i64>, Error> {
        let Saved { mut snapshot, mut aof } = self.saved()?;
        let base = snapshot.first_mut().and_then(|input| input.rdb_time());
        let (mut commands, mut has_undated) = (Commands::default(), false);
        while aof.next_round(&mut commands)? && aof.time().is_none() {
            has_undated = true;
            commands.clear();
        }
        Ok(if has_undated { aof.time() } else { base.or(aof.time()) })
    }

    fn last_time(&self) -> Result<Option<i64>, Error> {
        let mut aof = self.saved()?.aof;
        aof.skip_to_end()?;
        Ok(aof.time())
    }
}

impl History {
    fn name(&self, Replaced { successor, time }: Replaced) -> String {
        self.0.path(&format!("-{successor}-{time}.history"))
    }

    fn view(&self, manifest: Manifest) -> Store {
        let mut store = self.0.moved_to(self.0.folder.clone());
        store.manifest = manifest;
        store
    }

    fn open(&self, replaced: Replaced) -> Result<Store, Error> {
        let file = self.name(replaced);
        let text = read_text(&*self.0.disk, &file)?.unwrap_or_default();
        let manifest =
            Manifest::parse(&text).map_err(|fault| Error::At { file, offset: 0, fault })?;
        Ok(self.view(manifest))
    }

    /// The oldest first.
    pub fn list(&self) -> Result<Vec<Replaced>, Error> {
        let Store { disk, folder, prefix, .. } = &self.0;
        let names = if_present(disk.list(folder).in_file(&join(folder, ".")))?.unwrap_or_default();
        let parse = |name: &String| Replaced::parse(name.strip_prefix(prefix)?);
        Ok(names.iter().filter_map(parse).collect::<BTreeSet<_>>().into_iter().collect())
    }

    /// The disk space that a generation takes. The AOF that followed it counts as its successor's.
    pub fn bytes(&self, replaced: Replaced) -> u64 {
        let Ok(mut store) = self.open(replaced) else { return 0 };
        store.manifest.aofs.retain(|aof| aof.set.generation != replaced.successor);
        let (base, aofs) = store.sizes();
        base + aofs
    }

    /// Removes all but the newest `count` generations, and the files that no other needs.
    pub fn keep_newest(&self, count: usize) -> Result<(), Error> {
        let (all, disk) = (self.list()?, &self.0.disk);
        let mut needed = BTreeSet::new();
        for (index, replaced) in all.iter().enumerate() {
            match self.open(*replaced) {
                Ok(store) if index + count >= all.len() => needed.extend(store.listed()),
                _ => _ = if_present(disk.remove(&self.name(*replaced)).in_file(&self.0.folder))?,
            }
        }
        for (name, _) in self.0.files()?.iter().filter(|(name, _)| !needed.contains(name)) {
            if_present(disk.remove(name).in_file(name))?;
        }
        Ok(())
    }
}
