//! The random picks of SRANDMEMBER, HRANDFIELD and ZRANDMEMBER.
//!
//! Invariant: a count that the data does not bound costs no more than the reply's output budget.

use super::signed_count;
use crate::prelude::*;
use ostraca_storage::Random;

/// The bytes of an empty bulk string.
const SHORTEST_PICK: usize = 6;

#[derive(Clone, Copy)]
pub struct Picks {
    count: usize,
    may_repeat: bool,
    /// Each pick comes with its value or score.
    pub paired: bool,
}

impl Picks {
    /// Reads `key [count [PAIRING]]`, and gives `None` if there is no count.
    pub fn parse(args: Args<'_>, pairing: Option<&str>) -> Result<Option<Self>, CommandError> {
        if pairing.is_none() && args.len() > 3 {
            return Err(CommandError::Syntax);
        }
        let Some(count) = args.get(2).map(signed_count).transpose()? else { return Ok(None) };
        let paired = args.len() > 3;
        if paired && (args.len() > 4 || !pairing.is_some_and(|word| is(&args[3], word))) {
            return Err(CommandError::Syntax);
        }
        if paired && count.abs() > i64::MAX / 2 {
            return Err("ERR value is out of range".into());
        }
        Ok(Some(Self { count: count.unsigned_abs() as usize, may_repeat: count < 0, paired }))
    }

    /// The work of picking from so many items.
    pub fn cost(&self, length: usize) -> usize {
        if self.may_repeat { self.count } else { self.count.min(length) }
    }

    /// See [`Keyspace::offload_read`].
    pub fn offloaded(
        self,
        db: &Keyspace<'_>,
        length: usize,
        reply: &Reply,
    ) -> Result<Self, CommandError> {
        db.offload_read(self.cost(length), reply).map(|()| self)
    }

    /// Answers with a `sample` of distinct items, or with some of the `endless` independent ones.
    pub fn answer<'r, T, Endless: Iterator<Item = T>>(
        self,
        reply: &mut Reply,
        random: &'r mut Random,
        sample: impl FnOnce(usize, &mut Random) -> Vec<T>,
        endless: impl FnOnce(&'r mut Random) -> Endless,
        write: impl Fn(&mut Reply, T),
    ) -> Outcome {
        if !self.may_repeat {
            let items = sample(self.count, random);
            reply_with(reply, items.len(), self.paired, items.into_iter(), write);
        } else if self.count > reply.output_budget() / SHORTEST_PICK {
            return Err("ERR value is out of range, the reply would be too large".into());
        } else {
            reply_with(reply, self.count, self.paired, endless(random).take(self.count), write);
        }
        Ok(())
    }
}

/// Writes `count` items. RESP2 runs paired ones together, and RESP3 gives each an array.
pub fn reply_with<T>(
    reply: &mut Reply,
    count: usize,
    paired: bool,
    items: impl Iterator<Item = T>,
    write: impl Fn(&mut Reply, T),
) {
    let nested = paired && reply.is_resp3();
    reply.array(if paired && !nested { count * 2 } else { count });
    reply.stream();
    for item in items {
        if reply.is_full() {
            break;
        }
        if nested {
            reply.array(2);
        }
        write(reply, item);
    }
}
