//! Finds an instance's files for `ostraca export` and `ostraca check`, which have no configuration.

use crate::error::InFile;
use crate::{DataDir, Disk, Error, Names, Store};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The settings that the operator gave. The manifests supply the rest.
#[derive(Clone, Default)]
pub struct Selection {
    pub dbfilename: Option<String>,
    pub appenddirname: Option<String>,
    pub appendfilename: Option<String>,
    pub appendonly: Option<bool>,
}

fn settings_in(disk: &dyn Disk, folder: &str) -> Vec<String> {
    let names = disk.list(folder).unwrap_or_default();
    names.iter().filter_map(|name| Some(name.strip_suffix(".ostraca.manifest")?.into())).collect()
}

fn ambiguous(what: &str, flags: &str, choices: Vec<String>) -> Error {
    Error::Refused(format!(
        "there are several {what} ({}): choose with {flags}",
        choices.join(", ")
    ))
}

/// Returns the instance's files, and whether it has an AOF that is not older than its snapshot.
pub fn discover(disk: Arc<dyn Disk>, selection: &Selection) -> Result<(DataDir, bool), Error> {
    let allows = |given: &Option<String>, name: &String| given.as_ref().is_none_or(|it| it == name);
    let mut aofs = Vec::new();
    for folder in disk.list("").in_file(".")? {
        if folder.contains(".ostraca-displaced-") || !allows(&selection.appenddirname, &folder) {
            continue;
        }
        for file in settings_in(&*disk, &folder) {
            let mut store = Store::new(disk.clone(), &folder, &file);
            if selection.appendonly == Some(false) || !allows(&selection.appendfilename, &file) {
                continue;
            }
            store.read()?;
            // A manifest without an owner is the snapshot of an instance whose `dir` is below.
            if let Some(owner) = store.manifest.owner.clone()
                && allows(&selection.dbfilename, &owner)
            {
                let appenddirname = folder.clone();
                let appendfilename = file;
                aofs.push((Names { dbfilename: owner, appenddirname, appendfilename }, store));
            }
        }
    }

    let mut instances: BTreeSet<_> = aofs.iter().map(|(it, _)| it.dbfilename.clone()).collect();
    let is_aof_named = selection.appenddirname.is_some() || selection.appendfilename.is_some();
    if instances.is_empty() || !is_aof_named {
        instances.extend(settings_in(&*disk, ""));
    }
    if instances.is_empty() {
        let mut old = Store::of_version_1(disk.clone());
        old.read()?;
        instances.extend(old.manifest.owner);
    }
    instances.retain(|name| allows(&selection.dbfilename, name));
    if instances.len() > 1 {
        return Err(ambiguous("instances", "--dbfilename", instances.into_iter().collect()));
    }
    if aofs.len() > 1 {
        let choices = aofs.iter().map(|(_, store)| store.manifest_name()).collect();
        return Err(ambiguous("AOFs", "--appenddirname and --appendfilename", choices));
    }

    let (names, has_aof) = match aofs.pop() {
        Some((names, aof)) => {
            let mut snapshots = Store::new(disk.clone(), "", &names.dbfilename);
            snapshots.read()?;
            let unused = snapshots.manifest.marks.after_aof;
            let is_older = unused.is_some() && unused == aof.aof_fingerprint();
            (names, !is_older && !aof.manifest.is_off)
        }
        None => {
            let or = |given: &Option<String>, usual: &str| given.clone().unwrap_or(usual.into());
            let names = Names {
                dbfilename: instances.pop_first().unwrap_or(or(&selection.dbfilename, "dump.rdb")),
                appenddirname: or(&selection.appenddirname, "appendonlydir"),
                appendfilename: or(&selection.appendfilename, "appendonly.aof"),
            };
            (names, false)
        }
    };
    Ok((DataDir::new(disk, names), selection.appendonly.unwrap_or(has_aof)))
}
