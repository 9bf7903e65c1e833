//! A command's declaration. Dispatch, routing, ACLs, COMMAND and the docs all read it.

mod flag;
mod growth;
mod keys;
mod merge;

pub use flag::Flag;
pub use growth::Growth;
pub(crate) use growth::stated_offset;
pub use keys::{Access, Begin, Find, Keys};
pub use merge::Merge;

use ostraca_acl::Categories;
use ostraca_keyspace::{CommandError, Keyspace, Outcome};
use ostraca_protocol::{Args, Reply};

/// Argument 0 is the command's name, and the arity has been checked. On an error, whatever the
/// handler wrote is taken back.
pub type DataHandler = fn(&mut Keyspace<'_>, Args<'_>, &mut Reply) -> Outcome;

/// Writes only the elements of the reply, if it has any, and returns a count. A [`Merge`] builds
/// the reply from those, whether the command ran whole or in sub-ops.
pub type ScatterHandler =
    fn(&mut Keyspace<'_>, Args<'_>, &mut Reply) -> Result<usize, CommandError>;

/// Calls back with the index of each key among the arguments.
pub type KeyFinder = fn(Args<'_>, &mut dyn FnMut(usize, Access));

/// A command on data.
pub type Command = Declaration<DataHandler, DataRouting>;

pub struct Declaration<Run: 'static, Route: 'static> {
    /// In lower case. A subcommand's is only its own word.
    pub name: &'static str,
    /// The arguments after the name.
    pub syntax: &'static str,
    pub summary: &'static str,
    pub arity: Arity,
    pub flags: &'static [Flag],
    pub growth: Growth,
    /// ACL categories beyond the group's and those that follow from the flags.
    pub categories: Categories,
    pub keys: &'static [Keys],
    /// For the few commands whose keys `keys` cannot find exactly.
    pub find_keys: Option<KeyFinder>,
    pub routing: Route,
    /// Whether this request to a blocking command can block. If not, its batch goes on.
    pub may_block: fn(Args<'_>) -> bool,
    pub subcommands: &'static [Self],
    pub run: Run,
}

/// The value of a field that a declaration leaves out.
pub trait Unset {
    const UNSET: Self;
}

impl Unset for DataHandler {
    const UNSET: Self = |_, _, _| Err(CommandError::Arity);
}

impl Unset for DataRouting {
    const UNSET: Self = Self::Keys;
}

impl Unset for () {
    const UNSET: Self = ();
}

impl<Run: Unset, Route: Unset> Declaration<Run, Route> {
    /// The defaults of a declaration. Unchanged, they suit a command that has subcommands.
    pub const DEFAULT: Self = Self {
        name: "",
        syntax: "",
        summary: "",
        arity: Arity::AtLeast(2),
        flags: &[],
        growth: Growth::Request,
        categories: Categories::empty(),
        keys: &[],
        find_keys: None,
        routing: Route::UNSET,
        may_block: |_| true,
        subcommands: &[],
        run: Run::UNSET,
    };
}

/// The commands of one section of the manual.
pub struct Group<C: 'static = Command> {
    /// As COMMAND DOCS names it.
    pub name: &'static str,
    /// The ACL categories of each of its commands that has no subcommands.
    pub categories: Categories,
    pub files: &'static [&'static [C]],
}

/// The number of arguments, including the command's name and any subcommand's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    Exactly(usize),
    AtLeast(usize),
}

/// Which shards a command on data needs.
#[derive(Clone, Copy)]
pub enum DataRouting {
    /// The shards of its keys. Several are held together, at a barrier.
    Keys,
    /// It is scattered: this handler runs once for each key, as if that were its only one.
    EachKey(Merge, ScatterHandler),
    /// It is scattered: this handler runs once on each shard that has keys.
    EachShard(Merge, ScatterHandler),
    /// All data shards, held together.
    Shards,
    /// It depends on the request.
    Chosen(fn(Args<'_>) -> ShardScope),
    /// No shard: it is a HELP subcommand, which has no handler.
    Help,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShardScope {
    /// The shards of the declared keys.
    Keys,
    KeysAndControl,
    /// The same two, unless a function may be replaced before the call runs: then everything.
    Function,
    FunctionAndControl,
    /// All data shards.
    Shards,
    /// All data shards and the control shard.
    Everything,
    /// The shard that a cursor names, and those after it if it has far fewer than `keys` keys.
    Cursor {
        shard: usize,
        keys: usize,
    },
}

impl Command {
    /// The HELP subcommand, which lists its siblings' declarations.
    pub const HELP: Self = Self {
        name: "help",
        summary: "Lists the subcommands.",
        arity: Arity::Exactly(2),
        flags: &[Flag::Loading, Flag::Stale],
        routing: DataRouting::Help,
        ..Self::DEFAULT
    };
}
