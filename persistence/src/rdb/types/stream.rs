//! Streams, in the five layouts that Redis has had. Each adds to the one before.
//!
//! ```text
//! node   = live, deleted, name count, names..., 0, record...
//! record = flags, millis and sequence past the node's, values or (count, pairs), item count
//! ```

use crate::error::ensure;
use crate::rdb::codec::{Codec, Encoding};
use crate::rdb::decoder::Decoder;
use crate::rdb::format::kind::{STREAM_1, STREAM_2, STREAM_3, STREAM_4, STREAM_5};
use crate::rdb::packed::{Item, Listpack, Packing, is_disputed};
use crate::rdb::primitives::Output;
use crate::rdb::{Feature, Target};
use crate::{Fault, Input};
use ostraca_storage::collections::Member;
use ostraca_storage::stream::{Counters, Group, Id, LARGEST_ENTRY, Node, Producers, Stream};
use std::collections::BTreeMap;
use std::io::{self, Write};

const DELETED: i64 = 1;
const SHARES_NAMES: i64 = 2;
const UNKNOWN_COUNT: u64 = u64::MAX;
const DAMAGED: &str = "a stream is inconsistent";

impl Codec for Stream {
    fn rdb_type(&self, target: Target) -> u8 {
        kind_of(self, target)
    }

    fn missing_feature(&self, target: Target) -> Option<Feature> {
        if !target.has(Feature::RELEASED_ENTRIES) && has_released(self) {
            Some(Feature::RELEASED_ENTRIES)
        } else if !target.has(Feature::PRODUCERS) && self.producers().iter().len() > 0 {
            Some(Feature::PRODUCERS)
        } else if matches!(target, Target::RedisFrom(_)) && has_disputed_text(self) {
            // Either width would be wrong for some of the releases that it may be.
            Some(Feature::SHORT_BACK_LENGTHS)
        } else {
            None
        }
    }

    fn encode<W: Write>(&self, output: &mut Output<W>) -> io::Result<()> {
        output.stream(self)
    }

    fn decode(
        encoding: Encoding,
        _: &mut Decoder,
        input: &mut Input<'_>,
    ) -> Result<Option<Self>, Fault> {
        match encoding {
            Encoding::Redis(kind @ (STREAM_1 | STREAM_2 | STREAM_3 | STREAM_4 | STREAM_5)) => {
                input.stream(kind).map(Some)
            }
            _ => Ok(None),
        }
    }
}

/// The oldest layout that holds all that `target` keeps of a stream.
fn kind_of(stream: &Stream, target: Target) -> u8 {
    let groups = || stream.groups().map(|(_, group)| group);
    let settings =
        |of: &Producers| (of.duration_seconds(), of.max_size(), of.added, of.iter().len());
    let Counters { max_deleted_id, entries_added, .. } = stream.counters();
    // The last layout came with short back-lengths. An older Redis refuses that layout, and so
    // never misreads them.
    let is_last_layout_safer =
        matches!(target, Target::Redis(..)) && target.needs_short_back_lengths();
    if has_released(stream) || is_last_layout_safer && has_disputed_text(stream) {
        STREAM_5
    } else if target.has(Feature::PRODUCERS)
        && settings(stream.producers()) != settings(&Producers::default())
    {
        STREAM_4
    } else if target.has(Feature::ACTIVE_TIMES)
        && groups().flat_map(Group::consumers).any(|(_, one)| one.active_at != one.seen_at)
    {
        STREAM_3
    } else if target.has(Feature::STREAM_COUNTERS)
        && (groups().any(|group| group.entries_read != implied_count(stream, group.last_delivered))
            || max_deleted_id != Id::ZERO
            || entries_added != stream.len())
    {
        STREAM_2
    } else {
        STREAM_1
    }
}

fn has_released(stream: &Stream) -> bool {
    stream.groups().any(|(_, group)| group.released().next().is_some())
}

/// Deleted records count, since they are written too.
fn has_disputed_text(stream: &Stream) -> bool {
    let mut fields = stream.nodes().flat_map(Node::records).flat_map(|record| record.fields());
    fields.any(|(name, value)| is_disputed(name) || is_disputed(value))
}

/// How many entries a group has read, as far as the first layout lets a reader tell.
fn implied_count(stream: &Stream, last_delivered: Id) -> Option<u64> {
    stream.read_after(Id::ZERO, None, last_delivered)
}

impl<W: Write> Output<W> {
    fn id(&mut self, id: Id) -> io::Result<()> {
        self.length(id.millis).and_then(|()| self.length(id.sequence))
    }

    fn raw_id(&mut self, id: Id) -> io::Result<()> {
        self.bytes(&u128::from(id).to_be_bytes())
    }

