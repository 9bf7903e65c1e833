//! Counts replies as their bytes arrive, without keeping them.
//!
//! Invariant: an error, a miss or a reply that nobody asked for fails the run, so no server can
//! look fast by skipping work.

use anyhow::{Result, bail};

use super::Protocol;

#[derive(Default)]
pub struct Replies {
    /// Replies and elements of arrays whose first lines have not arrived.
    awaited: usize,
    /// Bytes of a value that have not arrived.
    skipping: usize,
    partial_line: Vec<u8>,
    after_value: bool,
    /// Set by a load that measures refused writes.
    pub allows_oom: bool,
    /// Set by a load on a memcached that may have evicted.
    pub allows_misses: bool,
    pub misses: u64,
}

impl Replies {
    pub fn expect(&mut self, count: usize) {
        self.awaited += count;
    }

    pub fn are_complete(&self) -> bool {
        self.awaited == 0 && self.skipping == 0
    }

    pub fn take(&mut self, mut bytes: &[u8], protocol: Protocol) -> Result<()> {
        loop {
            let skipped = self.skipping.min(bytes.len());
            self.skipping -= skipped;
            bytes = &bytes[skipped..];
            let Some(end) = bytes.iter().position(|&byte| byte == b'\n') else {
                self.partial_line.extend_from_slice(bytes);
                return Ok(());
            };
            if self.partial_line.is_empty() {
                self.line(&bytes[..end], protocol)?;
            } else {
                let line = [&std::mem::take(&mut self.partial_line), &bytes[..end]].concat();
                self.line(&line, protocol)?;
            }
            bytes = &bytes[end + 1..];
        }
    }

    #[inline]
    fn line(&mut self, line: &[u8], protocol: Protocol) -> Result<()> {
        match (protocol, line) {
            _ if self.awaited == 0 => bail!("a reply to nothing: {}", line.escape_ascii()),
            (Protocol::Resp, [b'+' | b':', ..]) | (Protocol::Memcached, b"STORED\r") => {}
            (Protocol::Resp, [b'$', b'0'..=b'9', ..]) => self.skipping = number(&line[1..]) + 2,
            (Protocol::Resp, [b'*', b'0'..=b'9', ..]) => self.awaited += number(&line[1..]),
            (Protocol::Memcached, [b'V', ..]) => {
                self.skipping = line.rsplit(|&byte| byte == b' ').next().map_or(0, number) + 2;
                self.awaited += 1;
                self.after_value = true;
            }
            (Protocol::Memcached, b"END\r") if self.after_value => self.after_value = false,
            (Protocol::Memcached, b"END\r") if self.allows_misses => self.misses += 1,
            (Protocol::Resp, _) if self.allows_oom && line.starts_with(b"-OOM ") => {}
            _ => bail!("an error or a miss: {}", line.escape_ascii()),
        }
        self.awaited -= 1;
        Ok(())
    }
}

pub fn number(text: &[u8]) -> usize {
    text.iter()
        .take_while(|byte| byte.is_ascii_digit())
        .fold(0, |sum, digit| sum * 10 + usize::from(digit - b'0'))
}

#[test]
fn replies_are_counted_across_any_split() {
    for (protocol, bytes) in [
        (Protocol::Resp, &b"+OK\r\n*2\r\n:1\r\n$3\r\n-\r\n\r\n"[..]),
        (Protocol::Memcached, b"STORED\r\nVALUE k 0 3\r\nEND\r\nEND\r\n"),
    ] {
        for cut in 0..bytes.len() {
            let mut replies = Replies::default();
            replies.expect(2);
            replies.take(&bytes[..cut], protocol).unwrap();
            assert!(!replies.are_complete());
            replies.take(&bytes[cut..], protocol).unwrap();
            assert!(replies.are_complete());
        }
    }
}

#[test]
fn allowed_misses_are_counted() {
    let mut replies = Replies { allows_misses: true, ..Replies::default() };
    replies.expect(3);
    replies.take(b"END\r\nVALUE k 0 1\r\nx\r\nEND\r\nEND\r\n", Protocol::Memcached).unwrap();
    assert_eq!((replies.are_complete(), replies.misses), (true, 2));
}

#[test]
fn errors_and_misses_fail() {
    for (protocol, bytes) in [
        (Protocol::Resp, "*1\r\n-ERR\r\n"),
        (Protocol::Resp, "-OOM full\r\n"),
        (Protocol::Resp, "$-1\r\n"),
        (Protocol::Resp, "+OK\r\n+OK\r\n"),
        (Protocol::Memcached, "END\r\n"),
    ] {
        let mut replies = Replies::default();
        replies.expect(1);
        assert!(replies.take(bytes.as_bytes(), protocol).is_err(), "{bytes}");
    }
}
