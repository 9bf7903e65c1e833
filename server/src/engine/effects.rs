//! What steps leave behind for retirement to act on, in order of place.

use super::Event;
use crate::client::ClientRef;
use crate::memory::Uncounted;
use crate::messaging::Notice;
use crate::persistence::LogOrder;
use ostraca_config::KeyspaceEvents;
use ostraca_order::Lane;
use ostraca_protocol::ArgBuffer;
use std::ops::Range;
use std::sync::Arc;

/// A range is of the [`Effects::bytes`] beside it.
pub enum Effect {
    /// A command in RESP, as a log or a replica gets it. `lane` is the lowest that its step held.
    Write {
        lane: Lane,
        db: u32,
        command: Range<usize>,
    },
    /// The same, for replicas only.
    Relay {
        db: u32,
        command: Range<usize>,
    },
    Log(Box<LogOrder>),
    Stream(crate::replication::Order),
    Notice(Notice),
    /// A blocked connection's reply.
    Answer {
        client: ClientRef,
        reply: Vec<u8>,
    },
    /// A line of MONITOR.
    Shown {
        monitors: Arc<[ClientRef]>,
        line: Range<usize>,
    },
    /// A keyspace event. `fields` are those of a hash that it concerns.
    Event {
        db: u32,
        event: Event,
        channels: KeyspaceEvents,
        key: Range<usize>,
        fields: Option<Box<ArgBuffer>>,
    },
    /// A key changed, or all did, which clients that cache it must hear.
    Changed {
        by: Option<ClientRef>,
        key: Option<Range<usize>>,
    },
}

/// The effects of one part of a round.
#[derive(Default)]
pub struct Effects {
    pub bytes: Vec<u8>,
    /// Each with the index of its step, ascending.
    pub items: Vec<(u32, Effect)>,
    /// What evictions have made the two grow by.
    pub uncounted: Uncounted,
}

impl Effects {
    pub fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        start..self.bytes.len()
    }
}