    fn stream(&mut self, stream: &Stream) -> io::Result<()> {
        let kind = kind_of(stream, self.target);
        let counters = stream.counters();
        let nodes = || stream.nodes().filter(|node| node.live() > 0);
        self.count(nodes().count())?;
        for node in nodes() {
            let (first_id, listpack) = pack(node, self.target);
            self.string(&u128::from(first_id).to_be_bytes())?;
            self.string(&listpack)?;
        }
        self.length(stream.len())?;
        self.id(counters.last_id)?;
        if kind >= STREAM_2 {
            self.id(stream.first_id())?;
            self.id(counters.max_deleted_id)?;
            self.length(counters.entries_added)?;
        }
        self.count(stream.groups().len())?;
        for (name, group) in stream.groups() {
            self.string(name)?;
            self.group(group, kind)?;
        }
        if kind >= STREAM_4 { self.producers(stream.producers()) } else { Ok(()) }
    }

    fn group(&mut self, group: &Group, kind: u8) -> io::Result<()> {
        self.id(group.last_delivered)?;
        if kind >= STREAM_2 {
            self.length(group.entries_read.unwrap_or(UNKNOWN_COUNT))?;
        }
        self.count(group.pending_count())?;
        for (id, pending) in group.pending_from(Id::ZERO) {
            self.raw_id(id)?;
            self.time(pending.delivered_at)?;
            self.length(pending.deliveries)?;
        }
        self.count(group.consumers().len())?;
        for (name, consumer) in group.consumers() {
            self.string(name)?;
            self.time(consumer.seen_at)?;
            if kind >= STREAM_3 {
                self.time(consumer.active_at)?;
            }
            self.count(consumer.pending_count())?;
            consumer.pending_from(Id::ZERO).try_for_each(|id| self.raw_id(id))?;
        }
        if kind >= STREAM_5 {
            self.count(group.released().count())?;
            group.released().try_for_each(|id| self.raw_id(id))?;
        }
        Ok(())
    }

    fn producers(&mut self, producers: &Producers) -> io::Result<()> {
        self.length(producers.duration_seconds())?;
        self.length(producers.max_size())?;
        self.count(producers.iter().len())?;
        for (name, messages) in producers.iter() {
            self.string(name)?;
            self.count(messages.len())?;
            for (message, id) in messages {
                self.string(message)?;
                self.id(id)?;
            }
        }
        self.length(producers.added)?;
        self.length(producers.duplicates)
    }
}

fn pack(node: &Node, target: Target) -> (Id, Vec<u8>) {
    let first = node.records().next().expect("a node has a record");
    let names = || first.fields().map(|(name, _)| name);
    let mut listpack = Listpack::new(target);
    for count in [node.live(), node.records().len() - node.live(), names().len()] {
        listpack.integer(count as i64);
    }
    for name in names() {
        listpack.text(name);
    }
    listpack.integer(0);
    for record in node.records() {
        let shares_names = record.fields().map(|(name, _)| name).eq(names());
        let count = record.fields().len() as i64;
        listpack.integer(
            i64::from(record.is_deleted()) * DELETED + i64::from(shares_names) * SHARES_NAMES,
        );
        listpack.integer(record.id.millis.wrapping_sub(first.id.millis) as i64);
        listpack.integer(record.id.sequence.wrapping_sub(first.id.sequence) as i64);
        if !shares_names {
            listpack.integer(count);
        }
        for (name, value) in record.fields() {
            if !shares_names {
                listpack.text(name);
            }
            listpack.text(value);
        }
        listpack.integer(if shares_names { count + 3 } else { 2 * count + 4 });
    }
    (first.id, listpack.finish())
}

