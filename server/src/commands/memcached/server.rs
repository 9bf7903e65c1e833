//! memcached's commands about the server and the connection.

use super::items;
use crate::client::CallerFlags;
use crate::clock;
use crate::commands::prelude::*;
use crate::server::Server;
use ostraca_protocol::ArgBuffer;
use ostraca_protocol::memcached::number;
use ostraca_storage::{Kind, Table, memory};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// The memcached whose protocol this is. Clients parse it as three numbers.
const VERSION: &str = "1.6.18";

/// The Unix millisecond of a delayed `flush_all`, or 0.
static FLUSH_AT: AtomicI64 = AtomicI64::new(0);

pub fn version(_: &mut Keyspace, _: Args, reply: &mut Reply) -> Outcome {
    reply.raw(format!("VERSION {VERSION}\r\n").as_bytes());
    Ok(())
}

pub fn quit(db: &mut Keyspace, _: Args, _: &mut Reply) -> Outcome {
    db.client().session().flags |= CallerFlags::CLOSING;
    Ok(())
}

/// The data of the `set` is a user's name and password, with a space between.
pub fn log_in(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let mut parts = args[args.len() - 1].splitn(2, |byte| *byte == b' ');
    reply.raw(match parts.next().zip(parts.next()) {
        None => b"CLIENT_ERROR bad authentication token format\r\n",
        Some((user, password)) if crate::access::log_in(db, user, password).is_ok() => {
            b"STORED\r\n"
        }
        Some(_) => b"CLIENT_ERROR authentication failure\r\n",
    });
    Ok(())
}

/// `flush_all [delay]`. A later one replaces a delayed one.
pub fn flush_all(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let time = args.get(1).and_then(number).and_then(|delay| items::time(db, delay));
    let time = time.filter(|time| *time > db.now());
    FLUSH_AT.store(time.unwrap_or(0), Relaxed);
    if time.is_none() {
        remove_strings(db);
    }
    reply.raw(b"OK\r\n");
    Ok(())
}

/// Starts a delayed `flush_all` whose time has come.
pub fn flush_when_due(server: &Server) {
    let is_due = |time| (time != 0 && time <= clock::now()).then_some(0);
    if FLUSH_AT.fetch_update(Relaxed, Relaxed, is_due).is_ok() {
        server.run(server.sharding.data(), |db| {
            if db.regime().may_remove_keys(db.now()) {
                remove_strings(db);
            }
        });
    }
}

/// Keys of other types are not memcached's, and stay.
fn remove_strings(db: &mut Keyspace) {
    let entries = || db.tables().flat_map(Table::iter);
    if entries().all(|entry| entry.kind() == Kind::String) {
        db.flush(Some(0));
        return db.propagate([b"FLUSHDB"]);
    }
    let strings: Vec<ArgBuffer> = db
        .tables()
        .map(|table| {
            table
                .iter()
                .filter(|entry| entry.kind() == Kind::String)
                .map(|entry| entry.key())
                .collect()
        })
        .collect();
    strings.iter().flat_map(|keys| keys.args().iter()).for_each(|key| items::remove(db, key));
    db.end_all_notes();
}

/// The figures are those of the whole server, both ports together.
pub fn stats(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let (server, config) = (db.server, db.config());
    let calls = |name: &str| {
        let id = server.commands.find(name.as_bytes()).map(|command| command.id);
        id.map_or(0, |id| server.stats().map(|stats| stats.commands[id].calls.get()).sum())
    };
    let figures: Vec<(&str, u64)> = match args.get(1) {
        None => {
            reply.raw(format!("STAT version {VERSION}\r\n").as_bytes());
            vec![
                ("pid", std::process::id().into()),
                ("uptime", server.started.elapsed().as_secs()),
                ("time", clock::since_epoch().as_secs()),
                ("pointer_size", usize::BITS.into()),
                ("max_connections", config.maxclients as u64),
                ("curr_connections", server.connection_count() as u64),
                ("total_connections", server.total(|it| &it.total_connections_received)),
                ("cmd_get", calls("get")),
                ("cmd_set", calls("set")),
                ("cmd_flush", calls("flushdb")),
                ("cmd_touch", calls("expire")),
                ("get_hits", server.total(|it| &it.keyspace_hits)),
                ("get_misses", server.total(|it| &it.keyspace_misses)),
                ("bytes_read", server.total(|it| &it.total_net_input_bytes)),
                ("bytes_written", server.total(|it| &it.total_net_output_bytes)),
                ("limit_maxbytes", config.maxmemory),
                ("threads", server.workers.len() as u64),
                ("bytes", memory::used() as u64),
                ("curr_items", db.tables().map(|table| table.len() as u64).sum()),
                ("evictions", server.total(|it| &it.evicted_keys)),
                ("reclaimed", server.total(|it| &it.expired_keys)),
            ]
        }
        Some(b"settings") => vec![
            ("maxbytes", config.maxmemory),
            ("maxconns", config.maxclients as u64),
            ("tcpport", config.memcached_port.into()),
            ("num_threads", server.workers.len() as u64),
            ("item_size_max", config.memcached_max_item_size as u64),
        ],
        // There are no slab classes to report on.
        Some(b"items" | b"slabs") => Vec::new(),
        Some(_) => {
            reply.raw(super::UNKNOWN.as_bytes());
            return Ok(());
        }
    };
    figures
        .iter()
        .for_each(|(name, value)| reply.raw(format!("STAT {name} {value}\r\n").as_bytes()));
    reply.raw(b"END\r\n");
    Ok(())
}
