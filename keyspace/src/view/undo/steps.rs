//! Changes to a large value, each recorded with what takes it back.
//!
//! Invariant: the methods here hide those of the collection that an [`Edit`] derefs to. Any other
//! change goes through `DerefMut`, which saves a clone. So a method that is missing here is only
//! slower to record, never lost.

use super::Recording;
use crate::Event;
use crate::offload::Detached;
use crate::view::{Edit, OpenKey};
use ostraca_storage::collections::{Deadline, End, Hash, Limits, List, Set, SortedSet};
use ostraca_storage::json;
use ostraca_storage::stream::{Checkpoint, Fields, Id, NodeLimits, References, Stream, Trim};
use ostraca_storage::{Entry, Kind, LongString, Object, Random, ValueRef};
use std::ops::Range;

/// What one change replaced.
pub(super) enum Step {
    /// A field, with its value and deadline if it was there.
    Field(Box<[u8]>, Option<(Box<[u8]>, Option<u64>)>),
    /// A member of a set, and whether it was there.
    Member(Box<[u8]>, bool),
    Score(Box<[u8]>, Option<f64>),
    Pushed(End),
    Popped(End, Box<[u8]>),
    Replaced(usize, Box<[u8]>),
    Removed(usize, Box<[u8]>),
    Stream(Box<Checkpoint>),
    /// An index of an array, with its element if it had one.
    Element(u64, Option<Box<[u8]>>),
    Cursor(u64),
    /// A location in a document, and the change there that takes one back.
    Json(Box<[json::Step]>, Box<json::Change>),
    /// The length of a string. It is the first step of one.
    Length(usize),
    Bytes(usize, Box<[u8]>),
}

impl Step {
    /// About the memory that it keeps.
    pub(super) fn weight(&self) -> usize {
        /// The usual size of a stream's node.
        const NODE_BYTES: usize = 4096;
        size_of::<Self>()
            + match self {
                Self::Field(name, old) => name.len() + old.as_ref().map_or(0, |it| it.0.len()),
                Self::Member(bytes, _)
                | Self::Score(bytes, _)
                | Self::Popped(_, bytes)
                | Self::Replaced(_, bytes)
                | Self::Removed(_, bytes)
                | Self::Bytes(_, bytes) => bytes.len(),
                Self::Stream(_) => NODE_BYTES,
                Self::Json(location, inverse) => size_of_val(&**location) + inverse.weight(),
                Self::Element(_, old) => old.as_ref().map_or(0, |it| it.len()),
                Self::Pushed(_) | Self::Length(_) | Self::Cursor(_) => 0,
            }
    }
}

/// A packed collection is cloned instead: that is one copy, and it keeps the order of the members.
pub(super) fn is_large(value: ValueRef<'_>) -> bool {
    matches!(value, ValueRef::Json(document) if document.is_large())
        || matches!(value, ValueRef::Array(_))
        || matches!(value.encoding(), Some("hashtable" | "skiplist" | "quicklist" | "stream"))
}

impl<T: Object> Edit<'_, '_, T> {
    /// Saves a clone, which covers every later change.
    #[inline(never)]
    pub(in crate::view) fn save_clone(&mut self) {
        if let Recording::Whole(index) | Recording::Steps(index) = self.recording {
            let meta = self.key.entry().map(Entry::meta).unwrap_or_default();
            let content = Detached { value: self.object.clone().into(), meta, is_edited: false };
            self.key.saved(index).whole = Some(Some(content));
            self.recording = Recording::Nothing;
        }
    }

    /// The collection, for a change whose steps `record` adds if they are wanted.
    #[inline(always)]
    pub(super) fn recorded(&mut self, record: impl FnOnce(&T, &mut Vec<Step>)) -> &mut T {
        match self.recording {
            Recording::Nothing => {}
            Recording::Whole(_) => self.save_clone(),
            Recording::Steps(index) => record(&self.object, &mut self.key.saved(index).steps),
        }
        &mut self.object
    }