impl Input<'_> {
    fn id(&mut self) -> Result<Id, Fault> {
        Ok(Id::new(self.length()?, self.length()?))
    }

    fn raw_id(&mut self) -> Result<Id, Fault> {
        Ok(u128::from_be_bytes(self.array()?).into())
    }

    fn stream(&mut self, kind: u8) -> Result<Stream, Fault> {
        let mut stream = Stream::default();
        let mut buffer = Vec::new();
        for _ in 0..self.length()? {
            let first_id = self.item(&mut buffer)?.try_into().or(Err(Fault::Corrupt(DAMAGED)))?;
            let listpack = self.item(&mut buffer)?;
            ensure(listpack.len() <= 2 * LARGEST_ENTRY, DAMAGED)?;
            let items = Packing::Listpack.items(listpack)?;
            ensure(
                unpack(&mut stream, u128::from_be_bytes(first_id).into(), &items).is_some(),
                DAMAGED,
            )?;
        }
        let length = self.length()?;
        let mut counters =
            Counters { last_id: self.id()?, max_deleted_id: Id::ZERO, entries_added: length };
        if kind >= STREAM_2 {
            let _first_id = self.id()?;
            counters.max_deleted_id = self.id()?;
            counters.entries_added = self.length()?;
        }
        ensure(length == stream.len() && stream.restore_counters(counters), DAMAGED)?;
        for _ in 0..self.length()? {
            let name = self.item(&mut buffer)?;
            let last_delivered = self.id()?;
            let entries_read = match kind {
                STREAM_1 => implied_count(&stream, last_delivered),
                _ => Some(self.length()?).filter(|&count| count != UNKNOWN_COUNT),
            };
            let group = self.group(Group::new(last_delivered, entries_read), kind)?;
            ensure(stream.add_group(name, group), DAMAGED)?;
        }
        if kind >= STREAM_4 {
            self.producers(stream.producers_mut())?;
        }
        Ok(stream)
    }

    fn group(&mut self, mut group: Group, kind: u8) -> Result<Group, Fault> {
        let mut unclaimed = BTreeMap::new();
        let mut buffer = Vec::new();
        for _ in 0..self.length()? {
            ensure(
                unclaimed.insert(self.raw_id()?, (self.time()?, self.length()?)).is_none(),
                DAMAGED,
            )?;
        }
        let mut claim = |id| unclaimed.remove(&id).ok_or(Fault::Corrupt(DAMAGED));
        for _ in 0..self.length()? {
            let name = self.item(&mut buffer)?;
            let seen_at = self.time()?;
            let active_at = if kind >= STREAM_3 { self.time()? } else { seen_at };
            ensure(group.add_consumer(name, seen_at, active_at), DAMAGED)?;
            for _ in 0..self.length()? {
                let id = self.raw_id()?;
                let (delivered_at, deliveries) = claim(id)?;
                group.deliver(id, name, delivered_at, deliveries);
            }
        }
        for _ in 0..if kind >= STREAM_5 { self.length()? } else { 0 } {
            let id = self.raw_id()?;
            group.release(id, claim(id)?.1);
        }
        ensure(unclaimed.is_empty(), DAMAGED).map(|()| group)
    }

    fn producers(&mut self, producers: &mut Producers) -> Result<(), Fault> {
        let mut name = Vec::new();
        let mut message = Vec::new();
        ensure(producers.configure(self.length()?, self.length()?), DAMAGED)?;
        for _ in 0..self.length()? {
            let name = self.item(&mut name)?;
            for _ in 0..self.length()? {
                producers.record(name, self.item(&mut message)?, self.id()?);
            }
        }
        producers.added = self.length()?;
        producers.duplicates = self.length()?;
        Ok(())
    }
}

fn unpack(stream: &mut Stream, first_id: Id, mut items: &[Item<'_>]) -> Option<()> {
    fn integer(items: &mut &[Item<'_>]) -> Option<i64> {
        items.split_off_first()?.integer()
    }
    /// A count, and then that many runs of `width` items.
    fn counted<'a>(items: &mut &[Item<'a>], width: usize) -> Option<Vec<Member<'a>>> {
        let count = u32::try_from(integer(items)?).ok().filter(|&count| count > 0)?;
        texts(items, count as usize * width)
    }
    fn texts<'a>(items: &mut &[Item<'a>], count: usize) -> Option<Vec<Member<'a>>> {
        Some(items.split_off(..count)?.iter().map(|item| item.text()).collect())
    }
    let items = &mut items;
    let records = integer(items)?.checked_add(integer(items)?)?;
    let names = counted(items, 1)?;
    integer(items)?;
    for index in 0..records {
        let flags = integer(items)?;
        let millis = first_id.millis.wrapping_add_signed(integer(items)?);
        let id = Id::new(millis, first_id.sequence.wrapping_add_signed(integer(items)?));
        let is_deleted = flags & DELETED != 0;
        let is_restored = if flags & SHARES_NAMES != 0 {
            let values = texts(items, names.len())?;
            let fields = names.iter().zip(&values).map(|(name, value)| (&**name, &**value));
            stream.restore_record(index == 0, id, is_deleted, fields)
        } else {
            let pairs = counted(items, 2)?;
            let fields = pairs.chunks_exact(2).map(|pair| (&*pair[0], &*pair[1]));
            // Were the first record's names not the node's, every other would get a copy of those.
            index > 0 && stream.restore_record(false, id, is_deleted, fields)
        };
        integer(items).filter(|_| is_restored)?;
    }
    items.is_empty().then_some(())
}
