//! What one thread can ask of a worker.

use super::{Round, Task};
use crate::client::ClientRef;
use crate::net::Arrival;
use ostraca_order::Lane;
use std::ops::Range;
use std::sync::Arc;

pub enum Mail {
    Connection(Box<Arrival>),
    /// The lane has work that nobody else will do.
    Drain(Lane),
    Tasks(Vec<Task>),
    /// A round of this worker's may be answered. The pushes are those of the same round.
    Done(Arc<Round>, Pushes),
    /// The pushes of a round that has no replies left for this worker.
    Pushes(Pushes),
    /// The reply that a blocked connection has been waiting for.
    Answer(ClientRef, Vec<u8>),
    /// The replies to a batch that will not run. Its round comes back later, as any other.
    Refused(ClientRef, Vec<u8>),
    Disconnect(ClientRef),
    /// Connections that a pause held back may try again.
    RegimeChanged,
}

pub struct Push {
    pub client: ClientRef,
    /// The push follows this step's reply.
    pub step: u32,
    pub bytes: Range<usize>,
}

/// The pushes that one round makes for one worker's connections, in order of place.
#[derive(Default)]
pub struct Pushes {
    pub bytes: Vec<u8>,
    pub items: Vec<Push>,
}

impl Pushes {
    /// Bytes for one connection, which belong to no round.
    pub fn single(client: ClientRef, bytes: Vec<u8>) -> Self {
        Self { items: vec![Push { client, step: 0, bytes: 0..bytes.len() }], bytes }
    }
}
