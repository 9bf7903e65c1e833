//! The grammar of workload files, which `tests/workloads/README.md` describes.

use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::str::Chars;

pub enum Pattern {
    /// A command or option name, sent in any letter case.
    Keyword(String),
    Literal(Vec<u8>),
    Number(RangeInclusive<i64>),
    Word(String),
    /// An argument of the line's first command.
    Earlier(usize),
    /// Picks how often `Counted` patterns repeat, and emits that number.
    Count,
    Counted(Box<Pattern>),
    Repeat(Box<Pattern>, RangeInclusive<i64>),
    Optional(Box<Pattern>),
    Glued(Box<Pattern>),
    Choice(Vec<(u32, Vec<Pattern>)>),
}

type Input<'a> = Peekable<Chars<'a>>;

pub fn choice(text: &str) -> Result<Pattern, String> {
    alternatives(&mut text.chars().peekable(), None)
}

pub fn sequence(text: &str) -> Result<Vec<Pattern>, String> {
    match choice(text)? {
        Pattern::Choice(mut only) if only.len() == 1 => Ok(only.remove(0).1),
        _ => Err("alternatives need parentheses here".into()),
    }
}

fn alternatives(input: &mut Input<'_>, closer: Option<char>) -> Result<Pattern, String> {
    let mut finished = Vec::new();
    let (mut weight, mut items) = (1, Vec::new());
    loop {
        let item = match input.next() {
            next if next == closer => {
                finished.push((weight, items));
                return Ok(Pattern::Choice(finished));
            }
            None => return Err("a bracket is not closed".into()),
            Some(' ') => continue,
            Some('|') => {
                finished.push((std::mem::replace(&mut weight, 1), std::mem::take(&mut items)));
                continue;
            }
            Some('(') => alternatives(input, Some(')'))?,
            Some('[') => Pattern::Optional(alternatives(input, Some(']'))?.into()),
            Some('<') => Pattern::Glued(alternatives(input, Some('>'))?.into()),
            Some('#') => Pattern::Count,
            Some('$') => Pattern::Earlier(number(&token(input))?),
            Some('\'') => Pattern::Literal(quoted(input)?),
            Some(first) if is_token(&first) => {
                let token = format!("{first}{}", token(input));
                if input.next_if_eq(&':').is_some() {
                    weight = number(&token)?;
                    continue;
                }
                match first {
                    'A'..='Z' => Pattern::Keyword(token),
                    'a'..='z' => Pattern::Word(token),
                    _ if token.contains("..") => Pattern::Number(range(&token)?),
                    _ => Pattern::Literal(token.into()),
                }
            }
            Some(other) => return Err(format!("unexpected {other:?}")),
        };
        items.push(match input.next_if(|next| "+*#".contains(*next)) {
            Some('+') => Pattern::Repeat(item.into(), 1..=4),
            Some('*') => Pattern::Repeat(item.into(), range(&token(input))?),
            Some(_) => Pattern::Counted(item.into()),
            None => item,
        });
    }
}

fn is_token(character: &char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(*character)
}

fn token(input: &mut Input<'_>) -> String {
    std::iter::from_fn(|| input.next_if(is_token)).collect()
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("{text:?} is not a number"))
}

fn range(text: &str) -> Result<RangeInclusive<i64>, String> {
    let (low, high) = text.split_once("..").unwrap_or((text, text));
    Ok(number(low)?..=number(high)?)
}

fn quoted(input: &mut Input<'_>) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    loop {
        match input.next().ok_or("a quote is not closed")? {
            '\'' => return Ok(bytes),
            '\\' => {
                let digits: String = input.take(2).collect();
                bytes.push(u8::from_str_radix(&digits, 16).map_err(|_| "\\ needs two hex digits")?);
            }
            other => bytes.extend(other.to_string().bytes()),
        }
    }
}
