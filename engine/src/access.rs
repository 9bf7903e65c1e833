//! Logging in, and checking a command against its user. Denials go to ACL LOG.
//!
//! Invariant: the users are part of the runtime state, and a session holds only its user's name. So
//! a change of ACL rules takes effect at one position, for every connection of that user.

use crate::Engine;
use ostraca_acl::{Context, Denial, Event, Reason, User};
use ostraca_commands::Registered;
use ostraca_commands::access::{Needs, restricted_user};
use ostraca_keyspace::client::{CallerFlags, Client};
use ostraca_keyspace::{Call, CommandError, RuntimeState, error};
use ostraca_protocol::Args;
use ostraca_runtime::{clock, lock};

/// Authenticates the connection as `name`. A wrong password is recorded in ACL LOG.
pub fn log_in(
    engine: &Engine,
    call: &Call<'_>,
    name: &[u8],
    password: &[u8],
) -> Result<(), CommandError> {
    if call.state().users.authenticate(name, password).is_none() {
        let context = if call.is_nested() { Context::Multi } else { Context::TopLevel };
        let event =
            Event { reason: Reason::Auth, context, object: "AUTH".into(), username: name.into() };
        Guard::of(engine, call).record(event);
        return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
    }
    let mut session = call.client().session();
    session.user = Some(name.into());
    session.flags -= CallerFlags::UNAUTHENTICATED;
    Ok(())
}

/// Checks one connection's commands, and enters its denials in ACL LOG.
pub(crate) struct Guard<'a> {
    pub engine: &'a Engine,
    pub state: &'a RuntimeState,
    pub client: &'a Client,
}

/// A command that its user may not run.
pub struct Denied {
    denial: Denial,
    event: Event,
}

impl<'a> Guard<'a> {
    fn of(engine: &'a Engine, call: &'a Call<'_>) -> Self {
        Self { engine, state: call.state(), client: call.client() }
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
        let object = denial.object(&request, self.state.users.catalogue()).into();
        let username = self.client.session().user_name().into();
        let event = Event { reason: denial.reason(), context, object, username };
        self.record(event.clone());
        Err(Denied { denial, event })
    }

    fn record(&self, event: Event) {
        let client = crate::Clients::describe(self.client, &self.engine.commands);
        let most = self.state.config.acllog_max_len;
        lock(&self.engine.observations.acl_log).record(event, client, clock::now() as u64, most);
    }
}

impl Denied {
    /// The error for a command sent outside a transaction or script.
    pub fn error(self) -> CommandError {
        error!("NOPERM {}", self.message())
    }

    /// The error for a command that was allowed when MULTI queued it, and is denied at EXEC.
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

/// Checks ACLs on the shard: for a command in a transaction or a script, or for a blocked command
/// that is about to be served.
#[inline]
pub fn check(
    engine: &Engine,
    call: &Call<'_>,
    command: &Registered,
    args: Args<'_>,
    context: Context,
) -> Result<(), Denied> {
    let Some(user) = restricted_user(call) else { return Ok(()) };
    Guard::of(engine, call).check(user, command, args, context)
}
