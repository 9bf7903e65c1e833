//! INCREX: a counter with bounds and a deadline, for integers and decimals alike.

use super::conditions::Expiry;
use super::counters::{INCRBY_EVENT, INCRBYFLOAT_EVENT};
use super::get_set::propagate_as_set;
use crate::data::cache::marks;
use crate::data::keys::expiry::TimeForm;
use crate::prelude::*;
use ostraca_text::{LongDouble, parse_i64};

pub(super) const COMMANDS: &[Command] = &[INCREX];

/// What INCREX needs of its two kinds of number.
trait Number: Copy + PartialOrd + ToString + From<i64> {
    const EVENT: Event;
    const INVALID: &str;
    const INVALID_VALUE: CommandError;

    fn parse(text: &[u8]) -> Option<Self>;
    fn range() -> (Self, Self);
    fn plus(self, other: Self) -> Option<Self>;
    fn minus(self, other: Self) -> Option<Self>;
    fn is_infinite(self) -> bool;
    fn write(self, reply: &mut Reply);
}

impl Number for i64 {
    const EVENT: Event = INCRBY_EVENT;
    const INVALID: &str = "is not an integer or out of range";
    const INVALID_VALUE: CommandError = CommandError::NotInteger;

    fn parse(text: &[u8]) -> Option<Self> {
        parse_i64(text)
    }

    fn range() -> (Self, Self) {
        (Self::MIN, Self::MAX)
    }

    fn plus(self, other: Self) -> Option<Self> {
        self.checked_add(other)
    }

    fn minus(self, other: Self) -> Option<Self> {
        self.checked_sub(other)
    }

    fn is_infinite(self) -> bool {
        false
    }

    fn write(self, reply: &mut Reply) {
        reply.integer(self);
    }
}

impl Number for LongDouble {
    const EVENT: Event = INCRBYFLOAT_EVENT;
    const INVALID: &str = "is not a valid float";
    const INVALID_VALUE: CommandError = CommandError::NotFloat;

    fn parse(text: &[u8]) -> Option<Self> {
        Self::parse(text)
    }

    fn range() -> (Self, Self) {
        (-Self::largest(), Self::largest())
    }

    fn plus(self, other: Self) -> Option<Self> {
        Some(self + other).filter(|sum| sum.is_finite())
    }

    fn minus(self, other: Self) -> Option<Self> {
        self.plus(-other)
    }

    fn is_infinite(self) -> bool {
        !self.is_finite()
    }

    fn write(self, reply: &mut Reply) {
        if reply.is_resp3() {
            // `Reply::double` would round this long double to 64 bits.
            reply.raw(format!(",{self}\r\n").as_bytes())
        } else {
            reply.bulk(self.to_string())
        }
    }
}

#[derive(Default)]
struct Bounded<'a> {
    increment: Option<&'a [u8]>,
    is_float: bool,
    lower: Option<&'a [u8]>,
    upper: Option<&'a [u8]>,
    saturates: bool,
    expiry: Expiry<'a>,
    keeps_old_deadline: bool,
}

const INCREX: Command = Command {
    name: "increx",
    syntax: "key [BYFLOAT float | BYINT integer] [SATURATE] [LBOUND lowerbound] [UBOUND \
        upperbound] [EX seconds | PX milliseconds | EXAT unix-time-seconds | PXAT \
        unix-time-milliseconds | PERSIST] [ENX]",
    summary: "Adds to a counter within bounds, and sets its deadline.",
    arity: AtLeast(2),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::READS_AND_UPDATES)],
    run: increx,
    ..Command::DEFAULT
};

