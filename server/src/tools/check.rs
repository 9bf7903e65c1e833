//! `ostraca check`: verifies an instance's snapshot, `dbfilename` and AOF, and repairs the AOF.

use super::Outcome;
use super::instance::{Instance, with_retries};
use ostraca_persistence::{Report, Store, check_rdb};
use std::ffi::OsString;

const USAGE: &str = "usage: ostraca check --dir DIR [--dbfilename NAME] [--repair]";

pub fn check(arguments: &[OsString]) -> Outcome {
    let (instance, rest) = Instance::parse(arguments, USAGE)?;
    let repairs = match rest.as_slice() {
        [] => false,
        [option] if option == "--repair" => true,
        _ => return Err(USAGE.into()),
    };
    let (stores, rdb) = with_retries(|| {
        let (files, has_aof) = instance.files()?;
        let mut opened = Vec::new();
        for mut store in files.stores(has_aof)? {
            if repairs {
                store.lock()?;
            }
            opened.push((store.saved()?, store));
        }
        Ok((opened, files.open_rdb()?))
    })?;
    if stores.is_empty() && rdb.is_none() {
        return Err(instance.nothing_saved().into());
    }

    let (mut lines, mut verdict) = (Vec::new(), Ok(()));
    for (saved, mut store) in stores {
        let report = ostraca_persistence::check(saved);
        lines.extend(describe(&store, &report));
        if !report.snapshot_damage.is_empty() {
            verdict = Err("a damaged RDB cannot be repaired".into());
        } else if repairs {
            match store.close_aof(&report.ending) {
                Ok(copies) => {
                    lines.extend(copies.iter().map(|it| format!("Cut, and kept in {it}")))
                }
                Err(error) => verdict = Err(error.into()),
            }
        } else if report.aof_damage.is_some() || !report.ending.emptied.is_empty() {
            verdict = Err("the AOF is damaged; --repair cuts it there".into());
        }
    }
    if let Some(input) = rdb {
        let name = input.name().to_owned();
        match check_rdb(input) {
            Ok(keys) => lines.push(format!("{name}: {keys} keys")),
            Err(damage) => {
                lines.push(format!("Damaged: {damage}"));
                verdict = Err("a damaged RDB cannot be repaired".into());
            }
        }
    }
    super::print(&(lines.join("\n") + "\n"))?;
    verdict
}

fn describe(store: &Store, report: &Report) -> Vec<String> {
    let Report { keys, rounds, snapshot_damage, aof_damage, ending } = report;
    let mut summary = format!("{}: {keys} keys", store.manifest_name());
    if store.aof_count() > 0 {
        summary += &format!(" in the base, {rounds} rounds of writes in the AOF");
    }
    let mut lines = vec![summary];
    lines.extend(snapshot_damage.iter().chain(aof_damage).map(|it| format!("Damaged: {it}")));
    lines.extend(ending.emptied.iter().map(|name| format!("Damaged: {name} has been emptied")));
    if aof_damage.is_none() && ending.emptied.is_empty() {
        for file in ending.torn() {
            lines.push(format!(
                "Torn tail, or a write under way: {}, at byte {}",
                file.name, file.kept
            ));
        }
    }
    lines
}
