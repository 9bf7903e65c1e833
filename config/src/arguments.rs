//! The command line, with redis-server's conventions.
//!
//! Invariant: flags are directives that come after the file's, and standard input lies between.

use crate::reader::Reader;
use crate::{Config, Error, Loaded, Origin, is_secret};
use ostraca_text::split_words;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Reads `[FILE] [--directive value ...]`: everything after the program's name.
pub fn load_command_line(arguments: &[OsString]) -> Result<Loaded, Error> {
    match arguments {
        [file, flags @ ..] if !file.as_bytes().starts_with(b"-") => {
            load(Some(file.as_ref()), flags)
        }
        flags => load(None, flags),
    }
}

/// Reads `file`, then `flags`. A `-` for the file, or as the first or last flag, reads standard
/// input too.
pub fn load(file: Option<&Path>, flags: &[OsString]) -> Result<Loaded, Error> {
    let (dash, flags) = match flags {
        [dash, rest @ ..] | [rest @ .., dash] if dash == "-" => (true, rest),
        _ => (false, flags),
    };
    let named_file = file.filter(|&path| path != "-");

    let mut reader = Reader::new(Config::default());
    if let Some(path) = named_file {
        reader.read_file(path)?;
    }
    if dash || named_file != file {
        reader.read("standard input", std::io::stdin())?;
    }
    for directive in directives(flags)? {
        reader.apply(&directive.words, &Origin::CommandLine)?;
    }

    reader.settle_workers();
    let mut loaded = reader.loaded;
    loaded.file = named_file.map(|path| loaded.config.started_in.join(path));
    // Checked last, so that `--dir` can stand in for a directory that the file's host had.
    loaded.config.resolve_dir().map_err(|reason| {
        Error::new(reader.dir_origin, format!("dir {}: {reason}", loaded.config.dir.display()))
    })?;
    Ok(loaded)
}

/// `arguments` as other users of the host may see them. A `*` stands for the values of a secret
/// setting, of `user` and of `rename-command`.
pub fn without_secrets(arguments: &[OsString]) -> Vec<OsString> {
    let first_flag = arguments.iter().position(|it| it.as_bytes().starts_with(b"--"));
    let (file, flags) = arguments.split_at(first_flag.unwrap_or(arguments.len()));
    let mut shown = file.to_vec();
    // Flags that cannot be read are not shown at all. They stop the start anyway.
    for Directive { words, span } in directives(flags).unwrap_or_default() {
        let name = words.first().map_or(Vec::new(), |name| name.to_ascii_lowercase());
        let is_hidden = is_secret(&name) || name == b"user" || name == b"rename-command";
        if is_hidden && words[1..].iter().any(|value| !value.is_empty()) {
            shown.extend([format!("--{}", name.escape_ascii()).into(), "*".into()]);
        } else {
            shown.extend_from_slice(&flags[span]);
        }
    }
    shown
}

struct Directive {
    words: Vec<Vec<u8>>,
    /// The arguments that it was read from.
    span: Range<usize>,
}

fn directives(flags: &[OsString]) -> Result<Vec<Directive>, Error> {
    let error = |message: String| Error::new(Origin::CommandLine, message);
    let is_bare_save = |words: &[Vec<u8>]| matches!(words, [w] if w.eq_ignore_ascii_case(b"save"));
    // A first value may itself start with dashes, as a password might.
    let needs_value = |words: &[Vec<u8>]| words.len() == 1 && !is_bare_save(words);
    let mut directives: Vec<Directive> = Vec::new();
    for (index, flag) in flags.iter().map(|flag| flag.as_bytes()).enumerate() {
        match (flag.strip_prefix(b"--"), directives.last_mut()) {
            (text, Some(last)) if text.is_none() || needs_value(&last.words) => {
                last.words.push(flag.to_vec());
                last.span.end += 1;
            }
            (Some(text), _) => {
                let words = match text.iter().position(|b| b"= ".contains(b)) {
                    Some(end) if text[end] == b'=' => {
                        vec![text[..end].into(), text[end + 1..].into()]
                    }
                    _ => split_words(text).map_err(|fault| error(fault.to_string()))?,
                };
                directives.push(Directive { words, span: index..index + 1 });
            }
            (None, _) => {
                let flag = flag.escape_ascii();
                return Err(error(format!("expected a flag such as --port, but found '{flag}'")));
            }
        }
    }
    for directive in directives.iter_mut().filter(|it| is_bare_save(&it.words)) {
        directive.words.push(Vec::new());
    }
    Ok(directives)
}
