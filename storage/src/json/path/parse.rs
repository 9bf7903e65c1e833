//! Reads a path. Spaces may stand between any two of its tokens.

use super::{Filter, Operator, Path, Selector, Term, is_legacy, is_root};
use crate::json::{Json, Number};
use std::borrow::Cow;
use std::fmt;

/// The most bytes in a path.
pub const MAX_LENGTH: usize = 64 * 1024;
/// How many filters and parentheses may lie within each other.
const MAX_NESTING: usize = 32;

const AFTER_DOT: &str = "<string>, '*'";
const IN_BRACKETS: &str = "'<string>[,<string>,...]', '<number>', ['start:end:steps'], '*'";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathError {
    /// The position counts in the path's JSONPath form.
    Expected(&'static str, usize),
    TooLong,
    TooDeep,
}

/// The text of the reply, which for a syntax error begins as RedisJSON's does.
impl fmt::Display for PathError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expected(what, at) => write!(
                out,
                "Error occurred at position {at}, Error at position {at}: expected one of the \
                 following: {what}"
            ),
            Self::TooLong => write!(out, "ERR a path may have at most {MAX_LENGTH} bytes"),
            Self::TooDeep => write!(out, "ERR a path may nest at most {MAX_NESTING} filters"),
        }
    }
}

type Read<T> = Result<T, PathError>;

impl<'p> Path<'p> {
    pub fn parse(text: &'p str) -> Read<Self> {
        let text = text.as_bytes();
        let mut selectors = Vec::new();
        if text.len() > MAX_LENGTH {
            return Err(PathError::TooLong);
        } else if is_root(text) {
            return Ok(Self { selectors });
        }
        let mut reader = Reader { text, at: 0, implied: 0, nesting: 0 };
        if !is_legacy(text) {
            reader.at = 1;
        } else if text.starts_with(b".") {
            reader.implied = "$".len();
        } else {
            reader.implied = "$.".len();
            selectors.push(reader.after_dot()?);
        }
        let selectors = reader.selectors(selectors)?;
        match reader.peek() {
            None => Ok(Self { selectors }),
            Some(_) => Err(reader.expected("EOI, '..'")),
        }
    }
}

struct Reader<'p> {
    text: &'p [u8],
    at: usize,
    /// The length of the start that a legacy path leaves out.
    implied: usize,
    nesting: usize,
}

impl<'p> Reader<'p> {
    fn expected(&self, what: &'static str) -> PathError {
        PathError::Expected(what, self.implied + self.at)
    }

