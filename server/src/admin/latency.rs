//! LATENCY: delays past `latency-monitor-threshold`, and each command's histogram.

use crate::admin::prelude::*;
use ostraca_commands::Registered;
use ostraca_engine::observe::Spikes;
use ostraca_keyspace::stats::Histogram;
use ostraca_runtime::lock;
use std::collections::BTreeMap;

pub(super) const COMMANDS: &[Command] = &[LATENCY];

const GRAPH_ROWS: i64 = 4;

const LATENCY: Command = Command {
    name: "latency",
    summary: "Reads the record of delays.",
    arity: AtLeast(2),
    subcommands: &[
        LATENCY_DOCTOR,
        LATENCY_GRAPH,
        LATENCY_HISTOGRAM,
        LATENCY_HISTORY,
        LATENCY_LATEST,
        LATENCY_RESET,
        HELP,
    ],
    ..Command::DEFAULT
};

const LATENCY_LATEST: Command = Command {
    name: "latest",
    summary: "Shows each event's latest and worst delay.",
    arity: Exactly(2),
    flags: &[Admin, NoScript, Loading, Stale, EndsBatch],
    run: Run::AfterShards(latency_latest),
    ..Command::DEFAULT
};

fn latency_latest(server: &Server, _: &mut Context, _: Args, reply: &mut Reply) -> Outcome {
    let events = lock(&server.engine.observations.latency);
    reply.array(events.len());
    for (event, spikes) in &*events {
        let (second, delay) = spikes.samples.back().copied().unwrap_or_default();
        reply.array(4);
        reply.bulk(event);
        for number in [second, delay, spikes.worst] {
            reply.integer(number);
        }
    }
    Ok(())
}

fn with_event<T>(
    server: &Server,
    _: &Keyspace,
    name: &[u8],
    read: impl FnOnce(&Spikes) -> T,
) -> Option<T> {
    lock(&server.engine.observations.latency).get(str::from_utf8(name).ok()?).map(read)
}

const LATENCY_HISTORY: Command = Command {
    name: "history",
    syntax: "event",
    summary: "Shows an event's recent delays.",
    arity: Exactly(3),
    flags: &[Admin, NoScript, Loading, Stale, EndsBatch],
    run: Run::AfterShards(latency_history),
    ..Command::DEFAULT
};

fn latency_history(server: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let samples =
        with_event(server, db, &args[2], |spikes| spikes.samples.clone()).unwrap_or_default();
    reply.array(samples.len());
    for (second, delay) in samples {
        reply.array(2);
        reply.integer(second);
        reply.integer(delay);
    }
    Ok(())
}

const LATENCY_GRAPH: Command = Command {
    name: "graph",
    syntax: "event",
    summary: "Draws an event's recent delays.",
    arity: Exactly(3),
    flags: &[Admin, NoScript, Loading, Stale, EndsBatch],
    run: Run::AfterShards(latency_graph),
    ..Command::DEFAULT
};

fn latency_graph(server: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let draw = |spikes: &Spikes| {
        let (event, worst) = (String::from_utf8_lossy(&args[2]), spikes.worst);
        let (low, high) = (spikes.delays().min().unwrap_or(0), spikes.delays().max().unwrap_or(0));
        let mut text =
            format!("{event} - high {high} ms, low {low} ms (all time high {worst} ms)\n");
        for row in (0..GRAPH_ROWS).rev() {
            let mark = |delay| if delay * GRAPH_ROWS > row * high { '#' } else { ' ' };
            text.extend(spikes.delays().map(mark).chain(['\n']));
        }
        text
    };
    let missing = || CommandError::quoting("ERR No samples available for event '", &args[2], "'");
    reply.verbatim(with_event(server, db, &args[2], draw).ok_or_else(missing)?);
    Ok(())
}

const LATENCY_DOCTOR: Command = Command {
    name: "doctor",
    summary: "Sums up the recorded delays in words.",
    arity: Exactly(2),
    flags: &[Admin, NoScript, Loading, Stale, EndsBatch],
    run: Run::AfterShards(latency_doctor),
    ..Command::DEFAULT
};

