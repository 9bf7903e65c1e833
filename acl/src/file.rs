//! The ACL file.
//!
//! Invariant: ACL LOAD applies the whole file or none of it. ACL SAVE replaces the file atomically,
//! and only after checking that the new text loads as the same users.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use atomic_write_file::AtomicWriteFile;

use crate::user::words;
use crate::{Users, printable};

/// All the errors in a file, on one line and without passwords.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FileError(String);

impl Users {
    /// The users of the file at `path`. If it has no default user, that one is as on a new server
    /// with this `requirepass`. Redis drops the password there, and is then open to everybody.
    pub fn load(&self, path: &Path, requirepass: Option<&[u8]>) -> Result<Self, FileError> {
        let name = path.display().to_string();
        let text = fs::read(path).map_err(|error| {
            FileError(format!("Error loading ACLs, opening file '{name}': {error}"))
        })?;
        self.parse(&name, &text, requirepass)
    }

    fn parse(
        &self,
        file: &str,
        text: &[u8],
        requirepass: Option<&[u8]>,
    ) -> Result<Self, FileError> {
        let mut users = Self::new(self.catalogue().clone(), self.all_channels_by_default);
        users.require_password(requirepass);
        let mut seen = HashSet::new();
        let mut errors = String::new();
        for (line, number) in ostraca_text::lines(text).zip(1..) {
            let problem = match &words(line).collect::<Vec<_>>()[..] {
                [] | [[b'#', ..], ..] => continue,
                [keyword, name, rules @ ..] if keyword.eq_ignore_ascii_case(b"user") => {
                    if !seen.insert(*name) {
                        let name = printable(name);
                        format!("WARNING: Duplicate user '{name}' found on line {number}")
                    } else if let Err(error) = users.define(name, rules) {
                        format!("{file}:{number}: {}", error.without_secrets())
                    } else {
                        continue;
                    }
                }
                _ => format!(
                    "{file}:{number} should start with user keyword followed by the username"
                ),
            };
            errors += &format!("{problem}. {}", hint(line));
        }
        const UNCHANGED: &str = "WARNING: ACL errors detected, no change to the previously active ACL rules was performed";
        if errors.is_empty() { Ok(users) } else { Err(FileError(errors + UNCHANGED)) }
    }

    /// An existing file keeps its mode and owner. If `path` is a symlink, its target is replaced.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let text = self.text();
        // The format has no quoting, so it cannot hold an empty name, or a selector's pattern that
        // ends in a parenthesis.
        if !self.parse("", &text, None).is_ok_and(|reread| reread.text() == text) {
            return Err(io::Error::other("a user's name or pattern would be misread from a file"));
        }
        let target = path.canonicalize().unwrap_or_else(|_| path.into());
        let mut file = AtomicWriteFile::options().mode(0o600).open(target)?;
        file.write_all(&text)?;
        file.commit()
    }

    fn text(&self) -> Vec<u8> {
        self.iter().flat_map(|user| user.describe().into_iter().chain(*b"\n")).collect()
    }
}

/// A likely cause of a line's error, which may be invisible in an editor.
fn hint(line: &[u8]) -> &'static str {
    let text = String::from_utf8_lossy(line);
    let is_invisible = |c: char| (c.is_control() || c.is_whitespace()) && !c.is_ascii_whitespace();
    // `#` and hex digits are a password hash.
    let is_comment = |word: &[u8]| matches!(word, [b'#', rest @ ..] if rest.is_empty() || !rest.iter().all(u8::is_ascii_hexdigit));
    if line.contains(&0) {
        "The line holds NUL bytes; if the file is UTF-16, save it as UTF-8. "
    } else if text.contains(is_invisible) {
        "The line holds a control character or a no-break space. "
    } else if words(line).any(is_comment) {
        "A comment needs a line of its own. "
    } else if words(line).any(|word| matches!(word, [b'"' | b'\'', ..])) {
        "Rules in an ACL file cannot be quoted. "
    } else {
        ""
    }
}
