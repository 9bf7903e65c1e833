//! The view that a command is written against: the held shards, as one database.
//!
//! Invariant: a command cannot tell how many shards it holds. Reads hide expired and purged keys,
//! and change nothing. Every change passes the hooks in [`write_hooks`].

pub mod databases;
mod edit;
pub mod loads;
mod located;
pub mod notes;
mod strings;
mod tracking;
mod undo;
mod write_hooks;

pub use edit::Edit;
pub use located::Located;
pub use strings::StoredString;
pub(crate) use tracking::Readers;
pub(crate) use undo::Journal;
pub use write_hooks::{Deadline, OpenKey};

use crate::client::CallerFlags;
use crate::offload::Detached;
use crate::usage::{self, Meter, UsageCodec};
use crate::{Call, CommandError, Effect, Event, RuntimeState, Shard, Shared, Targets, hit_curve};
use ostraca_buffers::Slice;
use ostraca_config::KeyspaceEvents;
use ostraca_order::ShardSet;
use ostraca_protocol::{Args, Names, encode_command, encode_shared_command};
use ostraca_storage::collections::Hash;
use ostraca_storage::{Content, Entry, Extension, Object, Table};
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

pub struct Keyspace<'a> {
    pub(crate) call: Call<'a>,
    pub(crate) shared: &'a Shared,
    /// The held shards, in order of id.
    shards: &'a mut [Box<Shard>],
    /// A key that the executor has hashed already. It is recognised by its address.
    primed: (Option<&'a [u8]>, Located),
}

impl<'a> Deref for Keyspace<'a> {
    type Target = Call<'a>;

    #[inline]
    fn deref(&self) -> &Call<'a> {
        &self.call
    }
}

impl<'a> DerefMut for Keyspace<'a> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Call<'a> {
        &mut self.call
    }
}

/// The held shards.
impl<'a> Keyspace<'a> {
    #[inline]
    pub fn new(call: Call<'a>, shared: &'a Shared, shards: &'a mut [Box<Shard>]) -> Self {
        Self { call, shared, shards, primed: (None, Located::default()) }
    }

    /// A fresh view of some of the held shards, at the same position.
    #[inline]
    pub fn subview(&mut self, shards: Range<usize>) -> Keyspace<'_> {
        let Call { stats, client, scratch, effects, now, position, large_request, .. } =
            &mut self.call;
        let call = Call {
            position: *position,
            large_request: *large_request,
            ..Call::new(stats, scratch, effects, client, *now)
        };
        Keyspace::new(call, self.shared, &mut self.shards[shards])
    }

    #[inline(always)]
    pub fn prime(&mut self, key: Option<&'a [u8]>, located: Located) {
        self.primed = (key, located);
    }

    /// The held shards in order of id, including the control shard if it is held.
    #[inline(always)]
    pub fn held_shards(&self) -> &[Box<Shard>] {
        self.shards
    }

    pub fn holds(&self, ids: ShardSet) -> bool {
        ids.iter().all(|id| self.shards.binary_search_by_key(&id, |shard| shard.id).is_ok())
    }

    pub fn holds_everything(&self) -> bool {
        self.shards.len() > self.shared.sharding.shards()
    }

    /// The held shards that have keys.
    pub fn shards(&self) -> impl Iterator<Item = &Shard> + Clone {
        self.shards.iter().map(|shard| &**shard).filter(|shard| shard.control.is_none())
    }

    /// For work on whole shards. It bypasses the write hooks.
    pub fn shards_mut(&mut self) -> impl Iterator<Item = &mut Shard> {
        self.shards.iter_mut().map(|shard| &mut **shard).filter(|shard| shard.control.is_none())
    }

    /// One of [`Self::held_shards`].
    #[inline]
    pub fn shard_mut(&mut self, index: usize) -> &mut Shard {
        &mut self.shards[index]
    }

    /// The lowest of the held shards.
    pub fn home(&mut self) -> &mut Shard {
        &mut self.shards[0]
    }

    /// The selected database's held tables. They show expired keys too: see [`Self::is_live`].
    pub fn tables(&self) -> impl Iterator<Item = &Table> + Clone {
        self.shards().filter_map(|shard| shard.table(self.caller.db))
    }

    /// Puts a state in force on the held shards.
    pub fn replace_state(&mut self, state: &Arc<RuntimeState>) {
        self.call.scratch.adopt_state(state);
        for shard in &mut *self.shards {
            shard.state = Arc::clone(state);
        }
    }

    /// Finds a key's shard and hash. A key whose shard is not held is placed on the first, and
    /// [`Self::end_command`] reports it.
    #[inline(always)]
    pub fn locate(&self, key: &[u8]) -> Located {
        match self.primed {
            (Some(primed), located) if std::ptr::eq(primed, key) => located,
            _ => self.locate_anew(key),
        }
    }

    #[inline(never)]
    fn locate_anew(&self, key: &[u8]) -> Located {
        if let Some(limits) = &self.scratch.sandbox {
            limits.note_key(self.caller.db, key);
            return Located::of(key, 0, self.caller.db);
        }
        let id = self.shared.sharding.shard_of(key);
        let index = self.shards.binary_search_by_key(&id, |shard| shard.id).unwrap_or_else(|_| {
            self.used_undeclared_key.set(true);
            0
        });
        Located::of(key, index, self.caller.db)
    }

    /// After an undeclared key, the command's writes go to a database that no client can select.
    /// [`Self::end_command`] drops it.
    #[inline(never)]
    fn locate_for_write(&mut self, key: &[u8]) -> Located {
        let located = self.locate_anew(key);
        if self.used_undeclared_key.get() {
            self.call.caller.db = self.config().databases as u32;
        }
        located
    }
}

