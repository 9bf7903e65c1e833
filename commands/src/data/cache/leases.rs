//! CACHE.GET and its companions: one client loads a missing value, and the others wait for it or
//! use the old one.

use super::{jitter, marks};
use crate::data::TABLE;
use crate::data::keys::expiry::TimeForm;
use crate::data::strings::{SET_EVENT, propagate_as_set};
use crate::prelude::*;
use crate::{Registered, Table, access};
use ostraca_keyspace::Wait;
use ostraca_keyspace::notes::{self, Note, unique_number};
use ostraca_storage::{Content, Entry, Extension, Kind};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

pub(super) const COMMANDS: &[Command] = &[CACHE_GET, CACHE_SET, CACHE_ABSENT, CACHE_RELEASE];

/// How long a lease lasts unless the request says, in milliseconds.
pub const DEFAULT_LEASE: i64 = 5000;

/// The token of a lease. It starts with 64 random bits chosen by this process, so that no restart
/// or failover repeats a token.
fn token(lease: u64) -> String {
    static PROCESS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));
    format!("{:016x}{lease:016x}", *PROCESS)
}

fn holds_lease(db: &Keyspace, key: &[u8], given: &[u8]) -> bool {
    notes::last_lease(db, key).is_some_and(|lease| token(lease).as_bytes() == given)
}

/// Whether the caller could store a value at the key that is argument 1. A lease makes others wait
/// for that value, so a caller who could not gets none.
pub fn may_lease(db: &Keyspace, args: Args) -> bool {
    static STORES: LazyLock<[Registered; 2]> = LazyLock::new(|| {
        ["cache.set", "set"].map(|name| {
            TABLE.stand_in(&Command { name, ..CACHE_SET }, Table::resolve_data(&CACHE_SET))
        })
    });
    !db.state().is_read_only()
        && STORES.iter().any(|command| access::would_allow(db, command, args.slice(0..2)))
}

pub fn is_stale(entry: Entry, now: i64) -> bool {
    entry.extension().is_some_and(|marks| marks.fresh_until != 0 && marks.fresh_until <= now)
}

fn milliseconds(text: &[u8], least: i64) -> Result<i64, CommandError> {
    Some(integer(text)?).filter(|time| *time >= least).ok_or(CommandError::InvalidExpiry)
}

const CACHE_GET: Command = Command {
    name: "cache.get",
    syntax: "key [LEASE milliseconds] [WAIT milliseconds]",
    summary: "Reads a string, and tells one caller alone to load it if it is missing or stale.",
    arity: AtLeast(2),
    flags: &[ReadOnly, Blocking, Fast, AnswersTimeout],
    keys: &[Keys::at(1, Access::READS)],
    may_block: |args| args.from(2).iter().any(|word| is(word, "wait")),
    run: cache_get,
    ..Command::DEFAULT
};

/// Answers with a status, a value and a token.
fn cache_get(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (key, mut lease, mut wait) = (&args[1], DEFAULT_LEASE, 0);
    let mut options = Options::new(args, 2);
    while let Some(word) = options.word() {
        match &*word {
            b"lease" => lease = milliseconds(options.value()?, 1)?,
            b"wait" => wait = milliseconds(options.value()?, 0)?,
            _ => return Err(CommandError::Syntax),
        }
    }
    let after = |time| TimeForm::Milliseconds.deadline(time, db.now());
    let (lease_end, wait_end) = (after(lease)?, after(wait)?);

    let entry = db.read(key);
    let value = entry.map(|entry| entry.string().ok_or(CommandError::WrongType)).transpose()?;
    let is_fresh = entry.is_some_and(|entry| !is_stale(entry, db.now()));
    let note = if is_fresh { None } else { notes::get(db, key).map(|(note, _)| note) };
    let is_leased = !is_fresh && note.is_none() && may_lease(db, args);
    let counters = &db.stats.counters;
    let (status, counter) = match (value, note) {
        _ if is_fresh => ("hit", None),
        (Some(_), _) if is_leased => ("refresh", Some(&counters.cache_stale_answers)),
        (Some(_), _) => ("stale", Some(&counters.cache_stale_answers)),
        (None, None) => ("miss", None),
        (None, Some(Note::Absent)) => ("absent", Some(&counters.cache_absent_answers)),
        (None, Some(Note::Lease(_))) => ("busy", Some(&counters.cache_busy_answers)),
    };
    let start = reply.mark();
    reply.array(3);
    reply.bulk(status);
    db.reply_string(&args[1], value, reply);
    if status == "busy" && wait > 0 {
        let keys = args.slice(1..2);
        let wait = Wait {
            request: args,
            keys,
            kind: Kind::String,
            wakes_on_removal: true,
            deadline: Some(wait_end),
        };
        if db.block(wait) {
            counters.cache_waits.add(u64::from(!db.is_retry()));
            reply.truncate(start);
            return Ok(());
        }
    }
    if let Some(counter) = counter {
        counter.add(1);
    }
    if is_leased {
        reply.bulk(token(notes::grant_lease(db, key, lease_end)));
    } else if status == "miss" {
        // Callers load the value only if they get a token. This one stands for no lease.
        reply.bulk(token(unique_number()));
    } else {
        reply.null();
    }
    Ok(())
}

