//! The small pieces of RESP that both ends use.

use crate::error::LinkError;
use ostraca_protocol::{Limits, Protocol, Reply, encode_command};

/// Either end sends an empty line to keep the other from timing out before the stream begins.
pub const KEEPALIVE: &[u8] = b"\n";
/// The primary has already applied its own limits to every command in the stream.
pub const UNLIMITED: Limits = Limits { max_bulk: u32::MAX as usize, authenticated: true };
const MAX_LINE: usize = 4096;

pub fn command(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_command(&mut bytes, words.iter());
    bytes
}

pub fn status(words: &[&str]) -> Vec<u8> {
    let mut reply = Reply::new(Protocol::default());
    reply.status(&words.join(" "));
    reply.into_bytes()
}

/// Collects one-line replies, and skips keepalives.
#[derive(Default)]
pub struct LineReader {
    line: Vec<u8>,
}

impl LineReader {
    /// Takes bytes from the front of `input`, and never any past the line that it returns.
    pub fn receive(&mut self, input: &mut &[u8]) -> Result<Option<String>, LinkError> {
        while let Some(&byte) = input.split_off_first() {
            self.line.push(byte);
            if byte == b'\n' {
                let line = std::mem::take(&mut self.line);
                if !line.trim_ascii().is_empty() {
                    return Ok(Some(String::from_utf8_lossy(line.trim_ascii()).into()));
                }
            } else if self.line.len() == MAX_LINE {
                return Err(LinkError::LongLine);
            }
        }
        Ok(None)
    }
}
