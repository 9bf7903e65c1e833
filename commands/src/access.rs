//! What a request needs of its user: the keys and channels that it touches, and how.

use crate::{Access, Registered};
use ostraca_acl::{self as acl, Channel, Request, User};
use ostraca_keyspace::Call;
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

/// Calls `visit` with each key and with the access that this request needs to it, which may be less
/// than the declaration's: SET without GET does not read. A request that miscounts its keys has
/// none, since it fails before it touches any.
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

/// `None` if the caller may do everything. Otherwise the caller's user, or `Some(None)` if that
/// user has been deleted.
#[inline]
pub fn restricted_user<'a>(call: &'a Call<'_>) -> Option<Option<&'a User>> {
    if !call.state().fast.has_limited_users || call.is_replay() {
        return None;
    }
    let user = call.state().user_of(&call.client().session()).map(|user| &**user);
    (!user.is_some_and(User::is_unrestricted)).then_some(user)
}

/// Whether the caller's user may run a request. A denial is not entered in ACL LOG.
pub fn would_allow(call: &Call<'_>, command: &Registered, args: Args<'_>) -> bool {
    restricted_user(call).is_none_or(|user| {
        user.is_some_and(|user| user.check(&Needs::of(command, args).request()).is_ok())
    })
}

/// Whether the rule that allows a request lets it read any key at all, as SORT's patterns can.
pub fn may_read_any_key(call: &Call<'_>, command: &Registered, args: Args<'_>) -> bool {
    restricted_user(call).is_none_or(|user| {
        user.is_some_and(|user| user.may_read_any_key(&Needs::of(command, args).request()))
    })
}

/// Whether the rule that allows a request lets it write every key that `pattern` can match.
pub fn may_write_matching(
    call: &Call<'_>,
    command: &Registered,
    args: Args<'_>,
    pattern: &[u8],
) -> bool {
    restricted_user(call).is_none_or(|user| {
        user.is_some_and(|it| it.may_write_matching(&Needs::of(command, args).request(), pattern))
    })
}
