//! `stats`, and the lists of items. All items are shown as one slab class, number 1.

use super::admin::{VERSION, configure, item_count, succeed};
use super::items::Item;
use crate::admin::prelude::*;
use ostraca_config::MaxmemoryPolicy;
use ostraca_keyspace::offload::walk_entries;
use ostraca_keyspace::usage;
use ostraca_protocol::memcached::binary::{Packet, Status};
use ostraca_protocol::memcached::{BAD_FORMAT, number};
use ostraca_runtime::clock;
use ostraca_storage::{Entry, Table, memory};

/// As in memcached, `stats cachedump` stops at about this size.
const MOST_DUMPED_BYTES: usize = 2 << 20;

type Figures = Vec<(&'static str, String)>;

fn figures<const N: usize>(numbers: [(&'static str, u64); N]) -> Figures {
    numbers.into_iter().map(|(name, number)| (name, number.to_string())).collect()
}

pub fn stats(server: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let packet = Packet::of(args);
    let figures = match (args.get(1).unwrap_or_default(), packet) {
        (b"", _) => general(server, db),
        (b"settings", _) => settings(db),
        (b"items", _) => items(db),
        (b"slabs", _) => slabs(db),
        (b"sizes", _) => vec![("sizes_status", "disabled".into())],
        (_, Some(packet)) => {
            packet.answer(Status::NotFound, 0, reply);
            return Ok(());
        }
        (_, None) => {
            reply.raw(super::UNKNOWN.as_bytes());
            return Ok(());
        }
    };
    for (name, value) in figures {
        if let Some(packet) = packet {
            packet.begin_response(Status::Ok, 0, (b"", name.as_bytes(), value.len()), reply);
            reply.raw(value.as_bytes());
        } else {
            reply.raw(format!("STAT {name} {value}\r\n").as_bytes());
        }
    }
    succeed(args, "END\r\n", reply);
    Ok(())
}

/// `stats reset`.
pub fn reset(_: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    configure(db, &["config", "resetstat"])?;
    succeed(args, "RESET\r\n", reply);
    Ok(())
}

fn calls(db: &Context, name: &str) -> u64 {
    let command = db.engine.commands.find(name.as_bytes());
    let workers = db.engine.shared.stats();
    command.map_or(0, |it| workers.map(|stats| stats.commands[it.id].calls.get()).sum())
}

/// The counters that only this port moves, under memcached's names.
fn outcomes(db: &Context) -> Figures {
    let shared = &db.engine.shared;
    let mut sums: Vec<_> = shared.stats[0].counters.iter().map(|(name, _)| (name, 0)).collect();
    for stats in shared.stats() {
        for ((_, sum), (_, counter)) in sums.iter_mut().zip(stats.counters.iter()) {
            *sum += counter.get();
        }
    }
    let own = |(name, sum): (&'static str, u64)| {
        Some((name.strip_prefix("memcached_")?, sum.to_string()))
    };
    sums.into_iter().filter_map(own).collect()
}

fn general(server: &Server, db: &Context) -> Figures {
    let (config, shared) = (db.config(), &db.engine.shared);
    let touches =
        shared.total(|it| &it.memcached_touch_hits) + shared.total(|it| &it.memcached_touch_misses);
    let [user, system] = clock::cpu_time().map(|time| format!("{:.6}", time.as_secs_f64()));
    let mut all = figures([
        ("pid", std::process::id().into()),
        ("uptime", server.process.started.elapsed().as_secs()),
        ("time", clock::since_epoch().as_secs()),
        ("pointer_size", usize::BITS.into()),
        ("max_connections", config.maxclients as u64),
        ("curr_connections", server.acceptor.connection_count() as u64),
        ("total_connections", shared.total(|it| &it.total_connections_received)),
        ("rejected_connections", server.acceptor.rejected_connections.get()),
        // A client past `maxclients` is turned away, and the port goes on listening.
        ("accepting_conns", 1),
        ("listen_disabled_num", 0),
        ("cmd_get", calls(db, "get") + calls(db, "getex")),
        ("cmd_set", calls(db, "set")),
        ("cmd_flush", calls(db, "flushdb")),
        ("cmd_touch", touches),
        ("get_hits", shared.total(|it| &it.keyspace_hits)),
        ("get_misses", shared.total(|it| &it.keyspace_misses)),
        ("bytes_read", shared.total(|it| &it.total_net_input_bytes)),
        ("bytes_written", shared.total(|it| &it.total_net_output_bytes)),
        ("limit_maxbytes", config.maxmemory),
        ("threads", server.engine.mail.workers() as u64),
        ("bytes", memory::used() as u64),
        ("curr_items", item_count(db)),
        ("evictions", shared.total(|it| &it.evicted_keys)),
        ("reclaimed", shared.total(|it| &it.expired_keys)),
    ]);
    all.extend([("version", VERSION.into()), ("rusage_user", user), ("rusage_system", system)]);
    all.extend(outcomes(db));
    all
}

fn settings(db: &Context) -> Figures {
    let config = db.config();
    let mut all = figures([
        ("maxbytes", config.maxmemory),
        ("maxconns", config.maxclients as u64),
        ("tcpport", config.memcached_port.into()),
        ("num_threads", db.engine.mail.workers() as u64),
        ("item_size_max", config.memcached_max_item_size as u64),
    ]);
    let evicts = config.maxmemory_policy != MaxmemoryPolicy::NoEviction;
    all.push(("evictions", if evicts { "on" } else { "off" }.into()));
    all
}

fn items(db: &Context) -> Figures {
    let (count, shared) = (item_count(db), &db.engine.shared);
    let all = figures([
        ("items:1:number", count),
        ("items:1:evicted", shared.total(|it| &it.evicted_keys)),
        ("items:1:reclaimed", shared.total(|it| &it.expired_keys)),
    ]);
    if count > 0 { all } else { Vec::new() }
}

fn slabs(db: &Context) -> Figures {
    let (count, bytes, shared) = (item_count(db), memory::used() as u64, &db.engine.shared);
    let mut all = Vec::new();
    if let Some(mean) = bytes.checked_div(count) {
        all = figures([
            ("1:chunk_size", mean),
            // memcached's pages have a megabyte, and its tools skip a class that has none.
            ("1:total_pages", bytes.div_ceil(1 << 20)),
            ("1:total_chunks", count),
            ("1:used_chunks", count),
            ("1:free_chunks", 0),
            ("1:get_hits", shared.total(|it| &it.keyspace_hits)),
            ("1:cmd_set", calls(db, "set")),
            ("1:delete_hits", shared.total(|it| &it.memcached_delete_hits)),
            ("1:incr_hits", shared.total(|it| &it.memcached_incr_hits)),
            ("1:decr_hits", shared.total(|it| &it.memcached_decr_hits)),
            ("1:cas_hits", shared.total(|it| &it.memcached_cas_hits)),
            ("1:cas_badval", shared.total(|it| &it.memcached_cas_badval)),
            ("1:touch_hits", shared.total(|it| &it.memcached_touch_hits)),
        ]);
    }
    all.extend(figures([("active_slabs", count.min(1)), ("total_malloced", bytes)]));
    all
}

/// `stats cachedump class limit`, where a limit of 0 means none. It leaves out the keys that would
/// break its lines.
pub fn cachedump(_: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let [class, limit] = [2, 3].map(|index| args.get(index).and_then(number::<usize>));
    let Some((class, limit)) = class.zip(limit) else {
        reply.raw(BAD_FORMAT.as_bytes());
        return Ok(());
    };
    let entries = db.tables().filter(|_| class == 1).flat_map(Table::iter);
    let is_listed = |entry: &Entry| {
        db.is_live(*entry) && entry.key().iter().all(|byte| !matches!(byte, 0..=b' ' | 0x7f))
    };
    let items = entries.filter(is_listed).filter_map(|entry| Item::of(Some(entry)));
    let end = reply.size() + MOST_DUMPED_BYTES;
    for Item { entry, value, .. } in items.take(if limit == 0 { usize::MAX } else { limit }) {
        let facts = format!(" [{} b; {} s]\r\n", value.len(), entry.deadline().unwrap_or(0) / 1000);
        reply.raw(&[b"ITEM ", entry.key(), facts.as_bytes()].concat());
        if reply.size() >= end {
            break;
        }
    }
    reply.raw(b"END\r\n");
    Ok(())
}

/// `lru_crawler metadump <all | hash | class,...>`. Like KEYS, it walks large tables in slices.
pub fn metadump(_: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    if args[2].split(|byte| *byte == b',').any(|class| matches!(class, b"all" | b"hash" | b"1")) {
        walk_entries(db, |_| true, describe, reply);
    }
    reply.raw(b"END\r\n");
    Ok(())
}

fn describe(entry: Entry<'_>, now: i64, reply: &mut Reply) {
    let Some(Item { value, marks, is_fetched, .. }) = Item::of(Some(entry)) else { return };
    reply.raw(b"key=");
    for byte in entry.key() {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(byte) {
            reply.raw(&[*byte]);
        } else {
            reply.raw(format!("%{byte:02X}").as_bytes());
        }
    }
    let facts = format!(
        " exp={} la={} cas={} fetch={} cls=1 size={}\n",
        entry.deadline().map_or(-1, |deadline| deadline / 1000),
        now / 1000 - usage::idle_seconds(entry.usage(), now),
        marks.version,
        if is_fetched { "yes" } else { "no" },
        entry.plain_block_size().max(value.len()),
    );
    reply.raw(facts.as_bytes());
}
