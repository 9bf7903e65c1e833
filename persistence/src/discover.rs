//! Finds an instance's files for `ostraca export` and `ostraca check`, which have no configuration.

use crate::error::InFile;
use crate::{DataDir, Disk, Error, Names, Store, is_store_file};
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

/// The `appendfilename` of each store that has an AOF's files in the folder, but no manifest.
fn orphans_in(disk: &dyn Disk, folder: &str) -> BTreeSet<String> {
    let (names, listed) = (disk.list(folder).unwrap_or_default(), settings_in(disk, folder));
    let aofs = names.iter().filter(|name| name.ends_with(".aof") && is_store_file(name));
    let settings = aofs.filter_map(|name| Some(name.rsplit_once(".ostraca-")?.0.to_owned()));
    settings.filter(|setting| !listed.contains(setting)).collect()
}

fn ambiguous(what: &str, flags: &str, choices: Vec<String>) -> Error {
    Error::Refused(format!(
        "there are several {what} ({}): choose with {flags}",
        choices.join(", ")
    ))
}

/// Returns the instance's files, and whether it has an AOF that is not older than its snapshot. That
/// may be Redis's, in a folder where ostraca has saved nothing.
pub fn discover(disk: Arc<dyn Disk>, selection: &Selection) -> Result<(DataDir, bool), Error> {
    let allows = |given: &Option<String>, name: &String| given.as_ref().is_none_or(|it| it == name);
    let (mut aofs, mut orphans) = (Vec::new(), Vec::new());
    for folder in disk.list("").in_file(".")? {
        if folder.contains(".ostraca-displaced-") || !allows(&selection.appenddirname, &folder) {
            continue;
        }
        let lost = orphans_in(&*disk, &folder)
            .into_iter()
            .filter(|it| allows(&selection.appendfilename, it));
        orphans.extend(lost.map(|file| (folder.clone(), file)));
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
    let mut is_unsaved = instances.is_empty();
    if is_unsaved {
        let mut old = Store::of_version_1(disk.clone());
        old.read()?;
        is_unsaved = !old.manifest.has_data();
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

    if aofs.is_empty() && orphans.len() > 1 && selection.appendonly != Some(false) {
        let choices = orphans.iter().map(|(folder, file)| format!("{folder}/{file}")).collect();
        return Err(ambiguous(
            "AOFs without a manifest",
            "--appenddirname and --appendfilename",
            choices,
        ));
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
            let has_orphan = !orphans.is_empty();
            let (appenddirname, appendfilename) = orphans.pop().unwrap_or((
                or(&selection.appenddirname, "appendonlydir"),
                or(&selection.appendfilename, "appendonly.aof"),
            ));
            let dbfilename = instances.pop_first().unwrap_or(or(&selection.dbfilename, "dump.rdb"));
            (Names { dbfilename, appenddirname, appendfilename }, has_orphan)
        }
    };
    let files = DataDir::new(disk, names);
    let has_aof = selection.appendonly.unwrap_or_else(|| has_aof || is_unsaved && files.has_aof());
    Ok((files, has_aof))
}
