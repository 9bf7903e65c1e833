//! `cjson.decode`.
//!
//! Invariant: the input stays at the bottom of the stack, and a string token is pushed as soon as
//! it is read.

use super::{ARRAY_MARK, ESCAPES, Setting, Settings};
use crate::libraries::MAX_DEPTH;
use crate::vm::{Lua, REGISTRY};

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Punctuation(u8),
    String,
    Number(f64),
    Boolean(bool),
    Null,
    End,
    Invalid(&'static str),
}

impl Token {
    fn name(self) -> &'static str {
        match self {
            Self::Punctuation(b'{') => "T_OBJ_BEGIN",
            Self::Punctuation(b'}') => "T_OBJ_END",
            Self::Punctuation(b'[') => "T_ARR_BEGIN",
            Self::Punctuation(b']') => "T_ARR_END",
            Self::Punctuation(b':') => "T_COLON",
            Self::Punctuation(_) => "T_COMMA",
            Self::String => "T_STRING",
            Self::Number(_) => "T_NUMBER",
            Self::Boolean(_) => "T_BOOLEAN",
            Self::Null => "T_NULL",
            Self::End => "T_END",
            Self::Invalid(reason) => reason,
        }
    }
}

pub fn decode(lua: &mut Lua) -> i32 {
    if lua.top() != 1 {
        lua.bad_argument(1, "expected 1 argument");
    }
    let text = lua.check_and_pin_text(1);
    if let [0, _, ..] | [_, 0, ..] = text {
        lua.fail("JSON parser does not support UTF-16 or UTF-32");
    }
    let mut decoder = Decoder { settings: Settings::current(lua), text, at: 0, token_start: 0 };
    let token = decoder.token(lua);
    decoder.value(lua, token, 0);
    match decoder.token(lua) {
        Token::End => 1,
        token => decoder.unexpected(lua, token, "the end"),
    }
}

struct Decoder<'a> {
    settings: Settings,
    text: &'a [u8],
    at: usize,
    token_start: usize,
}

impl Decoder<'_> {
    fn unexpected(&self, lua: &Lua, token: Token, expected: &str) -> ! {
        lua.fail(format_args!(
            "Expected {expected} but found {} at character {}",
            token.name(),
            self.token_start + 1
        ))
    }

    fn token(&mut self, lua: &Lua) -> Token {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.text.get(self.at) {
            self.at += 1;
        }
        self.token_start = self.at;
        let rest = &self.text[self.at..];
        let (token, length) = match rest {
            [] | [0, ..] => (Token::End, 0),
            [byte @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => {
                (Token::Punctuation(*byte), 1)
            }
            [b'"', ..] => return self.string(lua),
            _ if rest.starts_with(b"true") => (Token::Boolean(true), 4),
            _ if rest.starts_with(b"false") => (Token::Boolean(false), 5),
            _ if rest.starts_with(b"null") => (Token::Null, 4),
            _ => self.number(lua, rest),
        };
        self.at += length;
        token
    }

    fn number(&self, lua: &Lua, rest: &[u8]) -> (Token, usize) {
        let unsigned = rest.strip_prefix(b"-").unwrap_or(rest);
        let is_word = unsigned.get(..3).is_some_and(|word| {
            word.eq_ignore_ascii_case(b"inf") || word.eq_ignore_ascii_case(b"nan")
        });
        let is_beyond_json =
            is_word || rest[0] == b'+' || matches!(unsigned, [b'0', b'x' | b'X' | b'0'..=b'9', ..]);
        let is_refused = is_beyond_json && self.settings.get(Setting::DecodeInvalidNumbers) == 0;
        if !matches!(rest[0], b'-' | b'0'..=b'9') && (is_refused || !is_beyond_json) {
            return (Token::Invalid("invalid token"), 0);
        }
        match lua.parse_number(1, self.at) {
            (number, length @ 1..) if !is_refused => (Token::Number(number), length),
            _ => (Token::Invalid("invalid number"), 0),
        }
    }

    fn string(&mut self, lua: &Lua) -> Token {
        self.at += 1;
        lua.start_text();
        let reason = loop {
            let rest = &self.text[self.at..];
            let plain = memchr::memchr3(b'"', b'\\', 0, rest).unwrap_or(rest.len());
            lua.append(&rest[..plain]);
            self.at += plain;
            self.at += match &rest[plain..] {
                [b'"', ..] => {
                    self.at += 1;
                    lua.push_text();
                    return Token::String;
                }
                escape @ [b'\\', b'u', ..] => {
                    let Some(character) = unicode_escape(escape) else {
                        break "invalid unicode escape code";
                    };
                    lua.append(character.encode_utf8(&mut [0; 4]).as_bytes());
                    6 * character.len_utf16()
                }
                [b'\\', after @ ..] => {
                    let Some((byte, _)) =
                        ESCAPES.iter().find(|(_, letter)| after.first() == Some(letter))
                    else {
                        break "invalid escape code";
                    };
                    lua.append(&[*byte]);
                    2
                }
                _ => break "unexpected end of string",
            };
        };
        self.token_start = self.at;
        Token::Invalid(reason)
    }

    fn value(&mut self, lua: &mut Lua, token: Token, depth: i32) {
        match token {
            Token::String => {}
            Token::Number(number) => lua.push_number(number),
            Token::Boolean(value) => lua.push_bool(value),
            Token::Null => lua.push_null(),
            Token::Punctuation(opening @ (b'{' | b'[')) => {
                self.table(lua, opening == b'{', depth + 1)
            }
            _ => self.unexpected(lua, token, "value"),
        }
    }

    fn table(&mut self, lua: &mut Lua, is_object: bool, depth: i32) {
        if depth > self.settings.get(Setting::DecodeMaxDepth).min(MAX_DEPTH) || !lua.reserve(4) {
            lua.fail(format_args!(
                "Found too many nested data structures ({depth}) at character {}",
                self.at
            ));
        }
        lua.new_table(0, 0);
        if !is_object && self.settings.get(Setting::MarkArrays) != 0 {
            lua.get(REGISTRY, ARRAY_MARK);
            lua.set_metatable(-2);
        }
        let closing = Token::Punctuation(if is_object { b'}' } else { b']' });
        let mut token = self.token(lua);
        if token == closing {
            return;
        }
        for position in 1.. {
            if is_object {
                self.member(lua, token, depth);
            } else {
                self.value(lua, token, depth);
                lua.set_item(-2, position);
            }
            token = match self.token(lua) {
                Token::Punctuation(b',') => self.token(lua),
                token if token == closing => return,
                token => self.unexpected(
                    lua,
                    token,
                    if is_object { "comma or object end" } else { "comma or array end" },
                ),
            };
        }
    }

    fn member(&mut self, lua: &mut Lua, key: Token, depth: i32) {
        if key != Token::String {
            self.unexpected(lua, key, "object key string");
        }
        let token = match self.token(lua) {
            Token::Punctuation(b':') => self.token(lua),
            token => self.unexpected(lua, token, "colon"),
        };
        self.value(lua, token, depth);
        lua.raw_set(-3);
    }
}

/// Reads `\uXXXX`, or two of them that make a surrogate pair.
fn unicode_escape(text: &[u8]) -> Option<char> {
    let units = text.chunks_exact(6).map_while(|escape| {
        escape
            .strip_prefix(b"\\u")?
            .iter()
            .try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    });
    char::decode_utf16(units).next()?.ok()
}