fn increx(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (mut how, mut options) = (Bounded::default(), Options::new(args, 2));
    while let Some(word) = options.word() {
        let has_expiry = how.expiry != Expiry::Unsaid;
        match (&*word, TimeForm::of_option(&word)) {
            (word @ (b"byint" | b"byfloat"), _) if how.increment.is_none() => {
                how.is_float = word == b"byfloat";
                let text = options.value()?;
                if how.is_float {
                    check_increment::<LongDouble>(text)?
                } else {
                    check_increment::<i64>(text)?
                }
                how.increment = Some(text);
            }
            (b"lbound", _) if how.lower.is_none() => how.lower = Some(options.value()?),
            (b"ubound", _) if how.upper.is_none() => how.upper = Some(options.value()?),
            (b"saturate", _) if !how.saturates => how.saturates = true,
            (b"enx", _) if !how.keeps_old_deadline && how.expiry != Expiry::Persist => {
                how.keeps_old_deadline = true
            }
            (b"persist", _) if !has_expiry && !how.keeps_old_deadline => {
                how.expiry = Expiry::Persist
            }
            (_, Some(form)) if !has_expiry => how.expiry = Expiry::Given(form, options.value()?),
            _ => return Err(CommandError::Syntax),
        }
    }
    if how.is_float {
        add_within::<LongDouble>(db, &args[1], &how, reply)
    } else {
        add_within::<i64>(db, &args[1], &how, reply)
    }
}

fn named<N: Number>(name: &str, text: &[u8]) -> Result<N, CommandError> {
    N::parse(text).ok_or_else(|| error!("ERR {name} {}", N::INVALID))
}

fn check_increment<N: Number>(text: &[u8]) -> Outcome {
    if named::<N>("Increment", text)?.is_infinite() {
        return Err("ERR BYFLOAT increment cannot be Infinity".into());
    }
    Ok(())
}

/// Answers with the counter and what was added to it. Out of bounds, that is 0 unless it saturates.
fn add_within<N: Number>(
    db: &mut Keyspace,
    name: &[u8],
    how: &Bounded,
    reply: &mut Reply,
) -> Outcome {
    let (zero, (lowest, highest)) = (N::from(0), N::range());
    let increment = how.increment.map_or(Ok(N::from(1)), |text| named("Increment", text))?;
    let lower = how.lower.map_or(Ok(lowest), |text| named("LBOUND", text))?;
    let upper = how.upper.map_or(Ok(highest), |text| named("UBOUND", text))?;
    if lower > upper {
        return Err("ERR LBOUND can't be greater than UBOUND".into());
    }
    if how.keeps_old_deadline && how.expiry == Expiry::Unsaid {
        return Err("ERR ENX flag requires an expiration".into());
    }
    let new_deadline = how.expiry.deadline(db, name)?;

    let mut key = db.lookup_write(name);
    let old = key.string()?.map_or(Some(zero), N::parse).ok_or(N::INVALID_VALUE)?;
    if old.is_infinite() {
        return Err("ERR value cannot be Infinity".into());
    }
    let new = match old.plus(increment) {
        Some(sum) if lower <= sum && sum <= upper => sum,
        _ if !how.saturates => {
            reply.array(2);
            old.write(reply);
            zero.write(reply);
            return Ok(());
        }
        Some(sum) if sum < lower => lower,
        None if increment < zero => lower,
        _ => upper,
    };
    let overflow = if how.is_float {
        "ERR applied increment would be Infinity"
    } else {
        "ERR applied increment would overflow"
    };
    let added = new.minus(old).ok_or(overflow)?;
    reply.array(2);
    new.write(reply);
    added.write(reply);

    let has_deadline = key.deadline().is_some();
    let deadline = match new_deadline.filter(|_| !(how.keeps_old_deadline && has_deadline)) {
        Some(deadline) if key.db().has_passed(deadline) => {
            if key.remove(Event::DEL) {
                key.propagate([b"DEL", name]);
            }
            return Ok(());
        }
        Some(deadline) => Deadline::At(deadline),
        None if how.expiry == Expiry::Persist && has_deadline => Deadline::Clear,
        None => Deadline::Keep,
    };
    let text = new.to_string();
    key.update_string(text.as_bytes(), N::EVENT);
    match deadline {
        Deadline::At(deadline) => key.set_deadline(Some(deadline), Event::EXPIRE),
        Deadline::Clear => key.set_deadline(None, Event::PERSIST),
        Deadline::Keep => {}
    }
    propagate_as_set(&mut key, name, text.as_bytes(), deadline);
    marks::propagate(&mut key, name);
    Ok(())
}
