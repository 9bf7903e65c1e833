//! Reads `FIELDS numfields field...` and the options around it. Each family of commands has its
//! own words for the same faults, as in Redis.

use crate::data::keys::expiry::TimeForm;
use crate::prelude::*;

/// The latest deadline that a field may have, in Unix milliseconds.
const LAST_DEADLINE: i64 = (1 << 46) - 1;

const REPEATED: &str = "ERR FIELDS keyword specified multiple times";
const MISSING: &str = "ERR missing FIELDS argument";
const TOO_FEW: &str = "ERR wrong number of arguments";

/// The fields of a command that has no options.
pub fn plain_fields(args: Args<'_>) -> Result<Args<'_>, CommandError> {
    if !is(&args[2], "fields") {
        return Err("ERR Mandatory argument FIELDS is missing or not at the right position".into());
    }
    let count =
        integer_or(&args[3], 1..=i64::MAX, "ERR Number of fields must be a positive integer")?;
    if count as usize != args.len() - 4 {
        return Err("ERR The `numfields` parameter must match the number of arguments".into());
    }
    Ok(args.from(4))
}

fn deadline(db: &Keyspace<'_>, form: TimeForm, text: &[u8]) -> Result<i64, CommandError> {
    let time = integer(text)?;
    if time < 0 {
        return Err("ERR invalid expire time, must be >= 0".into());
    }
    let at = form.deadline(time, db.now())?;
    // Valkey allows later deadlines, and a write replayed from Valkey must not be lost for that.
    if at > LAST_DEADLINE && !db.is_replay() {
        return Err(CommandError::InvalidExpiry);
    }
    Ok(at.min(LAST_DEADLINE))
}

fn unknown(options: &Options<'_>) -> CommandError {
    CommandError::quoting("ERR unknown argument: ", options.last(), "")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Unset,
    Set,
    Later,
    Sooner,
}

impl Condition {
    /// A field without a deadline lives for ever.
    pub fn holds(self, old: Option<u64>, new: u64) -> bool {
        match self {
            Self::Unset => old.is_none(),
            Self::Set => old.is_some(),
            Self::Later => old.is_some_and(|old| new > old),
            Self::Sooner => old.is_none_or(|old| new < old),
        }
    }
}

/// A request of the HEXPIRE family.
pub struct Expiry<'a> {
    pub deadline: i64,
    pub condition: Option<Condition>,
    pub names: Args<'a>,
}

impl<'a> Expiry<'a> {
    pub fn parse(args: Args<'a>, form: TimeForm, db: &Keyspace<'_>) -> Result<Self, CommandError> {
        let deadline = deadline(db, form, &args[2])?;
        let (mut options, mut condition, mut names) = (Options::new(args, 3), None, None);
        while let Some(word) = options.word() {
            let given = match &*word {
                b"nx" => Condition::Unset,
                b"xx" => Condition::Set,
                b"gt" => Condition::Later,
                b"lt" => Condition::Sooner,
                b"fields" if names.is_some() => return Err(REPEATED.into()),
                b"fields" if options.rest().len() < 2 => {
                    return Err(
                        "ERR FIELDS requires at least numfields and one field argument".into()
                    );
                }
                b"fields" => {
                    let error = "ERR Parameter `numFields` should be greater than 0";
                    let count = integer_or(options.value()?, 1..=i32::MAX.into(), error)?;
                    names = Some(options.take(count as usize).map_err(|_| TOO_FEW)?);
                    continue;
                }
                _ => return Err(unknown(&options)),
            };
            if condition.replace(given).is_some_and(|earlier| earlier != given) {
                return Err("ERR Multiple condition flags specified".into());
            }
        }
        Ok(Self { deadline, condition, names: names.ok_or(MISSING)? })
    }
}

/// A request of HGETEX or HSETEX.
pub struct Extended<'a> {
    /// What PERSIST, KEEPTTL or a time asks for.
    pub deadline: Option<Deadline>,
    /// FXX is true, and FNX false.
    pub must_exist: Option<bool>,
    /// Names, or for HSETEX names and values.
    pub fields: Args<'a>,
}

impl<'a> Extended<'a> {
    pub fn parse(
        args: Args<'a>,
        sets_values: bool,
        db: &Keyspace<'_>,
    ) -> Result<Self, CommandError> {
        let (timeless, meaning, width) = if sets_values {
            ("KEEPTTL", Deadline::Keep, 2)
        } else {
            ("PERSIST", Deadline::Clear, 1)
        };
        let (mut options, mut change, mut must_exist, mut fields) =
            (Options::new(args, 2), None, None, None);
        while let Some(word) = options.word() {
            match (&*word, TimeForm::of_option(&word)) {
                (b"fields", _) if fields.is_some() => return Err(REPEATED.into()),
                (b"fields", _) => {
                    let count = options.value().map_err(|_| CommandError::Arity)?;
                    let count =
                        integer_or(count, 1..=i32::MAX.into(), "ERR invalid number of fields")?;
                    fields = Some(options.take(count as usize * width).map_err(|_| TOO_FEW)?);
                }
                (b"fnx" | b"fxx", _) if sets_values => {
                    if must_exist.replace(&*word == b"fxx").is_some() {
                        return Err("ERR Only one of FXX or FNX arguments can be specified".into());
                    }
                }
                (word, None) if !is(word, timeless) => return Err(unknown(&options)),
                _ if change.is_some() => {
                    return Err(error!(
                        "ERR Only one of EX, PX, EXAT, PXAT or {timeless} arguments can be specified"
                    ));
                }
                (_, None) => change = Some(meaning),
                (_, Some(form)) => {
                    let time = options.value().map_err(|_| "ERR missing expire time")?;
                    change = Some(Deadline::At(deadline(db, form, time)?));
                }
            }
        }
        Ok(Self { deadline: change, must_exist, fields: fields.ok_or(MISSING)? })
    }
}
