//! Reads JSON text. Its errors have RedisJSON's words and positions.

use super::builder::{Builder, Built};
use super::packed::{self, FALSE, MAX_DECIMAL_DIGITS, NULL, POWERS_OF_TEN, TRUE};
use super::{Json, MAX_DEPTH, Number, Precision};
use std::fmt;

pub struct Parsed {
    pub value: Json,
    /// How many arrays and objects lie within each other in it.
    pub depth: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParseError {
    cause: Cause,
    line: usize,
    column: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    /// The text ends within this.
    End(&'static str),
    Syntax(&'static str),
    Range(Precision),
}

impl fmt::Display for ParseError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause {
            Cause::End(what) => write!(out, "EOF while parsing {what}"),
            Cause::Syntax(message) => out.write_str(message),
            Cause::Range(precision) => write!(out, "value out of range for {}", precision.name()),
        }?;
        write!(out, " at line {} column {}", self.line, self.column)
    }
}

impl Json {
    /// With a precision, the numbers at the start of each array become floats of that precision.
    pub fn parse(text: &str, precision: Option<Precision>) -> Result<Parsed, ParseError> {
        Parser::new(text, precision, false).document()
    }

    /// Reads what [`Printer::for_snapshot`](super::Printer::for_snapshot) wrote, or any other JSON.
    pub fn from_snapshot(text: &str) -> Result<Self, ParseError> {
        Ok(Parser::new(text, None, true).document()?.value)
    }
}

/// The cause is in the parser, so that results stay small.
struct Failed;

struct Parser<'t> {
    text: &'t [u8],
    at: usize,
    builder: Builder,
    /// The latest string that had escapes.
    unescaped: Vec<u8>,
    deepest: usize,
    precision: Option<Precision>,
    reads_marks: bool,
    cause: Cause,
}

impl<'t> Parser<'t> {
    fn new(text: &'t str, precision: Option<Precision>, reads_marks: bool) -> Self {
        Self {
            text: text.as_bytes(),
            at: 0,
            builder: Builder::for_input(text.len()),
            unescaped: Vec::new(),
            deepest: 0,
            precision,
            reads_marks,
            cause: Cause::End("a value"),
        }
    }

    fn document(mut self) -> Result<Parsed, ParseError> {
        let value = self.value(0).and_then(|value| match self.token() {
            None => Ok(value),
            Some(_) => Err(self.fail("trailing characters", "")),
        });
        if let Ok(value) = value {
            return Ok(Parsed { value: self.builder.finish(value), depth: self.deepest });
        }
        let read = &self.text[..self.at.min(self.text.len())];
        let column = read.iter().rev().take_while(|byte| **byte != b'\n').count();
        let line = 1 + read.iter().filter(|byte| **byte == b'\n').count();
        Err(ParseError { cause: self.cause, line, column })
    }

    /// Refuses the next byte, or the end of the text `within` something.
    #[cold]
    fn fail(&mut self, message: &'static str, within: &'static str) -> Failed {
        self.cause =
            if self.peek().is_some() { Cause::Syntax(message) } else { Cause::End(within) };
        self.at += 1;
        Failed
    }

    /// Refuses what was just read.
    #[cold]
    fn reject(&mut self, message: &'static str) -> Failed {
        self.cause = Cause::Syntax(message);
        Failed
    }

