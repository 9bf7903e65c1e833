//! The logs of SLOWLOG and COMMANDLOG: the latest commands that were slow or large.
//!
//! Invariant: settings bound the number of entries, and the arguments and bytes of each.

use super::secrets::redacted;
use ostraca_commands::Registered;
use ostraca_config::Config;
use ostraca_keyspace::client::Client;
use ostraca_protocol::Args;
use ostraca_runtime::clock;
use std::collections::{BTreeMap, VecDeque};

pub struct Entry {
    command: usize,
    /// Unix seconds.
    pub time: i64,
    /// Microseconds, or bytes.
    pub amount: u64,
    pub arguments: Vec<Vec<u8>>,
    pub address: String,
    pub client_name: Vec<u8>,
}

impl Entry {
    pub fn new(
        config: &Config,
        client: &Client,
        command: &Registered,
        args: Args<'_>,
        amount: u64,
    ) -> Self {
        let shortened = |argument: &[u8]| match argument
            .split_at_checked(config.slowlog_entry_max_string_len)
        {
            Some((kept, rest @ [_, ..])) => {
                [kept, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
            }
            _ => argument.to_vec(),
        };
        let most = config.slowlog_entry_max_argc;
        let mut arguments: Vec<_> = redacted(command, args).take(most).map(shortened).collect();
        if args.len() > most {
            arguments[most - 1] = format!("... ({} more arguments)", args.len() - most + 1).into();
        }
        Self {
            command: command.id,
            time: clock::now() / 1000,
            amount,
            arguments,
            address: client.peer.address.clone(),
            client_name: client.session().name.clone(),
        }
    }
}

/// Totals over slow commands, including those that SLOWLOG has dropped.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub count: u64,
    pub microseconds: u64,
    pub most_microseconds: u64,
}

impl Tally {
    pub fn plus(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            microseconds: self.microseconds + other.microseconds,
            most_microseconds: self.most_microseconds.max(other.most_microseconds),
        }
    }
}

#[derive(Default)]
pub struct Log {
    /// Newest first, each with its id.
    pub entries: VecDeque<(i64, Entry)>,
    /// By command id. Only the log of slow commands has them.
    pub tallies: BTreeMap<usize, Tally>,
    next_id: i64,
}

impl Log {
    pub fn add_slow(&mut self, entry: Entry, most: usize) {
        let (tally, microseconds) = (self.tallies.entry(entry.command).or_default(), entry.amount);
        *tally = tally.plus(Tally { count: 1, microseconds, most_microseconds: microseconds });
        self.add(entry, most);
    }

    pub fn add(&mut self, entry: Entry, most: usize) {
        self.entries.push_front((self.next_id, entry));
        self.entries.truncate(most);
        self.next_id += 1;
    }
}
