//! Proof, from a script's text, that it touches only the keys it declares.
//!
//! Invariant: each variable has the set of every [`Value`] that any run can give it. A script passes
//! only if each command is a literal whose keys can only be members of `KEYS`. Any other script is
//! run with every shard held, which is slower but always right.
//!
//! The text is parsed again and again until no set grows. Values are followed through local
//! variables and the parameters of local functions. One that goes anywhere else *escapes*: `KEYS`
//! could then be changed, or `redis.call` be called unseen, so either of those ends the proof.
//!
//! In a library, `KEYS` is the first parameter of each registered function. A closure may outlive
//! the call, so no key may pass through one's upvalues.

mod syntax;

use crate::tokens::{self, Token};
use std::collections::{BTreeSet, HashMap};

/// Where a command has its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandKeys {
    /// It touches no key or database, like TIME.
    None,
    /// It touches no key, but sends a message, like PUBLISH.
    Channel,
    /// Its first argument is the only key it can touch, whatever follows, like SET.
    First,
    /// Its first two arguments are the only keys it can touch, like LMOVE.
    FirstTwo,
    /// It touches only its arguments, like DEL.
    All,
    /// Anything else, unknown commands included.
    Other,
}

/// What a script can touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    DeclaredKeys,
    DeclaredKeysAndChannels,
    /// Any key, or the settings of `cjson`, which all scripts share.
    Anything,
}

/// These limits bound the work. A script that passes one is not proved.
const MAX_SOURCE_BYTES: usize = 64 << 10;
const MAX_PASSES: usize = 12;
const MAX_VALUES: usize = 16;

/// What an expression may be. Nil and the booleans need no value: a command refuses them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Value<'a> {
    /// A member of `KEYS`.
    Key,
    Keys,
    Text(&'a [u8]),
    /// A function of the script, by the position of its parameter list.
    Function(usize),
    Redis,
    /// `redis.call` or `redis.pcall`.
    Call,
    /// `redis.register_function`.
    Register,
    Cjson,
    /// `pairs` or `ipairs`.
    Pairs,
    /// What those return for `KEYS`. It stands for the table too.
    KeyIterator,
    Unpack,
    Other,
}

type Values<'a> = BTreeSet<Value<'a>>;

/// The values of a list of expressions.
#[derive(Default)]
struct List<'a> {
    first: Vec<Values<'a>>,
    /// Those of each further result of the last expression.
    rest: Values<'a>,
}

impl<'a> List<'a> {
    fn of(value: Value<'a>) -> Self {
        Self::single([value].into())
    }

    fn single(values: Values<'a>) -> Self {
        Self { first: vec![values], rest: Values::new() }
    }

    fn any_number_of(values: Values<'a>) -> Self {
        Self { first: Vec::new(), rest: values }
    }

    fn at(&self, index: usize) -> &Values<'a> {
        self.first.get(index).unwrap_or(&self.rest)
    }

    fn from(&self, index: usize) -> impl Iterator<Item = &Values<'a>> {
        self.first.iter().skip(index).chain([&self.rest])
    }
}

/// Each of its methods returns `None` when the proof fails.
struct Proof<'a> {
    tokens: &'a [Token<'a>],
    command_keys: &'a dyn Fn(&[u8]) -> CommandKeys,
    is_library: bool,
    at: usize,
    depth: usize,
    /// The local variables in scope. A variable is known by the position of its declaration.
    scope: Vec<(&'a [u8], usize)>,
    /// How many of them are upvalues of the function being parsed.
    upvalues: usize,
    variables: HashMap<usize, Values<'a>>,
    parameters: HashMap<usize, Vec<usize>>,
    has_grown: bool,
    publishes: bool,
}

pub fn reach(
    source: &[u8],
    is_library: bool,
    command_keys: &dyn Fn(&[u8]) -> CommandKeys,
) -> Reach {
    prove(source, is_library, command_keys).unwrap_or(Reach::Anything)
}

