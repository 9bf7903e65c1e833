//! The instance that `ostraca export` or `ostraca check` is to read, as their flags name it.

use super::Outcome;
use crate::durability::open_disk;
use ostraca_persistence::{DataDir, Selection, discover};
use std::ffi::OsString;
use std::path::PathBuf;

/// How often to open a folder whose server may replace its files meanwhile.
const ATTEMPTS: usize = 5;

pub struct Instance {
    pub dir: PathBuf,
    selection: Selection,
    /// The flags that let a load take less memory, as a server takes them.
    pub tier_flags: Vec<OsString>,
}

pub fn with_retries<T>(open: impl Fn() -> Outcome<T>) -> Outcome<T> {
    (1..ATTEMPTS).fold(open(), |opened, _| opened.or_else(|_| open()))
}

impl Instance {
    /// Also returns the arguments that are not its own.
    pub fn parse(arguments: &[OsString], usage: &str) -> Outcome<(Self, Vec<OsString>)> {
        let (mut dir, mut selection, mut rest) = (None, Selection::default(), Vec::new());
        let (mut arguments, mut tier_flags) = (arguments.iter(), Vec::new());
        while let Some(argument) = arguments.next() {
            let mut text = || arguments.next().and_then(|it| it.to_str()).ok_or(usage);
            match argument.to_str() {
                Some("--dbfilename") => selection.dbfilename = Some(text()?.into()),
                Some("--appenddirname") => selection.appenddirname = Some(text()?.into()),
                Some("--appendfilename") => selection.appendfilename = Some(text()?.into()),
                Some("--appendonly") => {
                    selection.appendonly = match text()?.to_ascii_lowercase().as_str() {
                        "yes" => Some(true),
                        "no" => Some(false),
                        _ => return Err("--appendonly takes yes or no".into()),
                    }
                }
                Some("--maxmemory" | "--tier-dir" | "--tier-size") => {
                    tier_flags.extend([argument.clone(), text()?.into()]);
                }
                Some("--dir") => dir = arguments.next().map(PathBuf::from),
                _ => rest.push(argument.clone()),
            }
        }
        Ok((Self { dir: dir.ok_or(usage)?, selection, tier_flags }, rest))
    }

    /// Its files, and whether the AOF is what holds its data.
    pub fn files(&self) -> Outcome<(DataDir, bool)> {
        Ok(discover(open_disk(&self.dir)?, &self.selection)?)
    }

    pub fn nothing_saved(&self) -> String {
        format!("nothing was saved in {}", self.dir.display())
    }
}
