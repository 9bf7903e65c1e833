//! CLIENT: a connection's own name and labels, and the subcommands that act on other connections.

use super::{client_list, modes, tracking};
use crate::admin::prelude::*;
use ostraca_engine::{Unblock, unblock};

pub(super) const COMMANDS: &[Command] = &[CLIENT];

const CLIENT: Command = Command {
    name: "client",
    summary: "Inspects and controls connections.",
    arity: AtLeast(2),
    subcommands: &[
        CLIENT_ID,
        CLIENT_GETNAME,
        CLIENT_SETNAME,
        CLIENT_SETINFO,
        CLIENT_UNBLOCK,
        client_list::CLIENT_INFO,
        client_list::CLIENT_LIST,
        client_list::CLIENT_KILL,
        modes::CLIENT_REPLY,
        modes::CLIENT_NO_EVICT,
        modes::CLIENT_NO_TOUCH,
        modes::CLIENT_PAUSE,
        modes::CLIENT_UNPAUSE,
        tracking::CLIENT_TRACKING,
        tracking::CLIENT_CACHING,
        tracking::CLIENT_GETREDIR,
        tracking::CLIENT_TRACKINGINFO,
        HELP,
    ],
    ..Command::DEFAULT
};

const CLIENT_ID: Command = Command {
    name: "id",
    summary: "Tells the connection's number.",
    arity: Exactly(2),
    flags: &[NoScript, Loading, Stale],
    run: Run::Connection(client_id),
    ..Command::DEFAULT
};

fn client_id(_: &Server, db: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    reply.integer(db.client().reference.id as i64);
    Ok(())
}

const CLIENT_GETNAME: Command = Command {
    name: "getname",
    summary: "Tells the connection's name.",
    arity: Exactly(2),
    flags: &[NoScript, Loading, Stale, Session],
    run: Run::Connection(client_getname),
    ..Command::DEFAULT
};

fn client_getname(_: &Server, db: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    reply.bulk_or_null(Some(&db.client().session().name).filter(|name| !name.is_empty()));
    Ok(())
}

const CLIENT_SETNAME: Command = Command {
    name: "setname",
    syntax: "connection-name",
    summary: "Names the connection.",
    arity: Exactly(3),
    flags: &[NoScript, Loading, Stale, Session, Identity],
    run: Run::Connection(client_setname),
    ..Command::DEFAULT
};

fn client_setname(_: &Server, db: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
    db.client().session().name = checked_name(&args[2])?.to_vec();
    reply.ok();
    Ok(())
}

/// CLIENT LIST separates its fields with spaces and its clients with newlines.
fn is_plain(label: &[u8]) -> bool {
    label.iter().all(u8::is_ascii_graphic)
}

pub(super) fn checked_name(name: &[u8]) -> Result<&[u8], CommandError> {
    let error = "ERR Client names cannot contain spaces, newlines or special characters.";
    if is_plain(name) { Ok(name) } else { Err(error.into()) }
}

const CLIENT_SETINFO: Command = Command {
    name: "setinfo",
    syntax: "<LIB-NAME libname | LIB-VER libver>",
    summary: "Records the name or version of the client library.",
    arity: Exactly(4),
    flags: &[NoScript, Loading, Stale, Session, Identity],
    run: Run::Connection(client_setinfo),
    ..Command::DEFAULT
};

fn client_setinfo(_: &Server, db: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
    let mut session = db.client().session();
    let label = match &*Word::new(&args[2]) {
        b"lib-name" => &mut session.library_name,
        b"lib-ver" => &mut session.library_version,
        _ => return Err(CommandError::quoting("ERR Unrecognized option '", &args[2], "'")),
    };
    if !is_plain(&args[3]) {
        let rule = " cannot contain spaces, newlines or special characters.";
        return Err(CommandError::quoting("ERR ", &args[2], rule));
    }
    *label = args[3].to_vec();
    reply.ok();
    Ok(())
}

const CLIENT_UNBLOCK: Command = Command {
    name: "unblock",
    syntax: "client-id [TIMEOUT | ERROR]",
    summary: "Ends another connection's blocking command.",
    arity: AtLeast(3),
    flags: &[Admin, NoScript, Loading, Stale],
    run: Run::Shards(client_unblock),
    ..Command::DEFAULT
};

fn client_unblock(_: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let how = match args.get(3).map(Word::new).as_deref() {
        _ if args.len() > 4 => return Err(CommandError::subcommand_syntax(args)),
        None | Some(b"timeout") => Unblock::Timeout,
        Some(b"error") => Unblock::Error("UNBLOCKED client unblocked via CLIENT UNBLOCK"),
        Some(_) => return Err("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR".into()),
    };
    reply.flag(unblock(db, integer(&args[2])? as u64, how));
    Ok(())
}
