//! The feed of commands that MONITOR asks for.
//!
//! Invariant: a line is an effect of its command's op, so monitors see the one order in which
//! commands took effect, whichever shards ran them.

use super::Observed;
use super::secrets::redacted;
use ostraca_commands::Flag;
use ostraca_keyspace::{Call, Effect};
use ostraca_protocol::Reply;
use ostraca_runtime::clock;
use ostraca_text::quote;
use std::sync::Arc;

pub fn show(db: &mut Call<'_>, call: &Observed<'_>) {
    let Some(args) = call.whole else { return };
    if db.state().monitors.is_empty() || db.state().loading || call.command.is(Flag::Admin) {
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
        format!("{}.{:06} [{} {source}]", time.as_secs(), time.subsec_micros(), db.caller.db);
    for argument in redacted(call.command, args) {
        line.push(' ');
        line += &quote(argument);
    }
    let mut push = Reply::default();
    push.status(&line);
    let monitors = Arc::clone(&db.state().monitors);
    db.emit(|effects| Effect::Monitor { monitors, line: effects.keep(push.bytes()) });
}
