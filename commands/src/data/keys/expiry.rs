//! Deadlines of keys: setting, reading and removing them.
//!
//! Invariant: the AOF and replicas get only absolute times, so that a replay does not restart a
//! TTL.

use crate::data::cache::jitter;
use crate::prelude::*;
use ostraca_keyspace::OpenKey;

pub(super) const COMMANDS: &[Command] =
    &[EXPIRE, PEXPIRE, EXPIREAT, PEXPIREAT, PERSIST, TTL, PTTL, EXPIRETIME, PEXPIRETIME];

/// The four ways to give a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeForm {
    Seconds,
    Milliseconds,
    UnixSeconds,
    UnixMilliseconds,
}

impl TimeForm {
    /// The form that EX, PX, EXAT or PXAT stands for, in lower case.
    #[inline]
    pub fn of_option(word: &[u8]) -> Option<Self> {
        Some(match word {
            b"ex" => Self::Seconds,
            b"px" => Self::Milliseconds,
            b"exat" => Self::UnixSeconds,
            b"pxat" => Self::UnixMilliseconds,
            _ => return None,
        })
    }

    pub fn is_relative(self) -> bool {
        matches!(self, Self::Seconds | Self::Milliseconds)
    }

    fn is_in_seconds(self) -> bool {
        matches!(self, Self::Seconds | Self::UnixSeconds)
    }

    /// The time in Unix milliseconds, unless that overflows.
    #[inline]
    pub fn deadline(self, time: i64, now: i64) -> Result<i64, CommandError> {
        let milliseconds = time.checked_mul(if self.is_in_seconds() { 1000 } else { 1 });
        let base = if self.is_relative() { now } else { 0 };
        milliseconds.and_then(|time| time.checked_add(base)).ok_or(CommandError::InvalidExpiry)
    }

    /// A key's deadline that was given in this form, after `ttl-jitter`.
    #[inline]
    pub fn jittered(self, db: &Keyspace, key: &[u8], deadline: i64) -> i64 {
        let deadline =
            if self.is_relative() { jitter::by_rule(db, key, deadline) } else { deadline };
        db.note_deadline(deadline, self.is_relative());
        deadline
    }

    /// Like [`Self::deadline`] for the options of SET and its kin, which must be positive.
    #[inline]
    pub fn positive_deadline(self, text: &[u8], now: i64) -> Result<i64, CommandError> {
        match integer(text)? {
            time @ 1.. => self.deadline(time, now),
            _ => Err(CommandError::InvalidExpiry),
        }
    }
}

/// Gives an existing key a deadline, or removes it if that has passed.
pub fn expire_at(key: &mut OpenKey, name: &[u8], deadline: i64) {
    if key.db().has_passed(deadline) {
        key.remove(Event::DEL);
        key.propagate([b"DEL", name]);
    } else {
        key.set_deadline(Some(deadline), Event::EXPIRE);
        key.propagate([b"PEXPIREAT", name, itoa::Buffer::new().format(deadline).as_bytes()]);
    }
}

const EXPIRE: Command = Command {
    name: "expire",
    syntax: "key seconds [NX | XX | GT | LT]",
    summary: "Sets a key's time to live, in seconds.",
    arity: AtLeast(3),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: |db, args, reply| expire(db, args, reply, TimeForm::Seconds),
    ..Command::DEFAULT
};

const PEXPIRE: Command = Command {
    name: "pexpire",
    syntax: "key milliseconds [NX | XX | GT | LT]",
    summary: "Sets a key's time to live, in milliseconds.",
    arity: AtLeast(3),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: |db, args, reply| expire(db, args, reply, TimeForm::Milliseconds),
    ..Command::DEFAULT
};

const EXPIREAT: Command = Command {
    name: "expireat",
    syntax: "key unix-time-seconds [NX | XX | GT | LT]",
    summary: "Sets a key's deadline, in Unix seconds.",
    arity: AtLeast(3),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: |db, args, reply| expire(db, args, reply, TimeForm::UnixSeconds),
    ..Command::DEFAULT
};

