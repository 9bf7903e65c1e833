//! CONFIG GET and CONFIG SET.
//!
//! Invariant: a change is made on a copy, so it happens whole or not at all.

use crate::Config;
use crate::setting::{Mark, SETTINGS, Setting};
use ostraca_text::glob_match_ignoring_case;

/// Why CONFIG SET changed nothing. It displays as Redis's reply, on one line, from `ERR` on.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SetError {
    #[error("ERR Unknown option or number of arguments for CONFIG SET - '{0}'")]
    Unknown(String),
    /// The value is invalid, or the server cannot act on it.
    #[error("ERR CONFIG SET failed (possibly related to argument '{name}') - {reason}")]
    Failed { name: String, reason: String },
}

/// Whether the value of the setting `name` must be kept out of the server log, SLOWLOG and MONITOR.
pub fn is_secret(name: &[u8]) -> bool {
    Setting::find(name).is_some_and(|setting| setting.is(Mark::Secret))
}

impl Config {
    /// The settings that `patterns` name, each name once. A name that is no pattern comes back as
    /// it was spelled.
    pub fn get(&self, patterns: &[impl AsRef<[u8]>]) -> Vec<(String, Vec<u8>)> {
        let mut found = Vec::new();
        for setting in SETTINGS.iter() {
            for name in setting.names() {
                let spelling = patterns.iter().map(AsRef::as_ref).find_map(|pattern| {
                    if pattern.eq_ignore_ascii_case(name.as_bytes()) {
                        return Some(one_line(pattern));
                    }
                    let is_listed = !setting.is(Mark::Hidden);
                    (is_listed && glob_match_ignoring_case(pattern, name.as_bytes()))
                        .then(|| name.to_owned())
                });
                found.extend(spelling.map(|name| (name, setting.value.show(self))));
            }
        }
        found
    }

    /// A copy with every pair of a name and a value applied.
    pub fn with_changes(
        &self,
        pairs: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)],
        may_change_protected: bool,
    ) -> Result<Self, SetError> {
        let mut changes: Vec<(String, &Setting, &[u8])> = Vec::new();
        for (name, value) in pairs {
            let spelling = one_line(name.as_ref());
            let Some(setting) = Setting::find(name.as_ref()) else {
                return Err(SetError::Unknown(spelling));
            };
            let name = spelling.to_ascii_lowercase();
            let is_restated =
                setting.is(Mark::Restatable) && setting.value.show(self) == value.as_ref();
            let reason = if setting.is(Mark::Immutable) && !is_restated {
                "can't set immutable config"
            } else if setting.is(Mark::Protected) && !may_change_protected {
                "can't set protected config"
            } else if changes.iter().any(|earlier| earlier.0 == name) {
                "duplicate parameter"
            } else {
                changes.push((name, setting, value.as_ref()));
                continue;
            };
            return Err(SetError::Failed { name: spelling, reason: reason.into() });
        }

        let mut changed = self.clone();
        for (name, setting, value) in changes {
            let result = setting.value.parse(&mut changed, value);
            result.map_err(|reason| SetError::Failed { name, reason })?;
        }
        if changed.dir.as_os_str() != self.dir.as_os_str() {
            changed
                .resolve_dir()
                .map_err(|reason| SetError::Failed { name: "dir".into(), reason })?;
        }
        Ok(changed)
    }
}

pub(crate) fn one_line(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace(char::is_control, " ")
}
