//! Proof, from a script's text, that it touches only the keys it declares.
//!
//! Invariant: a script passes only if every use of `redis` and `KEYS` has one of a few known
//! forms. Any other script is run with every shard held, which is slower but always right.
//!
//! - Nothing reaches the globals by another way (`_G`, `load`, `loadstring`).
//! - Nothing changes the settings of `cjson`, which all scripts share.
//! - `KEYS` is only read, as `KEYS[...]` or `#KEYS`, so it holds declared keys for the whole run.
//! - A command is a literal, and each of its keys is exactly `KEYS[n]` or an *alias*: a local
//!   declared as `KEYS[n]`, whose name is never bound or assigned anywhere else. Outside its scope
//!   that name is a missing global, which is an error.

use std::collections::{HashMap, HashSet};

use crate::tokens::{
    self, Token,
    Token::{Name, Symbol},
};

/// Where a command has its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandKeys {
    /// It touches no key or database, like TIME.
    None,
    /// Its first argument is the only key it can touch, whatever follows, like SET.
    First,
    /// It touches only its arguments, like DEL.
    All,
    /// Anything else, unknown commands included.
    Other,
}

/// Longer scripts are not examined. With the nesting limit, this bounds the work.
const MAX_SOURCE_BYTES: usize = 64 << 10;
const MAX_NESTING: usize = 32;
/// A longer list of names is not followed to its end: it counts as an assignment.
const MAX_LIST: usize = 64;

const COMMA: Token = Symbol(b",");
const EQUALS: Token = Symbol(b"=");
const KEYS: Token = Name(b"KEYS");

pub fn touches_only_declared_keys(
    source: &[u8],
    command_keys: &dyn Fn(&[u8]) -> CommandKeys,
) -> bool {
    source.len() <= MAX_SOURCE_BYTES
        && tokens::split(source)
            .and_then(Tokens::new)
            .is_some_and(|tokens| tokens.uses_only_known_forms(command_keys))
}

struct Tokens<'a> {
    tokens: Vec<Token<'a>>,
    /// For each opening bracket, where it closes.
    closing: Vec<usize>,
    /// For each token, the bracket that it is directly inside.
    enclosing: Vec<Option<usize>>,
}

fn is_keyword(name: &[u8]) -> bool {
    let keywords = "and break do else elseif end false for function if in local nil not or repeat return then true until while";
    keywords.split(' ').any(|keyword| keyword.as_bytes() == name)
}

impl<'a> Tokens<'a> {
    fn new(tokens: Vec<Token<'a>>) -> Option<Self> {
        let (mut closing, mut enclosing, mut open) =
            (vec![0; tokens.len()], Vec::new(), Vec::new());
        for (at, token) in tokens.iter().enumerate() {
            enclosing.push(open.last().copied());
            match token {
                Symbol(b"(" | b"[" | b"{") if open.len() == MAX_NESTING => return None,
                Symbol(b"(" | b"[" | b"{") => open.push(at),
                Symbol(b")" | b"]" | b"}") => closing[open.pop()?] = at,
                _ => {}
            }
        }
        open.is_empty().then_some(Self { tokens, closing, enclosing })
    }

