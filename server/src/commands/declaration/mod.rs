//! What a command says of itself. Dispatch, routing, ACLs, COMMAND and the docs all read this.

mod keys;

pub use keys::{Access, Begin, Find, Keys};

use super::error::{CommandError, Outcome};
use crate::engine::Keyspace;
use crate::server::Server;
use ostraca_acl::Categories;
use ostraca_protocol::{Args, Reply};

/// Argument 0 is the command's name, and the arity has been checked. On an error, whatever the
/// handler wrote is taken back.
pub type Handler = fn(&mut Keyspace<'_>, Args<'_>, &mut Reply) -> Outcome;

/// Calls back with the index of each key among the arguments.
pub type KeyFinder = fn(Args<'_>, &mut dyn FnMut(usize, Access));

pub struct Command {
    /// In lower case. A subcommand's is only its own word.
    pub name: &'static str,
    /// The arguments after the name.
    pub syntax: &'static str,
    pub summary: &'static str,
    pub arity: Arity,
    pub flags: &'static [Flag],
    /// Beyond the group's and those that follow from the flags.
    pub categories: Categories,
    pub keys: &'static [Keys],
    /// For the few commands whose keys `keys` cannot find exactly.
    pub find_keys: Option<KeyFinder>,
    pub reach: Reach,
    /// Whether this request to a blocking command can block. If not, its batch goes on.
    pub may_block: fn(Args<'_>) -> bool,
    pub subcommands: &'static [Command],
    pub run: Handler,
}

impl Command {
    /// What a declaration leaves unsaid. As it stands, it suits a command of subcommands.
    pub const DEFAULT: Self = Self {
        name: "",
        syntax: "",
        summary: "",
        arity: Arity::AtLeast(2),
        flags: &[],
        categories: Categories::empty(),
        keys: &[],
        find_keys: None,
        reach: Reach::Keys,
        may_block: |_| true,
        subcommands: &[],
        run: |_, _, _| Err(CommandError::Arity),
    };

    /// The HELP subcommand, which lists its siblings' declarations.
    pub const HELP: Self = Self {
        name: "help",
        summary: "Lists the subcommands.",
        arity: Arity::Exactly(2),
        flags: &[Flag::Loading, Flag::Stale],
        reach: Reach::Connection,
        run: help,
        ..Self::DEFAULT
    };
}

fn help(db: &mut Keyspace<'_>, args: Args<'_>, reply: &mut Reply) -> Outcome {
    let parent = db.server.commands.find(&args[0]).ok_or(CommandError::Syntax)?;
    let name = parent.name.to_uppercase();
    reply.array(1 + 2 * parent.command.subcommands.len());
    reply.status(&format!("{name} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"));
    for Command { name, syntax, summary, .. } in parent.command.subcommands {
        reply.status(format!("{} {syntax}", name.to_uppercase()).trim_end());
        reply.status(&format!("    {summary}"));
    }
    Ok(())
}

/// The commands of one section of the manual.
pub struct Group {
    /// As COMMAND DOCS names it.
    pub name: &'static str,
    /// What each of its commands is in, unless it has subcommands.
    pub categories: Categories,
    pub files: &'static [&'static [Command]],
}

/// Counts the name, and a subcommand's too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    Exactly(usize),
    AtLeast(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    // Redis's flags, in the order in which COMMAND shows them.
    Write,
    ReadOnly,
    DenyOom,
    Module,
    Admin,
    PubSub,
    NoScript,
    /// Also ends its connection's batch.
    Blocking,
    Loading,
    Stale,
    SkipMonitor,
    SkipSlowlog,
    Fast,
    NoAuth,
    NoMandatoryKeys,
    NoAsyncLoading,
    NoMulti,
    AllowBusy,

    // Those that COMMAND does not show.
    /// May reach the log without being a write, and so waits out a pause of writes.
    MayReplicate,
    /// Needs `enable-debug-command`.
    Protected,
    /// A RESP2 subscriber may send it.
    WhileSubscribed,
    /// Runs at once, even after MULTI.
    NeverQueued,
    /// Reads or changes its connection's session. If it runs on a shard, it ends its batch.
    Session,
    /// Changes the connection's user or name, which earlier commands read when they run on their
    /// shards. So it waits until those have run.
    Identity,
    /// May defer its reply, or change how the next command is admitted.
    EndsBatch,
    /// When its wait times out, it runs once more, unable to block, to give its own answer.
    AnswersTimeout,
    /// Takes constant time, although Redis does not call it fast.
    Brief,
    /// Needs no shard, but waits until the running scripts end or pass `busy-reply-threshold`.
    AwaitsScripts,
}

/// Which shards a command needs.
#[derive(Clone, Copy)]
pub enum Reach {
    /// Those of its keys: one is a Local plan, several are a Gather.
    Keys,
    /// Scatter: it runs once for each key, as if that were its only one.
    EachKey(Merge),
    /// Scatter: it runs once on each shard that holds keys.
    EachShard(Merge),
    /// All that hold keys, together.
    Shards,
    /// The control shard, and those of its keys.
    Control,
    /// Every shard, the control shard too. Only then may it change the regime.
    Everything,
    /// None. It runs while it is planned, so it must depend on nothing but its connection.
    Connection,
    /// It depends on the request.
    Chosen(fn(&Server, Args<'_>) -> Need),
    /// The planner acts on it, before its handler runs or instead.
    Transaction(Verb),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Keys,
    KeysAndControl,
    Shards,
    Everything,
}

/// How the replies to the pieces of a scattered command become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    Ok,
    Sum,
    /// Arrays of one element each.
    OneEach,
    Concatenate,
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
