//! `ostraca export`: writes an instance's data as one RDB file that Redis or Valkey can load.

use super::instance::{Instance, with_retries};
use super::rdb_file::{Destination, Written, is_same_file};
use crate::durability::{Outcome, load};
use ostraca_persistence::rdb::Target;
use ostraca_persistence::{Names, is_store_file};
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// Takes `--for SERVER-VERSION` out of the arguments.
fn take_target(arguments: &mut Vec<OsString>) -> Outcome<Option<Target>> {
    let Some(at) = arguments.iter().position(|argument| argument == "--for") else {
        return Ok(None);
    };
    let target = arguments.get(at + 1).and_then(|name| Target::parse(name.to_str()?));
    let target =
        target.ok_or("--for takes a server and its version, from redis-5.0 or valkey-7.2 on")?;
    arguments.drain(at..at + 2);
    Ok(Some(target))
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
    const USAGE: &str =
        "usage: ostraca export --dir DIR [--dbfilename NAME] [--for SERVER-VERSION] OUT.rdb";
    let (instance, mut rest) = Instance::parse(arguments, USAGE)?;
    let target = take_target(&mut rest)?;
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
    let (data, server) = (instance.data()?, super::offline_server()?);
    load::data(&server.durability, data, false)?;
    let Written { keys, version } =
        super::rdb_file::write(&server, target, destination).map_err(|error| in_out(&error))?;
    Ok(super::print(&format!(
        "Wrote {keys} keys to {}, in RDB version {version}\n",
        out.display()
    ))?)
}
