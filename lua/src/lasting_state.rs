//! What a text may leave behind in Lua for later runs, judged from its tokens.
//!
//! Invariant: when in doubt, the answer is that it leaves something. That is slower but always right.

use crate::declared_keys::Reach;
use crate::tokens::{self, Token};
use Token::{Name, Symbol};
use std::collections::HashSet;

/// This bounds the work. A longer text is not examined.
const MAX_SOURCE_BYTES: usize = 512 << 10;

const KEYWORDS: [&str; 21] = [
    "and", "break", "do", "else", "elseif", "end", "false", "for", "function", "if", "in", "local",
    "nil", "not", "or", "repeat", "return", "then", "true", "until", "while",
];

fn split(source: &[u8]) -> Option<Vec<Token<'_>>> {
    tokens::split(Some(source).filter(|source| source.len() <= MAX_SOURCE_BYTES)?)
}

fn is_keyword(name: &[u8]) -> bool {
    KEYWORDS.iter().any(|keyword| keyword.as_bytes() == name)
}

/// What to try a script on first, if its reach is not proved. It is [`Reach::Anything`] if the script
/// may change the settings of `cjson` or use `math.random`: such a run could not be taken back.
pub fn first_try(source: &[u8]) -> Reach {
    let Some(tokens) = split(source) else { return Reach::Anything };
    let mut reach = Reach::DeclaredKeys;
    for at in 0..tokens.len() {
        match &tokens[at..] {
            [Name(b"cjson"), Symbol(b"."), Name(b"encode" | b"decode" | b"null" | b"new"), ..] => {}
            [Name(b"math"), Symbol(b"."), Name(field), ..] if !field.starts_with(b"random") => {}
            [Name(b"cjson" | b"math" | b"_G" | b"load" | b"loadstring"), ..] => {
                return Reach::Anything;
            }
            [Token::String(text), ..]
                if text.eq_ignore_ascii_case(b"publish")
                    || text.eq_ignore_ascii_case(b"spublish") =>
            {
                reach = Reach::DeclaredKeysAndChannels;
            }
            _ => {}
        }
    }
    reach
}

/// Whether no call of a library's functions can tell that there was an earlier one.
///
/// Globals are read-only, so only the library's own variables outlive a call. If loading makes no
/// table and runs no function, they hold nothing that can change, and it is enough that no function
/// assigns to one of their names.
pub fn is_stateless(library: &[u8]) -> bool {
    split(library).is_some_and(|tokens| prove_stateless(&tokens).is_some())
}

fn prove_stateless(tokens: &[Token<'_>]) -> Option<()> {
    // The open blocks, each with whether it is or lies in a function.
    let mut blocks = Vec::new();
    let mut lasting = HashSet::new();
    // The open brackets, counted only within the arguments of a call that loading makes.
    let mut brackets = 0_usize;
    for (at, token) in tokens.iter().enumerate() {
        let (before, after) = (&tokens[..at], &tokens[at + 1..]);
        let is_in_function = blocks.last() == Some(&true);
        match token {
            Name(b"function") => {
                if is_in_function && matches!(after, [Name(name), ..] if lasting.contains(name)) {
                    return None;
                }
                blocks.push(true);
            }
            Name(b"do" | b"if" | b"repeat") => blocks.push(is_in_function),
            Name(b"end" | b"until") => _ = blocks.pop()?,
            Symbol(b"=") if is_in_function && may_assign(before, &lasting) => return None,
            _ if is_in_function => {}
            Name(b"local" | b"for") => lasting.extend(declared_names(after)),
            Symbol(b"(" | b"{") | Token::String(_) if ends_in_value(before) => {
                let [.., Name(b"redis"), Symbol(b"."), Name(b"register_function" | b"log")] =
                    before
                else {
                    return None;
                };
                brackets += usize::from(matches!(token, Symbol(_)));
            }
            Symbol(b"(" | b"{") if brackets > 0 => brackets += 1,
            Symbol(b"{") => return None,
            Symbol(b")" | b"}") => brackets = brackets.saturating_sub(1),
            _ => {}
        }
    }
    Some(())
}

/// Whether an opening bracket or a string after these tokens would make a call.
fn ends_in_value(tokens: &[Token<'_>]) -> bool {
    match tokens.last() {
        Some(Name(name)) => !is_keyword(name),
        last => matches!(last, Some(Symbol(b")" | b"]" | b"}") | Token::String(_))),
    }
}

/// The names that follow `local` or `for`.
fn declared_names<'a>(mut tokens: &[Token<'a>]) -> Vec<&'a [u8]> {
    tokens = tokens.strip_prefix(&[Name(b"function")]).unwrap_or(tokens);
    let mut names = Vec::new();
    while let [Name(name), rest @ ..] = tokens {
        names.push(*name);
        tokens = rest.strip_prefix(&[Symbol(b",")]).unwrap_or_default();
    }
    names
}