/// Reads `EX seconds` or `PX milliseconds`, if `word` begins one.
fn lifetime(db: &Keyspace, word: &[u8], options: &mut Options) -> Result<i64, CommandError> {
    let form = TimeForm::of_option(word).filter(|form| form.is_relative());
    form.ok_or(CommandError::Syntax)?.positive_deadline(options.value()?, db.now())
}

const CACHE_SET: Command = Command {
    name: "cache.set",
    syntax: "key token value <EX seconds | PX milliseconds> [STALE milliseconds] [JITTER percent]",
    summary: "Stores the value that a lease was given for, if the lease is still held.",
    arity: AtLeast(6),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::OVERWRITES)],
    run: cache_set,
    ..Command::DEFAULT
};

fn cache_set(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (name, value) = (&args[1], &args[3]);
    let (mut fresh_until, mut stale, mut percent) = (None, 0, None);
    let mut options = Options::new(args, 4);
    while let Some(word) = options.word() {
        match &*word {
            b"stale" => stale = milliseconds(options.value()?, 0)?,
            b"jitter" => percent = Some(integer_in(options.value()?, 0..=100)? as u8),
            word if fresh_until.is_none() => fresh_until = Some(lifetime(db, word, &mut options)?),
            _ => return Err(CommandError::Syntax),
        }
    }
    let fresh_until = match (fresh_until.ok_or(CommandError::Syntax)?, percent) {
        (time, Some(percent)) => jitter::by_percent(db, time, percent),
        (time, None) => jitter::by_rule(db, name, time),
    };
    let deadline = Deadline::At(fresh_until.checked_add(stale).ok_or(CommandError::InvalidExpiry)?);
    let is_held = holds_lease(db, name, &args[2]);
    if is_held {
        let extension = (stale > 0).then(|| Extension { fresh_until, ..Extension::default() });
        let mut key = db.lookup_write(name);
        key.set_extended(Content::String(value), deadline, extension, SET_EVENT);
        key.notify(Event::EXPIRE);
        propagate_as_set(&mut key, name, value, deadline);
        marks::propagate(&mut key, name);
    }
    reply.flag(is_held);
    Ok(())
}

const CACHE_ABSENT: Command = Command {
    name: "cache.absent",
    syntax: "key token <EX seconds | PX milliseconds>",
    summary: "Records that the source has no value for a key, if the lease is still held.",
    arity: Exactly(5),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::DELETES)],
    run: cache_absent,
    ..Command::DEFAULT
};

/// CACHE.ABSENT also removes a stale value, since the row behind it has been deleted.
fn cache_absent(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let key = &args[1];
    let deadline = lifetime(db, &Word::new(&args[3]), &mut Options::new(args, 4))?;
    let is_held = holds_lease(db, key, &args[2]);
    if is_held {
        if db.lookup_write(key).remove(Event::DEL) {
            db.propagate([b"DEL", key]);
        }
        notes::mark_absent(db, key, jitter::by_rule(db, key, deadline));
    }
    reply.flag(is_held);
    Ok(())
}

const CACHE_RELEASE: Command = Command {
    name: "cache.release",
    syntax: "key token",
    summary: "Gives a lease up, so that another client may load the value.",
    arity: Exactly(3),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: cache_release,
    ..Command::DEFAULT
};

fn cache_release(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    // A token is no secret: it can be guessed from an earlier one.
    let is_held = holds_lease(db, &args[1], &args[2]) && may_lease(db, args);
    if is_held {
        notes::end(db, &args[1]);
    }
    reply.flag(is_held);
    Ok(())
}
