//! Large values that a snapshot shares with the table until its writer has encoded them.
//!
//! Invariant: the writer sees a pinned value as it was when it was pinned. What later writes leave
//! to the snapshot alone is charged to its account until the value is written.
//!
//! A collection copies its parts on write. A string is one allocation, so it is changed in place:
//! the edit first saves the old bytes of the pieces that it touches, and the writer reads each piece
//! from those saved, or else from the string itself.

use crate::uncounted::{Account, Charge};
use ostraca_persistence::rdb::Attributes;
use ostraca_runtime::lock;
use ostraca_storage::collections::cow::{self, Observer};
use ostraca_storage::{LongString, Value, ValueType};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

const PIECE_BYTES: usize = if cfg!(test) { 16 } else { 16 * 1024 };
/// About what a saved piece takes in its map.
const PIECE_OVERHEAD: usize = 64;

/// A key on its way to the writer, with a value that is not encoded yet.
pub struct Pinned {
    pub key: Box<[u8]>,
    pub attributes: Attributes,
    /// `None` for a string, which is read through `pin`. It is dropped before the pin's charge.
    pub value: Option<Value>,
    pub pin: Arc<Pin>,
}

impl Pinned {
    /// `charge` is for what the snapshot alone holds of the value already.
    pub(crate) fn new(
        account: &Arc<Account>,
        key: &[u8],
        value: Value,
        attributes: Attributes,
        charge: Charge,
    ) -> Self {
        let weight = value.heap_bytes();
        let (string, value) = match value {
            Value::String(string) => (Some(string), None),
            other => (None, Some(other)),
        };
        let length = string.as_ref().map_or(0, |string| string.len());
        let state = State { string, old_pieces: BTreeMap::new(), written: 0, weight, charge };
        let pin = Arc::new(Pin { state: Mutex::new(state), length, account: Arc::clone(account) });
        Self { key: key.into(), attributes, value, pin }
    }
}

/// What a shard and the writer both know of one pinned value.
pub struct Pin {
    state: Mutex<State>,
    /// A string's length when it was pinned.
    length: usize,
    account: Arc<Account>,
}

struct State {
    /// The table's string, with every edit made since it was pinned.
    string: Option<LongString>,
    /// By their numbers, the pieces that were changed before they were written.
    old_pieces: BTreeMap<usize, (Box<[u8]>, Charge)>,
    /// The writer has no more use for the string's bytes before this offset.
    written: usize,
    /// The memory of the whole value.
    weight: usize,
    charge: Charge,
}

impl Pin {
    /// 0 for a value of another type.
    pub fn string_length(&self) -> usize {
        self.length
    }

    /// Appends a range of the string as it was. The bytes before `written` will not be asked for
    /// again.
    pub fn read_string(&self, range: Range<usize>, written: usize, out: &mut Vec<u8>) {
        let state = &mut *lock(&self.state);
        let string = state.string.as_ref().expect("the value is a string");
        for number in pieces(range.clone()) {
            let start = number * PIECE_BYTES;
            let piece = state.old_pieces.get(&number).map_or(&string[start..], |(old, _)| old);
            let end = PIECE_BYTES.min(range.end - start);
            out.extend_from_slice(&piece[range.start.saturating_sub(start)..end]);
        }
        state.written = written;
        while let Some(first) = state.old_pieces.first_entry()
            && (first.key() + 1) * PIECE_BYTES <= written
        {
            first.remove();
        }
    }

    /// Lets `edit` change the `touched` bytes of the table's string in place, and lengthen it. It
    /// returns the string as the table then holds it.
    pub(crate) fn edit_string(
        &self,
        touched: impl IntoIterator<Item = Range<usize>>,
        edit: impl FnOnce() -> LongString,
    ) {
        let state = &mut *lock(&self.state);
        // While the pin held a reference too, the edit would copy the whole string.
        let string = state.string.take().expect("the value is a string");
        for range in touched {
            for number in pieces(range.start.max(state.written)..range.end.min(self.length)) {
                state.old_pieces.entry(number).or_insert_with(|| {
                    let start = number * PIECE_BYTES;
                    let piece = &string[start..self.length.min(start + PIECE_BYTES)];
                    let charge = Charge::new(&self.account, piece.len() + PIECE_OVERHEAD);
                    (piece.into(), charge)
                });
            }
        }
        drop(string);
        let string = edit();
        state.weight = string.heap_bytes();
        state.string = Some(string);
    }

    /// The table is giving the value up, so all of it is the snapshot's. Returns its size.
    fn keep_whole(&self) -> usize {
        let State { weight, charge, .. } = &mut *lock(&self.state);
        charge.set(charge.bytes().max(*weight));
        *weight
    }

