//! Who a connection is, and whether its user may run a command.
//!
//! Invariant: the users are part of the regime, and a session holds only its user's name. So a change
//! of rules has one place in the order, and reaches every connection of that user.

mod changes;
mod request;

pub use changes::{follow_settings, load_users, replace_users};
pub use request::{Needs, exact_keys};

use crate::client::{CallerFlags, Client, Session};
use crate::commands::{CommandError, Registered, error};
use crate::engine::{Keyspace, Regime};
use crate::server::Server;
use crate::{clock, lock};
use ostraca_acl::{Context, DEFAULT_USER, Denial, Event, Reason, User};
use ostraca_protocol::Args;
use std::sync::Arc;

impl Regime {
    /// Whether a connection can do nothing until it authenticates.
    pub fn requires_login(&self) -> bool {
        let default = self.users.default_user();
        !(default.is_nopass() && default.is_enabled())
    }

    /// None once the user has been removed, while its connections are being closed.
    pub fn user_of(&self, session: &Session) -> Option<&Arc<User>> {
        self.users.get(session.user_name())
    }
}

impl Session {
    /// That of a connection from outside, before its first command.
    pub fn anonymous(regime: &Regime) -> Self {
        let mut session = Self::default();
        session.flags.set(CallerFlags::UNAUTHENTICATED, regime.requires_login());
        session
    }

    pub fn user_name(&self) -> &[u8] {
        self.user.as_deref().unwrap_or(DEFAULT_USER)
    }
}

/// Makes the connection this user's, if the password is right.
pub fn log_in(db: &Keyspace<'_>, name: &[u8], password: &[u8]) -> Result<(), CommandError> {
    if db.regime().users.authenticate(name, password).is_none() {
        let context = if db.is_nested() { Context::Multi } else { Context::TopLevel };
        let event =
            Event { reason: Reason::Auth, context, object: "AUTH".into(), username: name.into() };
        Guard::of(db).record(event);
        return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
    }
    let mut session = db.client().session();
    session.user = Some(name.into());
    session.flags -= CallerFlags::UNAUTHENTICATED;
    Ok(())
}

/// Checks one connection's commands, and enters its denials in ACL LOG.
pub struct Guard<'a> {
    pub server: &'a Server,
    pub regime: &'a Regime,
    pub client: &'a Client,
}

/// A command that its user may not run.
pub struct Denied {
    denial: Denial,
    event: Event,
}

impl<'a> Guard<'a> {
    fn of(db: &'a Keyspace<'_>) -> Self {
        Self { server: db.server, regime: db.regime(), client: db.client() }
    }

    pub fn check(
        &self,
        user: Option<&User>,
        command: &Registered,
        args: Args<'_>,
        context: Context,
    ) -> Result<(), Denied> {
        let needs = Needs::of(command, args);
        let request = needs.request();
        let Err(denial) = user.map_or(Err(Denial::Command), |user| user.check(&request)) else {
            return Ok(());
        };
        let object = denial.object(&request, self.regime.users.catalogue()).into();
        let username = self.client.session().user_name().into();
        let event = Event { reason: denial.reason(), context, object, username };
        self.record(event.clone());
        Err(Denied { denial, event })
    }

    fn record(&self, event: Event) {
        let client = self.client.describe(self.server);
        let most = self.regime.config.acllog_max_len;
        lock(&self.server.denials).record(event, client, clock::now() as u64, most);
    }
}

impl Denied {
    /// The reply to a command that came by itself.
    pub fn error(self) -> CommandError {
        error!("NOPERM {}", self.message())
    }

    /// The reply to a command that was allowed when it was queued.
    pub fn in_transaction(self) -> CommandError {
        let reason = match self.denial {
            Denial::Command => "no permission to execute the command or subcommand",
            Denial::Key(_) => "no permission to touch the specified keys",
            Denial::Channel(_) => "no permission to access one of the channels used as arguments",
        };
        error!(
            "NOPERM ACLs rules changed between the moment the transaction was accumulated and the \
            EXEC call. This command is no longer allowed for the following reason: {reason}"
        )
    }

    pub fn message(&self) -> String {
        self.denial.message(&self.event.username, &self.event.object)
    }
}

/// Checks a command that does not come straight from admission: one of a transaction or a script,
/// or a blocked one that is about to be served.
#[inline]
pub fn check(
    db: &Keyspace<'_>,
    command: &Registered,
    args: Args<'_>,
    context: Context,
) -> Result<(), Denied> {
    let Some(user) = restricted_user(db) else { return Ok(()) };
    Guard::of(db).check(user, command, args, context)
}

/// Whether the rule that allows this request lets it read any key at all, as SORT's patterns can.
pub fn may_read_any_key(db: &Keyspace<'_>, args: Args<'_>) -> bool {
    restricted_user(db).is_none_or(|user| {
        let both = user.zip(db.server.commands.find(&args[0]));
        both.is_some_and(|(user, it)| user.may_read_any_key(&Needs::of(it, args).request()))
    })
}

/// Like [`check`], for a script that only asks.
pub fn would_allow(db: &Keyspace<'_>, command: &Registered, args: Args<'_>) -> bool {
    restricted_user(db).is_none_or(|user| {
        user.is_some_and(|user| user.check(&Needs::of(command, args).request()).is_ok())
    })
}

/// None if the caller may do everything. Otherwise its user, if that still exists.
#[inline]
fn restricted_user<'a>(db: &'a Keyspace<'_>) -> Option<Option<&'a User>> {
    if !db.regime().derived.has_limited_users || db.is_replay() {
        return None;
    }
    let user = db.regime().user_of(&db.client().session()).map(Arc::as_ref);
    (!user.is_some_and(User::is_unrestricted)).then_some(user)
}
