//! Compares a history, and the data that was recovered after it, with the oracle.

use super::data::Data;
use super::history::{Connection, Event, History, Submitted};
use super::oracle::Oracle;
use ostraca_test_support::Reply;

/// What the settings promise of a crash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Promise {
    /// What SAVE or WAITAOF has confirmed survives.
    Confirmed,
    /// So does what is over a second old.
    Old,
    /// So does all that came before any reply from a shard.
    Acknowledged,
}

#[derive(Clone, Default)]
struct Progress {
    sent: usize,
    answered: usize,
    /// The monotonic time of its last request.
    since: i64,
}

struct Check<'h> {
    history: &'h History,
    promise: Promise,
    oracle: Oracle,
    connections: Vec<Progress>,
    /// How many events have been played, and how many must survive the crash.
    played: usize,
    promised: usize,
}

/// Panics at the first difference. Returns whether the crash lost anything.
pub fn check(history: &History, recovered: &Data, promise: Promise) -> bool {
    let start = history.start.as_ref().expect("the server had loaded");
    let mut check = Check {
        history,
        promise,
        oracle: Oracle::new(history, start),
        connections: vec![Progress::default(); history.connections.len()],
        played: 0,
        promised: promised_events(history, promise),
    };
    let mut survivors = start.becomes(recovered).then_some(0);
    for round in &history.rounds[history.rounds_before_start..] {
        if let Some((_, time)) = round.ticket {
            check.oracle.advance_to(time);
        }
        for event in &round.events {
            check.play(round, event);
            let is_wanted = survivors < Some(check.promised) && check.played >= check.promised;
            if is_wanted && check.oracle.data().becomes(recovered) {
                survivors = Some(check.played);
            }
        }
    }
    let data = check.oracle.data();
    if let Some(end) = &history.end {
        // Cron may have had a round after the data was read, which took the oracle further.
        let agrees = if data.time > end.time { end.becomes(&data) } else { data.becomes(end) };
        assert!(agrees, "the data at rest should be:\n{data}");
    }
    check.check_endings();
    assert!(
        survivors >= Some(check.promised) || may_hold_part_of_a_purge(history, promise),
        "the data recovered by {} is that of no prefix of {} events or more",
        recovered.time,
        check.promised
    );
    !data.becomes(recovered)
}

/// The AOF may end among the removals of a purge, unless it is promised to hold its answer. A
/// snapshot never does.
fn may_hold_part_of_a_purge(history: &History, promise: Promise) -> bool {
    let has_unconfirmed = |Connection { requests, replies, planned, .. }: &Connection| {
        let confirmed = if promise == Promise::Acknowledged { replies.len() } else { 0 };
        requests[..*planned].iter().skip(confirmed).any(|it| it.name() == "CACHE.PURGE")
    };
    history.flags.contains("appendonly yes") && history.connections.iter().any(has_unconfirmed)
}

/// All but what only the oracle can tell: where a blocked command was served, or a push was made.
fn promised_events(history: &History, promise: Promise) -> usize {
    let is_promised = |round: usize, event: &Event| {
        let Connection { requests, replies, .. } = &history.connections[event.connection];
        let exchange = event.request.and_then(|it| Some((requests[it].name(), replies.get(it)?)));
        let is_confirmed = match exchange {
            Some(("SAVE", reply)) => !reply.is_error(),
            Some(("WAITAOF", Reply::Array(counts))) => counts[0].integer() == 1,
            _ => false,
        };
        let is_acknowledged = exchange.is_some() && history.rounds[round].ticket.is_some();
        is_confirmed
            || promise != Promise::Confirmed && round < history.old_rounds
            || promise == Promise::Acknowledged && is_acknowledged
    };
    let events = (1..).zip(history.events());
    events.filter(|(_, (round, event))| is_promised(*round, event)).last().map_or(0, |it| it.0)
}

impl Check<'_> {
    fn play(&mut self, round: &Submitted, &Event { connection, request, .. }: &Event) {
        self.played += 1;
        let (number, client) = (self.played, connection + 1);

        let Connection { requests, has_left, .. } = &self.history.connections[connection];
        let progress = &mut self.connections[connection];
        let is_blocked = progress.answered < progress.sent;
        if let Some(index) = request {
            assert!(index == progress.sent, "event {number} is out of its connection's order");
            assert!(!is_blocked, "at event {number}, client {client} should still be blocked");
            progress.sent = index + 1;
            progress.since = round.planned_at;
            self.oracle.run(connection, &requests[index]);
        } else {
            assert!(is_blocked, "by event {number}, client {client} should have been served");
            let deadline = requests[progress.answered].patience().map(|it| progress.since + it);
            let is_due = *has_left || deadline.is_some_and(|it| it <= round.planned_at);
            assert!(is_due, "event {number} ends a wait early");
            self.oracle.time_out(connection);
        }
        for (index, Connection { requests, .. }) in self.history.connections.iter().enumerate() {
            let Progress { sent, answered, .. } = self.connections[index];
            if answered < sent || sent > 0 && requests[0].name() == "PSUBSCRIBE" {
                self.compare_replies(index, round.ticket.is_some());
            }
        }
    }

    fn compare_replies(&mut self, connection: usize, has_ticket: bool) {
        let Connection { requests, replies, .. } = &self.history.connections[connection];
        for mut expected in self.oracle.receive(connection) {
            let index = self.connections[connection].answered;
            self.connections[connection].answered += 1;
            let Some(mut reply) = replies.get(index).cloned() else { continue };
            if has_ticket && self.promise == Promise::Acknowledged {
                self.promised = self.promised.max(self.played);
            }
            let request = requests.get(index);
            if request.is_some_and(|request| request.is_unordered()) {
                for items in [&mut reply, &mut expected].into_iter().flat_map(Reply::items_mut) {
                    items.sort();
                }
            }
            assert!(
                reply == expected || request.is_some_and(|request| request.is_upkeep()),
                "at event {}, client {} should get {expected}, but got {reply}",
                self.played,
                connection + 1
            );
        }
    }

    /// Checks that every reply had a request, and that a server that went idle owes no reply.
    fn check_endings(&self) {
        for (client, (connection, progress)) in
            (1..).zip(self.history.connections.iter().zip(&self.connections))
        {
            let (
                Connection { requests, replies, has_left, .. },
                &Progress { sent, answered, since },
            ) = (connection, progress);
            assert!(
                replies.len() <= answered,
                "client {client} got {} from nowhere",
                replies[answered]
            );
            if self.history.end.is_none() {
                continue;
            }
            let end = self.history.rounds.last().map_or(0, |round| round.planned_at);
            let is_blocked = answered < sent;
            if *has_left {
                assert!(!is_blocked, "client {client} has left, but is still blocked");
            } else if is_blocked {
                let deadline = requests[answered].patience().map(|it| since + it);
                assert!(
                    deadline.is_none_or(|it| it + 1 >= end),
                    "client {client} should have timed out"
                );
            } else {
                assert!(sent == requests.len(), "client {client} has requests that never ran");
            }
            assert!(*has_left || replies.len() == answered, "client {client} lacks a reply");
        }
    }
}
