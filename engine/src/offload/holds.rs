//! The keys of slow writes that are under way. Planners hold back other writes to them, so that a
//! slow write cannot starve. Only its validation makes it right.

use super::read::keys_of;
use crate::{Engine, Host, Mail, Mailboxes};
use arc_swap::ArcSwap;
use ostraca_commands::{Access, Flag, Registered, Routing, ShardScope};
use ostraca_protocol::Args;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

struct Keys {
    names: HashSet<Box<[u8]>>,
    /// The database, or `None` if the write cannot be repeated. Then the same names are held in
    /// every database, and so are the writes that do not name their keys.
    db: Option<u32>,
}

#[derive(Default)]
pub(crate) struct Holds {
    count: AtomicUsize,
    all: ArcSwap<Vec<Arc<Keys>>>,
}

/// Holds keys until it is dropped.
pub(super) struct Hold {
    holds: Arc<Holds>,
    keys: Arc<Keys>,
    mail: Arc<Mailboxes>,
}

impl Holds {
    #[inline]
    pub fn are_any(&self) -> bool {
        self.count.load(Relaxed) > 0
    }

    /// Whether a request to database `db` must wait for a slow write.
    pub fn delay(&self, host: &dyn Host, db: u32, command: &Registered, args: Args<'_>) -> bool {
        let is_script = matches!(command.routing, Routing::Script);
        if !(command.is(Flag::Write) || is_script && command.is(Flag::MayReplicate)) {
            return false;
        }
        let may_write_any = || match command.routing {
            Routing::Script => host.script_plan(command, args).scope == ShardScope::Everything,
            _ => command.keys.is_empty(),
        };
        let all = self.all.load();
        let mut is_held = all.iter().any(|keys| keys.db.is_none()) && may_write_any();
        command.for_each_key(args, |index, access| {
            let writes =
                is_script || access.intersects(Access::INSERT | Access::UPDATE | Access::DELETE);
            let holds = |keys: &Arc<Keys>| {
                keys.db.is_none_or(|it| it == db) && keys.names.contains(&args[index])
            };
            is_held |= writes && all.iter().any(holds);
        });
        is_held
    }
}

impl Hold {
    pub fn new(engine: &Engine, db: u32, command: &Registered, args: Args<'_>) -> Self {
        let names = keys_of(command, args).into_iter().map(Box::from).collect();
        let keys = Arc::new(Keys { names, db: (!command.is(Flag::External)).then_some(db) });
        let holds = Arc::clone(&engine.holds);
        holds.all.rcu(|all| all.iter().chain([&keys]).cloned().collect::<Vec<_>>());
        holds.count.fetch_add(1, Relaxed);
        Self { holds, keys, mail: Arc::clone(&engine.mail) }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let is_other = |keys: &&Arc<Keys>| !Arc::ptr_eq(keys, &self.keys);
        self.holds.all.rcu(|all| all.iter().filter(is_other).cloned().collect::<Vec<_>>());
        self.holds.count.fetch_sub(1, Relaxed);
        for worker in 0..self.mail.workers() {
            self.mail.send(worker, Mail::StateChanged);
        }
    }
}
