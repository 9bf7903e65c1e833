//! Users, their passwords and what they may do.
//!
//! Invariant: a [`User`] never changes. A change makes a new one, whole or not at all.
//!
//! This crate knows no connection and no clock. It learns of commands from a [`Catalogue`], and of
//! a request's keys and channels from its caller.

mod absent;
mod catalogue;
mod categories;
mod file;
mod log;
mod password;
mod request;
mod selector;
mod user;
mod users;

pub use catalogue::{Catalogue, CommandInfo};
pub use categories::Categories;
pub use file::FileError;
pub use log::{Context, Entry, Event, Log, Reason};
pub use password::generate_password;
pub use request::{Access, Channel, Denial, Request};
pub use selector::{RuleError, Selector};
pub use user::User;
pub use users::{ChangeError, DEFAULT_USER, Users};

/// Spaces separate the rules in ACL LIST and in files, so no name or pattern may contain one.
fn has_spaces(text: &[u8]) -> bool {
    text.iter().any(|byte| matches!(byte, 0 | b' ' | b'\t'..=b'\r'))
}

/// Makes a user's text safe for an error reply, which must stay on one line.
fn printable(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace(char::is_control, " ")
}
