//! Runs a command on clones of its keys, and installs what a write did there.
//!
//! Invariant: an [`Outcome`] is installed only where the command would have done just the same. No
//! key has changed, no deadline has passed, and the runtime state is the same. A relative TTL counts
//! from the installation. A run that uses any other key, or the clock, is spoiled.

use super::observers::CloneWatch;
use crate::client::{Caller, Client};
use crate::stats::Stats;
use crate::{
    Call, Effect, Effects, Keyspace, Position, RuntimeState, Scratch, Shard, Shared, notes,
};
use ostraca_storage::{Entry, Meta, Value, ValueRef};
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::sync::Arc;

/// A key's value and all else that its entry holds, outside any table.
#[derive(Clone)]
pub(crate) struct Detached {
    pub value: Value,
    pub meta: Meta,
    /// It is a short string that was changed in place, which OBJECT ENCODING tells.
    pub is_edited: bool,
}

impl Detached {
    pub(crate) fn of(entry: Entry<'_>) -> Self {
        Self { value: entry.share(), meta: entry.meta(), is_edited: entry.is_edited() }
    }
}

struct ClonedKey {
    name: Box<[u8]>,
    content: Option<Detached>,
    /// It is a packed string that had not been read lately.
    was_idle: bool,
    watch: Arc<CloneWatch>,
}

/// A command's keys, as they were at one position.
pub struct Clones {
    keys: Vec<ClonedKey>,
    state: Arc<RuntimeState>,
    client: Arc<Client>,
    caller: Caller,
    now: i64,
    position: Position,
    /// A lease or an absence marker is not cloned, so a write could not see or end it.
    has_notes: bool,
}

impl Clones {
    /// The keys' shards must be held. If they are for a reply, the connection pays for what they
    /// pin.
    pub fn take<'k>(
        db: &mut Keyspace<'_>,
        keys: impl Iterator<Item = &'k [u8]>,
        is_for_reply: bool,
    ) -> Self {
        let (caller, client) = (db.caller, Arc::clone(db.client()));
        let (mut seen, mut cloned, mut has_notes) = (HashSet::new(), Vec::new(), false);
        for name in keys.filter(|name| seen.insert(*name)) {
            if !is_for_reply {
                db.remove_if_purged(name);
            }
            // A sandbox knows of no purge.
            let stored = db.stored(caller.db, name);
            let content = stored.filter(|entry| !db.is_purged(*entry)).map(Detached::of);
            let idle = stored.filter(|entry| entry.packed().is_some() && entry.is_idle());
            let was_idle = idle.is_some();
            if let Some(entry) = idle {
                entry.set_idle(false);
            }
            let bytes = content.as_ref().map_or(0, |content| content.value.heap_bytes());
            let reader = is_for_reply.then(|| (Arc::clone(&client), bytes));
            has_notes |= notes::exists(db, name);
            let shard = db.locate(name).shard;
            let watch = CloneWatch::begin(db.shard_mut(shard), caller.db, name, reader);
            cloned.push(ClonedKey { name: name.into(), content, was_idle, watch });
        }
        let state = Arc::clone(&db.scratch.state);
        Self { keys: cloned, state, client, caller, now: db.now, position: db.position, has_notes }
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.client
    }

    pub fn state(&self) -> &RuntimeState {
        &self.state
    }

    pub fn has_value_on_disk(&self) -> bool {
        let mut contents = self.keys.iter().filter_map(|key| key.content.as_ref());
        contents.any(|content| ValueRef::from(&content.value).is_on_disk())
    }

    fn deadlines(&self) -> impl Iterator<Item = i64> {
        self.keys.iter().filter_map(|key| key.content.as_ref()?.meta.deadline)
    }
}

/// What a command in a sandbox may use, and what it has used.
#[derive(Default)]
pub(crate) struct Limits {
    db: u32,
    keys: HashSet<Box<[u8]>>,
    is_spoiled: Cell<bool>,
    is_external: Cell<bool>,
    /// The deadlines that it computed, each with whether it came from a relative TTL.
    deadlines: RefCell<HashSet<(i64, bool)>>,
}

impl Limits {
    pub fn note_key(&self, db: u32, key: &[u8]) {
        if db != self.db || !self.keys.contains(key) {
            self.is_spoiled.set(true);
        }
    }
}

