//! SORT and SORT_RO.
//!
//! Invariant: a stored result depends only on the data, never on the order inside a set, so the
//! command can be propagated as it came.

use crate::ShardScope;
use crate::data::hashes::view::View;
use crate::prelude::*;
use ostraca_keyspace::StoredString;
use ostraca_keyspace::client::CallerFlags;
use ostraca_keyspace::{has_hash_tag, slot_of};
use ostraca_protocol::ArgBuffer;
use ostraca_storage::Entry;
use ostraca_storage::collections::{End, List, Member, Set, SortedSet};
use ostraca_text::{collation_key, parse_f64, use_locale};
use std::borrow::Cow;
use std::cmp::Ordering;

pub(super) const GROUP: Group =
    Group { name: "generic", categories: Categories::empty(), files: &[&[SORT, SORT_RO]] };

/// An element's score, and then the text that decides between equal scores.
type SortKey<'a> = (f64, Option<Cow<'a, [u8]>>);

/// Names a value for each element: `*` stands for the element, and `->` leads to a hash's field.
#[derive(Clone, Copy)]
enum Pattern<'a> {
    /// `#`, which stands for the element itself.
    Element,
    /// Without a `*`, it finds nothing.
    Constant,
    Key {
        prefix: &'a [u8],
        suffix: &'a [u8],
        field: Option<&'a [u8]>,
    },
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a [u8]) -> Self {
        let Some(star) = memchr::memchr(b'*', text) else {
            return if text == b"#" { Self::Element } else { Self::Constant };
        };
        let (prefix, rest) = (&text[..star], &text[star + 1..]);
        match memchr::memmem::find(rest, b"->").filter(|arrow| arrow + 2 < rest.len()) {
            Some(arrow) => {
                Self::Key { prefix, suffix: &rest[..arrow], field: Some(&rest[arrow + 2..]) }
            }
            None => Self::Key { prefix, suffix: rest, field: None },
        }
    }

    fn is_key(&self) -> bool {
        matches!(self, Self::Key { .. })
    }

    fn key(self, element: &[u8]) -> Option<Vec<u8>> {
        let Self::Key { prefix, suffix, .. } = self else { return None };
        Some([prefix, element, suffix].concat())
    }

    fn find<'d>(self, db: &'d Keyspace<'_>, element: &'d [u8]) -> Result<Found<'d>, CommandError> {
        let entry = || db.read(&self.key(element)?);
        Ok(match self {
            Self::Element => Some(element.into()),
            Self::Constant => None,
            Self::Key { field: None, .. } => {
                entry().and_then(StoredString::of).map(|string| db.bytes(string)).transpose()?
            }
            Self::Key { field: Some(field), .. } => {
                let view = entry().and_then(Entry::object).map(|hash| View::new(db, hash));
                view.and_then(|view| view.get(field)).map(|field| field.value.into())
            }
        })
    }
}

/// What a pattern gives for an element.
type Found<'d> = Option<Cow<'d, [u8]>>;

struct Request<'a> {
    key: &'a [u8],
    /// `None` leaves the elements in their order.
    by: Option<Pattern<'a>>,
    gets: Vec<Pattern<'a>>,
    is_descending: bool,
    is_alphabetic: bool,
    offset: usize,
    count: usize,
    destination: Option<&'a [u8]>,
}

impl<'a> Request<'a> {
    fn parse(args: Args<'a>, may_store: bool) -> Result<Self, CommandError> {
        let mut request = Self {
            key: args.at(1),
            by: Some(Pattern::Element),
            gets: Vec::new(),
            is_descending: false,
            is_alphabetic: false,
            offset: 0,
            count: usize::MAX,
            destination: None,
        };
        let mut options = Options::new(args, 2);
        while let Some(word) = options.word() {
            match &*word {
                b"asc" => request.is_descending = false,
                b"desc" => request.is_descending = true,
                b"alpha" => request.is_alphabetic = true,
                b"limit" => {
                    let limit = options.take(2)?;
                    request.offset = integer(&limit[0])?.try_into().unwrap_or(0);
                    request.count = integer(&limit[1])?.try_into().unwrap_or(usize::MAX);
                }
                b"store" if may_store => request.destination = Some(options.value()?),
                b"by" => {
                    request.by = request
                        .by
                        .and(Some(Pattern::parse(options.value()?)))
                        .filter(Pattern::is_key)
                }
                b"get" => request.gets.push(Pattern::parse(options.value()?)),
                _ => return Err(CommandError::Syntax),
            }
        }
        Ok(request)
    }

    /// Patterns reach keys that the request does not name, and that no rule was checked against.
    fn permitted(self, db: &Keyspace<'_>, args: Args<'_>) -> Result<Self, CommandError> {
        if db.config().cluster_enabled && !db.is_replay() {
            self.keep_to_slot(&args[1])?;
        }
        let sorts_by_keys = self.by.is_some_and(|by| by.is_key());
        if !sorts_by_keys && self.gets.is_empty()
            || crate::access::may_read_any_key(db, crate::data::running(db.command), args)
        {
            return Ok(self);
        }
        let option = if sorts_by_keys { "BY" } else { "GET" };
        Err(error!("ERR {option} option of SORT denied due to insufficient ACL permissions."))
    }

