//! Which arguments of a request are passwords, or might be.

use ostraca_commands::Registered;
use ostraca_protocol::Args;

const REDACTED: &[u8] = b"(redacted)";

/// The arguments, with a placeholder for each secret.
pub fn redacted<'a>(command: &'a Registered, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> {
    let shown =
        move |index| if is_secret(command, args, index) { REDACTED } else { args.at(index) };
    (0..args.len()).map(shown)
}

fn is_secret(command: &Registered, args: Args<'_>, index: usize) -> bool {
    let follows = |word: &[u8], reach: usize| {
        (index.saturating_sub(reach)..index).any(|before| args[before].eq_ignore_ascii_case(word))
    };
    match command.full_name.as_str() {
        "auth" => index >= 1,
        "hello" => follows(b"auth", 2),
        "migrate" => index > 6 && (follows(b"auth", 1) || follows(b"auth2", 2)),
        "acl|setuser" | "acl|getuser" | "acl|deluser" => index >= 2,
        "config|set" => index >= 3 && index % 2 == 1 && ostraca_config::is_secret(&args[index - 1]),
        _ => false,
    }
}
