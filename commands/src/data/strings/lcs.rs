//! The longest common subsequence of two strings.

use crate::prelude::*;
use ostraca_keyspace::StoredString;

pub(super) const COMMANDS: &[Command] = &[LCS];

/// The length of the longest common subsequence of each two prefixes.
struct Lengths {
    cells: Vec<u32>,
    width: usize,
}

impl Lengths {
    fn new(a: &[u8], b: &[u8]) -> Self {
        let width = b.len() + 1;
        let mut cells = vec![0; (a.len() + 1) * width];
        for (row, x) in a.iter().enumerate() {
            let (above, current) = cells[row * width..][..2 * width].split_at_mut(width);
            let mut left = 0;
            for ((cell, pair), y) in current[1..].iter_mut().zip(above.windows(2)).zip(b) {
                left = left.max(if x == y { pair[0] + 1 } else { pair[1] });
                *cell = left;
            }
        }
        Self { cells, width }
    }

    fn at(&self, i: usize, j: usize) -> u32 {
        self.cells[i * self.width + j]
    }
}

/// A stretch that both strings have: where it starts in each, and its length.
struct Run {
    a: usize,
    b: usize,
    length: usize,
}

/// The subsequence as runs, from the last to the first.
fn runs(a: &[u8], b: &[u8]) -> Vec<Run> {
    let lengths = Lengths::new(a, b);
    let (mut i, mut j, mut runs) = (a.len(), b.len(), Vec::<Run>::new());
    while i > 0 && j > 0 {
        if a[i - 1] == b[j - 1] {
            let continued = runs.pop_if(|run| (run.a, run.b) == (i, j)).map_or(0, |run| run.length);
            i -= 1;
            j -= 1;
            runs.push(Run { a: i, b: j, length: continued + 1 });
        } else if lengths.at(i - 1, j) > lengths.at(i, j - 1) {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    runs
}

const LCS: Command = Command {
    name: "lcs",
    syntax: "key1 key2 [LEN] [IDX] [MINMATCHLEN min-match-len] [WITHMATCHLEN]",
    summary: "Finds the longest subsequence that two strings share.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::range(1, 1, 1, Access::READS)],
    run: lcs,
    ..Command::DEFAULT
};

fn lcs(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let string = |index| {
        db.stored_string(args.at(index))
            .map_err(|_| "ERR The specified keys must contain string values")
    };
    let (a, b) = (string(1), string(2));
    let (a, b) = (a?.unwrap_or(StoredString::Plain(b"")), b?.unwrap_or(StoredString::Plain(b"")));
    let (mut only_length, mut indexes, mut with_lengths, mut shortest) = (false, false, false, 0);
    let mut options = Options::new(args, 3);
    while let Some(word) = options.word() {
        match &*word {
            b"len" => only_length = true,
            b"idx" => indexes = true,
            b"withmatchlen" => with_lengths = true,
            b"minmatchlen" => shortest = integer(options.value()?)?.max(0) as usize,
            _ => return Err(CommandError::Syntax),
        }
    }
    if only_length && indexes {
        return Err("ERR If you want both the length and indexes, please just use IDX.".into());
    }
    if (a.len() + 1).saturating_mul(b.len() + 1).saturating_mul(4) > db.config().proto_max_bulk_len
    {
        return Err(
            "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len".into()
        );
    }

    // Some thirty cells take as long as one element.
    db.offload_read((a.len() * b.len() / 32).max(a.cost()).max(b.cost()), reply)?;
    let (a, b) = (&*db.bytes(a)?, &*db.bytes(b)?);
    let mut runs = runs(a, b);
    let total = runs.iter().map(|run| run.length).sum();
    if only_length {
        reply.count(total);
    } else if indexes {
        runs.retain(|run| run.length >= shortest);
        reply.map(2);
        reply.bulk("matches");
        reply.array(runs.len());
        for run in runs.iter() {
            write_run(run, with_lengths, reply);
        }
        reply.bulk("len");
        reply.count(total);
    } else {
        reply.bulk(
            runs.iter().rev().map(|run| &a[run.a..][..run.length]).collect::<Vec<_>>().concat(),
        );
    }
    Ok(())
}

fn write_run(run: &Run, with_length: bool, reply: &mut Reply) {
    reply.array(2 + usize::from(with_length));
    for start in [run.a, run.b] {
        reply.array(2);
        reply.count(start);
        reply.count(start + run.length - 1);
    }
    if with_length {
        reply.count(run.length);
    }
}
