//! One setting, with its type erased, and the search for it by name.
//!
//! Invariant: names are lower case, and no name or old name belongs to two settings.

use crate::kinds::{Kind, Parsed};
use crate::{Config, settings};
use std::sync::LazyLock;

pub(crate) static SETTINGS: LazyLock<Vec<Setting>> = LazyLock::new(settings::all);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mark {
    /// CONFIG SET refuses it.
    Immutable,
    /// Although it is immutable, CONFIG SET takes the value that it has. A tool that writes back
    /// what `CONFIG GET *` gave knows to skip only Redis's immutable settings.
    Restatable,
    /// CONFIG SET refuses it unless `enable-protected-configs` allows.
    Protected,
    /// Its value stays out of the server log, SLOWLOG and MONITOR.
    Secret,
    /// CONFIG GET finds it by its name, but not by a pattern.
    Hidden,
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Active {
        topic: &'static str,
        help: &'static str,
    },
    /// Remembered, and otherwise without effect.
    Ignored,
    /// Accepted only with the values that ask for nothing.
    Unsupported {
        reason: &'static str,
    },
}

/// How a setting's text gets into a `Config` and out again.
pub(crate) trait Binding: Send + Sync {
    fn parse(&self, config: &mut Config, text: &[u8]) -> Parsed<()>;
    fn show(&self, config: &Config) -> Vec<u8>;
    fn save(&self, config: &Config) -> Vec<u8>;
    fn takes(&self) -> String;
    fn is_list(&self) -> bool;
}

pub(crate) struct Field<T, K> {
    pub name: &'static str,
    pub kind: K,
    pub read: fn(&Config) -> &T,
    pub write: fn(&mut Config) -> &mut T,
}

impl<T, K: Kind<T>> Binding for Field<T, K> {
    fn parse(&self, config: &mut Config, text: &[u8]) -> Parsed<()> {
        *(self.write)(config) = self.kind.parse(text, (self.read)(config))?;
        if self.kind.is_relative(text) {
            config.remembered.insert(self.name, text.into());
        } else {
            config.remembered.remove(self.name);
        }
        Ok(())
    }

    fn show(&self, config: &Config) -> Vec<u8> {
        self.kind.show((self.read)(config))
    }

    fn save(&self, config: &Config) -> Vec<u8> {
        let given = config.remembered.get(self.name).cloned();
        given.unwrap_or_else(|| self.kind.save((self.read)(config)))
    }

    fn takes(&self) -> String {
        self.kind.takes()
    }

    fn is_list(&self) -> bool {
        K::IS_LIST
    }
}

pub(crate) struct Setting {
    pub name: String,
    pub other_names: Vec<&'static str>,
    pub default: &'static str,
    pub marks: &'static [Mark],
    pub role: Role,
    pub value: Box<dyn Binding>,
}

impl Setting {
    pub fn find(name: &[u8]) -> Option<&'static Self> {
        let is_named = |known: &str| known.as_bytes().eq_ignore_ascii_case(name);
        SETTINGS.iter().find(|setting| setting.names().any(is_named))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        [self.name.as_str()].into_iter().chain(self.other_names.iter().copied())
    }

    pub fn is(&self, mark: Mark) -> bool {
        self.marks.contains(&mark)
    }
}
