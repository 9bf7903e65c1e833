//! What readers and helpers have made of a value, on its way back to the value's shard.
//!
//! Invariant: an arrival acts only if its key still holds the very value that it was made from.

use super::Packing;
use super::packer::install;
use crate::{Job, Keyspace, Shared, budget, eviction};
use ostraca_order::ShardId;
use ostraca_storage::{Entry, LongString, Packed, PackedRef, hash};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A shard with so many arrivals waiting is told of no more reads.
const MOST_WAITING: usize = 256;

#[derive(Default)]
pub(super) struct Inbox(Mutex<Vec<Arrival>>);

impl Inbox {
    /// Nothing waits while it holds this, and a script may take it, so a simulated thread must not yield.
    fn lock(&self) -> MutexGuard<'_, Vec<Arrival>> {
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
    Read(Packed, Vec<u8>),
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
        if inbox.len() < MOST_WAITING || matches!(news, News::Compressed(..)) {
            inbox.push(Arrival { db, key, news });
        }
        drop(inbox);
        packing.slices.request(shard, Job::Pack);
    }

    pub fn send_read(self, packed: Packed, plain: &[u8]) {
        self.send(News::Read(packed, plain.to_vec()));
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
    let arrivals = std::mem::take(&mut *packing.shards[db.home().id].1.lock());
    for Arrival { db: number, key, news } in arrivals {
        let found = db.home().table(number).and_then(|table| table.find(hash(&key), &key));
        let slot = found.filter(|(_, entry)| news.is_about(*entry)).map(|(slot, _)| slot);
        match (news, slot) {
            (News::Compressed(plain, packed), slot) => {
                if let Some((packed, slot)) =
                    packed.zip(slot).filter(|_| db.config().value_compression)
                {
                    install(shared, db.home().database_mut(number), slot, packed);
                }
                packing.in_progress.fetch_sub(plain.len(), Relaxed);
                shared.lazyfree.discard_value(Some(plain.into()));
            }
            // Its bytes count as used already.
            (News::Read(packed, plain), Some(slot)) if budget::excess(shared, db.state()) == 0 => {
                shared
                    .lazyfree
                    .discard_value(db.home().database_mut(number).table.unpack(slot, plain));
                let was_on_disk = PackedRef::Object(&packed).is_on_disk();
                if was_on_disk { &packing.tier_promotions } else { &packing.compressed_promotions }
                    .fetch_add(1, Relaxed);
            }
            (News::Unreadable(_), Some(_)) => eviction::evict_unreadable(db, number, &key),
            _ => {}
        }
    }
}
