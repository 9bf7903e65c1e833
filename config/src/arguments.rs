//! The command line, with redis-server's conventions.
//!
//! Invariant: flags are directives that come after the file's, and standard input lies between.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ostraca_text::split_words;

use crate::reader::Reader;
use crate::{Config, Error, Loaded, Origin};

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
    for words in directives(flags)? {
        reader.apply(&words, &Origin::CommandLine)?;
    }

    let mut loaded = reader.loaded;
    loaded.file = named_file.map(|path| loaded.config.started_in.join(path));
    // Checked last, so that `--dir` can stand in for a directory that the file's host had.
    loaded.config.resolve_dir().map_err(|reason| {
        Error::new(reader.dir_origin, format!("dir {}: {reason}", loaded.config.dir.display()))
    })?;
    Ok(loaded)
}

fn directives(flags: &[OsString]) -> Result<Vec<Vec<Vec<u8>>>, Error> {
    let error = |message: String| Error::new(Origin::CommandLine, message);
    let is_bare_save = |words: &[Vec<u8>]| matches!(words, [w] if w.eq_ignore_ascii_case(b"save"));
    let mut directives: Vec<Vec<Vec<u8>>> = Vec::new();
    for flag in flags.iter().map(|flag| flag.as_bytes()) {
        match (flag.strip_prefix(b"--"), directives.last_mut()) {
            // A first value may itself start with dashes, as a password might.
            (Some(_), Some(words)) if words.len() == 1 && !is_bare_save(words) => {
                words.push(flag.to_vec());
            }
            (Some(text), _) => directives.push(match text.iter().position(|b| b"= ".contains(b)) {
                Some(end) if text[end] == b'=' => vec![text[..end].into(), text[end + 1..].into()],
                _ => split_words(text).map_err(|fault| error(fault.to_string()))?,
            }),
            (None, Some(words)) => words.push(flag.to_vec()),
            (None, None) => {
                let flag = flag.escape_ascii();
                return Err(error(format!("expected a flag such as --port, but found '{flag}'")));
            }
        }
    }
    for words in directives.iter_mut().filter(|words| is_bare_save(words)) {
        words.push(Vec::new());
    }
    Ok(directives)
}
