//! The keys of one shard that connections WATCH.
//!
//! Invariant: as in Redis, removing a key that had already expired at WATCH does not break the
//! watch.

use std::collections::HashMap;

#[derive(Clone)]
pub(crate) struct Watch {
    client: u64,
    is_broken: bool,
    /// The key was there but expired, so its removal is no change.
    was_expired: bool,
}

/// A map from a database and a key to a `T`.
pub(crate) struct KeyMap<T>(HashMap<u32, HashMap<Box<[u8]>, T>>);

impl<T> Default for KeyMap<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Default> KeyMap<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.values().map(HashMap::len).sum()
    }

    pub(crate) fn get(&self, db: u32, key: &[u8]) -> Option<&T> {
        self.0.get(&db)?.get(key)
    }

    pub(crate) fn get_mut(&mut self, db: u32, key: &[u8]) -> Option<&mut T> {
        self.0.get_mut(&db)?.get_mut(key)
    }

    pub(crate) fn get_or_default(&mut self, db: u32, key: &[u8]) -> &mut T {
        self.0.entry(db).or_default().entry(key.into()).or_default()
    }

    pub(crate) fn remove(&mut self, db: u32, key: &[u8]) {
        if let Some(keys) = self.0.get_mut(&db) {
            keys.remove(key);
            if keys.is_empty() {
                self.0.remove(&db);
            }
        }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values().flat_map(HashMap::values)
    }

    pub fn keys(&self, db: u32) -> impl Iterator<Item = &[u8]> {
        self.0.get(&db).into_iter().flat_map(HashMap::keys).map(|key| &**key)
    }
}

#[derive(Default)]
pub struct Watches(KeyMap<Vec<Watch>>);

impl Watches {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The number of watched keys.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn keys(&self, db: u32) -> impl Iterator<Item = &[u8]> {
        self.0.keys(db)
    }

    pub(crate) fn add(&mut self, db: u32, key: &[u8], client: u64, was_expired: bool) {
        let watches = self.0.get_or_default(db, key);
        if watches.iter().all(|watch| watch.client != client) {
            watches.push(Watch { client, is_broken: false, was_expired });
        }
    }

    /// A key's watches, if it has any, for [`Self::restore`].
    pub(crate) fn save(&self, db: u32, key: &[u8]) -> Option<Vec<Watch>> {
        self.0.get(db, key).cloned()
    }

    pub(crate) fn restore(&mut self, db: u32, key: &[u8], watches: Vec<Watch>) {
        *self.0.get_or_default(db, key) = watches;
    }

    /// Records a change. `is_gone` says that it only removed the key.
    pub(crate) fn touch(&mut self, db: u32, key: &[u8], is_gone: bool) {
        for watch in self.0.get_mut(db, key).into_iter().flatten() {
            watch.is_broken |= !(std::mem::take(&mut watch.was_expired) && is_gone);
        }
    }

    /// Records that a key, missing or expired, is replaced by one that is missing or expired.
    pub(crate) fn stays_gone(&mut self, db: u32, key: &[u8], was_stored: bool, is_stored: bool) {
        for watch in self.0.get_mut(db, key).into_iter().flatten() {
            watch.is_broken |= was_stored && !watch.was_expired;
            watch.was_expired = is_stored;
        }
    }

    /// Ends a watch, and returns whether the key stayed as it was.
    pub(crate) fn remove(&mut self, db: u32, key: &[u8], client: u64, is_expired: bool) -> bool {
        let Some(watches) = self.0.get_mut(db, key) else { return true };
        let Some(index) = watches.iter().position(|watch| watch.client == client) else {
            return true;
        };
        let watch = watches.swap_remove(index);
        if watches.is_empty() {
            self.0.remove(db, key);
        }
        !watch.is_broken && (watch.was_expired || !is_expired)
    }
}
