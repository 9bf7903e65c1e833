//! Taking over the pending entries of other consumers.

use super::deliveries::Visit;
use super::{edit_with_group, ids, write_each, write_entry};
use crate::prelude::*;
use ostraca_storage::stream::{Id, Pending};

pub(super) const COMMANDS: &[Command] = &[XCLAIM, XAUTOCLAIM];

/// How many pending entries XAUTOCLAIM looks at for each that it may claim.
const ATTEMPTS_PER_CLAIM: usize = 10;

fn number(text: &[u8], error: &'static str) -> Result<i64, CommandError> {
    integer_or(text, i64::MIN..=i64::MAX, error)
}

/// A released entry counts as idle for ever.
pub fn is_idle(pending: &Pending, now: i64, least: i64) -> bool {
    least <= 0 || pending.owner().is_none() || now.saturating_sub(pending.delivered_at) >= least
}

fn write_claimed(reply: &mut Reply, visit: &Visit, claimed: Vec<Id>, just_ids: bool) {
    if just_ids {
        write_each(reply, claimed.into_iter(), ids::write);
    } else {
        let entries = claimed.into_iter().filter_map(|id| visit.stream().get(id));
        write_each(reply, entries, write_entry);
    }
}

const XCLAIM: Command = Command {
    name: "xclaim",
    syntax: "key group consumer min-idle-time id [id ...] [IDLE ms] [TIME \
        unix-time-milliseconds] [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID lastid]",
    summary: "Takes over pending entries that have been idle for long enough.",
    arity: AtLeast(6),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: xclaim,
    ..Command::DEFAULT
};

fn xclaim(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let now = db.now();
    db.inspect(&args[1]);
    let stream = edit_with_group(db, args)?;
    let least_idle = number(&args[4], "ERR Invalid min-idle-time argument for XCLAIM")?;
    let mut claimed: Vec<_> = args.from(5).iter().map_while(|text| ids::exact(text).ok()).collect();
    let mut options = Options::new(args, 5 + claimed.len());
    let (mut at, mut retries, mut last_id, mut force, mut just_ids) =
        (now, -1, Id::ZERO, false, false);
    while let Some(word) = options.word() {
        match (&*word, options.rest().len()) {
            (b"force", _) => force = true,
            (b"justid", _) => just_ids = true,
            (b"idle", 1..) => {
                at = now.saturating_sub(number(
                    options.value()?,
                    "ERR Invalid IDLE option argument for XCLAIM",
                )?)
            }
            (b"time", 1..) => {
                at = number(options.value()?, "ERR Invalid TIME option argument for XCLAIM")?
            }
            (b"retrycount", 1..) => {
                retries =
                    number(options.value()?, "ERR Invalid RETRYCOUNT option argument for XCLAIM")?
            }
            (b"lastid", 1..) => last_id = ids::exact(options.value()?)?,
            _ => {
                return Err(CommandError::quoting(
                    "ERR Unrecognized XCLAIM option '",
                    options.last(),
                    "'",
                ));
            }
        }
    }
    let at = if (0..=now).contains(&at) { at } else { now };
    let mut visit = Visit::start(stream, &args[1], &args[2], &args[3]);
    if last_id > visit.group().last_delivered {
        visit.advance(last_id, visit.group().entries_read);
    }
    claimed.retain(|&id| {
        if visit.stream().get(id).is_none() {
            visit.forget(id);
            return false;
        }
        let deliveries = match visit.group().pending(id) {
            Some(pending) if is_idle(pending, now, least_idle) => pending.deliveries,
            None if force => 1,
            _ => return false,
        };
        visit.deliver(
            id,
            at,
            retries.try_into().unwrap_or(deliveries.saturating_add(u64::from(!just_ids))),
        );
        true
    });
    write_claimed(reply, &visit, claimed, just_ids);
    Ok(())
}

const XAUTOCLAIM: Command = Command {
    name: "xautoclaim",
    syntax: "key group consumer min-idle-time start [COUNT count] [JUSTID]",
    summary: "Scans a group's pending entries, and takes over those that are idle.",
    arity: AtLeast(6),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::DELETES)],
    run: xautoclaim,
    ..Command::DEFAULT
};

fn xautoclaim(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    db.inspect(&args[1]);
    let least_idle = number(&args[4], "ERR Invalid min-idle-time argument for XAUTOCLAIM")?;
    let start = ids::start(&args[5])?;
    let (mut options, mut count, mut just_ids) = (Options::new(args, 6), 100, false);
    while let Some(word) = options.word() {
        match &*word {
            b"count" => {
                count = integer_or(options.value()?, 1..=i64::MAX / 16, "ERR COUNT must be > 0")?
                    as usize
            }
            b"justid" => just_ids = true,
            _ => return Err(CommandError::Syntax),
        }
    }
    let mut visit = Visit::start(edit_with_group(db, args)?, &args[1], &args[2], &args[3]);
    let first_from = |visit: &Visit, start| {
        visit.group().pending_from(start).next().map(|(id, pending)| (id, pending.clone()))
    };
    let (mut claimed, mut deleted, mut next) = (Vec::new(), Vec::new(), first_from(&visit, start));
    for _ in 0..count * ATTEMPTS_PER_CLAIM {
        let Some((id, pending)) = next.take_if(|_| claimed.len() + deleted.len() < count) else {
            break;
        };
        if visit.stream().get(id).is_none() {
            visit.forget(id);
            deleted.push(id);
        } else if is_idle(&pending, visit.now, least_idle) {
            visit.deliver(id, visit.now, pending.deliveries.saturating_add(u64::from(!just_ids)));
            claimed.push(id);
        }
        next = id.next().and_then(|after| first_from(&visit, after));
    }
    reply.array(3);
    ids::write(reply, next.map_or(Id::ZERO, |(id, _)| id));
    write_claimed(reply, &visit, claimed, just_ids);
    write_each(reply, deleted.into_iter(), ids::write);
    Ok(())
}
