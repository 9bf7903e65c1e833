//! Propagates what no Redis command can set: a string's memcached flags, and when it turns stale.

use crate::prelude::*;
use ostraca_keyspace::OpenKey;
use ostraca_storage::Extension;

pub(super) const COMMANDS: &[Command] = &[CACHE_MARK];

const CACHE_MARK: Command = Command {
    name: "cache.mark",
    syntax: "key flags fresh-until",
    summary: "Sets a string's memcached flags and the Unix millisecond at which it turns stale.",
    arity: Exactly(4),
    flags: &[Write, DenyOom, Fast],
    keys: &[Keys::at(1, Access::UPDATES)],
    run: cache_mark,
    ..Command::DEFAULT
};

/// 0 stands for no flags, and for never.
fn cache_mark(db: &mut Keyspace, args: Args, reply: &mut Reply) -> Outcome {
    let flags = integer_in(&args[2], 0..=u32::MAX.into())? as u32;
    let fresh_until = integer_in(&args[3], 0..=i64::MAX)?;
    let mut key = db.lookup_write(&args[1]);
    reply.flag(key.has_string()?);
    key.set_extension(unless_blank(Extension { flags, version: 0, fresh_until }), Event::NONE);
    Ok(())
}

pub fn unless_blank(extension: Extension) -> Option<Extension> {
    (extension != Extension::default()).then_some(extension)
}

/// Propagates the key's marks, after the command that propagates its value. The CAS version is left
/// out, since a new one only makes a client read the value again.
#[inline]
pub fn propagate(key: &mut OpenKey, name: &[u8]) {
    if key.db().is_propagating()
        && let Some(Extension { flags, fresh_until, .. }) =
            key.entry().and_then(|entry| entry.extension())
        && (flags, fresh_until) != (0, 0)
    {
        key.propagate([
            b"CACHE.MARK",
            name,
            flags.to_string().as_bytes(),
            fresh_until.to_string().as_bytes(),
        ]);
    }
}
