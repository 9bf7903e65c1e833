//! ACL LOG: recent denials and failed logins.
//!
//! Invariant: entries are newest first, and a repeat of a recent one only raises its count.

use std::collections::VecDeque;

/// An event is merged into an equal one if that is among this many newest entries, and this recent.
const GROUPING_DEPTH: usize = 10;
const GROUPING_MS: u64 = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Auth,
    Command,
    Key,
    Channel,
    TlsCertificate,
}

impl Reason {
    pub fn name(self) -> &'static str {
        ["auth", "command", "key", "channel", "tls-cert"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    TopLevel,
    Multi,
    Lua,
}

impl Context {
    pub fn name(self) -> &'static str {
        ["toplevel", "multi", "lua"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub reason: Reason,
    pub context: Context,
    /// The command, key or channel; `AUTH` for a failed login.
    pub object: Vec<u8>,
    pub username: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub event: Event,
    pub id: u64,
    pub count: u64,
    /// The CLIENT INFO line of the latest occurrence.
    pub client_info: Vec<u8>,
    pub created_ms: u64,
    pub updated_ms: u64,
}

#[derive(Default)]
pub struct Log {
    entries: VecDeque<Entry>,
    next_id: u64,
    totals: [u64; 5],
}

impl Log {
    /// `max_len` is `acllog-max-len`.
    pub fn record(&mut self, event: Event, client_info: Vec<u8>, now_ms: u64, max_len: usize) {
        self.totals[event.reason as usize] += 1;
        let repeated = self.entries.iter().take(GROUPING_DEPTH).position(|entry| {
            entry.event == event && entry.updated_ms.abs_diff(now_ms) <= GROUPING_MS
        });
        let (id, count, created_ms) = match repeated.and_then(|index| self.entries.remove(index)) {
            Some(earlier) => (earlier.id, earlier.count + 1, earlier.created_ms),
            None => {
                self.next_id += 1;
                (self.next_id - 1, 1, now_ms)
            }
        };
        let entry = Entry { event, id, count, client_info, created_ms, updated_ms: now_ms };
        self.entries.push_front(entry);
        self.entries.truncate(max_len);
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.entries.iter()
    }

    /// ACL LOG RESET. It resets neither the entry ids nor INFO's totals.
    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// For INFO's `acl_access_denied_*` fields.
    pub fn total(&self, reason: Reason) -> u64 {
        self.totals[reason as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recent_repeats_are_grouped_and_old_entries_dropped() {
        let mut log = Log::default();
        for (key, now_ms) in
            [("a", 0), ("b", 1), ("c", 2), ("b", 60_001), ("c", 60_003), ("d", 60_004)]
        {
            let (reason, context) = (Reason::Key, Context::TopLevel);
            let event = Event { reason, context, object: key.into(), username: vec![] };
            log.record(event, vec![], now_ms, 3);
        }
        let entries: Vec<_> = log.entries().map(|it| (it.id, it.count, it.created_ms)).collect();
        assert_eq!(entries, [(4, 1, 60_004), (3, 1, 60_003), (1, 2, 1)]);
        assert_eq!(log.total(Reason::Key), 6);
    }
}
