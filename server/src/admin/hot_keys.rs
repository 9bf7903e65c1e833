//! HOTKEYS: tracks which keys take the most time and traffic.

use crate::admin::prelude::*;
use indexmap::IndexSet;
use ostraca_keyspace::hot_keys::{HotKeysOptions, HotKeysSession, Metric};
use std::sync::Arc;

pub(super) const COMMANDS: &[Command] = &[HOTKEYS];

const HOTKEYS: Command = Command {
    name: "hotkeys",
    summary: "Finds the busiest keys.",
    arity: AtLeast(2),
    subcommands: &[HOTKEYS_START, HOTKEYS_STOP, HOTKEYS_GET, HOTKEYS_RESET, HELP],
    ..Command::DEFAULT
};

const HOTKEYS_START: Command = Command {
    name: "start",
    syntax: "METRICS count [CPU] [NET] [COUNT k] [DURATION seconds] [SAMPLE ratio] [SLOTS \
        count slot [slot ...]]",
    summary: "Starts tracking the keys that take the most time or traffic.",
    arity: AtLeast(2),
    flags: &[Admin, NoScript, EndsBatch],
    run: Run::Global(hotkeys_start),
    ..Command::DEFAULT
};

fn hotkeys_start(_: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    if db.state().hot_keys.as_ref().is_some_and(|session| session.is_active()) {
        return Err("ERR hotkey tracking session already in progress".into());
    }
    if args.len() < 4 {
        return Err(CommandError::Arity);
    }
    if !is(&args[2], "metrics") {
        return Err("ERR METRICS parameter is required".into());
    }
    let count = integer_or(&args[3], 1..=2, "ERR METRICS count must be > 0 and <= 2")?;
    let mut options = Options::new(args, 4);
    let too_few = "ERR METRICS count does not match number of metric types provided";
    let mut metrics = Vec::new();
    for name in options.take(count as usize).map_err(|_| too_few)?.iter() {
        let (metric, name) = match &*Word::new(name) {
            b"cpu" => (Metric::Nanoseconds, "CPU"),
            b"net" => (Metric::Bytes, "NET"),
            _ => continue,
        };
        if metrics.contains(&metric) {
            return Err(error!("ERR METRICS {name} defined more than once!"));
        }
        metrics.push(metric);
    }
    if metrics.is_empty() {
        return Err("ERR METRICS no valid metrics passed. Supported: CPU|NET".into());
    }
    let mut session = HotKeysOptions { metrics, count: 10, sample: 1, milliseconds: None };
    while let Some(word) = options.word() {
        let value = options.value()?;
        let up_to = |most, error| integer_or(value, 1..=most, error);
        match &*word {
            b"count" => session.count = up_to(64, "ERR COUNT must be between 1 and 64")? as usize,
            b"duration" => {
                let seconds = up_to(1_000_000, "ERR DURATION must be between 1 and 1000000")?;
                session.milliseconds = Some(seconds * 1000);
            }
            b"sample" => {
                session.sample =
                    up_to(i32::MAX.into(), "ERR SAMPLE ratio must be positive")? as u32;
            }
            b"slots" if db.config().cluster_enabled => {
                return Err("ERR ostraca does not support SLOTS. Use CLUSTER SLOT-STATS".into());
            }
            b"slots" => return Err("ERR SLOTS parameter cannot be used in non-cluster mode".into()),
            _ => return Err(CommandError::Syntax),
        }
    }
    let hot_keys = Arc::new(HotKeysSession::start(session, db.now()));
    db.change_state(|state| state.hot_keys = Some(hot_keys));
    reply.ok();
    Ok(())
}

const HOTKEYS_STOP: Command = Command {
    name: "stop",
    summary: "Stops tracking, and keeps the results.",
    arity: Exactly(2),
    flags: &[Admin, NoScript, EndsBatch],
    run: Run::Global(hotkeys_stop),
    ..Command::DEFAULT
};

