//! Verifies files without loading them.

use crate::aof::{AofReader, Commands, Ending};
use crate::rdb::{Reader, Record};
use crate::{Error, Input, Saved};
use ostraca_storage::collections::Limits;

pub struct Report {
    pub keys: u64,
    /// The rounds of writes that can be replayed.
    pub rounds: u64,
    pub snapshot_damage: Vec<Error>,
    pub aof_damage: Option<Error>,
    /// Where the sound part of the AOFs ends, and so where a repair cuts them.
    pub ending: Ending,
}

pub fn check(Saved { snapshot, mut aof }: Saved) -> Report {
    let mut keys = 0;
    let mut snapshot_damage = Vec::new();
    for input in snapshot {
        match check_rdb(input) {
            Ok(count) => keys += count,
            Err(damage) => snapshot_damage.push(damage),
        }
    }
    let (rounds, aof_damage) = read_through(&mut aof);
    Report { keys, rounds, snapshot_damage, aof_damage, ending: aof.ending() }
}

/// Returns the number of keys.
pub fn check_rdb(mut input: Input<'_>) -> Result<u64, Error> {
    let mut keys = 0;
    Reader::read(&mut input, Limits::default(), |record, _| {
        keys += u64::from(matches!(record, Record::Key { .. }));
        Ok(())
    })?;
    Ok(keys)
}

fn read_through(aof: &mut AofReader) -> (u64, Option<Error>) {
    let mut rounds = 0;
    let mut commands = Commands::default();
    loop {
        commands.clear();
        match aof.next_round(&mut commands) {
            Ok(true) => rounds += 1,
            end => return (rounds, end.err()),
        }
    }
}
