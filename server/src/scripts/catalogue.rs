//! What a thread without the control shard may know of the libraries, and its own copies of those
//! that are stateless.
//!
//! Invariant: the catalogue changes only in an op that holds every shard, so it is exact for a
//! running function. Each thread remembers what it has used, so that a call takes no lock, and
//! forgets it all when the version changes.

use super::guess::Guesser;
use ostraca_commands::Registry;
use ostraca_keyspace::CommandError;
use ostraca_keyspace::stats::Account;
use ostraca_lua::{DEFAULT_MEMORY_LIMIT, Flags, JsonSettings, Libraries, Library, Reach};
use ostraca_runtime::lock;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

pub(super) struct LibraryEntry {
    name: String,
    source: Vec<u8>,
    /// What any of its functions can touch.
    pub reach: Reach,
    pub is_stateless: bool,
}

pub(super) struct FunctionEntry {
    pub library: Arc<LibraryEntry>,
    pub flags: Flags,
    pub guesser: Guesser,
}

/// Cloning it writes to no memory that threads share.
type Handle = Rc<Arc<FunctionEntry>>;

#[derive(Default)]
pub struct Catalogue {
    summary: Mutex<Summary>,
    version: AtomicU64,
}

#[derive(Default)]
pub struct Summary {
    pub libraries: usize,
    pub functions: usize,
    pub source_bytes: usize,
    /// By their names in lower case.
    entries: HashMap<Vec<u8>, Arc<FunctionEntry>>,
    by_library: BTreeMap<String, Arc<LibraryEntry>>,
    /// The settings of `cjson` in all Lua states for functions.
    json: Arc<JsonSettings>,
}

thread_local! {
    /// Each with the version that it belongs to. They are apart because a worker may plan calls while
    /// it is in the middle of one.
    static SHORTCUTS: RefCell<(u64, HashMap<Vec<u8>, Handle>)> = RefCell::default();
    static COPIES: RefCell<Option<(u64, Libraries)>> = RefCell::default();
}

/// Frees this thread's Lua state for functions.
pub(super) fn forget_copies() {
    SHORTCUTS.take();
    COPIES.take();
}

impl Catalogue {
    pub fn summary(&self) -> MutexGuard<'_, Summary> {
        lock(&self.summary)
    }

    pub fn sources(&self) -> Vec<Vec<u8>> {
        self.summary().by_library.values().map(|library| library.source.clone()).collect()
    }

    /// Finds a function, whatever the case of its name.
    pub(super) fn find(&self, name: &[u8]) -> Option<Handle> {
        SHORTCUTS.with_borrow_mut(|(version, known)| {
            let current = self.version.load(Relaxed);
            if std::mem::replace(version, current) != current {
                known.clear();
            }
            if let Some(found) = known.get(name) {
                return Some(Rc::clone(found));
            }
            let name = name.to_ascii_lowercase();
            if !known.contains_key(&name) {
                let found = Arc::clone(self.summary().entries.get(&name)?);
                known.insert(name.clone(), Rc::new(found));
            }
            known.get(&name).cloned()
        })
    }

    pub(super) fn new_state(&self, heap: &Arc<Account>) -> Libraries {
        let json = Arc::clone(&self.summary().json);
        let mut libraries = Libraries::sharing(DEFAULT_MEMORY_LIMIT, json);
        libraries.set_meter(super::heap::meter(heap));
        libraries
    }

    /// Calls `work` with this thread's Lua state, into which it has loaded a stateless library.
    pub(super) fn with_copy(
        &self,
        library: &LibraryEntry,
        heap: &Arc<Account>,
        work: impl FnOnce(&mut Libraries) -> Result<(), CommandError>,
    ) -> Result<(), CommandError> {
        assert!(library.is_stateless, "any other function holds the control shard");
        COPIES.with_borrow_mut(|copies| {
            let current = self.version.load(Relaxed);
            copies.take_if(|(version, _)| *version != current);
            let (_, libraries) = copies.get_or_insert_with(|| (current, self.new_state(heap)));
            if libraries.library(&library.name).is_none() {
                // What it logs was logged when it was first loaded.
                let loaded = libraries.load(&library.source, false, true, &mut |_, _| {});
                loaded.map_err(super::lua_error)?;
            }
            work(libraries)
        })
    }

    pub(super) fn note_library(&self, commands: &Registry, library: &Library) {
        let reach = library.reach(|name| super::run::keys_of(commands, name));
        let is_stateless = library.is_stateless();
        // What a call has changed in Lua could not be taken back.
        let may_guess = is_stateless && reach == Reach::Anything;
        let first_try = if may_guess { library.first_try() } else { Reach::Anything };
        let (name, source) = (library.name.clone(), library.source.clone());
        let entry = Arc::new(LibraryEntry { name, source, reach, is_stateless });
        let mut summary = self.summary();
        for function in &library.functions {
            let (library, guesser) = (Arc::clone(&entry), Guesser::new(first_try));
            let name = function.name.to_ascii_lowercase().into_bytes();
            let function = FunctionEntry { library, flags: function.flags, guesser };
            summary.entries.insert(name, Arc::new(function));
        }
        summary.by_library.insert(library.name.clone(), entry);
    }

    /// Ends a change: drops what `libraries` no longer has.
    pub(super) fn settle(&self, libraries: &Libraries) {
        let mut summary = self.summary();
        summary.libraries = libraries.list().len();
        summary.functions = libraries.function_count();
        summary.source_bytes = libraries.source_bytes();
        if summary.by_library.len() > summary.libraries {
            summary.by_library.retain(|name, _| libraries.library(name).is_some());
        }
        if summary.entries.len() > summary.functions {
            summary.entries.retain(|name, _| libraries.function(name).is_some());
        }
        self.renew_version();
    }

    /// Returns what there was.
    pub(super) fn clear(&self) -> Summary {
        let old = std::mem::take(&mut *self.summary());
        self.renew_version();
        old
    }

    /// No two catalogues with functions share a version, since one thread may serve several.
    fn renew_version(&self) {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        self.version.store(NEXT.fetch_add(1, Relaxed), Relaxed);
    }
}