    fn kept_bytes(&self) -> usize {
        let state = lock(&self.state);
        state.charge.bytes() + state.old_pieces.len() * PIECE_BYTES
    }
}

impl Observer for Pin {
    fn left_behind(&self, bytes: usize) {
        let State { weight, charge, .. } = &mut *lock(&self.state);
        // Other clones hold parts too, but the snapshot never more than the value, whose weight is
        // an estimate.
        charge.set((charge.bytes() + bytes).min(*weight + *weight / 4));
    }
}

/// A change to a pinned value. Until it ends, the parts that this thread leaves behind are charged
/// to the pin.
pub(crate) struct PinnedEdit {
    pub pin: Arc<Pin>,
    kept_before: usize,
}

impl PinnedEdit {
    #[cold]
    pub fn begin(pin: Arc<Pin>) -> Self {
        cow::observe(Some(pin.clone()));
        Self { kept_before: pin.kept_bytes(), pin }
    }

    /// Returns whether the snapshot keeps more than before.
    pub fn end(self) -> bool {
        cow::observe(None);
        self.pin.kept_bytes() > self.kept_before
    }
}

/// The numbers of the pieces that hold a range of bytes.
fn pieces(bytes: Range<usize>) -> Range<usize> {
    if bytes.is_empty() { 0..0 } else { bytes.start / PIECE_BYTES..bytes.end.div_ceil(PIECE_BYTES) }
}

/// The pins on the values of one database, by key. A pin ends when the writer drops it.
#[derive(Default)]
pub(crate) struct Pins(BTreeMap<Box<[u8]>, Weak<Pin>>);

impl Pins {
    pub(crate) fn insert(&mut self, pinned: &Pinned) {
        self.0.insert(pinned.key.clone(), Arc::downgrade(&pinned.pin));
    }

    #[inline(never)]
    pub(crate) fn get(&self, key: &[u8]) -> Option<Arc<Pin>> {
        self.0.get(key)?.upgrade()
    }

    /// Leaves a key's value to the snapshot. Returns whether it was pinned.
    pub(crate) fn give_up(&mut self, key: &[u8]) -> bool {
        self.0.remove(key).and_then(|pin| Some(pin.upgrade()?.keep_whole())).is_some()
    }

    /// Leaves every pinned value to the snapshot, and returns their size.
    pub(crate) fn give_up_all(&mut self) -> usize {
        let pins = std::mem::take(&mut self.0).into_values();
        pins.filter_map(|pin| Some(pin.upgrade()?.keep_whole())).sum()
    }

    pub(crate) fn forget_written(&mut self) {
        self.0.retain(|_, pin| pin.strong_count() > 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ostraca_storage::{Content, Meta, Table};

    #[test]
    fn a_pinned_string_reads_as_it_was_and_only_touched_pieces_are_copied() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let original: Vec<u8> = (0..random.usize(1100..1400)).map(|_| random.u8(..)).collect();
            let mut table = Table::default();
            let slot = table.insert(0, b"key", Content::String(&original), &Meta::default());
            let Content::Value(value) = table.entry(slot).content() else { panic!("it is long") };
            let account = Arc::<Account>::default();
            let pinned = Pinned::new(
                &account,
                b"key",
                value,
                Attributes::default(),
                Charge::new(&account, 0),
            );
            let mut model = original.clone();
            let mut changed = std::collections::BTreeSet::new();
            for is_last_pass in [false, true] {
                let mut read = Vec::new();
                while read.len() < original.len() {
                    let start = random.usize(..model.len() + 20);
                    let range = start..start + random.usize(1..40);
                    let (filler, address) =
                        (random.u8(..), table.entry(slot).string().unwrap().as_ptr());
                    pinned.pin.edit_string([range.clone()], || {
                        table.edit_string(slot, range.end).unwrap()[range.clone()].fill(filler);
                        table.entry(slot).object::<LongString>().unwrap().clone()
                    });
                    if range.end <= model.len() {
                        assert_eq!(table.entry(slot).string().unwrap().as_ptr(), address);
                    }
                    model.resize(model.len().max(range.end), 0);
                    model[range.clone()].fill(filler);
                    changed.extend(pieces(range.start..range.end.min(original.len())));

                    let end = original.len().min(read.len() + random.usize(..100));
                    let written = if is_last_pass { end } else { 0 };
                    pinned.pin.read_string(read.len()..end, written, &mut read);
                    let unwritten = changed.range(written / PIECE_BYTES..).count();
                    assert!(account.bytes() <= unwritten * (PIECE_BYTES + PIECE_OVERHEAD));
                }
                assert_eq!(read, original, "seed {seed}");
            }
            assert_eq!(table.entry(slot).string().unwrap(), model);
            drop(pinned);
            assert_eq!(account.bytes(), 0);
        }
    }
}