    /// Like [`Self::recorded`], for the removal of `count` of the `length` members. A clone costs
    /// about a reference for each 256 members, so for many it is the cheaper record.
    #[inline(always)]
    pub(super) fn recorded_removal(
        &mut self,
        count: usize,
        length: usize,
        record: impl FnOnce(&T, &mut Vec<Step>),
    ) -> &mut T {
        if count.min(length) > 64 + length / 256 { self } else { self.recorded(record) }
    }
}

fn field_step(hash: &Hash, name: &[u8]) -> Step {
    Step::Field(name.into(), hash.get(name).map(|field| (field.value.into(), field.deadline)))
}

impl Edit<'_, '_, Hash> {
    #[inline]
    pub fn reserve(&mut self, count: usize, limits: &Limits) {
        self.recorded(|_, _| {}).reserve(count, limits);
    }

    #[inline]
    pub fn insert(
        &mut self,
        name: &[u8],
        value: &[u8],
        deadline: Deadline,
        limits: &Limits,
    ) -> bool {
        let hash = self.recorded(|hash, steps| steps.push(field_step(hash, name)));
        hash.insert(name, value, deadline, limits)
    }

    #[inline]
    pub fn remove(&mut self, name: &[u8]) -> bool {
        self.recorded(|hash, steps| steps.push(field_step(hash, name))).remove(name)
    }

    pub fn set_deadline(&mut self, name: &[u8], deadline: Option<u64>) -> bool {
        self.recorded(|hash, steps| steps.push(field_step(hash, name))).set_deadline(name, deadline)
    }
}

impl Edit<'_, '_, Set> {
    #[inline]
    pub fn reserve(&mut self, first: &[u8], count: usize, limits: &Limits) {
        self.recorded(|_, _| {}).reserve(first, count, limits);
    }

    #[inline]
    pub fn insert(&mut self, member: &[u8], limits: &Limits) -> bool {
        let is_new = self.recorded(|_, _| {}).insert(member, limits);
        if is_new {
            self.recorded(|_, steps| steps.push(Step::Member(member.into(), false)));
        }
        is_new
    }

    #[inline]
    pub fn remove(&mut self, member: &[u8]) -> bool {
        let was_there = self.recorded(|_, _| {}).remove(member);
        if was_there {
            self.recorded(|_, steps| steps.push(Step::Member(member.into(), true)));
        }
        was_there
    }

    pub fn pop(
        &mut self,
        count: usize,
        random: &mut Random,
        mut visit: impl FnMut(&[u8]),
    ) -> usize {
        self.recorded_removal(count, self.len(), |_, _| {});
        let Recording::Steps(index) = self.recording else {
            return self.object.pop(count, random, visit);
        };
        let steps = &mut self.key.saved(index).steps;
        self.object.pop(count, random, |member| {
            steps.push(Step::Member(member.into(), true));
            visit(member);
        })
    }
}

impl Edit<'_, '_, SortedSet> {
    #[inline]
    pub fn reserve(&mut self, count: usize, limits: &Limits) {
        self.recorded(|_, _| {}).reserve(count, limits);
    }

    #[inline]
    pub fn update(
        &mut self,
        member: &[u8],
        limits: &Limits,
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) -> Option<f64> {
        let old = self.recorded(|_, _| {}).update(member, limits, decide);
        self.recorded(|_, steps| steps.push(Step::Score(member.into(), old)));
        old
    }

    #[inline]
    pub fn remove(&mut self, member: &[u8]) -> Option<f64> {
        let old = self.recorded(|_, _| {}).remove(member)?;
        self.recorded(|_, steps| steps.push(Step::Score(member.into(), Some(old))));
        Some(old)
    }

    pub fn remove_range(&mut self, ranks: Range<usize>) -> usize {
        self.before_removing(ranks.clone()).remove_range(ranks)
    }

    #[inline]
    pub fn pop(&mut self, end: End, count: usize, visit: impl FnMut(&[u8], f64)) -> usize {
        let ranks = match end {
            End::Front => 0..count,
            End::Back => self.len().saturating_sub(count)..self.len(),
        };
        self.before_removing(ranks).pop(end, count, visit)
    }

    #[inline]
    fn before_removing(&mut self, ranks: Range<usize>) -> &mut SortedSet {
        self.recorded_removal(ranks.len(), self.len(), |set, steps| {
            let entries = set.range(ranks);
            steps.extend(entries.map(|(member, score)| Step::Score(member.into(), Some(score))));
        })
    }
}