impl Call<'_> {
    #[inline]
    pub fn is_sandboxed(&self) -> bool {
        self.scratch.sandbox.is_some()
    }

    /// Says that this run needs more than a sandbox has, so that its result is thrown away.
    pub fn spoil(&self) {
        if let Some(limits) = &self.scratch.sandbox {
            limits.is_spoiled.set(true);
        }
    }

    /// Whether this run is in a sandbox, and its result will be thrown away.
    pub fn is_spoiled(&self) -> bool {
        self.scratch.sandbox.as_ref().is_some_and(|limits| {
            limits.is_spoiled.get()
                || self.scratch.has_read_clock.get() && !limits.is_external.get()
        })
    }

    /// Says that this run acts on another server, so that only a change to its keys repeats it.
    pub fn note_external(&self) {
        if let Some(limits) = &self.scratch.sandbox {
            limits.is_external.set(true);
        }
    }

    /// Tells a sandbox of a deadline that was computed from [`Call::deadline_base`].
    #[inline]
    pub fn note_deadline(&self, deadline: i64, is_relative: bool) {
        if let Some(limits) = &self.scratch.sandbox {
            limits.deadlines.borrow_mut().insert((deadline, is_relative));
        }
    }
}

/// A private shard with a command's keys in it.
pub struct Sandbox {
    clones: Clones,
    shard: Box<Shard>,
    /// For each key, whether the command has opened it for a change.
    watches: Vec<Arc<CloneWatch>>,
    scratch: Scratch,
    effects: Effects,
    pub stats: Stats,
}

/// A watcher that stands for those of the real shards.
const WATCHER: u64 = 0;

impl Sandbox {
    pub fn new(clones: Clones, shared: &Shared, commands: usize) -> Self {
        let mut sandbox = Self {
            shard: Box::new(Shard::new(0, &shared.sharding, &clones.state)),
            watches: Vec::new(),
            scratch: Scratch::new(Arc::clone(&clones.state)),
            effects: Effects::default(),
            stats: Stats::new(commands),
            clones,
        };
        let db = sandbox.clones.caller.db;
        let keys: Vec<_> =
            sandbox.clones.keys.iter().map(|key| (key.name.clone(), key.content.clone())).collect();
        let names = keys.iter().map(|(name, _)| name.clone()).collect();
        sandbox.scratch.sandbox = Some(Box::new(Limits { db, keys: names, ..Limits::default() }));
        for (index, (name, content)) in keys.into_iter().enumerate() {
            let is_expired = content
                .as_ref()
                .and_then(|it| it.meta.deadline)
                .is_some_and(|it| it < sandbox.clones.now);
            let was_idle = sandbox.clones.keys[index].was_idle;
            let mut view = sandbox.keyspace(shared);
            view.put(&name, content);
            if let Some(entry) = view.stored(db, &name) {
                entry.set_idle(was_idle);
            }
            sandbox.shard.watches.add(db, &name, WATCHER, is_expired);
            sandbox.watches.push(CloneWatch::begin(&mut sandbox.shard, db, &name, None));
        }
        sandbox
    }

    pub fn clones(&self) -> &Clones {
        &self.clones
    }

    /// The view for the command to run against.
    pub fn keyspace<'a>(&'a mut self, shared: &'a Shared) -> Keyspace<'a> {
        let Clones { client, caller, now, position, .. } = &self.clones;
        let mut call = Call::new(&self.stats, &mut self.scratch, &mut self.effects, client, *now);
        call.begin_op(*position, client, *caller);
        Keyspace::new(call, shared, std::slice::from_mut(&mut self.shard))
    }

    /// Ends the run of a write.
    pub fn finish(mut self, shared: &Shared) -> Outcome {
        let is_spoiled = self.keyspace(shared).is_spoiled() || self.shard.has_notes;
        let Limits { db, is_external, deadlines, .. } =
            *self.scratch.sandbox.take().expect("a sandbox has limits");
        let deadlines = deadlines.into_inner();
        let given =
            |is_relative| deadlines.iter().filter(move |it| it.1 == is_relative).map(|it| it.0);
        let fixed = || given(false).chain(self.clones.deadlines());
        // Whether such a deadline moves with the time of the installation could not be told.
        let is_ambiguous = fixed().any(|deadline| deadlines.contains(&(deadline, true)));
        let values = self.clones.keys.iter().filter_map(|key| key.content.as_ref());
        let fields = values.filter_map(|it| ValueRef::from(&it.value).next_field_deadline());
        let upcoming = fixed().filter(|deadline| *deadline >= self.clones.now);
        let valid_before = upcoming.chain(fields.map(|deadline| deadline as i64)).min();

        self.effects.share_long_writes();
        let mut changes = Vec::new();
        for (index, (key, watch)) in self.clones.keys.iter().zip(&self.watches).enumerate() {
            if watch.holds(&self.shard, db, &key.name) {
                continue;
            }
            let hash = crate::Located::of(&key.name, 0, db).hash;
            let found = self.shard.table(db).and_then(|table| table.find(hash, &key.name));
            let content = found.map(|(_, entry)| Detached::of(entry));
            let deadline = content.as_ref().and_then(|content| content.meta.deadline);
            changes.push(Change {
                index,
                content,
                has_relative_ttl: deadline.is_some_and(|it| deadlines.contains(&(it, true))),
                is_signalled: !self.shard.watches.remove(db, &key.name, WATCHER, false),
            });
        }
        // The old values must not outlive their keys here, where nothing frees them in the background.
        let mut clones = self.clones;
        for key in &mut clones.keys {
            key.content = None;
        }
        Outcome {
            clones,
            changes,
            change_count: self.shard.changes,
            effects: self.effects,
            stats: self.stats,
            valid_before: valid_before.unwrap_or(i64::MAX),
            is_ambiguous,
            is_external: is_external.get(),
            is_spoiled,
        }
    }
}