    fn take_while(&mut self, is_part: impl Fn(u8) -> bool) -> &'p [u8] {
        let rest = &self.text[self.at..];
        let taken = &rest[..rest.iter().take_while(|byte| is_part(**byte)).count()];
        self.at += taken.len();
        taken
    }

    fn peek(&mut self) -> Option<u8> {
        self.take_while(|byte| byte == b' ');
        self.text.get(self.at).copied()
    }

    fn eat(&mut self, token: &str) -> bool {
        let is_next = self.peek().is_some() && self.text[self.at..].starts_with(token.as_bytes());
        self.at += if is_next { token.len() } else { 0 };
        is_next
    }

    fn selectors(&mut self, mut selectors: Vec<Selector<'p>>) -> Read<Vec<Selector<'p>>> {
        loop {
            if self.eat("..") {
                selectors.push(Selector::Descent);
            } else if !self.eat(".") && self.peek() != Some(b'[') {
                return Ok(selectors);
            }
            selectors.push(self.after_dot()?);
        }
    }

    /// A name without quotes, or `*`.
    fn bare(&mut self) -> Option<Selector<'p>> {
        if self.eat("*") {
            return Some(Selector::Wildcard);
        }
        let name =
            self.take_while(|byte| byte.is_ascii_alphanumeric() || b"_-#$%+/:^`~".contains(&byte));
        (!name.is_empty()).then_some(Selector::Name(name.into()))
    }

    fn after_dot(&mut self) -> Read<Selector<'p>> {
        if !self.eat("[") {
            return self.bare().ok_or_else(|| self.expected(AFTER_DOT));
        }
        let selector = if self.eat("*") {
            Selector::Wildcard
        } else if self.eat("?") {
            Selector::Filter(Box::new(self.filter()?))
        } else if let Some(name) = self.quoted() {
            self.union(Selector::Name(name), "<string>", |it| it.quoted().map(Selector::Name))?
        } else {
            match (self.index(), self.eat(":")) {
                (start, true) => self.slice(start.unwrap_or(0))?,
                (Some(index), false) => {
                    let next = |it: &mut Self| it.index().map(Selector::Index);
                    self.union(Selector::Index(index), "'<number>'", next)?
                }
                (None, false) => return Err(self.expected(IN_BRACKETS)),
            }
        };
        if self.eat("]") { Ok(selector) } else { Err(self.expected("']'")) }
    }

    fn union(
        &mut self,
        first: Selector<'p>,
        what: &'static str,
        next: impl Fn(&mut Self) -> Option<Selector<'p>>,
    ) -> Read<Selector<'p>> {
        if self.peek() != Some(b',') {
            return Ok(first);
        }
        let mut all = vec![first];
        while self.eat(",") {
            all.push(next(self).ok_or_else(|| self.expected(what))?);
        }
        Ok(Selector::Union(all))
    }

    /// What follows a slice's first colon.
    fn slice(&mut self, start: i64) -> Read<Selector<'p>> {
        let (end, mut step) = (self.index().unwrap_or(i64::MAX), 1);
        if self.eat(":") && self.peek() != Some(b']') {
            let error = self.expected("pos_number");
            step = self.index().filter(|step| *step > 0).ok_or(error)? as usize;
        }
        Ok(Selector::Slice { start, end, step })
    }

    /// Only the quote and the backslash can be escaped.
    fn quoted(&mut self) -> Option<Cow<'p, [u8]>> {
        let (quote, start) = (self.peek().filter(|byte| b"'\"".contains(byte))?, self.at);
        let is_plain = |byte| byte != quote && byte != b'\\';
        self.at += 1;
        let mut text = Cow::from(self.take_while(is_plain));
        while let [b'\\', escaped, ..] = self.text[self.at..]
            && !is_plain(escaped)
        {
            self.at += 2;
            text.to_mut().push(escaped);
            text.to_mut().extend_from_slice(self.take_while(is_plain));
        }
        let is_closed = self.text.get(self.at) == Some(&quote);
        self.at = if is_closed { self.at + 1 } else { start };
        is_closed.then_some(text)
    }

    /// An integer without leading zeros.
    fn integer_text(&mut self) -> Option<&'p str> {
        let is_negative = self.peek()? == b'-';
        let (start, digits) = (self.at, &self.text[self.at + usize::from(is_negative)..]);
        let count = match digits.first()? {
            b'0' => 1,
            b'1'..=b'9' => digits.iter().take_while(|byte| byte.is_ascii_digit()).count(),
            _ => return None,
        };
        self.at += usize::from(is_negative) + count;
        str::from_utf8(&self.text[start..self.at]).ok()
    }

    fn index(&mut self) -> Option<i64> {
        let text = self.integer_text()?;
        Some(text.parse().unwrap_or(if text.starts_with('-') { i64::MIN } else { i64::MAX }))
    }

    fn number(&mut self) -> Option<Number> {
        let whole = self.integer_text()?;
        let start = self.at - whole.len();
        if let [b'.', b'0'..=b'9', ..] = self.text[self.at..] {
            self.at += 1;
            self.take_while(|byte| byte.is_ascii_digit());
        }
        let text = str::from_utf8(&self.text[start..self.at]).ok()?;
        let float = |_| text.parse().map(|it: f64| Number::Float(it.clamp(f64::MIN, f64::MAX)));
        text.parse().map(Number::Integer).or_else(float).ok()
    }

    fn filter(&mut self) -> Read<Filter<'p>> {
        if self.nesting == MAX_NESTING {
            return Err(PathError::TooDeep);
        }
        self.nesting += 1;
        let filter = self.joined("||", Filter::Any, |it| it.joined("&&", Filter::All, Self::test));
        self.nesting -= 1;
        filter
    }

    fn joined(
        &mut self,
        separator: &str,
        join: fn(Vec<Filter<'p>>) -> Filter<'p>,
        part: fn(&mut Self) -> Read<Filter<'p>>,
    ) -> Read<Filter<'p>> {
        let mut parts = vec![part(self)?];
        while self.eat(separator) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn test(&mut self) -> Read<Filter<'p>> {
        const OPERATORS: [(&str, Operator); 7] = [
            ("==", Operator::Equal),
            ("!=", Operator::NotEqual),
            ("<=", Operator::LessOrEqual),
            (">=", Operator::GreaterOrEqual),
            ("=~", Operator::Matches),
            ("<", Operator::Less),
            (">", Operator::Greater),
        ];
        if self.eat("(") {
            let filter = self.filter()?;
            return if self.eat(")") { Ok(filter) } else { Err(self.expected("and, or")) };
        }
        let left = self.term()?;
        Ok(match OPERATORS.into_iter().find(|(token, _)| self.eat(token)) {
            Some((_, operator)) => Filter::Compare(left, operator, self.term()?),
            None => Filter::Exists(left),
        })
    }

    fn term(&mut self) -> Read<Term<'p>> {
        let is_current = self.eat("@");
        if is_current || self.eat("$") {
            // The first name needs no dot here.
            let first = self.bare().into_iter().collect();
            let selectors = self.selectors(first)?;
            return Ok(if is_current { Term::Current(selectors) } else { Term::Root(selectors) });
        }
        Ok(Term::Literal(if let Some(number) = self.number() {
            number.into()
        } else if let Some(text) = self.quoted() {
            Json::string(&text)
        } else if self.eat("true") {
            true.into()
        } else if self.eat("false") {
            false.into()
        } else if self.eat("null") {
            Json::default()
        } else {
            return Err(self.expected("<number>, <string>, '@', '$', true, false, null"));
        }))
    }
}
