//! Where in a replication stream the data on disk stands, so that a restart needs no full sync.
//!
//! Invariant: a resume point is recorded with the fingerprint of the files that it describes, and
//! counts only while they have it. So a later write, a cut or a restored file voids it.

use super::{DataDir, Origin};
use crate::manifest::{Manifest, ResumePoint};
use crate::{Error, Store};

impl DataDir {
    /// Records that the last snapshot holds exactly the data at `point`.
    pub fn mark_snapshot(&mut self, point: &ResumePoint) -> Result<(), Error> {
        mark(&mut self.snapshots, point)
    }

    /// Records that the AOF, which is synced, holds exactly the data at `point`.
    pub fn mark_aof(&mut self, point: &ResumePoint) -> Result<(), Error> {
        mark(&mut self.aof, point)
    }

    /// The point at which the data of `origin` stands, if that is known.
    pub fn resume_point(&self, origin: Origin) -> Option<ResumePoint> {
        let store = match origin {
            Origin::Aof => &self.aof,
            Origin::Snapshot => &self.snapshots,
            _ => return None,
        };
        let (point, files) = store.manifest.resume.clone()?;
        (store.aof_fingerprint() == Some(files)).then_some(point)
    }
}

fn mark(store: &mut Store, point: &ResumePoint) -> Result<(), Error> {
    let resume = store.aof_fingerprint().map(|files| (point.clone(), files));
    store.replace_manifest(Manifest { resume, ..store.manifest.clone() })
}