struct Change {
    /// An index into the cloned keys.
    index: usize,
    /// `None` if the key is gone.
    content: Option<Detached>,
    has_relative_ttl: bool,
    /// The change breaks a WATCH.
    is_signalled: bool,
}

/// What a write did in a sandbox.
pub struct Outcome {
    clones: Clones,
    changes: Vec<Change>,
    change_count: u64,
    effects: Effects,
    stats: Stats,
    /// The first time at which a deadline would make a difference.
    valid_before: i64,
    is_ambiguous: bool,
    is_external: bool,
    is_spoiled: bool,
}

impl Outcome {
    /// Whether running it in a sandbox again would be in vain.
    pub fn is_spoiled(&self) -> bool {
        self.is_spoiled || self.clones.has_notes && !self.is_external
    }

    /// Whether the command would do the same now. The keys' shards must be held.
    pub fn is_valid(&self, db: &Keyspace<'_>) -> bool {
        let Clones { keys, state, caller, now, .. } = &self.clones;
        let is_unchanged = |key: &ClonedKey| {
            let shard = &db.held_shards()[db.locate(&key.name).shard];
            key.watch.holds(shard, caller.db, &key.name)
                && !db.stored(caller.db, &key.name).is_some_and(|entry| db.is_purged(entry))
                && (self.is_external || !notes::exists(db, &key.name))
        };
        let is_same_time =
            db.now == *now || !self.is_ambiguous && (*now..self.valid_before).contains(&db.now);
        let is_same_server = state.epoch == db.state().epoch && !db.is_out_of_memory;
        // What was propagated, and to whom, was decided under the old state.
        let propagates_alike =
            state.fast.propagates == db.is_propagating() && state.tracking == db.state().tracking;
        !self.is_spoiled()
            && (self.is_external && propagates_alike || is_same_time && is_same_server)
            && keys.iter().all(is_unchanged)
    }

    /// Makes a valid outcome the work of the running command. Only its reply is left to write.
    pub fn install(&mut self, db: &mut Keyspace<'_>) {
        let delay = db.now - self.clones.now;
        db.stats.absorb(&self.stats);
        db.shard_mut(0).changes += self.change_count;
        if self.effects.items.iter().any(|(_, effect)| matches!(effect, Effect::Write { .. })) {
            db.client().activity.last_write.set(db.position.0 + 1);
        }
        let op = db.position.1;
        db.call.effects.adopt(&mut self.effects, op);
        for key in &self.clones.keys {
            if let Some(entry) = db.peek(&key.name) {
                db.touch(entry);
            }
        }
        for Change { index, mut content, has_relative_ttl, is_signalled } in self.changes.drain(..)
        {
            let name = &self.clones.keys[index].name;
            let deadline = content.as_mut().and_then(|content| content.meta.deadline.as_mut());
            if let Some(deadline) = deadline.filter(|_| has_relative_ttl && delay > 0) {
                *deadline = deadline.saturating_add(delay);
                db.record([b"PEXPIREAT", &**name, deadline.to_string().as_bytes()].into_iter());
            }
            let is_gone = content.is_none();
            db.put(name, content);
            let (number, shard) = (db.caller.db, db.locate(name).shard);
            let shard = db.shard_mut(shard);
            if is_signalled || is_gone {
                shard.watches.touch(number, name, !is_signalled);
            }
            if shard.waiters.is_awaited(number, name) {
                db.mark_ready(number, name);
            }
            if is_signalled && db.held_shards().iter().any(|shard| shard.has_notes) {
                notes::end(db, name);
            }
        }
    }
}
