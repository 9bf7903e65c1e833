//! Every user of the server.
//!
//! Invariant: the default user exists, and a change that fails changes nothing.

use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use crate::password::Hash;
use crate::{Catalogue, RuleError, User, has_spaces, printable};

pub const DEFAULT_USER: &[u8] = b"default";

/// Its text is Redis's error reply without `ERR`. That text may quote a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    #[error("Usernames can't contain spaces or null characters")]
    BadName,
    #[error("Unmatched parenthesis in acl selector starting at '{0}'.")]
    UnmatchedParenthesis(String),
    /// `position` counts the user's rules from 1.
    #[error("Error in ACL SETUSER modifier '{rule}': {error}")]
    Rule { rule: String, position: usize, error: RuleError },
    #[error("The 'default' user cannot be removed")]
    DefaultUser,
}

impl ChangeError {
    /// The message for an error in a file. It never quotes a password, so it is safe to log.
    pub fn without_secrets(&self) -> String {
        match self {
            Self::UnmatchedParenthesis(_) => "Unmatched parenthesis in selector definition".into(),
            Self::Rule { rule, error: error @ RuleError::UnknownName, .. }
                if !rule.starts_with('(') =>
            {
                format!("Error in applying operation '{rule}': {error}")
            }
            // Any other rule may be a mistyped password.
            Self::Rule { position, error, .. } => format!("{error} (rule {position} of this user)"),
            _ => self.to_string(),
        }
    }
}

/// The server changes a clone, and then publishes it. The map is persistent, so a clone takes
/// constant time, and a change copies only the path to its user.
#[derive(Clone)]
pub struct Users {
    catalogue: Arc<Catalogue>,
    by_name: RedBlackTreeMapSync<Vec<u8>, Arc<User>>,
    /// How many users may not do everything.
    restricted: usize,
    /// Whether `acl-pubsub-default` gives new users and selectors every channel.
    pub all_channels_by_default: bool,
}

impl Users {
    /// Starts with only the default user, who needs no password and may do everything.
    pub fn new(catalogue: Arc<Catalogue>, all_channels_by_default: bool) -> Self {
        let by_name = RedBlackTreeMapSync::new_sync();
        let mut users = Self { catalogue, by_name, restricted: 0, all_channels_by_default };
        users.change_default(&[b"on", b"nopass", b"~*", b"&*", b"+@all"]);
        users
    }

    pub fn catalogue(&self) -> &Arc<Catalogue> {
        &self.catalogue
    }

    pub fn get(&self, name: &[u8]) -> Option<&Arc<User>> {
        self.by_name.get(name)
    }

    pub fn default_user(&self) -> &Arc<User> {
        &self.by_name[DEFAULT_USER]
    }

    /// If false, no command needs an ACL check.
    pub fn has_restricted(&self) -> bool {
        self.restricted > 0
    }

    /// The users, sorted by name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<User>> {
        self.by_name.values()
    }

    pub fn authenticate(&self, name: &[u8], password: &[u8]) -> Option<&Arc<User>> {
        // The password is hashed before the lookup, so that timing does not reveal which users exist.
        let hash = Hash::of(password);
        self.get(name).filter(|user| user.accepts(hash))
    }

    /// Applies `requirepass`: the default user gets this one password, or `nopass`.
    pub fn require_password(&mut self, password: Option<&[u8]>) {
        match password {
            Some(password) => self.change_default(&[b"resetpass", &[b">", password].concat()]),
            None => self.change_default(&[b"nopass"]),
        }
    }

    fn change_default(&mut self, rules: &[&[u8]]) {
        self.set(DEFAULT_USER, rules).expect("built-in rules are valid");
    }

    /// ACL SETUSER: adds `rules` to a user, who is created if need be.
    pub fn set(&mut self, name: &[u8], rules: &[impl AsRef<[u8]>]) -> Result<(), ChangeError> {
        self.store(self.get(name).map(|user| User::clone(user)), name, rules)
    }

    /// A `user` line of a file: the user has these rules and no others.
    pub fn define(&mut self, name: &[u8], rules: &[impl AsRef<[u8]>]) -> Result<(), ChangeError> {
        self.store(None, name, rules)
    }

    fn store(
        &mut self,
        base: Option<User>,
        name: &[u8],
        rules: &[impl AsRef<[u8]>],
    ) -> Result<(), ChangeError> {
        if has_spaces(name) {
            return Err(ChangeError::BadName);
        }
        let (catalogue, all_channels) = (&self.catalogue, self.all_channels_by_default);
        let mut user = base.unwrap_or_else(|| User::new(name, catalogue, all_channels));
        for (rule, position) in join_selectors(rules)?.into_iter().zip(1..) {
            user.apply(&rule, catalogue, all_channels).map_err(|error| ChangeError::Rule {
                rule: printable(&rule),
                position,
                error,
            })?;
        }
        user.finish(catalogue);
        self.remove_one(name);
        self.restricted += usize::from(!user.is_unrestricted());
        self.by_name.insert_mut(name.into(), Arc::new(user));
        Ok(())
    }

    fn remove_one(&mut self, name: &[u8]) -> bool {
        self.restricted -= usize::from(self.get(name).is_some_and(|user| !user.is_unrestricted()));
        self.by_name.remove_mut(name)
    }

    /// ACL DELUSER. Returns how many of `names` existed.
    pub fn remove(&mut self, names: &[impl AsRef<[u8]>]) -> Result<usize, ChangeError> {
        if names.iter().any(|name| name.as_ref() == DEFAULT_USER) {
            return Err(ChangeError::DefaultUser);
        }
        Ok(names.iter().filter(|name| self.remove_one(name.as_ref())).count())
    }
}

/// Joins the words of each parenthesised selector into one rule.
fn join_selectors(words: &[impl AsRef<[u8]>]) -> Result<Vec<Vec<u8>>, ChangeError> {
    let mut rules = Vec::new();
    let mut words = words.iter().map(AsRef::as_ref);
    while let Some(first) = words.next() {
        let mut rule = first.to_vec();
        while rule.starts_with(b"(") && !rule.ends_with(b")") {
            let next = words.next();
            rule.push(b' ');
            rule.extend(next.ok_or_else(|| ChangeError::UnmatchedParenthesis(printable(first)))?);
        }
        rules.push(rule);
    }
    Ok(rules)
}
