//! ACL: reading and changing the users.

use crate::admin::prelude::*;
use crate::users::{load_users, replace_users};
use ostraca_acl::{Selector, Users, generate_password};
use ostraca_commands::access::Needs;
use ostraca_engine::answer_once_in_force;
use ostraca_runtime::lock;
use std::path::Path;
use std::sync::Arc;

pub(super) const COMMANDS: &[Command] = &[ACL];

const ACL: Command = Command {
    name: "acl",
    summary: "Manages users and their permissions.",
    arity: AtLeast(2),
    subcommands: &[
        ACL_CAT,
        ACL_DELUSER,
        ACL_DRYRUN,
        ACL_GENPASS,
        ACL_GETUSER,
        ACL_LIST,
        ACL_LOAD,
        ACL_LOG,
        ACL_SAVE,
        ACL_SETUSER,
        ACL_USERS,
        ACL_WHOAMI,
        HELP,
    ],
    ..Command::DEFAULT
};

const ACL_SETUSER: Command = Command {
    name: "setuser",
    syntax: "username [rule ...]",
    summary: "Creates a user, or adds rules to one.",
    arity: AtLeast(3),
    flags: &[Admin, NoScript, Loading, Stale, Session],
    run: Run::Global(acl_setuser),
    ..Command::DEFAULT
};

fn acl_setuser(_: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    let mut users = Users::clone(&db.state().users);
    let rules: Vec<_> = args.from(3).iter().collect();
    users.set(&args[2], &rules).map_err(|error| error!("ERR {error}"))?;
    match (db.state().users.get(&args[2]), users.get(&args[2])) {
        (Some(old), Some(new)) if !new.has_channels_of(old) => replace_users(db, users),
        // No subscriber can have lost a channel, so the connections need not be visited.
        _ => db.change_state(|state| state.users = Arc::new(users)),
    }
    answer_once_in_force(db, reply, Reply::ok);
    Ok(())
}

const ACL_DELUSER: Command = Command {
    name: "deluser",
    syntax: "username [username ...]",
    summary: "Removes users, and closes their connections.",
    arity: AtLeast(3),
    flags: &[Admin, NoScript, Loading, Stale, Session],
    run: Run::Global(acl_deluser),
    ..Command::DEFAULT
};

fn acl_deluser(_: &Server, db: &mut GlobalContext, args: Args, reply: &mut Reply) -> Outcome {
    let mut users = Users::clone(&db.state().users);
    let names: Vec<_> = args.from(2).iter().collect();
    let removed = users.remove(&names).map_err(|error| error!("ERR {error}"))?;
    replace_users(db, users);
    answer_once_in_force(db, reply, |reply| reply.count(removed));
    Ok(())
}

const ACL_GETUSER: Command = Command {
    name: "getuser",
    syntax: "username",
    summary: "Shows a user's flags, password hashes and permissions.",
    arity: Exactly(3),
    flags: &[Admin, NoScript, Loading, Stale],
    run: Run::Control(acl_getuser),
    ..Command::DEFAULT
};

fn acl_getuser(_: &Server, db: &mut ControlContext, args: Args, reply: &mut Reply) -> Outcome {
    let Some(user) = db.state().users.get(&args[2]) else {
        reply.null();
        return Ok(());
    };
    reply.map(6);
    reply.bulk("flags");
    reply.set(user.flags().len());
    for flag in user.flags() {
        reply.bulk(flag);
    }
    reply.bulk("passwords");
    reply.bulks(user.password_hashes().iter());
    permissions(user.root(), reply);
    reply.bulk("selectors");
    reply.array(user.selectors().len());
    for selector in user.selectors() {
        reply.map(3);
        permissions(selector, reply);
    }
    Ok(())
}

fn permissions(selector: &Selector, reply: &mut Reply) {
    let rules = [selector.commands(), selector.keys(), selector.channels()];
    for (name, rules) in ["commands", "keys", "channels"].into_iter().zip(rules) {
        reply.bulk(name);
        reply.bulk(rules);
    }
}

