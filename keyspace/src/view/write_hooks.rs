//! The write hooks: the only way to change a key.
//!
//! Invariant: every change to a key, expiry and eviction included, passes `before_change` or
//! `before_removal`, which save the old value for a running snapshot, and then `signal_modified`,
//! which tells watchers, waiters, tracking clients and subscribers. A handler only names its event.

use super::{Keyspace, Located};
use crate::database::pins::{Pin, PinnedEdit};
use crate::offload::Detached;
use crate::{CommandError, Database, Event, hit_curve, usage};
use ostraca_buffers::LARGE_VALUE;
use ostraca_protocol::Names;
use ostraca_storage::ValueRef;
use ostraca_storage::collections::{Hash, Limits};
use ostraca_storage::{
    Content, Entry, Extension, Kind, LongString, Meta, SlotId, Table, Value, string_in_place,
};
use std::ops::Range;
use std::sync::Arc;

/// What a write does to a key's deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    Clear,
    Keep,
    /// Unix milliseconds.
    At(i64),
}

/// A key that a command may change. It is not expired, and may be missing.
pub struct OpenKey<'k, 'a> {
    pub(super) db: &'k mut Keyspace<'a>,
    pub(super) key: &'k [u8],
    pub(super) located: Located,
    pub(super) slot: Option<SlotId>,
}