fn record_pops(list: &List, end: End, count: usize, steps: &mut Vec<Step>) {
    let mut items = list.iter();
    let popped = std::iter::from_fn(|| end.next(&mut items)).take(count);
    steps.extend(popped.map(|item| Step::Popped(end, item.into())));
}

impl Edit<'_, '_, List> {
    #[inline]
    pub fn reserve(&mut self, items: usize, bytes: usize, limits: &Limits) {
        self.recorded(|_, _| {}).reserve(items, bytes, limits);
    }

    #[inline]
    pub fn push(&mut self, end: End, item: &[u8], limits: &Limits) {
        self.recorded(|_, steps| steps.push(Step::Pushed(end))).push(end, item, limits);
    }

    #[inline]
    pub fn pop(
        &mut self,
        end: End,
        count: usize,
        limits: &Limits,
        visit: impl FnMut(&[u8]),
    ) -> usize {
        self.recorded_removal(count, self.len(), |list, steps| record_pops(list, end, count, steps))
            .pop(end, count, limits, visit)
    }

    pub fn trim(&mut self, kept: Range<usize>, limits: &Limits) {
        let back = self.len().saturating_sub(kept.end);
        let front = kept.start.min(self.len() - back);
        let list = self.recorded_removal(front + back, self.len(), |list, steps| {
            record_pops(list, End::Back, back, steps);
            record_pops(list, End::Front, front, steps);
        });
        list.trim(kept, limits);
    }

    pub fn set(&mut self, position: usize, item: &[u8], limits: &Limits) -> bool {
        let list = self.recorded(|list, steps| {
            steps.extend(list.get(position).map(|old| Step::Replaced(position, old.into())));
        });
        list.set(position, item, limits)
    }

    pub fn remove(&mut self, item: &[u8], from: End, most: usize, limits: &Limits) -> usize {
        let list = self.recorded_removal(most, self.len(), |list, steps| {
            let mut items = list.iter();
            let items = std::iter::from_fn(|| from.next(&mut items)).enumerate();
            let found = items.filter(|(_, other)| *other == item).take(most);
            for (earlier, (distance, _)) in found.enumerate() {
                let position =
                    if from == End::Front { distance - earlier } else { list.len() - 1 - distance };
                steps.push(Step::Removed(position, item.into()));
            }
        });
        list.remove(item, from, most, limits)
    }
}

impl Edit<'_, '_, Stream> {
    #[inline]
    pub fn append<'f>(&mut self, id: Id, fields: impl Fields<'f>, limits: NodeLimits) {
        let stream = self.recorded(|stream, steps| {
            steps.push(Step::Stream(Box::new(stream.before_append(id))));
        });
        stream.append(id, fields, limits);
    }

    pub fn trim(&mut self, trim: Trim) -> u64 {
        if trim.references != References::Keep {
            return Stream::trim(self, trim);
        }
        self.recorded(|stream, steps| steps.push(Step::Stream(Box::new(stream.before_trim(trim)))))
            .trim(trim)
    }

    /// See [`ostraca_storage::stream::Producers::expire`].
    #[inline]
    pub fn expire_producers(&mut self, now: u64) {
        if self.producers().iter().next().is_some() {
            self.producers_mut().expire(now);
        }
    }
}

impl OpenKey<'_, '_> {
    /// Records that these bytes of the key's string are about to change, and that it may grow.
    #[inline(never)]
    pub(in crate::view) fn record_bytes(&mut self, touched: impl Iterator<Item = Range<usize>>) {
        let index = self.journal_index();
        let saved = self.saved(index);
        let (takes_steps, is_first) = (saved.takes_steps(), saved.steps.is_empty());
        let string = self.entry().and_then(Entry::object::<LongString>);
        let Some(string) = string.filter(|_| takes_steps) else {
            return self.save_whole(index);
        };
        let mut steps = Vec::from_iter(is_first.then_some(Step::Length(string.len())));
        for Range { start, end } in touched.filter(|range| range.start < string.len()) {
            steps.push(Step::Bytes(start, string[start..end.min(string.len())].into()));
        }
        self.saved(index).steps.append(&mut steps);
    }
}

