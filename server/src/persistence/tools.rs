//! `ostraca export` and `ostraca check`.

use super::snapshot::{Source, function_libraries};
use super::{Outcome, load, open_folder, with_everything};
use crate::engine::Keyspace;
use crate::startup;
use ostraca_persistence::rdb::{FUNCTIONS_VERSION, OLDEST_VERSION, ValueRef};
use ostraca_persistence::{MANIFEST, Saved};
use ostraca_storage::Kind;
use ostraca_text::quote;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// How often to open a folder whose server may replace its files meanwhile.
const ATTEMPTS: usize = 5;

/// The folder that `--dir` names, and the one other argument, if there is one.
fn parse<'a>(arguments: &'a [OsString], usage: &str) -> Outcome<(&'a Path, Option<&'a OsString>)> {
    match arguments {
        [flag, dir] if flag == "--dir" => Ok((dir.as_ref(), None)),
        [flag, dir, other] | [other, flag, dir] if flag == "--dir" => {
            Ok((dir.as_ref(), Some(other)))
        }
        _ => Err(usage.into()),
    }
}

fn open_saved(dir: &Path) -> Outcome<Saved> {
    let open = || -> Outcome<Saved> {
        let folder = open_folder(dir, false)?;
        if !folder.has_manifest() {
            return Err(
                format!("{} has no {MANIFEST}: nothing was saved there", dir.display()).into()
            );
        }
        Ok(folder.saved()?)
    };
    (1..ATTEMPTS).fold(open(), |saved, _| saved.or_else(|_| open()))
}

/// Loads the folder into a server that nobody can reach, and takes one snapshot of all its shards.
pub fn export(arguments: &[OsString]) -> Outcome {
    const USAGE: &str = "usage: ostraca export --dir DIR OUT.rdb";
    let (dir, out) = parse(arguments, USAGE)?;
    let out = PathBuf::from(out.ok_or(USAGE)?);
    let (saved, server) = (open_saved(dir)?, startup::offline_server()?);
    load::own(&server, saved, false)?;
    let (source, (version, keys)) =
        with_everything(&server, |db| (Source::begin(db, db.server.sharding.data()), survey(db)));
    let unfinished = out.with_added_extension(format!("{}.part", std::process::id()));
    let written = File::create_new(&unfinished)
        .and_then(|file| source.write(&server, file, version)?.sync_all())
        .and_then(|()| fs::rename(&unfinished, &out))
        .and_then(|()| File::open(out.canonicalize()?.with_file_name(""))?.sync_all());
    written
        .inspect_err(|_| _ = fs::remove_file(&unfinished))
        .map_err(|error| format!("{}: {error}", out.display()))?;
    Ok(startup::print(&format!(
        "Wrote {keys} keys to {}, in RDB version {version}\n",
        out.display()
    ))?)
}

/// The oldest version that holds the data, and the number of keys. Names what Redis will skip.
fn survey(db: &mut Keyspace<'_>) -> (u16, usize) {
    let mut version =
        if function_libraries(db).is_empty() { OLDEST_VERSION } else { FUNCTIONS_VERSION };
    let mut keys = 0;
    for entry in
        db.shards().flat_map(|shard| &shard.databases).flat_map(|database| database.table.iter())
    {
        (version, keys) = (version.max(ValueRef::from(entry).version()), keys + 1);
        if entry.kind() == Kind::Bloom {
            log::warn!("Only ostraca will load the Bloom filter {}", quote(entry.key()));
        }
    }
    (version, keys)
}

pub fn check(arguments: &[OsString]) -> Outcome {
    const USAGE: &str = "usage: ostraca check --dir DIR [--repair]";
    let (dir, option) = parse(arguments, USAGE)?;
    if option.is_some_and(|option| option != "--repair") {
        return Err(USAGE.into());
    }
    let to_repair = option.map(|_| open_folder(dir, true)).transpose()?;
    let report = ostraca_persistence::check(open_saved(dir)?);
    let mut lines = vec![format!(
        "{} keys in the snapshot, {} rounds of writes in the log",
        report.keys, report.rounds
    )];
    lines.extend(
        report
            .snapshot_damage
            .iter()
            .chain(&report.log_damage)
            .map(|damage| format!("Damaged: {damage}")),
    );
    if report.log_damage.is_none() {
        let torn = report.ending.torn();
        lines.extend(torn.map(|file| {
            format!("Torn tail, or a write under way: {}, at byte {}", file.name, file.kept)
        }));
    }
    let verdict = match to_repair {
        _ if !report.snapshot_damage.is_empty() => {
            Err("a damaged snapshot cannot be repaired".into())
        }
        Some(mut folder) => ostraca_persistence::repair(&mut folder, &report.ending)
            .map(|copies| {
                lines.extend(copies.iter().map(|copy| format!("Cut, and kept in {copy}")))
            })
            .map_err(Into::into),
        None if report.log_damage.is_some() => {
            Err("the log is damaged; --repair cuts it there".into())
        }
        None => Ok(()),
    };
    startup::print(&(lines.join("\n") + "\n"))?;
    verdict
}
