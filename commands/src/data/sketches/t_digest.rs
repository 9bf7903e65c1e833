//! Makes, fills and describes t-digests.

use super::*;
use ostraca_storage::sketch::TDigest;
use ostraca_storage::sketch::t_digest::{Centroid, Digest};
use ostraca_text::{parse_f64, parse_i64};
use std::borrow::Cow;

pub(super) const COMMANDS: &[Command] =
    &[TDIGEST_CREATE, TDIGEST_RESET, TDIGEST_ADD, TDIGEST_MERGE, TDIGEST_INFO];

pub(super) const MISSING: CommandError = CommandError::Fixed("ERR T-Digest: key does not exist");
const OVERFLOW: &str = "ERR T-Digest: overflow detected";
const WRONG_KEYWORD: &str = "ERR T-Digest: wrong keyword";
/// A digest with more centroids is merged in a copy, which the pool can do.
const MOST_MERGED_IN_PLACE: usize = 16 * 1024;

/// Merges what a digest has pending, as any use of its centroids does in Redis. That bears on later
/// estimates, but is no write: it is not propagated, and breaks no WATCH.
pub(super) fn settle(db: &mut Keyspace, key: &[u8]) -> Outcome {
    let is_due = |it: &TDigest| it.pending() > 0 && size(it) <= MOST_MERGED_IN_PLACE;
    if db.peek_as::<TDigest>(key)?.is_some_and(is_due) {
        db.edit::<TDigest>(key)?.ok_or(MISSING)?.merge_pending();
    }
    Ok(())
}

/// The digest with nothing pending.
pub(super) fn settled(digest: &Digest) -> Cow<'_, Digest> {
    let mut digest = Cow::Borrowed(digest);
    if digest.pending() > 0 {
        digest.to_mut().merge_pending();
    }
    digest
}

pub(super) fn size(digest: &Digest) -> usize {
    digest.merged().len() + digest.pending()
}

fn compression(text: &[u8]) -> Result<u64, CommandError> {
    match parse_i64(text).ok_or("ERR T-Digest: error parsing compression parameter")? {
        ..=0 => Err("ERR T-Digest: compression parameter needs to be a positive integer".into()),
        compression => Ok(compression as u64),
    }
}

const TDIGEST_CREATE: Command = Command {
    name: "tdigest.create",
    syntax: "key [COMPRESSION compression]",
    summary: "Creates an empty t-digest.",
    arity: AtLeast(2),
    flags: GROWS_FAST,
    keys: FIRST_KEY_CREATED,
    run: tdigest_create,
    ..Command::DEFAULT
};

fn tdigest_create(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() != 2 && args.len() != 4 {
        return Err(CommandError::Arity);
    } else if db.peek_as::<TDigest>(&args[1])?.is_some() {
        return Err("ERR T-Digest: key already exists".into());
    } else if args.len() == 4 && position(args.from(2), "compression").is_none() {
        return Err(WRONG_KEYWORD.into());
    }
    let digest = Digest::new(args.get(3).map_or(Ok(100), compression)?, room(db));
    let digest = digest.or(Err("ERR T-Digest: allocation failed"))?;
    db.store(&args[1], TDigest::new(digest), Event::module("tdigest.create"));
    note_write(db, Needs::Module);
    reply.ok();
    Ok(())
}

const TDIGEST_RESET: Command = Command {
    name: "tdigest.reset",
    syntax: "key",
    summary: "Empties a t-digest.",
    arity: Exactly(2),
    flags: GROWS_FAST,
    keys: FIRST_KEY_UPDATED,
    run: tdigest_reset,
    ..Command::DEFAULT
};

fn tdigest_reset(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    db.peek_as::<TDigest>(&args[1])?.ok_or(MISSING)?;
    note_write(db, Needs::Module);
    let mut digest = db.edit::<TDigest>(&args[1])?.ok_or(MISSING)?;
    digest.reset();
    digest.changed(Event::module("tdigest.reset"));
    reply.ok();
    Ok(())
}

const TDIGEST_ADD: Command = Command {
    name: "tdigest.add",
    syntax: "key value [value ...]",
    summary: "Adds values to a t-digest.",
    arity: AtLeast(3),
    flags: GROWS_OR_OFFLOADS,
    growth: Growth::Unbounded,
    keys: &[Keys::at(1, Access::INSERTS)],
    run: tdigest_add,
    ..Command::DEFAULT
};

