//! Whether the server could write where its settings say, for `--check-config`.
//!
//! Invariant: nothing is created, changed or locked, so it is safe beside a running server.

use ostraca_config::Config;
use std::fs::OpenOptions;
use std::io::{self, ErrorKind};
use std::path::Path;

/// Fails at what would stop a start or a save. Returns what would only draw a warning.
pub fn check_paths(config: &Config) -> Result<Vec<String>, String> {
    let check = |setting: &str, path: &Path, probe: fn(&Path) -> io::Result<()>| {
        probe(path).map_err(|error| format!("cannot write {setting} {}: {error}", path.display()))
    };
    if let Some(path) = &config.logfile {
        check("logfile", path, probe_file)?;
    }
    if let Some(path) = &config.unixsocket {
        check("unixsocket", path, probe_parent)?;
    }
    if let Some(path) = &config.tier_dir {
        check("to tier-dir", path, probe_folder)?;
    }
    let mut warnings = Vec::new();
    match check("to dir", &config.dir, probe_folder) {
        Err(problem) if config.appendonly || !config.save.is_empty() => return Err(problem),
        outcome => warnings.extend(outcome.err()),
    }
    let aof_folder = config.dir.join(&config.appenddirname);
    if config.appendonly && aof_folder.exists() {
        check("to appenddirname", &aof_folder, probe_folder)?;
    }
    if let Some(path) = &config.pidfile {
        warnings.extend(check("pidfile", path, probe_file).err());
    }
    Ok(warnings)
}

/// Makes a file without a name. Permission bits would not tell of a read-only mount, nor for root.
fn probe_folder(folder: &Path) -> io::Result<()> {
    tempfile::tempfile_in(folder).map(drop).map_err(|error| match error.kind() {
        ErrorKind::NotFound if !folder.exists() => {
            io::Error::other(format!("the folder {} does not exist", folder.display()))
        }
        ErrorKind::NotFound => io::Error::other("no file can be made there"),
        kind => kind.into(),
    })
}

fn probe_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    probe_folder(parent.unwrap_or(".".as_ref()))
}

fn probe_file(path: &Path) -> io::Result<()> {
    match OpenOptions::new().append(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => probe_parent(path),
        outcome => outcome.map(drop),
    }
}
