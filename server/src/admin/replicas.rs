//! Replication's commands: those of operators, and those that replicas send.

use super::functions_rdb::{RdbFilter, send_filtered};
use crate::admin::prelude::*;
use crate::repl;
use crate::repl::Takeover;
use crate::waits::{Ack, AckWait};
use ostraca_commands::data::sketches::written_needs;
use ostraca_config::Primary as PrimaryAddress;
use ostraca_engine::has_uncommitted_writes;
use ostraca_keyspace::client::CallerFlags;
use ostraca_keyspace::{Effect, Failover};
use ostraca_persistence::rdb::Target;
use ostraca_replication::{Psync, ReplicaConf};
use ostraca_runtime::{Instant, clock};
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
    run: Run::Global(replicaof),
    ..Command::DEFAULT
};

const SLAVEOF: Command =
    Command { name: "slaveof", summary: "The older name of REPLICAOF.", ..REPLICAOF };

fn replicaof(server: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    if db.config().cluster_enabled {
        return Err("ERR REPLICAOF not allowed in cluster mode.".into());
    }
    if db.state().role.failover != Failover::None {
        return Err("ERR REPLICAOF not allowed while failing over.".into());
    }
    if is(&args[1], "no") && is(&args[2], "one") {
        if db.state().is_replica() {
            ensure_promotable(db)?;
            repl::promote(&server.replication, db);
        }
        reply.ok();
        return Ok(());
    }
    if db.caller.flags.contains(CallerFlags::REPLICA) {
        return Err("ERR Command is not valid when client is a replica.".into());
    }
    let port = integer_or(&args[2], 0..=u16::MAX.into(), "ERR Invalid master port")? as u16;
    let host = String::from_utf8_lossy(&args[1]).into_owned();
    let is_same = |old: &PrimaryAddress| old.host.eq_ignore_ascii_case(&host) && old.port == port;
    if db.config().replicaof.as_ref().is_some_and(is_same) {
        reply.status("OK Already connected to specified master");
    } else {
        repl::follow(&server.replication, db, PrimaryAddress { host, port }, Failover::None);
        reply.ok();
    }
    Ok(())
}

/// An emptied replica would, as a primary, empty its own files and every other replica.
pub(super) fn ensure_promotable(db: &Keyspace) -> Outcome {
    if db.state().role.is_emptied {
        return Err("ERR This replica is empty until a full sync succeeds. To promote its older \
            data, restart it without replicaof."
            .into());
    }
    if db.state().role.failover == Failover::Leaving {
        return Err("ERR This replica is shutting down.".into());
    }
    Ok(())
}

const ROLE: Command = Command {
    name: "role",
    summary: "Tells whether this is a primary or a replica, and of what.",
    arity: Exactly(1),
    flags: &[NoScript, Loading, Stale, Fast],
    categories: Categories::ADMIN.union(Categories::DANGEROUS),
    run: Run::Control(role),
    ..Command::DEFAULT
};

fn role(server: &Server, db: &mut ControlContext, _: Args, reply: &mut Reply) -> Outcome {
    repl::role(&server.replication, db, reply);
    Ok(())
}

const FAILOVER: Command = Command {
    name: "failover",
    syntax: "[TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]",
    summary: "Swaps roles with a replica, and loses no write.",
    arity: AtLeast(1),
    flags: &[Admin, NoScript, Stale, EndsBatch],
    run: Run::Global(failover),
    ..Command::DEFAULT
};

fn failover(server: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    if db.config().cluster_enabled {
        return Err(
            "ERR FAILOVER not allowed in cluster mode. Use CLUSTER FAILOVER command instead."
                .into(),
        );
    }
    let is_running = db.state().role.failover != Failover::None;
    if args.len() == 2 && is(&args[1], "abort") {
        if !is_running {
            return Err("ERR No failover in progress.".into());
        }
        Takeover::abort(&server.replication, db, "a client asked for that");
        reply.ok();
        return Ok(());
    }
    let (mut options, mut takeover) = (Options::new(args, 1), Takeover::default());
    while let Some(word) = options.word() {
        match &*word {
            b"timeout" if takeover.deadline.is_none() => match integer(options.value()?)? {
                ..=0 => return Err("ERR FAILOVER timeout must be greater than 0".into()),
                timeout => takeover.deadline = Some(clock::monotonic().saturating_add(timeout)),
            },
            b"to" if takeover.target.is_none() => {
                let host = String::from_utf8_lossy(options.value()?).into_owned();
                let port = u16::try_from(integer(options.value()?)?).unwrap_or(0);
                takeover.target = Some(PrimaryAddress { host, port });
            }
            b"force" if !takeover.is_forced => takeover.is_forced = true,
            _ => return Err(CommandError::Syntax),
        }
    }
    if is_running {
        return Err("ERR FAILOVER already in progress.".into());
    }
    if db.state().is_replica() {
        return Err("ERR FAILOVER is not valid when server is a replica.".into());
    }
    takeover.begin(&server.replication, db)?;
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
    run: Run::Keys(wait),
    ..Command::DEFAULT
};

fn wait(server: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    if db.state().is_replica() {
        return Err("ERR WAIT cannot be used with replica instances. Please also note that since \
            Redis 4.0 if a replica is configured to be writable (which is not the default) writes \
            to replicas are just local and are not propagated."
            .into());
    }
    let (replicas, deadline) = (integer(&args[1])?, deadline_after(db, &args[2])?);
    let needs = written_needs(db.client());
    match db.defer() {
        Some(client) => db.emit(|_| {
            Effect::Control(Box::new(AckWait {
                client,
                needs,
                kind: Ack::Received,
                replicas,
                deadline,
            }))
        }),
        None if has_uncommitted_writes(db) => reply.integer(0),
        None => reply.count(server.replication.primary().replicas_with_every_write(needs)),
    }
    Ok(())
}

