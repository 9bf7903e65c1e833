//! XTRIM, and the options that XADD shares with it.

use super::delete::{Removals, holders};
use super::{StreamEdit, ids};
use crate::prelude::*;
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
                    self.approximate = value == b"~";
                    value = options.value()?;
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

/// What a trim did. It is propagated without DELREF and ACKED, which few replicas know.
pub struct Trimmed {
    threshold: Threshold,
    pub removed: u64,
    /// Its deleted entries are given only if they are not the oldest, so that no threshold names
    /// them.
    removals: Removals,
}

pub fn apply(stream: &mut StreamEdit, trim: Trim) -> Trimmed {
    let notes_entries = trim.references != References::Keep && stream.db().is_propagating();
    let mut candidates = if notes_entries { candidates(stream, trim) } else { Vec::new() };
    let mut held = Vec::new();
    for &id in &candidates {
        held.extend(holders(stream, id).map(|group| (group.to_vec(), id)));
    }
    let removed = stream.trim(trim);
    if removed > 0 {
        stream.changed(Event::stream("xtrim"));
    }
    candidates.truncate(removed as usize);
    let mut removals = Removals::default();
    if let Some(&last) = candidates.last() {
        for (group, id) in held.iter().filter(|(_, id)| *id <= last) {
            removals.note_acknowledged(group, *id);
        }
        if !stream.is_empty() && stream.first_id() < last {
            removals.deleted = candidates;
        }
    }
    Trimmed { threshold: trim.threshold, removed, removals }
}

/// The entries that a trim may remove, in the order in which it would.
fn candidates(stream: &Stream, trim: Trim) -> Vec<Id> {
    let (most, end) = match trim.threshold {
        Threshold::MaxLength(length) => (stream.len().saturating_sub(length), None),
        Threshold::MinId(id) => (u64::MAX, Some(id)),
    };
    let most = if trim.limit == 0 { most } else { most.min(trim.limit) };
    let old =
        stream.entries().map(|entry| entry.id).take_while(|id| end.is_none_or(|end| *id < end));
    old.filter(|&id| trim.references != References::Respect || !stream.is_needed(id))
        .take(most as usize)
        .collect()
}

impl Trimmed {
    /// Appends the options that leave a replay with the same entries. Returns false if none do.
    pub fn push_exact(&self, words: &mut ArgBuffer, stream: &Stream) -> bool {
        match self.threshold {
            _ if !self.removals.deleted.is_empty() => return false,
            Threshold::MinId(_) if !stream.is_empty() => {
                words.extend([&b"MINID"[..], b"=", &ids::text(stream.first_id())]);
            }
            _ => words.extend(["MAXLEN", "=", itoa::Buffer::new().format(stream.len())]),
        }
        true
    }

    /// Propagates what those options leave undone.
    pub fn propagate_rest(&self, stream: &mut StreamEdit, key: &[u8]) {
        self.removals.propagate(stream, key);
        if !self.removals.deleted.is_empty() {
            // XDEL raises this counter, and a trim does not.
            let counters = stream.counters();
            let [last, deleted] = [counters.last_id, counters.max_deleted_id].map(ids::text);
            stream.propagate([b"XSETID", key, &last, b"MAXDELETEDID", &deleted]);
        }
    }
}

const XTRIM: Command = Command {
    name: "xtrim",
    syntax: "key <MAXLEN | MINID> [= | ~] threshold [LIMIT count] [KEEPREF | DELREF | ACKED]",
    summary: "Removes a stream's oldest entries.",
    arity: AtLeast(4),
    flags: &[Write, Offloads],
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
    stream.db().offload_write(cost(&stream, trim))?;
    let trimmed = apply(&mut stream, trim);
    if trimmed.removed > 0 && stream.db().is_propagating() {
        let mut words = ArgBuffer::from_iter(args.iter().take(2));
        if trimmed.push_exact(&mut words, &stream) {
            stream.propagate(words.args().iter());
        }
        trimmed.propagate_rest(&mut stream, &args[1]);
    }
    reply.integer(trimmed.removed as i64);
    Ok(())
}

fn cost(stream: &StreamEdit, trim: Trim) -> usize {
    let most = if trim.limit == 0 { stream.len() } else { stream.len().min(trim.limit) } as usize;
    // Whole nodes go at once, unless each entry must be looked for in the consumer groups.
    let per_element = if trim.references == References::Keep { 16 } else { 1 };
    match trim.threshold {
        Threshold::MaxLength(length) => {
            most.min(stream.len().saturating_sub(length) as usize) / per_element
        }
        Threshold::MinId(id) => {
            let old = stream.entries().take_while(|entry| entry.id < id).step_by(per_element);
            stream.db().count_cost(most / per_element, old)
        }
    }
}
