//! What happened between one start of the server and its crash.
//!
//! The engine reports only positions: which requests a round has, and where a wait was ended. All
//! else is what the clients sent and received.

use super::data::Data;
use super::workload::Request;
use ostraca_engine::Round;
use ostraca_order::Plan;
use ostraca_runtime::clock;
use ostraca_test_support::Reply;
use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

pub type Shared = Rc<RefCell<History>>;

thread_local! {
    static RECORDING: RefCell<Option<Shared>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub struct History {
    /// The flags that the server was started with.
    pub flags: String,
    /// What it had loaded, if it got that far.
    pub start: Option<Data>,
    pub rounds_before_start: usize,
    /// A connection's index is one less than its id.
    pub connections: Vec<Connection>,
    /// In order of submission, which is that of their tickets.
    pub rounds: Vec<Submitted>,
    pub tickets: u64,
    /// What it held in the end, if it came to rest before the crash.
    pub end: Option<Data>,
    /// So many rounds had committed a good second before the crash.
    pub old_rounds: usize,
    pub had_power_cut: bool,
    pub clock_steps: usize,
    pub script_restarts: u64,
    pub tier: Option<ostraca_packing::TierFigures>,
}

#[derive(Default)]
pub struct Connection {
    pub requests: Vec<Request>,
    /// The replies that it received, with the pushes among them.
    pub replies: Vec<Reply>,
    /// How many of the requests have been in a round.
    pub planned: usize,
    pub has_left: bool,
}

pub struct Submitted {
    /// The ticket and its time. A round that needs no shard has none.
    pub ticket: Option<(u64, i64)>,
    /// Monotonic milliseconds.
    pub planned_at: i64,
    pub events: Vec<Event>,
}

pub struct Event {
    /// The index of the op in its round. A request has that of its batch's first op.
    op: usize,
    pub connection: usize,
    /// Without one, the connection's wait is ended.
    pub request: Option<usize>,
}

/// Has the engine's reports go to this history, or nowhere.
pub fn record(history: Option<Shared>) {
    RECORDING.set(history);
}

fn note(change: impl FnOnce(&mut History)) {
    RECORDING.with_borrow(|history| history.as_ref().map(|it| change(&mut it.borrow_mut())));
}

pub struct Recorder;

impl ostraca_engine::Trace for Recorder {
    fn submitted(&self, round: &Round) {
        note_round(round);
    }

    fn unblocked(&self, position: (u64, u32), client: u64) {
        note_unblocked(position, client);
    }

    fn withdrawn(&self, (ticket, _): (u64, u32), client: u64) {
        note(|history| {
            let connection = client as usize - 1;
            let is_meant = |round: &&mut Submitted| round.ticket.is_some_and(|it| it.0 == ticket);
            let events = &mut history.rounds.iter_mut().rfind(is_meant).unwrap().events;
            events.remove(events.iter().rposition(|it| it.connection == connection).unwrap());
            history.connections[connection].planned -= 1;
        });
    }
}

/// The planner calls this as soon as it has submitted a round.
fn note_round(round: &Round) {
    note(|history| {
        let ticket = (!round.shard_ids().is_empty()).then(|| (round.ticket(), round.time()));
        if ticket.is_some() {
            assert_eq!(round.ticket(), history.tickets, "tickets count without gaps");
            history.tickets += 1;
            let is_current = round.time() == clock::now();
            assert!(
                is_current || round.batches.is_empty(),
                "commands run at the time of the wall clock"
            );
        }
        let mut events = Vec::new();
        for batch in &round.batches {
            let (op, connection) = (batch.ops.start, batch.client.reference.id as usize - 1);
            let planned = batch.client.activity.commands.get() as usize;
            let first = std::mem::replace(&mut history.connections[connection].planned, planned);
            events.extend((first..planned).map(|it| Event { op, connection, request: Some(it) }));
        }
        history.rounds.push(Submitted { ticket, planned_at: round.planned_at, events });
    });
}

/// A blocked command is answered without having been served.
fn note_unblocked((ticket, op): (u64, u32), client: u64) {
    note(|history| {
        let is_meant = |round: &&mut Submitted| round.ticket.is_some_and(|it| it.0 == ticket);
        let events = &mut history.rounds.iter_mut().rfind(is_meant).unwrap().events;
        events.push(Event { op: op as usize, connection: client as usize - 1, request: None });
        events.sort_by_key(|event| event.op);
    });
}

impl History {
    /// In order of position, each with the index of its round.
    pub fn events(&self) -> impl Iterator<Item = (usize, &Event)> {
        let rounds = self.rounds.iter().enumerate();
        rounds.flat_map(|(index, round)| round.events.iter().map(move |event| (index, event)))
    }
}

impl fmt::Display for History {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "=== Started with {}", self.flags)?;
        if let Some(start) = &self.start {
            write!(out, "Loaded by {}:\n{start}", start.time)?;
        }
        for (number, (round, event)) in (1..).zip(self.events()) {
            if self.connections[event.connection].requests.is_empty() {
                // It is a replica's link.
                continue;
            }
            let place = match self.rounds[round].ticket {
                Some((ticket, time)) => format!("ticket {ticket} at {time}"),
                None => "no ticket".into(),
            };
            write!(out, "{number:4}. {place:28} client {:<2} ", event.connection + 1)?;
            let Connection { requests, replies, .. } = &self.connections[event.connection];
            match event.request.map(|index| (&requests[index], replies.get(index))) {
                Some((request, Some(reply))) => writeln!(out, "{request} -> {reply}")?,
                Some((request, None)) => writeln!(out, "{request}")?,
                None => writeln!(out, "stops waiting")?,
            }
        }
        if let Some(end) = &self.end {
            write!(out, "At rest by {}:\n{end}", end.time)?;
        }
        writeln!(out, "{}", if self.had_power_cut { "Power cut" } else { "Killed" })
    }
}
