//! The feed of commands that MONITOR asks for.
//!
//! Invariant: a line is an effect of its command's step, so monitors see the one order in which
//! commands took effect, whichever shards ran them.

use super::Call;
use super::secrets::redacted;
use crate::client::CallerFlags;
use crate::clock;
use crate::commands::Flag;
use crate::engine::{Effect, Keyspace, Regime};
use ostraca_text::quote;
use std::sync::Arc;

/// Starts or ends the caller's feed. The step must hold everything.
pub fn switch(db: &mut Keyspace<'_>, is_on: bool) {
    let client = db.client().reference;
    db.client().session().flags.set(CallerFlags::MONITOR, is_on);
    if db.regime().monitors.contains(&client) != is_on {
        db.change_regime(|regime| match is_on {
            true => regime.monitors = regime.monitors.iter().copied().chain([client]).collect(),
            false => retain(regime, |id| id != client.id),
        });
    }
}

pub(super) fn retain(regime: &mut Regime, is_kept: impl Fn(u64) -> bool) {
    regime.monitors = regime.monitors.iter().copied().filter(|it| is_kept(it.id)).collect();
}

pub fn show(db: &mut Keyspace<'_>, call: &Call<'_>) {
    let Some(args) = call.whole else { return };
    if db.regime().monitors.is_empty() || db.regime().loading || call.command.is(Flag::Admin) {
        return;
    }
    let peer = &db.client().peer;
    let source = match peer.address.strip_suffix(":0") {
        _ if call.is_scripted => "lua".into(),
        Some(path) if peer.is_unix => format!("unix:{path}"),
        _ => peer.address.clone(),
    };
    let time = clock::since_epoch();
    let mut line =
        format!("+{}.{:06} [{} {source}]", time.as_secs(), time.subsec_micros(), db.caller.db);
    for argument in redacted(call.command, args) {
        line.push(' ');
        line += &quote(argument);
    }
    line += "\r\n";
    let monitors = Arc::clone(&db.regime().monitors);
    db.emit(|effects| Effect::Shown { monitors, line: effects.keep(line.as_bytes()) });
}
