//! Merges the files of a folder's AOFs into one stream of commands.
//!
//! A crash can leave each file of the open AOF short, or ending in zeroes, at a point of its own.
//! That is a torn tail: reading stops before the first round that it touches. Anything else that
//! is wrong, and anything at all in a closed AOF, is damage.

use super::commands::LARGE_COMMAND;
use super::frame::{HEADER_SIZE, Header, Run, Timestamp, parse_runs};
use super::{Commands, SIGNATURE};
use crate::error::ensure;
use crate::manifest::Aof;
use crate::{Error, Fault, FileSet, Input};
use crc_fast::crc32_iscsi;
use ostraca_protocol::encode_command;
use std::collections::VecDeque;

/// Where reading stopped, in the last AOF that it reached.
#[derive(Clone, Debug, Default)]
pub struct Ending {
    pub(crate) set: Option<FileSet>,
    pub(crate) rounds: u64,
    pub(crate) files: Vec<FileEnding>,
    /// The files of the open AOF that have lost even their first line.
    pub emptied: Vec<String>,
    /// The Unix second of the last round that was read, if that is known.
    pub time: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct FileEnding {
    pub name: String,
    /// The bytes of the rounds that were read.
    pub kept: u64,
    pub size: u64,
}

impl Ending {
    /// The files that hold more than was read.
    pub fn torn(&self) -> impl Iterator<Item = &FileEnding> {
        self.files.iter().filter(|file| file.kept < file.size)
    }
}

enum Next {
    Unread,
    /// The body is read only when its round comes, or each file might hold a huge one.
    Header(Header),
    Frame(Header),
    End,
    /// The frame here is damaged. Its round, and so whether others come first, is unknown.
    Damaged(Fault),
}

impl Next {
    fn after(fault: Fault) -> Self {
        if matches!(fault, Fault::Truncated) { Self::End } else { Self::Damaged(fault) }
    }
}

struct File {
    input: Input<'static>,
    /// Where the next frame starts.
    kept: u64,
    next: Next,
    body: Vec<u8>,
    is_emptied: bool,
}

impl File {
    fn new(mut input: Input<'static>, aof: Aof) -> Self {
        let mut next = Next::Unread;
        let mut is_emptied = false;
        if aof.has_signature {
            match input.peek(SIGNATURE.len()) {
                Ok(start) if start.starts_with(SIGNATURE) => input.consume(SIGNATURE.len()),
                Ok(_) => is_emptied = aof.rounds.is_none(),
                Err(fault) => next = Next::Damaged(fault),
            }
        }
        Self { kept: input.offset(), input, next, body: Vec::new(), is_emptied }
    }

    fn look_ahead(&mut self) {
        if let Next::Unread = self.next {
            self.next = self.read_header().map_or_else(Next::after, Next::Header);
        }
    }

    fn complete_frame(&mut self) {
        if let Next::Header(header) = self.next {
            self.next = self.read_body(header).map_or_else(Next::after, |()| Next::Frame(header));
        }
    }

    fn read_header(&mut self) -> Result<Header, Fault> {
        let bytes: [u8; HEADER_SIZE] = self.input.array()?;
        Header::parse(&bytes).ok_or_else(|| self.unless_torn(&bytes, "a frame's header is damaged"))
    }

    fn read_body(&mut self, header: Header) -> Result<(), Fault> {
        self.body.clear();
        if header.length >= LARGE_COMMAND as u64 {
            self.body = Vec::new();
        }
        self.input.append_to(&mut self.body, header.length)?;
        if crc32_iscsi(&self.body) != header.checksum {
            let body = std::mem::take(&mut self.body);
            return Err(self.unless_torn(&body, "a frame's checksum is wrong"));
        }
        Ok(())
    }

    fn free_large_body(&mut self) {
        if self.body.len() >= LARGE_COMMAND {
            self.body = Vec::new();
        }
    }

