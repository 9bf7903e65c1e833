//! memcached's commands, over the strings of database 0.
//!
//! Invariant: each stands for a Redis command, whose ACL rules, statistics and `rename-command`
//! it shares, and goes through the same admission. So this port opens nothing that the other shuts.
//!
//! A handler's key is argument 1, and it writes memcached's text itself.

mod flags;
mod items;
mod meta;
mod server;
mod text;

pub use server::flush_when_due;

use super::prelude::*;
use super::{Registered, Registry};
use base64::prelude::{BASE64_STANDARD, Engine};
use ostraca_protocol::memcached::{BAD_FORMAT, MAX_KEY, number};
use std::sync::LazyLock;

const UNKNOWN: &str = "ERROR\r\n";
const BAD_TIME: &str = "CLIENT_ERROR invalid exptime argument\r\n";

type Handler = fn(&mut Keyspace, Args, &mut Reply) -> Outcome;

const fn keyed(flags: &'static [super::Flag], keys: &'static [Keys], run: Handler) -> Command {
    Command { arity: AtLeast(1), flags, keys, run, ..Command::DEFAULT }
}

const fn reading(run: Handler) -> Command {
    keyed(&[ReadOnly, Fast], &const { [Keys::at(1, Access::READS)] }, run)
}

const fn changing(run: Handler) -> Command {
    keyed(&[Write, Fast], &const { [Keys::at(1, Access::READS_AND_UPDATES)] }, run)
}

const fn storing(run: Handler) -> Command {
    keyed(&[Write, DenyOom, Fast], &const { [Keys::at(1, Access::READS_AND_UPDATES)] }, run)
}

const fn keyless(flags: &'static [super::Flag], reach: Reach, run: Handler) -> Command {
    Command { reach, ..keyed(flags, &[], run) }
}

macro_rules! commands {
    ($($name:ident as $redis_name:literal = $command:expr,)*) => {
        struct Commands {
            $($name: Registered,)*
        }

        static COMMANDS: LazyLock<Commands> = LazyLock::new(|| Commands {
            $($name: Registered::standing_for($redis_name, &const { Command { name: $redis_name, ..$command } }),)*
        });
    };
}

commands! {
    get as "get" = reading(text::get::<false>),
    get_last as "get" = reading(text::get::<true>),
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
    flush_all as "flushdb" = keyless(&[Write], Reach::Shards, server::flush_all),
    stats as "info" = keyless(&[Loading, Stale], Reach::Shards, server::stats),
    version as "echo" = keyless(&[Loading, Stale, Fast], Reach::Connection, server::version),
    log_in as "auth" = keyless(&[Loading, Stale, NoAuth, Session, SkipMonitor, SkipSlowlog], Reach::Connection, server::log_in),
    quit as "quit" = keyless(&[Loading, Stale, NoAuth, Session], Reach::Connection, server::quit),
}

