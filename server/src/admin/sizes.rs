//! Who may see a size that depends on compression.
//!
//! Such a size hints at the values that a dictionary was trained on. RENAME moves values between
//! families of keys, so those could be any key's.

use crate::admin::prelude::*;
use ostraca_commands::access;
use ostraca_storage::Entry;

/// Whether the caller's user may read every key.
pub fn are_shown(db: &Context, args: Args) -> bool {
    access::may_read_any_key(db, db.engine.commands.all()[db.command], args)
}

/// Gives the bytes of a key, as the caller may see them.
pub fn weigher(db: &Context, args: Args) -> impl Fn(Entry<'_>) -> usize + Copy + use<> {
    let (is_shown, packs) = (are_shown(db, args), db.state().fast.packs);
    move |entry| {
        let is_hidden = !is_shown && (packs || entry.packed().is_some());
        if is_hidden { entry.plain_bytes() } else { entry.total_bytes() }
    }
}
