//! The questions that a t-digest answers.

use super::t_digest::{MISSING, settle, settled, size};
use super::*;
use ostraca_storage::sketch::TDigest;
use ostraca_storage::sketch::t_digest::Digest;
use ostraca_text::{parse_f64, parse_i64};

pub(super) const COMMANDS: &[Command] = &[
    TDIGEST_MIN,
    TDIGEST_MAX,
    TDIGEST_QUANTILE,
    TDIGEST_CDF,
    TDIGEST_RANK,
    TDIGEST_REVRANK,
    TDIGEST_BYRANK,
    TDIGEST_BYREVRANK,
    TDIGEST_TRIMMED_MEAN,
];

/// Reads each argument after the key, once the key is known to hold a digest.
fn questions<'d, T>(
    db: &'d Keyspace,
    args: Args,
    parse: impl Fn(&[u8]) -> Result<T, &'static str>,
) -> Result<(&'d Digest, Vec<T>), CommandError> {
    let digest = db.get::<TDigest>(&args[1])?.ok_or(MISSING)?;
    Ok((digest, args.from(2).iter().map(parse).collect::<Result<_, _>>()?))
}

/// Calls `answer` with the digest, which has nothing pending if the answers `need_centroids`.
fn estimate(
    db: &mut Keyspace,
    args: Args,
    need_centroids: bool,
    reply: &mut Reply,
    answer: impl FnOnce(&Digest, &mut Reply),
) -> Outcome {
    if need_centroids {
        settle(db, &args[1])?;
    }
    let digest = db.peek_as::<TDigest>(&args[1])?.ok_or(MISSING)?;
    if need_centroids {
        let passes = (args.len() - 2) * size(digest) / CELLS_PER_ELEMENT;
        db.offload_read(digest.pending() + passes, reply)?;
        answer(&settled(digest), reply);
    } else {
        answer(digest, reply);
    }
    Ok(())
}

fn reply_doubles(numbers: impl ExactSizeIterator<Item = f64>, reply: &mut Reply) {
    reply.array(numbers.len());
    for number in numbers {
        reply.double(number);
    }
}

const TDIGEST_MIN: Command = Command {
    name: "tdigest.min",
    syntax: "key",
    summary: "Tells the least value that a t-digest was given.",
    arity: Exactly(2),
    flags: READS_FAST,
    keys: FIRST_KEY_READ,
    run: extreme::<false>,
    ..Command::DEFAULT
};

const TDIGEST_MAX: Command = Command {
    name: "tdigest.max",
    syntax: "key",
    summary: "Tells the greatest value that a t-digest was given.",
    arity: Exactly(2),
    flags: READS_FAST,
    keys: FIRST_KEY_READ,
    run: extreme::<true>,
    ..Command::DEFAULT
};

fn extreme<const GREATEST: bool>(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let digest = db.get::<TDigest>(&args[1])?.ok_or(MISSING)?;
    let (min, max) = if digest.weight() > 0 { digest.range() } else { (f64::NAN, f64::NAN) };
    reply.double(if GREATEST { max } else { min });
    Ok(())
}

const TDIGEST_QUANTILE: Command = Command {
    name: "tdigest.quantile",
    syntax: "key quantile [quantile ...]",
    summary: "Estimates the values below which some shares of a t-digest lie.",
    arity: AtLeast(3),
    flags: READS_FAST,
    keys: FIRST_KEY_READ,
    run: tdigest_quantile,
    ..Command::DEFAULT
};

fn tdigest_quantile(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (_, shares) = questions(db, args, |text| match parse_f64(text) {
        Some(share @ 0.0..=1.0) => Ok(share),
        Some(_) => Err("ERR T-Digest: quantile should be in [0,1]"),
        None => Err("ERR T-Digest: error parsing quantile"),
    })?;
    estimate(db, args, true, reply, |digest, reply| {
        reply_doubles(shares.iter().map(|share| digest.quantile(*share)), reply);
    })
}

const TDIGEST_CDF: Command = Command {
    name: "tdigest.cdf",
    syntax: "key value [value ...]",
    summary: "Estimates the shares of a t-digest that lie below some values.",
    arity: AtLeast(3),
    flags: READS_FAST,
    keys: FIRST_KEY_READ,
    run: tdigest_cdf,
    ..Command::DEFAULT
};

fn tdigest_cdf(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let parse = |text: &[u8]| parse_f64(text).ok_or("ERR T-Digest: error parsing cdf");
    let (_, values) = questions(db, args, parse)?;
    estimate(db, args, true, reply, |digest, reply| {
        reply_doubles(values.iter().map(|value| digest.cdf(*value)), reply);
    })
}

