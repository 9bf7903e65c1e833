//! Cuts the primary's stream into batches of whole commands and transactions.
//!
//! Invariant: the batches' bytes, end to end, are the stream, and no batch ends between a MULTI and
//! its EXEC. So a replica that applies each batch atomically never shows half a transaction.

use crate::error::LinkError;
use crate::resp::UNLIMITED;
use ostraca_protocol::{Args, Parsed, Progress, Span, parse};
use ostraca_runtime::redact;
use ostraca_text::parse_i64;
use std::ops::Range;

const READ_BYTES: usize = 128 * 1024;
/// The room for what follows a large argument, such as the options of SET.
const TRAILER: usize = 256;
/// The buffer of a large command grows by this factor, so that the last step copies little.
const GROWTH: usize = 8;
/// Spans have 32-bit offsets.
const MAX_TRANSACTION: usize = u32::MAX as usize - READ_BYTES;

/// A command that changes data. `W` is what the caller resolves a write to.
pub struct StreamCommand<W> {
    /// `None` if the caller knows no such write, so that the replica will differ from its primary.
    pub write: Option<W>,
    pub database: u32,
    /// Its words, in [`Batch::spans`].
    pub spans: Range<usize>,
    /// It is in one transaction with the command before it.
    pub continues: bool,
}

pub struct Batch<W> {
    /// The stream as it arrived. The offset advances by its length.
    pub bytes: Vec<u8>,
    pub spans: Vec<Span>,
    pub commands: Vec<StreamCommand<W>>,
    /// The database that is selected at its end.
    pub database: u32,
}

/// How far the input has been parsed.
#[derive(Clone, Copy, Default)]
struct Cursor {
    at: usize,
    commands: usize,
    database: u32,
}

pub struct Splitter<W> {
    /// Its first `filled` bytes have arrived, and are in no batch yet.
    input: Vec<u8>,
    filled: usize,
    spans: Vec<Span>,
    commands: Vec<StreamCommand<W>>,
    parsed: Cursor,
    /// Where the last command outside a transaction ends.
    whole: Cursor,
    is_in_transaction: bool,
    /// Keeps a long command from being parsed again after every read.
    progress: Option<Progress>,
    /// The length that the input is known to reach, while a large argument arrives. Otherwise 0.
    expected: usize,
    is_ack_requested: bool,
}

impl<W> Splitter<W> {
    /// `database` is the one that the stream has selected so far.
    pub fn new(database: u32) -> Self {
        let start = Cursor { database, ..Cursor::default() };
        Self {
            input: Vec::new(),
            filled: 0,
            spans: Vec::new(),
            commands: Vec::new(),
            parsed: start,
            whole: start,
            is_in_transaction: false,
            progress: None,
            expected: 0,
            is_ack_requested: false,
        }
    }

    /// Room to read into. [`Self::advance`] then says how much of it was filled.
    pub fn buffer(&mut self) -> Result<&mut [u8], LinkError> {
        if self.filled > MAX_TRANSACTION {
            return Err(LinkError::LongTransaction);
        }
        let mut room = self.filled..self.filled + READ_BYTES;
        if self.expected > self.filled {
            room.end = room.end.min(self.expected);
            self.fit(room.end);
        }
        self.input.resize(self.input.len().max(room.end), 0);
        Ok(&mut self.input[room])
    }

    /// Grows the buffer towards just the size of a large command, so that it can become the stored
    /// value.
    fn fit(&mut self, least: usize) {
        let checked = self.parsed.at + self.progress.as_ref().map_or(0, Progress::checked);
        let is_first = checked < READ_BYTES;
        if self.input.capacity() >= least && (!is_first || self.input.capacity() <= self.expected) {
            return;
        }
        let mut capacity = self.expected;
        while capacity / GROWTH >= least {
            capacity /= GROWTH;
        }
        if !is_first {
            // One large argument after another must not copy all before it each time.
            capacity = capacity.max(least + least / 2);
        }
        let mut fitted = Vec::with_capacity(capacity);
        fitted.extend_from_slice(&self.input[..self.filled]);
        self.input = fitted;
    }

    pub fn advance(&mut self, count: usize) {
        self.filled += count;
    }

    /// Whether REPLCONF GETACK has come since the last call.
    pub fn take_ack_request(&mut self) -> bool {
        std::mem::take(&mut self.is_ack_requested)
    }

