//! Which stream this server holds, how far, and its latest bytes.
//!
//! Invariant: two servers with the same ID and offset hold the same data. So writes may go
//! uncounted only without a backlog, and a new backlog brings a new ID.

use std::collections::VecDeque;

pub struct History {
    pub id: String,
    /// The ID before a promotion, and the offset up to which the two agree.
    pub previous: Option<(String, u64)>,
    /// The bytes so far.
    pub offset: u64,
    /// The database that the stream has selected.
    pub database: u32,
    pub backlog: Option<VecDeque<u8>>,
}

pub fn random_id() -> String {
    (0..40).map(|_| fastrand::digit(16)).collect()
}

impl Default for History {
    fn default() -> Self {
        Self { id: random_id(), previous: None, offset: 0, database: 0, backlog: None }
    }
}

impl History {
    /// One that begins with a full sync.
    pub fn starting_at(id: String, offset: u64, database: u32) -> Self {
        Self { id, previous: None, offset, database, backlog: Some(VecDeque::new()) }
    }

    /// Goes on under another ID, and still answers to the old one up to here.
    pub fn rename(&mut self, id: String) {
        self.previous = Some((std::mem::replace(&mut self.id, id), self.offset));
    }

    pub fn append(&mut self, bytes: &[u8], capacity: usize) {
        self.offset += bytes.len() as u64;
        let Some(backlog) = &mut self.backlog else { return };
        let kept = &bytes[bytes.len().saturating_sub(capacity)..];
        backlog.drain(..(backlog.len() + kept.len()).saturating_sub(capacity));
        backlog.extend(kept);
        if backlog.capacity() / 2 > capacity {
            backlog.shrink_to(capacity);
        }
    }

    /// What a replica lacks that has `offset` bytes of the stream `id`, if all of it is here.
    pub fn since(&self, id: &[u8], offset: u64) -> Option<Vec<u8>> {
        let is = |known: &str| known.as_bytes().eq_ignore_ascii_case(id);
        let was_shared = self.previous.as_ref().is_some_and(|(id, end)| is(id) && offset <= *end);
        let backlog = self.backlog.as_ref().filter(|_| is(&self.id) || was_shared)?;
        let missing = usize::try_from(self.offset.checked_sub(offset)?).ok()?;
        Some(backlog.range(backlog.len().checked_sub(missing)?..).copied().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resumes_only_within_the_backlog_and_the_shared_past() {
        let mut history = History::starting_at("old".into(), 100, 0);
        history.append(b"abcdef", 8);
        history.rename("new".into());
        history.append(b"ghij", 8);
        assert_eq!(history.since(b"new", 102).unwrap(), b"cdefghij");
        assert_eq!(history.since(b"new", 110).unwrap(), b"");
        assert_eq!(history.since(b"old", 106).unwrap(), b"ghij");
        for (id, offset) in [("new", 101), ("new", 111), ("old", 107), ("other", 106)] {
            assert_eq!(history.since(id.as_bytes(), offset), None, "{id} {offset}");
        }
        history.append(b"0123456789", 8);
        assert_eq!(history.since(b"new", 112).unwrap(), b"23456789");
    }
}
