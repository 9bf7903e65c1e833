//! Reads the reply of `DEBUG RECORD STOP`, whose format is in `engine/src/recorder.rs`.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail};

/// A round's pieces of work, in nanoseconds of CPU time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Round {
    pub worker: usize,
    /// The indexes of the rounds whose replies its connections had to get first.
    pub after: Vec<usize>,
    pub plan: u64,
    pub ticket: u64,
    /// Those that share a shard are in the order in which they must run.
    pub runs: Vec<Run>,
    pub encode: u64,
    pub commit: u64,
    /// The part of the AOF write that rounds share if they are written together.
    pub write: u64,
    /// The rest of it, which is this round's own.
    pub own_write: u64,
    pub deliver: u64,
    pub awaits_commit: bool,
}

/// A shard batch, or a barrier if it has several shards.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub shards: Vec<usize>,
    pub time: u64,
}

#[derive(Default)]
struct Entry {
    round: Round,
    clients: Option<Vec<u64>>,
    is_delivered: bool,
}

fn pieces(text: &str) -> impl Iterator<Item = Result<(&str, Vec<u64>)>> {
    text.lines().map(|line| {
        let (kind, numbers) = line.split_once(' ').unwrap_or((line, ""));
        Ok((kind, numbers.split(' ').map(str::parse).collect::<Result<_, _>>()?))
    })
}

/// The median time of the AOF writes in a record.
pub fn median_write(text: &str) -> Result<u64> {
    let mut times = Vec::new();
    for piece in pieces(text) {
        if let ("write", numbers) = piece? {
            times.push(numbers[0]);
        }
    }
    times.sort_unstable();
    Ok(times.get(times.len() / 2).copied().unwrap_or(0))
}

/// Returns the clients' rounds that lie wholly within the record, in ticket order.
///
/// `least_write` is what an AOF write costs however little it holds. The rest of a write is shared
/// out among its rounds.
pub fn parse(text: &str, least_write: u64) -> Result<Vec<Round>> {
    let mut entries = BTreeMap::<u64, Entry>::new();
    let (mut served, mut group) = (HashMap::<u64, u64>::new(), Vec::new());
    let mut last_commit = None;
    for piece in pieces(text) {
        let (kind, numbers) = piece?;
        match (kind, &numbers[..]) {
            ("serve", &[time, worker]) => *served.entry(worker).or_default() += time,
            ("release", &[time]) => {
                if let Some(ticket) = last_commit {
                    entries.entry(ticket).or_default().round.commit += time;
                }
            }
            ("write", &[time]) => {
                let (shared, count) = (time.min(least_write), group.len() as u64);
                for ticket in group.drain(..) {
                    let round = &mut entries.entry(ticket).or_default().round;
                    round.write = shared;
                    round.own_write = (time - shared) / count;
                }
            }
            (_, &[time, ticket, ref rest @ ..]) => {
                let Entry { round, clients, is_delivered } = entries.entry(ticket).or_default();
                match (kind, rest) {
                    // Cron runs by the clock, and a recording takes far longer than its replay.
                    ("plan", [_]) => {}
                    ("plan", [worker, ids @ ..]) => {
                        round.worker = *worker as usize;
                        round.plan = time + served.remove(worker).unwrap_or(0);
                        *clients = Some(ids.to_vec());
                    }
                    ("ticket", []) => round.ticket = time,
                    ("run", [_, ..]) => {
                        let shards = rest.iter().map(|&shard| shard as usize).collect();
                        round.runs.push(Run { shards, time });
                    }
                    ("encode", []) => round.encode = time,
                    ("finish", []) => round.commit += time,
                    ("commit", []) => {
                        round.commit += time;
                        group.push(ticket);
                        last_commit = Some(ticket);
                    }
                    ("deliver", &[awaits_commit]) => {
                        round.deliver = time;
                        round.awaits_commit = awaits_commit == 1;
                        *is_delivered = true;
                    }
                    _ => bail!("the record has an unknown piece: {kind} {numbers:?}"),
                }
            }
            _ => bail!("the record has an unknown piece: {kind} {numbers:?}"),
        }
    }
    let (mut rounds, mut last_round_of) = (Vec::new(), HashMap::new());
    for Entry { mut round, clients, is_delivered } in entries.into_values() {
        let Some(clients) = clients.filter(|_| is_delivered) else { continue };
        round.after.extend(clients.iter().filter_map(|id| last_round_of.get(id)));
        round.after.sort_unstable();
        round.after.dedup();
        last_round_of.extend(clients.into_iter().map(|id| (id, rounds.len())));
        rounds.push(round);
    }
    Ok(rounds)
}
