//! The AOF: one file for each shard, which together hold one order.
//!
//! Each round of commands that wrote something has the next number, from 1, and one frame, which
//! may be in any of the files. Format version 1 split a round into a frame for each shard, so every
//! frame says how many its round has.
//!
//! Invariant: reading yields whole rounds, in order, up to the first that lacks a frame.

mod commands;
mod frame;
mod reader;
mod redis;
mod writer;

pub use commands::Commands;
pub use frame::Frame;
pub use reader::{AofReader, Ending, FileEnding};
pub use redis::RedisAofReader;
pub use writer::{AofFiles, AofWriter, Group};

use crate::Fault;
use ostraca_protocol::{Limits, Progress};

/// The first line of every file. It is synced before a manifest names the file, so a crash cannot
/// explain its absence. Files of format version 1 have none.
pub(crate) const SIGNATURE: &[u8] = b"#ostraca-aof 2\r\n";

/// The length of the command that `bytes` start with, if all of it is there.
fn command_length(progress: &mut Progress, bytes: &[u8]) -> Result<Option<usize>, Fault> {
    const LIMITS: Limits = Limits { max_bulk: u32::MAX as usize, authenticated: true };
    const MALFORMED: Fault = Fault::Corrupt("a command is malformed");
    if !bytes.starts_with(b"*") {
        return Err(MALFORMED);
    }
    progress.request_length(bytes, LIMITS).or(Err(MALFORMED))
}
