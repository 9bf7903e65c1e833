//! Finds the release of a replica that is Redis, which does not name it in its handshake.
//!
//! The primary sends a few commands without arguments to the replica's own port. Redis refuses an
//! unknown command differently from a wrong number of arguments, and does both before it asks for a
//! password. So no secret is sent, and nothing runs there.

use crate::resp::command;
use ostraca_persistence::rdb::{Release, Target};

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

pub fn request() -> Vec<u8> {
    NEW_COMMANDS.iter().flat_map(|(name, _)| command(&[name])).collect()
}

/// The release that the lines of the answer show, unless they are not Redis's.
pub fn release(mut lines: impl Iterator<Item = String>) -> Option<Target> {
    for (_, release) in NEW_COMMANDS {
        let line = lines.next()?;
        if line.starts_with("-ERR wrong number of arguments") {
            return Some(Target::Redis(release));
        } else if !line.starts_with("-ERR unknown command") {
            break;
        }
    }
    None
}

#[test]
fn the_newest_known_command_decides_and_any_other_answer_decides_nothing() {
    let (unknown, known) = ("-ERR unknown command 'X'", "-ERR wrong number of arguments for 'x'");
    let of = |lines: &[&str]| release(lines.iter().map(|line| line.to_string()));
    assert_eq!(of(&[known]), Some(Target::Redis((8, 8))));
    assert_eq!(of(&[unknown, unknown, known]), Some(Target::Redis((8, 4))));
    assert_eq!(of(&[unknown, "-DENIED protected mode", known]), None);
    assert_eq!(of(&[unknown]), None);
    assert_eq!(of(&[unknown; 9]), None);
}