const TDIGEST_RANK: Command = Command {
    name: "tdigest.rank",
    syntax: "key value [value ...]",
    summary: "Estimates how many of a t-digest's values are below each of some.",
    arity: AtLeast(3),
    flags: READS_FAST,
    keys: FIRST_KEY_READ,
    run: rank::<false>,
    ..Command::DEFAULT
};

const TDIGEST_REVRANK: Command = Command {
    name: "tdigest.revrank",
    syntax: "key value [value ...]",
    summary: "Estimates how many of a t-digest's values are above each of some.",
    arity: AtLeast(3),
    flags: READS_FAST,
    keys: FIRST_KEY_READ,
    run: rank::<true>,
    ..Command::DEFAULT
};

fn rank<const REVERSED: bool>(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let parse = |text: &[u8]| parse_f64(text).ok_or("ERR T-Digest: error parsing value");
    let (digest, values) = questions(db, args, parse)?;
    let ((min, max), total) = (digest.range(), digest.weight() as f64);
    let is_within = |value: &f64| (min..=max).contains(value);
    estimate(db, args, values.iter().any(is_within), reply, |digest, reply| {
        reply.array(values.len());
        for value in &values {
            let rank = if total == 0.0 {
                -2.0
            } else if !is_within(value) {
                if (*value < min) == REVERSED { total } else { -1.0 }
            } else if REVERSED {
                total - (digest.cdf(*value) * total).round()
            } else {
                // Half a rank is rounded down, as it is from the other end.
                let below = digest.cdf(*value) * total;
                if below.fract() > 0.5 { below.ceil() } else { below.floor() }
            };
            reply.integer(rank as i64);
        }
    })
}

const TDIGEST_BYRANK: Command = Command {
    name: "tdigest.byrank",
    syntax: "key rank [rank ...]",
    summary: "Estimates a t-digest's values at some ranks, counted from the least.",
    arity: AtLeast(3),
    flags: READS_FAST,
    keys: FIRST_KEY_READ,
    run: by_rank::<false>,
    ..Command::DEFAULT
};

const TDIGEST_BYREVRANK: Command = Command {
    name: "tdigest.byrevrank",
    syntax: "key reverse_rank [reverse_rank ...]",
    summary: "Estimates a t-digest's values at some ranks, counted from the greatest.",
    arity: AtLeast(3),
    flags: READS_FAST,
    keys: FIRST_KEY_READ,
    run: by_rank::<true>,
    ..Command::DEFAULT
};

fn by_rank<const REVERSED: bool>(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (digest, ranks) = questions(db, args, |text| match parse_i64(text) {
        Some(rank @ 0..) => Ok(rank as f64),
        Some(_) => Err("ERR T-Digest: rank needs to be non negative"),
        None => Err("ERR T-Digest: error parsing rank"),
    })?;
    let ((min, max), total) = (digest.range(), digest.weight() as f64);
    let (first, beyond) = if REVERSED { (max, f64::NEG_INFINITY) } else { (min, f64::INFINITY) };
    let is_within = |rank: &f64| *rank > 0.0 && *rank < total;
    estimate(db, args, ranks.iter().any(is_within), reply, |digest, reply| {
        let value = |rank: &f64| match *rank {
            _ if total == 0.0 => f64::NAN,
            0.0 => first,
            rank if rank >= total => beyond,
            rank => digest.quantile(if REVERSED { total - rank - 1.0 } else { rank } / total),
        };
        reply_doubles(ranks.iter().map(value), reply);
    })
}

const TDIGEST_TRIMMED_MEAN: Command = Command {
    name: "tdigest.trimmed_mean",
    syntax: "key low_cut_quantile high_cut_quantile",
    summary: "Estimates the mean of a t-digest's values between two quantiles.",
    arity: Exactly(4),
    flags: READS,
    keys: FIRST_KEY_READ,
    run: tdigest_trimmed_mean,
    ..Command::DEFAULT
};

fn tdigest_trimmed_mean(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    db.get::<TDigest>(&args[1])?.ok_or(MISSING)?;
    let low = parse_f64(&args[2]).ok_or("ERR T-Digest: error parsing low_cut_percentile")?;
    let high = parse_f64(&args[3]).ok_or("ERR T-Digest: error parsing high_cut_percentile")?;
    if !(0.0..=1.0).contains(&low) || !(0.0..=1.0).contains(&high) {
        return Err(
            "ERR T-Digest: low_cut_percentile and high_cut_percentile should be in [0,1]".into()
        );
    } else if low >= high {
        return Err(
            "ERR T-Digest: low_cut_percentile should be lower than high_cut_percentile".into()
        );
    }
    estimate(db, args, true, reply, |digest, reply| reply.double(digest.trimmed_mean(low, high)))
}