const PEXPIREAT: Command = Command {
    name: "pexpireat",
    syntax: "key unix-time-milliseconds [NX | XX | GT | LT]",
    summary: "Sets a key's deadline, in Unix milliseconds.",
    arity: AtLeast(3),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: |db, args, reply| expire(db, args, reply, TimeForm::UnixMilliseconds),
    ..Command::DEFAULT
};

/// For GT and LT, a key without a deadline has an infinitely late one.
fn expire(db: &mut Keyspace, args: Args, reply: &mut Reply, form: TimeForm) -> Outcome {
    let [mut nx, mut xx, mut gt, mut lt] = [false; 4];
    for option in args.from(3).iter() {
        match &*Word::new(option) {
            b"nx" => nx = true,
            b"xx" => xx = true,
            b"gt" => gt = true,
            b"lt" => lt = true,
            _ => return Err(CommandError::quoting("ERR Unsupported option ", option, "")),
        }
    }
    if nx && (xx || gt || lt) {
        return Err("ERR NX and XX, GT or LT options at the same time are not compatible".into());
    }
    if gt && lt {
        return Err("ERR GT and LT options at the same time are not compatible".into());
    }
    // Whether a deadline is later than the old one depends on the time.
    let now = if gt || lt { db.now() } else { db.deadline_base() };
    let new = form.jittered(db, &args[1], form.deadline(integer(&args[2])?, now)?);
    let mut key = db.lookup_write(&args[1]);
    let is_allowed = match key.deadline() {
        None => key.exists() && !xx && !gt,
        Some(old) => !(nx || gt && new <= old || lt && new >= old),
    };
    if is_allowed {
        expire_at(&mut key, &args[1], new);
    }
    reply.flag(is_allowed);
    Ok(())
}

const PERSIST: Command = Command {
    name: "persist",
    syntax: "key",
    summary: "Removes a key's deadline.",
    arity: Exactly(2),
    flags: &[Write, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: persist,
    ..Command::DEFAULT
};

fn persist(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let mut key = db.lookup_write(&args[1]);
    let had_deadline = key.deadline().is_some();
    if had_deadline {
        key.set_deadline(None, Event::PERSIST);
    }
    reply.flag(had_deadline);
    Ok(())
}

const TTL: Command = Command {
    name: "ttl",
    syntax: "key",
    summary: "Tells a key's time to live, in seconds.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| time_left(db, args, reply, TimeForm::Seconds),
    ..Command::DEFAULT
};

const PTTL: Command = Command {
    name: "pttl",
    syntax: "key",
    summary: "Tells a key's time to live, in milliseconds.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| time_left(db, args, reply, TimeForm::Milliseconds),
    ..Command::DEFAULT
};

const EXPIRETIME: Command = Command {
    name: "expiretime",
    syntax: "key",
    summary: "Tells a key's deadline, in Unix seconds.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| time_left(db, args, reply, TimeForm::UnixSeconds),
    ..Command::DEFAULT
};

const PEXPIRETIME: Command = Command {
    name: "pexpiretime",
    syntax: "key",
    summary: "Tells a key's deadline, in Unix milliseconds.",
    arity: Exactly(2),
    flags: &[ReadOnly, Fast],
    keys: &[Keys::at(1, Access::READS)],
    run: |db, args, reply| time_left(db, args, reply, TimeForm::UnixMilliseconds),
    ..Command::DEFAULT
};

/// A missing key answers -2, and one without a deadline -1.
fn time_left(db: &mut Keyspace, args: Args, reply: &mut Reply, form: TimeForm) -> Outcome {
    let now = db.now();
    let in_form = |deadline: i64| {
        let time = deadline.saturating_sub(if form.is_relative() { now } else { 0 }).max(0);
        if form.is_in_seconds() { time / 1000 + i64::from(time % 1000 >= 500) } else { time }
    };
    reply.integer(db.inspect(&args[1]).map_or(-2, |entry| entry.deadline().map_or(-1, in_form)));
    Ok(())
}
