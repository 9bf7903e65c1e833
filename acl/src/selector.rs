//! One set of permissions: commands, keys and channels.
//!
//! Invariant: the rules that ACL LIST shows for a selector give a new selector the same permissions.

use std::collections::{BTreeMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use ostraca_text::glob_match;

use crate::{Access, Catalogue, Categories, Channel, CommandInfo, Denial, Request};
use crate::{absent, has_spaces};

/// Why a rule is refused. The texts are Redis's, where it has the error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("Syntax error")]
    Syntax,
    #[error("Unknown command or category name in ACL")]
    UnknownName,
    #[error("Allowing first-arg of a subcommand is not supported")]
    FirstArgumentOfSubcommand,
    #[error(
        "Adding a pattern after the * pattern (or the 'all{0}' flag) is not valid and does not \
         have any effect. Try 'reset{0}' to start with an empty list of {1}"
    )]
    AfterAll(&'static str, &'static str),
    #[error("The password you are trying to remove from the user does not exist")]
    NoSuchPassword,
    #[error(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal \
         characters"
    )]
    BadHash,
    /// Valkey's `db=` and `resetdbs`. To ignore one would give the user more than it was meant to have.
    #[error(
        "A user cannot be limited to some databases. Remove the 'db=' or 'resetdbs' rule to allow \
         all of them, and limit the user by key patterns instead"
    )]
    DatabaseLimit,
}

#[derive(Clone)]
pub struct Selector {
    /// Whether each command may run, indexed by command id.
    allowed: Vec<bool>,
    /// The first arguments, in lower case, with which an otherwise forbidden command may run.
    first_arguments: BTreeMap<usize, HashSet<Vec<u8>>>,
    /// Whether `command_rules` follow `+@all` or `-@all`.
    starts_with_all: bool,
    /// As they were given, for ACL LIST.
    command_rules: Vec<Vec<u8>>,
    /// `None` allows every key.
    keys: Option<IndexMap<Vec<u8>, Access>>,
    /// `None` allows every channel.
    channels: Option<IndexSet<Vec<u8>>>,
}

impl Selector {
    pub(crate) fn new(catalogue: &Catalogue, all_channels: bool) -> Self {
        Self {
            allowed: catalogue.commands.iter().map(|command| command.no_auth).collect(),
            first_arguments: BTreeMap::new(),
            starts_with_all: false,
            command_rules: Vec::new(),
            keys: Some(IndexMap::new()),
            channels: (!all_channels).then(IndexSet::new),
        }
    }

    pub(crate) fn apply(&mut self, rule: &[u8], catalogue: &Catalogue) -> Result<(), RuleError> {
        match &rule.to_ascii_lowercase()[..] {
            b"allkeys" | b"~*" => self.keys = None,
            b"resetkeys" => self.keys = Some(IndexMap::new()),
            b"allchannels" | b"&*" => self.channels = None,
            b"resetchannels" => self.channels = Some(IndexSet::new()),
            b"allcommands" | b"+@all" => self.reset_commands(true, catalogue),
            b"nocommands" | b"-@all" => self.reset_commands(false, catalogue),
            // Valkey 9.1 writes this for every user. It is not kept, since Redis would refuse it.
            b"alldbs" => {}
            b"resetdbs" | [b'd', b'b', b'=', ..] => return Err(RuleError::DatabaseLimit),
            [b'~' | b'%', ..] => self.add_keys(rule)?,
            [b'&', ..] => self.add_channels(&rule[1..])?,
            rule @ [b'+' | b'-', ..] => self.change_commands(rule, catalogue)?,
            _ => return Err(RuleError::Syntax),
        }
        Ok(())
    }

    fn add_keys(&mut self, rule: &[u8]) -> Result<(), RuleError> {
        let keys = self.keys.as_mut().ok_or(RuleError::AfterAll("keys", "patterns"))?;
        let mut halves = rule.splitn(2, |&byte| byte == b'~');
        let access = match &halves.next().unwrap_or_default().to_ascii_uppercase()[..] {
            b"" | b"%RW" | b"%WR" => Access::all(),
            b"%R" => Access::READ,
            b"%W" => Access::WRITE,
            _ => return Err(RuleError::Syntax),
        };
        let pattern = without_spaces(halves.next().unwrap_or_default())?;
        let granted = keys.entry(pattern.into()).or_insert(access);
        *granted |= access;
        // ACL LIST would show this as `~*`, after which no other pattern is valid.
        if pattern == b"*" && granted.is_all() {
            self.keys = None;
        }
        Ok(())
    }

    fn add_channels(&mut self, pattern: &[u8]) -> Result<(), RuleError> {
        let channels = self.channels.as_mut().ok_or(RuleError::AfterAll("channels", "channels"))?;
        channels.insert(without_spaces(pattern)?.into());
        Ok(())
    }

    fn reset_commands(&mut self, allow: bool, catalogue: &Catalogue) {
        self.starts_with_all = allow;
        self.command_rules.clear();
        self.set_allowed(allow, catalogue, |_, _| true);
    }

    /// `rule` is a sign and a name, in lower case.
    fn change_commands(&mut self, rule: &[u8], catalogue: &Catalogue) -> Result<(), RuleError> {
        let (allow, name) = (rule[0] == b'+', &rule[1..]);
        if let Some(category) = name.strip_prefix(b"@") {
            match Categories::named(category) {
                Some(named) => {
                    self.set_allowed(allow, catalogue, |_, it| it.categories.contains(named))
                }
                None if absent::is_category(category) => {}
                None => return Err(RuleError::UnknownName),
            }
        } else if let Some(named) = catalogue.find(name) {
            self.set_allowed(allow, catalogue, |id, it| id == named || it.parent == Some(named));
        } else {
            let pipe = name.iter().rposition(|&byte| byte == b'|').filter(|_| allow);
            let pipe = pipe.ok_or(RuleError::UnknownName)?;
            self.allow_first_argument(&name[..pipe], &name[pipe + 1..], catalogue)?;
        }
        self.command_rules.push(rule.into());
        Ok(())
    }

