//! Where users come from, and what follows when they change.
//!
//! Invariant: no connection outlives its user, and no subscription the rule that allowed it.

use crate::pubsub;
use crate::pubsub::{Kind, PubSubState};
use ostraca_acl::{Channel, User, Users};
use ostraca_config::{Config, Error, PubsubDefault, UserDirective};
use ostraca_engine::{Context, ControlContext, GlobalContext};
use ostraca_keyspace::client::{CallerFlags, Client};
use std::sync::Arc;

fn gives_all_channels(config: &Config) -> bool {
    config.acl_pubsub_default == PubsubDefault::AllChannels
}

/// The users that a server starts with, or has after ACL LOAD.
pub fn load_users(
    catalogue: Arc<ostraca_acl::Catalogue>,
    config: &Config,
    directives: &[UserDirective],
) -> Result<Users, String> {
    let mut users = Users::new(catalogue, gives_all_channels(config));
    users.require_password(config.requirepass.as_deref());
    for UserDirective { name, rules, origin } in directives {
        let invalid = |message: &str| Error::new(origin.clone(), message).to_string();
        if config.aclfile.is_some() {
            return Err(invalid("users belong either here or in aclfile, not in both"));
        }
        users.define(name, rules).map_err(|error| invalid(&error.without_secrets()))?;
    }
    if let Some(path) = &config.aclfile {
        let loaded = users.load(path, config.requirepass.as_deref());
        users = loaded.map_err(|error| error.to_string())?;
    }
    if config.requirepass.is_some() && users.default_user().is_nopass() {
        log::warn!("requirepass has no effect: the rules of the default user say nopass");
    }
    Ok(users)
}

/// Acts on the settings that concern users, as CONFIG SET goes from `old` to `new`.
pub fn follow_settings(users: &mut Arc<Users>, old: &Config, new: &Config) {
    if new.requirepass != old.requirepass {
        Arc::make_mut(users).require_password(new.requirepass.as_deref());
    }
    if new.acl_pubsub_default != old.acl_pubsub_default {
        Arc::make_mut(users).all_channels_by_default = gives_all_channels(new);
    }
}

/// Puts new users in force, and closes the connections that they no longer allow.
pub fn replace_users(db: &mut GlobalContext<'_, '_>, users: Users) {
    db.change_state(|state| state.users = Arc::new(users));
    for client in db.engine.clients.sorted() {
        let (id, user) = (client.reference.id, db.state().user_of(&client.session()).cloned());
        if !user.is_some_and(|user| may_keep_subscriptions(db, id, &user)) {
            // The connection closes a moment later, and must get no push until then.
            pubsub::forget(db, id);
            kill(db, &client);
        }
    }
}

fn may_keep_subscriptions(db: &mut ControlContext<'_, '_>, client: u64, user: &User) -> bool {
    let subscriptions = &db.control::<PubSubState>().subscriptions;
    Kind::ALL.into_iter().all(|kind| {
        subscriptions.names_of(client, kind).iter().all(|name| {
            user.may_keep(if kind == Kind::Pattern {
                Channel::Pattern(name)
            } else {
                Channel::Name(name)
            })
        })
    })
}

/// Closes a connection: the caller's after its reply, for which the command needs the flag
/// `Session`, and any other at once.
pub fn kill(db: &Context<'_>, client: &Client) {
    if client.reference == db.client().reference {
        client.session().flags |= CallerFlags::CLOSING;
    } else {
        // Its worker closes it a moment later, and CLIENT LIST must not show it until then.
        db.engine.clients.remove(client.reference.id);
        db.engine.mail.disconnect(client.reference);
    }
}
