//! The deadlines of fields.
//!
//! Invariant: the AOF and replicas get only absolute times, and an HDEL for a time that has passed.

use super::field_list::{Expiry, Extended, plain_fields};
use super::view::read;
use super::writes::{propagate_as_hset, set_pairs, signal_as_hdel, signal_modified};
use crate::data::keys::expiry::TimeForm;
use crate::prelude::*;
use ostraca_keyspace::Edit;
use ostraca_storage::collections::{self, Hash};

pub(super) const COMMANDS: &[Command] = &[
    HEXPIRE,
    HPEXPIRE,
    HEXPIREAT,
    HPEXPIREAT,
    HPERSIST,
    HTTL,
    HPTTL,
    HEXPIRETIME,
    HPEXPIRETIME,
    HGETEX,
    HSETEX,
];

const SCHEDULED: Event = Event::hash("hexpire");

// What the commands answer for each field.
const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const REFUSED: i64 = 0;
const CHANGED: i64 = 1;
const REMOVED: i64 = 2;

/// Gives fields one deadline, or none, and then signals and propagates the change.
struct Rescheduling<'k, 'a> {
    hash: Edit<'k, 'a, Hash>,
    key: &'k [u8],
    deadline: Option<u64>,
    has_passed: bool,
    changed: Vec<&'k [u8]>,
}

impl<'k, 'a> Rescheduling<'k, 'a> {
    fn new(hash: Edit<'k, 'a, Hash>, key: &'k [u8], deadline: Option<i64>) -> Self {
        let has_passed = deadline.is_some_and(|deadline| hash.db().has_passed(deadline));
        Self { hash, key, deadline: deadline.map(|at| at as u64), has_passed, changed: Vec::new() }
    }

    /// `allows` sees the field's deadline. Returns the answer for the field.
    fn apply(&mut self, name: &'k [u8], allows: impl FnOnce(Option<u64>) -> bool) -> i64 {
        let Some(old) = self.hash.get(name).map(|field| field.deadline) else { return NO_FIELD };
        if old.or(self.deadline).is_none() {
            return NO_DEADLINE;
        } else if !allows(old) {
            return REFUSED;
        }
        self.changed.push(name);
        if self.has_passed {
            self.hash.remove(name);
            return REMOVED;
        }
        self.hash.set_deadline(name, self.deadline);
        CHANGED
    }

    fn finish(self) {
        let Self { mut hash, key, deadline, has_passed, changed } = self;
        if has_passed {
            return signal_as_hdel(&mut hash, key, &changed);
        }
        signal_modified(
            &mut hash,
            deadline.map_or(Event::hash("hpersist"), |_| SCHEDULED),
            &changed,
        );
        if !changed.is_empty() && hash.db().is_propagating() {
            let (time, count) = (deadline.map(|at| at.to_string()), changed.len().to_string());
            let command: &[&[u8]] = match &time {
                Some(time) => &[b"HPEXPIREAT", key, time.as_bytes()],
                None => &[b"HPERSIST", key],
            };
            hash.propagate([command, &[b"FIELDS", count.as_bytes()], &changed].concat());
        }
    }
}

const HEXPIRE: Command = Command {
    name: "hexpire",
    syntax: "key seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
    summary: "Makes fields expire after some seconds.",
    arity: AtLeast(6),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: |db, args, reply| expire(db, args, reply, TimeForm::Seconds),
    ..Command::DEFAULT
};

const HPEXPIRE: Command = Command {
    name: "hpexpire",
    syntax: "key milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
    summary: "Makes fields expire after some milliseconds.",
    arity: AtLeast(6),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: |db, args, reply| expire(db, args, reply, TimeForm::Milliseconds),
    ..Command::DEFAULT
};

const HEXPIREAT: Command = Command {
    name: "hexpireat",
    syntax: "key unix-time-seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
    summary: "Makes fields expire at a Unix time in seconds.",
    arity: AtLeast(6),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: |db, args, reply| expire(db, args, reply, TimeForm::UnixSeconds),
    ..Command::DEFAULT
};

const HPEXPIREAT: Command = Command {
    name: "hpexpireat",
    syntax: "key unix-time-milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
    summary: "Makes fields expire at a Unix time in milliseconds.",
    arity: AtLeast(6),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: |db, args, reply| expire(db, args, reply, TimeForm::UnixMilliseconds),
    ..Command::DEFAULT
};

fn expire(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply, form: TimeForm) -> Outcome {
    let hash = db.edit_or_create::<Hash>(&args[1])?;
    let Expiry { deadline, condition, names } = Expiry::parse(args, form, hash.db())?;
    let mut change = Rescheduling::new(hash, &args[1], Some(deadline));
    let allows = |old| condition.is_none_or(|condition| condition.holds(old, deadline as u64));
    reply.array(names.len());
    for name in names.iter() {
        reply.integer(change.apply(name, allows));
    }
    change.finish();
    Ok(())
}

