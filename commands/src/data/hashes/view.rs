//! A hash as reads see it.
//!
//! Invariant: no read shows an expired field. A read removes such fields, or hides them where the
//! server may not write, as on a replica or during a pause.

use crate::prelude::*;
use ostraca_storage::collections::{Field, Hash};
use std::borrow::Cow;

#[derive(Clone, Copy)]
pub struct View<'a> {
    hash: &'a Hash,
    /// The current time, if some field has expired and must be hidden.
    now: Option<u64>,
}

impl<'a> View<'a> {
    #[inline]
    pub fn new(db: &Keyspace<'_>, hash: &'a Hash) -> Self {
        Self { hash, now: db.has_due_fields(hash).then(|| db.now() as u64) }
    }

    #[inline]
    pub(super) fn shows(self, field: &Field<'_>) -> bool {
        self.now.zip(field.deadline).is_none_or(|(now, deadline)| deadline > now)
    }

    #[inline]
    pub fn get(self, name: &[u8]) -> Option<Field<'a>> {
        self.hash.get(name).filter(|field| self.shows(field))
    }

    pub(super) fn len(self) -> usize {
        self.hash.len() - self.now.map_or(0, |now| self.hash.count_due(now))
    }

    pub(super) fn iter(self) -> impl Iterator<Item = Field<'a>> {
        self.hash.iter().filter(move |field| self.shows(field))
    }

    /// A hash of just the fields that show.
    pub(super) fn visible(self) -> Cow<'a, Hash> {
        let mut hash = Cow::Borrowed(self.hash);
        if let Some(now) = self.now {
            hash.to_mut().remove_due(now, usize::MAX, |_| {});
        }
        hash
    }
}

/// Shows a key's hash to `look`. A missing key is an empty hash.
#[inline]
pub(super) fn read<T>(
    db: &mut Keyspace<'_>,
    key: &[u8],
    look: impl FnOnce(View<'_>) -> T,
) -> Result<T, CommandError> {
    let empty = Hash::default();
    let mut view = View::new(db, db.get(key)?.unwrap_or(&empty));
    if view.now.is_some() && db.state().may_remove_keys() {
        db.expire_fields(key, usize::MAX);
        view = View::new(db, db.peek_as(key)?.unwrap_or(&empty));
    }
    Ok(look(view))
}

/// Like [`read`], for a command that shows as many fields as `count` makes of the hash's length.
pub(super) fn read_many<T>(
    db: &mut Keyspace<'_>,
    key: &[u8],
    count: impl FnOnce(usize) -> usize,
    reply: &mut Reply,
    look: impl FnOnce(View<'_>, &mut Reply) -> T,
) -> Result<T, CommandError> {
    let cost =
        read(db, key, |View { hash, .. }| elements_cost(hash, count(hash.len()), hash.len()))?;
    db.offload_read(cost, reply)?;
    Ok(look(View::new(db, db.peek_as(key)?.unwrap_or(&Hash::default())), reply))
}
