//! The declarations, a file to a topic, and the `Config` that is made of them.
//!
//! Invariant: a field's name is its directive's, and its default is text that its kind reads.
//!
//! ```text
//! /// What the manual says.
//! field | "other-name": Type = "default", Kind, Mark, Mark;
//! ```

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::kinds::choices::Choice;
use crate::kinds::events::EventLetters;
use crate::kinds::lists::Words;
use crate::kinds::policies::Processors;
use crate::kinds::scalars::*;
use crate::setting::{Field, Mark, Role, SETTINGS, Setting};
use crate::*;

const INT: i128 = i32::MAX as i128;
const LONG: i128 = i64::MAX as i128;
const PORT: Integer = Integer(0, 65535);

/// Keeps a file's declarations as a macro, for `gather!` to call.
macro_rules! topic {
    ($name:ident $title:literal $($declarations:tt)*) => {
        macro_rules! $name {
            ($todo:tt $done:tt) => { gather! { $todo $done $title { $($declarations)* } } };
        }
    };
}

/// Collects the topics one by one, because a struct must be written in a single expansion.
macro_rules! gather {
    ([] [$($done:tt)*] $($new:tt)*) => { define! { $($done)* $($new)* } };
    ([$next:ident $($todo:ident)*] [$($done:tt)*] $($new:tt)*) => {
        $next! { [$($todo)*] [$($done)* $($new)*] }
    };
}

macro_rules! define {
    ($($title:literal {$(
        $(#[doc = $help:literal])+
        $field:ident $(| $other:literal)*: $type:ty = $default:literal, $kind:expr $(, $mark:ident)*;
    )*})*) => {
        /// The value of every setting. It holds passwords, and so is not `Debug`.
        #[derive(Clone, PartialEq)]
        pub struct Config {
            $($($(#[doc = $help])+ pub $field: $type,)*)*
            /// The ignored and unsupported settings that were given a value, and the text of
            /// those that were given as a share of the system.
            pub(crate) remembered: BTreeMap<&'static str, Vec<u8>>,
            /// Where relative paths in the file start from, wherever the process has moved since.
            pub(crate) started_in: PathBuf,
        }

        fn blank() -> Config {
            Config {
                $($($field: Default::default(),)*)*
                remembered: BTreeMap::new(),
                started_in: PathBuf::new(),
            }
        }

        fn active() -> Vec<Setting> {
            vec![$($(Setting {
                name: stringify!($field).replace('_', "-"),
                other_names: vec![$($other),*],
                default: $default,
                marks: &[$(Mark::$mark),*],
                role: Role::Active { topic: $title, help: concat!($($help),+).trim_ascii() },
                value: Box::new(Field::<$type, _> {
                    name: stringify!($field),
                    kind: $kind,
                    read: |config| &config.$field,
                    write: |config| &mut config.$field,
                }),
            },)*)*]
        }
    };
}

mod inert;
#[macro_use]
mod cluster;
#[macro_use]
mod memory;
#[macro_use]
mod network;
#[macro_use]
mod persistence;
#[macro_use]
mod process;
#[macro_use]
mod replication;
#[macro_use]
mod security;

gather! {
    [process logging network clients memory packing encodings caching persistence replication cluster security tls]
    []
}

pub(crate) fn all() -> Vec<Setting> {
    active().into_iter().chain(inert::all()).collect()
}

impl Config {
    /// The defaults of a server that was started in `directory`.
    pub(crate) fn starting_in(directory: PathBuf) -> Self {
        let mut config = blank();
        for setting in SETTINGS.iter().filter(|it| matches!(it.role, Role::Active { .. })) {
            let read = setting.value.parse(&mut config, setting.default.as_bytes());
            read.expect("a declared default is valid");
        }
        Self { dir: directory.clone(), started_in: directory, ..config }
    }

    /// Makes `dir` absolute and free of links, or says why it is no directory.
    pub(crate) fn resolve_dir(&mut self) -> Result<(), String> {
        // The trailing slash makes a plain file an error.
        self.dir = self.dir.join("").canonicalize().map_err(|error| reader::reason(&error))?;
        Ok(())
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::starting_in(std::env::current_dir().unwrap_or_else(|_| ".".into()))
    }
}