const HPERSIST: Command = Command {
    name: "hpersist",
    syntax: "key FIELDS numfields field [field ...]",
    summary: "Removes the deadlines of fields.",
    arity: AtLeast(5),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: hpersist,
    ..Command::DEFAULT
};

fn hpersist(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let mut change = Rescheduling::new(db.edit_or_create(&args[1])?, &args[1], None);
    let names = plain_fields(args)?;
    reply.array(names.len());
    for name in names.iter() {
        reply.integer(change.apply(name, |_| true));
    }
    change.finish();
    Ok(())
}

const HTTL: Command = Command {
    name: "httl",
    syntax: "key FIELDS numfields field [field ...]",
    summary: "Tells the seconds that fields have left.",
    arity: AtLeast(5),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| tell(db, args, reply, db.now(), 1000),
    ..Command::DEFAULT
};

const HPTTL: Command = Command {
    name: "hpttl",
    syntax: "key FIELDS numfields field [field ...]",
    summary: "Tells the milliseconds that fields have left.",
    arity: AtLeast(5),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| tell(db, args, reply, db.now(), 1),
    ..Command::DEFAULT
};

const HEXPIRETIME: Command = Command {
    name: "hexpiretime",
    syntax: "key FIELDS numfields field [field ...]",
    summary: "Tells when fields expire, in Unix seconds.",
    arity: AtLeast(5),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| tell(db, args, reply, 0, 1000),
    ..Command::DEFAULT
};

const HPEXPIRETIME: Command = Command {
    name: "hpexpiretime",
    syntax: "key FIELDS numfields field [field ...]",
    summary: "Tells when fields expire, in Unix milliseconds.",
    arity: AtLeast(5),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| tell(db, args, reply, 0, 1),
    ..Command::DEFAULT
};

/// Counts from `origin` in units of so many milliseconds, rounding up.
fn tell(
    db: &mut Keyspace<'_>,
    args: Args<'_>,
    reply: &mut Reply,
    origin: i64,
    unit: u64,
) -> Outcome {
    let time = |deadline: u64| deadline.saturating_sub(origin as u64).div_ceil(unit) as i64;
    read(db, &args[1], |hash| {
        let names = plain_fields(args)?;
        reply.array(names.len());
        for field in names.iter().map(|name| hash.get(name)) {
            reply.integer(field.map_or(NO_FIELD, |field| field.deadline.map_or(NO_DEADLINE, time)));
        }
        Ok(())
    })?
}

const HGETEX: Command = Command {
    name: "hgetex",
    syntax: "key [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT \
        unix-time-milliseconds | PERSIST] FIELDS numfields field [field ...]",
    summary: "Reads fields, and sets or removes their deadlines.",
    arity: AtLeast(5),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: hgetex,
    ..Command::DEFAULT
};

fn hgetex(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let hash = db.edit_or_create::<Hash>(&args[1])?;
    let Extended { deadline, fields, .. } = Extended::parse(args, false, hash.db())?;
    let time = if let Some(Deadline::At(time)) = deadline { Some(time) } else { None };
    let mut change = Rescheduling::new(hash, &args[1], time);
    reply.array(fields.len());
    for name in fields.iter() {
        reply.bulk_or_null(change.hash.get(name).map(|field| field.value));
        if deadline.is_some() {
            change.apply(name, |_| true);
        }
    }
    change.finish();
    Ok(())
}

const HSETEX: Command = Command {
    name: "hsetex",
    syntax: "key [FNX | FXX] [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT \
        unix-time-milliseconds | KEEPTTL] FIELDS numfields field value [field value ...]",
    summary: "Sets fields and their deadlines, if a condition holds for all of them.",
    arity: AtLeast(6),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: hsetex,
    ..Command::DEFAULT
};

fn hsetex(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, Extended { deadline, must_exist, fields }) =
        (&args[1], Extended::parse(args, true, db)?);
    let mut hash = db.edit_or_create::<Hash>(key)?;
    let names = fields.pairs().map(|(name, _)| name);
    let is_allowed = must_exist
        .is_none_or(|must_exist| names.clone().all(|name| hash.get(name).is_some() == must_exist));
    reply.flag(is_allowed);
    match deadline.unwrap_or(Deadline::Clear) {
        _ if !is_allowed => return Ok(()),
        Deadline::Clear => _ = set_pairs(&mut hash, fields, collections::Deadline::Clear),
        Deadline::Keep => _ = set_pairs(&mut hash, fields, collections::Deadline::Keep),
        Deadline::At(time) if hash.db().has_passed(time) => {
            set_pairs(&mut hash, fields, collections::Deadline::At(time as u64));
            let removed: Vec<_> = names.collect();
            for name in &removed {
                hash.remove(name);
            }
            signal_as_hdel(&mut hash, key, &removed);
            return Ok(());
        }
        Deadline::At(time) => {
            set_pairs(&mut hash, fields, collections::Deadline::At(time as u64));
            hash.changed_fields(SCHEDULED, names);
        }
    }
    propagate_as_hset(&mut hash, key, fields.iter());
    Ok(())
}