/// Reads.
impl Keyspace<'_> {
    #[inline(always)]
    pub fn is_live(&self, entry: Entry<'_>) -> bool {
        entry.deadline().is_none_or(|deadline| deadline >= self.now || self.is_replay())
            && !self.is_purged(entry)
    }

    /// The key's entry, expired or not.
    #[inline(always)]
    pub fn stored(&self, db: u32, key: &[u8]) -> Option<Entry<'_>> {
        self.stored_with_hash(db, key).0
    }

    #[inline(always)]
    fn stored_with_hash(&self, db: u32, key: &[u8]) -> (Option<Entry<'_>>, u64) {
        match &self.primed {
            (Some(primed), Located { shard, hash, hint, .. }) if std::ptr::eq(*primed, key) => {
                let table = self.shards[*shard].table(db);
                (table.and_then(|table| table.get_hinted(hint, *hash, key)), *hash)
            }
            _ => self.stored_anew(db, key),
        }
    }

    #[inline(never)]
    fn stored_anew(&self, db: u32, key: &[u8]) -> (Option<Entry<'_>>, u64) {
        let Located { shard, hash, .. } = self.locate_anew(key);
        let found = self.shards[shard].table(db).and_then(|table| table.find(hash, key));
        (found.map(|(_, entry)| entry), hash)
    }

    /// Looks a key up without counting a hit, a miss or a use.
    #[inline(always)]
    pub fn peek(&self, key: &[u8]) -> Option<Entry<'_>> {
        self.stored(self.call.caller.db, key).filter(|entry| self.is_live(*entry))
    }

    /// Like [`Self::peek`], for a key that must be a `T`.
    #[inline]
    pub fn peek_as<T: Object>(&self, key: &[u8]) -> Result<Option<&T>, CommandError> {
        self.peek(key).map(|entry| entry.object().ok_or(CommandError::WrongType)).transpose()
    }

    /// Looks at a key and counts the hit or miss, but not as a use of the key.
    #[inline(always)]
    pub fn inspect(&self, key: &[u8]) -> Option<Entry<'_>> {
        let (entry, hash) = self.stored_with_hash(self.call.caller.db, key);
        let entry = entry.filter(|entry| self.is_live(*entry));
        if self.shared.hit_curve.samples(hash) {
            hit_curve::note_read(self, key, entry);
        }
        let counters = &self.stats.counters;
        if entry.is_some() {
            counters.keyspace_hits.add(1);
        } else {
            counters.keyspace_misses.add(1);
            if self.state().fast.events.contains(KeyspaceEvents::KEY_MISS) {
                self.call.scratch.missed.borrow_mut().push(key);
            }
        }
        entry
    }

    /// Like [`Self::inspect`], without an event for a miss.
    pub fn inspect_quietly(&self, key: &[u8]) -> Option<Entry<'_>> {
        let entry = self.inspect(key);
        self.call.scratch.missed.take();
        entry
    }

    /// Reads a key of any type.
    #[inline(always)]
    pub fn read(&self, key: &[u8]) -> Option<Entry<'_>> {
        let entry = self.inspect(key)?;
        self.touch(entry);
        Some(entry)
    }

    /// Reads a key that must be a `T`.
    #[inline]
    pub fn get<T: Object>(&self, key: &[u8]) -> Result<Option<&T>, CommandError> {
        self.read(key).map(|entry| entry.object().ok_or(CommandError::WrongType)).transpose()
    }

    /// Records a use of the key, for eviction.
    #[inline(always)]
    pub fn touch(&self, entry: Entry<'_>) {
        if !self.call.caller.flags.contains(CallerFlags::NO_TOUCH) {
            match self.state().fast.meter {
                Meter::Recency => entry.set_usage(usage::used_at(self.now)),
                meter => self.count_read(meter, entry),
            }
        }
    }

    pub fn idle_seconds(&self, entry: Entry<'_>) -> i64 {
        usage::idle_seconds(entry.usage(), self.now)
    }

    pub fn watch(&mut self, key: &[u8]) {
        let (db, client) = (self.call.caller.db, self.client().reference.id);
        let is_expired = self.stored(db, key).is_some_and(|entry| !self.is_live(entry));
        let shard = self.locate(key).shard;
        self.shards[shard].watches.add(db, key, client, is_expired);
    }

    /// Returns whether the key stayed as it was while it was watched.
    pub fn unwatch(&mut self, db: u32, key: &[u8], client: u64) -> bool {
        let is_expired = self.stored(db, key).is_some_and(|entry| !self.is_live(entry));
        let shard = self.locate(key).shard;
        self.shards[shard].watches.remove(db, key, client, is_expired)
    }

    /// Has cron retry the waiters on a key, for a condition that time alone can make true.
    pub fn poll(&mut self, key: &[u8]) {
        let shard = self.locate(key).shard;
        self.shards[shard].waiters.polled.insert((self.call.caller.db, key.into()));
    }

    pub fn usage_codec(&self) -> UsageCodec {
        UsageCodec::new(self.config(), self.now, &self.shared.memory.model)
    }

    #[inline(never)]
    fn count_read(&self, meter: Meter, entry: Entry<'_>) {
        entry.set_usage(self.count_use(meter, entry.usage()));
        // A packed string's reader must still see whether this is its first read.
        if entry.is_idle() && entry.packed().is_none() {
            entry.set_idle(false);
        }
    }

    #[inline]
    fn count_use(&self, meter: Meter, usage: u32) -> u32 {
        match meter {
            Meter::Recency | Meter::Modification => usage,
            Meter::Frequency => usage::count_use(
                usage,
                self.config(),
                self.now,
                &mut self.scratch.random.borrow_mut(),
            ),
            Meter::Adaptive => self.shared.memory.model.reuse(usage, &self.stats.tally),
        }
    }

    /// The usage after a write, under a meter that counts uses. `old` is missing for a new key.
    fn count_write(&mut self, old: Option<u32>, shard: usize, hash: u64) -> u32 {
        match (self.state().fast.meter, old) {
            (meter, Some(usage)) => self.count_use(meter, usage),
            (Meter::Adaptive, None) => {
                let weight = self.shards[shard].memory.ghosts.recall(hash);
                self.shared.memory.model.admit(hash, weight)
            }
            (_, None) => usage::first_count(self.now),
        }
    }
}

