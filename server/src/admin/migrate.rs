//! MIGRATE: moves keys to another server.

use crate::admin::prelude::*;
use crate::net::{Destination, Outbound};
use ostraca_cluster::Node;
use ostraca_persistence::rdb::{self, Target, ValueRef};
use ostraca_protocol::encode_command;
use std::io::{self, BufRead, BufReader, Read, Write};

use std::ops::Range;
use std::time::Duration;

pub(super) const GROUP: Group =
    Group { name: "generic", categories: Categories::KEYSPACE, files: &[&[MIGRATE]] };

const MIGRATE: Command = Command {
    name: "migrate",
    syntax: "host port key|\"\" destination-db timeout [COPY] [REPLACE] [AUTH password | AUTH2 username password] [KEYS key [key ...]]",
    summary: "Moves keys to another server. Writes to them wait until it has answered.",
    arity: AtLeast(6),
    flags: &[Write, Offloads, EndsBatch, External],
    categories: Categories::DANGEROUS,
    keys: &[
        Keys::at(3, Access::READS_AND_DELETES),
        Keys {
            begin: Begin::Keyword("KEYS", -2),
            ..Keys::from(0, Access::READS_AND_DELETES.union(Access::INCOMPLETE))
        },
    ],
    find_keys: Some(|args, found| {
        let keys = Migration::parse(args).map_or(0..0, |migration| migration.keys);
        for index in keys {
            found(index, Access::READS_AND_DELETES);
        }
    }),
    run: Run::Keys(migrate),
    ..Command::DEFAULT
};

/// A target that answers with a longer line is not a Redis.
const MAX_ANSWER: u64 = 1024;

struct Migration<'a> {
    copies: bool,
    replaces: bool,
    credentials: Args<'a>,
    keys: Range<usize>,
}

impl<'a> Migration<'a> {
    fn parse(args: Args<'a>) -> Result<Self, CommandError> {
        let mut migration =
            Self { copies: false, replaces: false, credentials: Args::default(), keys: 3..4 };
        let mut options = Options::new(args, 6);
        while let Some(word) = options.word() {
            match &*word {
                b"copy" => migration.copies = true,
                b"replace" => migration.replaces = true,
                b"auth" => migration.credentials = options.take(1)?,
                b"auth2" => migration.credentials = options.take(2)?,
                b"keys" if args[3].is_empty() => {
                    migration.keys = args.len() - options.rest().len()..args.len();
                    break;
                }
                b"keys" => {
                    return Err("ERR When using MIGRATE KEYS option, the key argument must be set to the empty string".into());
                }
                _ => return Err(CommandError::Syntax),
            }
        }
        Ok(migration)
    }
}

fn migrate(server: &Server, db: &mut Context, args: Args, reply: &mut Reply) -> Outcome {
    let Migration { copies, replaces, credentials, keys } = Migration::parse(args)?;
    let timeout = Some(integer(&args[5])?).filter(|timeout| *timeout > 0).unwrap_or(1000);
    integer(&args[4])?;
    db.offload_write(ostraca_keyspace::offload::SLOW)?;
    db.note_external();

    let (mut requests, mut sent) = (Vec::new(), Vec::new());
    let mut request = |words: &[&[u8]]| encode_command(&mut requests, words.iter());
    if !credentials.is_empty() {
        request(&[b"AUTH".as_slice()].into_iter().chain(credentials.iter()).collect::<Vec<_>>());
    }
    request(&[b"SELECT", &args[4]]);
    let target = target_at(server, &args[1], &args[2]);
    let restore: &[u8] = if db.config().cluster_enabled { b"RESTORE-ASKING" } else { b"RESTORE" };
    for key in args.slice(keys).iter() {
        let Some(entry) = db.read(key) else { continue };
        let ttl = entry.deadline().map_or(0, |deadline| (deadline - db.now()).max(1)).to_string();
        let target = Some(target).filter(|it| it.lacks(entry.into()).is_none());
        let (target, compresses) = (target.unwrap_or(Target::NEWEST), db.config().rdbcompression);
        let payload = ValueRef::from(entry).unpacked(|it| rdb::dump_for(it, target, compresses))?;
        request(&[restore, key, ttl.as_bytes(), &payload, b"REPLACE"][..4 + usize::from(replaces)]);
        sent.push(key);
    }
    if sent.is_empty() {
        reply.status("NOKEY");
        return Ok(());
    }

    let destination = Destination {
        host: String::from_utf8_lossy(&args[1]).into(),
        port: String::from_utf8_lossy(&args[2]).parse().unwrap_or(0),
        uses_tls: db.config().tls_cluster,
        credentials: credentials.iter().map(Vec::from).collect(),
    };
    let target = connect(server, db, &destination, Duration::from_millis(timeout as u64));
    let mut target = target.or(Err("IOERR error or timeout connecting to the client"))?;
    target.write_all(&requests).or(Err("IOERR error or timeout writing to target instance"))?;
    let (mut target, mut first_error, mut is_selected) = (BufReader::new(target), None, true);
    let preamble = std::iter::repeat_n(None, 1 + usize::from(!credentials.is_empty()));
    for key in preamble.chain(sent.into_iter().map(Some)) {
        let mut line = Vec::new();
        _ = target.by_ref().take(MAX_ANSWER).read_until(b'\n', &mut line);
        match (line.strip_suffix(b"\r\n"), key) {
            (Some([b'-', error @ ..]), _) => {
                is_selected &= key.is_some();
                first_error.get_or_insert_with(|| {
                    CommandError::quoting("ERR Target instance replied with error: ", error, "")
                });
            }
            (Some([b'+', ..]), Some(key)) if is_selected && !copies => {
                db.lookup_write(key).remove(Event::DEL);
                db.propagate([b"DEL", key]);
            }
            (Some([b'+', ..]), _) => {}
            _ => {
                return Err(first_error
                    .unwrap_or("IOERR error or timeout reading to target instance".into()));
            }
        }
    }
    if target.buffer().is_empty() {
        server.migrations.keep(destination, target.into_inner());
    }
    reply.ok();
    first_error.map_or(Ok(()), Err)
}

/// Valkey encodes some values its own way. In a cluster, the bus tells which nodes are Valkey.
fn target_at(server: &Server, host: &[u8], port: &[u8]) -> Target {
    let is_meant = |node: &Node| {
        [&node.address.ip, &node.client_ip, &node.hostname].iter().any(|name| is(host, name))
            && [node.address.port, node.address.tls_port]
                .iter()
                .any(|it| integer(port) == Ok((*it).into()))
    };
    let cluster = server.cluster.get().map(|member| member.lock());
    let is_valkey = cluster
        .is_some_and(|it| it.topology().nodes().any(|node| node.is_valkey && is_meant(node)));
    if is_valkey { Target::Valkey((9, 1)) } else { Target::NEWEST }
}

fn connect(
    server: &Server,
    db: &Call,
    to: &Destination,
    timeout: Duration,
) -> io::Result<Outbound> {
    let Some(kept) = server.migrations.take(to) else {
        let listeners = &server.acceptor.listeners;
        return Outbound::open(db.config(), listeners, (&to.host, to.port), to.uses_tls, timeout);
    };
    kept.socket.set_read_timeout(Some(timeout))?;
    kept.socket.set_write_timeout(Some(timeout))?;
    Ok(kept)
}
