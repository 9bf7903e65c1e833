//! Reads the commands of an AOF that Redis or Valkey wrote.

use super::commands::LARGE_COMMAND;
use super::{Commands, FileEnding, command_length};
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
    pub fn next_commands(&mut self, out: &mut Commands) -> Result<bool, Error> {
        let is_last = self.files.len() == 1;
        let Some(input) = self.files.front_mut() else { return Ok(false) };
        let kept = input.offset();
        let mut commands = Commands { closed: Vec::new(), open: std::mem::take(&mut out.open) };
        let length = commands.open.len();
        let outcome = read_commands(input, &mut commands);
        if outcome.is_err() {
            // The earlier commands lead the first buffer, unless there were none.
            commands.open = commands.closed.drain(..).next().unwrap_or(commands.open);
            commands.open.truncate(length);
        }
        out.closed.append(&mut commands.closed);
        out.open = commands.open;
        match outcome {
            Ok(true) => return Ok(true),
            // Each file begins in database 0.
            Ok(false) => encode_command(&mut out.open, ["SELECT", "0"].iter()),
            Err(Fault::Truncated) if is_last => {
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

fn read_commands(input: &mut Input<'_>, out: &mut Commands) -> Result<bool, Fault> {
    let mut in_transaction = false;
    loop {
        if input.peek(1)?.is_empty() {
            return if in_transaction { Err(Fault::Truncated) } else { Ok(false) };
        }
        if let Some(length) = next_length(input)? {
            match &input.peek(length)?[..length] {
                [b'#', ..] => {}
                command if command.eq_ignore_ascii_case(MULTI) => in_transaction = true,
                command if command.eq_ignore_ascii_case(EXEC) => in_transaction = false,
                command => out.open.extend_from_slice(command),
            }
            input.consume(length);
        } else {
            out.push_large(read_large(input)?);
        }
        if !in_transaction {
            return Ok(true);
        }
    }
}

/// The length of the next command or annotation, once all of it has arrived. `None` for a command
/// that turns out to be large before then.
fn next_length(input: &mut Input<'_>) -> Result<Option<usize>, Fault> {
    let mut progress = Progress::default();
    let mut seen = 0;
    loop {
        let arrived = input.peek(seen + 1)?;
        let length = match arrived {
            _ if arrived.len() == seen => return Err(Fault::Truncated),
            [b'#', ..] => arrived.iter().position(|&byte| byte == b'\n').map(|end| end + 1),
            _ => command_length(&mut progress, arrived)?,
        };
        let is_large = || progress.awaited(arrived).is_some_and(|(end, _)| end >= LARGE_COMMAND);
        if length.is_some() || is_large() {
            return Ok(length);
        }
        seen = arrived.len();
    }
}

/// Reads a command into a buffer of its own, an argument at a time.
fn read_large(input: &mut Input<'_>) -> Result<Vec<u8>, Fault> {
    /// Room for what follows a value, such as a deadline.
    const SPARE: u64 = 128;
    let mut progress = Progress::default();
    let mut command = vec![input.byte()?];
    while command_length(&mut progress, &command)?.is_none() {
        let missing = progress.awaited(&command).map_or(1, |(end, _)| end - command.len());
        if missing > command.capacity() - command.len() {
            input.reserve(&mut command, missing as u64 + SPARE);
        }
        input.append_to(&mut command, missing as u64)?;
    }
    Ok(command)
}