const ACL_LIST: Command = Command {
    name: "list",
    summary: "Shows every user as a line of rules.",
    arity: Exactly(2),
    flags: &[Admin, NoScript, Loading, Stale],
    run: Run::Control(acl_list),
    ..Command::DEFAULT
};

fn acl_list(_: &Server, db: &mut ControlContext, _: Args, reply: &mut Reply) -> Outcome {
    reply.bulks(db.state().users.iter().map(|user| user.describe()));
    Ok(())
}

const ACL_USERS: Command = Command {
    name: "users",
    summary: "Names the users.",
    arity: Exactly(2),
    flags: &[Admin, NoScript, Loading, Stale],
    run: Run::Control(acl_users),
    ..Command::DEFAULT
};

fn acl_users(_: &Server, db: &mut ControlContext, _: Args, reply: &mut Reply) -> Outcome {
    reply.bulks(db.state().users.iter().map(|user| user.name()));
    Ok(())
}

const ACL_WHOAMI: Command = Command {
    name: "whoami",
    summary: "Names the connection's user.",
    arity: Exactly(2),
    flags: &[NoScript, Loading, Stale],
    run: Run::Connection(acl_whoami),
    ..Command::DEFAULT
};

fn acl_whoami(_: &Server, db: &mut Call, _: Args, reply: &mut Reply) -> Outcome {
    reply.bulk(db.client().session().user_name());
    Ok(())
}

const ACL_CAT: Command = Command {
    name: "cat",
    syntax: "[category]",
    summary: "Names the categories, or the commands in one.",
    arity: AtLeast(2),
    flags: &[NoScript, Loading, Stale],
    run: Run::Keys(acl_cat),
    ..Command::DEFAULT
};

fn acl_cat(_: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let names: Vec<_> = match args.len() {
        2 => Categories::all().names().collect(),
        3 => {
            let shown = &args[2][..args[2].len().min(128)];
            let unknown = || CommandError::quoting("ERR Unknown category '", shown, "'");
            let category = Categories::named(&args[2]).ok_or_else(unknown)?;
            db.state().users.catalogue().names_in(category).map(String::from).collect()
        }
        _ => return Err(CommandError::subcommand_syntax(args)),
    };
    reply.bulks(names.iter());
    Ok(())
}

const ACL_GENPASS: Command = Command {
    name: "genpass",
    syntax: "[bits]",
    summary: "Makes a random password.",
    arity: AtLeast(2),
    flags: &[NoScript, Loading, Stale],
    run: Run::Keys(acl_genpass),
    ..Command::DEFAULT
};

fn acl_genpass(_: &Server, _: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    if args.len() > 3 {
        return Err(CommandError::subcommand_syntax(args));
    }
    let error = "ERR ACL GENPASS argument must be the number of bits for the output password, \
        a positive number up to 4096";
    reply.bulk(generate_password(args.get(2).map_or(Ok(256), integer)?).ok_or(error)?);
    Ok(())
}

const ACL_DRYRUN: Command = Command {
    name: "dryrun",
    syntax: "username command [arg ...]",
    summary: "Tells whether a user may run a request, without running it.",
    arity: AtLeast(4),
    flags: &[Admin, NoScript, Loading, Stale],
    run: Run::Control(acl_dryrun),
    ..Command::DEFAULT
};

fn acl_dryrun(server: &Server, db: &mut ControlContext, args: Args, reply: &mut Reply) -> Outcome {
    let (users, request) = (&db.state().users, args.from(3));
    let missing = |what, name| CommandError::quoting(what, name, "' not found");
    let user = users.get(&args[2]).ok_or_else(|| missing("ERR User '", &args[2]))?;
    let command =
        server.engine.commands.resolve(request).map_err(|(command, error)| match command {
            Some(_) => {
                CommandError::Text(error.text(command.map_or("", |command| &command.full_name)))
            }
            None => missing("ERR Command '", &args[3]),
        })?;
    let needs = Needs::of(command, request);
    match user.check(&needs.request()) {
        Ok(()) => reply.ok(),
        Err(denial) => {
            let object = denial.object(&needs.request(), users.catalogue());
            reply.bulk(denial.detailed_message(user.name(), object));
        }
    }
    Ok(())
}

