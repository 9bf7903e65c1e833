//! CLIENT LIST, INFO and KILL: all connections, as seen from any one of them.

use crate::admin::prelude::*;
use crate::users::kill;
use ostraca_engine::Clients;
use ostraca_keyspace::client::{CallerFlags, Client};
use ostraca_runtime::clock;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Normal,
    Primary,
    Replica,
    Subscriber,
}

impl Class {
    fn named(name: &[u8]) -> Result<Self, CommandError> {
        match &*Word::new(name) {
            b"normal" => Ok(Self::Normal),
            b"master" => Ok(Self::Primary),
            b"slave" | b"replica" => Ok(Self::Replica),
            b"pubsub" => Ok(Self::Subscriber),
            _ => Err(CommandError::quoting("ERR Unknown client type '", name, "'")),
        }
    }

    fn of(client: &Client) -> Self {
        match client.session().flags {
            flags if flags.contains(CallerFlags::REPLAY) => Self::Primary,
            flags if flags.contains(CallerFlags::REPLICA) => Self::Replica,
            flags if flags.contains(CallerFlags::SUBSCRIBED) => Self::Subscriber,
            _ => Self::Normal,
        }
    }
}

fn list(server: &Server, clients: &[Arc<Client>], reply: &mut Reply) -> Outcome {
    let lines = clients.iter().map(|client| Clients::describe(client, &server.engine.commands));
    reply.verbatim(lines.flat_map(|line| line.into_iter().chain(*b"\n")).collect::<Vec<_>>());
    Ok(())
}

pub(super) const CLIENT_INFO: Command = Command {
    name: "info",
    summary: "Describes this connection.",
    arity: Exactly(2),
    flags: &[NoScript, Loading, Stale, EndsBatch],
    run: Run::Control(|server, db, _, reply| {
        list(server, std::slice::from_ref(db.client()), reply)
    }),
    ..Command::DEFAULT
};

pub(super) const CLIENT_LIST: Command = Command {
    name: "list",
    syntax: "[TYPE <NORMAL | MASTER | REPLICA | PUBSUB>] [ID client-id [client-id ...]]",
    summary: "Describes connections, one a line.",
    arity: AtLeast(2),
    flags: &[Admin, NoScript, Loading, Stale, EndsBatch],
    run: Run::Control(client_list),
    ..Command::DEFAULT
};

fn client_list(server: &Server, _: &mut ControlContext, args: Args, reply: &mut Reply) -> Outcome {
    let mut clients = server.engine.clients.sorted();
    match (args.get(2).map(Word::new).as_deref(), args.len()) {
        (None, _) => {}
        (Some(b"type"), 4) => {
            let class = Class::named(&args[3])?;
            clients.retain(|client| Class::of(client) == class);
        }
        (Some(b"id"), 4..) => {
            clients.clear();
            for id in args.from(3).iter() {
                let id = integer_or(id, i64::MIN..=i64::MAX, "ERR Invalid client ID")?;
                clients.extend(server.engine.clients.get(id as u64));
            }
        }
        _ => return Err(CommandError::Syntax),
    }
    list(server, &clients, reply)
}

#[derive(Default)]
struct Filter<'a> {
    id: Option<u64>,
    class: Option<Class>,
    user: Option<&'a [u8]>,
    address: Option<&'a [u8]>,
    local_address: Option<&'a [u8]>,
    /// The minimum age, in seconds.
    least_age: Option<i64>,
    includes_caller: bool,
}

impl<'a> Filter<'a> {
    fn read(db: &Keyspace, mut options: Options<'a>) -> Result<Self, CommandError> {
        let mut filter = Self::default();
        while let Some(word) = options.word() {
            let value = options.value()?;
            match &*word {
                b"id" => {
                    let error = "ERR client-id should be greater than 0";
                    filter.id = Some(integer_or(value, 1..=i64::MAX, error)? as u64);
                }
                b"maxage" => {
                    let error = "ERR maxage is not an integer or out of range";
                    integer_or(value, i64::MIN..=i64::MAX, error)?;
                    let error = "ERR maxage should be greater than 0";
                    filter.least_age = Some(integer_or(value, 1..=i64::MAX, error)?);
                }
                b"type" => filter.class = Some(Class::named(value)?),
                b"addr" => filter.address = Some(value),
                b"laddr" => filter.local_address = Some(value),
                b"user" if db.state().users.get(value).is_some() => filter.user = Some(value),
                b"user" => return Err(CommandError::quoting("ERR No such user '", value, "'")),
                b"skipme" if is(value, "yes") => filter.includes_caller = false,
                b"skipme" if is(value, "no") => filter.includes_caller = true,
                _ => return Err(CommandError::Syntax),
            }
        }
        Ok(filter)
    }

    fn matches(&self, db: &Keyspace, client: &Client) -> bool {
        self.id.is_none_or(|id| id == client.reference.id)
            && self.class.is_none_or(|class| class == Class::of(client))
            && self.user.is_none_or(|user| user == client.session().user_name())
            && self.address.is_none_or(|it| it == client.peer.address.as_bytes())
            && self.local_address.is_none_or(|it| it == client.peer.local_address.as_bytes())
            && self.least_age.is_none_or(|age| (clock::monotonic() - client.created) / 1000 >= age)
            && (self.includes_caller || client.reference != db.client().reference)
    }
}

pub(super) const CLIENT_KILL: Command = Command {
    name: "kill",
    syntax: "<ip:port | <[ID client-id] | [TYPE <NORMAL | MASTER | SLAVE | REPLICA | PUBSUB>] \
        | [USER username] | [ADDR ip:port] | [LADDR ip:port] | [SKIPME <YES | NO>] | \
        [MAXAGE maxage]> [<[ID client-id] | [TYPE <NORMAL | MASTER | SLAVE | REPLICA | \
        PUBSUB>] | [USER username] | [ADDR ip:port] | [LADDR ip:port] | [SKIPME <YES | \
        NO>] | [MAXAGE maxage]> ...]>",
    summary: "Closes the connections that match every filter.",
    arity: AtLeast(3),
    flags: &[Admin, NoScript, Loading, Stale, Session],
    run: Run::Control(client_kill),
    ..Command::DEFAULT
};

fn client_kill(server: &Server, db: &mut ControlContext, args: Args, reply: &mut Reply) -> Outcome {
    let is_bare_address = args.len() == 3;
    let filter = if is_bare_address {
        Filter { address: args.get(2), includes_caller: true, ..Filter::default() }
    } else {
        Filter::read(db, Options::new(args, 2))?
    };
    let mut clients = server.engine.clients.sorted();
    clients.retain(|client| filter.matches(db, client));
    for client in clients.iter() {
        kill(db, client);
    }
    match (is_bare_address, clients.len()) {
        (true, 0) => return Err("ERR No such client".into()),
        (true, _) => reply.ok(),
        (false, count) => reply.count(count),
    }
    Ok(())
}
