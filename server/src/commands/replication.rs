//! Replication's commands: those of operators, and those that replicas send.

use super::prelude::*;
use crate::client::CallerFlags;
use crate::replication::{self, Failover, Resume, Takeover, Waiter};
use ostraca_config::Primary;
use ostraca_persistence::rdb::Target;
use ostraca_text::parse_i64;
use std::sync::Arc;

pub(super) const GROUP: Group = Group {
    name: "server",
    categories: Categories::empty(),
    files: &[&[REPLICAOF, SLAVEOF, ROLE, FAILOVER, WAIT, PSYNC, SYNC, REPLCONF]],
};

const REPLICAOF: Command = Command {
    name: "replicaof",
    syntax: "<host port | NO ONE>",
    summary: "Makes this server a replica of another, or a primary.",
    arity: Exactly(3),
    flags: &[Admin, NoScript, Stale, NoAsyncLoading, EndsBatch],
    reach: Reach::Everything,
    run: replicaof,
    ..Command::DEFAULT
};

const SLAVEOF: Command =
    Command { name: "slaveof", summary: "The older name of REPLICAOF.", ..REPLICAOF };

fn replicaof(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if db.regime().replication.failover != Failover::None {
        return Err("ERR REPLICAOF not allowed while failing over.".into());
    }
    if is(&args[1], "no") && is(&args[2], "one") {
        if db.regime().is_replica() {
            replication::promote(db);
        }
        reply.ok();
        return Ok(());
    }
    if db.caller.flags.contains(CallerFlags::REPLICA) {
        return Err("ERR Command is not valid when client is a replica.".into());
    }
    let port = integer_or(&args[2], 0..=u16::MAX.into(), "ERR Invalid master port")? as u16;
    let host = String::from_utf8_lossy(&args[1]).into_owned();
    let is_same = |old: &Primary| old.host.eq_ignore_ascii_case(&host) && old.port == port;
    if db.config().replicaof.as_ref().is_some_and(is_same) {
        reply.status("OK Already connected to specified master");
    } else {
        replication::follow(db, Primary { host, port }, Failover::None);
        reply.ok();
    }
    Ok(())
}

const ROLE: Command = Command {
    name: "role",
    summary: "Tells whether this is a primary or a replica, and of what.",
    arity: Exactly(1),
    flags: &[NoScript, Loading, Stale, Fast],
    categories: Categories::ADMIN.union(Categories::DANGEROUS),
    reach: Reach::Control,
    run: role,
    ..Command::DEFAULT
};

fn role(db: &mut Keyspace, _: Args, reply: &mut Reply) -> Outcome {
    replication::role(db, reply);
    Ok(())
}

const FAILOVER: Command = Command {
    name: "failover",
    syntax: "[TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]",
    summary: "Changes places with a replica, and loses no write.",
    arity: AtLeast(1),
    flags: &[Admin, NoScript, Stale, EndsBatch],
    reach: Reach::Everything,
    run: failover,
    ..Command::DEFAULT
};

fn failover(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let is_running = db.regime().replication.failover != Failover::None;
    if args.len() == 2 && is(&args[1], "abort") {
        if !is_running {
            return Err("ERR No failover in progress.".into());
        }
        Takeover::abort(db, "a client asked for that");
        reply.ok();
        return Ok(());
    }
    let (mut options, mut takeover) = (Options::new(args, 1), Takeover::default());
    while let Some(word) = options.word() {
        match &*word {
            b"timeout" if takeover.deadline.is_none() => match integer(options.value()?)? {
                ..=0 => return Err("ERR FAILOVER timeout must be greater than 0".into()),
                timeout => takeover.deadline = Some(db.now().saturating_add(timeout)),
            },
            b"to" if takeover.target.is_none() => {
                let host = String::from_utf8_lossy(options.value()?).into_owned();
                let port = u16::try_from(integer(options.value()?)?).unwrap_or(0);
                takeover.target = Some(Primary { host, port });
            }
            b"force" if !takeover.is_forced => takeover.is_forced = true,
            _ => return Err(CommandError::Syntax),
        }
    }
    if is_running {
        return Err("ERR FAILOVER already in progress.".into());
    }
    if db.regime().is_replica() {
        return Err("ERR FAILOVER is not valid when server is a replica.".into());
    }
    takeover.begin(db)?;
    reply.ok();
    Ok(())
}

const WAIT: Command = Command {
    name: "wait",
    syntax: "numreplicas timeout",
    summary: "Waits until replicas have the writes before it.",
    arity: Exactly(3),
    flags: &[Blocking],
    categories: Categories::CONNECTION,
    run: wait,
    ..Command::DEFAULT
};

fn wait(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if db.regime().is_replica() {
        return Err("ERR WAIT cannot be used with replica instances. Please also note that since \
            Redis 4.0 if a replica is configured to be writable (which is not the default) writes \
            to replicas are just local and are not propagated."
            .into());
    }
    let (replicas, deadline) = (integer(&args[1])?, deadline_after(db, &args[2])?);
    match db.defer() {
        Some(client) => {
            db.at_retirement(move |hub, post| hub.wait(Waiter { client, replicas, deadline }, post))
        }
        None if db.has_unretired_writes() => reply.integer(0),
        None => reply.count(db.server.replication.hub().replicas_with_every_write()),
    }
    Ok(())
}

