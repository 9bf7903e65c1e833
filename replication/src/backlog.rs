//! The replid and offset of the stream that this server holds, and its latest bytes.
//!
//! Invariant: two servers with the same replid and offset hold the same data. So writes may go
//! uncounted only while the backlog is inactive, and a new backlog gets a new replid.

use std::collections::VecDeque;

pub struct Backlog {
    replid: String,
    /// The replid before a promotion, and the offset up to which the two streams agree.
    replid2: Option<(String, u64)>,
    /// How many bytes the stream has had.
    offset: u64,
    /// The database that the stream has selected.
    database: u32,
    /// `None` while the backlog is inactive.
    recent: Option<VecDeque<u8>>,
}

pub fn random_replid() -> String {
    (0..40).map(|_| fastrand::digit(16)).collect()
}

impl Default for Backlog {
    fn default() -> Self {
        Self { replid: random_replid(), replid2: None, offset: 0, database: 0, recent: None }
    }
}

impl Backlog {
    /// An active, empty backlog, as after a full sync.
    pub fn starting_at(replid: String, offset: u64, database: u32) -> Self {
        Self { replid, replid2: None, offset, database, recent: Some(VecDeque::new()) }
    }

    pub fn replid(&self) -> &str {
        &self.replid
    }

    pub fn has_replid(&self, replid: &[u8]) -> bool {
        self.replid.as_bytes().eq_ignore_ascii_case(replid)
    }

    pub fn replid2(&self) -> Option<(&str, u64)> {
        self.replid2.as_ref().map(|(replid, end)| (replid.as_str(), *end))
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn database(&self) -> u32 {
        self.database
    }

    pub fn is_active(&self) -> bool {
        self.recent.is_some()
    }

    /// How many bytes it holds, if it is active.
    pub fn histlen(&self) -> Option<u64> {
        self.recent.as_ref().map(|recent| recent.len() as u64)
    }

    #[inline]
    pub(crate) fn select(&mut self, database: u32) {
        self.database = database;
    }

    pub(crate) fn deactivate(&mut self) {
        self.recent = None;
        self.replid2 = None;
    }

    /// Goes on under a new replid. The old one stays valid up to the current offset.
    pub(crate) fn shift_replid(&mut self, replid: String) {
        self.replid2 = Some((std::mem::replace(&mut self.replid, replid), self.offset));
    }

    pub(crate) fn append(&mut self, bytes: &[u8], capacity: usize) {
        self.offset += bytes.len() as u64;
        let Some(recent) = &mut self.recent else { return };
        let kept = &bytes[bytes.len().saturating_sub(capacity)..];
        recent.drain(..(recent.len() + kept.len()).saturating_sub(capacity));
        recent.extend(kept);
        if recent.capacity() / 2 > capacity {
            recent.shrink_to(capacity);
        }
    }

    /// The bytes after `offset` of the stream `replid`, if the backlog has all of them.
    pub(crate) fn since(&self, replid: &[u8], offset: u64) -> Option<Vec<u8>> {
        let was_shared = self.replid2().is_some_and(|(replid2, end)| {
            replid2.as_bytes().eq_ignore_ascii_case(replid) && offset <= end
        });
        let recent = self.recent.as_ref().filter(|_| self.has_replid(replid) || was_shared)?;
        let missing = usize::try_from(self.offset.checked_sub(offset)?).ok()?;
        Some(recent.range(recent.len().checked_sub(missing)?..).copied().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resumes_only_within_the_backlog_and_the_shared_past() {
        let mut backlog = Backlog::starting_at("old".into(), 100, 0);
        backlog.append(b"abcdef", 8);
        backlog.shift_replid("new".into());
        backlog.append(b"ghij", 8);
        assert_eq!(backlog.since(b"new", 102).unwrap(), b"cdefghij");
        assert_eq!(backlog.since(b"new", 110).unwrap(), b"");
        assert_eq!(backlog.since(b"old", 106).unwrap(), b"ghij");
        for (id, offset) in [("new", 101), ("new", 111), ("old", 107), ("other", 106)] {
            assert_eq!(backlog.since(id.as_bytes(), offset), None, "{id} {offset}");
        }
        backlog.append(b"0123456789", 8);
        assert_eq!(backlog.since(b"new", 112).unwrap(), b"23456789");
    }
}
