//! ARGREP's regular expressions: POSIX's extended ones over bytes, with Redis's additions and its
//! errors. They are translated for an engine that takes linear time.
//!
//! Invariant: every literal byte is written as an escape, so no input is read as the engine's syntax.

use crate::prelude::*;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

pub const LONGEST: usize = 2048;
/// The most states in one command's expressions: about their atoms, with repetitions written out.
pub const MOST_STATES: usize = 100_000;
/// What one command's expressions may cache as they search. With too little, a search is slower.
const CACHE_BYTES: usize = 2 << 20;
/// Groups and repetitions nest at most this deep, since compiling them recurses.
const DEEPEST: usize = 100;
const MOST_REPEATS: usize = 255;

const TOO_DEEP: &str = "Nested more than 100 deep";
const BAD_BOUND: &str = "Invalid contents of {}";
const BAD_RANGE: &str = "Invalid character range";
const MISSING_BRACE: &str = "Missing '}'";
const CLASSES: [&str; 12] = [
    "alnum", "alpha", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space",
    "upper", "xdigit",
];

fn invalid(reason: &str) -> CommandError {
    error!("ERR invalid regular expression: {reason}")
}

/// An expression, or a part of one, in the engine's syntax.
#[derive(Default)]
pub struct Pattern {
    text: String,
    pub states: usize,
    depth: usize,
}

impl Pattern {
    pub fn parse(
        text: &[u8],
        ignores_case: bool,
        most_states: usize,
    ) -> Result<Self, CommandError> {
        if text.is_empty() {
            return Err("ERR regular expression is empty".into());
        }
        let mut parser = Parser { rest: text, ..Parser::default() };
        let flags = Flags { ignores_case, stops_at_newline: false };
        let pattern = parser.alternatives(flags).map_err(invalid)?;
        match parser.highest_reference {
            Some(group) if group > parser.groups => Err(invalid("Invalid back reference")),
            Some(_) => Err("ERR regular expression backreferences are not supported".into()),
            None if pattern.states > most_states => Err(error!(
                "ERR regular expressions are too large, maximum is {MOST_STATES} states"
            )),
            None => Ok(pattern),
        }
    }

    /// It is one of `count` expressions in its command.
    pub fn compile(&self, count: usize) -> Result<Regex, CommandError> {
        let syntax = syntax::Config::new().unicode(false).utf8(false).nest_limit(u32::MAX);
        let config = Regex::config()
            .utf8_empty(false)
            .nfa_size_limit(None)
            .hybrid_cache_capacity(CACHE_BYTES / count);
        let regex = Regex::builder().syntax(syntax).configure(config).build(&self.text);
        regex.map_err(|error| invalid(&error.to_string()))
    }

    fn atom(text: impl Into<String>) -> Self {
        Self { text: text.into(), states: 1, depth: 0 }
    }

    fn append(&mut self, other: &Self) {
        self.text += &other.text;
        self.states = self.states.saturating_add(other.states);
        self.depth = self.depth.max(other.depth);
    }

    /// Makes a group of it, which `suffix` may repeat up to `copies` times.
    fn enclosed(self, suffix: &str, copies: usize) -> Parsed<Self> {
        if self.depth == DEEPEST {
            return Err(TOO_DEEP);
        }
        let states = self.states.saturating_add(1).saturating_mul(copies.max(1));
        Ok(Self { text: format!("(?:{}){suffix}", self.text), states, depth: self.depth + 1 })
    }
}

type Parsed<T> = Result<T, &'static str>;

#[derive(Clone, Copy)]
struct Flags {
    ignores_case: bool,
    stops_at_newline: bool,
}

impl Flags {
    /// One byte of a class, whose members are in the engine's syntax.
    fn class(self, members: &str, is_negated: bool) -> Pattern {
        let case = if self.ignores_case { "i" } else { "" };
        let negation = if is_negated { "^" } else { "" };
        Pattern::atom(format!("(?{case}:[{negation}{members}])"))
    }

    fn literal(self, byte: u8) -> Pattern {
        self.class(&escape(byte), false)
    }
}