    /// In a cluster, a pattern must have the key's hash tag before its `*`.
    fn keep_to_slot(&self, key: &[u8]) -> Outcome {
        let may_stray = |pattern: &Pattern<'_>| {
            matches!(pattern, Pattern::Key { prefix, .. }
                if !has_hash_tag(prefix) || slot_of(prefix) != slot_of(key))
        };
        for (option, patterns) in [("BY", self.by.as_slice()), ("GET", &self.gets)] {
            if patterns.iter().any(may_stray) {
                return Err(error!(
                    "ERR {option} option of SORT denied in Cluster mode when keys formed by the \
                     pattern may be in different slots."
                ));
            }
        }
        Ok(())
    }

    /// What is shown for each element.
    fn outputs(&self) -> &[Pattern<'a>] {
        if self.gets.is_empty() { &[Pattern::Element] } else { &self.gets }
    }

    fn lookups(&self) -> impl Iterator<Item = Pattern<'a>> {
        self.by.iter().chain(&self.gets).copied().filter(Pattern::is_key)
    }

    /// The elements within the LIMIT, in order.
    fn select<'d>(
        &self,
        db: &'d Keyspace<'_>,
        reply: &Reply,
    ) -> Result<Vec<Member<'d>>, CommandError> {
        let Some(entry) = db.read(self.key) else { return Ok(Vec::new()) };
        if self.lookups().next().is_none() {
            let lengths = [
                entry.object().map(List::len),
                entry.object().map(Set::len),
                entry.object().map(SortedSet::len),
            ];
            let length = lengths.into_iter().flatten().next().ok_or(CommandError::WrongType)?;
            let most =
                if self.by.is_none() { self.offset.saturating_add(self.count) } else { length };
            db.offload(4 * length.min(most), self.destination.is_some(), reply)?;
        }
        if self.by.is_none() {
            if let Some(list) = entry.object::<List>() {
                return Ok(self.window(list.iter()));
            } else if let Some(set) = entry.object::<SortedSet>() {
                return Ok(self.window(set.iter().map(|(member, _)| member)));
            }
        }
        let mut elements = elements(entry)?;
        // A script may write what it reads here, so it must get the same order on every server.
        let is_scripted = db.caller.flags.contains(CallerFlags::SCRIPT);
        if entry.object::<Set>().is_some() && (self.destination.is_some() || is_scripted) {
            elements.sort_unstable_by(|one, other| self.directed(one[..].cmp(other)));
        }
        let order = match self.by {
            Some(by) => self.order(db, by, &elements)?,
            None => (0..elements.len()).collect(),
        };
        Ok(order.into_iter().skip(self.offset).take(self.count).map(|at| elements[at]).collect())
    }

    fn window<'d>(&self, mut items: impl DoubleEndedIterator<Item = &'d [u8]>) -> Vec<Member<'d>> {
        let from = if self.is_descending { End::Back } else { End::Front };
        let items = std::iter::from_fn(|| from.next(&mut items));
        items.skip(self.offset).take(self.count).map(Member::from).collect()
    }

    fn directed(&self, ordering: Ordering) -> Ordering {
        if self.is_descending { ordering.reverse() } else { ordering }
    }

    /// The indexes of the elements, sorted as far as the LIMIT reaches.
    fn order(
        &self,
        db: &Keyspace<'_>,
        by: Pattern<'_>,
        elements: &[Member<'_>],
    ) -> Result<Vec<usize>, CommandError> {
        // What is stored goes by bytes, so that a replica in another locale stores the same.
        let is_collated = self.is_alphabetic
            && self.destination.is_none()
            && use_locale(&db.config().locale_collate);
        let mut weighed = Vec::with_capacity(elements.len());
        for (index, element) in elements.iter().enumerate() {
            let weight = by.find(db, element)?;
            weighed.push(if is_collated {
                ((0.0, weight.as_deref().map(collation_key).map(Cow::Owned)), index)
            } else if self.is_alphabetic {
                ((0.0, weight), index)
            } else {
                let score = weight.as_deref().map_or(Some(0.0), parse_f64);
                let score = score.ok_or("ERR One or more scores can't be converted into double")?;
                ((score, Some(Cow::Borrowed(&element[..]))), index)
            });
        }
        let compare = |one: &(SortKey, usize), other: &(_, usize)| {
            let ordering = one.0.partial_cmp(&other.0).unwrap_or(Ordering::Equal);
            self.directed(ordering).then(one.1.cmp(&other.1))
        };
        let end = self.offset.saturating_add(self.count);
        if end < weighed.len() {
            weighed.select_nth_unstable_by(end, compare);
            weighed.truncate(end);
        }
        weighed.sort_unstable_by(compare);
        Ok(weighed.into_iter().map(|(_, index)| index).collect())
    }

    fn values<'d>(
        &self,
        db: &'d Keyspace<'_>,
        elements: &'d [Member<'_>],
    ) -> impl Iterator<Item = Result<Found<'d>, CommandError>> {
        elements
            .iter()
            .flat_map(move |element| self.outputs().iter().map(move |get| get.find(db, element)))
    }
}

