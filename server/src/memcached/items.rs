//! A string seen as a memcached item, and the changes that all three protocols make to one.
//!
//! Invariant: a version, which memcached calls the CAS value, is given when a client first asks for
//! it, and any write takes it away. So items that nobody compares and swaps pay nothing for it.

use ostraca_buffers::Slice;
use ostraca_commands::data::cache::{jitter, marks};
use ostraca_commands::data::keys::expiry::expire_at;
use ostraca_commands::data::strings::{SET_EVENT, propagate_as_set};
use ostraca_commands::prelude::*;
use ostraca_keyspace::notes::{Note, unique_number};
use ostraca_keyspace::{StoredString, notes};
use ostraca_protocol::memcached::number;
use ostraca_storage::{Content, Entry, Extension};

/// A longer time to live is a Unix time instead.
const MAX_RELATIVE_SECONDS: i64 = 30 * 24 * 60 * 60;
/// The bit of a stored version which says that `mg` with `h` has read the item.
const FETCHED: u64 = 1 << 63;

#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub entry: Entry<'a>,
    pub value: StoredString<'a>,
    pub marks: Extension,
    pub is_fetched: bool,
}

impl<'a> Item<'a> {
    /// A key of another type is no item.
    #[inline]
    pub fn of(entry: Option<Entry<'a>>) -> Option<Self> {
        let entry = entry?;
        let stored = entry.extension().unwrap_or_default();
        let marks = Extension { version: stored.version & !FETCHED, ..stored };
        Some(Self {
            entry,
            value: StoredString::of(entry)?,
            marks,
            is_fetched: stored.version >= FETCHED,
        })
    }

    pub fn deadline(self) -> Deadline {
        self.entry.deadline().map_or(Deadline::Clear, Deadline::At)
    }
}

/// The item's version, which it gets now if it has none. 0 if there is no item.
pub fn version(db: &mut Keyspace, key: &[u8]) -> u64 {
    match Item::of(db.peek(key)).map(|item| (item.marks.version, item.is_fetched)) {
        Some((0, is_fetched)) => {
            let version = unique_number();
            set_version(db, key, version, is_fetched);
            version
        }
        found => found.map_or(0, |(version, _)| version),
    }
}

pub fn set_version(db: &mut Keyspace, key: &[u8], version: u64, is_fetched: bool) {
    db.set_version(key, if is_fetched { version | FETCHED } else { version });
}

/// Remembers that the item has been read, until it is next written.
pub fn note_fetch(db: &mut Keyspace, key: &[u8]) {
    if let Some(Item { marks, is_fetched: false, .. }) = Item::of(db.peek(key)) {
        set_version(db, key, marks.version, true);
    }
}

/// The Unix millisecond that memcached's `exptime` stands for. 0 means never.
#[inline]
pub fn time(db: &Keyspace, exptime: i64) -> Option<i64> {
    match exptime {
        0 => None,
        ..0 => Some(1),
        1..=MAX_RELATIVE_SECONDS => Some(db.now() + exptime * 1000),
        _ => Some(exptime.saturating_mul(1000)),
    }
}

#[inline]
pub fn deadline(db: &Keyspace, key: &[u8], exptime: i64) -> Deadline {
    let jittered =
        |time| if exptime > MAX_RELATIVE_SECONDS { time } else { jitter::by_rule(db, key, time) };
    time(db, exptime).map(jittered).map_or(Deadline::Clear, Deadline::At)
}

#[inline]
pub fn write(
    db: &mut Keyspace,
    name: &[u8],
    value: &[u8],
    deadline: Deadline,
    extension: Extension,
) {
    if matches!(deadline, Deadline::At(deadline) if db.has_passed(deadline)) {
        return remove(db, name);
    }
    let mut key = db.lookup_write(name);
    key.set_extended(Content::String(value), deadline, marks::unless_blank(extension), SET_EVENT);
    propagate_as_set(&mut key, name, value, deadline);
    marks::propagate(&mut key, name);
}

pub fn remove(db: &mut Keyspace, name: &[u8]) {
    if db.lookup_write(name).remove(Event::DEL) {
        db.propagate([b"DEL", name]);
    }
}

