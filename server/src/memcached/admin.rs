//! memcached's commands about the server and the connection, in the text and binary protocols.

use super::{binary, items};
use crate::admin::prelude::*;
use crate::purge;
use ostraca_engine::{Engine, access};
use ostraca_keyspace::client::CallerFlags;
use ostraca_keyspace::databases;
use ostraca_keyspace::offload::purge::{Filter, begin as begin_purge};
use ostraca_protocol::ArgBuffer;
use ostraca_protocol::memcached::binary::{Packet, Status, big_endian};
use ostraca_protocol::memcached::{number, recode_error};
use ostraca_runtime::clock;
use ostraca_storage::Table;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

/// The memcached whose protocol this is. Clients parse it as three numbers.
pub const VERSION: &str = "1.6.18";

/// The Unix millisecond of a delayed `flush_all`, or 0.
static FLUSH_AT: AtomicI64 = AtomicI64::new(0);

/// Reports success: with `line`, if the request is in the text protocol.
pub fn succeed(args: Args, line: &str, reply: &mut Reply) {
    match Packet::of(args) {
        Some(packet) => packet.answer(Status::Ok, 0, reply),
        None => reply.raw(line.as_bytes()),
    }
}

pub fn version(_: &Server, _: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
    match Packet::of(args) {
        Some(packet) => packet.respond(Status::Ok, 0, VERSION.as_bytes(), reply),
        None => reply.raw(format!("VERSION {VERSION}\r\n").as_bytes()),
    }
    Ok(())
}

pub fn quit(_: &Server, db: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
    db.client().session().flags |= CallerFlags::CLOSING;
    succeed(args, "", reply);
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

/// SASL PLAIN. The value is an identity to act as, which is ignored, a user's name and a password,
/// with a zero byte between each two.
pub fn authenticate(server: &Server, db: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
    let packet = binary::packet(args);
    let mut parts = packet.value.splitn(3, |byte| *byte == 0).skip(1);
    let credentials = parts.next().zip(parts.next()).filter(|_| packet.key == b"PLAIN");
    match credentials.map(|(user, password)| access::log_in(&server.engine, db, user, password)) {
        Some(Ok(())) => packet.respond(Status::Ok, 0, b"Authenticated", reply),
        _ => packet.answer(Status::Denied, 0, reply),
    }
    Ok(())
}

/// Runs a subcommand of CONFIG, whose permission the request has passed.
pub fn configure(db: &mut Context, words: &[&str]) -> Outcome {
    let name = words[..2].join("|");
    let command = db.engine.commands.find_by_full_name(name.as_bytes());
    let (request, mut reply) = (ArgBuffer::from_iter(words), Reply::default());
    db.call(command.ok_or("ERR CONFIG is disabled")?, request.args(), &mut reply);
    match reply.bytes().strip_prefix(b"-") {
        Some(error) => Err(CommandError::Text(error.trim_ascii_end().into())),
        None => Ok(()),
    }
}

/// `cache_memlimit megabytes` sets `maxmemory`.
pub fn limit_memory(_: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    match number::<u32>(&args[1]) {
        None => reply.raw(super::UNKNOWN.as_bytes()),
        Some(0..8) => reply.raw(b"MEMLIMIT_TOO_SMALL cannot set maxbytes to less than 8m\r\n"),
        Some(megabytes) => {
            configure(db, &["config", "set", "maxmemory", &format!("{megabytes}mb")])?;
            reply.raw(b"OK\r\n");
        }
    }
    Ok(())
}

/// `flush_all [delay]`. A later one replaces a delayed one.
pub fn flush_all(_: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let delay = match Packet::of(args) {
        Some(packet) => Some(big_endian(packet.extras) as i64),
        None => args.get(1).and_then(number),
    };
    let time = delay.and_then(|delay| items::time(db, delay)).filter(|time| *time > db.now());
    FLUSH_AT.store(time.unwrap_or(0), Relaxed);
    if time.is_some() || flush_if_only_strings(db) {
        succeed(args, "OK\r\n", reply);
        return Ok(());
    }
    let request: ArgBuffer = args.iter().collect();
    purge::run(db, Filter::Strings, reply, move |count, reply| {
        if count.is_some() {
            return succeed(request.args(), "OK\r\n", reply);
        }
        let start = reply.mark();
        reply.error(purge::ABANDONED);
        recode_error(request.args(), start, reply);
    })
}

/// Starts a delayed `flush_all` whose time has come. During a pause of writes it stays due.
pub fn flush_when_due(engine: &Engine) {
    let time = FLUSH_AT.load(Relaxed);
    if time == 0 || time > clock::now() || !engine.shared.purges.has_room() {
        return;
    }
    engine.run(engine.sharding().data(), move |db| {
        let is_replica = db.state().is_replica();
        let must_wait = !is_replica && !db.state().may_remove_keys();
        if must_wait || FLUSH_AT.compare_exchange(time, 0, Relaxed, Relaxed).is_err() {
            return;
        }
        db.caller.db = db.config().memcached_database as u32;
        if !is_replica && !flush_if_only_strings(db) {
            begin_purge(db, Filter::Strings, |_| Some(Box::new(|_| {})));
        }
    });
}

/// How many keys of the selected database are strings.
pub fn item_count(db: &Keyspace) -> u64 {
    let histograms = db.tables().flat_map(Table::histograms);
    let of_strings = histograms.filter(|it| it.name == Some("strings_sizes"));
    of_strings.flat_map(|it| &it.counts).sum::<usize>() as u64
}

/// Keys of other types are not memcached's, and must stay. Returns whether it has flushed.
fn flush_if_only_strings(db: &mut Keyspace) -> bool {
    let has_only_strings = item_count(db) == db.tables().map(Table::len).sum::<usize>() as u64;
    if has_only_strings {
        databases::flush(db, Some(db.caller.db));
        db.propagate([b"FLUSHDB"]);
    }
    has_only_strings
}