    /// All that is whole so far. `resolve` recognises the writes that the caller can apply.
    pub fn next_batch(
        &mut self,
        databases: usize,
        resolve: impl Fn(Args<'_>) -> Option<W>,
    ) -> Result<Option<Batch<W>>, LinkError> {
        self.parse(databases, resolve)?;
        let batch = (self.whole.at > 0).then(|| self.cut());
        if batch.is_none() {
            self.expect_large()?;
        }
        Ok(batch)
    }

    fn expect_large(&mut self) -> Result<(), LinkError> {
        let Some(progress) = &mut self.progress else { return Ok(()) };
        let command = &self.input[self.parsed.at..self.filled];
        progress.request_length(command, UNLIMITED)?;
        if let Some((end, is_last)) = progress.awaited(command)
            && end - progress.checked() >= READ_BYTES / 2
        {
            let trailer = if is_last && !self.is_in_transaction { 0 } else { TRAILER };
            self.expected = self.parsed.at + end + trailer;
        }
        Ok(())
    }

    fn parse(
        &mut self,
        databases: usize,
        resolve: impl Fn(Args<'_>) -> Option<W>,
    ) -> Result<(), LinkError> {
        let input = &self.input[..self.filled];
        if let Some(progress) = &mut self.progress
            && progress.request_length(&input[self.parsed.at..], UNLIMITED)?.is_none()
        {
            return Ok(());
        }
        self.progress = None;
        loop {
            let first = self.spans.len();
            self.parsed.at = match parse(input, self.parsed.at, UNLIMITED, &mut self.spans)? {
                Parsed::Array { end } => end,
                Parsed::Inline { end, words } if words.is_empty() => end,
                Parsed::Inline { .. } => return Err(LinkError::Inline),
                Parsed::Incomplete => {
                    self.progress = Some(Progress::default());
                    return Ok(());
                }
            };
            let args = Args::new(input, &self.spans[first..]);
            if !args.is_empty() {
                let is = |name: &str| args[0].eq_ignore_ascii_case(name.as_bytes());
                let command = StreamCommand {
                    write: resolve(args),
                    database: self.parsed.database,
                    spans: first..self.spans.len(),
                    continues: self.commands.len() > self.whole.commands,
                };
                if command.write.is_some() {
                    self.commands.push(command);
                } else if is("multi") || is("exec") {
                    self.is_in_transaction = is("multi");
                } else if is("select") {
                    self.parsed.database = selected_database(args, databases)?;
                } else if is("replconf") {
                    self.is_ack_requested = true;
                } else if !is("ping") && !is("exists") {
                    // The stock filter pads the stream with those two.
                    self.commands.push(command);
                }
            }
            if !self.is_in_transaction {
                self.whole = Cursor { commands: self.commands.len(), ..self.parsed };
            }
        }
    }

    /// Takes what is whole. The rest is parsed again, from the start of the buffer.
    fn cut(&mut self) -> Batch<W> {
        let Cursor { at: length, commands, database } = self.whole;
        self.commands.truncate(commands);
        // A buffer that is mostly one large command is handed over, and any other is copied.
        let is_large = self.expected > 0 || length > 2 * READ_BYTES;
        let bytes = if is_large && self.input.capacity() - length <= length {
            let mut bytes = std::mem::take(&mut self.input);
            self.input = bytes[length..self.filled].into();
            bytes.truncate(length);
            bytes
        } else {
            let bytes = self.input[..length].into();
            self.input.copy_within(length..self.filled, 0);
            bytes
        };
        let batch = Batch {
            bytes,
            spans: take_keeping_room(&mut self.spans),
            commands: take_keeping_room(&mut self.commands),
            database,
        };
        self.filled -= length;
        self.expected = 0;
        if self.input.len() > 8 * (self.filled + READ_BYTES) {
            self.input.truncate(self.filled);
            self.input.shrink_to_fit();
        }
        self.whole = Cursor { database, ..Cursor::default() };
        self.parsed = self.whole;
        self.is_in_transaction = false;
        self.progress = None;
        batch
    }
}

/// The next batch is probably as large, so it gets its room in one allocation.
fn take_keeping_room<T>(items: &mut Vec<T>) -> Vec<T> {
    let room = Vec::with_capacity(items.len());
    std::mem::replace(items, room)
}

fn selected_database(select: Args<'_>, databases: usize) -> Result<u32, LinkError> {
    match select.get(1).and_then(parse_i64) {
        Some(number) if (0..databases as i64).contains(&number) => Ok(number as u32),
        _ => Err(LinkError::Database(redact::command(select.iter()))),
    }
}
