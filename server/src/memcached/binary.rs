//! The binary protocol's commands on items. Their packets have been checked.
//!
//! Every response about an item carries its version, so a store gives it one at once.

use super::items::{self, Counted, Item, Mode, Store, Stored};
use ostraca_buffers::Slice;
use ostraca_commands::prelude::*;
use ostraca_keyspace::StoredString;
use ostraca_keyspace::notes::unique_number;
use ostraca_protocol::memcached::binary::{Opcode, Packet, Status, big_endian};
use ostraca_storage::Entry;

/// As the time of a counter: do not create it.
const MUST_EXIST: u64 = u32::MAX as u64;

#[inline(always)]
pub fn packet(args: Args<'_>) -> Packet<'_> {
    Packet::of(args).expect("only binary requests are translated to this")
}

/// Whether the request names a version that the item does not have.
fn is_outdated(db: &Keyspace, packet: Packet) -> bool {
    let item = Item::of(db.peek(packet.key));
    packet.version().zip(item).is_some_and(|(given, item)| given != item.marks.version)
}

/// All the reads, and the touch, which answers with no value.
#[inline]
pub fn get(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let packet = packet(args);
    let with_key = matches!(packet.opcode, Opcode::GetWithKey | Opcode::GetAndTouchWithKey);
    let (key, is_touch) = (if with_key { packet.key } else { b"" }, packet.opcode == Opcode::Touch);
    let item = Item::of(if is_touch { db.peek(packet.key) } else { db.read(packet.key) });
    // A new version is stored after the reply, which saves looking the moved entry up again.
    let new =
        item.filter(|item| item.marks.version == 0).map(|it| (unique_number(), it.is_fetched));
    match item {
        Some(Item { entry, value, marks, .. }) => {
            let (value, start) =
                (if is_touch { StoredString::Plain(b"") } else { value }, reply.mark());
            let parts = (&marks.flags.to_be_bytes()[..], key, value.len());
            packet.begin_response(Status::Ok, new.map_or(marks.version, |it| it.0), parts, reply);
            match value {
                StoredString::Plain(value) => {
                    let (most, last) = value.split_at(value.len().saturating_sub(1));
                    reply.shared_then(most, last, || Slice::of(entry.object()?, most));
                }
                StoredString::Packed(entry) => append_packed(db, packet, entry, start, reply),
            }
        }
        None if packet.is_quiet => {}
        None if with_key => packet.begin_response(Status::NotFound, 0, (b"", key, 0), reply),
        None => packet.answer(Status::NotFound, 0, reply),
    }
    if let Some((version, is_fetched)) = new {
        items::set_version(db, packet.key, version, is_fetched);
    }
    if !packet.extras.is_empty() {
        items::touch(db, packet.key, big_endian(packet.extras) as i64);
    }
    Ok(())
}

#[cold]
fn append_packed(db: &Keyspace, packet: Packet, entry: Entry<'_>, start: usize, reply: &mut Reply) {
    let mut failure = Reply::default();
    packet.answer(Status::TemporaryFailure, 0, &mut failure);
    db.append_packed(entry, (start, b""), move |_, reply| reply.raw(failure.bytes()), reply);
}

pub fn store(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let packet = packet(args);
    // An append or a prepend has no extras.
    let extras = packet.extras.try_into().map_or(0, u64::from_be_bytes);
    let (mode, refusal) = match packet.opcode {
        Opcode::Append => (Mode::Append, Status::NotStored),
        Opcode::Prepend => (Mode::Prepend, Status::NotStored),
        Opcode::Add if packet.version().is_none() => (Mode::Add, Status::Exists),
        Opcode::Replace => (Mode::Replace, Status::NotFound),
        _ => (Mode::Set, Status::NotStored),
    };
    let store = Store {
        mode,
        value: packet.value,
        flags: (extras >> 32) as u32,
        exptime: (extras as u32).into(),
        if_version: packet.version(),
        version: unique_number(),
        invalidates: false,
    };
    match items::store(db, packet.key, &store)? {
        Stored::Yes => packet.answer(Status::Ok, store.version, reply),
        Stored::No => packet.answer(refusal, 0, reply),
        Stored::Exists => packet.answer(Status::Exists, 0, reply),
        Stored::NotFound => packet.answer(Status::NotFound, 0, reply),
    }
    Ok(())
}

pub fn delete(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let packet = packet(args);
    let status = if is_outdated(db, packet) {
        Status::Exists
    } else if items::delete(db, packet.key) {
        Status::Ok
    } else {
        Status::NotFound
    };
    packet.answer(status, 0, reply);
    Ok(())
}

pub fn count(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let packet = packet(args);
    match apply_delta(db, packet) {
        Ok(_) if packet.is_quiet => {}
        Ok(count) => {
            packet.respond(Status::Ok, items::version(db, packet.key), &count.to_be_bytes(), reply)
        }
        Err(status) => packet.answer(status, 0, reply),
    }
    Ok(())
}

fn apply_delta(db: &mut Keyspace, packet: Packet) -> Result<u64, Status> {
    let [delta, initial, exptime] = [0..8, 8..16, 16..20].map(|at| big_endian(&packet.extras[at]));
    if is_outdated(db, packet) {
        return Err(Status::Exists);
    }
    match items::count(db, packet.key, packet.opcode == Opcode::Increment, delta)
        .or(Err(Status::TemporaryFailure))?
    {
        Counted::To(count) => Ok(count),
        Counted::NotANumber => Err(Status::NotANumber),
        Counted::NotFound if exptime == MUST_EXIST => Err(Status::NotFound),
        Counted::NotFound => items::create_counter(db, packet.key, initial, exptime as i64)
            .then_some(initial)
            .ok_or(Status::NotStored),
    }
}