/// What to do with a request.
pub enum Translation {
    Answer(&'static str),
    Run(&'static Registered),
    /// Run it with this in place of its key, which came in base64.
    RunWithKey(&'static Registered, Vec<u8>),
    /// Run `each` for every key from `first_key` on but the last, for which run `last`. The
    /// arguments before `first_key` follow the key.
    ForEachKey {
        each: &'static Registered,
        last: &'static Registered,
        first_key: usize,
    },
}

impl Translation {
    /// `words` have no data after them.
    pub fn oversized(words: Args) -> Self {
        let flags = if &words[0] == b"ms" { words.from(3) } else { Args::default() };
        Self::with_meta_key(&COMMANDS.oversized, &words[1], flags)
    }

    /// Until it has logged in, a connection's `set` carries a user and a password.
    pub fn before_login(words: Args) -> Self {
        match words.get(0) {
            Some(b"set") => Self::Run(&COMMANDS.log_in),
            Some(b"quit") => Self::Run(&COMMANDS.quit),
            _ => Self::Answer("CLIENT_ERROR unauthenticated\r\n"),
        }
    }

    /// Also tells whether the request ends in `noreply`.
    #[inline]
    pub fn of(words: Args) -> (Self, bool) {
        let all = &*COMMANDS;
        let says_noreply = |from_end: usize| {
            words.len() > from_end && &words[words.len() - from_end] == b"noreply"
        };
        let unless = |is_valid: bool, error, command| {
            if is_valid { Self::Run(command) } else { Self::Answer(error) }
        };
        let keyed = |is_valid, error, command| match words[1].len() {
            0..=MAX_KEY => unless(is_valid, error, command),
            _ => Self::Answer(BAD_FORMAT),
        };
        let translation = match (words.get(0).unwrap_or_default(), words.len()) {
            (b"get" | b"gets", 2..) => {
                return (Self::for_each_key(words, 1, &all.get, &all.get_last), false);
            }
            (b"set" | b"add" | b"replace" | b"append" | b"prepend" | b"cas", _) => {
                return (Self::Run(&all.store), says_noreply(2));
            }
            (b"gat" | b"gats", 2..) if number::<i64>(&words[1]).is_none() => Self::Answer(BAD_TIME),
            (b"gat" | b"gats", 2..) => {
                return (Self::for_each_key(words, 2, &all.gat, &all.gat_last), false);
            }
            ([b'm', _], _) => return (Self::meta(words), false),
            (b"incr" | b"decr", 3 | 4) => keyed(
                number::<u64>(&words[2]).is_some(),
                "CLIENT_ERROR invalid numeric delta argument\r\n",
                &all.count,
            ),
            (b"touch", 3 | 4) => keyed(number::<i64>(&words[2]).is_some(), BAD_TIME, &all.touch),
            (b"delete", 2) => return (keyed(true, "", &all.delete), false),
            (b"delete", count @ (3 | 4)) => {
                let usage =
                    "CLIENT_ERROR bad command line format.  Usage: delete <key> [noreply]\r\n";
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
            // `loglevel` is the operator's to set.
            (b"verbosity", 2 | 3) => {
                Self::Answer(if number::<u32>(&words[1]).is_some() { "OK\r\n" } else { BAD_FORMAT })
            }
            (b"stats", _) => return (Self::Run(&all.stats), false),
            (b"version", _) => return (Self::Run(&all.version), false),
            (b"quit", _) => Self::Run(&all.quit),
            _ => return (Self::Answer(UNKNOWN), false),
        };
        (translation, says_noreply(1))
    }

    #[inline]
    fn for_each_key(
        words: Args,
        first_key: usize,
        each: &'static Registered,
        last: &'static Registered,
    ) -> Self {
        match words.from(first_key) {
            keys if keys.iter().any(|key| key.len() > MAX_KEY) => Self::Answer(BAD_FORMAT),
            keys if keys.is_empty() => Self::Answer("END\r\n"),
            keys if keys.len() == 1 && first_key == 1 => Self::Run(last),
            _ => Self::ForEachKey { each, last, first_key },
        }
    }

    fn meta(words: Args) -> Self {
        let all = &*COMMANDS;
        let flags = flags::of_request(words);
        let command = match (&words[0], words.get(1)) {
            (b"mn", _) => return Self::Answer("MN\r\n"),
            (b"me", None) => return Self::Answer(BAD_FORMAT),
            (_, None) => return Self::Answer(UNKNOWN),
            (b"mg", _) if flags.iter().any(|flag| flag[0] == b'T') => &all.meta_get_and_touch,
            (b"mg", _) => &all.meta_get,
            (b"ms", _) => &all.meta_set,
            (b"md", _) => &all.meta_delete,
            (b"ma", _) => &all.meta_count,
            (b"me", _) => &all.meta_debug,
            _ => return Self::Answer(UNKNOWN),
        };
        if words[1].len() > MAX_KEY {
            return Self::Answer(BAD_FORMAT);
        }
        Self::with_meta_key(command, &words[1], flags)
    }

    fn with_meta_key(command: &'static Registered, key: &[u8], flags: Args) -> Self {
        match flags::asks_for_base64(flags).then(|| BASE64_STANDARD.decode(key)) {
            None => Self::Run(command),
            Some(Ok(key)) => Self::RunWithKey(command, key),
            Some(Err(_)) => Self::Answer("CLIENT_ERROR error decoding key\r\n"),
        }
    }
}

/// Whether `rename-command` has left the Redis command that this one stands for as it was.
#[inline]
pub fn is_enabled(registry: &Registry, command: &Registered) -> bool {
    !registry.has_renames
        || registry.find(command.name.as_bytes()).is_some_and(|found| found.id == command.id)
}
