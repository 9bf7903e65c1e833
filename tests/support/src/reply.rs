//! RESP2 and RESP3 replies. Parsing is strict: a malformed reply is an error, never a guess.

use std::fmt;
use std::io::{self, BufRead, ErrorKind, Read};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reply {
    Status(String),
    Error(String),
    Integer(i64),
    Bulk(Vec<u8>),
    /// `$-1`
    NullBulk,
    /// `*-1`
    NullArray,
    /// `_`
    Null,
    Double(String),
    Boolean(bool),
    BigNumber(String),
    /// With its `txt:` prefix.
    Verbatim(Vec<u8>),
    Array(Vec<Reply>),
    Set(Vec<Reply>),
    Push(Vec<Reply>),
    /// Keys and values alternate, as they do in RESP2.
    Map(Vec<Reply>),
}

impl Reply {
    /// Parses exactly one reply.
    #[track_caller]
    pub fn parse(mut raw: &[u8]) -> Reply {
        let reply = Reply::read(&mut raw, &mut Vec::new()).expect("a whole reply");
        assert!(raw.is_empty(), "bytes follow the reply");
        reply
    }

    /// Parses any number of whole replies.
    #[track_caller]
    pub fn parse_all(mut raw: &[u8]) -> Vec<Reply> {
        let mut replies = Vec::new();
        while !raw.is_empty() {
            replies.push(Reply::read(&mut raw, &mut Vec::new()).expect("a whole reply"));
        }
        replies
    }

    /// Reads one reply, and appends its bytes to `raw`.
    pub fn read(input: &mut impl BufRead, raw: &mut Vec<u8>) -> io::Result<Reply> {
        let start = raw.len();
        input.read_until(b'\n', raw)?;
        if !raw[start..].ends_with(b"\n") {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let [kind, line @ .., b'\r', b'\n'] = &raw[start..] else { return Err(malformed()) };
        let (kind, line) = (*kind, String::from_utf8_lossy(line).into_owned());
        let length = || line.parse::<usize>().map_err(|_| malformed());
        let mut items =
            |count| (0..count).map(|_| Reply::read(input, raw)).collect::<io::Result<_>>();
        Ok(match (kind, line.as_str()) {
            (b'+', _) => Reply::Status(line),
            (b'-', _) => Reply::Error(line),
            (b':', _) => Reply::Integer(line.parse().map_err(|_| malformed())?),
            (b',', _) => Reply::Double(line),
            (b'(', _) => Reply::BigNumber(line),
            (b'#', "t" | "f") => Reply::Boolean(line == "t"),
            (b'_', "") => Reply::Null,
            (b'$', "-1") => Reply::NullBulk,
            (b'*', "-1") => Reply::NullArray,
            (b'*', _) => Reply::Array(items(length()?)?),
            (b'~', _) => Reply::Set(items(length()?)?),
            (b'>', _) => Reply::Push(items(length()?)?),
            (b'%', _) => Reply::Map(items(length()? * 2)?),
            (b'$', _) => Reply::Bulk(read_body(input, length()?, raw)?),
            (b'=', _) => Reply::Verbatim(read_body(input, length()?, raw)?),
            _ => return Err(malformed()),
        })
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Reply::Null | Reply::NullBulk | Reply::NullArray)
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Reply::Error(_))
    }

    /// An integer, or a string that spells one.
    #[track_caller]
    pub fn integer(&self) -> i64 {
        match self {
            Reply::Integer(number) => *number,
            _ => self.text().parse().unwrap_or_else(|_| panic!("not an integer: {self}")),
        }
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Reply::Bulk(bytes) => bytes,
            Reply::Verbatim(bytes) => &bytes[4..],
            Reply::Status(text) | Reply::Double(text) | Reply::BigNumber(text) => text.as_bytes(),
            _ => panic!("not a string: {self}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    #[track_caller]
    pub fn items(&self) -> &[Reply] {
        match self {
            Reply::Array(items) | Reply::Set(items) | Reply::Push(items) | Reply::Map(items) => {
                items
            }
            _ => panic!("not an aggregate: {self}"),
        }
    }

    pub fn items_mut(&mut self) -> Option<&mut Vec<Reply>> {
        match self {
            Reply::Array(items) | Reply::Set(items) | Reply::Push(items) | Reply::Map(items) => {
                Some(items)
            }
            _ => None,
        }
    }

    #[track_caller]
    pub fn texts(&self) -> Vec<String> {
        self.items().iter().map(Reply::text).collect()
    }

    /// The value for `name` in a map, or in an array of alternating names and values.
    #[track_caller]
    pub fn field(&self, name: &str) -> &Reply {
        let pair = self.items().chunks(2).find(|pair| pair[0].bytes() == name.as_bytes());
        &pair.unwrap_or_else(|| panic!("no {name} in {self}"))[1]
    }

    /// With `exact`, every distinction of the protocol shows.
    fn write(&self, out: &mut fmt::Formatter<'_>, exact: bool) -> fmt::Result {
        let mark = |mark| if exact { mark } else { "" };
        let (open, items, close) = match self {
            Reply::Status(text) => return write!(out, "{}{text}", mark("+")),
            Reply::Error(text) => return write!(out, "-{text}"),
            Reply::Integer(number) => return write!(out, "{}{number}", mark(":")),
            Reply::Double(text) => return write!(out, "{}{text}", mark(",")),
            Reply::BigNumber(text) => return write!(out, "{}{text}", mark("(")),
            Reply::Boolean(value) => return write!(out, "{value}"),
            Reply::Bulk(bytes) | Reply::Verbatim(bytes) if exact => {
                let kind = if matches!(self, Reply::Bulk(_)) { "" } else { "=" };
                return write!(out, "{kind}\"{}\"", bytes.escape_ascii());
            }
            Reply::Bulk(_) | Reply::Verbatim(_) => return out.write_str(&self.text()),
            Reply::NullBulk => return write!(out, "{}nil", mark("$")),
            Reply::NullArray => return write!(out, "{}nil", mark("*")),
            Reply::Null => return write!(out, "{}nil", mark("_")),
            Reply::Array(items) => ("[", items, "]"),
            Reply::Set(items) => ("~[", items, "]"),
            Reply::Push(items) => (">[", items, "]"),
            Reply::Map(items) => ("{", items, "}"),
        };
        out.write_str(open)?;
        for (index, item) in items.iter().enumerate() {
            out.write_str(if index == 0 { "" } else { " " })?;
            item.write(out, exact)?;
        }
        out.write_str(close)
    }
}

/// The terse form that tests compare: `OK`, `3`, `nil`, `-ERR why`, `[a b]`, `{key value}`,
/// `~[member]`, `>[push]`.
impl fmt::Display for Reply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(out, false)
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(out, true)
    }
}

fn read_body(input: &mut impl Read, length: usize, raw: &mut Vec<u8>) -> io::Result<Vec<u8>> {
    let start = raw.len();
    if input.take(length as u64 + 2).read_to_end(raw)? != length + 2 {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    raw[start..].strip_suffix(b"\r\n").map(<[u8]>::to_vec).ok_or_else(malformed)
}

fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "malformed reply")
}
