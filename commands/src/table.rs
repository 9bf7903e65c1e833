//! The table of commands. What follows from each declaration is computed once, at startup, so that
//! dispatch only reads fields.

use crate::declaration::KeyFinder;
use crate::{
    Access, Arity, Begin, Command, DataHandler, DataRouting, Declaration, Find, Flag, Group,
    Growth, Keys, Merge, ScatterHandler, ShardScope,
};
use ostraca_acl::{Catalogue, Categories, CommandInfo};
use ostraca_protocol::Args;
use std::ops::RangeInclusive;
use std::sync::Arc;

/// Which shards a command needs.
#[derive(Clone, Copy)]
pub enum Routing {
    Held(ShardScope),
    EachKey(Merge),
    EachShard(Merge),
    Chosen(fn(Args<'_>) -> ShardScope),
    /// The server chooses, by the script that the request names.
    Script,
    /// No shard. It runs while it is planned, so it must depend on nothing but its connection.
    Connection,
    /// The planner acts on it, before its handler runs or instead.
    Transaction(Verb),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Reset,
}

#[derive(Clone, Copy)]
pub enum Handler {
    Data(DataHandler),
    Scatter(Merge, ScatterHandler),
    /// The server runs it, and knows it by this number.
    Admin(usize),
    Help,
}

pub struct Registered {
    /// Its index in [`Table::all`].
    pub id: usize,
    pub parent: Option<usize>,
    pub name: &'static str,
    /// Such as `config|get`.
    pub full_name: String,
    pub group: &'static str,
    pub syntax: &'static str,
    pub summary: &'static str,
    pub arity: Arity,
    pub flags: &'static [Flag],
    /// Every ACL category that it is in.
    pub categories: Categories,
    pub keys: &'static [Keys],
    pub find_keys: Option<KeyFinder>,
    pub routing: Routing,
    pub may_block: fn(Args<'_>) -> bool,
    pub subcommands: &'static [Registered],
    pub handler: Handler,
    flag_bits: u64,
    arguments: RangeInclusive<usize>,
    /// Argument 1 is its only key, and decides its shard.
    pub has_one_leading_key: bool,
    /// It may add to a key that somebody is blocked on.
    pub wakes: bool,
    pub is_brief: bool,
    /// It is a quick command on a collection, so it probably looks for one member.
    pub visits_member: bool,
    /// The planner only has to route it.
    pub is_ordinary: bool,
    /// The checks may refuse it even on a server with no restriction in force.
    pub is_guarded: bool,
    /// It may take memory, itself or through the commands that it runs.
    pub may_grow: bool,
    pub growth: Growth,
}

#[derive(Clone, Default)]
pub struct Table {
    /// Each command is followed by its subcommands. They live as long as the process.
    all: Vec<&'static Registered>,
}

impl Table {
    /// `resolve` tells how each command is routed and run.
    pub fn add<Run, Route>(
        &mut self,
        group: &Group<Declaration<Run, Route>>,
        mut resolve: impl FnMut(&'static Declaration<Run, Route>) -> (Routing, Handler),
    ) {
        for command in group.files.iter().copied().flatten() {
            let mut parent = Registered::new(
                command,
                (group.name, group.categories),
                self.all.len(),
                None,
                resolve(command),
            );
            let children = command.subcommands.iter().zip(parent.id + 1..).map(|(child, id)| {
                Registered::new(
                    child,
                    (group.name, group.categories),
                    id,
                    Some(&parent),
                    resolve(child),
                )
            });
            parent.subcommands = children.collect::<Vec<_>>().leak();
            let parent: &'static Registered = Box::leak(Box::new(parent));
            self.all.push(parent);
            self.all.extend(parent.subcommands);
        }
    }

    pub fn add_data(&mut self, group: &Group) {
        self.add(group, Self::resolve_data);
    }

    pub fn resolve_data(command: &Command) -> (Routing, Handler) {
        let run = Handler::Data(command.run);
        match command.routing {
            DataRouting::Keys => (Routing::Held(ShardScope::Keys), run),
            DataRouting::Shards => (Routing::Held(ShardScope::Shards), run),
            DataRouting::Chosen(choose) => (Routing::Chosen(choose), run),
            DataRouting::EachKey(merge, run) => {
                (Routing::EachKey(merge), Handler::Scatter(merge, run))
            }
            DataRouting::EachShard(merge, run) => {
                (Routing::EachShard(merge), Handler::Scatter(merge, run))
            }
            DataRouting::Help => (Routing::Connection, Handler::Help),
        }
    }

    pub fn all(&self) -> &[&'static Registered] {
        &self.all
    }

    /// The command of this full name, whatever `rename-command` says.
    pub fn named(&self, name: &str) -> Option<&'static Registered> {
        self.all.iter().copied().find(|command| command.full_name == name)
    }

    /// A command of another protocol, which ACLs and statistics take for the one of the same name.
    pub fn stand_in<Run, Route>(
        &self,
        command: &Declaration<Run, Route>,
        how: (Routing, Handler),
    ) -> Registered {
        let original = self.named(command.name).expect("it stands for a Redis command");
        Registered {
            wakes: false,
            ..Registered::new(
                command,
                (original.group, original.categories),
                original.id,
                None,
                how,
            )
        }
    }

    /// The commands as ACL rules know them.
    pub fn catalogue(&self) -> Arc<Catalogue> {
        let info = |command: &&Registered| CommandInfo {
            name: command.full_name.clone(),
            categories: command.categories,
            parent: command.parent,
            no_auth: command.is(Flag::NoAuth),
        };
        Arc::new(Catalogue::new(self.all.iter().map(info).collect()))
    }
}

impl Registered {
    fn new<Run, Route>(
        command: &Declaration<Run, Route>,
        (group, group_categories): (&'static str, Categories),
        id: usize,
        parent: Option<&Self>,
        (routing, handler): (Routing, Handler),
    ) -> Self {
        use Flag::*;
        let any = |flags: &[Flag]| flags.iter().any(|flag| command.flags.contains(flag));
        let mut categories = command.categories;
        if command.subcommands.is_empty() {
            categories |= group_categories;
        }
        for (applies, implied) in [
            (any(&[Write]), Categories::WRITE),
            (any(&[ReadOnly]) && !categories.contains(Categories::SCRIPTING), Categories::READ),
            (any(&[Admin]), Categories::ADMIN | Categories::DANGEROUS),
            (any(&[PubSub]), Categories::PUBSUB),
            (any(&[Blocking]), Categories::BLOCKING),
            (any(&[Fast]), Categories::FAST),
            // Redis puts a module's command in neither category unless the module does.
            (!any(&[Fast, Module]), Categories::SLOW),
        ] {
            if applies {
                categories |= implied;
            }
        }
        let collections =
            Categories::HASH | Categories::SET | Categories::SORTEDSET | Categories::LIST;
        let awaited = Categories::LIST
            | Categories::SORTEDSET
            | Categories::STREAM
            | Categories::GEO
            | Categories::KEYSPACE;
        let adds =
            command.keys.iter().any(|keys| keys.access.intersects(Access::INSERT | Access::UPDATE));
        let is_first_key = |keys: &Keys| {
            keys.begin == Begin::Index(1) && matches!(keys.find, Find::Range { last: 0, .. })
        };
        Self {
            id,
            parent: parent.map(|parent| parent.id),
            name: command.name,
            full_name: parent
                .map_or(command.name.into(), |parent| format!("{}|{}", parent.name, command.name)),
            group,
            syntax: command.syntax,
            summary: command.summary,
            arity: command.arity,
            flags: command.flags,
            categories,
            keys: command.keys,
            find_keys: command.find_keys,
            routing,
            may_block: command.may_block,
            subcommands: &[],
            handler,
            flag_bits: command.flags.iter().fold(0, |bits, flag| bits | 1 << *flag as u32),
            arguments: match command.arity {
                Arity::Exactly(count) => count..=count,
                Arity::AtLeast(count) => count..=usize::MAX,
            },
            has_one_leading_key: matches!(routing, Routing::Held(ShardScope::Keys))
                && command.find_keys.is_none()
                && matches!(command.keys, [keys] if is_first_key(keys)),
            wakes: adds && categories.intersects(awaited | Categories::SCRIPTING),
            is_brief: any(&[Fast, Brief]) && !any(&[Blocking, Offloads]),
            visits_member: any(&[Fast]) && categories.intersects(collections),
            may_grow: any(&[DenyOom])
                || matches!(routing, Routing::Transaction(Verb::Exec))
                || categories.contains(Categories::SCRIPTING) && !command.keys.is_empty(),
            growth: if matches!(routing, Routing::Script | Routing::Transaction(Verb::Exec)) {
                Growth::Unbounded
            } else {
                command.growth
            },
            is_ordinary: !any(&[Blocking, Session, EndsBatch, Offloads])
                && !matches!(
                    routing,
                    Routing::Connection | Routing::Transaction(_) | Routing::Script
                ),
            is_guarded: any(&[Protected, NoMulti]),
        }
    }

    #[inline]
    pub fn is(&self, flag: Flag) -> bool {
        self.flag_bits >> flag as u32 & 1 == 1
    }

    #[inline]
    pub fn accepts(&self, arguments: usize) -> bool {
        self.arguments.contains(&arguments)
    }

    pub(crate) fn child(&self, name: &[u8]) -> Option<&'static Registered> {
        self.subcommands.iter().find(|child| name.eq_ignore_ascii_case(child.name.as_bytes()))
    }

    /// Calls back with the index of each key among the arguments.
    #[inline]
    pub fn for_each_key(&self, args: Args<'_>, mut visit: impl FnMut(usize, Access)) {
        if let Some(find_keys) = self.find_keys {
            return find_keys(args, &mut visit);
        }
        for keys in self.keys.iter().filter(|keys| !keys.access.contains(Access::NOT_KEY)) {
            for index in keys.indexes(args) {
                visit(index, keys.access);
            }
        }
    }

    /// How many arguments go with each key of a scattered command.
    pub fn key_stride(&self) -> usize {
        match self.keys.first().map(|keys| keys.find) {
            Some(Find::Range { step, .. }) => step,
            _ => 1,
        }
    }
}