/// Writes.
impl<'a> Keyspace<'a> {
    /// Opens a key for writing, and first removes whatever of it has expired.
    #[inline(always)]
    pub fn lookup_write<'k>(&'k mut self, key: &'k [u8]) -> OpenKey<'k, 'a> {
        let open = self.lookup_write_keeping_note(key);
        if open.db.shards[open.located.shard].has_notes {
            notes::end(open.db, key);
        }
        open
    }

    /// Like [`Self::lookup_write`], for a change that leaves the value as it is, and so ends no
    /// lease.
    #[inline(always)]
    pub fn lookup_write_keeping_note<'k>(&'k mut self, key: &'k [u8]) -> OpenKey<'k, 'a> {
        let mut open = self.lookup_stored(key);
        if let Some(entry) = open.entry() {
            if !open.db.is_live(entry) {
                open.expire();
            } else if entry.object::<Hash>().is_some_and(|hash| open.db.has_due_fields(hash)) {
                open.expire_fields(usize::MAX);
            }
        }
        open
    }

    #[inline(always)]
    fn lookup_stored<'k>(&'k mut self, key: &'k [u8]) -> OpenKey<'k, 'a> {
        let located = match self.primed {
            (Some(primed), located) if std::ptr::eq(primed, key) => located,
            _ => self.locate_for_write(key),
        };
        let slot = located.find(self.shards, self.call.caller.db, key).map(|(slot, _)| slot);
        OpenKey { db: self, key, located, slot }
    }

    /// Gives a string a memcached CAS version. This is not propagated, and the next write resets
    /// it.
    pub fn set_version(&mut self, key: &[u8], version: u64) {
        let mut key = self.lookup_stored(key);
        let extension = key.entry().and_then(Entry::extension).unwrap_or_default();
        key.replace_extension(Some(Extension { version, ..extension }));
    }

    /// Gives a key exactly this content, or none, and signals nothing.
    pub(crate) fn put(&mut self, key: &[u8], content: Option<Detached>) {
        let mut key = self.lookup_stored(key);
        key.put(content);
        key.sample_write();
    }

    /// Removes a key that is due.
    pub(crate) fn expire(&mut self, key: &[u8]) {
        self.lookup_stored(key).expire();
    }

    pub(crate) fn remove_purged(&mut self, key: &[u8]) {
        self.lookup_stored(key).purge();
    }

    /// Evicts `key` if `check` returns `Some(x)`, and returns the key's hash and `x`.
    #[inline]
    pub(crate) fn evict_if<T>(
        &mut self,
        key: &[u8],
        check: impl FnOnce(Entry<'_>) -> Option<T>,
    ) -> Option<(u64, T)> {
        let mut open = self.lookup_stored(key);
        let checked = check(open.entry()?)?;
        open.db.stats.counters.evicted_keys.add(1);
        open.db.call.effects.begin_evicting();
        open.remove_and_propagate(Event::EVICTED);
        open.db.call.effects.recount();
        if open.db.shared.hit_curve.samples(open.located.hash) {
            hit_curve::note_eviction(open.db, key);
        }
        Some((open.located.hash, checked))
    }

    /// Removes up to `most` of a hash's fields that are due, and returns how many.
    pub fn expire_fields(&mut self, key: &[u8], most: usize) -> usize {
        if self.remove_if_purged(key) {
            return 0;
        }
        self.lookup_stored(key).expire_fields(most)
    }

    #[inline]
    pub fn has_due_fields(&self, hash: &Hash) -> bool {
        hash.next_deadline().is_some_and(|deadline| self.has_passed(deadline as i64))
    }

    /// Publishes a keyspace event, if its class is wanted.
    #[inline]
    pub fn notify(&mut self, key: &[u8], event: Event) {
        if self.state().fast.events.intersects(event.class) {
            self.emit_event(key, event, None);
        }
    }

    #[cold]
    fn emit_event(&mut self, key: &[u8], event: Event, fields: Option<Box<Names>>) {
        self.notify_misses();
        let (db, channels) = (self.call.caller.db, self.state().fast.events);
        self.emit(|effects| Effect::Event { db, event, channels, key: effects.keep(key), fields });
    }

    /// The key's collection, or `None` if the key is missing.
    #[inline]
    pub fn edit<'k, T: Object>(
        &'k mut self,
        key: &'k [u8],
    ) -> Result<Option<Edit<'k, 'a, T>>, CommandError> {
        let key = self.lookup_write(key);
        key.exists().then(|| Edit::new(key)).transpose()
    }

    /// The key's collection, or an empty one.
    #[inline]
    pub fn edit_or_create<'k, T: Object>(
        &'k mut self,
        key: &'k [u8],
    ) -> Result<Edit<'k, 'a, T>, CommandError> {
        Edit::new(self.lookup_write(key))
    }

    /// Replaces a key of any type with a result, as the STORE forms do. An empty one deletes it.
    pub fn store<T: Object>(&mut self, key: &[u8], result: T, event: Event) {
        let mut key = self.lookup_write(key);
        if result.is_empty_value() {
            key.remove(Event::DEL);
        } else {
            key.set(Content::Value(result.into()), Deadline::Clear, event);
        }
    }
}