/// The monotonic deadline of a timeout in milliseconds. A timeout of 0 has none.
pub(super) fn deadline_after(db: &Keyspace, timeout: &[u8]) -> Result<Option<i64>, CommandError> {
    match integer(timeout).or(Err("ERR timeout is not an integer or out of range"))? {
        ..0 => Err("ERR timeout is negative".into()),
        0 => Ok(None),
        timeout if db.now().checked_add(timeout).is_none() => {
            Err("ERR timeout is out of range".into())
        }
        timeout => Ok(Some(clock::monotonic().saturating_add(timeout))),
    }
}

const PSYNC: Command = Command {
    name: "psync",
    syntax: "replicationid offset",
    summary: "Asks for the stream of writes from an offset, or else after a snapshot.",
    arity: AtLeast(3),
    flags: &[Admin, NoScript, NoAsyncLoading, NoMulti, Session],
    run: Run::Global(psync),
    ..Command::DEFAULT
};

fn psync(server: &Server, db: &mut GlobalContext, args: Args, _: &mut Reply) -> Outcome {
    if args.get(3).is_some_and(|option| is(option, "failover")) {
        if db.config().cluster_enabled {
            return Err("ERR PSYNC FAILOVER not allowed in cluster mode.".into());
        }
        if !db.state().is_replica() {
            return Err("ERR PSYNC FAILOVER can't be sent to a master.".into());
        }
        if !server.replication.primary().backlog().has_replid(&args[1]) {
            return Err("ERR PSYNC FAILOVER replid must match my replid.".into());
        }
        ensure_promotable(db)?;
        repl::promote(&server.replication, db);
    }
    attach(db, Some(Psync { replid: args[1].into(), offset: integer(&args[2])?, filtered: None }))
}

const SYNC: Command = Command {
    name: "sync",
    syntax: "",
    summary: "Asks for a snapshot, and the stream of writes after it.",
    arity: Exactly(1),
    run: Run::Global(
        |_, db, _, reply| if send_filtered(db, reply)? { Ok(()) } else { attach(db, None) },
    ),
    ..PSYNC
};

/// Makes the connection a replica. The reply is sent as its first push, and it gets no ordinary
/// reply from then on.
fn attach(db: &mut Keyspace, psync: Option<Psync>) -> Outcome {
    let role = db.state().role;
    if db.caller.flags.contains(CallerFlags::REPLICA) {
        return Ok(());
    }
    if role.failover != Failover::None {
        return Err("NOMASTERLINK Can't SYNC while failing over".into());
    }
    if db.state().is_replica() && !role.is_linked {
        return Err("NOMASTERLINK Can't SYNC while not connected with my master".into());
    }
    let client = Arc::clone(db.client());
    let conf = {
        let mut session = client.session();
        session.flags |= CallerFlags::REPLICA | CallerFlags::SILENT;
        session.attachments.remove::<ReplicaConf>().unwrap_or_default()
    };
    repl::attach(db, client, conf, psync);
    Ok(())
}

const REPLCONF: Command = Command {
    name: "replconf",
    summary: "Describes a replica to its primary, or acknowledges an offset.",
    arity: AtLeast(1),
    flags: &[Admin, NoScript, Loading, Stale, AllowBusy],
    run: Run::Connection(replconf),
    ..Command::DEFAULT
};

fn replconf(server: &Server, db: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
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
                server.replication.primary().acknowledge(
                    client.reference.id,
                    offset,
                    durable,
                    Instant::now(),
                );
                server.waits.answer_due();
            }
            if db.is_nested() {
                break;
            }
            return Ok(());
        }
        let mut session = client.session();
        let conf = session.attachments.entry::<ReplicaConf>().or_default();
        match &*word {
            b"listening-port" => conf.port = integer(value)? as u16,
            b"ip-address" => conf.host = Some(announced_host(value)?),
            b"rdb-only" => conf.wants_only_snapshot = integer_in(value, 0..=1)? == 1,
            b"rdb-filter-only" => _ = session.attachments.insert(RdbFilter::parse(value)?),
            b"capa" => {
                conf.takes_end_mark |= is(value, "eof");
                conf.takes_new_replid |= is(value, "psync2");
                conf.is_ostraca |= is(value, "ostraca");
                conf.is_redis_8 |= is(value, "rdb-channel-repl");
            }
            b"version" => conf.release = Target::parse(&format!("valkey-{}", value.escape_ascii())),
            // A replica asks this to tell that its primary is not ostraca's first release.
            b"ostraca-stream" => {}
            // These options are only hints, so they are accepted and ignored.
            b"rdb-no-compress" | b"rdb-no-checksum" => {}
            _ => return Err(CommandError::quoting("ERR Unrecognized REPLCONF option: ", name, "")),
        }
    }
    reply.ok();
    Ok(())
}

/// Checks the host that a replica announces, which must not be able to break a line of INFO.
fn announced_host(text: &[u8]) -> Result<String, CommandError> {
    if text.len() > 255 {
        return Err(error!(
            "ERR REPLCONF ip-address provided by replica instance is too long: {} bytes",
            text.len()
        ));
    }
    Ok(String::from_utf8_lossy(text).replace(|it: char| it.is_control() || it == ',', "_"))
}
