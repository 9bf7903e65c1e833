//! Directives that existing files hold, and that have no effect here.
//!
//! Invariant: ignoring a directive changes neither what commands mean nor how safe the server is.
//! One that would is unsupported instead, and refused unless its value asks for nothing.

use super::{INT, LONG, PORT};
use crate::Config;
use crate::kinds::choices::OneOf;
use crate::kinds::lists::Words;
use crate::kinds::scalars::{Integer, Memory, Refined, Switch, Text};
use crate::kinds::{Kind, Parsed};
use crate::setting::{Binding, Mark, Role, Setting};

const ANY_INTEGER: Integer = Integer(-LONG, LONG);

/// A kind, and the type that it is read into on the way to its canonical text.
trait Checked: Kind<Self::Value> {
    type Value: Default + 'static;
}

macro_rules! checked {
    ($($kind:ty => $value:ty),+) => { $(impl Checked for $kind { type Value = $value; })+ };
}

checked! {
    Switch => bool, Integer => i64, Memory => u64, Refined<Integer, i64> => i64, OneOf => usize,
    Text => Vec<u8>, Words => Vec<Vec<u8>>, Only => usize
}

struct Remembered<K> {
    name: &'static str,
    default: &'static str,
    kind: K,
}

impl<K: Checked> Binding for Remembered<K> {
    fn parse(&self, config: &mut Config, text: &[u8]) -> Parsed<()> {
        let value = self.kind.parse(text, &K::Value::default())?;
        config.remembered.insert(self.name, self.kind.show(&value));
        Ok(())
    }

    fn show(&self, config: &Config) -> Vec<u8> {
        config.remembered.get(self.name).cloned().unwrap_or_else(|| self.default.into())
    }

    fn save(&self, config: &Config) -> Vec<u8> {
        self.show(config)
    }

    fn takes(&self) -> String {
        self.kind.takes()
    }

    fn is_list(&self) -> bool {
        K::IS_LIST
    }
}

/// The harmless values of an unsupported setting, and why there are no others.
struct Only(OneOf, &'static str);

impl Kind<usize> for Only {
    fn parse(&self, text: &[u8], current: &usize) -> Parsed<usize> {
        self.0.parse(text, current).map_err(|_| self.1.into())
    }

    fn show(&self, value: &usize) -> Vec<u8> {
        self.0.show(value)
    }

    fn takes(&self) -> String {
        let words: Vec<_> = self.0.0.iter().map(|&text| text.into()).collect();
        crate::kinds::line_of(&words)
    }
}

fn inert(
    name: &'static str,
    default: &'static str,
    kind: impl Checked,
    marks: &'static [Mark],
) -> Setting {
    let value = Box::new(Remembered { name, default, kind });
    Setting { name: name.into(), other_names: vec![], default, marks, role: Role::Ignored, value }
}

macro_rules! ignored {
    ($($name:literal $(| $other:literal)* = $default:literal, $kind:expr $(, $mark:ident)*;)*) => {
        vec![$(Setting {
            other_names: vec![$($other),*],
            ..inert($name, $default, $kind, &[$(Mark::$mark),*])
        }),*]
    };
}

mod ignored;

/// The name, the harmless values with the default first, the marks, and the reason.
type Unsupported = (&'static str, &'static [&'static str], &'static [Mark], &'static str);

#[rustfmt::skip]
const UNSUPPORTED: &[Unsupported] = &[
    ("socket-mark-id", &["0"], &[Mark::Immutable], "marking sockets is not supported"),
    ("client-default-resp", &["2"], &[Mark::Hidden], "connections always start in RESP2"),
    ("gopher-enabled", &["no"], &[Mark::Hidden], "the Gopher protocol is not supported"),
    ("import-mode", &["no"], &[Mark::Hidden], "import mode is not supported"),
    ("lua-enable-deprecated-api", &["no"], &[Mark::Hidden], "the Lua sandbox cannot be widened"),
    ("lua-enable-insecure-api", &["no"], &[Mark::Hidden], "the Lua sandbox cannot be widened"),
    ("rdma-port", &["0"], &[Mark::Hidden], "RDMA is not supported"),
    ("unixsocketgroup", &[""], &[Mark::Hidden], "the socket always has the server's own group"),
];

pub(super) fn all() -> impl Iterator<Item = Setting> {
    let unsupported = UNSUPPORTED.iter().map(|&(name, harmless, marks, reason)| Setting {
        role: Role::Unsupported { reason },
        ..inert(name, harmless[0], Only(OneOf(harmless), reason), marks)
    });
    ignored::of_redis().into_iter().chain(ignored::unlisted()).chain(unsupported)
}
