//! memcached's commands, over the strings of one database.
//!
//! Invariant: each stands for a Redis command, whose ACL rules, statistics and `rename-command` it
//! shares, and passes the same checks. So this port allows nothing that the Redis port forbids.
//!
//! A handler's key is argument 1, and it writes its protocol's reply itself.

mod admin;
mod binary;
mod flags;
mod items;
mod meta;
mod stats;
mod text;

pub use admin::flush_when_due;

use crate::admin::Command as AdminCommand;
use crate::host::Run;
use base64::prelude::{BASE64_STANDARD, Engine};
use ostraca_commands::prelude::*;
use ostraca_commands::{Flag, Registered, Routing};
use ostraca_commands::{Handler as Resolved, Table};
use ostraca_engine::{Action, MemcachedRequest, Translation};
use ostraca_protocol::memcached::binary::{Opcode, Packet, Status};
use ostraca_protocol::memcached::{BAD_FORMAT, MAX_KEY, number};

const UNKNOWN: &str = "ERROR\r\n";
const BAD_TIME: &str = "CLIENT_ERROR invalid exptime argument\r\n";
const LOGS_IN: &[Flag] = &[Loading, Stale, NoAuth, Session, Identity, SkipMonitor, SkipSlowlog];

type Handler = fn(&mut Keyspace, Args, &mut Reply) -> Outcome;

const fn keyed(flags: &'static [Flag], keys: &'static [Keys], run: Handler) -> Command {
    Command { arity: AtLeast(1), flags, keys, run, ..Command::DEFAULT }
}

const fn reading(run: Handler) -> Command {
    keyed(&[ReadOnly, Fast], &const { [Keys::at(1, Access::READS)] }, run)
}

const fn coalescing(run: Handler) -> Command {
    Command { flags: &[ReadOnly, Fast, Coalesces], ..reading(run) }
}

const fn changing(run: Handler) -> Command {
    keyed(&[Write, Fast], &const { [Keys::at(1, Access::READS_AND_UPDATES)] }, run)
}

const fn storing(run: Handler) -> Command {
    keyed(&[Write, DenyOom, Fast], &const { [Keys::at(1, Access::READS_AND_UPDATES)] }, run)
}

const fn keyless(flags: &'static [Flag], run: Run) -> AdminCommand {
    AdminCommand { arity: AtLeast(1), flags, run, ..AdminCommand::DEFAULT }
}

macro_rules! commands {
    (data { $($name:ident as $redis_name:literal = $command:expr,)* }
     admin { $($admin_name:ident as $admin_redis_name:literal = $admin_command:expr,)* }) => {
        pub struct MemcachedCommands {
            $($name: Registered,)*
            $($admin_name: Registered,)*
        }

        impl MemcachedCommands {
            pub fn new(
                table: &Table,
                mut resolve: impl FnMut(&AdminCommand) -> (Routing, Resolved),
            ) -> Self {
                let data = |command| table.stand_in(&command, Table::resolve_data(&command));
                let mut admin = |command| table.stand_in(&command, resolve(&command));
                Self {
                    $($name: data(Command { name: $redis_name, ..$command }),)*
                    $($admin_name: admin(AdminCommand { name: $admin_redis_name, ..$admin_command }),)*
                }
            }
        }
    };
}

commands! {
    data {
        get as "get" = coalescing(text::get::<false>),
        get_last as "get" = coalescing(text::get::<true>),
        gat as "getex" = changing(text::gat::<false>),
        gat_last as "getex" = changing(text::gat::<true>),
        store as "set" = storing(text::store),
        oversized as "set" = changing(text::oversized),
        count as "incrby" = storing(text::count),
        touch as "expire" = changing(text::touch),
        delete as "del" = changing(text::delete),
        meta_get as "get" = reading(meta::get),
        meta_get_and_touch as "getex" = changing(meta::get),
        meta_set as "set" = storing(meta::set),
        meta_delete as "del" = changing(meta::delete),
        meta_count as "incrby" = storing(meta::count),
        meta_debug as "get" = reading(meta::debug),
        binary_get as "get" = coalescing(binary::get),
        binary_gat as "getex" = changing(binary::get),
        binary_touch as "expire" = changing(binary::get),
        binary_store as "set" = storing(binary::store),
        binary_delete as "del" = changing(binary::delete),
        binary_count as "incrby" = storing(binary::count),
    }
    admin {
        flush_all as "flushdb" = keyless(&[Write, EndsBatch, Purges], Run::Shards(admin::flush_all)),
        stats as "info" = keyless(&[Loading, Stale], Run::Shards(stats::stats)),
        reset as "config|resetstat" = keyless(&[Loading, Stale, EndsBatch], Run::Global(|server, db, args, reply| stats::reset(server, db, args, reply))),
        limit_memory as "config|set" = keyless(&[Loading, Stale, EndsBatch], Run::Global(|server, db, args, reply| admin::limit_memory(server, db, args, reply))),
        cachedump as "keys" = keyless(&[ReadOnly], Run::Shards(stats::cachedump)),
        metadump as "keys" = keyless(&[ReadOnly], Run::Shards(stats::metadump)),
        version as "echo" = keyless(&[Loading, Stale, Fast], Run::Connection(admin::version)),
        early_version as "hello" = keyless(&[Loading, Stale, NoAuth], Run::Connection(admin::version)),
        log_in as "auth" = keyless(LOGS_IN, Run::Connection(admin::log_in)),
        authenticate as "auth" = keyless(LOGS_IN, Run::Connection(admin::authenticate)),
        quit as "quit" = keyless(&[Loading, Stale, NoAuth, Session], Run::Connection(admin::quit)),
    }
}

