//! `ostraca export`: writes an instance's data as one RDB file that Redis or Valkey can load.

use super::instance::{Instance, with_retries};
use super::rdb_file::{Destination, Written, is_same_file};
use super::source::{Source, age, date};
use crate::durability::{Outcome, load};
use ostraca_persistence::rdb::Target;
use ostraca_persistence::{Names, is_store_file};
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// Takes an option and its value out of the arguments.
fn take_option<T>(
    arguments: &mut Vec<OsString>,
    name: &str,
    parse: impl Fn(&str) -> Option<T>,
    expected: &str,
) -> Outcome<Option<T>> {
    let Some(at) = arguments.iter().position(|argument| argument == name) else {
        return Ok(None);
    };
    let value = arguments.get(at + 1).and_then(|text| parse(text.to_str()?));
    let value = value.ok_or_else(|| format!("{name} takes {expected}"))?;
    arguments.drain(at..at + 2);
    Ok(Some(value))
}

/// Whether a server in this folder reads or writes that file, which need not exist yet.
fn is_live_file(instance: &Instance, path: &Path) -> Outcome<bool> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name().and_then(OsStr::to_str))
    else {
        return Ok(false);
    };
    let is_in = |known: &Path| {
        let [known, folder] = [known, folder].map(|it| it.metadata().ok());
        known.zip(folder).is_some_and(|(known, folder)| is_same_file(&known, &folder))
    };
    let (files, _) = with_retries(|| instance.files())?;
    let Names { dbfilename, appenddirname, appendfilename } = files.names();
    let is_another_instances = folder.join(format!("{name}.ostraca.manifest")).exists();
    Ok(is_store_file(name)
        || is_another_instances
        || is_in(&instance.dir) && (name == dbfilename || name == appendfilename)
        || is_in(&instance.dir.join(appenddirname)))
}

/// Loads the folder into a server that nobody can reach, and writes all its shards as one file.
pub fn export(arguments: &[OsString]) -> Outcome {
    const USAGE: &str = "usage: ostraca export --dir DIR [--dbfilename NAME] [--until UNIX_TIME] \
        [--for SERVER-VERSION] [--maxmemory BYTES --tier-dir DIR] OUT.rdb";
    let (instance, mut rest) = Instance::parse(arguments, USAGE)?;
    let servers = "a server and its version, from redis-5.0 or valkey-7.2 on";
    let target = take_option(&mut rest, "--for", Target::parse, servers)?;
    let seconds = "the seconds since 1970, as `date +%s` prints them";
    let until = take_option(&mut rest, "--until", |text| text.trim().parse().ok(), seconds)?;
    let [out] = rest.as_slice() else { return Err(USAGE.into()) };
    let out = Path::new(out);
    let in_out = |error: &dyn std::fmt::Display| format!("{}: {error}", out.display());
    let destination = Destination::of(out).map_err(|error| in_out(&error))?;
    if let Destination::Regular(path) = &destination
        && is_live_file(&instance, path)?
    {
        return Err(in_out(
            &"it is one of the server's own files; export to another name or folder",
        )
        .into());
    }
    let Source { data, name, time, lost } = match until {
        Some(time) => Source::as_of(&instance, time)?,
        None => Source::latest(&instance)?,
    };
    let server = &super::offline_server(&instance, false)?.server;
    for file in lost {
        log::warn!("{file} is missing, so the AOF is read only up to its first missing round");
    }
    let ending = load::data(&server.durability, data, until.is_some())?;
    let Written { keys, version } =
        super::rdb_file::write(server, target, destination).map_err(|error| in_out(&error))?;
    let as_of = match (until, ending.time.or(time)) {
        (Some(until), Some(last)) => {
            format!(" as of {}, last written at {}", date(until), age(last))
        }
        (None, Some(last)) => format!(", last written at {}", age(last)),
        (_, None) => ", which does not say how old it is".into(),
    };
    let wrote = format!("Wrote {keys} keys to {}, in RDB version {version}", out.display());
    Ok(super::print(&format!("{wrote}\nThe data is from {name}{as_of}\n"))?)
}