/// The end of a wait for so many milliseconds, of which 0 means for ever.
pub(super) fn deadline_after(db: &Keyspace, timeout: &[u8]) -> Result<Option<i64>, CommandError> {
    match integer(timeout).or(Err("ERR timeout is not an integer or out of range"))? {
        ..0 => Err("ERR timeout is negative".into()),
        0 => Ok(None),
        timeout => Ok(Some(db.now().checked_add(timeout).ok_or("ERR timeout is out of range")?)),
    }
}

const PSYNC: Command = Command {
    name: "psync",
    syntax: "replicationid offset",
    summary: "Asks for the stream of writes from an offset, or else after a snapshot.",
    arity: AtLeast(3),
    flags: &[Admin, NoScript, NoAsyncLoading, NoMulti, Session],
    reach: Reach::Everything,
    run: psync,
    ..Command::DEFAULT
};

fn psync(db: &mut Keyspace, args: Args, _: &mut Reply) -> Outcome {
    if args.get(3).is_some_and(|option| is(option, "failover")) {
        if !db.regime().is_replica() {
            return Err("ERR PSYNC FAILOVER can't be sent to a master.".into());
        }
        if !db.server.replication.hub().has_id(&args[1]) {
            return Err("ERR PSYNC FAILOVER replid must match my replid.".into());
        }
        replication::promote(db);
    }
    attach(db, Some(Resume { id: args[1].into(), next: integer(&args[2])? }))
}

const SYNC: Command = Command {
    name: "sync",
    syntax: "",
    summary: "Asks for a snapshot, and the stream of writes after it.",
    arity: Exactly(1),
    run: |db, _, _| attach(db, None),
    ..PSYNC
};

/// The reply is the first of the connection's pushes, and it gets no other from then on.
fn attach(db: &mut Keyspace, resume: Option<Resume>) -> Outcome {
    let standing = db.regime().replication;
    if db.caller.flags.contains(CallerFlags::REPLICA) {
        return Ok(());
    }
    if standing.failover != Failover::None {
        return Err("NOMASTERLINK Can't SYNC while failing over".into());
    }
    if db.regime().is_replica() && !standing.is_linked {
        return Err("NOMASTERLINK Can't SYNC while not connected with my master".into());
    }
    let client = Arc::clone(db.client());
    let handshake = {
        let mut session = client.session();
        session.flags |= CallerFlags::REPLICA | CallerFlags::SILENT;
        session.handshake.take().map(|handshake| *handshake).unwrap_or_default()
    };
    db.at_retirement(|hub, post| hub.attach(client, handshake, resume, post));
    Ok(())
}

const REPLCONF: Command = Command {
    name: "replconf",
    summary: "Describes a replica to its primary, or acknowledges an offset.",
    arity: AtLeast(1),
    flags: &[Admin, NoScript, Loading, Stale, AllowBusy],
    reach: Reach::Connection,
    run: replconf,
    ..Command::DEFAULT
};

fn replconf(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if args.len().is_multiple_of(2) {
        return Err(CommandError::Syntax);
    }
    let client = db.client();
    for (name, value) in args.from(1).pairs() {
        let word = Word::new(name);
        // Neither is answered, unless a transaction needs an element for it.
        if matches!(&*word, b"ack" | b"getack") {
            let offset = |text: &[u8]| parse_i64(text).and_then(|it| u64::try_from(it).ok());
            let durable = args.get(4).filter(|_| is(&args[3], "fack")).and_then(offset);
            if let (b"ack", Some(offset)) = (&*word, offset(value)) {
                let mut hub = db.server.replication.hub();
                hub.acknowledge(db.server, client.reference.id, offset, durable);
            }
            if db.is_nested() {
                break;
            }
            return Ok(());
        }
        let mut session = client.session();
        let handshake = session.handshake.get_or_insert_default();
        match &*word {
            b"listening-port" => handshake.port = integer(value)? as u16,
            b"ip-address" => handshake.host = Some(announced_host(value)?),
            b"rdb-only" => handshake.wants_only_snapshot = integer_in(value, 0..=1)? == 1,
            b"capa" => {
                handshake.takes_end_mark |= is(value, "eof");
                handshake.takes_new_id |= is(value, "psync2");
                handshake.is_ostraca |= is(value, "ostraca");
                handshake.is_redis_8 |= is(value, "rdb-channel-repl");
            }
            b"version" => {
                handshake.valkey = Target::parse(&format!("valkey-{}", value.escape_ascii()))
            }
            // Wishes that a replica can do without.
            b"rdb-no-compress" | b"rdb-no-checksum" => {}
            _ => return Err(CommandError::quoting("ERR Unrecognized REPLCONF option: ", name, "")),
        }
    }
    reply.ok();
    Ok(())
}

/// It goes into a line of INFO, which it must not be able to break.
fn announced_host(text: &[u8]) -> Result<String, CommandError> {
    if text.len() > 255 {
        return Err(error!(
            "ERR REPLCONF ip-address provided by replica instance is too long: {} bytes",
            text.len()
        ));
    }
    Ok(String::from_utf8_lossy(text).replace(|it: char| it.is_control() || it == ',', "_"))
}