fn tdigest_add(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (digest, values) = (db.peek_as::<TDigest>(&args[1])?.ok_or(MISSING)?, args.from(2));
    let parse = |text| match parse_f64(text) {
        Some(mean) if mean.is_finite() => Ok(Centroid { mean, weight: 1 }),
        Some(_) => Err("ERR T-Digest: val parameter needs to be a finite number"),
        None => Err("ERR T-Digest: error parsing val parameter"),
    };
    let centroids = values.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    let after = size(digest) + centroids.len();
    if after >= digest.capacity() {
        db.offload_write(after)?;
    }
    note_write(db, Needs::Module);
    let mut digest = db.edit::<TDigest>(&args[1])?.ok_or(MISSING)?;
    let added = centroids.iter().take_while(|it| digest.add(**it).is_ok()).count();
    if added > 0 {
        digest.changed(Event::module("tdigest.add"));
    }
    if added < centroids.len() {
        if added > 0 {
            digest.propagate(args.iter().take(2 + added));
        }
        return Err(OVERFLOW.into());
    }
    reply.ok();
    Ok(())
}

const TDIGEST_MERGE: Command = Command {
    name: "tdigest.merge",
    syntax: "destination-key numkeys source-key [source-key ...] [COMPRESSION compression] [OVERRIDE]",
    summary: "Merges t-digests into one, which is created if missing.",
    arity: AtLeast(4),
    flags: GROWS_OR_OFFLOADS,
    growth: Growth::Large,
    keys: &[Keys::at(1, Access::READS_AND_UPDATES), Keys::counted(2, Access::READS)],
    run: tdigest_merge,
    ..Command::DEFAULT
};

fn tdigest_merge(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let target = &args[1];
    let own = db.peek_as::<TDigest>(target)?.map(|digest| digest.compression());
    let count = match parse_i64(&args[2]).ok_or("ERR T-Digest: error parsing numkeys")? {
        ..=0 => return Err("ERR T-Digest: numkeys needs to be a positive integer".into()),
        count if count as usize > args.len() - 3 => return Err(CommandError::Arity),
        count => count as usize,
    };
    let (sources, options) = (args.slice(3..3 + count), args.from(3 + count));
    let given = position(options, "compression")
        .map(|at| compression(options.get(at + 1).ok_or(CommandError::Arity)?))
        .transpose()?;
    let overrides = position(options, "override").is_some();
    if !options.is_empty() && given.is_none() && !overrides {
        return Err(WRONG_KEYWORD.into());
    }
    let own = own.filter(|_| !overrides);
    let keys = own.map(|_| target).into_iter().chain(sources.iter());
    let (mut finest, mut cost) = (0, 0);
    for key in keys.clone() {
        let digest = db.get::<TDigest>(key)?.ok_or(MISSING)?;
        finest = finest.max(digest.compression());
        cost += size(digest);
    }
    db.offload_write(cost)?;
    let merged = Digest::new(given.or(own).unwrap_or(finest), room(db));
    let mut merged = merged.or(Err("ERR T-Digest: allocation of destination digest failed"))?;
    for key in keys {
        settle(db, key)?;
        let digest = db.peek_as::<TDigest>(key)?.ok_or(MISSING)?;
        merged.absorb(&settled(digest)).or(Err(OVERFLOW))?;
    }
    db.store(target, TDigest::new(merged), Event::module("tdigest.merge"));
    note_write(db, Needs::Module);
    reply.ok();
    Ok(())
}

const TDIGEST_INFO: Command = Command {
    name: "tdigest.info",
    syntax: "key",
    summary: "Describes a t-digest.",
    arity: Exactly(2),
    flags: READS_FAST,
    keys: FIRST_KEY_INSPECTED,
    run: tdigest_info,
    ..Command::DEFAULT
};

fn tdigest_info(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let digest = db.get::<TDigest>(&args[1])?.ok_or(MISSING)?;
    let capacity = digest.capacity() as u64;
    let figures = [
        ("Compression", digest.compression()),
        ("Capacity", capacity),
        ("Merged nodes", digest.merged().len() as u64),
        ("Unmerged nodes", digest.pending() as u64),
        ("Merged weight", digest.merged_weight()),
        ("Unmerged weight", digest.weight() - digest.merged_weight()),
        ("Observations", digest.weight()),
        ("Total compressions", digest.merges()),
        // This is the size that it has in Redis.
        ("Memory usage", 80 + 16 * capacity),
    ];
    reply.map(figures.len());
    reply_figures(&figures, reply);
    Ok(())
}
