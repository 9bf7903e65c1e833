//! CLIENT LIST, INFO and KILL: all connections, as seen from any one of them.

use crate::client::{CallerFlags, Client};
use crate::clock;
use crate::commands::prelude::*;
use crate::messaging::Mode;
use crate::server::Server;
use ostraca_protocol::Protocol;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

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

impl Server {
    pub fn clients_by_id(&self) -> Vec<Arc<Client>> {
        let mut clients: Vec<_> = self.clients.iter().map(|client| Arc::clone(&client)).collect();
        clients.sort_unstable_by_key(|client| client.reference.id);
        clients
    }
}

impl Keyspace<'_> {
    /// Closes a connection: the caller's after its reply, for which the command needs the flag
    /// `Session`, and any other at once.
    pub fn kill(&self, client: &Client) {
        if client.reference == self.client().reference {
            client.session().flags |= CallerFlags::CLOSING;
        } else {
            // Its worker closes it a moment later, and nobody may see it until then.
            self.server.clients.remove(&client.reference.id);
            self.server.disconnect(client.reference);
        }
    }
}

impl Client {
    /// Its line in CLIENT LIST, without the newline.
    pub fn describe(&self, server: &Server) -> Vec<u8> {
        let now = clock::monotonic();
        let (session, activity, peer) = (self.session(), &self.activity, &self.peer);
        let has = |flag| session.flags.contains(flag);
        let tracking = session.tracking.as_deref();
        let letters = [
            (has(CallerFlags::MONITOR), 'O'),
            (has(CallerFlags::REPLICA), 'S'),
            (has(CallerFlags::REPLAY), 'M'),
            (has(CallerFlags::SUBSCRIBED), 'P'),
            (activity.transaction.get() > 0, 'x'),
            (activity.blocked.get() > 0, 'b'),
            (has(CallerFlags::TRACKING), 't'),
            (tracking.is_some_and(|it| it.is_broken.load(Relaxed)), 'R'),
            (tracking.is_some_and(|it| it.mode == Mode::Broadcast), 'B'),
            (has(CallerFlags::CLOSING), 'c'),
            (peer.is_unix, 'U'),
            (has(CallerFlags::NO_EVICT), 'e'),
            (has(CallerFlags::NO_TOUCH), 'T'),
        ];
        let flags: String = letters.iter().filter(|(is_set, _)| *is_set).map(|it| it.1).collect();
        let command = activity.last_command.get().checked_sub(1);
        let command = command.map_or("NULL", |id| &server.commands.all()[id as usize].full_name);
        let seconds_since = |time: i64| (now - time).max(0) / 1000;
        let (input, output) = (activity.unparsed_bytes.get(), activity.unsent_bytes.get());
        let queued = activity.transaction_bytes.get();

        let mut line = Vec::new();
        macro_rules! fields {
            ($($name:literal = $value:expr),* $(,)?) => {$(
                _ = write!(line, concat!($name, "={} "), $value);
            )*};
        }
        fields! {
            "id" = self.reference.id,
            "addr" = peer.address,
            "laddr" = peer.local_address,
            "fd" = peer.descriptor,
            "name" = String::from_utf8_lossy(&session.name),
            "age" = seconds_since(self.created),
            "idle" = seconds_since(activity.last_active.get() as i64),
            "flags" = if flags.is_empty() { "N" } else { &flags },
            "db" = session.db,
            "sub" = session.subscriptions[0],
            "psub" = session.subscriptions[1],
            "ssub" = session.subscriptions[2],
            "multi" = activity.transaction.get() as i64 - 1,
            "watch" = activity.watched_keys.get(),
            "qbuf" = input,
            // Clients parse these. A connection has no such buffers: a round's are shared.
            "qbuf-free" = 0,
            "argv-mem" = 0,
            "multi-mem" = queued,
            "rbs" = 0,
            "rbp" = 0,
            "obl" = 0,
            "oll" = u8::from(output > 0),
            "omem" = output,
            "tot-mem" = size_of::<Self>() as u64 + input + queued + output,
            "events" = if output > 0 { "rw" } else { "r" },
            "cmd" = command,
            "user" = String::from_utf8_lossy(session.user_name()),
            "redir" = session.redirect(),
            "resp" = if session.protocol == Protocol::Resp3 { 3 } else { 2 },
            "lib-name" = String::from_utf8_lossy(&session.library_name),
            "lib-ver" = String::from_utf8_lossy(&session.library_version),
            "io-thread" = self.reference.worker,
            "tot-net-in" = activity.bytes_in.get(),
            "tot-net-out" = activity.bytes_out.get(),
            "tot-cmds" = activity.commands.get(),
        }
        line.pop();
        line
    }
}

fn list(db: &Keyspace, clients: &[Arc<Client>], reply: &mut Reply) -> Outcome {
    let lines = clients.iter().map(|client| client.describe(db.server));
    reply.verbatim(lines.flat_map(|line| line.into_iter().chain(*b"\n")).collect::<Vec<_>>());
    Ok(())
}

pub(super) const CLIENT_INFO: Command = Command {
    name: "info",
    summary: "Describes this connection.",
    arity: Exactly(2),
    flags: &[NoScript, Loading, Stale, EndsBatch],
    reach: Reach::Control,
    run: |db, _, reply| list(db, std::slice::from_ref(db.client()), reply),
    ..Command::DEFAULT
};

pub(super) const CLIENT_LIST: Command = Command {
    name: "list",
    syntax: "[TYPE <NORMAL | MASTER | REPLICA | PUBSUB>] [ID client-id [client-id ...]]",
    summary: "Describes connections, one a line.",
    arity: AtLeast(2),
    flags: &[Admin, NoScript, Loading, Stale, EndsBatch],
    reach: Reach::Control,
    run: client_list,
    ..Command::DEFAULT
};

fn client_list(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let mut clients = db.server.clients_by_id();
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
                clients.extend(db.server.clients.get(&(id as u64)).map(|it| Arc::clone(&it)));
            }
        }
        _ => return Err(CommandError::Syntax),
    }
    list(db, &clients, reply)
}

#[derive(Default)]
struct Filter<'a> {
    id: Option<u64>,
    class: Option<Class>,
    user: Option<&'a [u8]>,
    address: Option<&'a [u8]>,
    local_address: Option<&'a [u8]>,
    /// Seconds.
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
                b"user" if db.regime().users.get(value).is_some() => filter.user = Some(value),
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
    reach: Reach::Control,
    run: client_kill,
    ..Command::DEFAULT
};

fn client_kill(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let is_bare_address = args.len() == 3;
    let filter = match is_bare_address {
        true => Filter { address: args.get(2), includes_caller: true, ..Filter::default() },
        false => Filter::read(db, Options::new(args, 2))?,
    };
    let mut clients = db.server.clients_by_id();
    clients.retain(|client| filter.matches(db, client));
    clients.iter().for_each(|client| db.kill(client));
    match (is_bare_address, clients.len()) {
        (true, 0) => return Err("ERR No such client".into()),
        (true, _) => reply.ok(),
        (false, count) => reply.count(count),
    }
    Ok(())
}