fn elements(entry: Entry<'_>) -> Result<Vec<Member<'_>>, CommandError> {
    if let Some(list) = entry.object::<List>() {
        Ok(list.iter().map(Member::from).collect())
    } else if let Some(set) = entry.object::<SortedSet>() {
        Ok(set.iter().map(|(member, _)| member.into()).collect())
    } else {
        Ok(entry.object::<Set>().ok_or(CommandError::WrongType)?.iter().collect())
    }
}

/// A pattern may name a key on any shard.
fn shard_scope(args: Args<'_>) -> ShardScope {
    let looks_up =
        Request::parse(args, true).is_ok_and(|request| request.lookups().next().is_some());
    if looks_up { ShardScope::Shards } else { ShardScope::Keys }
}

/// The source, and the last destination.
fn find_keys(args: Args<'_>, found: &mut dyn FnMut(usize, Access)) {
    found(1, Access::READS);
    let (mut index, mut destination) = (2, None);
    while index + 1 < args.len() {
        index += match &*Word::new(&args[index]) {
            b"limit" => 3,
            b"by" | b"get" => 2,
            b"store" => {
                destination = Some(index + 1);
                2
            }
            _ => 1,
        };
    }
    if let Some(index) = destination {
        found(index, Access::OVERWRITES);
    }
}

const SORT: Command = Command {
    name: "sort",
    syntax: "key [BY pattern] [LIMIT offset count] [GET pattern ...] [ASC | DESC] [ALPHA] \
        [STORE destination]",
    summary: "Sorts the elements of a list, set or sorted set, and reads or stores the result.",
    arity: AtLeast(2),
    flags: &[Write, DenyOom, Offloads, EndsBatch],
    may_block: |args| args.iter().any(|word| is(word, "store")),
    growth: Growth::Large,
    categories: Categories::SET
        .union(Categories::SORTEDSET)
        .union(Categories::LIST)
        .union(Categories::DANGEROUS),
    keys: &[
        Keys::at(1, Access::READS),
        Keys { access: Access::READS, begin: Begin::Unknown, find: Find::Unknown },
        Keys { access: Access::OVERWRITES, begin: Begin::Unknown, find: Find::Unknown },
    ],
    find_keys: Some(find_keys),
    routing: DataRouting::Chosen(shard_scope),
    run: sort,
    ..Command::DEFAULT
};

fn sort(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let request = Request::parse(args, true)?.permitted(db, args)?;
    let Some(destination) = request.destination else { return show(db, &request, reply) };

    let (mut list, limits) = (List::default(), db.limits());
    for value in request.values(db, &request.select(db, reply)?) {
        list.push(End::Back, &value?.unwrap_or_default(), &limits);
    }
    reply.count(list.len());
    propagate_result(db, destination, &list);
    db.store(destination, list, Event::list("sortstore"));
    Ok(())
}

/// A replica might sort otherwise: its locale may differ, and so may the numbers that it reads.
fn propagate_result(db: &mut Keyspace<'_>, key: &[u8], list: &List) {
    const ITEMS_PER_COMMAND: usize = 1024;
    if db.lookup_write(key).exists() {
        db.propagate([b"DEL", key]);
    }
    let mut items = list.iter().peekable();
    while db.is_propagating() && items.peek().is_some() {
        let mut words = ArgBuffer::from_iter([b"RPUSH", key]);
        words.extend(items.by_ref().take(ITEMS_PER_COMMAND));
        db.propagate(words.args().iter());
    }
}

const SORT_RO: Command = Command {
    name: "sort_ro",
    syntax: "key [BY pattern] [LIMIT offset count] [GET pattern ...] [ASC | DESC] [ALPHA]",
    summary: "Sorts the elements of a list, set or sorted set, and reads the result.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    categories: Categories::SET
        .union(Categories::SORTEDSET)
        .union(Categories::LIST)
        .union(Categories::DANGEROUS),
    keys: &[
        Keys::at(1, Access::READS),
        Keys { access: Access::READS, begin: Begin::Unknown, find: Find::Unknown },
    ],
    routing: DataRouting::Chosen(shard_scope),
    run: sort_ro,
    ..Command::DEFAULT
};

fn sort_ro(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    show(db, &Request::parse(args, false)?.permitted(db, args)?, reply)
}

fn show(db: &Keyspace<'_>, request: &Request<'_>, reply: &mut Reply) -> Outcome {
    let elements = request.select(db, reply)?;
    reply.array(elements.len() * request.outputs().len());
    reply.stream();
    for value in request.values(db, &elements) {
        if reply.is_full() {
            break;
        }
        reply.bulk_or_null(value?);
    }
    Ok(())
}
