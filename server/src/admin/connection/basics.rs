//! Greeting, logging in, choosing a database, and leaving.

use super::client::checked_name;
use crate::admin::prelude::*;
use crate::pubsub::tell_protocol;
use crate::version::REDIS_VERSION;
use ostraca_acl::DEFAULT_USER;
use ostraca_engine::access;
use ostraca_keyspace::client;
use ostraca_keyspace::client::CallerFlags;
use ostraca_protocol::Protocol;

pub(super) const COMMANDS: &[Command] = &[PING, ECHO, SELECT, AUTH, HELLO, RESET, QUIT];

const PING: Command = Command {
    name: "ping",
    syntax: "[message]",
    summary: "Answers PONG, or the message.",
    arity: AtLeast(1),
    flags: &[Fast, WhileSubscribed],
    run: Run::Connection(ping),
    ..Command::DEFAULT
};

fn ping(_: &Server, db: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() > 2 {
        return Err(CommandError::Arity);
    }
    match args.get(1) {
        message if db.caller.flags.contains(CallerFlags::SUBSCRIBED) && !reply.is_resp3() => {
            reply.bulks([b"pong", message.unwrap_or_default()].into_iter());
        }
        Some(message) => reply.bulk(message),
        None => reply.status("PONG"),
    }
    Ok(())
}

const ECHO: Command = Command {
    name: "echo",
    syntax: "message",
    summary: "Answers with the message.",
    arity: Exactly(2),
    flags: &[Loading, Stale, Fast],
    run: Run::Connection(echo),
    ..Command::DEFAULT
};

fn echo(_: &Server, _: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
    reply.bulk(&args[1]);
    Ok(())
}

const SELECT: Command = Command {
    name: "select",
    syntax: "index",
    summary: "Switches the connection to another database.",
    arity: Exactly(2),
    flags: &[Loading, Stale, Fast, Session],
    run: Run::Connection(select),
    ..Command::DEFAULT
};

fn select(_: &Server, db: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
    if integer(&args[1]).is_ok_and(|number| number != 0) {
        outside_cluster(db, "SELECT")?;
    }
    db.caller.db = database(db, &args[1])?;
    if !db.caller.flags.contains(CallerFlags::SCRIPT) {
        db.client().session().db = db.caller.db;
    }
    reply.ok();
    Ok(())
}

const AUTH: Command = Command {
    name: "auth",
    syntax: "[username] password",
    summary: "Logs the connection in.",
    arity: AtLeast(2),
    flags: &[NoScript, Loading, Stale, Fast, NoAuth, AllowBusy, Session, Identity],
    run: Run::Connection(auth),
    ..Command::DEFAULT
};

fn auth(server: &Server, db: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
    match args.len() {
        2 if db.state().users.default_user().is_nopass() => {
            return Err("ERR AUTH <password> called without any password configured for the \
                default user. Are you sure your configuration is correct?"
                .into());
        }
        2 => access::log_in(&server.engine, db, DEFAULT_USER, &args[1])?,
        3 => access::log_in(&server.engine, db, &args[1], &args[2])?,
        _ => return Err(CommandError::Syntax),
    }
    reply.ok();
    Ok(())
}

const HELLO: Command = Command {
    name: "hello",
    syntax: "[protover [AUTH username password] [SETNAME clientname]]",
    summary: "Chooses the protocol, and describes the server.",
    arity: AtLeast(1),
    flags: &[NoScript, Loading, Stale, Fast, NoAuth, AllowBusy, Session, Identity],
    run: Run::Connection(hello),
    ..Command::DEFAULT
};

fn hello(server: &Server, db: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
    let not_a_version = "ERR Protocol version is not an integer or out of range";
    let version = args.get(1).map(|text| integer_or(text, i64::MIN..=i64::MAX, not_a_version));
    let protocol = match version.transpose()? {
        None => db.caller.protocol,
        Some(2) => Protocol::Resp2,
        Some(3) => Protocol::Resp3,
        Some(_) => return Err("NOPROTO unsupported protocol version".into()),
    };
    let (mut options, mut name, mut login) = (Options::new(args, 2), None, None);
    while let Some(word) = options.word() {
        match (&*word, options.rest().len()) {
            (b"auth", 2..) => login = Some(options.take(2)?),
            (b"setname", 1..) => name = Some(checked_name(options.value()?)?),
            _ => {
                return Err(CommandError::quoting(
                    "ERR Syntax error in HELLO option '",
                    options.last(),
                    "'",
                ));
            }
        }
    }
    if protocol != db.caller.protocol {
        tell_protocol(db, protocol);
    }
    match login {
        Some(login) => access::log_in(&server.engine, db, &login[0], &login[1])?,
        None if db.caller.flags.contains(CallerFlags::UNAUTHENTICATED) => {
            return Err("NOAUTH HELLO must be called with the client already authenticated, \
                otherwise the HELLO <proto> AUTH <user> <pass> option can be used to authenticate \
                the client and select the RESP protocol version at the same time"
                .into());
        }
        None => {}
    }
    let mut session = db.client().session();
    session.protocol = protocol;
    if let Some(name) = name {
        session.name = name.to_vec();
    }

    reply.set_protocol(protocol);
    reply.map(7);
    for text in ["server", "redis", "version", REDIS_VERSION, "proto"] {
        reply.bulk(text);
    }
    reply.integer(if reply.is_resp3() { 3 } else { 2 });
    reply.bulk("id");
    reply.integer(db.client().reference.id as i64);
    let role = if db.state().is_replica() { "replica" } else { "master" };
    for text in ["mode", crate::admin::cluster::mode(db.config()), "role", role, "modules"] {
        reply.bulk(text);
    }
    crate::admin::modules::list(reply);
    Ok(())
}

const RESET: Command = Command {
    name: "reset",
    summary: "Returns the connection to the state of a new one.",
    arity: Exactly(1),
    flags: &[
        NoScript,
        Loading,
        Stale,
        Fast,
        NoAuth,
        AllowBusy,
        Session,
        Identity,
        NeverQueued,
        WhileSubscribed,
    ],
    run: Run::Reset(reset),
    ..Command::DEFAULT
};

fn reset(_: &Server, db: &mut GlobalContext, _: Args, reply: &mut Reply) -> Outcome {
    crate::pubsub::forget(db, db.client().reference.id);
    super::super::monitor::switch_monitor(db, false);
    let mut session = db.client().session();
    let client::Session { library_name, library_version, .. } = std::mem::take(&mut *session);
    *session = client::Session { library_name, library_version, ..db.state().new_session() };
    reply.status("RESET");
    Ok(())
}

const QUIT: Command = Command {
    name: "quit",
    summary: "Closes the connection once its replies are sent.",
    arity: AtLeast(1),
    flags: &[
        NoScript,
        Loading,
        Stale,
        Fast,
        NoAuth,
        AllowBusy,
        Session,
        NeverQueued,
        WhileSubscribed,
    ],
    run: Run::Connection(quit),
    ..Command::DEFAULT
};

fn quit(_: &Server, db: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    db.client().session().flags |= CallerFlags::CLOSING;
    reply.ok();
    Ok(())
}
