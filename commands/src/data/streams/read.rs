//! XREAD and XREADGROUP: what is new in several streams, waiting for it if asked.
//!
//! Invariant: every key and identifier is checked before anything is delivered.

use super::deliveries::Visit;
use super::range::range_cost;
use super::{ids, no_group, write_entries, write_entry, write_id_and_fields};
use crate::prelude::*;
use ostraca_keyspace::Wait;
use ostraca_protocol::ArgBuffer;
use ostraca_storage::Kind;
use ostraca_storage::stream::{Id, Stream};

pub(super) const COMMANDS: &[Command] = &[XREAD, XREADGROUP];

/// Stands for `>`: whatever the group has not read.
const UNREAD: Id = Id::MAX;

/// A group or a consumer may be called STREAMS, so the options before it must be stepped over.
fn find_keys(args: Args, visit: &mut dyn FnMut(usize, Access)) {
    let mut index = 1;
    while let Some(word) = args.get(index).map(Word::new) {
        index += match &*word {
            b"streams" => {
                for key in (index + 1..).take((args.len() - index - 1) / 2) {
                    visit(key, Access::READS);
                }
                return;
            }
            b"group" => 3,
            b"noack" => 1,
            _ => 2,
        };
    }
}

#[derive(Default)]
struct Request<'r> {
    count: usize,
    /// Whether to wait, and until when.
    wait: Option<Option<i64>>,
    group_and_consumer: Option<(&'r [u8], &'r [u8])>,
    no_ack: bool,
    claims_after: Option<i64>,
    keys: Args<'r>,
    ids: Args<'r>,
}

fn deadline(text: &[u8], now: i64) -> Result<Option<i64>, CommandError> {
    match integer_or(text, i64::MIN..=i64::MAX, "ERR timeout is not an integer or out of range")? {
        ..0 => Err("ERR timeout is negative".into()),
        0 => Ok(None),
        millis => Ok(Some(now.checked_add(millis).ok_or("ERR timeout is out of range")?)),
    }
}

impl<'r> Request<'r> {
    fn parse(args: Args<'r>, now: i64, in_group: bool) -> Result<Self, CommandError> {
        let (mut options, mut request) =
            (Options::new(args, 1), Self { count: usize::MAX, ..Self::default() });
        loop {
            let word = options.word().ok_or(CommandError::Syntax)?;
            match (&*word, options.rest().len()) {
                (b"group", 2..) | (b"claim", 1..) | (b"noack", _) if !in_group => {
                    let option = word.to_ascii_uppercase();
                    let advice =
                        " option is only supported by XREADGROUP. You called XREAD instead.";
                    return Err(CommandError::quoting("ERR The ", &option, advice));
                }
                (b"block", 1..) => request.wait = Some(deadline(options.value()?, now)?),
                (b"count", 1..) => match integer(options.value()?)? {
                    ..=0 => request.count = usize::MAX,
                    count => request.count = count as usize,
                },
                (b"group", 2..) => {
                    request.group_and_consumer = Some((options.value()?, options.value()?))
                }
                (b"noack", _) => request.no_ack = true,
                (b"claim", 1..) => {
                    match integer_or(
                        options.value()?,
                        i64::MIN..=i64::MAX,
                        "ERR min-idle-time is not an integer or out of range",
                    )? {
                        ..0 => return Err("ERR min-idle-time must be a positive integer".into()),
                        idle => request.claims_after = Some(idle),
                    }
                }
                (b"streams", left @ 1..) if left % 2 == 1 => {
                    let (name, id) = if in_group {
                        ("xreadgroup", "ID or '>'")
                    } else {
                        ("xread", "ID, '+', or '$'")
                    };
                    return Err(error!(
                        "ERR Unbalanced '{name}' list of streams: for each stream key an {id} must be specified."
                    ));
                }
                (b"streams", left @ 1..) => {
                    return Ok(Self {
                        keys: options.take(left / 2)?,
                        ids: options.rest(),
                        ..request
                    });
                }
                _ => return Err(CommandError::Syntax),
            }
        }
    }

