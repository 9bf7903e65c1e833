//! Popping from the first of several keys that has something, at once or after a wait.

use super::key_count;
use crate::prelude::*;
use ostraca_keyspace::{Edit, Wait};
use ostraca_storage::Kind;
use ostraca_storage::Object;
use ostraca_storage::collections::End;
use ostraca_text::LongDouble;

/// A collection with two ends.
pub trait Poppable: Object {
    /// The words for the front and the back.
    const ENDS: [&'static str; 2];

    /// The command that pops from this end.
    fn pop_event(end: End) -> Event;

    /// Pops up to `count` items as the array of LMPOP or ZMPOP, or one as the bare elements that
    /// follow the key in the reply of BLPOP or BZPOPMIN. Returns how many.
    fn pop_into(
        edit: &mut Edit<'_, '_, Self>,
        end: End,
        count: Option<usize>,
        reply: &mut Reply,
    ) -> usize;

    /// The elements that one bare item takes.
    const WIDTH: usize;

    fn end(word: &[u8]) -> Result<End, CommandError> {
        let mut ends = Self::ENDS.into_iter().zip([End::Front, End::Back]);
        ends.find(|(name, _)| is(word, name)).map(|(_, end)| end).ok_or(CommandError::Syntax)
    }
}

struct Pop<'a> {
    keys: Args<'a>,
    end: End,
    count: Option<usize>,
}

impl<'a> Pop<'a> {
    /// Reads `numkeys key... END [COUNT count]`.
    fn parse<T: Poppable>(args: Args<'a>) -> Result<Self, CommandError> {
        let mut options = Options::new(args, 1);
        let keys = options.take(key_count(&args[0])?)?;
        let end = T::end(options.value()?)?;
        let mut count = None;
        while let Some(word) = options.word() {
            if &*word != b"count" || count.is_some() {
                return Err(CommandError::Syntax);
            }
            let error = "ERR count should be greater than 0";
            count = Some(integer_or(options.value()?, 1..=i64::MAX, error)? as usize);
        }
        Ok(Self { keys, end, count: count.or(Some(1)) })
    }

    /// Returns whether some key had anything. It is propagated as a plain pop of that key.
    fn run<T: Poppable>(
        &self,
        db: &mut Keyspace<'_>,
        reply: &mut Reply,
    ) -> Result<bool, CommandError> {
        for key in self.keys.iter() {
            let Some(mut edit) = db.edit::<T>(key)? else { continue };
            reply.array(1 + if self.count.is_some() { 1 } else { T::WIDTH });
            reply.bulk(key);
            let popped = T::pop_into(&mut edit, self.end, self.count, reply);
            let event = T::pop_event(self.end);
            edit.changed_by(popped, event);
            let mut digits = itoa::Buffer::new();
            let count = digits.format(popped);
            let words = [event.name.as_bytes(), key, count.as_bytes()];
            edit.propagate(&words[..2 + usize::from(self.count.is_some())]);
            return Ok(true);
        }
        Ok(false)
    }

    fn run_or_wait<T: Poppable>(
        &self,
        db: &mut Keyspace<'_>,
        request: Args<'_>,
        timeout: &[u8],
        reply: &mut Reply,
    ) -> Outcome {
        let deadline = deadline(db, timeout)?;
        if !self.run::<T>(db, reply)? && !wait(db, request, self.keys, T::KIND, deadline) {
            reply.null_array();
        }
        Ok(())
    }
}

/// LMPOP and ZMPOP.
pub fn pop_many<T: Poppable>(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    if !Pop::parse::<T>(args.from(1))?.run::<T>(db, reply)? {
        reply.null_array();
    }
    Ok(())
}

/// BLMPOP and BZMPOP.
pub fn await_many<T: Poppable>(
    db: &mut Keyspace<'_>,
    args: Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    Pop::parse::<T>(args.from(2))?.run_or_wait::<T>(db, args, &args[1], reply)
}

/// BLPOP, BRPOP, BZPOPMIN and BZPOPMAX.
pub fn await_one<T: Poppable>(
    db: &mut Keyspace<'_>,
    args: Args<'_>,
    end: End,
    reply: &mut Reply,
) -> Outcome {
    let last = args.len() - 1;
    Pop { keys: args.slice(1..last), end, count: None }.run_or_wait::<T>(
        db,
        args,
        &args[last],
        reply,
    )
}

/// Blocks the client on `keys`. Returns false where nothing may block, as in a transaction.
#[must_use]
pub fn wait(
    db: &mut Keyspace<'_>,
    request: Args<'_>,
    keys: Args<'_>,
    kind: Kind,
    deadline: Option<i64>,
) -> bool {
    db.block(Wait { request, keys, kind, wakes_on_removal: false, deadline })
}

/// When a timeout in seconds ends. Zero never does.
pub fn deadline(db: &Keyspace<'_>, timeout: &[u8]) -> Result<Option<i64>, CommandError> {
    let seconds = LongDouble::parse(timeout).ok_or("ERR timeout is not a float or out of range")?;
    // The cast saturates, and the sum then overflows.
    match (seconds.to_f64() * 1000.0).ceil() as i64 {
        ..0 => Err("ERR timeout is negative".into()),
        0 => Ok(None),
        wait => Ok(Some(db.now().checked_add(wait).ok_or("ERR timeout is out of range")?)),
    }
}