pub fn translate(all: &'static MemcachedCommands, request: MemcachedRequest<'_>) -> Translation {
    let (MemcachedRequest::Whole(words)
    | MemcachedRequest::Unauthenticated(words)
    | MemcachedRequest::Oversized(words)) = request;
    let (action, is_silent) = match request {
        _ if let Some(packet) = Packet::of(words) => (binary_action(all, packet, &request), false),
        MemcachedRequest::Whole(words) => action_of(all, words),
        MemcachedRequest::Unauthenticated(words) => (before_login(all, words), false),
        MemcachedRequest::Oversized(words) => {
            (oversized(all, words), &words[words.len() - 1] == b"noreply")
        }
    };
    Translation { action, is_silent }
}

#[inline]
fn binary_action(
    all: &'static MemcachedCommands,
    packet: Packet,
    request: &MemcachedRequest<'_>,
) -> Action {
    use Opcode::*;
    let (status, run) = (|status| Action::Respond(status, ""), Action::Run);
    let has_key = !packet.key.is_empty();
    let needs_login = matches!(request, MemcachedRequest::Unauthenticated(_));
    let is_oversized = matches!(request, MemcachedRequest::Oversized(_));
    let has_value = is_oversized || !packet.value.is_empty();
    match (packet.opcode, has_key, packet.extras.len(), has_value) {
        (Unknown, ..) => status(Status::UnknownCommand),
        _ if packet.key.len() > MAX_KEY => status(Status::Invalid),
        (Set | Add | Replace, true, 8, _) | (Append | Prepend, true, 0, _) => {
            run(if is_oversized { &all.oversized } else { &all.binary_store })
        }
        (Get | GetWithKey, true, 0, false) => run(&all.binary_get),
        (GetAndTouch | GetAndTouchWithKey, true, 4, false) => run(&all.binary_gat),
        (Touch, true, 4, false) => run(&all.binary_touch),
        (Delete, true, 0, false) => run(&all.binary_delete),
        (Increment | Decrement, true, 20, false) => run(&all.binary_count),
        (Flush, false, 0 | 4, false) => run(&all.flush_all),
        (Stat, _, 0, false) => run(if packet.key == b"reset" { &all.reset } else { &all.stats }),
        (Noop, false, 0, false) | (Verbosity, false, 4, false) => status(Status::Ok),
        // Some clients ask for the version before they log in.
        (Version, false, 0, false) => {
            run(if needs_login { &all.early_version } else { &all.version })
        }
        (Quit, false, 0, false) => run(&all.quit),
        (ListMechanisms, false, 0, false) => Action::Respond(Status::Ok, "PLAIN"),
        (Authenticate, true, 0, _) => run(&all.authenticate),
        _ => status(Status::Invalid),
    }
}

/// The action for a store whose value is too large. `words` is its command line, without the data.
fn oversized(all: &'static MemcachedCommands, words: Args) -> Action {
    let flags = if &words[0] == b"ms" { words.from(3) } else { Args::default() };
    with_meta_key(&all.oversized, &words[1], flags)
}

/// Until it has logged in, a connection's `set` carries a user and a password.
fn before_login(all: &'static MemcachedCommands, words: Args) -> Action {
    match words.get(0) {
        Some(b"set") => Action::Run(&all.log_in),
        Some(b"quit") => Action::Run(&all.quit),
        _ => Action::Answer("CLIENT_ERROR unauthenticated\r\n"),
    }
}

