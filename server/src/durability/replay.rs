//! Runs the AOF's commands through the engine, with expiry off.
//!
//! As in Redis, a command that is unknown stops the load, and one that fails is only reported.

use super::{Outcome, load};
use crate::durability::Durability;
use ostraca_commands::Flag;
use ostraca_commands::data::sketches::FromRedis;
use ostraca_config::PropagationErrors;
use ostraca_engine::{Context, Mail, ReplayBatch};
use ostraca_keyspace::client::{CallerFlags, Client};
use ostraca_keyspace::{UNREADABLE, packing};
use ostraca_persistence::aof::Commands;
use ostraca_protocol::{Args, Limits, Parsed, parse};
use ostraca_runtime::redact;
use ostraca_runtime::threads::receive;
use ostraca_text::parse_i64;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

const BATCH_BYTES: usize = 64 * 1024;
const BATCHES_AHEAD: usize = 4;
/// Nothing is read ahead of a batch of this size, since it may free as much as it takes.
const HUGE_BATCH: usize = 8 << 20;

pub struct Replay<'s> {
    durability: &'s Durability,
    client: Arc<Client>,
    /// A command that fails ends the replay. Otherwise it is only reported.
    is_strict: bool,
    database: u32,
    /// The failures of each batch under way. Each channel closes when its batch is done.
    running: VecDeque<Receiver<String>>,
}

impl<'s> Replay<'s> {
    pub fn new(durability: &'s Durability, is_strict: bool) -> Self {
        let client = Arc::clone(&durability.replayer);
        Self { durability, client, is_strict, database: 0, running: VecDeque::new() }
    }

    /// For an AOF that Redis wrote.
    pub fn of_redis(durability: &'s Durability) -> Self {
        let client = Client::internal(CallerFlags::REPLAY);
        client.session().attachments.insert(FromRedis);
        Self { client: Arc::new(client), ..Self::new(durability, false) }
    }

    /// `next` appends whole commands and returns how many bytes of its files it has read, or
    /// `None` at the end.
    pub fn run(mut self, mut next: impl FnMut(&mut Commands) -> Outcome<Option<u64>>) -> Outcome {
        let (mut commands, mut published) = (Commands::default(), 0);
        while let Some(offset) = next(&mut commands)? {
            if commands.open.len() >= BATCH_BYTES {
                commands.closed.push(std::mem::take(&mut commands.open));
            }
            for bytes in commands.closed.drain(..) {
                let ahead = if bytes.len() < HUGE_BATCH { BATCHES_AHEAD } else { 0 };
                let engine = &self.durability.engine;
                packing::wait_for_room(&engine.shared, || engine.state());
                self.submit(bytes)?;
                self.wait(ahead)?;
                load::advance(self.durability, offset - published);
                published = offset;
            }
        }
        self.submit(commands.open)?;
        self.wait(0)
    }

    fn submit(&mut self, bytes: Vec<u8>) -> Outcome {
        const LIMITS: Limits = Limits { max_bulk: u32::MAX as usize, authenticated: true };
        let durability = self.durability;
        if u32::try_from(bytes.len()).is_err() {
            return Err("the AOF has a transaction of 4 GiB or more".into());
        }
        let databases = durability.engine.state().config.databases;
        let mut words = Vec::new();
        let mut writes = Vec::new();
        let mut at = 0;
        loop {
            let first = words.len();
            let Parsed::Array { end } = parse(&bytes, at, LIMITS, &mut words)? else { break };
            at = end;
            let args = Args::new(&bytes, &words[first..]);
            if args.len() == 2 && args[0].eq_ignore_ascii_case(b"select") {
                let number =
                    parse_i64(&args[1]).filter(|number| (0..databases as i64).contains(number));
                self.database = number.ok_or_else(|| {
                    format!("{} needs `databases` raised", redact::command(args.iter()))
                })? as u32;
            } else if !args.is_empty() {
                let command = match durability.engine.commands.resolve(args) {
                    Ok(command) => command,
                    Err((Some(_), _)) => {
                        self.report(format!(
                            "replaying {} failed: wrong number of arguments",
                            redact::command(args.iter())
                        ))?;
                        continue;
                    }
                    Err((None, _)) => {
                        return Err(format!(
                            "the AOF has {}, which is no command that ostraca knows",
                            redact::command(args.iter())
                        )
                        .into());
                    }
                };
                // Reads are skipped. Redis 5 and 6 also write SCRIPT LOAD to the AOF, for EVALSHA.
                if command.is(Flag::Write)
                    || command.is(Flag::MayReplicate)
                    || args[0].eq_ignore_ascii_case(b"script")
                {
                    writes.push((command, self.database, first..words.len()));
                }
            }
        }
        let mut batch = ReplayBatch::new(bytes, words);
        for (command, database, spans) in writes {
            batch.add(&durability.engine, command, database, spans);
        }
        let (failures, receiver) = channel();
        let fail = move |_: &Context<'_>, failure| _ = failures.send(failure);
        let tasks = Arc::new(batch).tasks(&durability.engine, &self.client, |_| true, fail);
        durability.engine.mail.send(0, Mail::Tasks(tasks));
        self.running.push_back(receiver);
        Ok(())
    }

    fn wait(&mut self, at_most: usize) -> Outcome {
        let excess = self.running.len().saturating_sub(at_most);
        let done: Vec<_> = self.running.drain(..excess).collect();
        for batch in done {
            while let Some(failure) = receive(&batch) {
                self.report(failure)?;
            }
        }
        Ok(())
    }

    fn report(&self, failure: String) -> Outcome {
        let behavior = self.durability.engine.state().config.propagation_error_behavior;
        // The AOF is sound then, and going on would lose one of its writes.
        let is_tier_fault = failure.contains(UNREADABLE);
        if self.is_strict || is_tier_fault || behavior == PropagationErrors::Panic {
            return Err(failure.into());
        }
        log::error!("{failure}");
        Ok(())
    }
}
