//! The quoting of inline commands and configuration lines.
//!
//! Invariant: `split_words(quote(bytes))` is the one word `bytes`, and the quoted form is
//! printable ASCII on one line.

use std::fmt;

use crate::{is_space, skip_spaces, until_nul};

const ESCAPES: [(u8, u8); 5] = [(b'n', b'\n'), (b'r', b'\r'), (b't', b'\t'), (b'a', 7), (b'b', 8)];

/// A quote is never closed, or its closing quote is not followed by a space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnbalancedQuotes;

impl fmt::Display for UnbalancedQuotes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("unbalanced quotes")
    }
}

impl std::error::Error for UnbalancedQuotes {}

/// Splits a line at spaces. Double quotes hold escapes such as `\n` and `\xff`; single quotes hold
/// only `\'`. A quote may open in the middle of a word, and a NUL ends the line.
pub fn split_words(line: &[u8]) -> Result<Vec<Vec<u8>>, UnbalancedQuotes> {
    let mut words = Vec::new();
    let mut rest = skip_spaces(until_nul(line));
    while !rest.is_empty() {
        let bare = rest.iter().take_while(|byte| !b" \n\r\t\"'".contains(byte)).count();
        let mut word = rest[..bare].to_vec();
        rest = match &rest[bare..] {
            [mark @ (b'"' | b'\''), quoted @ ..] => unquote(*mark, quoted, &mut word)?,
            after => after,
        };
        words.push(word);
        rest = skip_spaces(rest);
    }
    Ok(words)
}

/// Appends what precedes the closing `mark` to `word`, and returns what follows it.
fn unquote<'a>(
    mark: u8,
    mut text: &'a [u8],
    word: &mut Vec<u8>,
) -> Result<&'a [u8], UnbalancedQuotes> {
    let hex = |digit: u8| char::from(digit).to_digit(16);
    loop {
        let (byte, length) = match (mark, text) {
            (_, []) => return Err(UnbalancedQuotes),
            (b'"', &[b'\\', b'x', high, low, ..])
                if let (Some(high), Some(low)) = (hex(high), hex(low)) =>
            {
                ((high * 16 + low) as u8, 4)
            }
            (b'"', &[b'\\', letter, ..]) => {
                (ESCAPES.iter().find(|escape| escape.0 == letter).map_or(letter, |e| e.1), 2)
            }
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [byte, after @ ..]) if *byte == mark => {
                let ends_word = after.first().is_none_or(|&next| is_space(next));
                return if ends_word { Ok(after) } else { Err(UnbalancedQuotes) };
            }
            (_, [byte, ..]) => (*byte, 1),
        };
        word.push(byte);
        text = &text[length..];
    }
}

/// Writes `bytes` between double quotes, as MONITOR and CONFIG REWRITE do.
pub fn quote(bytes: &[u8]) -> String {
    let mut quoted = String::with_capacity(bytes.len() + 2);
    quoted.push('"');
    for &byte in bytes {
        match byte {
            b'"' | b'\\' => quoted.extend(['\\', byte.into()]),
            b' '..=b'~' => quoted.push(byte.into()),
            _ => match ESCAPES.iter().find(|escape| escape.1 == byte) {
                Some(&(letter, _)) => quoted.extend(['\\', letter.into()]),
                None => quoted.extend(byte.escape_ascii().map(char::from)),
            },
        }
    }
    quoted.push('"');
    quoted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_split_and_unquoted() {
        let words = split_words(br#"  set k"e y" 'it\'s \n' "\x41\n\q\xZZ" ""	a\b "#).unwrap();
        let expected = ["set", "ke y", "it's \\n", "A\nqxZZ", "", "a\\b"];
        assert_eq!(words, expected.map(str::as_bytes));
        assert_eq!(split_words(b" \r\n"), Ok(vec![]));
    }

    #[test]
    fn a_quote_must_close_and_end_its_word() {
        for line in [r#""a"#, "'a", r#""a"b"#, "'a'b", r#""a\""#, r#""a\"#] {
            assert_eq!(split_words(line.as_bytes()), Err(UnbalancedQuotes), "{line}");
        }
    }

    #[test]
    fn quoting_is_reversible() {
        let every_byte: Vec<u8> = (0..=255).collect();
        assert_eq!(split_words(quote(&every_byte).as_bytes()), Ok(vec![every_byte]));
        assert_eq!(quote(b"a'\"\x07\xff\n\0"), r#""a'\"\a\xff\n\x00""#);
    }
}
