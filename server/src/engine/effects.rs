//! What steps leave behind for retirement to act on, in order of place.

use super::{Event, recycle};
use crate::client::ClientRef;
use crate::memory::Uncounted;
use crate::messaging::Notice;
use crate::persistence::AofControl;
use ostraca_config::KeyspaceEvents;
use ostraca_order::Lane;
use ostraca_protocol::Names;
use std::ops::Range;
use std::sync::Arc;

/// What a recycled part keeps is counted again, so it keeps no more than a usual round needs.
const KEPT_AFTER_EVICTING: usize = 128 * 1024;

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
    Aof(Box<AofControl>),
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
        fields: Option<Box<Names>>,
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
    /// The size of the two when the part first evicted, and what they have grown by since.
    evicting: Option<(usize, Uncounted)>,
}

impl Effects {
    fn size(&self) -> usize {
        self.bytes.capacity() + self.items.capacity() * size_of::<(u32, Effect)>()
    }

    /// The record of an eviction may be as large as its key was. So from here on, growth is left out
    /// of the budget, or evicting would never end.
    #[inline]
    pub fn begin_evicting(&mut self) {
        if self.evicting.is_none() {
            self.evicting = Some((self.size(), Uncounted::default()));
        }
        self.recount();
    }

    #[inline]
    pub fn recount(&mut self) {
        let size = self.size();
        if let Some((counted, growth)) = &mut self.evicting {
            growth.raise_to(size - *counted);
        }
    }

    pub fn clear(&mut self) {
        if self.evicting.take().is_some() && self.size() > KEPT_AFTER_EVICTING {
            *self = Self::default();
        }
        recycle(&mut self.bytes);
        recycle(&mut self.items);
    }

    pub fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        start..self.bytes.len()
    }
}
