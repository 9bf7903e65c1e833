//! The libraries of functions, which live in the control shard.
//!
//! Invariant: they change only through [`Functions::change`], which keeps the [`Catalogue`] true.

use super::catalogue::{self, Catalogue};
use crate::scripts::Scripts;
use ostraca_engine::ControlContext;
use ostraca_lua::{Error, Libraries, Library, RestorePolicy};

/// Has no Lua state until a library is loaded, nor while a function runs.
#[derive(Default)]
pub struct Functions(pub(super) Option<Box<Libraries>>);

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
        let old = scripts.functions.clear();
        for shard_id in db.engine.sharding().data().iter() {
            db.engine.run_on(shard_id, |_| catalogue::forget_copies());
        }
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
        let create = || Box::new(catalogue.new_state(&scripts.function_heap));
        let libraries = db.control::<Functions>().0.get_or_insert_with(create);
        let result = change(libraries, catalogue);
        catalogue.settle(libraries);
        result
    }
}