/// Takes the steps back, newest first. A collection returns to its large form, which it may have
/// lost by shrinking.
pub(super) fn take_back(key: OpenKey<'_, '_>, steps: Vec<Step>) {
    fn edit<'k, 'a, T: Object>(key: OpenKey<'k, 'a>) -> Edit<'k, 'a, T> {
        Edit::new(key).expect("it has this kind")
    }
    let Some(kind) = key.entry().map(Entry::kind).filter(|_| !steps.is_empty()) else { return };
    let (limits, steps) = (key.limits(), steps.into_iter().rev());
    match kind {
        Kind::Hash => restore_hash(&mut edit(key), steps, &limits),
        Kind::Set => restore_set(&mut edit(key), steps, &limits),
        Kind::SortedSet => restore_sorted_set(&mut edit(key), steps, &limits),
        Kind::List => restore_list(&mut edit(key), steps, &limits),
        Kind::Stream => restore_stream(&mut edit(key), steps),
        Kind::Array => super::array::restore(&mut edit(key), steps),
        Kind::Json => super::json::restore(&mut edit(key), steps),
        _ => restore_string(key, steps),
    }
}

pub(super) const OTHER_KIND: &str = "the steps of a key are all of its kind";

fn restore_hash(hash: &mut Hash, steps: impl Iterator<Item = Step>, limits: &Limits) {
    hash.reserve(usize::MAX, limits);
    for step in steps {
        match step {
            Step::Field(name, None) => hash.remove(&name),
            Step::Field(name, Some((value, deadline))) => {
                hash.insert(&name, &value, deadline.map_or(Deadline::Clear, Deadline::At), limits)
            }
            _ => unreachable!("{OTHER_KIND}"),
        };
    }
}

fn restore_set(set: &mut Set, steps: impl Iterator<Item = Step>, limits: &Limits) {
    set.reserve(b"", usize::MAX, limits);
    for step in steps {
        match step {
            Step::Member(member, true) => set.insert(&member, limits),
            Step::Member(member, false) => set.remove(&member),
            _ => unreachable!("{OTHER_KIND}"),
        };
    }
}

fn restore_sorted_set(set: &mut SortedSet, steps: impl Iterator<Item = Step>, limits: &Limits) {
    set.reserve(usize::MAX, limits);
    for step in steps {
        match step {
            Step::Score(member, Some(score)) => set.insert(&member, score, limits),
            Step::Score(member, None) => set.remove(&member),
            _ => unreachable!("{OTHER_KIND}"),
        };
    }
}

fn restore_list(list: &mut List, steps: impl Iterator<Item = Step>, limits: &Limits) {
    for step in steps {
        match step {
            Step::Pushed(end) => _ = list.pop(end, 1, limits, |_| {}),
            Step::Popped(end, item) => list.push(end, &item, limits),
            Step::Replaced(position, item) => _ = list.set(position, &item, limits),
            Step::Removed(position, item) => list.insert(position, &item, limits),
            _ => unreachable!("{OTHER_KIND}"),
        }
    }
    list.reserve(1, usize::MAX / 2, limits);
}

fn restore_stream(stream: &mut Stream, steps: impl Iterator<Item = Step>) {
    for step in steps {
        let Step::Stream(checkpoint) = step else { unreachable!("{OTHER_KIND}") };
        stream.roll_back(*checkpoint);
    }
}

fn restore_string(mut key: OpenKey<'_, '_>, steps: impl Iterator<Item = Step>) {
    for step in steps {
        match step {
            Step::Bytes(start, old) => {
                let range = start..start + old.len();
                let edit = |string: &mut [u8]| string[range.clone()].copy_from_slice(&old);
                key.edit_string(0, [range.clone()], Event::NONE, edit).expect(OTHER_KIND);
            }
            Step::Length(length) => {
                let entry = key.entry().expect("the key exists");
                if let Some(grown) = entry.string().filter(|string| string.len() > length) {
                    let (value, meta) = (grown[..length].to_vec().into(), entry.meta());
                    key.put(Some(Detached { value, meta, is_edited: false }));
                }
            }
            _ => unreachable!("{OTHER_KIND}"),
        }
    }
}
