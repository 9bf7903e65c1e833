//! Snapshots and the AOF, on request.

use super::prelude::*;
use crate::engine::Effect;
use crate::persistence::{AofControl, Job, Purpose, Reload, SyncWaiter, begin_save};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
    reach: Reach::Everything,
    run: save,
    ..Command::DEFAULT
};

fn save(db: &mut Keyspace, _: Args, _: &mut Reply) -> Outcome {
    let persistence = &db.server.persistence;
    let mut status = persistence.status();
    if status.running() == Some(Purpose::BackgroundSave) {
        return Err(SAVING.into());
    }
    let (is_claimed, waiting) = (status.claim(Purpose::Save), db.defer());
    drop(status);
    if is_claimed {
        begin_save(db, waiting);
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
    reach: Reach::Everything,
    run: bgsave,
    ..Command::DEFAULT
};

fn bgsave(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() > 2 || args.get(1).is_some_and(|option| !is(option, "schedule")) {
        return Err(CommandError::Syntax);
    }
    let mut status = db.server.persistence.status();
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
        begin_save(db, None);
        reply.status("Background saving started");
    } else {
        status.is_save_scheduled = true;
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
    run: lastsave,
    ..Command::DEFAULT
};

fn lastsave(db: &mut Keyspace, _: Args, reply: &mut Reply) -> Outcome {
    reply.integer(db.server.persistence.status().last_save);
    Ok(())
}

const BGREWRITEAOF: Command = Command {
    name: "bgrewriteaof",
    summary: "Rewrites the AOF from the current data, in the background.",
    arity: Exactly(1),
    flags: &[Admin, NoScript, NoAsyncLoading],
    reach: Reach::Everything,
    run: bgrewriteaof,
    ..Command::DEFAULT
};

fn bgrewriteaof(db: &mut Keyspace, _: Args, reply: &mut Reply) -> Outcome {
    let mut status = db.server.persistence.status();
    if status.running() == Some(Purpose::Rewrite) {
        return Err("ERR Background append only file rewriting already in progress".into());
    }
    if !db.is_nested() && status.claim(Purpose::Rewrite) {
        drop(status);
        db.server.persistence.send(Job::Rewrite);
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
    run: waitaof,
    ..Command::DEFAULT
};

fn waitaof(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let needs_disk = integer_in(&args[1], 0..=1)? == 1;
    let replicas =
        integer_or(&args[2], 0..=i64::MAX, "ERR value is out of range, must be positive")?;
    let deadline = super::replication::deadline_after(db, &args[3])?;
    if db.regime().is_replica() {
        return Err("ERR WAITAOF cannot be used with replica instances. Please also note that \
            writes to replicas are just local and are not propagated."
            .into());
    }
    if needs_disk && !db.config().appendonly {
        return Err(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.".into()
        );
    }
    if let Some(client) = db.defer() {
        let offset = Arc::new(AtomicU64::new(u64::MAX));
        let waiter = SyncWaiter { client, needs_disk, replicas, offset: offset.clone(), deadline };
        db.at_retirement(move |hub, post| {
            offset.store(hub.ask_for_acknowledgements(post), Relaxed)
        });
        db.emit(|_| Effect::Aof(Box::new(AofControl::AwaitSync(waiter))));
    } else {
        let is_retired = !db.has_unretired_writes();
        let aof = db.server.persistence.aof();
        let is_durable = aof.position().is_some_and(|position| aof.is_durable(position));
        let replicas = db.server.replication.hub().replicas_with_every_write_durable();
        reply.array(2);
        reply.count((is_retired && is_durable).into());
        reply.count(if is_retired { replicas } else { 0 });
    }
    Ok(())
}

/// DEBUG RELOAD and DEBUG LOADAOF. The step must hold everything, and end its batch.
pub(super) fn debug_reload(db: &mut Keyspace, args: Args, _: &mut Reply) -> Outcome {
    let kind = match args.from(2).get(0) {
        None if is(&args[1], "reload") => Reload::AfterSave,
        None => Reload::Aof,
        Some(option) if is(option, "nosave") && args.len() == 3 => Reload::Rdb,
        Some(_) => return Err("ERR DEBUG RELOAD only supports the NOSAVE option.".into()),
    };
    if db.regime().loading {
        return Err("LOADING Redis is loading the dataset in memory".into());
    }
    let waiting = db.defer().ok_or("ERR Command not allowed inside a transaction")?;
    db.change_regime(|regime| regime.loading = true);
    db.server.persistence.send(Job::Reload { kind, waiting });
    Ok(())
}
