//! Finds the release and the modules of a replica that is Redis, which names neither in its handshake.
//!
//! The primary sends a few commands without arguments to the replica's own port. Redis refuses an
//! unknown command differently from a wrong number of arguments, and does both before it asks for a
//! password. So no secret is sent, and nothing runs there. A module's command may count its own
//! arguments, so a refusal for want of a password or a permission shows that it exists too.

use crate::resp::command;
use ostraca_persistence::rdb::{Modules, Release, Target};

/// A command that each release was the first to have, newest first.
const NEW_COMMANDS: [(&str, Release); 9] = [
    ("XNACK", (8, 8)),
    ("XCFGSET", (8, 6)),
    ("MSETEX", (8, 4)),
    ("XDELEX", (8, 2)),
    ("HGETDEL", (8, 0)),
    ("HEXPIRE", (7, 4)),
    ("WAITAOF", (7, 2)),
    ("LMPOP", (7, 0)),
    ("GETEX", (6, 2)),
];

/// A read that each module adds.
const MODULE_COMMANDS: [(&str, Modules); 2] =
    [("JSON.TYPE", Modules::JSON), ("CF.EXISTS", Modules::BLOOM)];

pub fn request() -> Vec<u8> {
    let names = MODULE_COMMANDS.map(|it| it.0).into_iter().chain(NEW_COMMANDS.map(|it| it.0));
    names.flat_map(|name| command(&[name])).collect()
}

/// The release that the lines of the answer show, unless they are not Redis's.
pub fn release(mut lines: impl Iterator<Item = String>) -> Option<Target> {
    let mut modules = Modules::NONE;
    for (_, module) in MODULE_COMMANDS {
        if !lines.next()?.starts_with("-ERR unknown command") {
            modules = modules.union(module);
        }
    }
    for (_, release) in NEW_COMMANDS {
        let line = lines.next()?;
        if line.starts_with("-ERR wrong number of arguments") {
            return Some(Target::Redis(release, modules));
        } else if !line.starts_with("-ERR unknown command") {
            break;
        }
    }
    None
}

#[test]
fn the_newest_known_command_decides_and_any_other_answer_decides_nothing() {
    let (unknown, known) = ("-ERR unknown command 'X'", "-ERR wrong number of arguments for 'x'");
    let with = |modules: [&str; 2], lines: &[&str]| {
        release(modules.iter().chain(lines).map(|line| line.to_string()))
    };
    let of = |lines: &[&str]| with([unknown; 2], lines);
    assert_eq!(with(["-NOAUTH", unknown], &[known]), Some(Target::Redis((8, 8), Modules::JSON)));
    assert_eq!(with([known; 2], &[known]), Some(Target::NEWEST));
    assert_eq!(of(&[known]), Some(Target::Redis((8, 8), Modules::NONE)));
    assert_eq!(of(&[unknown, unknown, known]), Some(Target::Redis((8, 4), Modules::NONE)));
    assert_eq!(of(&[unknown, "-DENIED protected mode", known]), None);
    assert_eq!(of(&[unknown]), None);
    assert_eq!(of(&[unknown; 9]), None);
}
