//! ARGREP: searching an array by its elements' text.

use super::regex::{self, Pattern};
use super::{index, limit, or_empty, reply_element, reply_index};
use crate::prelude::*;
use memchr::memmem::Finder;
use ostraca_keyspace::offload::SLOW;
use ostraca_text::{glob_match, glob_match_ignoring_case};

pub(super) const COMMANDS: &[Command] = &[ARGREP];

const MOST_PREDICATES: usize = 250;
/// Compiling a state of a regular expression costs as much as showing so many elements.
const STATE_COST: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Exact,
    Substring,
    Glob,
    Regex,
}

#[derive(Default)]
struct Query<'a> {
    predicates: Vec<(Kind, &'a [u8])>,
    needs_all: bool,
    ignores_case: bool,
    with_values: bool,
    limit: Option<usize>,
}

impl<'a> Query<'a> {
    fn parse(mut options: Options<'a>) -> Result<Self, CommandError> {
        let mut query = Self::default();
        while let Some(word) = options.word() {
            match &*word {
                b"exact" => query.add(Kind::Exact, options.value()?)?,
                b"match" => query.add(Kind::Substring, options.value()?)?,
                b"glob" => query.add(Kind::Glob, options.value()?)?,
                b"re" => query.add(Kind::Regex, options.value()?)?,
                b"and" => query.needs_all = true,
                b"or" => query.needs_all = false,
                b"nocase" => query.ignores_case = true,
                b"withvalues" => query.with_values = true,
                b"limit" => query.limit = Some(limit(options.value()?)?),
                _ => return Err(CommandError::Syntax),
            }
        }
        if query.predicates.is_empty() { Err(CommandError::Syntax) } else { Ok(query) }
    }

    fn add(&mut self, kind: Kind, text: &'a [u8]) -> Outcome {
        if self.predicates.len() == MOST_PREDICATES {
            return Err(error!("ERR too many predicates, maximum is {MOST_PREDICATES}"));
        }
        if kind == Kind::Regex && text.len() > regex::LONGEST {
            let longest = regex::LONGEST;
            return Err(error!("ERR regular expression is too long, maximum is {longest} bytes"));
        }
        self.predicates.push((kind, text));
        Ok(())
    }

    fn texts(&self, kind: Kind) -> impl Iterator<Item = &'a [u8]> {
        self.predicates.iter().filter(move |it| it.0 == kind).map(|it| it.1)
    }

    /// The test of a predicate that is no regular expression.
    fn test(&self, kind: Kind, text: &'a [u8]) -> Option<Test<'a>> {
        Some(match (kind, self.ignores_case) {
            (Kind::Exact, false) => Box::new(move |value| value == text),
            (Kind::Exact, true) => Box::new(move |value| value.eq_ignore_ascii_case(text)),
            (Kind::Glob, false) => Box::new(move |value| glob_match(text, value)),
            (Kind::Glob, true) => Box::new(move |value| glob_match_ignoring_case(text, value)),
            (Kind::Substring, false) => {
                let finder = Finder::new(text);
                Box::new(move |value| finder.find(value).is_some())
            }
            (Kind::Substring, true) => {
                let finder = Finder::new(&text.to_ascii_lowercase()).into_owned();
                let mut lowered = Vec::new();
                Box::new(move |value| {
                    lowered.clear();
                    lowered.extend(value.iter().map(u8::to_ascii_lowercase));
                    finder.find(&lowered).is_some()
                })
            }
            (Kind::Regex, _) => return None,
        })
    }
}

type Test<'a> = Box<dyn FnMut(&[u8]) -> bool + 'a>;

/// An index, or `None` for the array's highest.
fn bound(text: &[u8]) -> Result<Option<u64>, CommandError> {
    match text {
        b"-" => Ok(Some(0)),
        b"+" => Ok(None),
        _ => index(text).map(Some),
    }
}

const ARGREP: Command = Command {
    name: "argrep",
    syntax: "key start end <EXACT string | MATCH string | GLOB pattern | RE pattern> ... \
        [AND | OR] [LIMIT limit] [WITHVALUES] [NOCASE]",
    summary: "Finds the elements in a range of an array that match some patterns.",
    arity: AtLeast(6),
    flags: &[ReadOnly],
    keys: &[Keys::at(1, Access::READS)],
    run: argrep,
    ..Command::DEFAULT
};

fn argrep(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let bounds = [bound(&args[2])?, bound(&args[3])?];
    let query = Query::parse(Options::new(args, 4))?;
    let (mut patterns, mut states) = (Vec::new(), 0);
    for text in query.texts(Kind::Regex) {
        let pattern = Pattern::parse(text, query.ignores_case, regex::MOST_STATES - states)?;
        states += pattern.states;
        patterns.push(pattern);
    }
    let array = or_empty(db.get(&args[1])?);
    let [from, to] = bounds.map(|bound| bound.unwrap_or(array.end().saturating_sub(1)));
    let totals = array.measure(from, to);
    if totals.count == 0 {
        reply.array(0);
        return Ok(());
    }

    // At worst each byte meets each state of a regular expression, and each byte of a glob.
    let tests = query.predicates.len();
    let passes = tests + states + query.texts(Kind::Glob).map(<[u8]>::len).sum::<usize>();
    let scanning = bytes_cost(totals.bytes.saturating_mul(passes));
    db.offload_read((states * STATE_COST + totals.count * tests + scanning).min(SLOW), reply)?;

    let mut tests: Vec<Test<'_>> =
        query.predicates.iter().filter_map(|(kind, text)| query.test(*kind, text)).collect();
    for pattern in &patterns {
        let regex = pattern.compile(patterns.len())?;
        tests.push(Box::new(move |value| regex.is_match(value)));
    }
    let matches = |(_, value): &(u64, &[u8])| {
        let mut results = tests.iter_mut().map(|test| test(value));
        if query.needs_all { results.all(|it| it) } else { results.any(|it| it) }
    };
    let found: Vec<_> =
        array.range(from, to).filter(matches).take(query.limit.unwrap_or(usize::MAX)).collect();
    reply.array(found.len());
    reply.stream();
    for element in found {
        if query.with_values {
            reply_element(reply, element);
        } else {
            reply_index(reply, element.0);
        }
    }
    Ok(())
}