    /// The token at a position. Past either end it is a semicolon, which matches no known form.
    fn at(&self, at: usize) -> Token<'a> {
        self.tokens.get(at).copied().unwrap_or(Symbol(b";"))
    }

    fn before(&self, at: usize) -> Token<'a> {
        self.at(at.wrapping_sub(1))
    }

    /// Every name that is not a field, with its position.
    fn variables(&self) -> impl Iterator<Item = (usize, &'a [u8])> {
        self.tokens.iter().enumerate().filter_map(|(at, token)| match token {
            Name(name) if !matches!(self.before(at), Symbol(b"." | b":")) => Some((at, *name)),
            _ => None,
        })
    }

    fn uses_only_known_forms(&self, command_keys: &dyn Fn(&[u8]) -> CommandKeys) -> bool {
        let aliases = self.aliases();
        self.variables().all(|(at, name)| match name {
            b"_G" | b"load" | b"loadstring" | b"getfenv" | b"setfenv" => false,
            b"KEYS" if self.at(at + 1) == Symbol(b"[") => {
                !self.may_be_assigned(self.closing[at + 1] + 1)
            }
            // `^` binds tighter than `#`, and would pass the table to a metamethod.
            b"KEYS" => self.before(at) == Symbol(b"#") && self.at(at + 1) != Symbol(b"^"),
            b"redis" => match (self.at(at + 1), self.at(at + 2)) {
                (Symbol(b"."), Name(b"call" | b"pcall")) => {
                    self.is_call_on_declared_keys(at + 3, &aliases, command_keys)
                }
                // No other field of `redis` runs a command.
                (Symbol(b"."), Name(_)) => true,
                _ => false,
            },
            b"cjson" => matches!(
                (self.at(at + 1), self.at(at + 2)),
                (Symbol(b"."), Name(b"encode" | b"decode" | b"null" | b"new"))
            ),
            _ => true,
        })
    }

    /// Whether the expression that ends before `at` may be a target: followed by `=` or `in`,
    /// perhaps after more targets.
    fn may_be_assigned(&self, mut at: usize) -> bool {
        if !matches!(self.at(at), COMMA | EQUALS | Name(b"in")) {
            return false;
        }
        for _ in 0..MAX_LIST {
            at = match (self.before(at), self.at(at)) {
                (_, EQUALS | Name(b"in")) => return true,
                (_, Symbol(b"(" | b"[" | b"{")) => self.closing[at] + 1,
                (_, Symbol(b"," | b"." | b":") | Token::String(_)) => at + 1,
                (Symbol(b"," | b"." | b":"), Name(name)) if !is_keyword(name) => at + 1,
                _ => return false,
            };
        }
        true
    }

    /// The end of a `KEYS[n]` that starts here.
    fn key_end(&self, at: usize) -> Option<usize> {
        (self.at(at) == KEYS && self.at(at + 1) == Symbol(b"[")).then(|| self.closing[at + 1] + 1)
    }

    fn aliases(&self) -> HashSet<&'a [u8]> {
        let mut declarations = HashMap::new();
        for (at, _) in self.variables().filter(|(_, name)| *name == b"local") {
            // In `local a, b = KEYS[1], KEYS[2]`, the names are aliases up to the first other value.
            let mut last = at + 1;
            while self.at(last + 1) == COMMA {
                last += 2;
            }
            let mut end = last + 1;
            for target in (at + 1..=last).step_by(2).filter(|_| self.at(last + 1) == EQUALS) {
                let (Name(name), Some(key_end)) = (self.at(target), self.key_end(end + 1)) else {
                    break;
                };
                end = key_end;
                if matches!(self.at(end), Symbol(b"," | b";") | Name(_))
                    && !matches!(self.at(end), Name(b"and" | b"or"))
                {
                    declarations.insert(name, target);
                }
                if self.at(end) != COMMA {
                    break;
                }
            }
        }
        for (at, name) in self.variables() {
            // Outside the local's scope, the name of a real global would read that global, not fail.
            if declarations
                .get(name)
                .is_some_and(|&declared| name == b"_VERSION" || declared != at && self.may_bind(at))
            {
                declarations.remove(name);
            }
        }
        // Methods bind `self`, and vararg functions `arg`, with no declaration to be found.
        declarations.into_keys().filter(|name| !matches!(*name, b"self" | b"arg")).collect()
    }

    /// Whether the name here may be getting a value: as a target, a local or a parameter.
    fn may_bind(&self, at: usize) -> bool {
        let mut first = at;
        while self.before(first) == COMMA && matches!(self.before(first - 1), Name(_)) {
            first -= 2;
            if at - first > MAX_LIST {
                return true;
            }
        }
        let is_parameter = self.enclosing[at].is_some_and(|mut open| {
            while matches!(self.before(open), Name(name) if name != b"function") {
                open -= 1;
                if !matches!(self.before(open), Symbol(b"." | b":")) {
                    break;
                }
                open -= 1;
            }
            self.before(open) == Name(b"function")
        });
        is_parameter
            || matches!(self.before(first), Name(b"local" | b"for" | b"function"))
            || self.may_be_assigned(at + 1)
    }

    fn is_call_on_declared_keys(
        &self,
        open: usize,
        aliases: &HashSet<&[u8]>,
        command_keys: &dyn Fn(&[u8]) -> CommandKeys,
    ) -> bool {
        let (Symbol(b"("), Token::String(command)) = (self.at(open), self.at(open + 1)) else {
            return false;
        };
        let close = self.closing[open];
        let ends_argument = |at| at == close || self.at(at) == COMMA;
        // Takes the comma before a key, and returns what follows the key.
        let skip_key = |comma: usize| {
            let alias_end = matches!(self.at(comma + 1), Name(name) if aliases.contains(name))
                .then_some(comma + 2);
            self.key_end(comma + 1)
                .or(alias_end)
                .filter(|&end| comma != close && ends_argument(end))
        };
        let mut at = open + 2;
        if !ends_argument(at)
            || command.contains(&b'\\')
            || command.first().is_some_and(u8::is_ascii_whitespace)
        {
            return false;
        }
        match command_keys(&command.to_ascii_lowercase()) {
            CommandKeys::None => true,
            CommandKeys::First => skip_key(at).is_some(),
            CommandKeys::All => {
                while let Some(end) = skip_key(at) {
                    at = end;
                }
                at == close
            }
            CommandKeys::Other => false,
        }
    }
}
