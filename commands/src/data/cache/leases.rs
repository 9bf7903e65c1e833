//! CACHE.GET and its companions: one client loads a missing value, and the others wait for it or
//! use the old one.

use super::{jitter, marks};
use crate::data::TABLE;
use crate::data::keys::expiry::TimeForm;
use crate::data::strings::{SET_EVENT, propagate_as_set};
use crate::prelude::*;
use crate::{Registered, Table, access};
use ostraca_keyspace::StoredString;
use ostraca_keyspace::notes::{self, Note, unique_number};
use ostraca_keyspace::{Wait, loads};
use ostraca_storage::{Content, Entry, Extension, Kind};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

pub(super) const COMMANDS: &[Command] =
    &[CACHE_GET, CACHE_MGET, CACHE_SET, CACHE_ABSENT, CACHE_EXTEND, CACHE_RELEASE];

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

/// Like [`holds_lease`], and counts a store that is refused.
fn may_store(db: &Keyspace, key: &[u8], given: &[u8]) -> bool {
    let is_held = holds_lease(db, key, given);
    db.stats.counters.cache_refused_stores.add((!is_held).into());
    is_held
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
    syntax: "key [LEASE milliseconds] [WAIT milliseconds] [TIED]",
    summary: "Reads a string, and tells one caller alone to load it if it is missing or stale.",
    arity: AtLeast(2),
    flags: &[ReadOnly, Blocking, Fast, AnswersTimeout],
    keys: &[Keys::at(1, Access::READS)],
    may_block: |args| args.from(2).iter().any(|word| is(word, "wait")),
    run: cache_get,
    ..Command::DEFAULT
};

/// The options of CACHE.GET and CACHE.MGET.
struct Terms {
    lease_end: i64,
    wait_end: Option<i64>,
    /// A lease ends when its holder's connection closes.
    is_tied: bool,
}

impl Terms {
    fn parse(db: &Keyspace, mut options: Options, may_wait: bool) -> Result<Self, CommandError> {
        let (mut lease, mut wait, mut is_tied) = (DEFAULT_LEASE, 0, false);
        while let Some(word) = options.word() {
            match &*word {
                b"lease" => lease = milliseconds(options.value()?, 1)?,
                b"wait" if may_wait => wait = milliseconds(options.value()?, 0)?,
                b"tied" => is_tied = true,
                _ => return Err(CommandError::Syntax),
            }
        }
        let wait_end = (wait > 0).then(|| after(db, wait)).transpose()?;
        Ok(Self { lease_end: after(db, lease)?, wait_end, is_tied })
    }
}

fn after(db: &Keyspace, milliseconds: i64) -> Result<i64, CommandError> {
    TimeForm::Milliseconds.deadline(milliseconds, db.now())
}

fn cache_get(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let terms = Terms::parse(db, Options::new(args, 2), true)?;
    if terms.wait_end.is_some() && wait_for_load(db, args, &terms) {
        return Ok(());
    }
    answer(db, args, &terms, reply)
}

/// Blocks if the answer would be `busy`. Only the answer counts as a hit or a miss.
fn wait_for_load(db: &mut Keyspace, args: Args, terms: &Terms) -> bool {
    let key = &args[1];
    if db.peek(key).is_some() || !matches!(notes::get(db, key), Some((Note::Lease(_), _))) {
        return false;
    }
    if terms.is_tied {
        loads::expect(db, key);
    }
    let is_blocked = db.block(Wait {
        request: args,
        keys: args.slice(1..2),
        kind: Kind::String,
        wakes_on_removal: true,
        deadline: terms.wait_end,
    });
    db.stats.counters.cache_waits.add((is_blocked && !db.is_retry()).into());
    is_blocked
}

/// Answers for the key that is argument 1 with a status, a value and a token.
fn answer(db: &mut Keyspace, args: Args, terms: &Terms, reply: &mut Reply) -> Outcome {
    let key = &args[1];
    let entry = db.read(key);
    let value =
        entry.map(|entry| StoredString::of(entry).ok_or(CommandError::WrongType)).transpose()?;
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
        (None, Some(Note::Backoff)) => ("failed", Some(&counters.cache_failed_answers)),
        (None, Some(Note::Lease(_))) => ("busy", Some(&counters.cache_busy_answers)),
    };
    reply.array(3);
    reply.bulk(status);
    db.reply_string(key, value, reply)?;
    if let Some(counter) = counter {
        counter.add(1);
    }
    if is_leased {
        let lease = notes::grant_lease(db, key, terms.lease_end);
        if terms.is_tied {
            loads::tie(db, key, lease, terms.lease_end);
        }
        reply.bulk(token(lease));
    } else if status == "miss" {
        // Callers load the value only if they get a token. This one stands for no lease.
        reply.bulk(token(unique_number()));
    } else {
        reply.null();
    }
    Ok(())
}

const CACHE_MGET: Command = Command {
    name: "cache.mget",
    syntax: "numkeys key [key ...] [LEASE milliseconds] [TIED]",
    summary: "Answers as CACHE.GET does for each of several keys, without waiting.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::counted(1, Access::READS)],
    run: cache_mget,
    ..Command::DEFAULT
};

