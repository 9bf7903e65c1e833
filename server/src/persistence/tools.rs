//! `ostraca export` and `ostraca check`.

mod export;

use super::{Outcome, load, open_folder};
use crate::startup;
use export::{Destination, Written};
use ostraca_persistence::rdb::Target;
use ostraca_persistence::{MANIFEST, Saved};
use std::ffi::OsString;
use std::path::Path;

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

/// Loads the folder into a server that nobody can reach, and writes all its shards as one file.
pub fn export(arguments: &[OsString]) -> Outcome {
    const USAGE: &str = "usage: ostraca export --dir DIR [--for SERVER-VERSION] OUT.rdb";
    let mut arguments = arguments.to_vec();
    let target = take_target(&mut arguments)?;
    let (dir, out) = parse(&arguments, USAGE)?;
    let out = Path::new(out.ok_or(USAGE)?);
    let in_out = |error: &dyn std::fmt::Display| format!("{}: {error}", out.display());
    let destination = Destination::of(out).map_err(|error| in_out(&error))?;
    let (saved, server) = (open_saved(dir)?, startup::offline_server()?);
    load::own(&server, saved, false)?;
    let Written { keys, version } =
        export::write(&server, target, destination).map_err(|error| in_out(&error))?;
    Ok(startup::print(&format!(
        "Wrote {keys} keys to {}, in RDB version {version}\n",
        out.display()
    ))?)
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
