//! The subcommands that change which nodes there are, and their roles.

use super::{CHANGES, INSPECTS, change, has_keys, member, refused};
use crate::admin::prelude::*;
use ostraca_cluster::{FailoverMode, Flags, Kind};
use ostraca_keyspace::databases;
use std::net::IpAddr;

pub const MEET: Command = Command {
    name: "meet",
    syntax: "ip port [cluster-bus-port]",
    summary: "Joins this node's cluster with another node's.",
    arity: AtLeast(4),
    flags: CHANGES,
    run: Run::Global(meet),
    ..Command::DEFAULT
};

fn meet(server: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    member(server, db)?;
    if args.len() > 5 {
        return Err(CommandError::subcommand_syntax(args));
    }
    let number = |text, kind| {
        let complaint = format!("ERR Invalid {kind} port specified: ");
        integer(text).map_err(|_| CommandError::quoting(&complaint, text, ""))
    };
    let port = number(&args[3], "base")?;
    let bus_port =
        args.get(4).map_or(Ok(port.saturating_add(10_000)), |text| number(text, "bus"))?;
    let ip = String::from_utf8_lossy(&args[2]).parse::<IpAddr>();
    let (Ok(ip), Ok(port @ 1..), Ok(bus_port @ 1..)) =
        (ip, u16::try_from(port), u16::try_from(bus_port))
    else {
        let address = [&args[2], b":", &args[3]].concat();
        return Err(CommandError::quoting("ERR Invalid node address specified: ", &address, ""));
    };
    change(server, db, reply, |cluster| {
        cluster.meet(ip.to_string(), port, bus_port);
        Ok(())
    })
}

pub const FORGET: Command = Command {
    name: "forget",
    syntax: "node-id",
    summary: "Has the cluster forget a node.",
    arity: Exactly(3),
    run: Run::Global(|server, db, args, reply| change(server, db, reply, |it| it.forget(&args[2]))),
    ..MEET
};

pub const REPLICATE: Command = Command {
    name: "replicate",
    summary: "Makes this node a replica of a primary.",
    run: Run::Global(|server, db, args, reply| {
        let has_keys = has_keys(db);
        change(server, db, reply, |cluster| cluster.replicate(&args[2], has_keys))
    }),
    ..FORGET
};

pub const FAILOVER: Command = Command {
    name: "failover",
    syntax: "[FORCE | TAKEOVER]",
    summary: "Has this replica replace its primary.",
    arity: AtLeast(2),
    run: Run::Global(failover),
    ..MEET
};

fn failover(server: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    member(server, db)?;
    let mode = match args.get(2).map(Word::new).as_deref() {
        _ if args.len() > 3 => return Err(CommandError::subcommand_syntax(args)),
        None => FailoverMode::Agreed,
        Some(b"force") => FailoverMode::Force,
        Some(b"takeover") => FailoverMode::Takeover,
        Some(_) => return Err(CommandError::Syntax),
    };
    if db.state().is_replica() {
        crate::admin::replicas::ensure_promotable(db)?;
    }
    change(server, db, reply, |cluster| cluster.failover(mode))
}

pub const RESET: Command = Command {
    name: "reset",
    syntax: "[HARD | SOFT]",
    summary: "Takes this node out of its cluster. A replica also drops its keys.",
    arity: AtLeast(2),
    flags: &[Admin, NoScript, Stale, EndsBatch],
    run: Run::Global(reset),
    ..Command::DEFAULT
};

fn reset(server: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    let is_replica = member(server, db)?.lock().topology().myself().is(Flags::REPLICA);
    let is_hard = match args.get(2).map(Word::new).as_deref() {
        _ if args.len() > 3 => return Err(CommandError::subcommand_syntax(args)),
        None | Some(b"soft") => false,
        Some(b"hard") => true,
        Some(_) => return Err(CommandError::Syntax),
    };
    if !is_replica && has_keys(db) {
        return Err("ERR CLUSTER RESET can't be called with master nodes containing keys".into());
    }
    change(server, db, reply, |cluster| {
        cluster.reset(is_hard);
        Ok(())
    })?;
    if is_replica {
        databases::flush(db, None);
        db.propagate([b"FLUSHALL"]);
    }
    Ok(())
}

pub const SAVECONFIG: Command = Command {
    name: "saveconfig",
    syntax: "",
    summary: "Writes nodes.conf.",
    arity: Exactly(2),
    run: Run::Global(|server, db, _, reply| {
        change(server, db, reply, |cluster| {
            cluster.request_save();
            Ok(())
        })
    }),
    ..MEET
};

pub const BUMPEPOCH: Command = Command {
    name: "bumpepoch",
    summary: "Gives this node the highest config epoch, without an election.",
    run: Run::Global(bump_epoch),
    ..SAVECONFIG
};

fn bump_epoch(server: &Server, db: &mut GlobalContext, _: Args, reply: &mut Reply) -> Outcome {
    let member = member(server, db)?;
    let mut cluster = member.lock();
    let outcome = if cluster.bump_epoch() { "BUMPED" } else { "STILL" };
    let status = format!("{outcome} {}", cluster.topology().myself().config_epoch);
    drop(cluster);
    member.answer_once_saved(db, status, reply);
    Ok(())
}

pub const SET_CONFIG_EPOCH: Command = Command {
    name: "set-config-epoch",
    syntax: "config-epoch",
    summary: "Gives a new node its first config epoch.",
    run: Run::Global(set_config_epoch),
    ..FORGET
};

fn set_config_epoch(
    server: &Server,
    db: &mut GlobalContext,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    member(server, db)?;
    let epoch = integer(&args[2])?;
    let epoch =
        u64::try_from(epoch).map_err(|_| error!("ERR Invalid config epoch specified: {epoch}"))?;
    change(server, db, reply, |cluster| cluster.set_config_epoch(epoch))
}

pub const COUNT_FAILURE_REPORTS: Command = Command {
    name: "count-failure-reports",
    summary: "Counts the primaries that cannot reach a node.",
    flags: INSPECTS,
    run: Run::Connection(|server, db, args, reply| {
        let cluster = member(server, db)?.lock();
        reply.count(cluster.topology().find(&args[2]).map_err(refused)?.failure_reports());
        Ok(())
    }),
    ..FORGET
};

/// DEBUG DROP-CLUSTER-PACKET-FILTER. A number that is of no kind of packet drops none.
pub fn debug_drop_packets(
    server: &Server,
    db: &mut GlobalContext,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    let number = usize::try_from(integer(&args[2])?).ok();
    member(server, db)?.lock().drops = number.and_then(|it| Kind::ALL.get(it)).map(|it| it.0);
    reply.ok();
    Ok(())
}

/// DEBUG CLUSTERLINK KILL.
pub fn debug_kill_links(
    server: &Server,
    db: &mut GlobalContext,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    let member = member(server, db)?;
    let (outbound, inbound) = match (is(&args[2], "kill"), &*Word::new(&args[3])) {
        (true, b"to") => (true, false),
        (true, b"from") => (false, true),
        (true, b"all") => (true, true),
        _ => return Err(CommandError::Syntax),
    };
    let mut cluster = member.lock();
    let node = cluster.topology().find(&args[4]).map_err(refused)?.id;
    let own = cluster.links().filter(|(_, link)| link.node == Some(node));
    let wanted = own.filter(|(_, link)| if link.ends.is_some() { inbound } else { outbound });
    for link in wanted.map(|(id, _)| id).collect::<Vec<_>>() {
        cluster.close(link);
    }
    member.wake();
    reply.ok();
    Ok(())
}