    /// Waits to run `again`, or answers that there is nothing.
    fn wait(&self, db: &mut Keyspace, again: Args, reply: &mut Reply) {
        let wakes_on_removal = self.group_and_consumer.is_some();
        let wait = |deadline| Wait {
            request: again,
            keys: self.keys,
            kind: Kind::Stream,
            wakes_on_removal,
            deadline,
        };
        if !self.wait.is_some_and(|deadline| db.block(wait(deadline))) {
            reply.null_array();
        } else if self.claims_after.is_some() {
            for key in self.keys.iter() {
                db.poll(key);
            }
        }
    }
}

fn write_header(reply: &mut Reply, streams: usize) {
    if reply.is_resp3() { reply.map(streams) } else { reply.array(streams) }
}

fn write_key(reply: &mut Reply, key: &[u8]) {
    if !reply.is_resp3() {
        reply.array(2);
    }
    reply.bulk(key);
}

const XREAD: Command = Command {
    name: "xread",
    syntax: "[COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...]",
    summary: "Reads the entries after given identifiers, and may wait for some.",
    arity: AtLeast(4),
    flags: &[ReadOnly, Blocking],
    keys: &[Keys {
        access: Access::READS,
        begin: Begin::Keyword("STREAMS", 1),
        find: Find::Range { last: -1, step: 1, limit: 2 },
    }],
    find_keys: Some(find_keys),
    may_block: |args| args.iter().any(|word| is(word, "block")),
    run: xread,
    ..Command::DEFAULT
};

fn xread(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let request = Request::parse(args, db.now(), false)?;
    let (mut served, empty) = (Vec::new(), Stream::default());
    // To a read that waits, `$` goes on meaning the last identifier of this moment.
    let mut again = request
        .wait
        .map(|_| ArgBuffer::from_iter(args.iter().take(args.len() - request.ids.len())));
    for (index, (key, text)) in request.keys.iter().zip(request.ids.iter()).enumerate() {
        let stream = db.get(key)?.unwrap_or(&empty);
        let after = match text {
            b"$" => stream.counters().last_id,
            b"+" => stream.entries().next_back().and_then(|last| last.id.previous()).unwrap_or_default(),
            b">" => return Err("ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.".into()),
            _ => ids::exact(text)?,
        };
        if let Some(again) = &mut again {
            let fixed = ids::text(after);
            again.push(if text == b"$" { &fixed } else { text });
        }
        if let Some(first) = after.next().and_then(|start| stream.range(start, Id::MAX).next()) {
            if let Err(offload) =
                db.offload_read(range_cost(db, stream, first.id, Id::MAX, request.count), reply)
            {
                for key in request.keys.from(index + 1).iter() {
                    db.read(key);
                }
                return Err(offload);
            }
            served.push((key, stream, first.id));
        }
    }
    if served.is_empty() {
        request.wait(db, again.as_ref().map_or(args, ArgBuffer::args), reply);
        return Ok(());
    }
    write_header(reply, served.len());
    for (key, stream, first) in served {
        write_key(reply, key);
        write_entries(reply, stream.range(first, Id::MAX).take(request.count));
    }
    Ok(())
}

fn group_position(text: &[u8]) -> Result<Id, CommandError> {
    match text {
        b">" => Ok(UNREAD),
        [sign @ (b'$' | b'+')] => {
            let sign = char::from(*sign);
            Err(error!(
                "ERR The {sign} ID is meaningless in the context of XREADGROUP: you want to read the \
                history of this consumer by specifying a proper ID, or use the > ID to get new messages. \
                The {sign} ID would just return an empty result set."
            ))
        }
        _ => ids::exact(text),
    }
}

const XREADGROUP: Command = Command {
    name: "xreadgroup",
    syntax: "GROUP group consumer [COUNT count] [BLOCK milliseconds] [CLAIM min-idle-time] \
        [NOACK] STREAMS key [key ...] id [id ...]",
    summary: "Delivers a group's unread entries to a consumer, or shows the consumer its pending ones.",
    arity: AtLeast(7),
    flags: &[Write, Blocking],
    keys: &[Keys {
        access: Access::READS,
        begin: Begin::Keyword("STREAMS", 4),
        find: Find::Range { last: -1, step: 1, limit: 2 },
    }],
    find_keys: Some(find_keys),
    may_block: |args| args.iter().any(|word| is(word, "block")),
    run: xreadgroup,
    ..Command::DEFAULT
};