/// Propagation. A command that changed something reaches the AOF and the replicas exactly once:
/// as it came, or as whatever it passed to [`Self::propagate`].
impl Keyspace<'_> {
    /// Propagates this in place of the running command, whose replay would not give the same
    /// result. Each further call adds a command.
    #[inline]
    pub fn propagate(
        &mut self,
        words: impl IntoIterator<IntoIter: ExactSizeIterator, Item: AsRef<[u8]>>,
    ) {
        self.call.is_rewritten = true;
        self.record_for(self.targets, words.into_iter());
    }

    /// Has the running command propagated although it changed no key.
    pub fn mark_dirty(&mut self) {
        self.call.is_dirty = true;
        self.shards[0].changes += 1;
    }

    /// Passes the running command to the replicas, but not to the AOF.
    #[inline]
    pub fn relay(&mut self, args: Args<'_>) {
        if self.state().role.feeds && self.targets.replicas {
            let db = self.caller.db;
            self.emit(|effects| {
                let start = effects.bytes.mark();
                encode_command(&mut effects.bytes, args.iter());
                Effect::Relay { db, command: start..effects.bytes.mark() }
            });
        }
    }

    /// Propagates a command in addition to the running one, such as the DEL of an expired key.
    #[inline]
    pub fn record(&mut self, words: impl ExactSizeIterator<Item: AsRef<[u8]>>) {
        self.record_for(Targets::ALL, words);
    }

    #[inline]
    fn record_for(&mut self, targets: Targets, words: impl ExactSizeIterator<Item: AsRef<[u8]>>) {
        if !self.is_propagating() || self.used_undeclared_key.get() {
            return;
        }
        let db = self.caller.db;
        // Several threads may write this counter, so it is stored only once a round.
        let (last_write, mark) = (&self.client.activity.last_write, self.position.0 + 1);
        if last_write.get() != mark {
            last_write.set(mark);
        }
        let request = self.large_request;
        self.emit(|effects| {
            let start = effects.bytes.mark();
            encode_shared_command(&mut effects.bytes, words, |word| Slice::of(request?, word));
            Effect::Write { targets, db, command: start..effects.bytes.mark() }
        });
    }

    /// Propagates the request, if the command changed something and gave no other form. Returns
    /// false if it used a key whose shard is not held, which is a bug in its declaration.
    #[inline(always)]
    pub fn end_command<'r>(&mut self, args: impl FnOnce() -> Args<'r>) -> bool {
        if self.is_dirty && !self.is_rewritten && self.is_propagating() {
            self.record_for(self.targets, args().iter());
        }
        self.call.is_dirty = false;
        self.call.is_rewritten = false;
        if self.used_undeclared_key.get() {
            self.drop_undeclared_writes();
            return false;
        }
        true
    }

    #[cold]
    fn drop_undeclared_writes(&mut self) {
        self.used_undeclared_key.set(false);
        let databases = self.config().databases;
        for shard in self.shards_mut() {
            shard.databases.truncate(databases);
        }
    }

    /// Publishes the pending `keymiss` events. A read has only `&self`, so they wait for the next
    /// event or for the command's end.
    pub fn notify_misses(&mut self) {
        for key in self.scratch.missed.take().iter() {
            self.notify(key, Event::KEY_MISS);
        }
    }
}
