//! The keys and channels that a request touches, and how.

use crate::commands::{Access, Registered};
use ostraca_acl::{self as acl, Channel, Request};
use ostraca_protocol::Args;

/// The permissions that a request takes.
pub struct Needs<'a> {
    command: usize,
    first_argument: Option<&'a [u8]>,
    keys: Vec<(&'a [u8], acl::Access)>,
    channels: Vec<Channel<'a>>,
}

impl<'a> Needs<'a> {
    pub fn of(command: &Registered, args: Args<'a>) -> Self {
        let mut keys = Vec::new();
        exact_keys(command, args, |key, access| keys.push((key, permission(access))));
        let rest = args.from(1).iter();
        let channels = match command.full_name.as_str() {
            "publish" | "spublish" => rest.take(1).map(Channel::Name).collect(),
            "subscribe" | "ssubscribe" => rest.map(Channel::Name).collect(),
            "psubscribe" => rest.map(Channel::Pattern).collect(),
            _ => Vec::new(),
        };
        Self { command: command.id, first_argument: args.get(1), keys, channels }
    }

    pub fn request(&self) -> Request<'_> {
        let Self { command, first_argument, keys, channels } = self;
        Request { command: *command, first_argument: *first_argument, keys, channels }
    }
}

fn permission(access: Access) -> acl::Access {
    let changes = Access::INSERT | Access::UPDATE | Access::DELETE;
    let mut permission = acl::Access::empty();
    permission.set(acl::Access::READ, access.contains(Access::ACCESS));
    permission.set(acl::Access::WRITE, access.intersects(changes));
    permission
}

/// Calls back with each key, and with what this very request does to it. Routing has no use for
/// that, so declarations give only the most that a command can do. A request that miscounts its
/// keys has none, since it fails before it touches any.
pub fn exact_keys<'a>(
    command: &Registered,
    args: Args<'a>,
    mut visit: impl FnMut(&'a [u8], Access),
) {
    if command.keys.iter().any(|keys| keys.is_miscounted(args)) {
        return;
    }
    let has = |from, word: &[u8]| args.from(from).iter().any(|it| it.eq_ignore_ascii_case(word));
    command.for_each_key(args, |index, most| {
        let access = match command.name {
            _ if !most.contains(Access::VARIABLE_FLAGS) => most,
            "set" if !has(3, b"get") => Access::OVERWRITES,
            "bitfield" if !has(2, b"set") && !has(2, b"incrby") => Access::READS,
            "delex" if args.len() == 2 => Access::REMOVES,
            _ => most,
        };
        visit(args.at(index), access - Access::VARIABLE_FLAGS - Access::INCOMPLETE);
    });
}
