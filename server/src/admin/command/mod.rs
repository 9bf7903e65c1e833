//! COMMAND: the declarations, as clients read them.

mod describe;
mod syntax;
mod tips;

use crate::admin::prelude::*;
use ostraca_commands::Registered;
use ostraca_commands::access::exact_keys;
use ostraca_text::glob_match_ignoring_case;

pub(super) const COMMANDS: &[Command] = &[COMMAND];

const COMMAND: Command = Command {
    name: "command",
    summary: "Describes every command.",
    arity: AtLeast(1),
    flags: &[Loading, Stale],
    categories: Categories::CONNECTION,
    subcommands: &[
        COMMAND_COUNT,
        COMMAND_DOCS,
        COMMAND_GETKEYS,
        COMMAND_GETKEYSANDFLAGS,
        COMMAND_INFO,
        COMMAND_LIST,
        Command { categories: Categories::CONNECTION, ..HELP },
    ],
    run: Run::Keys(command_info),
    ..Command::DEFAULT
};

const COMMAND_INFO: Command = Command {
    name: "info",
    syntax: "[command-name ...]",
    summary: "Gives commands' arity, flags, key positions and categories.",
    arity: AtLeast(2),
    flags: &[Loading, Stale],
    categories: Categories::CONNECTION,
    run: Run::Keys(command_info),
    ..Command::DEFAULT
};

fn command_info(server: &Server, _: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let commands = named(server, args);
    reply.array(commands.len());
    for command in commands {
        match command {
            Some(command) => describe::info(command, reply),
            None => reply.null(),
        }
    }
    Ok(())
}

/// The commands that the arguments after the subcommand name, or all if there are none.
fn named(server: &Server, args: Args) -> Vec<Option<&'static Registered>> {
    let commands = &server.engine.commands;
    match args.len() {
        ..=2 => commands.callable().into_iter().map(Some).collect(),
        _ => args.from(2).iter().map(|name| commands.find_by_full_name(name)).collect(),
    }
}

const COMMAND_DOCS: Command = Command {
    name: "docs",
    syntax: "[command-name ...]",
    summary: "Gives commands' summaries and arguments.",
    arity: AtLeast(2),
    flags: &[Loading, Stale],
    categories: Categories::CONNECTION,
    run: Run::Keys(command_docs),
    ..Command::DEFAULT
};

fn command_docs(server: &Server, _: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    describe::docs(&named(server, args).into_iter().flatten().collect::<Vec<_>>(), reply);
    Ok(())
}

const COMMAND_COUNT: Command = Command {
    name: "count",
    summary: "Counts the commands.",
    arity: Exactly(2),
    flags: &[Loading, Stale],
    categories: Categories::CONNECTION,
    run: Run::Keys(command_count),
    ..Command::DEFAULT
};

fn command_count(server: &Server, _: &mut Context, _: Args, reply: &mut Reply) -> Outcome {
    reply.count(server.engine.commands.callable().len());
    Ok(())
}

const COMMAND_LIST: Command = Command {
    name: "list",
    syntax: "[FILTERBY <MODULE module-name | ACLCAT category | PATTERN pattern>]",
    summary: "Names the commands and subcommands.",
    arity: AtLeast(2),
    flags: &[Loading, Stale],
    categories: Categories::CONNECTION,
    run: Run::Keys(command_list),
    ..Command::DEFAULT
};

fn command_list(server: &Server, _: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let family = |command: &'static Registered| std::iter::once(command).chain(command.subcommands);
    let mut commands: Vec<_> =
        server.engine.commands.callable().into_iter().flat_map(family).collect();
    if args.len() > 2 {
        if args.len() != 5 || !is(&args[2], "filterby") {
            return Err(CommandError::Syntax);
        }
        let category = Categories::named(&args[4]).unwrap_or_default();
        match &*Word::new(&args[3]) {
            b"module" => commands.retain(|it| super::modules::has_group(&args[4], it.group)),
            b"aclcat" => commands.retain(|command| command.categories.intersects(category)),
            b"pattern" => {
                commands.retain(|it| glob_match_ignoring_case(&args[4], it.full_name.as_bytes()));
            }
            _ => return Err(CommandError::Syntax),
        }
    }
    reply.bulks(commands.iter().map(|command| &command.full_name));
    Ok(())
}

const COMMAND_GETKEYS: Command = Command {
    name: "getkeys",
    syntax: "command [arg ...]",
    summary: "Picks the keys out of a request.",
    arity: AtLeast(3),
    flags: &[Loading, Stale],
    categories: Categories::CONNECTION,
    run: Run::Keys(command_getkeys),
    ..Command::DEFAULT
};

fn command_getkeys(server: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    reply.bulks(keys_of(server, db, args.from(2))?.into_iter().map(|(key, _)| key));
    Ok(())
}

const COMMAND_GETKEYSANDFLAGS: Command = Command {
    name: "getkeysandflags",
    syntax: "command [arg ...]",
    summary: "Picks the keys out of a request, with what it does to each.",
    arity: AtLeast(3),
    flags: &[Loading, Stale],
    categories: Categories::CONNECTION,
    run: Run::Keys(command_getkeysandflags),
    ..Command::DEFAULT
};

fn command_getkeysandflags(
    server: &Server,
    db: &mut Context,
    args: Args,
    reply: &mut Reply,
) -> Outcome {
    let keys = keys_of(server, db, args.from(2))?;
    reply.array(keys.len());
    for (key, access) in keys {
        reply.array(2);
        reply.bulk(key);
        describe::access(access, reply);
    }
    Ok(())
}

fn keys_of<'a>(
    server: &Server,
    _: &Keyspace,
    request: Args<'a>,
) -> Result<Vec<(&'a [u8], Access)>, CommandError> {
    let resolved = server.engine.commands.resolve(request);
    let command = resolved.map_or_else(|(command, _)| command, Some);
    let command = command.ok_or("ERR Invalid command specified")?;
    if command.keys.iter().all(|keys| keys.access.contains(Access::NOT_KEY)) {
        return Err("ERR The command has no key arguments".into());
    }
    if !command.accepts(request.len()) {
        return Err("ERR Invalid number of arguments specified for command".into());
    }
    let mut keys = Vec::new();
    exact_keys(command, request, |key, access| keys.push((key, access)));
    if keys.is_empty() && !command.is(NoMandatoryKeys) {
        return Err("ERR Invalid arguments specified for command".into());
    }
    Ok(keys)
}
