//! A request as the ACL check sees it, and the reasons for denying one.
//!
//! Invariant: the index in a [`Denial`] points into the keys or channels of the denied request.

use crate::{Catalogue, Reason, printable};

bitflags::bitflags! {
    /// What a command does with a key's value. One that only asks whether it exists needs neither.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u8 {
        const READ = 1;
        const WRITE = 2;
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Channel<'a> {
    Name(&'a [u8]),
    /// A pattern to subscribe to. It is allowed only if a rule holds the very same pattern.
    Pattern(&'a [u8]),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    /// The id of the command, or of the subcommand if it has one.
    pub command: usize,
    pub first_argument: Option<&'a [u8]>,
    pub keys: &'a [(&'a [u8], Access)],
    /// The channels that it publishes or subscribes to. Unsubscribing needs no permission.
    pub channels: &'a [Channel<'a>],
}

/// Variants are in the order of the checks. If every selector denies a request, the greatest denial
/// is reported, as in Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Denial {
    Command,
    Key(usize),
    Channel(usize),
}

impl Denial {
    pub fn reason(self) -> Reason {
        match self {
            Self::Command => Reason::Command,
            Self::Key(_) => Reason::Key,
            Self::Channel(_) => Reason::Channel,
        }
    }

    /// The name of the command, key or channel, for ACL LOG.
    pub fn object<'a>(self, request: &Request<'a>, catalogue: &'a Catalogue) -> &'a [u8] {
        match self {
            Self::Command => catalogue.commands[request.command].name.as_bytes(),
            Self::Key(index) => request.keys[index].0,
            Self::Channel(index) => match request.channels[index] {
                Channel::Name(text) | Channel::Pattern(text) => text,
            },
        }
    }

    /// What follows `NOPERM` in the reply. It names no key or channel.
    pub fn message(self, user: &[u8], object: &[u8]) -> String {
        match self {
            Self::Command => self.detailed_message(user, object),
            _ => format!("No permissions to access a {}", self.reason().name()),
        }
    }

    /// The reply of ACL DRYRUN.
    pub fn detailed_message(self, user: &[u8], object: &[u8]) -> String {
        let verb = if self == Self::Command { "run" } else { "access" };
        let (user, object, noun) = (printable(user), printable(object), self.reason().name());
        format!("User {user} has no permissions to {verb} the '{object}' {noun}")
    }
}
