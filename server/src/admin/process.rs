//! The server's clock, its version, and its end.

use crate::admin::prelude::*;
use crate::repl::{Takeover, delay_shutdown};
use crate::shutdown;
use crate::version::{REDIS_VERSION, VERSION};
use ostraca_config::ShutdownOptions;
use ostraca_keyspace::Failover;
use ostraca_runtime::clock;

pub(super) const COMMANDS: &[Command] = &[TIME, SHUTDOWN, LOLWUT];

const TIME: Command = Command {
    name: "time",
    summary: "Tells the server's time, in seconds and microseconds.",
    arity: Exactly(1),
    flags: &[Loading, Stale, Fast],
    run: Run::Keys(time),
    ..Command::DEFAULT
};

fn time(_: &Server, _: &mut Context, _: Args, reply: &mut Reply) -> Outcome {
    let time = clock::since_epoch();
    reply.array(2);
    reply.bulk_integer(time.as_secs());
    reply.bulk_integer(time.subsec_micros());
    Ok(())
}

const SHUTDOWN: Command = Command {
    name: "shutdown",
    syntax: "[NOSAVE | SAVE] [NOW] [FORCE] [ABORT]",
    summary: "Saves if it should, and stops the server.",
    arity: AtLeast(1),
    flags: &[Admin, NoScript, Loading, Stale, NoMulti, AllowBusy, EndsBatch],
    run: Run::Global(shutdown),
    ..Command::DEFAULT
};

fn shutdown(server: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    let mut options = ShutdownOptions::default();
    for word in args.from(1).iter().map(Word::new) {
        match &*word {
            b"save" if options.save != Some(false) => options.save = Some(true),
            b"nosave" if options.save != Some(true) => options.save = Some(false),
            b"now" => options.now = true,
            b"force" => options.force = true,
            b"abort" if args.len() == 2 && db.state().role.failover == Failover::Leaving => {
                Takeover::abort(&server.replication, db, "a client called the shutdown off");
                reply.ok();
                return Ok(());
            }
            b"abort" if args.len() == 2 => return Err("ERR No shutdown in progress.".into()),
            _ => return Err(CommandError::Syntax),
        }
    }
    log::warn!("A client asked for a shutdown");
    let has_written = server.cluster.get().is_some_and(|member| member.remove_all_lost(db));
    if delay_shutdown(&server.replication, db, options, has_written, |db| db.defer()) {
        return Ok(());
    }
    shutdown::shut_down(&server.durability, &server.acceptor.listeners, db, options, None);
    Err("ERR Errors trying to SHUTDOWN. Check logs.".into())
}

const LOLWUT: Command = Command {
    name: "lolwut",
    syntax: "[VERSION version]",
    summary: "Names the server and its version.",
    arity: AtLeast(1),
    flags: &[ReadOnly, Fast],
    run: Run::Keys(lolwut),
    ..Command::DEFAULT
};

fn lolwut(_: &Server, _: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() >= 3 && is(&args[1], "version") {
        integer(&args[2])?;
    }
    reply.verbatim(format!("ostraca {}, as Redis ver. {}\n", VERSION, REDIS_VERSION));
    Ok(())
}