fn prove(
    source: &[u8],
    is_library: bool,
    command_keys: &dyn Fn(&[u8]) -> CommandKeys,
) -> Option<Reach> {
    require(source.len() <= MAX_SOURCE_BYTES)?;
    let tokens = tokens::split(source)?;
    let mut proof = Proof {
        tokens: &tokens,
        command_keys,
        is_library,
        at: 0,
        depth: 0,
        upvalues: 0,
        scope: Vec::new(),
        variables: HashMap::new(),
        parameters: HashMap::new(),
        has_grown: false,
        publishes: false,
    };
    for _ in 0..MAX_PASSES {
        proof.at = 0;
        proof.has_grown = false;
        proof.block()?;
        require(proof.at == tokens.len())?;
        if !proof.has_grown {
            let publishes = proof.publishes;
            return Some(if publishes {
                Reach::DeclaredKeysAndChannels
            } else {
                Reach::DeclaredKeys
            });
        }
    }
    None
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

impl<'a> Proof<'a> {
    fn local(&self, name: &[u8]) -> Option<usize> {
        self.scope.iter().rfind(|(known, _)| *known == name).map(|(_, variable)| *variable)
    }

    /// Fails if a library's key may be kept in the variable for a later call.
    fn check_lifetime(&self, variable: usize) -> Option<()> {
        let has_key =
            |values: &Values| values.contains(&Value::Key) || values.contains(&Value::Keys);
        let may_outlive =
            self.is_library && self.scope[..self.upvalues].iter().any(|it| it.1 == variable);
        require(!may_outlive || !self.variables.get(&variable).is_some_and(has_key))
    }

    fn read(&self, name: &[u8]) -> Option<Values<'a>> {
        if let Some(variable) = self.local(name) {
            self.check_lifetime(variable)?;
            return Some(self.variables.get(&variable).cloned().unwrap_or_default());
        }
        let value = match name {
            b"_G" | b"load" | b"loadstring" | b"getfenv" | b"setfenv" => return None,
            b"KEYS" if !self.is_library => Value::Keys,
            b"redis" => Value::Redis,
            b"cjson" => Value::Cjson,
            b"pairs" | b"ipairs" => Value::Pairs,
            b"unpack" => Value::Unpack,
            _ => Value::Other,
        };
        Some([value].into())
    }

    fn assign(&mut self, variable: usize, values: &Values<'a>) -> Option<()> {
        require(!values.contains(&Value::KeyIterator))?;
        let known = self.variables.entry(variable).or_default();
        for value in values {
            let is_spare = matches!(value, Value::Text(_)) && known.len() >= MAX_VALUES / 2;
            let value = if is_spare && !known.contains(value) { Value::Other } else { *value };
            self.has_grown |= known.insert(value);
        }
        require(known.len() <= MAX_VALUES)
    }

    /// The values go where they are not followed.
    fn escape(&mut self, values: &Values<'a>) -> Option<()> {
        for value in values {
            match value {
                Value::Keys | Value::KeyIterator | Value::Redis | Value::Call | Value::Cjson => {
                    return None;
                }
                Value::Function(function) => {
                    self.pass(*function, &List::any_number_of([Value::Other].into()))?;
                }
                _ => {}
            }
        }
        Some(())
    }

    fn escape_from(&mut self, list: &List<'a>, index: usize) -> Option<()> {
        list.from(index).try_for_each(|values| self.escape(values))
    }

    fn pass(&mut self, function: usize, arguments: &List<'a>) -> Option<()> {
        let parameters = self.parameters[&function].clone();
        for (index, parameter) in parameters.iter().enumerate() {
            self.assign(*parameter, arguments.at(index))?;
        }
        self.escape_from(arguments, parameters.len())
    }

    /// Reads a field. `name` is `None` if it is computed.
    fn index(&mut self, tables: &Values<'a>, name: Option<&[u8]>) -> Option<Values<'a>> {
        let field = |table: &Value<'a>| match (table, name) {
            (Value::Keys, _) => Some(Value::Key),
            (Value::Redis, Some(b"call" | b"pcall")) => Some(Value::Call),
            (Value::Redis, Some(b"register_function")) if self.is_library => Some(Value::Register),
            // No other field of `redis` runs a command.
            (Value::Redis, Some(_)) => Some(Value::Other),
            (Value::Cjson, Some(b"encode" | b"decode" | b"null" | b"new")) => Some(Value::Other),
            (Value::Key | Value::Text(_) | Value::Other, _) => Some(Value::Other),
            _ => None,
        };
        tables.iter().map(field).collect()
    }

    fn call(&mut self, callees: &Values<'a>, arguments: &List<'a>) -> Option<List<'a>> {
        let mut results = Values::new();
        for callee in callees {
            match callee {
                Value::Call => self.command(arguments)?,
                Value::Register => {
                    arguments.from(0).try_for_each(|values| self.register(values))?
                }
                Value::Function(function) => self.pass(*function, arguments)?,
                Value::Pairs | Value::Unpack => {
                    self.escape_from(arguments, 1)?;
                    let mut tables = arguments.at(0).clone();
                    if tables.remove(&Value::Keys) {
                        let is_unpack = *callee == Value::Unpack;
                        results.insert(if is_unpack { Value::Key } else { Value::KeyIterator });
                    }
                    if tables.is_empty() {
                        continue;
                    }
                    self.escape(&tables)?;
                }
                _ => {
                    self.escape(&[*callee].into())?;
                    self.escape_from(arguments, 0)?;
                }
            }
            results.insert(Value::Other);
        }
        Some(List::any_number_of(results))
    }

    fn register(&mut self, callbacks: &Values<'a>) -> Option<()> {
        let arguments = List { first: vec![[Value::Keys].into()], rest: [Value::Other].into() };
        callbacks.iter().try_for_each(|callback| match callback {
            Value::Function(function) if self.parameters[function].is_empty() => Some(()),
            Value::Function(function) => self.pass(*function, &arguments),
            _ => self.escape(&[*callback].into()),
        })
    }

    fn command(&mut self, arguments: &List<'a>) -> Option<()> {
        let is_key = |values: &Values| values.iter().all(|value| *value == Value::Key);
        self.escape_from(arguments, 0)?;
        for name in arguments.at(0) {
            let Value::Text(name) = name else { return None };
            require(name.iter().all(|byte| byte.is_ascii_graphic() && *byte != b'\\'))?;
            match (self.command_keys)(&name.to_ascii_lowercase()) {
                CommandKeys::None => {}
                CommandKeys::Channel => self.publishes = true,
                CommandKeys::First => require(is_key(arguments.at(1)))?,
                CommandKeys::FirstTwo => {
                    require(is_key(arguments.at(1)) && is_key(arguments.at(2)))?
                }
                CommandKeys::All => require(arguments.from(1).all(is_key))?,
                CommandKeys::Other => return None,
            }
        }
        Some(())
    }
}