fn xreadgroup(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let request = Request::parse(args, db.now(), true)?;
    let (group, consumer) =
        request.group_and_consumer.ok_or("ERR Missing GROUP option for XREADGROUP")?;
    let sources = request.keys.iter().zip(request.ids.iter());
    for (key, text) in sources.clone() {
        let known = db.get::<Stream>(key)?.and_then(|stream| stream.group(group));
        known.ok_or_else(|| no_group(key, group, " in XREADGROUP with GROUP option"))?;
        group_position(text)?;
    }
    let (mark, mut served) = (reply.mark(), 0);
    for (key, text) in sources {
        let mut visit = Visit::start(db.edit_or_create(key)?, key, group, consumer);
        let (start, position) = (reply.mark(), group_position(text)?);
        write_key(reply, key);
        let entries = reply.mark();
        let count = if position == UNREAD {
            let claimed = claim_idle(&mut visit, &request, reply);
            claimed + deliver_unread(&mut visit, &request, request.count - claimed, reply)
        } else {
            show_pending(&mut visit, consumer, position, request.count, reply)
        };
        if count == 0 && position == UNREAD {
            reply.truncate(start);
        } else {
            reply.insert_array(entries, count);
            served += 1;
        }
    }
    if served > 0 {
        reply.insert_header(mark, |reply| write_header(reply, served));
    } else {
        request.wait(db, args, reply);
    }
    Ok(())
}

fn show_pending(
    visit: &mut Visit,
    consumer: &[u8],
    after: Id,
    count: usize,
    reply: &mut Reply,
) -> usize {
    let own = visit.group().consumer(consumer).zip(after.next());
    let own: Vec<_> =
        own.into_iter().flat_map(|(own, start)| own.pending_from(start)).take(count).collect();
    for &id in &own {
        if let Some((entry, pending)) = visit.stream().get(id).zip(visit.group().pending(id)) {
            write_entry(reply, entry);
            visit.repeat(id, pending.deliveries.saturating_add(1));
        } else {
            reply.array(2);
            ids::write(reply, id);
            reply.null_array();
        }
    }
    own.len()
}

fn claim_idle(visit: &mut Visit, request: &Request, reply: &mut Reply) -> usize {
    let Some(latest) = request.claims_after.map(|idle| visit.now - idle).filter(|time| *time >= 0)
    else {
        return 0;
    };
    let (stream, group) = (visit.stream(), visit.group());
    let idle = group.delivered_by(latest).filter_map(|id| stream.get(id).zip(group.pending(id)));
    let mut claimed = Vec::new();
    for (entry, pending) in idle.take(request.count) {
        reply.array(4);
        write_id_and_fields(reply, entry);
        reply.integer(visit.now.saturating_sub(pending.delivered_at));
        reply.integer(pending.deliveries as i64);
        claimed.push((entry.id, pending.deliveries.saturating_add(1)));
    }
    for &(id, deliveries) in claimed.iter() {
        visit.deliver(id, visit.now, deliveries);
    }
    claimed.len()
}

fn deliver_unread(visit: &mut Visit, request: &Request, count: usize, reply: &mut Reply) -> usize {
    let (stream, group) = (visit.stream(), visit.group());
    let (mut last, mut read) = (group.last_delivered, group.entries_read);
    let mut delivered = Vec::new();
    for entry in last.next().into_iter().flat_map(|start| stream.range(start, Id::MAX)).take(count)
    {
        if request.claims_after.is_some() {
            reply.array(4);
            write_id_and_fields(reply, entry);
            // A new entry has no idle time and no earlier deliveries.
            reply.integer(0);
            reply.integer(0);
        } else {
            write_entry(reply, entry);
        }
        read = stream.read_after(last, read, entry.id);
        last = entry.id;
        delivered.push(entry.id);
    }
    if !request.no_ack {
        for &id in delivered.iter() {
            visit.deliver(id, visit.now, 1);
        }
    }
    if !delivered.is_empty() {
        visit.advance(last, read);
    }
    delivered.len()
}