/// Chooses the command for a request, and tells whether the request ends in `noreply`.
#[inline]
fn action_of(all: &'static MemcachedCommands, words: Args) -> (Action, bool) {
    let says_noreply =
        |from_end: usize| words.len() > from_end && &words[words.len() - from_end] == b"noreply";
    let unless = |is_valid: bool, error, command| {
        if is_valid { Action::Run(command) } else { Action::Answer(error) }
    };
    let keyed = |is_valid, error, command| match words[1].len() {
        0..=MAX_KEY => unless(is_valid, error, command),
        _ => Action::Answer(BAD_FORMAT),
    };
    let action = match (words.get(0).unwrap_or_default(), words.len()) {
        (b"get" | b"gets", 2..) => {
            return (for_each_key(words, 1, &all.get, &all.get_last), false);
        }
        (b"set" | b"add" | b"replace" | b"append" | b"prepend" | b"cas", _) => {
            return (Action::Run(&all.store), says_noreply(2));
        }
        (b"gat" | b"gats", 2..) if number::<i64>(&words[1]).is_none() => Action::Answer(BAD_TIME),
        (b"gat" | b"gats", 2..) => {
            return (for_each_key(words, 2, &all.gat, &all.gat_last), false);
        }
        ([b'm', _], _) => return (meta_action(all, words), false),
        (b"incr" | b"decr", 3 | 4) => keyed(
            number::<u64>(&words[2]).is_some(),
            "CLIENT_ERROR invalid numeric delta argument\r\n",
            &all.count,
        ),
        (b"touch", 3 | 4) => keyed(number::<i64>(&words[2]).is_some(), BAD_TIME, &all.touch),
        (b"delete", 2) => return (keyed(true, "", &all.delete), false),
        (b"delete", count @ (3 | 4)) => {
            let usage = "CLIENT_ERROR bad command line format.  Usage: delete <key> [noreply]\r\n";
            keyed(
                usize::from(&words[2] == b"0") + usize::from(says_noreply(1)) == count - 2,
                usage,
                &all.delete,
            )
        }
        (b"flush_all", count @ 1..=3) => {
            let has_delay = count > 1 + usize::from(says_noreply(1));
            unless(!has_delay || number::<i64>(&words[1]).is_some(), BAD_TIME, &all.flush_all)
        }
        // The command changes nothing, since only the operator may set `loglevel`.
        (b"verbosity", 2 | 3) => {
            Action::Answer(if number::<u32>(&words[1]).is_some() { "OK\r\n" } else { BAD_FORMAT })
        }
        (b"stats", _) => {
            let command = match words.get(1) {
                Some(b"reset") => &all.reset,
                Some(b"cachedump") => &all.cachedump,
                _ => &all.stats,
            };
            return (Action::Run(command), false);
        }
        (b"lru_crawler", 3) if &words[1] == b"metadump" => {
            return (Action::Run(&all.metadump), false);
        }
        (b"cache_memlimit", 2 | 3) => Action::Run(&all.limit_memory),
        (b"version", _) => return (Action::Run(&all.version), false),
        (b"quit", _) => Action::Run(&all.quit),
        _ => return (Action::Answer(UNKNOWN), false),
    };
    (action, says_noreply(1))
}

#[inline]
fn for_each_key(
    words: Args,
    first_key: usize,
    each: &'static Registered,
    last: &'static Registered,
) -> Action {
    match words.from(first_key) {
        keys if keys.iter().any(|key| key.len() > MAX_KEY) => Action::Answer(BAD_FORMAT),
        keys if keys.is_empty() => Action::Answer("END\r\n"),
        keys if keys.len() == 1 && first_key == 1 => Action::Run(last),
        _ => Action::ForEachKey { each, last, first_key },
    }
}

fn meta_action(all: &'static MemcachedCommands, words: Args) -> Action {
    let flags = flags::of_request(words);
    let command = match (&words[0], words.get(1)) {
        (b"mn", _) => return Action::Answer("MN\r\n"),
        (b"me", None) => return Action::Answer(BAD_FORMAT),
        (_, None) => return Action::Answer(UNKNOWN),
        (b"mg", _) if flags.iter().any(|flag| flag[0] == b'T') => &all.meta_get_and_touch,
        (b"mg", _) => &all.meta_get,
        (b"ms", _) => &all.meta_set,
        (b"md", _) => &all.meta_delete,
        (b"ma", _) => &all.meta_count,
        (b"me", _) => &all.meta_debug,
        _ => return Action::Answer(UNKNOWN),
    };
    if words[1].len() > MAX_KEY {
        return Action::Answer(BAD_FORMAT);
    }
    with_meta_key(command, &words[1], flags)
}

fn with_meta_key(command: &'static Registered, key: &[u8], flags: Args) -> Action {
    match flags::asks_for_base64(flags).then(|| BASE64_STANDARD.decode(key)) {
        None => Action::Run(command),
        Some(Ok(key)) => Action::RunWithKey(command, key),
        Some(Err(_)) => Action::Answer("CLIENT_ERROR error decoding key\r\n"),
    }
}
