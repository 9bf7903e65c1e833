//! MEMORY: what a key takes, where the rest is, and whether that is healthy.

mod accounts;
mod folding;
mod prefixes;

pub use accounts::info;

use crate::admin::prelude::*;
use crate::admin::{Figures, sizes};
use accounts::Accounts;
use ostraca_keyspace::{defrag, hit_curve};
use prefixes::MEMORY_PREFIXES;

pub(super) const COMMANDS: &[Command] = &[MEMORY];
const MEMORY: Command = Command {
    name: "memory",
    summary: "Reports on memory, and returns what is free.",
    arity: AtLeast(2),
    subcommands: &[
        MEMORY_DOCTOR,
        MEMORY_HITCURVE,
        MEMORY_MALLOC_STATS,
        MEMORY_PREFIXES,
        MEMORY_PURGE,
        MEMORY_STATS,
        MEMORY_USAGE,
        HELP,
    ],
    ..Command::DEFAULT
};

const MEMORY_USAGE: Command = Command {
    name: "usage",
    syntax: "key [SAMPLES count]",
    summary: "Tells the bytes that a key and its value take.",
    arity: AtLeast(3),
    flags: &[ReadOnly],
    keys: &[Keys::at(2, Access::INSPECTS)],
    run: Run::Keys(memory_usage),
    ..Command::DEFAULT
};

/// Every value keeps count of its bytes, so there is nothing to sample.
fn memory_usage(_: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let mut options = Options::new(args, 3);
    while let Some(word) = options.word() {
        if &*word != b"samples" || integer(options.value()?)? < 0 {
            return Err(CommandError::Syntax);
        }
    }
    match db.peek(&args[2]) {
        Some(entry) => reply.count(sizes::weigher(db, args)(entry)),
        None => reply.null(),
    }
    Ok(())
}

const MEMORY_STATS: Command = Command {
    name: "stats",
    summary: "Breaks the memory in use down by purpose.",
    arity: Exactly(2),
    run: Run::Global(memory_stats),
    ..Command::DEFAULT
};

fn memory_stats(server: &Server, db: &mut GlobalContext, _: Args, reply: &mut Reply) -> Outcome {
    let figures = Figures::read(db);
    let accounts = Accounts::of(server, db, &figures);
    let mut counts = vec![
        ("peak.allocated", accounts.peak),
        ("total.allocated", accounts.used),
        ("startup.allocated", accounts.startup),
        ("clients.normal", accounts.clients),
        ("lua.caches", accounts.script_sources),
        ("functions.caches", accounts.function_sources),
        ("script.VMs", accounts.script_interpreters + accounts.function_interpreter),
        ("overhead.db.hashtable.lut", accounts.index()),
        ("overhead.eviction", accounts.ghosts),
        ("overhead.total", accounts.overhead()),
        ("keys.count", accounts.keys),
        ("keys.bytes-per-key", accounts.since_startup().checked_div(accounts.keys).unwrap_or(0)),
        ("dataset.bytes", accounts.dataset()),
        ("allocator.allocated", accounts.used),
        ("allocator.active", accounts.active()),
        ("allocator.resident", accounts.resident),
    ];
    let packed = figures.packed();
    if db.state().fast.packs || packed.compressed_values > 0 {
        counts.extend([
            ("overhead.dictionaries", accounts.dictionaries),
            ("compressed.count", packed.compressed_values),
            ("compressed.plain-bytes", packed.compressed_length),
            ("tier.count", packed.tiered_values),
            ("tier.plain-bytes", packed.tiered_length),
        ]);
    }
    let shares = [
        ("dataset.percentage", accounts.dataset_percentage()),
        ("peak.percentage", accounts.peak_percentage()),
    ];
    let gaps = [
        ("allocator-fragmentation.ratio", "allocator-fragmentation.bytes"),
        ("allocator-rss.ratio", "allocator-rss.bytes"),
        ("fragmentation", "fragmentation.bytes"),
    ];
    reply.map(counts.len() + accounts.indexes.len() + shares.len() + 2 * gaps.len());
    for (name, count) in counts {
        reply.bulk(name);
        reply.count(count);
    }
    for (number, index) in &accounts.indexes {
        reply.bulk(format!("db.{number}"));
        reply.map(2);
        reply.bulk("overhead.hashtable.main");
        reply.count(*index);
        // There is no table of deadlines: each is stored in its entry.
        reply.bulk("overhead.hashtable.expires");
        reply.count(0);
    }
    for (name, share) in shares {
        reply.bulk(name);
        reply.double(share);
    }
    for ((ratio_name, bytes_name), (ratio, bytes)) in gaps.into_iter().zip(accounts.gaps()) {
        reply.bulk(ratio_name);
        reply.double(ratio);
        reply.bulk(bytes_name);
        reply.integer(bytes);
    }
    Ok(())
}

