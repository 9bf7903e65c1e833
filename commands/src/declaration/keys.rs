//! Where a command's keys are among its arguments, and what it does to them.

use ostraca_protocol::Args;

bitflags::bitflags! {
    /// The flags of Redis's key specifications, in its order and, in lower case, with its names.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u16 {
        const RO = 1;
        const RW = 1 << 1;
        const OW = 1 << 2;
        const RM = 1 << 3;
        const ACCESS = 1 << 4;
        const UPDATE = 1 << 5;
        const INSERT = 1 << 6;
        const DELETE = 1 << 7;
        const NOT_KEY = 1 << 8;
        const INCOMPLETE = 1 << 9;
        const VARIABLE_FLAGS = 1 << 10;
    }
}

impl Access {
    pub const READS: Self = Self::RO.union(Self::ACCESS);
    /// The command reveals something about the value, such as its length, but no contents.
    pub const INSPECTS: Self = Self::RO;
    pub const INSERTS: Self = Self::RW.union(Self::INSERT);
    pub const UPDATES: Self = Self::RW.union(Self::UPDATE);
    pub const DELETES: Self = Self::RW.union(Self::DELETE);
    pub const READS_AND_UPDATES: Self = Self::UPDATES.union(Self::ACCESS);
    pub const READS_AND_DELETES: Self = Self::DELETES.union(Self::ACCESS);
    pub const OVERWRITES: Self = Self::OW.union(Self::UPDATE);
    pub const CREATES: Self = Self::OW.union(Self::INSERT);
    pub const REMOVES: Self = Self::RM.union(Self::DELETE);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Begin {
    Index(usize),
    /// After this word, searched for from this index on, or backwards from a negative one.
    Keyword(&'static str, isize),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Find {
    /// `last` counts from the first key, or if negative from the end. With a `limit`, only that
    /// fraction of the remaining arguments are keys.
    Range {
        last: isize,
        step: usize,
        limit: usize,
    },
    /// A count, and then so many keys.
    Counted {
        step: usize,
    },
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keys {
    pub access: Access,
    pub begin: Begin,
    pub find: Find,
}

impl Keys {
    pub const fn at(index: usize, access: Access) -> Self {
        Self::range(index, 0, 1, access)
    }

    /// Every argument from `index` on.
    pub const fn from(index: usize, access: Access) -> Self {
        Self::range(index, -1, 1, access)
    }

    pub const fn range(index: usize, last: isize, step: usize, access: Access) -> Self {
        Self { access, begin: Begin::Index(index), find: Find::Range { last, step, limit: 0 } }
    }

    /// As many as the argument at `index` says.
    pub const fn counted(index: usize, access: Access) -> Self {
        Self { access, begin: Begin::Index(index), find: Find::Counted { step: 1 } }
    }

    /// Whether the request should give a number of keys, and gives none that fits its arguments.
    pub fn is_miscounted(&self, args: Args<'_>) -> bool {
        let (Begin::Index(index), Find::Counted { step }) = (self.begin, self.find) else {
            return false;
        };
        let room = (args.len().saturating_sub(index + 1) / step) as i64;
        let count = args.get(index).and_then(ostraca_text::parse_i64);
        !count.is_some_and(|count| (1..=room).contains(&count))
    }

    /// The indexes of the keys. Those of a malformed request stay within its arguments.
    #[inline]
    pub fn indexes(&self, args: Args<'_>) -> impl Iterator<Item = usize> + use<> {
        let count = args.len();
        let first = match self.begin {
            Begin::Index(index) => index,
            Begin::Keyword(word, start) => {
                let is_word = |index: &usize| args[*index].eq_ignore_ascii_case(word.as_bytes());
                let found = match usize::try_from(start) {
                    Ok(start) => (start..count).find(is_word),
                    Err(_) => (1..=count.saturating_add_signed(start)).rev().find(is_word),
                };
                found.map_or(count, |index| index + 1)
            }
            Begin::Unknown => count,
        };
        let (range, step) = match self.find {
            Find::Range { last: last @ 0.., step, .. } => (first..first + last as usize + 1, step),
            Find::Range { last, step, limit } => {
                let end = first + count.saturating_sub(first) / limit.max(1);
                (first..end.saturating_add_signed(last + 1), step)
            }
            Find::Counted { step } => {
                let keys = args.get(first).and_then(ostraca_text::parse_i64).unwrap_or(0);
                (first + 1..first + 1 + keys.clamp(0, count as i64) as usize * step, step)
            }
            Find::Unknown => (0..0, 1),
        };
        (range.start..range.end.min(count)).step_by(step)
    }
}