/// Returns whether there was an item. It ends a lease even if there was none.
pub fn delete(db: &mut Keyspace, name: &[u8]) -> bool {
    let exists = Item::of(db.peek(name)).is_some();
    if exists {
        db.stats.counters.memcached_delete_hits.add(1);
        remove(db, name);
    } else {
        db.stats.counters.memcached_delete_misses.add(1);
        notes::end(db, name);
    }
    exists
}

/// Gives an item a new time to live. A lease on it goes on, unless that time removes the item.
pub fn touch(db: &mut Keyspace, name: &[u8], exptime: i64) -> bool {
    let exists = Item::of(db.peek(name)).is_some();
    let counters = &db.stats.counters;
    if exists { &counters.memcached_touch_hits } else { &counters.memcached_touch_misses }.add(1);
    let deadline = deadline(db, name, exptime);
    if exists && matches!(deadline, Deadline::At(deadline) if db.has_passed(deadline)) {
        notes::end(db, name);
    }
    let mut key = db.lookup_write_keeping_note(name);
    match deadline {
        Deadline::At(deadline) if exists => expire_at(&mut key, name, deadline),
        _ if exists && key.deadline().is_some() => {
            key.set_deadline(None, Event::PERSIST);
            key.propagate([b"PERSIST", name]);
        }
        _ => {}
    }
    exists
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Set,
    Add,
    Replace,
    Append,
    Prepend,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stored {
    Yes,
    No,
    /// The item has changed since the version that was given.
    Exists,
    NotFound,
}

pub struct Store<'a> {
    pub mode: Mode,
    pub value: &'a [u8],
    pub flags: u32,
    pub exptime: i64,
    pub if_version: Option<u64>,
    /// The version of the new item, or 0 to give it one when somebody asks.
    pub version: u64,
    /// With an outdated version, store the value all the same, but as stale.
    pub invalidates: bool,
}

#[inline]
pub fn store(db: &mut Keyspace, key: &[u8], store: &Store) -> Result<Stored, CommandError> {
    let (stored, counters) = (try_to_store(db, key, store)?, &db.stats.counters);
    counters.memcached_total_items.add((stored == Stored::Yes).into());
    match stored {
        _ if store.if_version.is_none() => {}
        Stored::Yes => counters.memcached_cas_hits.add(1),
        Stored::Exists => counters.memcached_cas_badval.add(1),
        Stored::No | Stored::NotFound => counters.memcached_cas_misses.add(1),
    }
    Ok(stored)
}

#[inline]
fn try_to_store(db: &mut Keyspace, key: &[u8], store: &Store) -> Result<Stored, CommandError> {
    let mut deadline = match store.mode {
        // Clients take locks with `add`, and jitter would cut those short.
        Mode::Add => time(db, store.exptime).map_or(Deadline::Clear, Deadline::At),
        _ => deadline(db, key, store.exptime),
    };
    let mut marks = Extension { flags: store.flags, version: store.version, fresh_until: 0 };
    if store.mode == Mode::Set && store.if_version.is_none() {
        write(db, key, store.value, deadline, marks);
        return Ok(Stored::Yes);
    }
    let item = Item::of(db.peek(key));
    match (store.if_version.filter(|_| store.mode != Mode::Add), item) {
        (None, _) => {}
        // The lease that `mg` gives for a missing item has a version too.
        (Some(given), None) if notes::last_lease(db, key) == Some(given) => {
            write(db, key, store.value, deadline, marks);
            return Ok(Stored::Yes);
        }
        (Some(_), None) if matches!(store.mode, Mode::Append | Mode::Prepend) => {
            return Ok(Stored::No);
        }
        (Some(_), None) => return Ok(Stored::NotFound),
        (Some(given), Some(item)) if given != 0 && given == item.marks.version => {}
        (Some(given), Some(item))
            if store.invalidates && (given < item.marks.version || item.marks.version == 0) =>
        {
            deadline = item.deadline();
            marks.fresh_until = db.now();
        }
        (Some(_), Some(_)) => return Ok(Stored::Exists),
    }
    let (parts, item) = match (store.mode, item) {
        (Mode::Append, Some(item)) => ([db.bytes(item.value)?, store.value.into()], item),
        (Mode::Prepend, Some(item)) => ([store.value.into(), db.bytes(item.value)?], item),
        (Mode::Set, _) | (Mode::Replace, Some(_)) | (Mode::Add, None)
            if store.mode != Mode::Add || is_free(db, key) =>
        {
            write(db, key, store.value, deadline, marks);
            return Ok(Stored::Yes);
        }
        _ => return Ok(Stored::No),
    };
    if parts[0].len() + parts[1].len() > db.config().memcached_max_item_size {
        return Ok(Stored::No);
    }
    let (joined, deadline, flags) = (parts.concat(), item.deadline(), item.marks.flags);
    write(db, key, &joined, deadline, Extension { flags, version: store.version, fresh_until: 0 });
    Ok(Stored::Yes)
}