    /// Drops each command rule that a later one overrides, by naming the same thing or its parent
    /// command. Called once, after the last rule of a change.
    pub(crate) fn compact(&mut self) {
        let mut later = HashSet::new();
        let rules = std::mem::take(&mut self.command_rules);
        for rule in rules.iter().rev() {
            let name = &rule[1..];
            let parent = name.split(|&byte| byte == b'|').next().unwrap_or(name);
            if !later.contains(parent) && later.insert(name) {
                self.command_rules.push(rule.clone());
            }
        }
        self.command_rules.reverse();
    }

    fn allow_first_argument(
        &mut self,
        command: &[u8],
        argument: &[u8],
        catalogue: &Catalogue,
    ) -> Result<(), RuleError> {
        let id = catalogue.find(command).ok_or(RuleError::UnknownName)?;
        if catalogue.commands[id].parent.is_some() {
            return Err(RuleError::FirstArgumentOfSubcommand);
        }
        if without_spaces(argument)?.is_empty() {
            return Err(RuleError::Syntax);
        }
        if catalogue.has_subcommands(id) {
            return Err(RuleError::UnknownName);
        }
        self.first_arguments.entry(id).or_default().insert(argument.into());
        Ok(())
    }

    fn set_allowed(
        &mut self,
        allow: bool,
        catalogue: &Catalogue,
        is_named: impl Fn(usize, &CommandInfo) -> bool,
    ) {
        for (id, command) in catalogue.commands.iter().enumerate() {
            if is_named(id, command) {
                self.allowed[id] = allow || command.no_auth;
                self.first_arguments.remove(&id);
            }
        }
    }

    pub(crate) fn is_unrestricted(&self, catalogue: &Catalogue) -> bool {
        let allows_every_command = !self.allowed[..catalogue.present].contains(&false);
        self.keys.is_none() && self.channels.is_none() && allows_every_command
    }

    pub(crate) fn check(&self, request: &Request<'_>) -> Result<(), Denial> {
        let allows_argument = |argument: &[u8]| {
            let allowed = self.first_arguments.get(&request.command);
            allowed.is_some_and(|allowed| allowed.contains(&argument.to_ascii_lowercase()))
        };
        if !self.allowed[request.command] && !request.first_argument.is_some_and(allows_argument) {
            return Err(Denial::Command);
        }
        let is_forbidden = |&(key, need): &(&[u8], Access)| {
            !self.has_key_pattern(need, |pattern| glob_match(pattern, key))
        };
        if let Some(index) = request.keys.iter().position(is_forbidden) {
            return Err(Denial::Key(index));
        }
        let forbidden = request.channels.iter().position(|&channel| !self.allows_channel(channel));
        forbidden.map_or(Ok(()), |index| Err(Denial::Channel(index)))
    }

    pub(crate) fn has_key_pattern(&self, need: Access, matches: impl Fn(&[u8]) -> bool) -> bool {
        self.keys.as_ref().is_none_or(|keys| {
            keys.iter().any(|(pattern, access)| access.contains(need) && matches(pattern))
        })
    }

    pub(crate) fn allows_channel(&self, channel: Channel<'_>) -> bool {
        self.channels.as_ref().is_none_or(|patterns| match channel {
            Channel::Name(name) => patterns.iter().any(|pattern| glob_match(pattern, name)),
            Channel::Pattern(asked) => patterns.contains(asked),
        })
    }

    /// `None` stands for every channel.
    pub(crate) fn channel_patterns(&self) -> Option<&IndexSet<Vec<u8>>> {
        self.channels.as_ref()
    }

    /// The `commands` field of ACL GETUSER.
    pub fn commands(&self) -> Vec<u8> {
        let start = if self.starts_with_all { b"+@all" } else { b"-@all" };
        [&[start.to_vec()], &self.command_rules[..]].concat().join(&b' ')
    }

    /// The `keys` field of ACL GETUSER.
    pub fn keys(&self) -> Vec<u8> {
        let Some(keys) = &self.keys else { return b"~*".into() };
        let rule = |(pattern, access): (&Vec<u8>, &Access)| match *access {
            Access::READ => [b"%R~", &pattern[..]].concat(),
            Access::WRITE => [b"%W~", &pattern[..]].concat(),
            _ => [b"~", &pattern[..]].concat(),
        };
        keys.iter().map(rule).collect::<Vec<_>>().join(&b' ')
    }

    /// The `channels` field of ACL GETUSER.
    pub fn channels(&self) -> Vec<u8> {
        let Some(channels) = &self.channels else { return b"&*".into() };
        channels.iter().map(|pattern| [b"&", &pattern[..]].concat()).collect::<Vec<_>>().join(&b' ')
    }

    pub(crate) fn describe(&self) -> Vec<u8> {
        let reset = if self.channels.is_some() { "resetchannels" } else { "" };
        let mut parts = vec![self.keys(), reset.into(), self.channels(), self.commands()];
        parts.retain(|part| !part.is_empty());
        parts.join(&b' ')
    }
}

fn without_spaces(text: &[u8]) -> Result<&[u8], RuleError> {
    if has_spaces(text) { Err(RuleError::Syntax) } else { Ok(text) }
}