/// Whether one of `names` may be a target of the `=` that follows these tokens.
fn may_assign(before: &[Token<'_>], names: &HashSet<&[u8]>) -> bool {
    let mut depth = 0;
    for (at, token) in before.iter().enumerate().rev() {
        match token {
            Symbol(b")" | b"]" | b"}") => depth += 1,
            Symbol(b"(" | b"[" | b"{") if depth > 0 => depth -= 1,
            _ if depth > 0 => {}
            Name(name) if is_keyword(name) => break,
            Name(name) => {
                let is_whole = matches!(before.get(at + 1), None | Some(Symbol(b",")))
                    && !matches!(before[..at].last(), Some(Symbol(b".")));
                if is_whole && names.contains(name) {
                    return true;
                }
            }
            Symbol(b"." | b":" | b",") | Token::String(_) => {}
            Symbol(_) | Token::Number => break,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_is_stateless_only_if_nothing_outlives_a_call() {
        let register = |text: &str| format!("{text} redis.register_function('f', f)");
        for text in [
            "local function f(keys) local t = {n = 1} t.n = 2 return redis.call('get', keys[1]) end",
            "local limit, name = 10, 'a' .. 'b' local function f() local n = limit n = n + 1 end",
            "local n = 1 local function f(keys) keys.n, keys[n] = n, n end",
            "local f = function() if true then repeat until true end end \
             redis.register_function{function_name = 'g', callback = f, flags = {'no-writes'}}",
        ] {
            assert!(is_stateless(register(text).as_bytes()), "{text}");
        }
        for text in [
            "local n = 0 local function f() n = n + 1 end",
            "local m, n local function f(t) n, t[1 + 2].x = 1, 2 end",
            "local n local function f() for _ = 1, 2 do function n() end end end",
            "local function f() f = nil end",
            "local seen = {} local function f(keys) seen[1] = true end",
            "local function make() local n = 0 return function() n = n + 1 end end local f = make()",
            "local f = (function() local n = 0 return function() n = n + 1 end end)()",
            "local words = ('a b'):gmatch '%a' local function f() return words() end",
            "local f for n = 1, 1 do f = function() n = n + 1 end end",
        ] {
            assert!(!is_stateless(register(text).as_bytes()), "{text}");
        }
    }

    #[test]
    fn a_script_that_may_change_what_later_ones_see_is_not_tried() {
        let reach = |text: &str| first_try(text.as_bytes());
        assert_eq!(reach("return cjson.encode(math.floor(1.5))"), Reach::DeclaredKeys);
        assert_eq!(reach("redis.call('PUBLISH', 1, 2)"), Reach::DeclaredKeysAndChannels);
        for text in ["cjson.encode_max_depth(3)", "local m = math", "math.random()", "return _G"] {
            assert_eq!(reach(text), Reach::Anything, "{text}");
        }
    }
}
