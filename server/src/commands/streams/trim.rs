//! XTRIM, and the options that XADD shares with it.

use super::{StreamEdit, ids};
use crate::commands::prelude::*;
use ostraca_protocol::ArgBuffer;
use ostraca_storage::stream::{Id, References, Stream, Threshold, Trim};

pub(super) const COMMANDS: &[Command] = &[XTRIM];

pub fn references(word: &[u8]) -> Option<References> {
    match word {
        b"keepref" => Some(References::Keep),
        b"delref" => Some(References::Delete),
        b"acked" => Some(References::Respect),
        _ => None,
    }
}

#[derive(Default)]
pub struct TrimOptions {
    threshold: Option<Threshold>,
    approximate: bool,
    limit: Option<u64>,
    references: Option<References>,
}

impl TrimOptions {
    /// Takes the option that `word` starts, and returns false if it is no trimming option.
    pub fn take(&mut self, word: &[u8], options: &mut Options) -> Result<bool, CommandError> {
        match (word, options.rest().len()) {
            (b"maxlen" | b"minid", left @ 1..) => {
                if self.threshold.is_some() {
                    return Err("ERR syntax error, MAXLEN and MINID options at the same time are not compatible".into());
                }
                let mut value = options.value()?;
                if left > 1 && matches!(value, b"~" | b"=") {
                    (self.approximate, value) = (value == b"~", options.value()?);
                }
                self.threshold = Some(match word {
                    b"maxlen" => Threshold::MaxLength(natural(
                        value,
                        "ERR The MAXLEN argument must be >= 0.",
                    )?),
                    _ => Threshold::MinId(ids::exact(value)?),
                });
            }
            (b"limit", 1..) => {
                self.limit =
                    Some(natural(options.value()?, "ERR The LIMIT argument must be >= 0.")?)
            }
            _ if self.references.is_none() && references(word).is_some() => {
                self.references = references(word)
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn finish(self, db: &Keyspace, is_required: bool) -> Result<Option<Trim>, CommandError> {
        if self.threshold.is_none() && self.limit.is_some_and(|limit| limit > 0) {
            return Err(
                "ERR syntax error, LIMIT cannot be used without specifying a trimming strategy"
                    .into(),
            );
        }
        if self.threshold.is_none() && is_required {
            return Err("ERR syntax error, XTRIM must be called with a trimming strategy".into());
        }
        let limit = match (self.limit, self.approximate) {
            _ if db.is_replay() => 0,
            (Some(_), false) => {
                return Err(
                    "ERR syntax error, LIMIT cannot be used without the special ~ option".into()
                );
            }
            (None, false) => 0,
            (Some(limit), true) => limit,
            (None, true) => match db.config().stream_node_max_entries as u64 {
                0 => 10_000,
                entries => 100 * entries.min(10_000),
            },
        };
        let (approximate, references) = (self.approximate, self.references.unwrap_or_default());
        Ok(self.threshold.map(|threshold| Trim { threshold, approximate, limit, references }))
    }
}

/// A number that is not negative, or else `error`.
pub fn natural(text: &[u8], error: &'static str) -> Result<u64, CommandError> {
    integer(text)?.try_into().map_err(|_| error.into())
}

pub fn apply(stream: &mut StreamEdit, trim: Trim) -> u64 {
    let removed = stream.trim(trim);
    if removed > 0 {
        stream.changed(Event::stream("xtrim"));
    }
    removed
}

/// Appends the options that leave a replay with the stream that `trim` left.
pub fn push_exact(words: &mut ArgBuffer, stream: &Stream, trim: Trim) {
    match trim.threshold {
        // Entries that groups still need may precede removed ones, which no identifier can express.
        Threshold::MinId(_) if trim.references != References::Respect => {
            let first = if stream.is_empty() { Id::MAX } else { stream.first_id() };
            words.extend([&b"MINID"[..], b"=", &ids::text(first)]);
        }
        _ => words.extend(["MAXLEN", "=", itoa::Buffer::new().format(stream.len())]),
    }
    match trim.references {
        References::Keep => {}
        References::Delete => words.push(b"DELREF"),
        References::Respect => words.push(b"ACKED"),
    }
}

const XTRIM: Command = Command {
    name: "xtrim",
    syntax: "key <MAXLEN | MINID> [= | ~] threshold [LIMIT count] [KEEPREF | DELREF | ACKED]",
    summary: "Removes a stream's oldest entries.",
    arity: AtLeast(4),
    flags: &[Write],
    keys: &[Keys::at(1, Access::DELETES)],
    run: xtrim,
    ..Command::DEFAULT
};

fn xtrim(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (mut options, mut trimming) = (Options::new(args, 2), TrimOptions::default());
    while let Some(word) = options.word() {
        if !trimming.take(&word, &mut options)? {
            return Err(CommandError::Syntax);
        }
    }
    let trim = trimming.finish(db, true)?.ok_or(CommandError::Syntax)?;
    let mut stream = db.edit_or_create::<Stream>(&args[1])?;
    let removed = apply(&mut stream, trim);
    if removed > 0 && trim.approximate {
        let mut words = ArgBuffer::from_iter(args.iter().take(2));
        push_exact(&mut words, &stream, trim);
        stream.propagate(words.args().iter());
    }
    reply.integer(removed as i64);
    Ok(())
}
