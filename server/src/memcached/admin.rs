//! memcached's commands about the server and the connection.

use super::items;
use crate::admin::prelude::*;
use ostraca_engine::{Engine, access};
use ostraca_keyspace::client::CallerFlags;
use ostraca_keyspace::{databases, notes};
use ostraca_protocol::Names;
use ostraca_protocol::memcached::number;
use ostraca_runtime::clock;
use ostraca_storage::{Kind, Table, memory};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

/// The memcached whose protocol this is. Clients parse it as three numbers.
const VERSION: &str = "1.6.18";

/// The Unix millisecond of a delayed `flush_all`, or 0.
static FLUSH_AT: AtomicI64 = AtomicI64::new(0);

pub fn version(_: &Server, _: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    reply.raw(format!("VERSION {VERSION}\r\n").as_bytes());
    Ok(())
}

pub fn quit(_: &Server, db: &mut Call, _: Args, _: &mut Reply) -> Outcome {
    db.client().session().flags |= CallerFlags::CLOSING;
    Ok(())
}

/// The data of the `set` is a user's name and password, with a space between.
pub fn log_in(server: &Server, db: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
    let mut parts = args[args.len() - 1].splitn(2, |byte| *byte == b' ');
    reply.raw(match parts.next().zip(parts.next()) {
        None => b"CLIENT_ERROR bad authentication token format\r\n",
        Some((user, password)) if access::log_in(&server.engine, db, user, password).is_ok() => {
            b"STORED\r\n"
        }
        Some(_) => b"CLIENT_ERROR authentication failure\r\n",
    });
    Ok(())
}

/// `flush_all [delay]`. A later one replaces a delayed one.
pub fn flush_all(_: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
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
pub fn flush_when_due(engine: &Engine) {
    let is_due = |time| (time != 0 && time <= clock::now()).then_some(0);
    if FLUSH_AT.fetch_update(Relaxed, Relaxed, is_due).is_ok() {
        engine.run(engine.sharding().data(), |db| {
            if db.state().may_remove_keys() {
                remove_strings(db);
            }
        });
    }
}

/// Keys of other types are not memcached's, and stay.
fn remove_strings(db: &mut Keyspace) {
    let entries = || db.tables().flat_map(Table::iter);
    if entries().all(|entry| entry.kind() == Kind::String) {
        databases::flush(db, Some(0));
        return db.propagate([b"FLUSHDB"]);
    }
    let strings: Vec<Names> = db
        .tables()
        .map(|table| {
            table
                .iter()
                .filter(|entry| entry.kind() == Kind::String)
                .map(|entry| entry.key())
                .collect()
        })
        .collect();
    for key in strings.iter().flat_map(|keys| keys.iter()) {
        items::remove(db, key);
    }
    notes::end_all(db);
}

/// The figures are those of the whole server, both ports together.
pub fn stats(server: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let config = db.config();
    let calls = |name: &str| {
        let id = server.engine.commands.find(name.as_bytes()).map(|command| command.id);
        id.map_or(0, |id| {
            server.engine.shared.stats().map(|stats| stats.commands[id].calls.get()).sum()
        })
    };
    let figures: Vec<(&str, u64)> = match args.get(1) {
        None => {
            reply.raw(format!("STAT version {VERSION}\r\n").as_bytes());
            vec![
                ("pid", std::process::id().into()),
                ("uptime", server.process.started.elapsed().as_secs()),
                ("time", clock::since_epoch().as_secs()),
                ("pointer_size", usize::BITS.into()),
                ("max_connections", config.maxclients as u64),
                ("curr_connections", server.acceptor.connection_count() as u64),
                (
                    "total_connections",
                    server.engine.shared.total(|it| &it.total_connections_received),
                ),
                ("cmd_get", calls("get")),
                ("cmd_set", calls("set")),
                ("cmd_flush", calls("flushdb")),
                ("cmd_touch", calls("expire")),
                ("get_hits", server.engine.shared.total(|it| &it.keyspace_hits)),
                ("get_misses", server.engine.shared.total(|it| &it.keyspace_misses)),
                ("bytes_read", server.engine.shared.total(|it| &it.total_net_input_bytes)),
                ("bytes_written", server.engine.shared.total(|it| &it.total_net_output_bytes)),
                ("limit_maxbytes", config.maxmemory),
                ("threads", server.engine.mail.workers() as u64),
                ("bytes", memory::used() as u64),
                ("curr_items", db.tables().map(|table| table.len() as u64).sum()),
                ("evictions", server.engine.shared.total(|it| &it.evicted_keys)),
                ("reclaimed", server.engine.shared.total(|it| &it.expired_keys)),
            ]
        }
        Some(b"settings") => vec![
            ("maxbytes", config.maxmemory),
            ("maxconns", config.maxclients as u64),
            ("tcpport", config.memcached_port.into()),
            ("num_threads", server.engine.mail.workers() as u64),
            ("item_size_max", config.memcached_max_item_size as u64),
        ],
        // There are no slab classes to report on.
        Some(b"items" | b"slabs") => Vec::new(),
        Some(_) => {
            reply.raw(super::UNKNOWN.as_bytes());
            return Ok(());
        }
    };
    for (name, value) in figures {
        reply.raw(format!("STAT {name} {value}\r\n").as_bytes());
    }
    reply.raw(b"END\r\n");
    Ok(())
}
