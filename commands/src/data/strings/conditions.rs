//! The options that SET shares with GETEX, MSETEX, INCREX and DELEX.

use crate::data::keys::expiry::TimeForm;
use crate::prelude::*;

/// A test of a key's present string.
#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    kind: ComparisonKind,
    operand: &'a [u8],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ComparisonKind {
    by_digest: bool,
    wants_equal: bool,
}

impl ComparisonKind {
    pub fn of_option(word: &[u8]) -> Option<Self> {
        let (by_digest, wants_equal) = match word {
            b"ifeq" => (false, true),
            b"ifne" => (false, false),
            b"ifdeq" => (true, true),
            b"ifdne" => (true, false),
            _ => return None,
        };
        Some(Self { by_digest, wants_equal })
    }

    pub fn with(self, operand: &[u8]) -> Comparison<'_> {
        Comparison { kind: self, operand }
    }
}

impl Comparison<'_> {
    /// A missing key equals nothing.
    pub fn holds(self, string: Option<&[u8]>) -> Result<bool, CommandError> {
        let is_equal = match string {
            None => false,
            Some(string) if !self.kind.by_digest => string == self.operand,
            Some(string) if self.operand.len() == 16 => is(self.operand, &digest_of(string)),
            Some(_) => return Err("ERR must be exactly 16 hexadecimal characters".into()),
        };
        Ok(is_equal == self.kind.wants_equal)
    }
}

pub fn digest_of(string: &[u8]) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(string))
}

/// What the options say of the deadline.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Expiry<'a> {
    #[default]
    Unsaid,
    Keep,
    Persist,
    Given(TimeForm, &'a [u8]),
}

impl Expiry<'_> {
    /// The deadline, if a time was given.
    #[inline]
    pub fn deadline(self, db: &Keyspace, key: &[u8]) -> Result<Option<i64>, CommandError> {
        let Self::Given(form, time) = self else { return Ok(None) };
        Ok(Some(form.jittered(db, key, form.positive_deadline(time, db.deadline_base())?)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Set,
    GetEx,
    MSetEx,
}

#[derive(Clone, Copy, Default)]
pub struct SetOptions<'a> {
    pub if_missing: bool,
    pub if_present: bool,
    pub comparison: Option<Comparison<'a>>,
    pub answers_old: bool,
    pub expiry: Expiry<'a>,
}

impl<'a> SetOptions<'a> {
    /// An option may be repeated, but not joined by one that it excludes.
    pub fn parse(args: Args<'a>, start: usize, dialect: Dialect) -> Result<Self, CommandError> {
        let (mut set, mut options) = (Self::default(), Options::new(args, start));
        let (writes, is_set) = (dialect != Dialect::GetEx, dialect == Dialect::Set);
        while let Some(word) = options.word() {
            match (&*word, set.expiry) {
                (b"nx", _) if writes && !set.if_present => set.if_missing = true,
                (b"xx", _) if writes && !set.if_missing => set.if_present = true,
                (b"get", _) if is_set => set.answers_old = true,
                (b"keepttl", Expiry::Unsaid | Expiry::Keep) if writes => set.expiry = Expiry::Keep,
                (b"persist", Expiry::Unsaid | Expiry::Persist) if !writes => {
                    set.expiry = Expiry::Persist
                }
                (word, expiry) => {
                    match (TimeForm::of_option(word), ComparisonKind::of_option(word)) {
                        (Some(form), _)
                            if expiry == Expiry::Unsaid
                                || matches!(expiry, Expiry::Given(old, _) if old == form) =>
                        {
                            set.expiry = Expiry::Given(form, options.value()?);
                        }
                        (_, Some(kind))
                            if is_set
                                && !set.if_missing
                                && !set.if_present
                                && set.comparison.is_none_or(|old| old.kind == kind) =>
                        {
                            set.comparison = Some(kind.with(options.value()?));
                        }
                        _ => return Err(CommandError::Syntax),
                    }
                }
            }
        }
        Ok(set)
    }

    #[inline]
    pub fn allows(&self, exists: bool) -> bool {
        if exists { !self.if_missing } else { !self.if_present }
    }

    /// What a write with these options does to the key's deadline.
    #[inline]
    pub fn deadline(&self, db: &Keyspace, key: &[u8]) -> Result<Deadline, CommandError> {
        let otherwise = if self.expiry == Expiry::Keep { Deadline::Keep } else { Deadline::Clear };
        // These conditions take and renew locks, which jitter must not cut short.
        let is_lock = self.if_missing || self.comparison.is_some_and(|it| it.kind.wants_equal);
        if is_lock && let Expiry::Given(form, time) = self.expiry {
            let deadline = form.positive_deadline(time, db.deadline_base())?;
            db.note_deadline(deadline, form.is_relative());
            return Ok(Deadline::At(deadline));
        }
        Ok(self.expiry.deadline(db, key)?.map_or(otherwise, Deadline::At))
    }
}
