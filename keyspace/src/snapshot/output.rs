//! Gathers the keys that a shard saves into chunks, and sends those to the writer.
//!
//! Invariant: a chunk's memory is charged to the [`Ledger`] from before it is allocated until the
//! writer drops it.

use super::{Ledger, NeededVersion, SnapshotOptions};
use crate::database::pins::{Pinned, Pins};
use crate::uncounted::Charge;
use ostraca_order::ShardId;
use ostraca_persistence::rdb::{Attributes, Chunk, ValueRef};
use ostraca_storage::{Content, Entry};
use ostraca_text::quote;
use std::mem::{replace, take};
use std::sync::Arc;

/// A heavier value, or one on disk, is pinned instead of being encoded on its shard.
const LARGE: usize = 8 * 1024;
const CHUNK_BYTES: usize = 96 * 1024;
const CHUNK_PINS: usize = 64;
/// The most that a key takes in a chunk beside its name and value.
const KEY_OVERHEAD: usize = 128;
/// About what a pin takes beside two copies of its key.
const PIN_OVERHEAD: usize = 384;

/// Keys on their way from a shard to the writer.
pub struct SnapshotChunk {
    pub bytes: Vec<u8>,
    pub pinned: Vec<Pinned>,
    /// The shard whose cursor made this chunk, if it has more to send.
    pub unfinished: Option<ShardId>,
    _charges: [Charge; 2],
    _unwritten: Arc<()>,
}

/// Takes a chunk to the writer's thread. It may wait for room, unless the snapshot is for replicas.
pub type ChunkSender = Arc<dyn Fn(SnapshotChunk) + Send + Sync>;

pub(super) struct Output {
    ledger: Arc<Ledger>,
    version: NeededVersion,
    options: SnapshotOptions,
    chunk: Chunk,
    pinned: Vec<Pinned>,
    /// For the capacity of `chunk`, for `pinned` without the values, and for the compressor.
    chunk_charge: Charge,
    pins_charge: Charge,
    compressor_charge: Charge,
    /// Each chunk holds a clone until it is written.
    unwritten: Arc<()>,
    writer: ChunkSender,
}

impl Output {
    pub fn new(
        ledger: &Arc<Ledger>,
        options: SnapshotOptions,
        version: NeededVersion,
        unwritten: Arc<()>,
        writer: ChunkSender,
    ) -> Self {
        Self {
            ledger: Arc::clone(ledger),
            version,
            options,
            chunk: Chunk::for_target(options.target(), options.compress),
            pinned: Vec::new(),
            chunk_charge: ledger.charge(0),
            pins_charge: ledger.charge(0),
            compressor_charge: ledger.charge(0),
            unwritten,
            writer,
        }
    }

    #[inline]
    pub fn save(&mut self, database: usize, entry: Entry<'_>, pins: &mut Pins) {
        let (value, attributes) = (ValueRef::from(entry), self.options.attributes(database, entry));
        if let Some(replica) = self.options.replica {
            if self.ledger.is_abandoned() {
                return;
            }
            if let Some(needs) = value.sketch_needs().filter(|needs| !replica.meets(*needs)) {
                let key = ostraca_runtime::redact::user_data(quote(entry.key()));
                log::warn!("A replica goes without {key}, which {}", replica.explain(needs));
                if replica.leaves_out(value) {
                    return;
                }
            }
            // The writer's thread refuses the snapshot when it meets this value.
            if replica.lacks(value).is_some() {
                return self.pin(entry, attributes, pins);
            }
        }
        self.version.admit(value);
        let weight = value.weight();
        if weight > LARGE || value.is_on_disk() {
            return self.pin(entry, attributes, pins);
        }
        let needed = self.chunk.size() + entry.key().len() + weight + KEY_OVERHEAD;
        if needed > self.chunk_charge.bytes() {
            let capacity = needed.max(CHUNK_BYTES).next_power_of_two();
            self.chunk_charge.set(capacity);
            self.chunk.grow_to(capacity);
        }
        self.chunk.key(entry.key(), value, &attributes);
        self.compressor_charge.set(self.chunk.compressor_bytes());
    }

    fn pin(&mut self, entry: Entry<'_>, attributes: Attributes, pins: &mut Pins) {
        self.pins_charge.set(self.pins_charge.bytes() + PIN_OVERHEAD + 2 * entry.key().len());
        let value_ref = ValueRef::from(entry);
        // A packed collection is one allocation, which its clone does not share.
        let is_copied = matches!(value_ref.encoding(), Some("listpack" | "listpackex" | "intset"));
        let charge = self.ledger.charge(if is_copied { value_ref.weight() } else { 0 });
        let Content::Value(value) = entry.content() else {
            unreachable!("a short string is not large, and every replica can hold it")
        };
        let pinned = Pinned::new(self.ledger.account(), entry.key(), value, attributes, charge);
        // A packed string never changes.
        if !is_copied && !matches!(value_ref, ValueRef::Packed(_)) {
            pins.insert(&pinned);
        }
        self.pinned.push(pinned);
    }

    pub fn is_full(&self) -> bool {
        self.chunk.size() >= CHUNK_BYTES || self.pinned.len() >= CHUNK_PINS
    }

    pub fn has_pins(&self) -> bool {
        !self.pinned.is_empty()
    }

    pub fn send(&mut self, unfinished: Option<ShardId>) {
        let bytes = self.chunk.take(0);
        self.chunk_charge.set(bytes.capacity());
        let charges = [&mut self.chunk_charge, &mut self.pins_charge];
        let chunk = SnapshotChunk {
            bytes,
            pinned: take(&mut self.pinned),
            unfinished,
            _charges: charges.map(|charge| replace(charge, self.ledger.charge(0))),
            _unwritten: Arc::clone(&self.unwritten),
        };
        (self.writer)(chunk);
    }
}