const MEMORY_DOCTOR: Command = Command {
    name: "doctor",
    summary: "Names what looks wrong with the use of memory, and what to do.",
    arity: Exactly(2),
    run: Run::Global(memory_doctor),
    ..Command::DEFAULT
};

fn memory_doctor(server: &Server, db: &mut GlobalContext, _: Args, reply: &mut Reply) -> Outcome {
    /// MEMORY DOCTOR does not report fewer bytes than this.
    const NOTABLE: usize = 64 << 20;
    let figures = Figures::read(db);
    let Accounts { used, peak, resident, clients, script_sources, .. } =
        Accounts::of(server, db, &figures);
    let (limit, policy) = (db.config().maxmemory as usize, db.config().maxmemory_policy);
    let tier = server.engine.shared.packing.tier.get().map(|tier| tier.figures());
    let tier = tier.as_ref();
    // Memory is meant to be full while strings can still move to disk.
    let can_move = tier.is_some_and(|it| !it.is_failing && it.live < it.capacity / 10 * 9)
        && figures.packed().tiered_values > 0;
    let findings = [
        (
            peak > used + (used / 2).max(NOTABLE),
            "The peak was over 150% of the memory in use now. Size the machine for the peak.",
        ),
        (
            resident > used + (used * 2 / 5).max(NOTABLE),
            "The process holds over 140% of what it uses. Try MEMORY PURGE, then activedefrag.",
        ),
        (
            clients > (used / 4).max(NOTABLE),
            "Connections hold over a quarter of the memory. See CLIENT LIST and maxmemory-clients.",
        ),
        (
            script_sources > NOTABLE,
            "Cached scripts take much memory. Pass values as arguments, not in a script's text.",
        ),
        (
            limit > 0 && used > limit / 10 * 9 && policy.name() == "noeviction" && !can_move,
            "Over 90% of maxmemory is in use, and noeviction refuses writes at the limit.",
        ),
        (
            tier.is_some() && limit == 0,
            "tier-dir is set, but no value moves there until maxmemory is set too.",
        ),
        (
            tier.is_some_and(|it| it.is_failing),
            "The disk tier cannot write, so values stay in memory. The server log has the cause.",
        ),
        (
            tier.is_some_and(|it| it.read_errors > server.packing_baseline.of("tier_read_errors")),
            "Values could not be read from the disk tier. Check its disk.",
        ),
    ];
    let found = findings.into_iter().filter(|(applies, _)| *applies);
    let report: String = found.flat_map(|(_, advice)| ["* ", advice, "\n"]).collect();
    reply.verbatim(if report.is_empty() { "No memory problems found.\n" } else { &report });
    Ok(())
}

const MEMORY_HITCURVE: Command = Command {
    name: "hitcurve",
    summary: "Estimates the hit ratio at a quarter to four times the memory.",
    arity: Exactly(2),
    flags: &[EndsBatch],
    run: Run::EachShard(memory_hitcurve),
    ..Command::DEFAULT
};

fn memory_hitcurve(server: &Server, db: &mut Context, _: Args, reply: &mut Reply) -> Outcome {
    hit_curve::catch_up(db);
    if db.gather(()).is_none() {
        return Ok(());
    }
    if !db.config().hit_curve {
        return Err("ERR the traffic is not sampled, because hit-curve is no".into());
    }
    let points = hit_curve::estimate(&server.engine.shared, db.config());
    reply.array(points.len());
    for (bytes, ratio) in points {
        reply.array(2);
        reply.integer(bytes as i64);
        reply.double((ratio.unwrap_or(0.0) * 1e4).round() / 1e4);
    }
    Ok(())
}

const MEMORY_PURGE: Command = Command {
    name: "purge",
    summary: "Returns free memory to the system.",
    arity: Exactly(2),
    run: Run::Control(memory_purge),
    ..Command::DEFAULT
};

fn memory_purge(server: &Server, _: &mut ControlContext, _: Args, reply: &mut Reply) -> Outcome {
    defrag::purge(&server.engine.shared);
    reply.ok();
    Ok(())
}

const MEMORY_MALLOC_STATS: Command = Command {
    name: "malloc-stats",
    summary: "Shows the allocator's own statistics, as JSON.",
    arity: Exactly(2),
    run: Run::Control(memory_malloc_stats),
    ..Command::DEFAULT
};

fn memory_malloc_stats(_: &Server, _: &mut ControlContext, _: Args, reply: &mut Reply) -> Outcome {
    reply.verbatim(ostraca_storage::memory::allocator_report());
    Ok(())
}
