//! Changes to a collection in place.
//!
//! Invariant: when an [`Edit`] is dropped, the collection goes back under its key. A new key
//! appears only if something was changed, and an emptied one is removed. So a handler may return at
//! any point.

use super::undo::Recording;
use super::{Keyspace, OpenKey};
use crate::database::pins::PinnedEdit;
use crate::usage::Meter;
use crate::{CommandError, Event};
use ostraca_storage::collections::Limits;
use ostraca_storage::{Content, Meta, Object, SizeClass};
use std::ops::{Deref, DerefMut};

/// A key's collection, moved out of its entry until this is dropped. Call [`Edit::changed`] after
/// changing it.
pub struct Edit<'k, 'a, T: Object> {
    pub(super) key: OpenKey<'k, 'a>,
    pub(super) object: T,
    pub(super) recording: Recording,
    is_changed: bool,
    /// What the table counts it as, if the key existed.
    class: Option<SizeClass>,
    /// Set if a snapshot shares the collection.
    pinned: Option<PinnedEdit>,
}

impl<'k, 'a, T: Object> Edit<'k, 'a, T> {
    #[inline]
    pub(super) fn new(mut key: OpenKey<'k, 'a>) -> Result<Self, CommandError> {
        let mut object = T::default();
        let mut pinned = None;
        let recording;
        let class = key.entry().map(|entry| entry.size_class());
        if let Some(slot) = key.slot {
            key.before_change();
            recording = key.recording();
            let stored = key.database().table.object_mut(slot).ok_or(CommandError::WrongType)?;
            std::mem::swap(&mut object, stored);
            if let Some(entry) = key.entry() {
                key.db.touch(entry);
            }
            pinned = key.pin().map(PinnedEdit::begin);
        } else {
            // A new key breaks its watches before it is inserted, so the journal needs them now.
            recording = key.recording();
        }
        Ok(Self { key, object, recording, is_changed: false, class, pinned })
    }

    /// Whether the key was there before.
    pub fn existed(&self) -> bool {
        self.key.exists()
    }

    /// The keyspace, to read its time and settings. This key looks empty there.
    #[inline]
    pub fn db(&self) -> &Keyspace<'a> {
        self.key.db()
    }

    #[inline]
    pub fn limits(&self) -> Limits {
        self.key.limits()
    }

    #[inline]
    pub fn changed(&mut self, event: Event) {
        self.note_change();
        self.key.record_change(event);
    }

    /// Like [`Self::changed`], for what counts as so many changes towards the `save` rules.
    #[inline]
    pub fn changed_by(&mut self, changes: usize, event: Event) {
        self.changed(event);
        self.key.recount_change(changes);
    }

    /// Like [`Self::changed`], for an event about these fields of a hash.
    #[inline]
    pub fn changed_fields(
        &mut self,
        event: Event,
        fields: impl IntoIterator<IntoIter: ExactSizeIterator, Item: AsRef<[u8]>>,
    ) {
        let fields = fields.into_iter();
        self.changed_by(fields.len(), Event::NONE);
        self.key.notify_fields(event, fields);
    }

    /// Like [`Self::changed`], for a change that is propagated but does not break WATCH, such as
    /// XACK's.
    pub fn changed_unwatched(&mut self, event: Event) {
        self.note_change();
        self.key.db.mark_dirty();
        self.key.notify(event);
    }

    /// See [`Keyspace::propagate`].
    #[inline]
    pub fn propagate(
        &mut self,
        words: impl IntoIterator<IntoIter: ExactSizeIterator, Item: AsRef<[u8]>>,
    ) {
        self.key.propagate(words);
    }

    #[inline]
    fn note_change(&mut self) {
        if !std::mem::replace(&mut self.is_changed, true) && !self.existed() {
            self.key.notify(Event::NEW);
        }
    }
}

impl<T: Object> Deref for Edit<'_, '_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

impl<T: Object> DerefMut for Edit<'_, '_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        if !matches!(self.recording, Recording::Nothing) {
            self.save_clone();
        }
        &mut self.object
    }
}

impl<T: Object> Drop for Edit<'_, '_, T> {
    #[inline]
    fn drop(&mut self) {
        let (key, object) = (&mut self.key, std::mem::take(&mut self.object));
        if let Some(pinned) = self.pinned.take() {
            key.end_edit(pinned);
        }
        if object.is_empty_value() {
            if let Some((slot, class)) = key.slot.zip(self.class) {
                key.database().table.reclassify(slot, class);
            }
            key.discard();
            if self.is_changed {
                key.notify(Event::DEL);
                key.sample_write();
            }
            return;
        }
        if self.is_changed {
            key.set_field_deadline(object.next_field_deadline());
            key.note_length(object.ordered_len());
        }
        match key.slot {
            Some(slot) => {
                if self.is_changed && key.db.state().fast.meter == Meter::Modification {
                    let usage = key.next_usage();
                    key.database().table.entry(slot).set_usage(usage);
                }
                let table = &mut key.database().table;
                *table.object_mut(slot).expect("it is a T") = object;
                table.reclassify(slot, self.class.expect("the key existed"));
            }
            None if self.is_changed => {
                let meta = Meta { usage: key.next_usage(), ..Meta::default() };
                key.insert(Content::Value(object.into()), &meta);
            }
            None => {}
        }
        if self.is_changed {
            key.sample_write();
        }
    }
}
