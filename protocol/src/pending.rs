//! Replies that are still to come. Each has its place among a connection's replies, and is polled
//! once all before it have been sent.

use crate::encode::header;
use ostraca_buffers::Queue;
use std::sync::{Arc, OnceLock};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// It has nothing now. The connection is woken when it has.
    Waiting,
    /// It added some bytes, and may have more.
    More,
    Done,
    /// It outgrew the connection's limit, and will never be whole.
    Overflowed,
}

/// The number of elements that a pending part of an array has, once that is known.
pub type Count = Arc<OnceLock<usize>>;

/// Dropping it cancels whatever makes it.
pub trait Pending: Send {
    fn poll(&mut self, out: &mut Queue) -> Readiness;

    /// Says that its turn is near.
    fn start_early(&mut self) {}

    /// `Some` if it is a run of elements of an array, and not a whole reply.
    fn count(&self) -> Option<Count> {
        None
    }
}

/// The header of an array some of whose elements are pending.
pub(crate) struct ArrayHeader {
    pub known: usize,
    pub pending: Vec<Count>,
}

impl Pending for ArrayHeader {
    fn poll(&mut self, out: &mut Queue) -> Readiness {
        let counts = self.pending.iter().map(|count| count.get());
        let Some(sum) = counts.sum::<Option<usize>>() else { return Readiness::Waiting };
        header(out.tail(), b'*', self.known + sum);
        Readiness::Done
    }
}
