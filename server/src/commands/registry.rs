//! Finds a request's command, with all that follows from its declaration worked out beforehand.

use super::declaration::{Access, Arity, Begin, Find, Group};
use super::error::until_nul;
use super::{Command, CommandError, Flag, GROUPS, Reach};
use ostraca_acl::{Catalogue, Categories, CommandInfo};
use ostraca_config::Rename;
use ostraca_protocol::Args;
use std::ops::{Deref, RangeInclusive};
use std::sync::{Arc, LazyLock};

/// Far more slots than names, so that nearly every look-up ends at its first.
const SLOTS: usize = 2048;
/// How much of an unknown command its error repeats.
const QUOTED_BYTES: usize = 128;

/// Each command is followed by its subcommands.
static ALL: LazyLock<Vec<Registered>> = LazyLock::new(|| {
    let mut all = Vec::new();
    for group in GROUPS {
        for command in group.files.iter().copied().flatten() {
            let parent = all.len();
            all.push(Registered::new(command, group, parent, None));
            for subcommand in command.subcommands {
                all.push(Registered::new(subcommand, group, all.len(), Some(&all[parent])));
            }
        }
    }
    all
});

pub struct Registered {
    pub command: &'static Command,
    /// Its index in [`Registry::all`].
    pub id: usize,
    pub parent: Option<usize>,
    /// Such as `config|get`.
    pub full_name: String,
    pub group: &'static str,
    /// All that it is in.
    pub categories: Categories,
    flag_bits: u32,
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
    /// Admission may refuse it even on an unrestricted server.
    pub is_guarded: bool,
    /// It may take memory, itself or through the commands that it runs.
    pub may_grow: bool,
}

impl Deref for Registered {
    type Target = Command;

    #[inline]
    fn deref(&self) -> &Command {
        self.command
    }
}

impl Registered {
    fn new(command: &'static Command, group: &Group, id: usize, parent: Option<&Self>) -> Self {
        use Flag::*;
        let any = |flags: &[Flag]| flags.iter().any(|flag| command.flags.contains(flag));
        let mut categories = command.categories;
        if command.subcommands.is_empty() {
            categories |= group.categories;
        }
        for (applies, implied) in [
            (any(&[Write]), Categories::WRITE),
            (any(&[ReadOnly]) && !categories.contains(Categories::SCRIPTING), Categories::READ),
            (any(&[Admin]), Categories::ADMIN | Categories::DANGEROUS),
            (any(&[PubSub]), Categories::PUBSUB),
            (any(&[Blocking]), Categories::BLOCKING),
            (any(&[Fast]), Categories::FAST),
            (!any(&[Fast]), Categories::SLOW),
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
        let is_first_key = |keys: &super::declaration::Keys| {
            keys.begin == Begin::Index(1) && matches!(keys.find, Find::Range { last: 0, .. })
        };
        Self {
            command,
            id,
            parent: parent.map(|parent| parent.id),
            full_name: parent
                .map_or(command.name.into(), |parent| format!("{}|{}", parent.name, command.name)),
            group: group.name,
            categories,
            flag_bits: command.flags.iter().fold(0, |bits, flag| bits | 1 << *flag as u32),
            arguments: match command.arity {
                Arity::Exactly(count) => count..=count,
                Arity::AtLeast(count) => count..=usize::MAX,
            },
            has_one_leading_key: matches!(command.reach, Reach::Keys)
                && command.find_keys.is_none()
                && matches!(command.keys, [keys] if is_first_key(keys)),
            wakes: adds && categories.intersects(awaited | Categories::SCRIPTING),
            is_brief: any(&[Fast, Brief]) && !any(&[Blocking]),
            visits_member: any(&[Fast]) && categories.intersects(collections),
            may_grow: any(&[DenyOom])
                || matches!(command.reach, Reach::Transaction(super::Verb::Exec))
                || categories.contains(Categories::SCRIPTING) && !command.keys.is_empty(),
            is_ordinary: !any(&[Blocking, Session, EndsBatch])
                && !matches!(command.reach, Reach::Connection | Reach::Transaction(_)),
            is_guarded: any(&[Protected, NoMulti]),
        }
    }

    /// A command of another protocol, which ACLs and statistics take for the one called `name`.
    pub(super) fn standing_for(name: &str, command: &'static Command) -> Self {
        let original =
            ALL.iter().find(|original| original.full_name == name).expect("a Redis command");
        let group = Group { name: original.group, categories: original.categories, files: &[] };
        Self { wakes: false, ..Self::new(command, &group, original.id, None) }
    }

    #[inline]
    pub fn is(&self, flag: Flag) -> bool {
        self.flag_bits >> flag as u32 & 1 == 1
    }

    #[inline]
    pub fn accepts(&self, arguments: usize) -> bool {
        self.arguments.contains(&arguments)
    }

    pub fn children(&self) -> &'static [Registered] {
        &ALL[self.id + 1..][..self.subcommands.len()]
    }

