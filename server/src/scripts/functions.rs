//! The libraries of functions, which live in the control shard.
//!
//! Invariant: they change only through [`Functions::change`], which keeps the [`Catalogue`] true.

use crate::scripts::Scripts;
use ostraca_commands::Registry;
use ostraca_engine::ControlContext;
use ostraca_lua::{DEFAULT_MEMORY_LIMIT, Error, Flags, Libraries, Library, Reach, RestorePolicy};
use ostraca_runtime::lock;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard};

/// Has no Lua state until a library is loaded, nor while a function runs.
#[derive(Default)]
pub struct Functions(pub(super) Option<Box<Libraries>>);

/// What a thread without the control shard may know of the libraries.
#[derive(Default)]
pub struct Catalogue(Mutex<Summary>);

#[derive(Default)]
pub struct Summary {
    pub libraries: usize,
    pub functions: usize,
    pub source_bytes: usize,
    /// The flags of each function by its name in lower case, and of some that are gone.
    pub(super) flags: HashMap<Vec<u8>, Flags>,
    /// What each of those can touch.
    pub(super) reaches: HashMap<Vec<u8>, Reach>,
    /// The source of each library, by its name.
    sources: BTreeMap<String, Vec<u8>>,
}

impl Catalogue {
    pub fn summary(&self) -> MutexGuard<'_, Summary> {
        lock(&self.0)
    }

    pub fn sources(&self) -> Vec<Vec<u8>> {
        self.summary().sources.values().cloned().collect()
    }

    fn note_library(&self, commands: &Registry, library: &Library) {
        let reach = library.reach(|name| super::run::keys_of(commands, name));
        let mut summary = self.summary();
        summary.sources.insert(library.name.clone(), library.source.clone());
        for function in &library.functions {
            let name = function.name.to_ascii_lowercase().into_bytes();
            summary.reaches.insert(name.clone(), reach);
            summary.flags.insert(name, function.flags);
        }
    }
}

impl Functions {
    pub fn list(&self) -> impl Iterator<Item = &Library> {
        self.0.iter().flat_map(|libraries| libraries.list())
    }

    /// Returns the library's name. A replay has no time limit.
    pub fn load(
        scripts: &Scripts,
        db: &mut ControlContext<'_, '_>,
        source: &[u8],
        replace: bool,
    ) -> Result<String, Error> {
        let (is_trusted, commands) = (db.is_replay(), &db.engine.commands);
        Self::change(scripts, db, |libraries, catalogue| {
            let name = libraries.load(source, replace, is_trusted, &mut super::log)?;
            if let Some(library) = libraries.library(&name) {
                catalogue.note_library(commands, library);
            }
            Ok(name)
        })
    }

    /// Loads all of the sources or none.
    pub fn restore(
        scripts: &Scripts,
        db: &mut ControlContext<'_, '_>,
        sources: &[Vec<u8>],
        policy: RestorePolicy,
    ) -> Result<(), Error> {
        let sources: Vec<_> = sources.iter().map(Vec::as_slice).collect();
        let (is_trusted, commands) = (db.is_replay(), &db.engine.commands);
        Self::change(scripts, db, |libraries, catalogue| {
            libraries.restore(&sources, policy, is_trusted, &mut super::log)?;
            for library in libraries.list() {
                catalogue.note_library(commands, library);
            }
            Ok(())
        })
    }

    pub fn delete(
        scripts: &Scripts,
        db: &mut ControlContext<'_, '_>,
        name: &[u8],
    ) -> Result<(), Error> {
        Self::change(scripts, db, |libraries, _| libraries.delete(name))
    }

    pub fn flush(scripts: &Scripts, db: &mut ControlContext<'_, '_>, in_background: bool) {
        let libraries = db.control::<Functions>().0.take();
        let old = std::mem::take(&mut *scripts.functions.summary());
        if in_background && libraries.is_some() {
            // As in Redis, the Lua state counts as one more object.
            db.engine.shared.lazyfree.discard(libraries, old.functions + 1, old.source_bytes);
        }
    }

    fn change<T>(
        scripts: &Scripts,
        db: &mut ControlContext<'_, '_>,
        change: impl FnOnce(&mut Libraries, &Catalogue) -> T,
    ) -> T {
        let catalogue = &scripts.functions;
        let create = || {
            let mut libraries = Libraries::new(DEFAULT_MEMORY_LIMIT);
            libraries.set_meter(super::heap::meter(&scripts.function_heap));
            Box::new(libraries)
        };
        let libraries = db.control::<Functions>().0.get_or_insert_with(create);
        let result = change(libraries, catalogue);
        let mut summary = catalogue.summary();
        summary.libraries = libraries.list().len();
        summary.functions = libraries.function_count();
        summary.source_bytes = libraries.source_bytes();
        if summary.sources.len() > summary.libraries {
            summary.sources.retain(|name, _| libraries.library(name).is_some());
        }
        if summary.flags.len() > 2 * summary.functions {
            summary.flags.retain(|name, _| libraries.function(name).is_some());
            summary.reaches.retain(|name, _| libraries.function(name).is_some());
        }
        result
    }
}
