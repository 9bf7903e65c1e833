//! What readers and helpers have made of a value, on its way back to the value's shard.
//!
//! Invariant: an arrival acts only if its key still holds the very value that it was made from.

use super::Packing;
use super::packer::install;
use crate::{Job, Keyspace, Shared, eviction};
use ostraca_order::ShardId;
use ostraca_storage::{Entry, LongString, Packed, PackedRef, hash};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A shard is told of no more reads while so many arrivals wait, or so many of their bytes.
const MOST_WAITING: usize = 1024;
const MOST_WAITING_BYTES: usize = 4 << 20;

/// Strings that are quick to unpack wait for cron, or until they are so many that a slice pays.
const WORTH_A_SLICE: usize = 64;
/// A shard keeps a copy of a string up to this length. The reader's own would hold one of that
/// thread's allocator pages, which no worker can fill.
const LONGEST_COPIED: usize = 128 * 1024;

#[derive(Default)]
pub(super) struct Inbox(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    arrivals: Vec<Arrival>,
    read_bytes: usize,
}

impl Inbox {
    /// Nothing waits while it holds this, and a script may take it, so a simulated thread must not yield.
    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Arrival {
    db: u32,
    key: Box<[u8]>,
    news: News,
}

enum News {
    /// It has been read again, and these are its bytes.
    Read(Packed, LongString),
    Unreadable(Packed),
    /// `None` if it did not shrink.
    Compressed(LongString, Option<Packed>),
}

/// The key that a value was taken from.
pub(crate) struct Origin {
    pub packing: Arc<Packing>,
    shard: ShardId,
    db: u32,
    key: Box<[u8]>,
}

impl Origin {
    pub fn new(shared: &Shared, db: u32, key: &[u8]) -> Self {
        let shard = shared.sharding.shard_of(key);
        Self { packing: Arc::clone(&shared.packing), shard, db, key: key.into() }
    }

    fn send(self, news: News) {
        let Self { packing, shard, db, key } = self;
        let mut inbox = packing.shards[shard].1.lock();
        let mut is_urgent = true;
        if let News::Read(packed, plain) = &news {
            if inbox.arrivals.len() >= MOST_WAITING || inbox.read_bytes >= MOST_WAITING_BYTES {
                return;
            }
            inbox.read_bytes += plain.len();
            is_urgent =
                PackedRef::Object(packed).is_slow() || inbox.arrivals.len() >= WORTH_A_SLICE;
        }
        inbox.arrivals.push(Arrival { db, key, news });
        drop(inbox);
        if is_urgent {
            packing.slices.request(shard, Job::Pack);
        }
    }

    pub fn send_read(self, packed: Packed, plain: LongString) {
        self.send(News::Read(packed, plain));
    }

    pub fn send_unreadable(self, packed: Packed) {
        self.send(News::Unreadable(packed));
    }

    pub(super) fn send_compressed(self, plain: LongString, packed: Option<Packed>) {
        self.send(News::Compressed(plain, packed));
    }
}

/// Has a key whose value could not be read evicted, if the policy allows that.
pub fn report_unreadable(shared: &Shared, db: u32, key: &[u8], value: Packed) {
    Origin::new(shared, db, key).send_unreadable(value);
}

impl News {
    fn is_about(&self, entry: Entry<'_>) -> bool {
        match self {
            Self::Read(packed, _) | Self::Unreadable(packed) => {
                entry.packed().is_some_and(|stored| stored.is(packed))
            }
            Self::Compressed(plain, _) => entry.object().is_some_and(|it| Arc::ptr_eq(it, plain)),
        }
    }
}

/// Acts on all that has arrived for the home shard.
pub(super) fn take(db: &mut Keyspace<'_>) {
    let (shared, packing) = (db.shared, &db.shared.packing);
    let Waiting { arrivals, .. } = std::mem::take(&mut *packing.shards[db.home().id].1.lock());
    for Arrival { db: number, key, news } in arrivals {
        let found = db.home().table(number).and_then(|table| table.find(hash(&key), &key));
        let slot = found.filter(|(_, entry)| news.is_about(*entry)).map(|(slot, _)| slot);
        match (news, slot) {
            (News::Compressed(plain, packed), slot) => {
                let (length, is_wanted) = (plain.len(), db.config().value_compression);
                match slot.zip(packed) {
                    Some((slot, packed)) if is_wanted => {
                        drop(plain);
                        install(shared, db.home().database_mut(number), slot, packed);
                    }
                    Some((slot, _)) => _ = db.home().database_mut(number).table.forget_tried(slot),
                    None => drop(shared.lazyfree.guard(plain)),
                }
                packing.in_progress.fetch_sub(length, Relaxed);
            }
            // Its bytes count as used already.
            (News::Read(packed, plain), Some(slot)) if packing.excess(shared, db.state()) == 0 => {
                let was_on_disk = PackedRef::Object(&packed).is_on_disk();
                let is_copied = was_on_disk && plain.len() <= LONGEST_COPIED;
                let plain = if is_copied { Arc::new(plain.to_vec().into()) } else { plain };
                let table = &mut db.home().database_mut(number).table;
                shared.lazyfree.discard_value(table.unpack(slot, plain));
                if was_on_disk { &packing.tier_promotions } else { &packing.compressed_promotions }
                    .fetch_add(1, Relaxed);
            }
            (News::Unreadable(_), Some(_)) => eviction::evict_unreadable(db, number, &key),
            _ => {}
        }
    }
}

/// A slow string that a command of a transaction or a script has read again.
pub(crate) struct Promotion {
    pub key: Box<[u8]>,
    pub packed: Packed,
    pub plain: LongString,
}

/// Follows such a command, so that the next one need not unpack the string too.
#[inline]
pub fn promote_at_once(db: &mut Keyspace<'_>) {
    if let Some(promotion) = db.scratch.promotion.take() {
        promote(db, *promotion);
    }
}

#[cold]
fn promote(db: &mut Keyspace<'_>, Promotion { key, packed, plain }: Promotion) {
    let (shared, number, located) = (db.shared, db.caller.db, db.locate(&key));
    let table = &mut db.shard_mut(located.shard).database_mut(number).table;
    if let Some((slot, entry)) = table.find(located.hash, &key)
        && entry.packed().is_some_and(|stored| stored.is(&packed))
    {
        shared.lazyfree.discard_value(table.unpack(slot, plain));
    }
}
