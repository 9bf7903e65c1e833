//! The replid and offset of the stream that this server holds, and its latest bytes.
//!
//! Invariant: two servers with the same replid and offset hold the same data. So writes may go
//! uncounted only while the backlog is inactive, and a new backlog gets a new replid.

use crate::stream::Stream;
use ostraca_buffers::Part;

pub struct Backlog {
    replid: String,
    /// The replid before a promotion, and the offset up to which the two streams agree.
    replid2: Option<(String, u64)>,
    /// The database that the stream has selected.
    database: u32,
    is_active: bool,
    stream: Stream,
}

pub fn random_replid() -> String {
    (0..40).map(|_| fastrand::digit(16)).collect()
}

impl Default for Backlog {
    fn default() -> Self {
        let stream = Stream::default();
        Self { replid: random_replid(), replid2: None, database: 0, is_active: false, stream }
    }
}

impl Backlog {
    /// An active, empty backlog, as after a full sync.
    pub fn starting_at(replid: String, offset: u64, database: u32) -> Self {
        Self {
            replid,
            replid2: None,
            database,
            is_active: true,
            stream: Stream::starting_at(offset),
        }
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

    /// How many bytes the stream has had.
    pub fn offset(&self) -> u64 {
        self.stream.end()
    }

    pub fn database(&self) -> u32 {
        self.database
    }

    pub fn is_active(&self) -> bool {
        self.is_active
    }

    /// How many bytes it holds, if it is active.
    pub fn histlen(&self) -> Option<u64> {
        self.is_active.then(|| self.stream.end() - self.stream.start())
    }

    #[inline]
    pub(crate) fn select(&mut self, database: u32) {
        self.database = database;
    }

    pub(crate) fn deactivate(&mut self) {
        self.is_active = false;
        self.stream = Stream::starting_at(self.offset());
        self.replid2 = None;
    }

    /// Goes on under a new replid. The old one stays valid up to the current offset.
    pub(crate) fn shift_replid(&mut self, replid: String) {
        self.replid2 = Some((std::mem::replace(&mut self.replid, replid), self.stream.end()));
    }

    pub(crate) fn stream(&self) -> &Stream {
        &self.stream
    }

    /// [`Self::trim`] must follow, once the replicas have their references.
    pub(crate) fn append(&mut self, bytes: Part<'_>) {
        self.stream.append(bytes);
    }

    pub(crate) fn trim(&mut self, capacity: usize) {
        self.stream.trim(if self.is_active { capacity } else { 0 });
    }

    /// Fails, with the reason, unless it has all the bytes after `offset` of the stream `replid`.
    pub(crate) fn check_reach(&self, replid: &[u8], offset: u64) -> Result<(), String> {
        if !self.is_active {
            return Err("this server has kept no backlog, as after a crash".into());
        }
        let end = match self.replid2() {
            _ if self.has_replid(replid) => self.stream.end(),
            Some((replid2, end)) if replid2.as_bytes().eq_ignore_ascii_case(replid) => end,
            _ => return Err("its data is from another replication stream".into()),
        };
        if offset > end {
            return Err(format!("it has {} bytes of writes that this server lacks", offset - end));
        }
        if offset < self.stream.start() {
            let [behind, kept] = [offset, self.stream.start()].map(|it| self.stream.end() - it);
            return Err(format!(
                "it is {behind} bytes behind, and the backlog has {kept} (see repl-backlog-size)"
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Backlog {
        fn add(&mut self, bytes: &[u8], capacity: usize) {
            self.append(bytes.into());
            self.trim(capacity);
        }

        fn since(&self, replid: &[u8], offset: u64) -> Option<Vec<u8>> {
            self.check_reach(replid, offset).ok()?;
            Some(self.stream.read(offset..self.offset()).into())
        }
    }

    #[test]
    fn resumes_only_within_the_backlog_and_the_shared_past() {
        let mut backlog = Backlog::starting_at("old".into(), 100, 0);
        backlog.add(b"abcdef", 8);
        backlog.shift_replid("new".into());
        backlog.add(b"ghij", 8);
        assert_eq!(backlog.since(b"new", 102).unwrap(), b"cdefghij");
        assert_eq!(backlog.since(b"new", 110).unwrap(), b"");
        assert_eq!(backlog.since(b"old", 106).unwrap(), b"ghij");
        for (id, offset) in [("new", 101), ("new", 111), ("old", 107), ("other", 106)] {
            assert_eq!(backlog.since(id.as_bytes(), offset), None, "{id} {offset}");
        }
        backlog.add(b"0123456789", 8);
        assert_eq!(backlog.since(b"new", 112).unwrap(), b"23456789");
    }
}
