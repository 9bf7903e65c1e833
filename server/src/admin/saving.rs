//! Snapshots and the AOF, on request.

use crate::admin::prelude::*;
use crate::durability::{Job, Purpose, Reload, begin_save};
use crate::waits::{Ack, AckWait};
use ostraca_commands::data::sketches::written_needs;
use ostraca_engine::has_uncommitted_writes;
use ostraca_keyspace::Effect;
use ostraca_keyspace::offload::purge;

pub(super) const GROUP: Group = Group {
    name: "server",
    categories: Categories::empty(),
    files: &[&[SAVE, BGSAVE, LASTSAVE, BGREWRITEAOF, WAITAOF]],
};

const SAVING: &str = "ERR Background save already in progress";

const SAVE: Command = Command {
    name: "save",
    summary: "Takes a snapshot, and answers once it is on disk.",
    arity: Exactly(1),
    flags: &[Admin, NoScript, NoAsyncLoading, NoMulti, EndsBatch],
    run: Run::Global(save),
    ..Command::DEFAULT
};

fn save(server: &Server, db: &mut GlobalContext, _: Args, _: &mut Reply) -> Outcome {
    let persistence = &server.durability;
    let mut status = persistence.status();
    if status.running() == Some(Purpose::BackgroundSave) {
        return Err(SAVING.into());
    }
    let (is_claimed, waiting) = (status.claim(Purpose::Save), db.defer());
    drop(status);
    if is_claimed {
        begin_save(&server.durability, db, waiting);
    } else {
        persistence.send(Job::SaveNext { waiting });
    }
    Ok(())
}

const BGSAVE: Command = Command {
    name: "bgsave",
    syntax: "[SCHEDULE]",
    summary: "Takes a snapshot in the background.",
    arity: AtLeast(1),
    flags: &[Admin, NoScript, NoAsyncLoading],
    run: Run::Global(bgsave),
    ..Command::DEFAULT
};

fn bgsave(server: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() > 2 || args.get(1).is_some_and(|option| !is(option, "schedule")) {
        return Err(CommandError::Syntax);
    }
    let mut status = server.durability.status();
    match status.running() {
        Some(Purpose::Save | Purpose::BackgroundSave) => return Err(SAVING.into()),
        Some(Purpose::Rewrite) if args.len() == 1 && !db.is_nested() => {
            return Err("ERR Another child process is active (AOF?): can't BGSAVE right now. Use \
                BGSAVE SCHEDULE in order to schedule a BGSAVE whenever possible."
                .into());
        }
        _ => {}
    }
    if !db.is_nested() && status.claim(Purpose::BackgroundSave) {
        drop(status);
        begin_save(&server.durability, db, None);
        reply.status("Background saving started");
    } else {
        status.schedule_save("BGSAVE");
        reply.status("Background saving scheduled");
    }
    Ok(())
}

const LASTSAVE: Command = Command {
    name: "lastsave",
    summary: "Tells when the last snapshot was finished, in Unix seconds.",
    arity: Exactly(1),
    flags: &[Loading, Stale, Fast],
    categories: Categories::ADMIN.union(Categories::DANGEROUS),
    run: Run::Keys(lastsave),
    ..Command::DEFAULT
};

fn lastsave(server: &Server, _: &mut Context, _: Args, reply: &mut Reply) -> Outcome {
    reply.integer(server.durability.status().last_save);
    Ok(())
}

const BGREWRITEAOF: Command = Command {
    name: "bgrewriteaof",
    summary: "Rewrites the AOF from the current data, in the background.",
    arity: Exactly(1),
    flags: &[Admin, NoScript, NoAsyncLoading],
    run: Run::Global(bgrewriteaof),
    ..Command::DEFAULT
};

fn bgrewriteaof(server: &Server, db: &mut GlobalContext, _: Args, reply: &mut Reply) -> Outcome {
    let mut status = server.durability.status();
    if status.running() == Some(Purpose::Rewrite) {
        return Err("ERR Background append only file rewriting already in progress".into());
    }
    if !db.is_nested() && status.claim(Purpose::Rewrite) {
        drop(status);
        server.durability.send(Job::Rewrite);
        reply.status("Background append only file rewriting started");
    } else {
        status.is_rewrite_scheduled = true;
        reply.status("Background append only file rewriting scheduled");
    }
    Ok(())
}

const WAITAOF: Command = Command {
    name: "waitaof",
    syntax: "numlocal numreplicas timeout",
    summary: "Waits until the writes before it are on disk.",
    arity: Exactly(4),
    flags: &[Blocking],
    categories: Categories::CONNECTION,
    run: Run::Keys(waitaof),
    ..Command::DEFAULT
};

fn waitaof(server: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let needs_disk = integer_in(&args[1], 0..=1)? == 1;
    let replicas =
        integer_or(&args[2], 0..=i64::MAX, "ERR value is out of range, must be positive")?;
    let deadline = super::replicas::deadline_after(db, &args[3])?;
    if db.state().is_replica() {
        return Err("ERR WAITAOF cannot be used with replica instances. Please also note that \
            writes to replicas are just local and are not propagated."
            .into());
    }
    if needs_disk && !db.config().appendonly {
        return Err(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.".into()
        );
    }
    let needs = written_needs(db.client());
    if let Some(client) = db.defer() {
        let wait = AckWait {
            client,
            needs,
            kind: Ack::Synced { locally: needs_disk },
            replicas,
            deadline,
        };
        db.emit(|_| Effect::Control(Box::new(wait)));
    } else {
        let is_committed = !has_uncommitted_writes(db);
        let aof = server.durability.aof();
        let is_durable = aof.position().is_some_and(|position| aof.is_durable(position));
        let replicas = server.replication.primary().replicas_with_every_write_durable(needs);
        reply.array(2);
        reply.count((is_committed && is_durable).into());
        reply.count(if is_committed { replicas } else { 0 });
    }
    Ok(())
}

/// DEBUG RELOAD and DEBUG LOADAOF. The command must end its batch.
pub(super) fn debug_reload(
    server: &Server,
    db: &mut GlobalContext,
    args: Args,
    _: &mut Reply,
) -> Outcome {
    let kind = match args.from(2).get(0) {
        None if is(&args[1], "reload") => Reload::AfterSave,
        None => Reload::Aof,
        Some(option) if is(option, "nosave") && args.len() == 3 => Reload::Rdb,
        Some(_) => return Err("ERR DEBUG RELOAD only supports the NOSAVE option.".into()),
    };
    if db.state().loading {
        return Err("LOADING Redis is loading the dataset in memory".into());
    }
    let waiting = db.defer().ok_or("ERR Command not allowed inside a transaction")?;
    purge::finish(db);
    db.change_state(|state| state.loading = true);
    server.durability.send(Job::Reload { kind, waiting });
    Ok(())
}
