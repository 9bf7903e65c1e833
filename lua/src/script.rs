//! A script's text, and what can be known from it without running it.
//!
//! Invariant: a `Script` never changes, and its shebang is valid. Its Lua may not compile.

use std::fmt;
use std::sync::{Arc, Weak};

use crate::declared_keys::{self, CommandKeys, Reach};
use crate::lasting_state;

/// A SHA-1 digest in lower-case hexadecimal.
pub type Sha = [u8; 40];

pub fn sha1_hex(bytes: &[u8]) -> Sha {
    let digest = sha1_smol::Sha1::from(bytes).digest().bytes();
    std::array::from_fn(|at| {
        b"0123456789abcdef"[usize::from(digest[at / 2] >> (4 - at % 2 * 4) & 15)]
    })
}

/// The text of an error reply, on one line, with its code and without the leading `-`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: &str) -> Self {
        Self::quoting(message, b"", "")
    }

    pub(crate) fn quoting(before: &str, text: &[u8], after: &str) -> Self {
        Self(
            format!("ERR {before}{}{after}", String::from_utf8_lossy(text))
                .replace(['\r', '\n'], " "),
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// What a script or function declares about itself. The server enforces it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(u8);

impl Flags {
    pub const NO_WRITES: Self = Self(1);
    pub const ALLOW_OOM: Self = Self(2);
    pub const ALLOW_STALE: Self = Self(4);
    pub const NO_CLUSTER: Self = Self(8);
    pub const ALLOW_CROSS_SLOT_KEYS: Self = Self(16);

    const NAMED: [(&str, Self); 5] = [
        ("no-writes", Self::NO_WRITES),
        ("allow-oom", Self::ALLOW_OOM),
        ("allow-stale", Self::ALLOW_STALE),
        ("no-cluster", Self::NO_CLUSTER),
        ("allow-cross-slot-keys", Self::ALLOW_CROSS_SLOT_KEYS),
    ];

    pub fn contains(self, flag: Self) -> bool {
        self.0 & flag.0 == flag.0
    }

    /// The names of the flags that are set, in the order of FUNCTION LIST.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        Self::NAMED.into_iter().filter(move |(_, flag)| self.contains(*flag)).map(|(name, _)| name)
    }

    /// Adds the flag whose name `matches` accepts, or returns `None` if there is no such flag.
    pub(crate) fn with(self, matches: impl Fn(&[u8]) -> bool) -> Option<Self> {
        Self::NAMED
            .iter()
            .find(|(name, _)| matches(name.as_bytes()))
            .map(|(_, flag)| Self(self.0 | flag.0))
    }
}

/// Splits a shebang into words, and finds the body. The body starts with the shebang's line break, so
/// that errors give the line numbers of the whole source.
pub(crate) fn split_shebang(source: &[u8]) -> Option<(Vec<Vec<u8>>, usize)> {
    let end = memchr::memchr(b'\n', source)?;
    Some((ostraca_text::split_words(&source[..end]).ok()?, end))
}

#[derive(Debug)]
pub struct Script {
    source: Box<[u8]>,
    body_start: usize,
    sha: Sha,
    flags: Option<Flags>,
    reach: Reach,
    /// Dropped with the script, which tells every interpreter that its compiled copy may go.
    liveness: Arc<()>,
}

impl Script {
    /// `command_keys` says where a command, named in lower case, has its keys.
    pub fn new(source: &[u8], command_keys: impl Fn(&[u8]) -> CommandKeys) -> Result<Self, Error> {
        let (mut flags, mut body_start) = (None, 0);
        if source.starts_with(b"#!") {
            if !source.contains(&b'\n') {
                return Err(Error::new("Invalid script shebang"));
            }
            let (words, end) = split_shebang(source)
                .ok_or_else(|| Error::new("Invalid engine in script shebang"))?;
            (flags, body_start) = (Some(shebang_flags(&words)?), end);
        }
        Ok(Self {
            reach: declared_keys::reach(&source[body_start..], false, &command_keys),
            source: source.into(),
            body_start,
            sha: sha1_hex(source),
            flags,
            liveness: Arc::default(),
        })
    }

    pub fn source(&self) -> &[u8] {
        &self.source
    }

    pub fn sha(&self) -> &Sha {
        &self.sha
    }

    /// `None` without a shebang, where Redis applies its older rules: it checks each command, not the script.
    pub fn flags(&self) -> Option<Flags> {
        self.flags
    }

    /// The most that any run can touch.
    pub fn reach(&self) -> Reach {
        self.reach
    }

    /// What a run may be tried on, if [`Self::reach`] is [`Reach::Anything`]. Nothing of a run that
    /// then needs more stays behind in Lua.
    pub fn first_try(&self) -> Reach {
        lasting_state::first_try(self.body())
    }

    pub(crate) fn liveness(&self) -> Weak<()> {
        Arc::downgrade(&self.liveness)
    }

    pub(crate) fn body(&self) -> &[u8] {
        &self.source[self.body_start..]
    }
}

fn shebang_flags(words: &[Vec<u8>]) -> Result<Flags, Error> {
    if words[0] != b"#!lua" {
        return Err(Error::quoting("Unexpected engine in script shebang: ", &words[0], ""));
    }
    let mut flags = Flags::default();
    for word in &words[1..] {
        let list = word
            .strip_prefix(b"flags=")
            .ok_or_else(|| Error::quoting("Unknown lua shebang option: ", word, ""))?;
        for name in list.split(|&byte| byte == b',').filter(|_| !list.is_empty()) {
            flags = flags
                .with(|known| known == name)
                .ok_or_else(|| Error::quoting("Unexpected flag in script shebang: ", name, ""))?;
        }
    }
    Ok(flags)
}
