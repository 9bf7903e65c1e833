//! Whether a replica can resume, and what it is then sent.
//!
//! Invariant: `attach` takes a time that does not grow with how far behind a replica is. For a stock
//! replica that is far behind, the owner runs the filter beforehand, on any thread.

use super::{Connection, Primary, Psync, ReplicaConf};
use crate::stock_filter::StockFilter;
use crate::stream::{Edit, Stream};
use ostraca_config::Config;
use ostraca_persistence::rdb::Target;

/// Up to this many missed bytes are filtered at once.
const BRIEF: u64 = 256 * 1024;

/// References to what a stock replica has missed.
pub struct Missed {
    stream: Stream,
    offset: u64,
    replid: String,
    target: Target,
}

/// What the filter made of a [`Missed`].
pub struct Filtered {
    replid: String,
    target: Target,
    end: u64,
    edits: Result<Vec<Edit>, String>,
}

impl Missed {
    /// Reads every byte.
    pub fn filter(self) -> Filtered {
        let Self { stream, offset, replid, target } = self;
        let edits = StockFilter::default().edits(&stream, offset, target);
        Filtered { replid, target, end: stream.end(), edits }
    }
}

impl<C: Connection> Primary<C> {
    /// What must be filtered into [`Psync::filtered`] before this replica is attached, if anything.
    pub fn missed(&self, conf: &ReplicaConf, psync: &Psync, config: &Config) -> Option<Missed> {
        let (offset, target) = (self.offset_of(psync).ok()?, conf.target(true, config));
        let target = if self.relays_first_release { target.without_sketches() } else { target };
        let is_long = self.backlog.offset() - offset > BRIEF;
        (is_long && target != Target::Ostraca && psync.filtered.is_none()).then(|| Missed {
            stream: self.backlog.stream().view(),
            offset,
            replid: self.backlog.replid().into(),
            target,
        })
    }

    fn offset_of(&self, psync: &Psync) -> Result<u64, String> {
        let offset = u64::try_from(psync.offset).ok().and_then(|next| next.checked_sub(1));
        let offset = offset.ok_or("its offset is not valid")?;
        self.backlog.check_reach(&psync.replid, offset).map(|()| offset)
    }

    /// The offset that it resumes from and the edits that it needs, or else why it cannot.
    pub(super) fn resume(
        &mut self,
        psync: Psync,
        target: Target,
    ) -> Result<(u64, Vec<Edit>), String> {
        let offset = self.offset_of(&psync)?;
        let is_current = |it: &Filtered| it.target == target && it.replid == self.backlog.replid();
        // If the filter refuses a missed write, a snapshot may still be able to carry its result.
        let (mut edits, rest) = match psync.filtered.filter(is_current) {
            Some(filtered) => (filtered.edits?, filtered.end),
            None => (Vec::new(), offset),
        };
        edits.extend(self.stock_filter.edits(self.backlog.stream(), rest, target)?);
        Ok((offset, edits))
    }
}
