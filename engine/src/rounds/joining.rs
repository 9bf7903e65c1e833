//! Joins a round's writes for the replicas before its turn to commit, so that commit has a few long
//! runs of bytes to pass on instead of every command.
//!
//! Invariant: the stream gets the same bytes. A run is of one database, passes no other effect that
//! concerns the stream, and has only requests of one command, which need no MULTI.

use super::Round;
use ostraca_buffers::Chain;
use ostraca_keyspace::Effect;

/// In place of a shard batch's index, for an effect whose bytes have been joined.
pub(super) const JOINED: usize = usize::MAX;

/// Replaces each run among the sorted `items` with one write, and returns the bytes of those. Writes
/// that no replica gets are dropped.
pub(super) fn join_writes<'b>(
    round: &Round,
    items: &mut Vec<(u32, usize, Effect)>,
    bytes_of: impl Fn(usize) -> &'b Chain,
) -> Chain {
    let mut joined = Chain::default();
    // The item that stands for the open run, and that run's database.
    let mut run: Option<(usize, u32)> = None;
    let mut kept = 0;
    // Where the current request ends, and whether it has several commands for the stream.
    let (mut request_end, mut is_several) = (0, false);
    for at in 0..items.len() {
        if at == request_end {
            let request = round.request_of(items[at].0);
            let own = items[at..].iter().take_while(|(op, ..)| round.request_of(*op) == request);
            request_end += own.clone().count();
            is_several = own.filter(|(.., effect)| is_streamed(effect)).count() > 1;
        }
        match &mut items[at] {
            (.., Effect::Write { targets, .. }) if !targets.replicas => continue,
            (_, index, Effect::Write { db, command, .. }) if !is_several => {
                let start = joined.mark();
                joined.append(bytes_of(*index).part(command.clone()));
                if let Some((first, _)) = run.filter(|(_, open)| open == db) {
                    if let (.., Effect::Write { command, .. }) = &mut items[first] {
                        command.end = joined.mark();
                    }
                    continue;
                }
                *index = JOINED;
                *command = start..joined.mark();
                run = Some((kept, *db));
            }
            (.., Effect::Write { .. } | Effect::Relay { .. } | Effect::Control(_)) => run = None,
            _ => {}
        }
        items.swap(kept, at);
        kept += 1;
    }
    items.truncate(kept);
    joined
}

fn is_streamed(effect: &Effect) -> bool {
    match effect {
        Effect::Write { targets, .. } => targets.replicas,
        effect => matches!(effect, Effect::Relay { .. }),
    }
}