    fn child(&self, name: &[u8]) -> Option<&'static Registered> {
        self.children().iter().find(|child| name.eq_ignore_ascii_case(child.name.as_bytes()))
    }

    /// Calls back with the index of each key among the arguments.
    #[inline]
    pub fn for_each_key(&self, args: Args<'_>, mut visit: impl FnMut(usize, Access)) {
        if let Some(find_keys) = self.find_keys {
            return find_keys(args, &mut visit);
        }
        for keys in self.keys.iter().filter(|keys| !keys.access.contains(Access::NOT_KEY)) {
            keys.indexes(args).for_each(|index| visit(index, keys.access));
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

#[derive(Clone)]
struct Slot {
    ends: u64,
    /// The case bits of the letters in `ends`.
    letters: u64,
    /// In lower case, and as `rename-command` left it.
    name: Box<[u8]>,
    command: &'static Registered,
}

/// The commands by the names that this server knows them by.
pub struct Registry {
    slots: Box<[Option<Slot>; SLOTS]>,
    pub(super) has_renames: bool,
}

/// The bit that makes an ASCII letter lower case, in each byte.
const CASE_BITS: u64 = u64::MAX / 0xff * 0x20;

/// The first and last bytes of a name, which are all of one of up to eight.
#[inline(always)]
fn ends(name: &[u8]) -> u64 {
    match (name.first_chunk(), name.last_chunk(), name) {
        (Some(first), Some(last), _) => {
            u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last))
        }
        (.., []) => 0,
        _ => u32::from_le_bytes([name[0], name[name.len() / 2], name[name.len() - 1], 0]).into(),
    }
}

#[inline]
fn home(ends: u64, length: usize) -> usize {
    (((ends | CASE_BITS) ^ length as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 53) as usize
}

impl Registry {
    pub fn new(renames: &[Rename]) -> Result<Self, ostraca_config::Error> {
        let top_level = ALL.iter().filter(|command| command.parent.is_none());
        let mut names: Vec<_> =
            top_level.map(|command| (command.name.as_bytes().to_vec(), command)).collect();
        for Rename { command, new_name, origin } in renames {
            let refusal = |message| ostraca_config::Error::new(origin.clone(), message);
            let index = names.iter().position(|(name, _)| name.eq_ignore_ascii_case(command));
            let (_, command) =
                names.swap_remove(index.ok_or_else(|| refusal("rename-command names no command"))?);
            if let Some(new_name) = new_name.as_deref().map(<[u8]>::to_ascii_lowercase) {
                if names.iter().any(|(name, _)| *name == new_name) {
                    return Err(refusal("rename-command gives a name that is taken"));
                }
                names.push((new_name, command));
            }
        }
        let mut slots = Box::new([const { None }; SLOTS]);
        for (name, command) in names {
            let (ends, upper) = (ends(&name), ends(&name.to_ascii_uppercase()));
            let free = (home(ends, name.len())..).find(|index| slots[index % SLOTS].is_none());
            slots[free.expect("the table is mostly empty") % SLOTS] =
                Some(Slot { ends, letters: ends ^ upper, name: name.into(), command });
        }
        Ok(Self { slots, has_renames: !renames.is_empty() })
    }

    /// Every command and subcommand, renamed or not.
    pub fn all(&self) -> &'static [Registered] {
        &ALL
    }

    /// The commands as ACL rules know them.
    pub fn catalogue() -> Arc<Catalogue> {
        let info = |command: &Registered| CommandInfo {
            name: command.full_name.clone(),
            categories: command.categories,
            parent: command.parent,
            no_auth: command.is(Flag::NoAuth),
        };
        Arc::new(Catalogue::new(ALL.iter().map(info).collect()))
    }

    /// The top-level commands that `rename-command` has not removed.
    pub fn callable(&self) -> Vec<&'static Registered> {
        let mut commands: Vec<_> = self.slots.iter().flatten().map(|slot| slot.command).collect();
        commands.sort_unstable_by_key(|command| command.id);
        commands
    }

    /// The command of a name such as `get` or `config|get`.
    pub fn find_by_full_name(&self, name: &[u8]) -> Option<&'static Registered> {
        let mut words = name.splitn(2, |byte| *byte == b'|');
        let command = self.find(words.next()?)?;
        words.next().map_or(Some(command), |word| command.child(word))
    }

    /// The top-level command of this name, in any letter case.
    #[inline(always)]
    pub fn find(&self, name: &[u8]) -> Option<&'static Registered> {
        let ends = ends(name);
        let mut index = home(ends, name.len());
        loop {
            let slot = self.slots[index % SLOTS].as_ref()?;
            if slot.ends == ends | slot.letters
                && slot.name.len() == name.len()
                && (name.len() <= 8 || slot.name.eq_ignore_ascii_case(name))
            {
                return Some(slot.command);
            }
            index += 1;
        }
    }

    /// The command or subcommand that a request calls. An error comes with the command that it
    /// concerns, if the name was known.
    #[inline(always)]
    pub fn resolve(
        &self,
        args: Args<'_>,
    ) -> Result<&'static Registered, (Option<&'static Registered>, CommandError)> {
        let Some(mut command) = self.find(&args[0]) else {
            return Err((None, unknown_command(args)));
        };
        if !command.subcommands.is_empty() && args.len() > 1 {
            command = command.child(&args[1]).ok_or_else(|| (None, unknown_subcommand(args)))?;
        }
        if command.accepts(args.len()) {
            Ok(command)
        } else {
            Err((Some(command), CommandError::Arity))
        }
    }
}

fn shortened(text: &[u8], length: usize) -> &[u8] {
    until_nul(&text[..text.len().min(length)])
}

#[cold]
fn unknown_command(args: Args<'_>) -> CommandError {
    let mut text = [b"ERR unknown command '", shortened(&args[0], QUOTED_BYTES), b"'"].concat();
    if args.len() > 1 {
        text.extend_from_slice(b", with args beginning with: ");
    }
    let end = text.len() + QUOTED_BYTES;
    for argument in args.from(1).iter() {
        if text.len() >= end {
            break;
        }
        text.extend([b"'", shortened(argument, end - text.len()), b"' "].concat());
    }
    CommandError::Text(text)
}

#[cold]
fn unknown_subcommand(args: Args<'_>) -> CommandError {
    let advice = format!("'. Try {} HELP.", String::from_utf8_lossy(&args[0]).to_uppercase());
    CommandError::quoting("ERR unknown subcommand '", shortened(&args[1], QUOTED_BYTES), &advice)
}
