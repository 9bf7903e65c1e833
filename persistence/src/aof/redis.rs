//! Reads the commands of an AOF that Redis or Valkey wrote.

use super::{FileEnding, command_length};
use crate::{Error, Fault, Input};
use ostraca_protocol::{Progress, encode_command};
use std::collections::VecDeque;

const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";

pub struct RedisAofReader {
    files: VecDeque<Input<'static>>,
    passed: u64,
    torn: Option<FileEnding>,
}

impl RedisAofReader {
    pub fn new(files: impl IntoIterator<Item = Input<'static>>) -> Self {
        Self { files: files.into_iter().collect(), passed: 0, torn: None }
    }

    /// How many bytes of all the files have been read.
    pub fn offset(&self) -> u64 {
        self.passed + self.files.front().map_or(0, Input::offset)
    }

    /// The last file, if it ended within a command or a transaction.
    pub fn torn(&self) -> Option<&FileEnding> {
        self.torn.as_ref()
    }

    /// Appends a command, or those of a whole transaction. Returns false at the end.
    pub fn next_commands(&mut self, out: &mut Vec<u8>) -> Result<bool, Error> {
        let is_last = self.files.len() == 1;
        let Some(input) = self.files.front_mut() else { return Ok(false) };
        let kept = input.offset();
        let length = out.len();
        match read_commands(input, out) {
            Ok(true) => return Ok(true),
            // Each file begins in database 0.
            Ok(false) => encode_command(out, ["SELECT", "0"].iter()),
            Err(Fault::Truncated) if is_last => {
                out.truncate(length);
                self.torn =
                    Some(FileEnding { name: input.name().into(), kept, size: input.size() });
            }
            Err(fault) => return Err(input.error_at(input.offset(), fault)),
        }
        self.passed = self.offset();
        self.files.pop_front();
        Ok(true)
    }
}

fn read_commands(input: &mut Input<'_>, out: &mut Vec<u8>) -> Result<bool, Fault> {
    let mut in_transaction = false;
    loop {
        if input.peek(1)?.is_empty() {
            return if in_transaction { Err(Fault::Truncated) } else { Ok(false) };
        }
        let length = next_length(input)?;
        match &input.peek(length)?[..length] {
            [b'#', ..] => {}
            command if command.eq_ignore_ascii_case(MULTI) => in_transaction = true,
            command if command.eq_ignore_ascii_case(EXEC) => in_transaction = false,
            command => out.extend_from_slice(command),
        }
        input.consume(length);
        if !in_transaction {
            return Ok(true);
        }
    }
}

/// The length of the next command or annotation, once all of it has arrived.
fn next_length(input: &mut Input<'_>) -> Result<usize, Fault> {
    let mut progress = Progress::default();
    let mut seen = 0;
    loop {
        let arrived = input.peek(seen + 1)?;
        let length = match arrived {
            _ if arrived.len() == seen => return Err(Fault::Truncated),
            [b'#', ..] => arrived.iter().position(|&byte| byte == b'\n').map(|end| end + 1),
            _ => command_length(&mut progress, arrived)?,
        };
        match length {
            Some(length) => return Ok(length),
            None => seen = arrived.len(),
        }
    }
}
