//! Which stream this server holds, how far, and its latest bytes.
//!
//! Invariant: two servers with the same ID and offset hold the same data. So writes may go
//! uncounted only without a backlog, and a new backlog brings a new ID.

use std::collections::VecDeque;

pub struct Backlog {
    pub id: String,
    /// The ID before a promotion, and the offset up to which the two agree.
    pub previous: Option<(String, u64)>,
    /// The bytes so far.
    pub offset: u64,
    /// The database that the stream has selected.
    pub database: u32,
    pub recent: Option<VecDeque<u8>>,
}

pub fn random_id() -> String {
    (0..40).map(|_| fastrand::digit(16)).collect()
}

impl Default for Backlog {
    fn default() -> Self {
        Self { id: random_id(), previous: None, offset: 0, database: 0, recent: None }
    }
}

impl Backlog {
    /// One that begins with a full sync.
    pub fn starting_at(id: String, offset: u64, database: u32) -> Self {
        Self { id, previous: None, offset, database, recent: Some(VecDeque::new()) }
    }

    /// Goes on under another ID, and still answers to the old one up to here.
    pub fn rename(&mut self, id: String) {
        self.previous = Some((std::mem::replace(&mut self.id, id), self.offset));
    }

    pub fn append(&mut self, bytes: &[u8], capacity: usize) {
        self.offset += bytes.len() as u64;
        let Some(recent) = &mut self.recent else { return };
        let kept = &bytes[bytes.len().saturating_sub(capacity)..];
        recent.drain(..(recent.len() + kept.len()).saturating_sub(capacity));
        recent.extend(kept);
        if recent.capacity() / 2 > capacity {
            recent.shrink_to(capacity);
        }
    }

    /// What a replica lacks that has `offset` bytes of the stream `id`, if all of it is here.
    pub fn since(&self, id: &[u8], offset: u64) -> Option<Vec<u8>> {
        let is = |known: &str| known.as_bytes().eq_ignore_ascii_case(id);
        let was_shared = self.previous.as_ref().is_some_and(|(id, end)| is(id) && offset <= *end);
        let recent = self.recent.as_ref().filter(|_| is(&self.id) || was_shared)?;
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
        backlog.rename("new".into());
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
