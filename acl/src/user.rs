//! One user: its passwords and its selectors.
//!
//! Invariant: a request is allowed only if a single selector allows all of it.

use std::collections::HashSet;
use std::iter;

use crate::password::{Hash, Passwords};
use crate::{Access, Catalogue, Channel, Denial, Request, RuleError, Selector};

#[derive(Clone)]
pub struct User {
    name: Vec<u8>,
    enabled: bool,
    nopass: bool,
    /// This flag is only shown: every RESTORE payload is checked, whatever it says.
    sanitize_payload: bool,
    passwords: Passwords,
    root: Selector,
    selectors: Vec<Selector>,
    unrestricted: bool,
}

impl User {
    pub(crate) fn new(name: &[u8], catalogue: &Catalogue, all_channels: bool) -> Self {
        Self {
            name: name.into(),
            enabled: false,
            nopass: false,
            sanitize_payload: true,
            passwords: Passwords::default(),
            root: Selector::new(catalogue, all_channels),
            selectors: Vec::new(),
            unrestricted: false,
        }
    }

    pub(crate) fn apply(
        &mut self,
        rule: &[u8],
        catalogue: &Catalogue,
        all_channels: bool,
    ) -> Result<(), RuleError> {
        match &rule.to_ascii_lowercase()[..] {
            b"" => {}
            b"on" => self.enabled = true,
            b"off" => self.enabled = false,
            b"sanitize-payload" => self.sanitize_payload = true,
            b"skip-sanitize-payload" => self.sanitize_payload = false,
            word @ (b"nopass" | b"resetpass") => {
                self.nopass = word == b"nopass";
                self.passwords = Passwords::default();
            }
            b"clearselectors" => self.selectors.clear(),
            b"reset" => *self = Self::new(&self.name, catalogue, all_channels),
            [b'>', ..] => self.add_password(Hash::of(&rule[1..])),
            [b'#', ..] => self.add_password(Hash::from_hex(&rule[1..])?),
            [b'<', ..] => self.passwords.remove(Hash::of(&rule[1..]))?,
            [b'!', ..] => self.passwords.remove(Hash::from_hex(&rule[1..])?)?,
            [b'(', .., b')'] => {
                let mut selector = Selector::new(catalogue, all_channels);
                for rule in words(&rule[1..rule.len() - 1]) {
                    selector.apply(rule, catalogue)?;
                }
                selector.compact();
                self.selectors.push(selector);
            }
            _ => self.root.apply(rule, catalogue)?,
        }
        Ok(())
    }

    /// Must follow the last [`Self::apply`] of a change.
    pub(crate) fn finish(&mut self, catalogue: &Catalogue) {
        self.root.compact();
        self.unrestricted = self.root.is_unrestricted(catalogue);
    }

    fn add_password(&mut self, hash: Hash) {
        self.nopass = false;
        self.passwords.add(hash);
    }

    pub(crate) fn accepts(&self, hash: Hash) -> bool {
        self.enabled && (self.nopass || self.passwords.contains(hash))
    }

    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    /// Whether the user can log in with any password.
    pub fn is_nopass(&self) -> bool {
        self.nopass
    }

    /// If true, `check` passes everything, so the caller need not find a request's keys.
    #[inline]
    pub fn is_unrestricted(&self) -> bool {
        self.unrestricted
    }

    pub fn check(&self, request: &Request<'_>) -> Result<(), Denial> {
        let mut most_relevant = Denial::Command;
        for selector in self.all_selectors() {
            match selector.check(request) {
                Ok(()) => return Ok(()),
                Err(denial) => most_relevant = most_relevant.max(denial),
            }
        }
        Err(most_relevant)
    }

    /// Whether a selector that allows `request` also reads every key, as SORT's BY and GET need.
    pub fn may_read_any_key(&self, request: &Request<'_>) -> bool {
        self.all_selectors().any(|selector| {
            selector.check(request).is_ok()
                && selector.has_key_pattern(Access::READ, |pattern| pattern == b"*")
        })
    }

    /// Whether a selector that allows the request lets it write every key that `pattern` matches. To
    /// be sure of that, it must have the same pattern, or a prefix of its literal start and then `*`.
    pub fn may_write_matching(&self, request: &Request<'_>, pattern: &[u8]) -> bool {
        let literal = pattern.split(|byte| b"*?[\\".contains(byte)).next().unwrap_or_default();
        let covers = |own: &[u8]| {
            own == pattern
                || own.strip_suffix(b"*").is_some_and(|prefix| literal.starts_with(prefix))
                || literal == pattern && ostraca_text::glob_match(own, pattern)
        };
        self.all_selectors().any(|selector| {
            selector.check(request).is_ok() && selector.has_key_pattern(Access::WRITE, covers)
        })
    }

    /// Whether a subscription may stay after the user's rules have changed.
    pub fn may_keep(&self, subscription: Channel<'_>) -> bool {
        self.all_selectors().any(|selector| selector.allows_channel(subscription))
    }

    /// Whether every channel pattern of `old` is still allowed, so that no subscriber need be checked.
    pub fn has_channels_of(&self, old: &Self) -> bool {
        match (self.channel_patterns(), old.channel_patterns()) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(new), Some(old)) => new.is_superset(&old),
        }
    }

    /// `None` stands for every channel.
    fn channel_patterns(&self) -> Option<HashSet<&Vec<u8>>> {
        let mut patterns = HashSet::new();
        for selector in self.all_selectors() {
            patterns.extend(selector.channel_patterns()?);
        }
        Some(patterns)
    }

    fn all_selectors(&self) -> impl Iterator<Item = &Selector> {
        iter::once(&self.root).chain(&self.selectors)
    }

    /// The `flags` field of ACL GETUSER.
    pub fn flags(&self) -> Vec<&'static str> {
        let mut flags = vec![if self.enabled { "on" } else { "off" }];
        flags.extend(self.nopass.then_some("nopass"));
        flags.push(if self.sanitize_payload {
            "sanitize-payload"
        } else {
            "skip-sanitize-payload"
        });
        flags
    }

    /// The `passwords` field of ACL GETUSER.
    pub fn password_hashes(&self) -> Vec<String> {
        self.passwords.to_hex()
    }

    /// The permissions that were given outside parentheses.
    pub fn root(&self) -> &Selector {
        &self.root
    }

    pub fn selectors(&self) -> &[Selector] {
        &self.selectors
    }

    /// The name, followed by rules that recreate this user. Each selector is a single item.
    pub fn definition(&self) -> Vec<Vec<u8>> {
        let mut all = vec![self.name.clone()];
        all.extend(self.flags().into_iter().map(Vec::from));
        all.extend(self.password_hashes().iter().map(|hash| format!("#{hash}").into_bytes()));
        all.extend(words(&self.root.describe()).map(Vec::from));
        all.extend(self.selectors.iter().map(|it| [b"(", &it.describe()[..], b")"].concat()));
        all
    }

    /// The user's line in ACL LIST and in an ACL file.
    pub fn describe(&self) -> Vec<u8> {
        [b"user ", &self.definition().join(&b' ')[..]].concat()
    }
}

pub(crate) fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}
