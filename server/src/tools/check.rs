//! `ostraca check`: verifies an instance's snapshot, `dbfilename` and AOF, and repairs the AOF. In a
//! folder of Redis's, it tries the load that a move to ostraca would begin with.

use super::Outcome;
use super::instance::{Instance, with_retries};
use super::source::Source;
use crate::durability::load;
use ostraca_persistence::{Origin, Report, Store, check_rdb};
use std::ffi::OsString;

const USAGE: &str = "usage: ostraca check --dir DIR [--dbfilename NAME] [--repair] \
    [--maxmemory BYTES --tier-dir DIR]";

pub fn check(arguments: &[OsString]) -> Outcome {
    let (instance, rest) = Instance::parse(arguments, USAGE)?;
    let repairs = match rest.as_slice() {
        [] => false,
        [option] if option == "--repair" => true,
        _ => return Err(USAGE.into()),
    };
    let (mut lines, mut verdict) = (Vec::new(), Ok(()));
    let mut salvage = with_retries(|| {
        let (files, has_aof) = instance.files()?;
        Ok(if has_aof { files.salvage_aof(repairs)? } else { None })
    })?;
    if let Some(salvage) = &salvage {
        lines.extend(salvage.lost.iter().map(|name| format!("Damaged: {name} is missing")));
    }
    if let Some(mut salvage) = salvage.take_if(|_| repairs) {
        lines.extend(salvage.restore()?.iter().map(|it| format!("Cut, and kept in {it}")));
    } else if salvage.is_some() {
        verdict =
            Err("the AOF has lost a file; --repair cuts it at its first missing round".into());
    }

    let (mut stores, rdb, is_foreign) = with_retries(|| {
        let (mut files, has_aof) = instance.files()?;
        let mut opened = Vec::new();
        for mut store in files.stores(has_aof && salvage.is_none())? {
            if repairs {
                store.lock()?;
            }
            opened.push((store.saved()?, store));
        }
        let origin = files.choose(has_aof).map(|choice| choice.origin);
        let is_foreign = salvage.is_none() && matches!(origin, Ok(Origin::RedisAof | Origin::Rdb));
        Ok((opened, files.open_rdb()?, is_foreign))
    })?;
    if let Some(salvage) = salvage {
        stores.push((salvage.store.saved()?, salvage.store));
    }
    if stores.is_empty() && rdb.is_none() && !is_foreign {
        return Err(instance.nothing_saved().into());
    }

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
    if is_foreign && verdict.is_ok() {
        match try_load(&instance) {
            Ok(line) => lines.push(line),
            Err(error) => verdict = Err(format!("ostraca would not load this: {error}").into()),
        }
    }
    super::print(&lines.iter().flat_map(|line| [line, "\n"]).collect::<String>())?;
    verdict
}

/// Loads files that ostraca did not write, since only that shows whether it knows all their commands.
fn try_load(instance: &Instance) -> Outcome<String> {
    let Source { data, name, .. } = Source::latest(instance)?;
    let server = &super::offline_server(instance, true)?.server;
    load::data(&server.durability, data, false)?;
    let keys = server.engine.run_global_and_wait(|db| {
        let databases = db.shards().flat_map(|shard| &shard.databases);
        databases.map(|database| database.table.len()).sum::<usize>()
    });
    let megabytes = ostraca_storage::memory::used().div_ceil(1 << 20);
    Ok(format!("ostraca loads {name}: {keys} keys, in about {megabytes} MB of memory"))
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