/// Whether the key holds nothing of any type, and `mg N` has not reserved it.
fn is_free(db: &Keyspace, key: &[u8]) -> bool {
    db.peek(key).is_none() && !matches!(notes::get(db, key), Some((Note::Lease(_), _)))
}

/// Returns false if the key holds another type.
pub fn create_counter(db: &mut Keyspace, key: &[u8], initial: u64, exptime: i64) -> bool {
    let is_missing = db.peek(key).is_none();
    if is_missing {
        let deadline = deadline(db, key, exptime);
        write(db, key, initial.to_string().as_bytes(), deadline, Extension::default());
    }
    is_missing
}

pub const UNREADABLE: &str = "SERVER_ERROR the value cannot be read from the disk tier\r\n";
pub const NOT_A_NUMBER: &str = "CLIENT_ERROR cannot increment or decrement non-numeric value\r\n";

pub enum Counted {
    To(u64),
    NotFound,
    NotANumber,
}

/// An increment wraps round at 64 bits, and a decrement stops at 0.
pub fn count(
    db: &mut Keyspace,
    key: &[u8],
    is_increment: bool,
    delta: u64,
) -> Result<Counted, CommandError> {
    let (item, counters) = (Item::of(db.peek(key)), &db.stats.counters);
    match (is_increment, item) {
        (true, Some(_)) => counters.memcached_incr_hits.add(1),
        (true, None) => counters.memcached_incr_misses.add(1),
        (false, Some(_)) => counters.memcached_decr_hits.add(1),
        (false, None) => counters.memcached_decr_misses.add(1),
    }
    let Some(item) = item else { return Ok(Counted::NotFound) };
    let Some(old) = number::<u64>(db.bytes(item.value)?.trim_ascii()) else {
        return Ok(Counted::NotANumber);
    };
    let new = if is_increment { old.wrapping_add(delta) } else { old.saturating_sub(delta) };
    let marks = Extension { version: 0, ..item.marks };
    write(db, key, itoa::Buffer::new().format(new).as_bytes(), Deadline::Keep, marks);
    Ok(Counted::To(new))
}

#[inline]
pub fn write_number(reply: &mut Reply, prefix: &str, number: impl itoa::Integer) {
    reply.raw(prefix.as_bytes());
    reply.raw(itoa::Buffer::new().format(number).as_bytes());
}

/// Ends a line, and writes a value after it. A large one is not copied if `entry` holds it.
#[inline]
pub fn write_value(reply: &mut Reply, value: &[u8], entry: Option<Entry<'_>>) {
    reply.raw(b"\r\n");
    reply.shared_line(value, || Slice::of(entry?.object()?, value));
}

/// Like [`write_value`], for an item. If that cannot be read, `failure` takes the place of all the
/// reply from `start` on.
#[inline]
pub fn write_item(
    db: &Keyspace,
    item: Item,
    (start, failure): (usize, &'static str),
    reply: &mut Reply,
) {
    match item.value {
        StoredString::Plain(value) => write_value(reply, value, Some(item.entry)),
        StoredString::Packed(entry) => {
            reply.raw(b"\r\n");
            db.append_packed(
                entry,
                (start, b"\r\n"),
                |_, reply| reply.raw(failure.as_bytes()),
                reply,
            );
        }
    }
}
