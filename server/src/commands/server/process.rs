//! The server's clock, its version, and its end.

use crate::commands::prelude::*;
use crate::replication::{Failover, Takeover, delay_shutdown};
use crate::{clock, startup};
use ostraca_config::ShutdownOptions;

pub(super) const COMMANDS: &[Command] = &[TIME, SHUTDOWN, LOLWUT, MODULE];

const TIME: Command = Command {
    name: "time",
    summary: "Tells the server's time, in seconds and microseconds.",
    arity: Exactly(1),
    flags: &[Loading, Stale, Fast],
    run: time,
    ..Command::DEFAULT
};

fn time(_: &mut Keyspace, _: Args, reply: &mut Reply) -> Outcome {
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
    reach: Reach::Everything,
    run: shutdown,
    ..Command::DEFAULT
};

fn shutdown(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let mut options = ShutdownOptions::default();
    for word in args.from(1).iter().map(Word::new) {
        match &*word {
            b"save" if options.save != Some(false) => options.save = Some(true),
            b"nosave" if options.save != Some(true) => options.save = Some(false),
            b"now" => options.now = true,
            b"force" => options.force = true,
            b"abort"
                if args.len() == 2 && db.regime().replication.failover == Failover::Leaving =>
            {
                Takeover::abort(db, "a client called the shutdown off");
                reply.ok();
                return Ok(());
            }
            b"abort" if args.len() == 2 => return Err("ERR No shutdown in progress.".into()),
            _ => return Err(CommandError::Syntax),
        }
    }
    log::warn!("A client asked for a shutdown");
    if delay_shutdown(db, options, |db| db.defer()) {
        return Ok(());
    }
    startup::shut_down(db, options);
    Err("ERR Errors trying to SHUTDOWN. Check logs.".into())
}

const LOLWUT: Command = Command {
    name: "lolwut",
    syntax: "[VERSION version]",
    summary: "Names the server and its version.",
    arity: AtLeast(1),
    flags: &[ReadOnly, Fast],
    run: lolwut,
    ..Command::DEFAULT
};

fn lolwut(_: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() >= 3 && is(&args[1], "version") {
        integer(&args[2])?;
    }
    reply.verbatim(format!(
        "ostraca {}, as Redis ver. {}\n",
        startup::VERSION,
        startup::REDIS_VERSION
    ));
    Ok(())
}

const MODULE: Command = Command {
    name: "module",
    summary: "Answers about modules, which cannot be loaded.",
    arity: AtLeast(2),
    subcommands: &[MODULE_LIST, Command::HELP],
    ..Command::DEFAULT
};

const MODULE_LIST: Command = Command {
    name: "list",
    summary: "Lists the loaded modules: none.",
    arity: Exactly(2),
    flags: &[Admin, NoScript],
    run: module_list,
    ..Command::DEFAULT
};

fn module_list(_: &mut Keyspace, _: Args, reply: &mut Reply) -> Outcome {
    reply.array(0);
    Ok(())
}
