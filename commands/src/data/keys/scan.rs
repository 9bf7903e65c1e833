//! Finds keys without knowing their names.
//!
//! A SCAN cursor is a shard's number above that shard's table cursor, and the shards are walked
//! one after another. A call goes no further than the shards that it holds.

use crate::ShardScope;
use crate::prelude::*;
use ostraca_keyspace::offload::walk_keys;
use ostraca_storage::{CURSOR_BITS, Entry, Table};

pub(super) const COMMANDS: &[Command] = &[SCAN, KEYS, RANDOMKEY];

/// A table with no more keys than this is small, however sparse.
const FEW_KEYS: usize = 16;

/// Which of the SCAN commands is asking, since each takes its own options.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scanned {
    Keys,
    Hash,
    Other,
}

/// A MATCH pattern. A lone `*` takes the empty name too.
#[derive(Clone, Copy)]
pub struct Pattern<'a>(pub &'a [u8]);

impl Pattern<'_> {
    #[inline]
    pub fn matches(self, name: &[u8]) -> bool {
        self.0 == b"*" || ostraca_text::glob_match(self.0, name)
    }
}

pub struct ScanOptions<'a> {
    pub pattern: Pattern<'a>,
    pub count: usize,
    pub kind: Option<&'a [u8]>,
    pub without_values: bool,
}

impl<'a> ScanOptions<'a> {
    /// Reads the options from argument `start` on.
    pub fn parse(args: Args<'a>, start: usize, scanned: Scanned) -> Result<Self, CommandError> {
        let mut scan =
            Self { pattern: Pattern(b"*"), count: 10, kind: None, without_values: false };
        let mut options = Options::new(args, start);
        while let Some(word) = options.word() {
            match &*word {
                b"match" => scan.pattern = Pattern(options.value()?),
                b"count" => match integer(options.value()?)? {
                    count @ 1.. => scan.count = count as usize,
                    _ => return Err(CommandError::Syntax),
                },
                b"type" if scanned == Scanned::Keys => scan.kind = Some(options.value()?),
                b"novalues" if scanned == Scanned::Hash => scan.without_values = true,
                b"novalues" => return Err("ERR NOVALUES option can only be used in HSCAN".into()),
                _ => return Err(CommandError::Syntax),
            }
        }
        Ok(scan)
    }
}

pub fn cursor(text: &[u8]) -> Result<u64, CommandError> {
    ostraca_text::parse_u64(text).ok_or("ERR invalid cursor".into())
}

const SCAN: Command = Command {
    name: "scan",
    syntax: "cursor [MATCH pattern] [COUNT count] [TYPE type]",
    summary: "Walks the keys a few at a time.",
    arity: AtLeast(2),
    flags: &[ReadOnly],
    routing: DataRouting::Chosen(shard_scope),
    run: scan,
    ..Command::DEFAULT
};

fn shard_scope(args: Args<'_>) -> ShardScope {
    let (Ok(cursor), Ok(options)) = (cursor(&args[1]), ScanOptions::parse(args, 2, Scanned::Keys))
    else {
        return ShardScope::Keys;
    };
    // Nothing says how much is left of a shard that is half walked, so that one is held alone.
    let keys = if cursor.is_multiple_of(1 << CURSOR_BITS) { options.count } else { 0 };
    ShardScope::Cursor { shard: (cursor >> CURSOR_BITS) as usize, keys }
}

fn scan(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let mut cursor = cursor(&args[1])?;
    let ScanOptions { pattern, count, kind, .. } = ScanOptions::parse(args, 2, Scanned::Keys)?;
    let is_wanted = |entry: Entry| {
        db.is_live(entry)
            && kind.is_none_or(|kind| is(kind, entry.kind().name()))
            && pattern.matches(entry.key())
    };
    let shards = db.shard_count() as u64;
    db.note_sizes();
    let (mut keys, mut visited, mut steps) = (Vec::new(), 0, 0);
    for shard in db.shards() {
        if shard.id as u64 != cursor >> CURSOR_BITS {
            continue;
        }
        let table = shard.table(db.caller.db).filter(|table| !table.is_empty());
        let mut position = cursor % (1 << CURSOR_BITS);
        let is_unfinished = table.is_some_and(|table| {
            while visited < count && steps / 10 < count {
                // Steps that find nothing end a call early, but not in a table of a few keys.
                steps += usize::from(table.len() > count.min(FEW_KEYS));
                position = table.scan(position, |entry| {
                    visited += 1;
                    keys.extend(is_wanted(entry).then(|| entry.key()));
                });
                if position == 0 {
                    return false;
                }
            }
            true
        });
        if is_unfinished {
            cursor = (shard.id as u64) << CURSOR_BITS | position;
            break;
        }
        cursor = (shard.id as u64 + 1) << CURSOR_BITS;
    }
    reply.array(2);
    reply.bulk_integer(if cursor >> CURSOR_BITS < shards { cursor } else { 0 });
    reply.bulks(keys.into_iter());
    Ok(())
}

const KEYS: Command = Command {
    name: "keys",
    syntax: "pattern",
    summary: "Lists all the keys that match a pattern.",
    arity: Exactly(2),
    flags: &[ReadOnly],
    categories: Categories::DANGEROUS,
    routing: DataRouting::EachShard(Merge::Concatenate, keys),
    ..Command::DEFAULT
};

fn keys(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Result<usize, CommandError> {
    let pattern = std::sync::Arc::<[u8]>::from(&args[1]);
    Ok(walk_keys(db, move |key| Pattern(&pattern).matches(key), reply))
}

const RANDOMKEY: Command = Command {
    name: "randomkey",
    summary: "Names a key at random.",
    arity: Exactly(1),
    flags: &[ReadOnly],
    routing: DataRouting::Shards,
    run: randomkey,
    ..Command::DEFAULT
};

fn randomkey(db: &mut Keyspace, _: Args, reply: &mut Reply) -> Outcome {
    const TRIES: usize = 100;
    let (mut random, total) = (db.random(), db.tables().map(Table::len).sum::<usize>());
    let mut candidates = Vec::new();
    for _ in (0..TRIES).take_while(|_| total > 0) {
        let mut rank = random.usize(..total);
        let is_chosen =
            |table: &&Table| rank.checked_sub(table.len()).map(|rest| rank = rest).is_none();
        let table = db.tables().find(is_chosen).expect("the rank is below the total");
        table.sample(&mut random, false, |entry| {
            candidates.extend(db.is_live(entry).then_some(entry))
        });
        if !candidates.is_empty() {
            break;
        }
    }
    // Samples find nothing only where nearly every key has expired.
    let any_live = || db.tables().flat_map(Table::iter).find(|entry| db.is_live(*entry));
    reply.bulk_or_null(random.choice(candidates).or_else(any_live).map(Entry::key));
    Ok(())
}
