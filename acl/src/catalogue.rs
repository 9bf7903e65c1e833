//! The commands that rules can name.
//!
//! Invariant: a command's id is its index in the list that the catalogue was made from. The
//! commands that only other servers have come after those, in no category.

use std::collections::HashMap;

use crate::{Categories, absent};

#[derive(Clone, Debug)]
pub struct CommandInfo {
    /// The declared name in lower case, such as `get` or `config|get`, even if it was renamed.
    pub name: String,
    pub categories: Categories,
    /// The id of the command that this is a subcommand of.
    pub parent: Option<usize>,
    /// True of the commands that run before AUTH. No rule can forbid them.
    pub no_auth: bool,
}

pub struct Catalogue {
    pub(crate) commands: Vec<CommandInfo>,
    /// How many of `commands` this server has.
    pub(crate) present: usize,
    ids: HashMap<Vec<u8>, usize>,
}

impl Catalogue {
    pub fn new(mut commands: Vec<CommandInfo>) -> Self {
        let present = commands.len();
        let mut ids: HashMap<Vec<u8>, usize> =
            commands.iter().map(|command| command.name.clone().into()).zip(0..).collect();
        for name in absent::COMMANDS.iter().flat_map(|names| names.split(' ')) {
            if !ids.contains_key(name.as_bytes()) {
                let parent = name.split_once('|').map(|(parent, _)| ids[parent.as_bytes()]);
                ids.insert(name.into(), commands.len());
                let categories = Categories::empty();
                commands.push(CommandInfo {
                    name: name.into(),
                    categories,
                    parent,
                    no_auth: false,
                });
            }
        }
        Self { commands, present, ids }
    }

    /// The names for ACL CAT.
    pub fn names_in(&self, category: Categories) -> impl Iterator<Item = &str> {
        let members = self.commands.iter().filter(move |it| it.categories.intersects(category));
        members.map(|command| command.name.as_str())
    }

    pub(crate) fn find(&self, lower_case_name: &[u8]) -> Option<usize> {
        self.ids.get(lower_case_name).copied()
    }

    pub(crate) fn has_subcommands(&self, id: usize) -> bool {
        self.commands.iter().any(|command| command.parent == Some(id))
    }
}
