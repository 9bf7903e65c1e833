//! Finds a request's command by the name that this server knows it by.

use crate::{Registered, Table};
use ostraca_config::Rename;
use ostraca_keyspace::{CommandError, until_nul};
use ostraca_protocol::{Args, Reply};

/// There are far more slots than names, so that nearly every lookup ends at its first probe.
const SLOTS: usize = 2048;
/// How much of an unknown command its error repeats.
const QUOTED_BYTES: usize = 128;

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
    all: &'static [&'static Registered],
    has_renames: bool,
}

/// The bit that makes an ASCII letter lower case, in each byte.
const CASE_BITS: u64 = u64::MAX / 0xff * 0x20;

/// Packs the first and last bytes of a name into a word. For a name of up to eight bytes, that is
/// all of them.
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
    pub fn new(table: &'static Table, renames: &[Rename]) -> Result<Self, ostraca_config::Error> {
        let all = table.all();
        let top_level = all.iter().copied().filter(|command| command.parent.is_none());
        let mut names: Vec<_> =
            top_level.map(|command| (command.name.as_bytes().to_vec(), command)).collect();
        for Rename { command, new_name, origin } in renames {
            let error = |message| ostraca_config::Error::new(origin.clone(), message);
            let index = names.iter().position(|(name, _)| name.eq_ignore_ascii_case(command));
            let (_, command) =
                names.swap_remove(index.ok_or_else(|| error("rename-command names no command"))?);
            if let Some(new_name) = new_name.as_deref().map(<[u8]>::to_ascii_lowercase) {
                if names.iter().any(|(name, _)| *name == new_name) {
                    return Err(error("rename-command gives a name that is taken"));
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
        Ok(Self { slots, all, has_renames: !renames.is_empty() })
    }

    /// Every command and subcommand, renamed or not.
    pub fn all(&self) -> &'static [&'static Registered] {
        self.all
    }

    /// Whether `rename-command` has left this command, or the one that it stands for, as it was.
    #[inline]
    pub fn is_enabled(&self, command: &Registered) -> bool {
        !self.has_renames
            || self
                .find_by_full_name(command.full_name.as_bytes())
                .is_some_and(|found| found.id == command.id)
    }

    /// Writes the reply of a HELP subcommand, from its siblings' declarations.
    pub fn write_help(&self, help: &Registered, reply: &mut Reply) {
        let parent = self.all[help.parent.unwrap_or(help.id)];
        let name = parent.name.to_uppercase();
        reply.array(1 + 2 * parent.subcommands.len());
        reply.status(&format!("{name} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"));
        for Registered { name, syntax, summary, .. } in parent.subcommands {
            reply.status(format!("{} {syntax}", name.to_uppercase()).trim_end());
            reply.status(&format!("    {summary}"));
        }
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