impl<'a> OpenKey<'_, 'a> {
    #[inline]
    pub(super) fn database(&mut self) -> &mut Database {
        self.db.shards[self.located.shard].database_mut(self.db.call.caller.db)
    }

    #[inline(always)]
    pub fn entry(&self) -> Option<Entry<'_>> {
        let slot = self.slot?;
        Some(self.db.shards[self.located.shard].table(self.db.call.caller.db)?.entry(slot))
    }

    #[inline]
    pub fn exists(&self) -> bool {
        self.slot.is_some()
    }

    pub fn deadline(&self) -> Option<i64> {
        self.entry()?.deadline()
    }

    /// The keyspace, to read its time and settings.
    #[inline]
    pub fn db(&self) -> &Keyspace<'a> {
        self.db
    }

    #[inline]
    pub fn limits(&self) -> Limits {
        self.db.limits()
    }

    /// See [`Keyspace::propagate`].
    #[inline]
    pub fn propagate(
        &mut self,
        words: impl IntoIterator<IntoIter: ExactSizeIterator, Item: AsRef<[u8]>>,
    ) {
        self.db.propagate(words);
    }

    /// Gives the key a new value of any type, as SET or a STORE form does.
    #[inline(always)]
    pub fn set(&mut self, content: Content<'_>, deadline: Deadline, event: Event) {
        self.set_extended(content, deadline, None, event);
    }

    #[inline(always)]
    pub fn set_extended(
        &mut self,
        content: Content<'_>,
        deadline: Deadline,
        extension: Option<Extension>,
        event: Event,
    ) {
        let notifies = self.db.state().fast.notifies_changes;
        let old_kind = if notifies { self.entry().map(Entry::kind) } else { None };
        self.store(content, deadline, extension);
        if let Some(old_kind) = old_kind {
            self.notify_overwritten(old_kind);
        }
        self.changed(event);
    }

    /// Gives the key a value that was under another name or database. The key counts as new even
    /// if it existed. `departure` publishes the event of the key that the value left.
    pub fn adopt(
        &mut self,
        (value, meta): (Value, Meta),
        departure: impl FnOnce(&mut Keyspace<'_>),
        event: Event,
    ) {
        let old_kind = self.entry().map(Entry::kind);
        if old_kind.is_some() {
            self.notify(Event::NEW);
        }
        let deadline = meta.deadline.map_or(Deadline::Clear, Deadline::At);
        self.store(Content::Value(value), deadline, meta.extension);
        departure(self.db);
        self.changed(event);
        if let Some(old_kind) = old_kind {
            self.notify_overwritten(old_kind);
        }
    }

    fn notify_overwritten(&mut self, old_kind: Kind) {
        self.notify(Event::OVERWRITTEN);
        if self.entry().map(Entry::kind) != Some(old_kind) {
            self.notify(Event::TYPE_CHANGED);
        }
    }

    /// Gives a string a new value, as INCR does. The key keeps its deadline and memcached flags.
    #[inline]
    pub fn update_string(&mut self, string: &[u8], event: Event) {
        self.store(Content::String(string), Deadline::Keep, self.next_extension());
        self.changed(event);
    }

    /// Lets `edit` change the string, which is first created or padded with zeroes to at least
    /// `length`. It must change only the `touched` bytes: a snapshot saves no others beforehand.
    #[inline]
    pub fn edit_string(
        &mut self,
        length: usize,
        touched: impl IntoIterator<Item = Range<usize>> + Clone,
        event: Event,
        edit: impl FnOnce(&mut [u8]),
    ) -> Result<(), CommandError> {
        if self.string()?.is_none() {
            self.store(Content::String(b""), Deadline::Clear, None);
        }
        self.before_change();
        if self.db.is_tentative() {
            self.record_bytes(touched.clone().into_iter());
        }
        let slot = self.slot.expect("the key exists");
        let meta = Meta {
            deadline: self.deadline(),
            extension: self.next_extension(),
            usage: self.next_usage(),
        };
        self.database().table.set_meta(slot, &meta);
        self.changed(event);
        let pinned = self.pin().map(PinnedEdit::begin);
        let table = &mut self.database().table;
        let edit =
            |table: &mut Table| edit(table.edit_string(slot, length).expect("it is a string"));
        let Some(pinned) = pinned else {
            edit(table);
            return Ok(());
        };
        pinned.pin.edit_string(touched, || {
            edit(table);
            table.entry(slot).object::<LongString>().expect("a pinned string is long").clone()
        });
        self.end_edit(pinned);
        Ok(())
    }

    /// Sets or clears the deadline. Does nothing to a missing key.
    pub fn set_deadline(&mut self, deadline: Option<i64>, event: Event) {
        let Some((slot, entry)) = self.slot.zip(self.entry()) else { return };
        let meta = Meta { deadline, extension: entry.extension(), usage: self.next_usage() };
        self.before_change();
        self.database().table.set_meta(slot, &meta);
        self.changed(event);
    }

    /// Sets the memcached flags and version. Does nothing to a missing key.
    pub fn set_extension(&mut self, extension: Option<Extension>, event: Event) {
        if self.replace_extension(extension) {
            self.changed(event);
        }
    }

    pub(super) fn replace_extension(&mut self, extension: Option<Extension>) -> bool {
        let Some((slot, entry)) = self.slot.zip(self.entry()) else { return false };
        let meta = Meta { extension, ..entry.meta() };
        self.before_change();
        self.database().table.set_meta(slot, &meta);
        true
    }

    /// Removes the key, and returns whether it existed.
    #[inline]
    pub fn remove(&mut self, event: Event) -> bool {
        let existed = self.exists();
        if existed {
            self.discard();
            self.changed(event);
        } else {
            // A larger cache might still have had it.
            self.sample_write();
        }
        existed
    }

    /// Removes the key, and returns what it held.
    pub fn take(&mut self, event: Event) -> Option<(Value, Meta)> {
        let entry = self.entry()?;
        let meta = entry.meta();
        let is_inline = entry.kind() == Kind::String && entry.object::<LongString>().is_none();
        let inline = is_inline.then(|| entry.share());
        let value = self.unlink().or(inline)?;
        self.changed(event);
        Some((value, meta))
    }

    /// Publishes a further event about a change that has been made.
    #[inline]
    pub fn notify(&mut self, event: Event) {
        self.db.notify(self.key, event);
    }

    /// Publishes an event that names fields of a hash.
    pub(super) fn notify_fields(
        &mut self,
        event: Event,
        fields: impl IntoIterator<Item: AsRef<[u8]>>,
    ) {
        if self.db.state().fast.events.intersects(event.class) {
            self.db.emit_event(self.key, event, Some(Box::new(fields.into_iter().collect())));
        }
    }

    #[inline]
    pub(super) fn next_usage(&mut self) -> u32 {
        if !self.db.state().fast.meter.counts_uses() {
            return usage::used_at(self.db.now);
        }
        self.db.count_write(self.entry().map(Entry::usage), self.located.shard, self.located.hash)
    }

    /// A changed string keeps its memcached flags, and needs a new version.
    #[inline]
    fn next_extension(&self) -> Option<Extension> {
        Some(Extension { version: 0, ..self.entry()?.extension()? })
    }

    /// Saves the old value for a running snapshot, so it must be called before the key changes.
    #[inline]
    pub(super) fn before_change(&mut self) {
        self.tell_observers(true);
        let shard = &mut self.db.shards[self.located.shard];
        if shard.saving.is_some()
            && let Some(slot) = self.slot
        {
            shard.save_early(self.db.shared, self.db.call.caller.db, slot);
        }
    }

    /// Takes the place of [`Self::before_change`] when the value leaves the key.
    #[inline]
    fn before_removal(&mut self) {
        self.tell_observers(false);
        let shard = &mut self.db.shards[self.located.shard];
        if shard.saving.is_some()
            && let Some(slot) = self.slot
        {
            shard.save_before_removal(self.db.shared, self.db.call.caller.db, slot);
        }
    }

    /// The running snapshot's pin on the value, after [`Self::before_change`].
    #[inline]
    pub(super) fn pin(&self) -> Option<Arc<Pin>> {
        let shard = &self.db.shards[self.located.shard];
        if shard.saving.is_none() || self.slot.is_none() {
            return None;
        }
        shard.databases[self.db.call.caller.db as usize].pins.get(self.key)
    }

    #[cold]
    pub(super) fn end_edit(&mut self, pinned: PinnedEdit) {
        if pinned.end() {
            self.db.shards[self.located.shard].wait_for_snapshot(self.db.shared);
        }
    }

    #[inline(always)]
    fn store(&mut self, content: Content<'_>, deadline: Deadline, extension: Option<Extension>) {
        let deadline = match deadline {
            Deadline::Clear => None,
            Deadline::Keep => self.deadline(),
            Deadline::At(deadline) => Some(deadline),
        };
        let field_deadline = match &content {
            Content::Value(value) => {
                self.note_length(ValueRef::from(value).ordered_len());
                ValueRef::from(value).next_field_deadline()
            }
            Content::String(string) if string.len() >= LARGE_VALUE => {
                if let Some(string) =
                    self.db.large_request.and_then(|it| string_in_place(it, string))
                {
                    return self.store_in_place(string, deadline, extension);
                }
                None
            }
            _ => None,
        };
        let meta = Meta { deadline, extension, usage: self.next_usage() };
        if let Some(slot) = self.slot {
            self.before_removal();
            if let Content::String(string) = content
                && self.database().table.overwrite_alike(slot, string, &meta)
            {
                return;
            }
            let old = self.database().table.replace(slot, content, &meta);
            self.db.shared.lazyfree.discard_value(old);
        } else {
            self.notify(Event::NEW);
            self.insert(content, &meta);
        }
        self.set_field_deadline(field_deadline);
    }

    #[cold]
    #[inline(never)]
    fn store_in_place(
        &mut self,
        string: LongString,
        deadline: Option<i64>,
        extension: Option<Extension>,
    ) {
        let deadline = deadline.map_or(Deadline::Clear, Deadline::At);
        self.store(Content::Value(string.into()), deadline, extension);
    }

    /// Tells KEYS, the slow commands that have a clone of the key, and the journal of a tentative run
    /// that the key is about to change. See [`Self::note_change`].
    #[inline(always)]
    fn tell_observers(&mut self, keeps_value: bool) {
        if self.db.shards[self.located.shard].has_observers {
            self.note_change(keeps_value);
        }
    }

    pub(super) fn put(&mut self, content: Option<Detached>) {
        let Some(Detached { value, meta, is_edited }) = content else { return self.discard() };
        let field_deadline = ValueRef::from(&value).next_field_deadline();
        self.note_length(ValueRef::from(&value).ordered_len());
        if self.slot.is_some() {
            self.discard();
        }
        self.insert(Content::Value(value), &meta);
        self.set_field_deadline(field_deadline);
        if let Some(slot) = self.slot.filter(|_| is_edited) {
            self.database().table.edit_string(slot, 0);
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, content: Content<'_>, meta: &Meta) {
        self.tell_observers(false);
        let (key, hash) = (self.key, self.located.hash);
        self.slot = Some(self.database().table.insert(hash, key, content, meta));
    }

    #[inline]
    pub(super) fn set_field_deadline(&mut self, deadline: Option<u64>) {
        let key = self.key;
        let deadlines = &mut self.database().field_deadlines;
        if deadline.is_some() || !deadlines.is_empty() {
            deadlines.set(key, deadline);
        }
    }

    #[inline]
    pub(super) fn note_length(&self, members: Option<usize>) {
        self.db.shared.large_keys.note(
            self.located.hash,
            members,
            self.db.state().fast.offload_from,
        );
    }

    fn unlink(&mut self) -> Option<Value> {
        self.before_removal();
        let slot = self.slot.take()?;
        self.set_field_deadline(None);
        self.database().table.remove(slot)
    }

    pub(super) fn discard(&mut self) {
        let old = self.unlink();
        self.db.shared.lazyfree.discard_value(old);
    }

    /// Records a change that the running command made.
    #[inline(always)]
    pub(super) fn changed(&mut self, event: Event) {
        self.record_change(event);
        self.sample_write();
    }

    /// Like [`Self::changed`], while the value is out of its entry. [`Self::sample_write`] must follow.
    #[inline(always)]
    pub(super) fn record_change(&mut self, event: Event) {
        self.db.call.is_dirty = true;
        self.signal_modified(event, true);
    }

    /// Shows the hit curve what the key holds now.
    #[inline(always)]
    pub(super) fn sample_write(&self) {
        if self.db.shared.hit_curve.samples(self.located.hash) {
            hit_curve::note_write(self.db, self.key, self.entry());
        }
    }

    /// Makes the change that was just recorded count as `changes` towards the `save` rules.
    #[inline]
    pub(super) fn recount_change(&mut self, changes: usize) {
        let shard = &mut self.db.shards[self.located.shard];
        shard.changes = shard.changes - 1 + changes as u64;
    }

    #[inline(always)]
    fn signal_modified(&mut self, event: Event, by_client: bool) {
        let shard = &mut self.db.shards[self.located.shard];
        shard.changes += 1;
        if !shard.watches.is_empty()
            | !shard.waiters.is_empty()
            | self.db.state().fast.notifies_changes
        {
            self.signal_observers(event, by_client);
        }
    }

    #[inline(never)]
    fn signal_observers(&mut self, event: Event, by_client: bool) {
        let (db, key) = (self.db.call.caller.db, self.key);
        let shard = &mut self.db.shards[self.located.shard];
        shard.watches.touch(db, key, !by_client && self.slot.is_none());
        if shard.waiters.is_awaited(db, key) {
            self.db.mark_ready(db, key);
        }
        self.db.invalidate(Some(key), by_client);
        self.notify(event);
        if self.db.state().is_replica() {
            self.note_local_deadline();
        }
    }

    /// A key belongs to whoever wrote it last: the primary, or a client of this replica.
    #[cold]
    fn note_local_deadline(&mut self) {
        let (key, deadline) = (self.key, self.deadline().filter(|_| !self.db.is_replay()));
        let deadlines = &mut self.database().local_deadlines;
        if deadline.is_some() || deadlines.is_some() {
            deadlines.get_or_insert_default().set(key, deadline.map(|at| at.max(0) as u64));
        }
    }

    #[cold]
    pub(super) fn purge(&mut self) {
        self.db.stats.counters.cache_purged_keys.add(1);
        self.remove_and_propagate(Event::DEL);
        self.sample_write();
    }

    /// Removes a key that is not live.
    #[cold]
    pub(super) fn expire(&mut self) {
        if self.entry().is_some_and(|entry| self.db.is_purged(entry)) {
            return self.purge();
        }
        self.db.stats.counters.expired_keys.add(1);
        self.remove_and_propagate(Event::EXPIRED);
        self.sample_write();
    }

    pub(super) fn remove_and_propagate(&mut self, event: Event) {
        self.discard();
        self.db.record([b"DEL", self.key].into_iter());
        self.signal_modified(event, false);
    }

    #[cold]
    pub(super) fn expire_fields(&mut self, most: usize) -> usize {
        self.tell_observers(false);
        self.before_change();
        let (key, now, slot) = (self.key, self.db.now as u64, self.slot);
        let mut command: Names = [b"HDEL", key].into_iter().collect();
        let pinned = self.pin().map(PinnedEdit::begin);
        let table = &mut self.database().table;
        let class = slot.map(|slot| table.entry(slot).size_class());
        let hash = slot.and_then(|slot| table.object_mut::<Hash>(slot));
        let (removed, next_deadline, is_emptied) = hash.map_or((0, None, false), |hash| {
            let removed = hash.remove_due(now, most, |field| command.push(field));
            (removed, hash.next_deadline(), hash.is_empty())
        });
        if let Some((slot, class)) = slot.zip(class) {
            table.reclassify(slot, class);
        }
        if let Some(pinned) = pinned {
            self.end_edit(pinned);
        }
        self.set_field_deadline(next_deadline);
        if removed > 0 {
            self.db.stats.counters.expired_subkeys.add(removed as u64);
            self.db.record(command.iter());
            self.notify_fields(Event::hash("hexpired"), command.iter().skip(2));
            if is_emptied {
                self.discard();
            }
            self.signal_modified(if is_emptied { Event::DEL } else { Event::NONE }, false);
        }
        removed
    }
}