fn hotkeys_stop(_: &Server, db: &mut GlobalContext, _: Args, reply: &mut Reply) -> Outcome {
    match db.state().hot_keys.clone().filter(|hot_keys| hot_keys.is_active()) {
        Some(hot_keys) => {
            let now = db.now();
            db.change_state(|_| hot_keys.stop(now));
            reply.ok();
        }
        None => reply.null(),
    }
    Ok(())
}

const HOTKEYS_RESET: Command = Command {
    name: "reset",
    summary: "Drops the results, once tracking has stopped.",
    arity: Exactly(2),
    flags: &[Admin, NoScript, EndsBatch],
    run: Run::Global(hotkeys_reset),
    ..Command::DEFAULT
};

fn hotkeys_reset(_: &Server, db: &mut GlobalContext, _: Args, reply: &mut Reply) -> Outcome {
    if db.state().hot_keys.as_ref().is_some_and(|session| session.is_active()) {
        return Err("ERR hotkey tracking session in progress, stop tracking first".into());
    }
    db.change_state(|state| state.hot_keys = None);
    reply.ok();
    Ok(())
}

const HOTKEYS_GET: Command = Command {
    name: "get",
    summary: "Shows the results so far.",
    arity: Exactly(2),
    flags: &[Admin, NoScript],
    run: Run::Shards(hotkeys_get),
    ..Command::DEFAULT
};

fn hotkeys_get(_: &Server, db: &mut Context, _: Args, reply: &mut Reply) -> Outcome {
    let Some(hot_keys) = &db.state().hot_keys else {
        reply.null();
        return Ok(());
    };
    let field = |reply: &mut Reply, name, number: u64| {
        reply.bulk(name);
        reply.integer(number as i64);
    };
    let has = |metric| hot_keys.options.metrics.contains(&metric);
    let (has_time, has_bytes) = (has(Metric::Nanoseconds), has(Metric::Bytes));
    let (milliseconds, [user, system]) = hot_keys.spent(db.now());
    reply.array(1);
    reply.map(8 + 3 * usize::from(has_time) + 2 * usize::from(has_bytes));
    field(reply, "tracking-active", hot_keys.is_active().into());
    field(reply, "sample-ratio", hot_keys.options.sample.into());
    reply.bulk("selected-slots");
    reply.array(1);
    reply.array(2);
    for slot in [0, 16383] {
        reply.integer(slot);
    }
    field(reply, "all-commands-all-slots-us", hot_keys.total(Metric::Nanoseconds) / 1000);
    field(reply, "net-bytes-all-commands-all-slots", hot_keys.total(Metric::Bytes));
    field(reply, "collection-start-time-unix-ms", hot_keys.started as u64);
    field(reply, "collection-duration-ms", milliseconds as u64);
    if has_time {
        field(reply, "total-cpu-time-user-ms", user.as_millis() as u64);
        field(reply, "total-cpu-time-sys-ms", system.as_millis() as u64);
    }
    if has_bytes {
        field(reply, "total-net-bytes", hot_keys.total(Metric::Bytes));
    }
    let rankings =
        [(Metric::Nanoseconds, "by-cpu-time-us", 1000), (Metric::Bytes, "by-net-bytes", 1)];
    let mut listed = IndexSet::new();
    for (metric, name, unit) in rankings.into_iter().filter(|(metric, ..)| has(*metric)) {
        let top = hot_keys.top(metric);
        reply.bulk(name);
        reply.array(2 * top.len());
        for (key, weight) in top {
            reply.bulk(&key);
            reply.integer((weight / unit) as i64);
            listed.insert(key);
        }
    }
    reply.bulk("ostraca-shards");
    reply.array(2 * listed.len());
    for key in listed {
        reply.bulk(&key);
        reply.count(db.engine.sharding().shard_of(&key));
    }
    Ok(())
}
