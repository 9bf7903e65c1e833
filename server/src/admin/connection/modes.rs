//! The CLIENT subcommands that switch something: replies, eviction, recency, and the pause.

pub(super) const CLIENT_REPLY: Command = Command {
    name: "reply",
    syntax: "<ON | OFF | SKIP>",
    summary: "Turns replies off, on, or off for the next command.",
    arity: Exactly(3),
    flags: &[NoScript, Loading, Stale, Session],
    run: Run::Connection(client_reply),
    ..Command::DEFAULT
};

use crate::admin::prelude::*;
use ostraca_engine::{answer_once_in_force, cron};
use ostraca_keyspace::Pause;
use ostraca_keyspace::client::CallerFlags;
use ostraca_runtime::clock;

fn client_reply(_: &Server, db: &mut Call, args: Args, reply: &mut Reply) -> Outcome {
    let mut session = db.client().session();
    let quiet = CallerFlags::SILENT | CallerFlags::SKIPPING;
    let mode = match &*Word::new(&args[2]) {
        b"on" => CallerFlags::empty(),
        b"off" => CallerFlags::SILENT,
        b"skip" if session.flags & quiet == CallerFlags::SILENT => CallerFlags::SILENT,
        b"skip" => quiet,
        _ => return Err(CommandError::Syntax),
    };
    session.flags = (session.flags - quiet) | mode;
    // This request counts too, unless it was counted when it was queued.
    session.skipped_requests = if db.is_nested() { 1 } else { 2 };
    reply.ok();
    Ok(())
}

pub(super) const CLIENT_NO_EVICT: Command = Command {
    name: "no-evict",
    syntax: "<ON | OFF>",
    summary: "Spares the connection when maxmemory-clients is reached.",
    arity: Exactly(3),
    flags: &[Admin, NoScript, Loading, Stale, Session],
    run: Run::Connection(|_, db, args, reply| switch(db, args, reply, CallerFlags::NO_EVICT)),
    ..Command::DEFAULT
};

pub(super) const CLIENT_NO_TOUCH: Command = Command {
    name: "no-touch",
    syntax: "<ON | OFF>",
    summary: "Keeps the connection's reads from counting as uses of a key.",
    arity: Exactly(3),
    flags: &[NoScript, Loading, Stale, Session],
    run: Run::Connection(|_, db, args, reply| switch(db, args, reply, CallerFlags::NO_TOUCH)),
    ..Command::DEFAULT
};

fn switch(db: &mut Call, args: Args, reply: &mut Reply, flag: CallerFlags) -> Outcome {
    match &*Word::new(&args[2]) {
        b"on" => db.client().session().flags |= flag,
        b"off" => db.client().session().flags -= flag,
        _ => return Err(CommandError::Syntax),
    }
    reply.ok();
    Ok(())
}

pub(super) const CLIENT_PAUSE: Command = Command {
    name: "pause",
    syntax: "timeout [WRITE | ALL]",
    summary: "Holds back all commands, or only writes, for some milliseconds.",
    arity: AtLeast(3),
    flags: &[Admin, NoScript, Loading, Stale, EndsBatch],
    run: Run::Global(client_pause),
    ..Command::DEFAULT
};

/// A second pause can lengthen the first, or extend it to reads, but never the reverse.
fn client_pause(_: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    let writes_only = match args.get(3).map(Word::new).as_deref() {
        _ if args.len() > 4 => return Err(CommandError::subcommand_syntax(args)),
        None | Some(b"all") => false,
        Some(b"write") => true,
        Some(_) => return Err("ERR CLIENT PAUSE mode must be WRITE or ALL".into()),
    };
    let error = "ERR timeout is not an integer or out of range";
    let milliseconds = integer_or(&args[2], i64::MIN..=i64::MAX, error)?;
    if milliseconds < 0 {
        return Err("ERR timeout is negative".into());
    }
    db.now().checked_add(milliseconds).ok_or("ERR timeout is out of range")?;
    let until = clock::monotonic().saturating_add(milliseconds);
    let old = db.state().active_pause().unwrap_or(Pause { until, writes_only });
    let pause = Pause { until: until.max(old.until), writes_only: writes_only && old.writes_only };
    db.change_state(|state| state.pause = Some(pause));
    answer_once_in_force(db, reply, Reply::ok);
    Ok(())
}

pub(super) const CLIENT_UNPAUSE: Command = Command {
    name: "unpause",
    summary: "Ends a pause.",
    arity: Exactly(2),
    flags: &[Admin, NoScript, Loading, Stale, EndsBatch],
    run: Run::Global(client_unpause),
    ..Command::DEFAULT
};

fn client_unpause(server: &Server, db: &mut GlobalContext, _: Args, reply: &mut Reply) -> Outcome {
    db.change_state(|state| state.pause = None);
    // Keys that expired during the pause are removed now, without waiting for the next cron tick.
    cron::start_slices(&server.engine);
    answer_once_in_force(db, reply, Reply::ok);
    Ok(())
}
