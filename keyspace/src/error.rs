//! The errors that commands answer with.

use ostraca_storage::{Unreadable, hyperloglog};

/// The start of the error for a value that the disk tier could not give.
pub const UNREADABLE: &str = "IOERR the value cannot be read";

pub type Outcome = Result<(), CommandError>;

/// An error reply. The text of `Fixed` and `Text` starts with its code, such as `ERR`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CommandError {
    Syntax,
    WrongType,
    NotInteger,
    NotFloat,
    NoSuchKey,
    /// Redis's "wrong number of arguments", which quotes the command's name.
    Arity,
    /// Redis's "invalid expire time", which quotes the command's name.
    InvalidExpiry,
    Fixed(&'static str),
    Text(Vec<u8>),
    /// No errors, but requests to the engine. See [`crate::offload`].
    OffloadRead,
    OffloadWrite,
    /// A script's tentative run has been undone, and it must start over with every shard.
    Restart,
}

/// A [`CommandError`] with a formatted text.
#[macro_export]
macro_rules! error {
    ($($format:tt)*) => {
        $crate::CommandError::Text(format!($($format)*).into_bytes())
    };
}

impl From<&'static str> for CommandError {
    fn from(text: &'static str) -> Self {
        Self::Fixed(text)
    }
}

impl CommandError {
    /// An error around a user's bytes. Like Redis, it shows them up to their first NUL.
    pub fn quoting(before: &str, quoted: &[u8], after: &str) -> Self {
        Self::Text([before.as_bytes(), until_nul(quoted), after.as_bytes()].concat())
    }

    /// For a subcommand whose arguments make no sense, although their number passes.
    pub fn subcommand_syntax(args: ostraca_protocol::Args<'_>) -> Self {
        let advice = format!("'. Try {} HELP.", String::from_utf8_lossy(&args[0]).to_uppercase());
        Self::quoting(
            "ERR unknown subcommand or wrong number of arguments for '",
            &args[1],
            &advice,
        )
    }

    /// `name` is that of the command, for the errors that quote it.
    pub fn text(self, name: &str) -> Vec<u8> {
        match self {
            Self::Syntax => "ERR syntax error".into(),
            Self::WrongType => {
                "WRONGTYPE Operation against a key holding the wrong kind of value".into()
            }
            Self::NotInteger => "ERR value is not an integer or out of range".into(),
            Self::NotFloat => "ERR value is not a valid float".into(),
            Self::NoSuchKey => "ERR no such key".into(),
            Self::Arity => format!("ERR wrong number of arguments for '{name}' command").into(),
            Self::InvalidExpiry => format!("ERR invalid expire time in '{name}' command").into(),
            Self::Fixed(text) => text.into(),
            Self::Text(text) => text,
            Self::OffloadRead | Self::OffloadWrite | Self::Restart => {
                "ERR the command could not be run".into()
            }
        }
    }
}

pub fn until_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

impl From<hyperloglog::Corrupt> for CommandError {
    fn from(_: hyperloglog::Corrupt) -> Self {
        "INVALIDOBJ Corrupted HLL object detected".into()
    }
}

impl From<Unreadable> for CommandError {
    fn from(error: Unreadable) -> Self {
        error!("IOERR {error}")
    }
}