    /// Tells a torn tail from damage. Sound bytes end with a line break, so if `bytes` end with a
    /// zero and only zeroes follow, the rest never reached the disk.
    fn unless_torn(&mut self, bytes: &[u8], damage: &'static str) -> Fault {
        match self.input.end_of_data() {
            Ok(None) if bytes.ends_with(&[0]) => Fault::Truncated,
            Ok(_) => Fault::Corrupt(damage),
            Err(fault) => fault,
        }
    }

    fn header_of(&self, round: u64) -> Option<Header> {
        match self.next {
            Next::Frame(header) if header.round == round => Some(header),
            _ => None,
        }
    }

    fn error(&self, fault: Fault) -> Error {
        self.input.error_at(self.kept, fault)
    }
}

struct OpenAof {
    listed: Aof,
    files: Vec<File>,
    rounds_read: u64,
}

/// How far in time the rounds have been read, and may be.
#[derive(Default)]
struct Clock {
    second: Option<i64>,
    last_wanted: Option<i64>,
    is_past: bool,
    needs_base: bool,
}

impl OpenAof {
    fn next_round(
        &mut self,
        database: &mut u64,
        clock: &mut Clock,
        out: &mut Commands,
    ) -> Result<bool, Error> {
        let round = self.rounds_read + 1;
        for file in &mut self.files {
            file.look_ahead();
            if matches!(file.next, Next::Header(header) if header.round == round) {
                file.complete_frame();
            }
        }
        let headers = || self.files.iter().filter_map(|file| file.header_of(round));
        let frames = headers().count() as u64;
        if frames == 0 || headers().any(|header| header.frames != frames) {
            return self.verify_end().map(|()| false);
        }
        let (mut runs, mut timestamp) = (Vec::new(), None);
        for (index, file) in self.files.iter().enumerate() {
            if file.header_of(round).is_some() {
                timestamp = parse_runs(&file.body, |run| runs.push((index, run)))
                    .map_err(|fault| file.error(fault))?;
            }
        }
        if let Some(Timestamp { second, needs_base }) = timestamp {
            clock.is_past = clock.last_wanted.is_some_and(|last| second > last);
            if clock.is_past {
                return Ok(false);
            }
            clock.second = Some(second);
            clock.needs_base |= needs_base;
        }
        runs.sort_by_key(|(_, run)| run.position);
        self.yield_runs(runs, database, out);
        for file in self.files.iter_mut().filter(|file| file.header_of(round).is_some()) {
            file.kept = file.input.offset();
            file.next = Next::Unread;
            file.free_large_body();
        }
        self.rounds_read = round;
        Ok(true)
    }

    /// Copies the commands of each run, which comes with its file. A large command that makes up
    /// most of its frame takes the frame's buffer instead.
    fn yield_runs(&mut self, runs: Vec<(usize, Run)>, database: &mut u64, out: &mut Commands) {
        let mut large = None;
        for (file, Run { database: wanted, commands, longest, .. }) in runs {
            if std::mem::replace(database, wanted) != wanted {
                encode_command(
                    &mut out.open,
                    ["SELECT", itoa::Buffer::new().format(wanted)].iter(),
                );
            }
            let body = &self.files[file].body;
            if large.is_none() && longest.len() >= LARGE_COMMAND.max(body.len() / 2) {
                out.open.extend_from_slice(&body[commands.start..longest.start]);
                out.push_large(Vec::new());
                out.open.extend_from_slice(&body[longest.end..commands.end]);
                large = Some((file, longest, out.closed.len() - 1));
            } else {
                out.open.extend_from_slice(&body[commands]);
            }
        }
        if let Some((file, command, index)) = large {
            let mut body = std::mem::take(&mut self.files[file].body);
            body.truncate(command.end);
            body.drain(..command.start);
            out.closed[index] = body;
        }
    }