fn is_repetition(byte: &u8) -> bool {
    b"*+?{".contains(byte)
}

fn escape(byte: u8) -> String {
    format!(r"\x{byte:02x}")
}

#[derive(Default)]
struct Parser<'a> {
    rest: &'a [u8],
    open_groups: usize,
    nesting: usize,
    groups: usize,
    highest_reference: Option<usize>,
}

impl<'a> Parser<'a> {
    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let rest = self.rest.strip_prefix(prefix.as_bytes());
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn take_while(&mut self, most: usize, holds: impl Fn(&u8) -> bool) -> &'a [u8] {
        let count = self.rest.iter().take(most).take_while(|byte| holds(byte)).count();
        self.rest.split_off(..count).unwrap_or_default()
    }

    /// A number of up to `most` digits, if there is one. It saturates.
    fn number(&mut self, radix: u32, most: usize) -> Option<usize> {
        let digit = move |byte: &u8| char::from(*byte).to_digit(radix).map(|it| it as usize);
        let digits = self.take_while(most, |byte| digit(byte).is_some()).iter().filter_map(digit);
        digits.reduce(|high, low| high.saturating_mul(radix as usize).saturating_add(low))
    }

    /// Reads to the end of the enclosing group.
    fn alternatives(&mut self, flags: Flags) -> Parsed<Pattern> {
        let mut whole = Pattern::default();
        while self.rest.first().is_some_and(|byte| *byte != b')' || self.open_groups == 0) {
            if self.eat("|") {
                whole.append(&Pattern::atom("|"));
                continue;
            }
            let atom =
                if self.eat(r"\Q") { self.quoted(flags, &mut whole) } else { self.atom(flags)? };
            whole.append(&self.repeated(atom)?);
        }
        Ok(whole)
    }

    /// Reads the text after `\Q`, and returns its last byte, which a repetition may follow.
    fn quoted(&mut self, flags: Flags, whole: &mut Pattern) -> Pattern {
        let mut last = Pattern::default();
        while !self.eat(r"\E")
            && let Some(byte) = self.next()
        {
            whole.append(&std::mem::replace(&mut last, flags.literal(byte)));
        }
        last
    }

    fn repeated(&mut self, mut atom: Pattern) -> Parsed<Pattern> {
        while let [operator] = self.take_while(1, is_repetition) {
            let (least, most) = match operator {
                b'*' => (0, None),
                b'+' => (1, None),
                b'?' => (0, Some(1)),
                _ => self.bounds()?,
            };
            // A lazy repetition matches the same elements as a greedy one.
            if !self.eat("?") && matches!(self.rest, [b'*' | b'+', ..]) {
                return Err("Invalid use of repetition operators");
            }
            let suffix = format!("{{{least},{}}}", most.map_or(String::new(), |it| it.to_string()));
            atom = atom.enclosed(&suffix, most.unwrap_or(least))?;
        }
        Ok(atom)
    }

    fn bounds(&mut self) -> Parsed<(usize, Option<usize>)> {
        let least = self.number(10, usize::MAX);
        let has_comma = self.eat(",");
        let most = if has_comma { self.number(10, usize::MAX) } else { least };
        if most.is_some() && least > most {
            Err(BAD_BOUND)
        } else if least.max(most) > Some(MOST_REPEATS) {
            Err("Maximum repetition in {} larger than 255")
        } else if self.rest.is_empty() {
            Err(MISSING_BRACE)
        } else if self.eat("}") && (has_comma || least.is_some()) {
            Ok((least.unwrap_or(0), most))
        } else {
            Err(BAD_BOUND)
        }
    }

    fn atom(&mut self, flags: Flags) -> Parsed<Pattern> {
        if self.rest.first().is_some_and(is_repetition) {
            return Ok(Pattern::default());
        }
        Ok(match self.next().unwrap_or_default() {
            b'(' => self.group(flags)?,
            b'[' => self.bracket(flags)?,
            b'\\' => self.escaped(flags)?,
            b'.' if flags.stops_at_newline => Pattern::atom("."),
            b'.' => Pattern::atom("(?s:.)"),
            b'^' => Pattern::atom("^"),
            b'$' => Pattern::atom("$"),
            byte => flags.literal(byte),
        })
    }

    fn group(&mut self, mut flags: Flags) -> Parsed<Pattern> {
        const INVALID: &str = "Invalid regexp";
        let mut is_enclosed = true;
        if self.eat("?") {
            let mut is_on = true;
            loop {
                match self.next().ok_or(INVALID)? {
                    b'i' => flags.ignores_case = is_on,
                    b'n' => flags.stops_at_newline = is_on,
                    // These only choose among matches.
                    b'r' | b'U' => {}
                    b'-' => is_on = false,
                    b':' => break,
                    b'#' => _ = self.take_while(usize::MAX, |byte| *byte != b')'),
                    b')' => {
                        // The flags hold for the rest of the enclosing group.
                        is_enclosed = false;
                        break;
                    }
                    _ => return Err(INVALID),
                }
            }
        } else {
            self.groups += 1;
        }
        if self.nesting == DEEPEST {
            return Err(TOO_DEEP);
        }
        self.nesting += 1;
        self.open_groups += usize::from(is_enclosed);
        let inner = self.alternatives(flags)?;
        self.open_groups -= usize::from(is_enclosed);
        self.nesting -= 1;
        if is_enclosed && !self.eat(")") {
            return Err("Missing ')'");
        }
        inner.enclosed("", 1)
    }

    fn escaped(&mut self, flags: Flags) -> Parsed<Pattern> {
        Ok(match self.next().ok_or("Trailing backslash")? {
            b'a' => flags.literal(0x07),
            b'e' => flags.literal(0x1b),
            b'f' => flags.literal(0x0c),
            b'n' => flags.literal(b'\n'),
            b'r' => flags.literal(b'\r'),
            b't' => flags.literal(b'\t'),
            letter @ (b'd' | b'D') => flags.class("[:digit:]", letter == b'D'),
            letter @ (b's' | b'S') => flags.class("[:space:]", letter == b'S'),
            letter @ (b'w' | b'W') => flags.class("[:word:]", letter == b'W'),
            // In Redis both ends of an element are boundaries, whatever is next to them.
            b'b' => Pattern::atom(r"(?:\b|^|$)"),
            b'B' => Pattern::atom(r"\B"),
            b'<' => Pattern::atom(r"\<"),
            b'>' => Pattern::atom(r"\>"),
            b'x' => {
                let is_braced = self.eat("{");
                let code = self.number(16, if is_braced { usize::MAX } else { 2 }).unwrap_or(0);
                if is_braced && !self.eat("}") {
                    return Err(MISSING_BRACE);
                }
                let nothing = |_| Pattern::atom(r"[^\x00-\xff]");
                u8::try_from(code).map_or_else(nothing, |byte| flags.literal(byte))
            }
            digit @ b'0'..=b'9' => {
                self.highest_reference = self.highest_reference.max(Some((digit - b'0').into()));
                Pattern::default()
            }
            byte => flags.literal(byte),
        })
    }

    /// A backslash is an ordinary byte here.
    fn bracket(&mut self, flags: Flags) -> Parsed<Pattern> {
        let (is_negated, mut members) = (self.eat("^"), String::new());
        loop {
            match *self.rest {
                [] => return Err("Missing ']'"),
                [b']', ..] if !members.is_empty() => {
                    self.next();
                    return Ok(flags.class(&members, is_negated));
                }
                [low, b'-', high, ..] if high != b']' => {
                    if low > high {
                        return Err(BAD_RANGE);
                    }
                    members += &format!("{}-{}", escape(low), escape(high));
                    self.rest = &self.rest[3..];
                }
                [b'[', b'.' | b'=', ..] => return Err("Unknown collating element"),
                [b'[', b':', ..] => {
                    let name = CLASSES.iter().find(|name| self.eat(&format!("[:{name}:]")));
                    members += &format!("[:{}:]", name.ok_or("Unknown character class name")?);
                }
                [b'-', next, ..] if next != b']' && !members.is_empty() => return Err(BAD_RANGE),
                [byte, ..] => {
                    members += &escape(byte);
                    self.next();
                }
            }
        }
    }
}