const ACL_LOG: Command = Command {
    name: "log",
    syntax: "[count | RESET]",
    summary: "Shows or forgets the recent denials and failed logins.",
    arity: AtLeast(2),
    flags: &[Admin, NoScript, Loading, Stale, EndsBatch],
    run: Run::Control(acl_log),
    ..Command::DEFAULT
};

fn acl_log(server: &Server, db: &mut ControlContext, args: Args, reply: &mut Reply) -> Outcome {
    let mut log = lock(&server.engine.observations.acl_log);
    let count = match args.get(2) {
        _ if args.len() > 3 => return Err(CommandError::subcommand_syntax(args)),
        None => 10,
        Some(word) if is(word, "reset") => {
            log.clear();
            reply.ok();
            return Ok(());
        }
        Some(count) => integer(count)?.max(0) as usize,
    };
    reply.array(log.entries().len().min(count));
    for entry in log.entries().take(count) {
        let event = &entry.event;
        reply.map(10);
        reply.bulk("count");
        reply.integer(entry.count as i64);
        for (name, text) in [
            ("reason", event.reason.name().as_bytes()),
            ("context", event.context.name().as_bytes()),
            ("object", &event.object),
            ("username", &event.username),
        ] {
            reply.bulk(name);
            reply.bulk(text);
        }
        reply.bulk("age-seconds");
        reply.double((db.now() as u64).saturating_sub(entry.updated_ms) as f64 / 1000.0);
        reply.bulk("client-info");
        reply.bulk(&entry.client_info);
        for (name, number) in [
            ("entry-id", entry.id),
            ("timestamp-created", entry.created_ms),
            ("timestamp-last-updated", entry.updated_ms),
        ] {
            reply.bulk(name);
            reply.integer(number as i64);
        }
    }
    Ok(())
}

fn acl_file<'a>(db: &'a Keyspace) -> Result<&'a Path, CommandError> {
    let error = "ERR This Redis instance is not configured to use an ACL file. You may want to \
        specify users via the ACL SETUSER command and then issue a CONFIG REWRITE (assuming you \
        have a Redis configuration file set) in order to store users in the Redis configuration.";
    db.config().aclfile.as_deref().ok_or(error.into())
}

const ACL_LOAD: Command = Command {
    name: "load",
    summary: "Replaces all users with those of the ACL file.",
    arity: Exactly(2),
    flags: &[Admin, NoScript, Loading, Stale, Session],
    run: Run::Global(acl_load),
    ..Command::DEFAULT
};

fn acl_load(_: &Server, db: &mut GlobalContext, _: Args, reply: &mut Reply) -> Outcome {
    acl_file(db)?;
    let users = load_users(Arc::clone(db.state().users.catalogue()), db.config(), &[])
        .map_err(|error| error!("ERR {error}"))?;
    replace_users(db, users);
    answer_once_in_force(db, reply, Reply::ok);
    Ok(())
}

const ACL_SAVE: Command = Command {
    name: "save",
    summary: "Writes all users to the ACL file.",
    arity: Exactly(2),
    flags: &[Admin, NoScript, Loading, Stale],
    run: Run::Control(acl_save),
    ..Command::DEFAULT
};

fn acl_save(_: &Server, db: &mut ControlContext, _: Args, reply: &mut Reply) -> Outcome {
    db.state().users.save(acl_file(db)?).map_err(|error| {
        log::warn!("ACL SAVE failed: {error}");
        "ERR There was an error trying to save the ACLs. Please check the server logs for more \
        information"
    })?;
    reply.ok();
    Ok(())
}