    /// The next round lacks a frame. Only the end of a file explains that.
    fn verify_end(&mut self) -> Result<(), Error> {
        for file in &mut self.files {
            file.complete_frame();
            file.free_large_body();
            match std::mem::replace(&mut file.next, Next::End) {
                Next::Damaged(fault) => return Err(file.error(fault)),
                Next::Frame(header) if header.round <= self.rounds_read => {
                    return Err(file.error(Fault::Corrupt("a frame is out of order")));
                }
                next => file.next = next,
            }
        }
        let ended = self.files.iter().filter(|file| matches!(file.next, Next::End));
        let shortest = ended.min_by_key(|file| (file.kept == file.input.size(), file.kept));
        let is_whole = self.listed.rounds.is_none_or(|rounds| {
            rounds == self.rounds_read
                && self.files.iter().all(|file| file.kept == file.input.size())
        });
        let suspect = shortest.unwrap_or(&self.files[0]);
        ensure(shortest.is_some() && is_whole, "a round is missing from this file or its siblings")
            .map_err(|fault| suspect.error(fault))
    }
}

pub struct AofReader {
    /// The AOFs yet to be read. The last one stays after its end, for [`Self::ending`].
    aofs: VecDeque<OpenAof>,
    database: u64,
    clock: Clock,
    size: u64,
    passed: u64,
}

impl AofReader {
    /// `names` gives the files of each AOF.
    pub(crate) fn open(
        aofs: &[Aof],
        names: impl Fn(FileSet) -> Vec<String>,
        open: impl Fn(&str) -> Result<Input<'static>, Error>,
    ) -> Result<Self, Error> {
        let mut reader = Self {
            aofs: VecDeque::new(),
            database: 0,
            clock: Clock::default(),
            size: 0,
            passed: 0,
        };
        for &aof in aofs {
            let mut files = Vec::new();
            for name in names(aof.set) {
                let input = open(&name)?;
                reader.size += input.size();
                files.push(File::new(input, aof));
            }
            reader.aofs.push_back(OpenAof { listed: aof, files, rounds_read: 0 });
        }
        Ok(reader)
    }

    /// Makes the AOF end with the last round of this Unix second.
    pub(crate) fn stop_after(&mut self, second: i64) {
        self.clock.last_wanted = Some(second);
    }

    /// The Unix second of the last round that was read, if that is known.
    pub(crate) fn time(&self) -> Option<i64> {
        self.clock.second
    }

    /// Whether one of the AOFs read so far does not go on from the one before it.
    pub(crate) fn needs_base(&self) -> bool {
        self.clock.needs_base
    }

    pub(crate) fn skip_to_end(&mut self) -> Result<(), Error> {
        let mut commands = Commands::default();
        while self.next_round(&mut commands)? {
            commands.clear();
        }
        Ok(())
    }

    /// The bytes of all the files, when they were opened.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// How many of them have been read.
    pub fn offset(&self) -> u64 {
        let files = self.aofs.front().into_iter().flat_map(|aof| &aof.files);
        self.passed + files.map(|file| file.kept).sum::<u64>()
    }

    /// Appends a round's commands, for a client that began in database 0. Returns false at the end.
    pub fn next_round(&mut self, out: &mut Commands) -> Result<bool, Error> {
        while let Some(aof) = self.aofs.front_mut() {
            if aof.next_round(&mut self.database, &mut self.clock, out)? {
                return Ok(true);
            } else if self.aofs.len() == 1 || self.clock.is_past {
                break;
            }
            self.passed = self.offset();
            self.aofs.pop_front();
        }
        Ok(false)
    }

    pub fn ending(&self) -> Ending {
        let time = self.time();
        let Some(aof) = self.aofs.front().filter(|_| !self.clock.is_past) else {
            return Ending { time, ..Ending::default() };
        };
        let files = aof.files.iter().map(|File { input, kept, .. }| FileEnding {
            name: input.name().to_owned(),
            kept: *kept,
            size: input.size(),
        });
        let emptied = aof.files.iter().filter(|file| file.is_emptied);
        Ending {
            set: Some(aof.listed.set),
            rounds: aof.rounds_read,
            time,
            files: files.collect(),
            emptied: emptied.map(|file| file.input.name().to_owned()).collect(),
        }
    }
}
