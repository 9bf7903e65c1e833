//! Lua source as tokens, for analysis.
//!
//! Invariant: in any text that Lua compiles, names, strings and comments begin and end where Lua's
//! lexer says they do.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// An identifier or a keyword.
    Name(&'a [u8]),
    /// The text between the delimiters, with escapes left as they are.
    String(&'a [u8]),
    Number,
    Symbol(&'a [u8]),
}

/// Returns `None` for an unfinished string or comment.
pub fn split(mut rest: &[u8]) -> Option<Vec<Token<'_>>> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let span = |text: &[u8], accept: &dyn Fn(&u8) -> bool| {
        text.iter().take_while(|byte| accept(byte)).count()
    };
    let mut tokens = Vec::new();
    loop {
        let (token, length) = match rest {
            [] => return Some(tokens),
            [b' ' | b'\t'..=b'\r', ..] => (None, 1),
            [b'-', b'-', comment @ ..] => match bracket_level(comment) {
                Some(level) => (None, 2 + long_string(comment, level)?.1),
                None => (None, span(rest, &|byte| !matches!(byte, b'\r' | b'\n'))),
            },
            [quote @ (b'"' | b'\''), ..] => {
                let mut end = 1;
                while rest.get(end)? != quote {
                    end += if rest[end] == b'\\' { 2 } else { 1 };
                }
                (Some(Token::String(&rest[1..end])), end + 1)
            }
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                let mut end = span(rest, &|byte| byte.is_ascii_digit() || *byte == b'.');
                if let [b'e' | b'E', b'+' | b'-', ..] = rest[end..] {
                    end += 2;
                }
                (Some(Token::Number), end + span(&rest[end..], &is_word))
            }
            [first, ..] if is_word(first) => {
                let length = span(rest, &is_word);
                (Some(Token::Name(&rest[..length])), length)
            }
            _ if let Some(level) = bracket_level(rest) => {
                let (text, length) = long_string(rest, level)?;
                (Some(Token::String(text)), length)
            }
            [b'.', b'.', b'.', ..] => (Some(Token::Symbol(&rest[..3])), 3),
            [b'.', b'.', ..] | [b'=' | b'~' | b'<' | b'>', b'=', ..] => {
                (Some(Token::Symbol(&rest[..2])), 2)
            }
            _ => (Some(Token::Symbol(&rest[..1])), 1),
        };
        tokens.extend(token);
        rest = &rest[length..];
    }
}

fn bracket_level(text: &[u8]) -> Option<usize> {
    let level = text.strip_prefix(b"[")?.iter().take_while(|&&byte| byte == b'=').count();
    (text.get(level + 1) == Some(&b'[')).then_some(level)
}

/// Returns a long string's content, and its length with the brackets.
fn long_string(text: &[u8], level: usize) -> Option<(&[u8], usize)> {
    let closing = [b"]", &text[1..=level], b"]"].concat();
    let content = &text[closing.len()..];
    let length = memchr::memmem::find(content, &closing)?;
    Some((&content[..length], length + 2 * closing.len()))
}