fn latency_doctor(server: &Server, db: &mut Context, _: Args, reply: &mut Reply) -> Outcome {
    let events = lock(&server.engine.observations.latency);
    let mut text = String::new();
    for (event, spikes) in &*events {
        let (count, worst) = (spikes.samples.len(), spikes.worst);
        let mean = spikes.delays().sum::<i64>() / count as i64;
        text += &format!("{event}: {count} spikes of {mean} ms on average, {worst} ms at worst. ");
        text += meaning_of(event);
        text.push('\n');
    }
    text += match (events.is_empty(), db.config().latency_monitor_threshold) {
        (true, 0) => {
            "Delays are not recorded. Set latency-monitor-threshold to some milliseconds.\n"
        }
        (true, _) => "No delay has reached latency-monitor-threshold.\n",
        (false, _) => "",
    };
    reply.verbatim(text);
    Ok(())
}

fn meaning_of(event: &str) -> &'static str {
    match event {
        "command" | "fast-command" => "SLOWLOG GET names the commands that took long.",
        "aof-fsync" => "The AOF's disk is behind, so more writes than a second's are at risk.",
        _ if event.starts_with("aof-") => "Replies waited for the AOF's disk.",
        "expire-cycle" => "A shard was removing expired keys.",
        "eviction-cycle" => "The shards were evicting keys, to stay within maxmemory.",
        "active-defrag-cycle" => "A shard was moving values, to give memory back.",
        "keys-walk" => "A shard was listing keys, for KEYS.",
        "purge-cycle" => "A shard was removing keys, for CACHE.PURGE or flush_all.",
        "packing-cycle" => "A shard was compressing strings, or moving them to the disk tier.",
        "cron" => "A shard's periodic work: expiry, eviction, or a wait for a snapshot's disk.",
        "snapshot" => "A shard was encoding keys, for a save, a rewrite or a full sync.",
        "persistence" => "All shards were held to begin or end a save, a rewrite or a load.",
        "replication" => "All shards were held for a full sync or a change of role.",
        "replay" => "Shards were applying writes from the primary or the AOF.",
        _ => "Brief work of the server's own took long, so it may be short of processor time.",
    }
}

const LATENCY_RESET: Command = Command {
    name: "reset",
    syntax: "[event ...]",
    summary: "Forgets these events' delays, or all.",
    arity: AtLeast(2),
    flags: &[Admin, NoScript, Loading, Stale, EndsBatch],
    run: Run::AfterShards(latency_reset),
    ..Command::DEFAULT
};

fn latency_reset(server: &Server, _: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let mut events = lock(&server.engine.observations.latency);
    let before = events.len();
    events.retain(|event, _| args.len() > 2 && !args.from(2).iter().any(|name| is(name, event)));
    reply.count(before - events.len());
    Ok(())
}

const LATENCY_HISTOGRAM: Command = Command {
    name: "histogram",
    syntax: "[command ...]",
    summary: "Counts commands' calls by how long they took, cumulatively.",
    arity: AtLeast(2),
    flags: &[Admin, NoScript, Loading, Stale, EndsBatch],
    run: Run::AfterShards(latency_histogram),
    ..Command::DEFAULT
};

fn latency_histogram(server: &Server, _: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let registry = &server.engine.commands;
    let named = args.from(2).iter().filter_map(|name| registry.find_by_full_name(name));
    let mut commands: BTreeMap<usize, &Registered> = BTreeMap::new();
    for command in named.chain(registry.all().iter().copied().filter(|_| args.len() == 2)) {
        commands.extend(command.subcommands.iter().chain([command]).map(|it| (it.id, it)));
    }
    let histograms: Vec<_> = commands
        .into_values()
        .filter_map(|it| {
            Some((
                it,
                Histogram::sum(server.engine.shared.stats().map(|stats| &stats.commands[it.id]))?,
            ))
        })
        .collect();
    reply.map(histograms.len());
    for (command, histogram) in histograms {
        // The calls so far, by the power of two of nanoseconds, from 1024 on, that they stay below.
        let mut buckets = BTreeMap::new();
        for (limit, calls) in histogram.cumulative() {
            buckets.insert((limit + 1).next_power_of_two().max(1024) / 1000, calls);
        }
        reply.bulk(&command.full_name);
        reply.map(2);
        reply.bulk("calls");
        reply.integer(histogram.calls() as i64);
        reply.bulk("histogram_usec");
        reply.map(buckets.len());
        for (limit, calls) in buckets {
            reply.integer(limit as i64);
            reply.integer(calls as i64);
        }
    }
    Ok(())
}
