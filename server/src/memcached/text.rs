//! The classic commands on items. Their arguments have been checked.

use super::items::{
    self, Counted, Item, Mode, NOT_A_NUMBER, Store, Stored, write_item, write_number,
};
use ostraca_commands::prelude::*;
use ostraca_protocol::memcached::binary::{Packet, Status};
use ostraca_protocol::memcached::{number, replaces_item};

/// `get key` and `gets key`. The last key of a request ends the reply.
#[inline]
pub fn get<const IS_LAST: bool>(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let key = &args[1];
    let version = args[0].ends_with(b"s").then(|| items::version(db, key));
    if let Some(item) = Item::of(db.read(key)) {
        let start = reply.mark();
        reply.raw(b"VALUE ");
        reply.raw(key);
        write_number(reply, " ", item.marks.flags);
        write_number(reply, " ", item.value.len());
        if let Some(version) = version {
            write_number(reply, " ", version);
        }
        // An error among the values would put clients out of step, so a bad read is a miss.
        write_item(db, item, (start, ""), reply);
    }
    if IS_LAST {
        reply.raw(b"END\r\n");
    }
    Ok(())
}

/// `gat key exptime` and `gats key exptime`.
pub fn gat<const IS_LAST: bool>(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    get::<IS_LAST>(db, args, reply)?;
    items::touch(db, &args[1], number(&args[2]).unwrap_or(0));
    Ok(())
}

/// `set key flags exptime length [noreply] data` and its kin. `cas` has a version after the length.
pub fn store(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let store = Store {
        mode: match &args[0] {
            b"add" => Mode::Add,
            b"replace" => Mode::Replace,
            b"append" => Mode::Append,
            b"prepend" => Mode::Prepend,
            _ => Mode::Set,
        },
        value: &args[args.len() - 1],
        flags: number(&args[2]).unwrap_or(0),
        exptime: number(&args[3]).unwrap_or(0),
        if_version: (&args[0] == b"cas").then(|| number(&args[5]).unwrap_or(0)),
        version: 0,
        invalidates: false,
    };
    reply.raw(match items::store(db, &args[1], &store)? {
        Stored::Yes => b"STORED\r\n",
        Stored::No => b"NOT_STORED\r\n",
        Stored::Exists => b"EXISTS\r\n",
        Stored::NotFound => b"NOT_FOUND\r\n",
    });
    Ok(())
}

/// A `set` that fails removes the old item, which the client meant to replace.
pub fn oversized(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if replaces_item(args) && Item::of(db.peek(&args[1])).is_some() {
        items::remove(db, &args[1]);
    }
    match Packet::of(args) {
        Some(packet) => packet.answer(Status::TooLarge, 0, reply),
        None => reply.raw(b"SERVER_ERROR object too large for cache\r\n"),
    }
    Ok(())
}

/// `incr key delta` and `decr key delta`.
pub fn count(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    match items::count(db, &args[1], &args[0] == b"incr", number(&args[2]).unwrap_or(0))? {
        Counted::To(count) => {
            write_number(reply, "", count);
            reply.raw(b"\r\n");
        }
        Counted::NotFound => reply.raw(b"NOT_FOUND\r\n"),
        Counted::NotANumber => reply.raw(NOT_A_NUMBER.as_bytes()),
    }
    Ok(())
}

/// `touch key exptime`.
pub fn touch(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let exists = items::touch(db, &args[1], number(&args[2]).unwrap_or(0));
    reply.raw(if exists { b"TOUCHED\r\n" } else { b"NOT_FOUND\r\n" });
    Ok(())
}

/// `delete key`.
pub fn delete(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let exists = items::delete(db, &args[1]);
    reply.raw(if exists { b"DELETED\r\n" } else { b"NOT_FOUND\r\n" });
    Ok(())
}