/// It never waits, since two callers could each hold a lease that the other waits for.
fn cache_mget(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    const MISCOUNTED: &str = "ERR numkeys must be between 1 and the number of arguments after it";
    let count = integer_or(&args[1], 1..=args.len() as i64 - 2, MISCOUNTED)? as usize;
    let terms = Terms::parse(db, Options::new(args, 2 + count), false)?;
    // An error must not leave leases whose tokens nobody has.
    let is_other_type = |key| db.peek(key).is_some_and(|entry| entry.kind() != Kind::String);
    if args.slice(2..2 + count).iter().any(is_other_type) {
        return Err(CommandError::WrongType);
    }
    reply.array(count);
    for index in 1..=count {
        let start = reply.mark();
        if let Err(unreadable) = answer(db, args.slice(index..index + 2), &terms, reply) {
            reply.truncate(start);
            reply.error(unreadable.text(""));
        }
    }
    Ok(())
}

/// Reads the options of CACHE.SET or CACHE.ABSENT. Returns the jittered deadline, and STALE.
fn lifetime(
    db: &Keyspace,
    key: &[u8],
    mut options: Options,
) -> Result<(i64, Option<i64>), CommandError> {
    let (mut deadline, mut stale, mut percent) = (None, None, None);
    while let Some(word) = options.word() {
        match (&*word, TimeForm::of_option(&word)) {
            (b"stale", _) => stale = Some(milliseconds(options.value()?, 0)?),
            (b"jitter", _) => percent = Some(integer_in(options.value()?, 0..=100)? as u8),
            (_, Some(form)) if form.is_relative() && deadline.is_none() => {
                deadline = Some(form.positive_deadline(options.value()?, db.now())?);
            }
            _ => return Err(CommandError::Syntax),
        }
    }
    let deadline = match (deadline.ok_or(CommandError::Syntax)?, percent) {
        (time, Some(percent)) => jitter::by_percent(db, time, percent),
        (time, None) => jitter::by_rule(db, key, time),
    };
    Ok((deadline, stale))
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
    let (fresh_until, stale) = lifetime(db, name, Options::new(args, 4))?;
    let stale = stale.unwrap_or(0);
    let deadline = Deadline::At(fresh_until.checked_add(stale).ok_or(CommandError::InvalidExpiry)?);
    let is_held = may_store(db, name, &args[2]);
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
    syntax: "key token <EX seconds | PX milliseconds> [JITTER percent]",
    summary: "Records that the source has no value for a key, if the lease is still held.",
    arity: AtLeast(5),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::DELETES)],
    run: cache_absent,
    ..Command::DEFAULT
};

/// CACHE.ABSENT also removes a stale value, since the row behind it has been deleted.
fn cache_absent(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let key = &args[1];
    let (deadline, None) = lifetime(db, key, Options::new(args, 3))? else {
        return Err(CommandError::Syntax);
    };
    let is_held = may_store(db, key, &args[2]);
    if is_held {
        if db.lookup_write(key).remove(Event::DEL) {
            db.propagate([b"DEL", key]);
        }
        notes::mark_absent(db, key, deadline);
    }
    reply.flag(is_held);
    Ok(())
}

/// The lease on argument 1, if argument 2 is its token. A token is no secret, since it can be guessed
/// from an earlier one, so the caller must also be one who could hold it.
fn own_lease(db: &Keyspace, args: Args) -> Option<u64> {
    let is_held = holds_lease(db, &args[1], &args[2]) && may_lease(db, args);
    notes::last_lease(db, &args[1]).filter(|_| is_held)
}

const CACHE_EXTEND: Command = Command {
    name: "cache.extend",
    syntax: "key token milliseconds",
    summary: "Has a lease last this long from now, if it is still held.",
    arity: Exactly(4),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: cache_extend,
    ..Command::DEFAULT
};

fn cache_extend(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (deadline, lease) = (after(db, milliseconds(&args[3], 1)?)?, own_lease(db, args));
    if let Some(lease) = lease {
        notes::extend_lease(db, &args[1], lease, deadline);
    }
    reply.flag(lease.is_some());
    Ok(())
}

const CACHE_RELEASE: Command = Command {
    name: "cache.release",
    syntax: "key token [BACKOFF milliseconds]",
    summary: "Gives a lease up, so that another client may load the value, at once or after a while.",
    arity: AtLeast(3),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: cache_release,
    ..Command::DEFAULT
};

fn cache_release(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let retry_at = match args.len() {
        3 => db.now(),
        5 if is(&args[3], "backoff") => after(db, milliseconds(&args[4], 0)?)?,
        _ => return Err(CommandError::Syntax),
    };
    let is_held = own_lease(db, args).is_some();
    if is_held && retry_at > db.now() {
        notes::back_off(db, &args[1], retry_at);
    } else if is_held {
        notes::end(db, &args[1]);
    }
    reply.flag(is_held);
    Ok(())
}
