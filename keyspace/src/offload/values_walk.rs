//! Shows every key and value, as of one position, to a thread that holds no shard.
//!
//! Invariant: a shard only copies. It makes a batch when the reader asks for one, so what waits is a
//! batch for each shard, and the keys that were about to change. Large values are shared, not copied.

use super::cursor::{Cursor, DECIDED_BYTES, MOST_WALKS};
use super::feed::Pinned;
use super::observers::Observers;
use crate::client::Client;
use crate::{Keyspace, Uncounted};
use ostraca_order::{ShardId, ShardSet};
use ostraca_protocol::Names;
use ostraca_runtime::threads::receive;
use ostraca_storage::{Content, Entry, Table, Value, ValueRef};
use std::mem::take;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

const SLICE_KEYS: usize = 256;
/// The keys that were about to change are sent once they take this much.
const BATCH_BYTES: usize = 128 * 1024;

/// What is done with each key. The keys come in no particular order.
pub trait ValueVisitor: Send + 'static {
    fn visit(&mut self, database: u32, key: &[u8], value: ValueRef<'_>, has_deadline: bool);
}

type SharedVisitor = Mutex<dyn ValueVisitor>;

/// Nothing waits while it holds a visitor, so the simulation has no choice to make at this lock.
fn lock<V: ?Sized>(visitor: &Mutex<V>) -> MutexGuard<'_, V> {
    visitor.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct Batch {
    database: u32,
    /// Each key, followed by its value if that is a short string.
    texts: Names,
    /// For each key: its value unless it is among the texts, and whether it has a deadline.
    values: Vec<(Option<Value>, bool)>,
    bytes: usize,
    /// The shard to ask for more.
    unfinished: Option<ShardId>,
    uncounted: Uncounted,
    pinned: Option<Pinned>,
}

impl Batch {
    fn push(&mut self, entry: Entry<'_>) {
        self.texts.push(entry.key());
        let (string, value) = match entry.content() {
            Content::String(string) => (string, None),
            Content::Value(value) => (&[][..], Some(value)),
        };
        self.texts.push(string);
        self.values.push((value, entry.deadline().is_some()));
        self.bytes += entry.block_size();
    }

    fn show(&self, visitor: &mut dyn ValueVisitor) {
        for (index, (value, has_deadline)) in self.values.iter().enumerate() {
            let (key, string) = (self.texts.at(2 * index), self.texts.at(2 * index + 1));
            let value = value.as_ref().map_or(ValueRef::String(string), ValueRef::from);
            visitor.visit(self.database, key, value, *has_deadline);
        }
    }
}

/// One table's side of a [`ValuesReader`].
pub(super) struct ValuesWalk {
    /// The number that the database had when the walk began.
    database: u32,
    cursor: Cursor,
    batch: Batch,
    client: Arc<Client>,
    reader: Sender<Batch>,
    visitor: Weak<SharedVisitor>,
}

impl ValuesWalk {
    pub fn is_wanted(&self) -> bool {
        self.visitor.strong_count() > 0
    }

    /// Copies a key that is about to change, if the cursor has yet to reach it.
    pub fn decide<'t>(&mut self, hash: u64, key: &[u8], entry: impl FnOnce() -> Option<Entry<'t>>) {
        if !self.cursor.decide(hash, key) {
            return;
        }
        self.batch.bytes += key.len() + DECIDED_BYTES;
        if let Some(entry) = entry() {
            self.batch.push(entry);
            self.batch.bytes += entry.total_bytes() - entry.block_size();
        }
        if self.batch.bytes >= BATCH_BYTES {
            self.send(None);
        }
    }

    fn send(&mut self, unfinished: Option<ShardId>) {
        let mut batch = Batch { database: self.database, unfinished, ..take(&mut self.batch) };
        batch.uncounted.raise_to(batch.bytes);
        batch.pinned = Some(Pinned::new(&self.client, batch.bytes));
        _ = self.reader.send(batch);
    }

    /// Visits the rest of a flushed table, on the thread that frees it. A copy would double it.
    pub fn end(mut self, table: &Table) {
        while let Some(visitor) = self.visitor.upgrade().filter(|_| !self.cursor.is_at_end()) {
            let mut visitor = lock(&visitor);
            for entry in self.cursor.step(table) {
                visitor.visit(self.database, entry.key(), entry.into(), entry.deadline().is_some());
            }
        }
        self.send(None);
    }
}

/// Names a reader's walks, for a task on one of their shards.
#[derive(Clone)]
pub struct WalkId(Weak<SharedVisitor>);

impl WalkId {
    /// Sends the reader the home shard's next batch, if it has keys left.
    pub fn send_batch(&self, db: &mut Keyspace<'_>) {
        let shard = db.home();
        for database in &mut shard.databases {
            let Some(observers) = &mut database.observers else { continue };
            let walks = &mut observers.values;
            let Some(index) = walks.iter().position(|it| it.visitor.ptr_eq(&self.0)) else {
                continue;
            };
            for entry in walks[index].cursor.step(&database.table) {
                walks[index].batch.push(entry);
            }
            walks[index].send(Some(shard.id));
            if walks[index].cursor.is_at_end() {
                walks.swap_remove(index);
            }
            return;
        }
    }
}

/// Dropping it ends the walks.
pub struct ValuesReader<V> {
    visitor: Arc<Mutex<V>>,
    shard_ids: ShardSet,
    batches: Receiver<Batch>,
}

impl<V: ValueVisitor + Default> ValuesReader<V> {
    /// Begins to walk every database of the held shards, unless one has too many walks already.
    /// Keys that have expired count for as long as they are stored.
    pub fn begin(db: &mut Keyspace<'_>) -> Option<Self> {
        let databases = db.shards().flat_map(|shard| &shard.databases);
        let observers = databases.filter_map(|database| database.observers.as_ref());
        if observers.map(|it| it.values.len()).max() >= Some(MOST_WALKS) {
            return None;
        }
        let (sender, batches) = channel();
        let shard_ids = db.shards().map(|shard| shard.id).collect();
        let reader = Self { visitor: Arc::default(), shard_ids, batches };
        let client = Arc::clone(db.client());
        let most_keys = SLICE_KEYS.min(db.state().fast.offload_from);
        for shard in db.shards_mut() {
            for database in 0..shard.databases.len() as u32 {
                let length = shard.table(database).map_or(0, Table::len);
                if length > 0 {
                    Observers::of(shard, database).values.push(ValuesWalk {
                        database,
                        cursor: Cursor::new(length, most_keys),
                        batch: Batch::default(),
                        client: Arc::clone(&client),
                        reader: sender.clone(),
                        visitor: reader.id().0,
                    });
                }
            }
        }
        Some(reader)
    }

    fn id(&self) -> WalkId {
        WalkId(Arc::<Mutex<V>>::downgrade(&self.visitor))
    }

    /// Returns the visitor once it has seen every key, or as soon as `is_cancelled`. `ask` must have
    /// [`WalkId::send_batch`] run on the shard. A worker that called this would hang.
    pub fn read(self, ask: impl Fn(ShardId, WalkId), is_cancelled: impl Fn() -> bool) -> V {
        for shard_id in self.shard_ids.iter() {
            ask(shard_id, self.id());
        }
        while let Some(batch) = receive(&self.batches).filter(|_| !is_cancelled()) {
            if let Some(shard_id) = batch.unfinished {
                ask(shard_id, self.id());
            }
            batch.show(&mut *lock(&self.visitor));
        }
        take(&mut *lock(&self.visitor))
    }
}
