//! The libraries of functions, which live in the control shard.
//!
//! Invariant: they change only through [`Functions::change`], which keeps the [`Catalogue`] true.

use crate::engine::Keyspace;
use crate::lock;
use ostraca_scripting::{DEFAULT_MEMORY_LIMIT, Error, Flags, Libraries, Library, RestorePolicy};
use std::collections::HashSet;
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
    /// Of the Lua state, when the libraries last changed.
    pub lua_bytes: usize,
    /// The names of the `no-writes` functions, in lower case.
    pub read_only: HashSet<Vec<u8>>,
}

impl Catalogue {
    pub fn summary(&self) -> MutexGuard<'_, Summary> {
        lock(&self.0)
    }
}

impl Functions {
    pub fn list(&self) -> impl Iterator<Item = &Library> {
        self.0.iter().flat_map(|libraries| libraries.list())
    }

    pub fn load(db: &mut Keyspace<'_>, source: &[u8], replace: bool) -> Result<String, Error> {
        let is_trusted = db.is_replay();
        Self::change(db, |libraries| match libraries.load(source, replace, &mut super::log) {
            // What loaded in time once must load again, however slow this machine is now.
            Err(_) if is_trusted => {
                libraries.restore(&[source], RestorePolicy::Replace, true, &mut super::log)?;
                Ok(String::new())
            }
            result => result,
        })
    }

    /// Loads all of the sources or none. Those that are not trusted have a time limit.
    pub fn restore(
        db: &mut Keyspace<'_>,
        sources: &[Vec<u8>],
        policy: RestorePolicy,
        is_trusted: bool,
    ) -> Result<(), Error> {
        let sources: Vec<_> = sources.iter().map(Vec::as_slice).collect();
        Self::change(db, |libraries| {
            libraries.restore(&sources, policy, is_trusted, &mut super::log)
        })
    }

    pub fn delete(db: &mut Keyspace<'_>, name: &[u8]) -> Result<(), Error> {
        Self::change(db, |libraries| libraries.delete(name))
    }

    pub fn flush(db: &mut Keyspace<'_>) {
        db.control().functions.0 = None;
        *db.server.scripts.functions.summary() = Summary::default();
    }

    fn change<T>(db: &mut Keyspace<'_>, change: impl FnOnce(&mut Libraries) -> T) -> T {
        let catalogue = &db.server.scripts.functions;
        let create = || Box::new(Libraries::new(DEFAULT_MEMORY_LIMIT));
        let libraries = db.control().functions.0.get_or_insert_with(create);
        let result = change(libraries);
        let functions = || libraries.list().flat_map(|library| &library.functions);
        *catalogue.summary() = Summary {
            libraries: libraries.list().len(),
            functions: functions().count(),
            source_bytes: libraries.list().map(|library| library.source.len()).sum(),
            lua_bytes: libraries.memory_used(),
            read_only: functions()
                .filter(|function| function.flags.contains(Flags::NO_WRITES))
                .map(|function| function.name.to_ascii_lowercase().into_bytes())
                .collect(),
        };
        result
    }
}
