//! The scripts that EVALSHA can name.
//!
//! Invariant: a script leaves the cache only in an op that holds every shard, and a request for a
//! script that its planner did not find holds every shard too. So every run is ordered against
//! loading and flushing. A plan never goes stale, since the shards that a script needs follow from
//! its text.
//!
//! Each thread remembers the scripts that it has used, so that a hot one takes no lock. It has at
//! most two such shortcuts for each cached script, and forgets them all when any script leaves.

use super::guess::Guesser;
use super::pace::Pace;
use dashmap::DashMap;
use ostraca_lua::{Reach, Script, Sha, sha1_hex};
use ostraca_runtime::lock;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use xxhash_rust::xxh3::xxh3_64;

/// As in Redis, only so many of the scripts that EVAL brought are kept.
const MAX_EVICTABLE: usize = 500;

pub struct Cached {
    pub script: Script,
    last_use: AtomicU64,
    pub(super) pace: Pace,
    pub(super) guesser: Guesser,
}

/// Cloning it writes to no memory that threads share.
pub type Handle = Rc<Arc<Cached>>;

#[derive(Default)]
pub struct Cache {
    scripts: DashMap<Sha, Arc<Cached>>,
    evictable: Mutex<Vec<Arc<Cached>>>,
    /// Goes up by two for each new script. A use is stamped between two of those.
    clock: AtomicU64,
    removals: AtomicU64,
    flushes: AtomicU64,
    source_bytes: AtomicUsize,
}

#[derive(Default)]
struct Shortcuts {
    /// The cache's count of removals when these were made. A later removal makes them obsolete.
    removals: u64,
    /// By a quick hash of the digest or text that found them.
    scripts: HashMap<u64, Handle>,
}

thread_local! {
    static SHORTCUTS: RefCell<Shortcuts> = RefCell::default();
}

/// Lets go of the scripts that this thread has used, which its shortcuts keep alive.
pub fn forget_shortcuts() {
    SHORTCUTS.take();
}

impl Cache {
    /// Finds a script by its digest, in either letter case.
    pub fn by_sha(&self, sha: &[u8]) -> Option<Handle> {
        let mut sha = Sha::try_from(sha).ok()?;
        sha.make_ascii_lowercase();
        self.find(&sha, |script| *script.sha() == sha, || sha)
    }

    pub fn by_source(&self, source: &[u8]) -> Option<Handle> {
        self.find(source, |script| script.source() == source, || sha1_hex(source))
    }

    fn find(
        &self,
        name: &[u8],
        is_meant: impl Fn(&Script) -> bool,
        sha: impl FnOnce() -> Sha,
    ) -> Option<Handle> {
        SHORTCUTS.with_borrow_mut(|shortcuts| {
            let (removals, hash) = (self.removals.load(Relaxed), xxh3_64(name));
            if shortcuts.removals != removals {
                *shortcuts = Shortcuts { removals, scripts: HashMap::new() };
            }
            if let Some(known) = shortcuts.scripts.get(&hash).filter(|it| is_meant(&it.script)) {
                return Some(Rc::clone(known));
            }
            let found = Rc::new(Arc::clone(&*self.scripts.get(&sha())?));
            shortcuts.scripts.insert(hash, Rc::clone(&found));
            Some(found)
        })
    }

    pub fn note_use(&self, cached: &Cached) {
        let stamp = self.clock.load(Relaxed) + 1;
        if cached.last_use.load(Relaxed) != stamp {
            cached.last_use.store(stamp, Relaxed);
        }
    }

    pub fn insert(&self, script: Script, is_evictable: bool) -> Handle {
        let last_use = AtomicU64::new(self.clock.fetch_add(2, Relaxed) + 2);
        let is_proved = script.reach() != Reach::Anything;
        let guesser = Guesser::new(if is_proved { Reach::Anything } else { script.first_try() });
        let cached = Arc::new(Cached { script, pace: Pace::default(), guesser, last_use });
        let is_new = self.scripts.insert(*cached.script.sha(), Arc::clone(&cached)).is_none();
        if is_new {
            self.source_bytes.fetch_add(cached.script.source().len(), Relaxed);
        }
        if is_new && is_evictable {
            lock(&self.evictable).push(Arc::clone(&cached));
        }
        Rc::new(cached)
    }

    /// Evicts the least recently used scripts that are over the limit, and returns how many.
    pub fn trim(&self) -> usize {
        let mut evictable = lock(&self.evictable);
        let excess = evictable.len().saturating_sub(MAX_EVICTABLE);
        if excess > 0 {
            evictable.sort_by_cached_key(|cached| cached.last_use.load(Relaxed));
            for old in evictable.drain(..excess) {
                self.scripts.remove(old.script.sha());
                self.source_bytes.fetch_sub(old.script.source().len(), Relaxed);
            }
            self.removals.fetch_add(1, Relaxed);
        }
        excess
    }

    pub fn flush(&self) {
        self.scripts.clear();
        self.source_bytes.store(0, Relaxed);
        lock(&self.evictable).clear();
        self.removals.fetch_add(1, Relaxed);
        self.flushes.fetch_add(1, Relaxed);
    }

    pub(super) fn flushes(&self) -> u64 {
        self.flushes.load(Relaxed)
    }

    pub fn len(&self) -> usize {
        self.scripts.len()
    }

    pub fn source_bytes(&self) -> usize {
        self.source_bytes.load(Relaxed)
    }
}

#[test]
fn a_thread_keeps_its_shortcuts_however_many_scripts_it_uses() {
    let cache = Cache::default();
    let load = |number| {
        let source = format!("return {number:05}");
        let script = Script::new(source.as_bytes(), |_| ostraca_lua::CommandKeys::Other);
        let sha = *cache.insert(script.unwrap(), false).script.sha();
        cache.by_sha(&sha).unwrap()
    };
    let handles: Vec<_> = (0..1500).map(load).collect();
    let is_kept = |it: &&Handle| Rc::ptr_eq(it, &cache.by_sha(it.script.sha()).unwrap());
    assert_eq!(handles.iter().filter(is_kept).count(), 1500);
    assert_eq!(cache.source_bytes(), 1500 * 12);
}
