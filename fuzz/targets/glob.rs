//! A pattern, a line feed and a text.
#![no_main]

use libfuzzer_sys::fuzz_target;
use ostraca_fuzz::{seed, split_once};
use ostraca_text::{glob_match, glob_match_ignoring_case};

const SEEDS: [&str; 5] =
    ["h?l*o\nhello", "*a*b\nxaybab", "[^a-c\\]]*\nd]", "\\*[Z-a]\\\n*_\\", "MAX[A-Z]**\nmaxmemory"];

enum Token {
    Star,
    /// One byte, of those for which this is true.
    OneOf(Box<[bool; 256]>),
}

fn one_of(holds: impl Fn(u8) -> bool) -> Token {
    Token::OneOf(Box::new(std::array::from_fn(|byte| holds(byte as u8))))
}

fn tokens(mut pattern: &[u8], fold: fn(&u8) -> u8) -> Vec<Token> {
    let mut tokens = Vec::new();
    while let Some(&first) = pattern.split_off_first() {
        tokens.push(match first {
            b'*' => Token::Star,
            b'?' => one_of(|_| true),
            b'[' => class(&mut pattern, fold),
            _ => {
                let escaped = if first == b'\\' { pattern.split_off_first() } else { None };
                one_of(|byte| fold(&byte) == fold(escaped.unwrap_or(&first)))
            }
        });
    }
    tokens
}

/// With Redis's quirks: an escaped letter keeps its case, and a range is of signed bytes.
fn class(pattern: &mut &[u8], fold: fn(&u8) -> u8) -> Token {
    let is_negated = pattern.starts_with(b"^");
    *pattern = &pattern[usize::from(is_negated)..];
    let (mut exact, mut ranges) = (Vec::new(), Vec::new());
    let signed = |byte: i8| fold(&(byte as u8)) as i8;
    while let Some(&first) = pattern.split_off_first().filter(|first| **first != b']') {
        match (first, *pattern) {
            (b'\\', [escaped, rest @ ..]) => {
                exact.push(*escaped);
                *pattern = rest;
            }
            (_, [b'-', last, rest @ ..]) => {
                let (first, last) = (first as i8, *last as i8);
                ranges.push(signed(first.min(last))..=signed(first.max(last)));
                *pattern = rest;
            }
            _ => ranges.push(signed(first as i8)..=signed(first as i8)),
        }
    }
    let in_range = |byte: u8| ranges.iter().any(|range| range.contains(&signed(byte as i8)));
    one_of(|byte| (exact.contains(&byte) || in_range(byte)) != is_negated)
}

/// Tries every way at once: after each token, which beginnings of the text can have been used.
fn naive_match(pattern: &[u8], text: &[u8], fold: fn(&u8) -> u8) -> bool {
    if text.is_empty() {
        return pattern.is_empty();
    }
    let mut used: Vec<bool> = (0..=text.len()).map(|length| length == 0).collect();
    for token in tokens(pattern, fold) {
        used = (0..=text.len())
            .map(|length| match &token {
                Token::Star => used[..=length].contains(&true),
                Token::OneOf(bytes) => {
                    length > 0 && used[length - 1] && bytes[usize::from(text[length - 1])]
                }
            })
            .collect();
    }
    used[text.len()]
}

fuzz_target!(init: seed(|| SEEDS.into()), |data: &[u8]| {
    // The naive matcher is slow, and longer inputs hold nothing new.
    let (pattern, text) = split_once(&data[..data.len().min(48)], b'\n');
    assert_eq!(glob_match(pattern, text), naive_match(pattern, text, u8::clone));
    let expected = naive_match(pattern, text, u8::to_ascii_lowercase);
    assert_eq!(glob_match_ignoring_case(pattern, text), expected);
});