    #[inline]
    fn peek(&self) -> Option<u8> {
        self.text.get(self.at).copied()
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    /// Skips white space, and peeks.
    #[inline]
    fn token(&mut self) -> Option<u8> {
        loop {
            match self.peek()? {
                b' ' | b'\n' | b'\t' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    /// Forced inline, so that only containers cost a call.
    #[inline(always)]
    fn value(&mut self, depth: usize) -> Result<Built, Failed> {
        match self.token() {
            Some(b'"') => {
                let source = &self.text[self.at + 1..];
                Ok(match self.string()? {
                    Some(plain) => self.builder.plain_string(source, plain.len()),
                    None => self.builder.string(&self.unescaped, packed::is_plain(&self.unescaped)),
                })
            }
            Some(b'0'..=b'9' | b'-') => self.number().map(|()| None),
            Some(b'{') => self.object(depth + 1),
            Some(b'[') => self.array(depth + 1),
            Some(b'n') => self.word(b"null", NULL),
            Some(b't') => self.word(b"true", TRUE),
            Some(b'f') => self.word(b"false", FALSE),
            _ => Err(self.fail("expected value", "a value")),
        }
    }

    #[inline]
    fn word(&mut self, word: &[u8], tag: u8) -> Result<Built, Failed> {
        if !word.iter().all(|letter| self.eat(*letter)) {
            return Err(self.fail("expected ident", "a value"));
        }
        self.builder.out.push(tag);
        Ok(None)
    }

    /// Passes an opening bracket, and returns whether an item follows.
    #[inline]
    fn enter(&mut self, depth: usize, closer: u8, what: &'static str) -> Result<bool, Failed> {
        if depth > MAX_DEPTH {
            return Err(self.fail("recursion limit exceeded", what));
        }
        self.deepest = self.deepest.max(depth);
        self.at += 1;
        if self.token().is_none() {
            return Err(self.fail("", what));
        }
        Ok(!self.eat(closer))
    }

    /// Passes what follows an item, and returns whether another follows.
    #[inline]
    fn has_more(&mut self, closer: u8) -> Result<bool, Failed> {
        let token = self.token();
        if token == Some(b',') {
            self.at += 1;
            if self.token() == Some(closer) {
                return Err(self.fail("trailing comma", ""));
            }
            Ok(true)
        } else if self.eat(closer) {
            Ok(false)
        } else if closer == b']' {
            Err(self.fail("expected `,` or `]`", "a list"))
        } else {
            Err(self.fail("expected `,` or `}`", "an object"))
        }
    }

    fn array(&mut self, depth: usize) -> Result<Built, Failed> {
        let mut has_more = self.enter(depth, b']', "a list")?;
        let (mut open, mut precision) = (self.builder.open(false), self.precision);
        while has_more {
            let (first, start) = (self.peek(), self.builder.out.len());
            let value = self.value(depth)?;
            if precision.is_some() || self.reads_marks {
                if matches!(first, Some(b'0'..=b'9' | b'-')) {
                    self.narrow(start, precision)?;
                } else {
                    precision = None;
                }
            }
            self.builder.add(&mut open, value);
            has_more = self.has_more(b']')?;
        }
        Ok(self.builder.close(&mut open))
    }

    /// Packs the number at `start` anew, with the precision that was asked for or that its mark names.
    fn narrow(&mut self, start: usize, asked: Option<Precision>) -> Result<(), Failed> {
        let narrow = [Precision::Half, Precision::Brain, Precision::Single];
        let marked = || narrow.into_iter().find(|precision| precision.mark() == self.peek());
        let Some(precision) = asked.or_else(marked) else { return Ok(()) };
        let number = packed::number(&self.builder.out[start..]);
        match precision.round(number.to_f64()) {
            Some(rounded) if asked.is_some() || number == Number::Float(rounded) => {
                self.builder.out.truncate(start);
                packed::push_float(&mut self.builder.out, rounded, precision);
            }
            None if asked.is_some() => {
                self.cause = Cause::Range(precision);
                self.at += 1;
                return Err(Failed);
            }
            _ => {}
        }
        Ok(())
    }

    fn object(&mut self, depth: usize) -> Result<Built, Failed> {
        let mut has_more = self.enter(depth, b'}', "an object")?;
        let mut open = self.builder.open(true);
        while has_more {
            if self.peek() != Some(b'"') {
                return Err(self.fail("key must be a string", "a value"));
            }
            let plain = self.string()?;
            self.builder.name(&mut open, plain.unwrap_or(&self.unescaped));
            if self.token() != Some(b':') {
                return Err(self.fail("expected `:`", "an object"));
            }
            self.at += 1;
            let value = self.value(depth)?;
            self.builder.add(&mut open, value);
            has_more = self.has_more(b'}')?;
        }
        Ok(self.builder.close(&mut open))
    }

    /// Reads from a quote on. Returns the string if it has no escapes, and otherwise leaves it in
    /// `unescaped`.
    #[inline]
    fn string(&mut self) -> Result<Option<&'t [u8]>, Failed> {
        let rest = &self.text[self.at + 1..];
        let plain = &rest[..packed::plain_length(rest)];
        self.at += 1 + plain.len();
        if self.eat(b'"') { Ok(Some(plain)) } else { self.escaped_string(plain).map(|()| None) }
    }

    #[inline(never)]
    fn escaped_string(&mut self, mut plain: &'t [u8]) -> Result<(), Failed> {
        const CONTROL: &str = "control character (\\u0000-\\u001F) found while parsing a string";
        self.unescaped.clear();
        loop {
            self.unescaped.extend_from_slice(plain);
            if self.eat(b'"') {
                return Ok(());
            } else if !self.eat(b'\\') {
                return Err(self.fail(CONTROL, "a string"));
            }
            let character = self.escape()?;
            self.unescaped.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            let rest = &self.text[self.at..];
            plain = &rest[..packed::plain_length(rest)];
            self.at += plain.len();
        }
    }

    fn escape(&mut self) -> Result<char, Failed> {
        const LONE: &str = "lone leading surrogate in hex escape";
        if !self.eat(b'u') {
            let index = b"\"\\/bfnrt".iter().position(|letter| self.eat(*letter));
            let index = index.ok_or_else(|| self.fail("invalid escape", "a string"))?;
            return Ok(b"\"\\/\x08\x0c\n\r\t"[index].into());
        }
        let first = self.hex()?;
        if !(0xd800..0xdc00).contains(&first) {
            return char::from_u32(first.into()).ok_or_else(|| self.reject(LONE));
        } else if !self.eat(b'\\') || !self.eat(b'u') {
            return Err(self.fail("unexpected end of hex escape", "a string"));
        }
        let pair = char::decode_utf16([first, self.hex()?]).next().and_then(Result::ok);
        pair.ok_or_else(|| self.reject(LONE))
    }

    fn hex(&mut self) -> Result<u16, Failed> {
        let digits = self.text[self.at..].first_chunk::<4>();
        self.at += 4;
        let digits = digits.ok_or_else(|| self.fail("", "a string"))?;
        let add = |sum, digit: &u8| Some(sum << 4 | char::from(*digit).to_digit(16)? as u16);
        digits.iter().try_fold(0, add).ok_or_else(|| self.reject("invalid escape"))
    }

    /// Reads at least one digit onto `sum`, which wraps, and returns how many.
    #[inline]
    fn digits(&mut self, sum: &mut u64) -> Result<usize, Failed> {
        let (start, mut end) = (self.at, self.at);
        while let Some(digit @ b'0'..=b'9') = self.text.get(end) {
            *sum = sum.wrapping_mul(10).wrapping_add((digit - b'0').into());
            end += 1;
        }
        self.at = end;
        if end == start { Err(self.fail("invalid number", "a value")) } else { Ok(end - start) }
    }

    #[inline]
    fn number(&mut self) -> Result<(), Failed> {
        let start = self.at;
        let sign = if self.eat(b'-') { -1 } else { 1 };
        let (first, mut digits) = (self.at, 0);
        let whole = self.digits(&mut digits)?;
        if whole > 1 && self.text[first] == b'0' {
            self.at = first + 1;
            return Err(self.fail("invalid number", ""));
        }
        let mut places = if self.eat(b'.') { self.digits(&mut digits)? } else { 0 };
        if matches!(self.peek(), Some(b'e' | b'E')) {
            self.at += 1;
            _ = self.eat(b'+') || self.eat(b'-');
            self.digits(&mut 0)?;
        } else if whole + places <= MAX_DECIMAL_DIGITS && (digits != 0 || sign == 1) {
            while places > 1 && digits.is_multiple_of(10) {
                digits /= 10;
                places -= 1;
            }
            if places == 0 {
                packed::push_integer(&mut self.builder.out, sign * digits as i64);
                return Ok(());
            }
            // A float below 0.00001 is printed with an exponent.
            if digits >= POWERS_OF_TEN[places.saturating_sub(5)] || digits == 0 {
                packed::push_decimal(&mut self.builder.out, sign * digits as i64, places);
                return Ok(());
            }
        }
        self.long_number(start)
    }

    #[inline(never)]
    fn long_number(&mut self, start: usize) -> Result<(), Failed> {
        let text = str::from_utf8(&self.text[start..self.at]).expect("a number is ASCII");
        // `-0` is a float.
        let integer = text.parse().ok().filter(|number| *number != 0).map(Number::Integer);
        let float =
            || text.parse().ok().filter(|number: &f64| number.is_finite()).map(Number::Float);
        let number = integer.or_else(|| text.parse().ok().map(Number::Unsigned)).or_else(float);
        let number = number.ok_or_else(|| self.reject("number out of range"))?;
        packed::push_number(&mut self.builder.out, number);
        Ok(())
    }
}
