//! Opens the data that `ostraca export` is to read, and says what it is and how old.

use super::Outcome;
use super::instance::{Instance, with_retries};
use chrono::DateTime;
use ostraca_persistence::{Data, Origin, Uncovered};
use ostraca_runtime::clock;
use std::time::UNIX_EPOCH;

pub struct Source {
    pub data: Data,
    pub name: &'static str,
    /// The Unix second of its snapshot, or of the last change to Redis's append-only files.
    pub time: Option<i64>,
    /// The files that are missing.
    pub lost: Vec<String>,
}

/// A Unix time, with its date.
pub fn date(time: i64) -> String {
    DateTime::from_timestamp(time, 0).map_or(time.to_string(), |date| format!("{time} ({date})"))
}

/// A Unix time, with its date and how long ago it was.
pub fn age(time: i64) -> String {
    let seconds = (clock::now() / 1000).saturating_sub(time).max(0);
    let (count, unit) = match seconds {
        ..120 => (seconds, "second"),
        120..7200 => (seconds / 60, "minute"),
        7200..172_800 => (seconds / 3600, "hour"),
        _ => (seconds / 86_400, "day"),
    };
    format!("{}, {count} {unit}{} ago", date(time), if count == 1 { "" } else { "s" })
}

impl Source {
    /// What the instance's server would load, or what is left of it.
    pub fn latest(instance: &Instance) -> Outcome<Self> {
        with_retries(|| {
            let (mut files, appendonly) = instance.files()?;
            let origin = files.choose(appendonly).map(|choice| choice.origin);
            let has_lost_manifest = appendonly && files.has_lost_aof_manifest();
            if (has_lost_manifest || matches!(origin, Ok(Origin::Aof)))
                && let Some(salvage) = files.salvage_aof(false)?
            {
                let data = Data::Own(salvage.store.saved()?);
                return Ok(Self { lost: salvage.lost, ..Self::of(instance, data, "the AOF") });
            }
            let origin = origin?;
            let name = match origin {
                Origin::Nothing => return Err(instance.nothing_saved().into()),
                Origin::RedisAof => "Redis's append-only files",
                Origin::Aof => "the AOF",
                Origin::Version1 => "the files of format version 1",
                Origin::Snapshot | Origin::Rdb => "the snapshot",
            };
            Ok(Self::of(instance, files.open(origin)?, name))
        })
    }

    /// The data at the end of the second `time`.
    pub fn as_of(instance: &Instance, time: i64) -> Outcome<Self> {
        if time > clock::now() / 1000 {
            return Err(format!("--until takes seconds, and {} is yet to come", date(time)).into());
        }
        with_retries(|| {
            let (files, _) = instance.files()?;
            let (store, lost) = match files.salvage_aof(false)? {
                Some(salvage) => (salvage.store, salvage.lost),
                None => (files.aof().reread()?, Vec::new()),
            };
            if store.aof_count() == 0 {
                let dir = instance.dir.display();
                return Err(format!("--until needs ostraca's AOF, and {dir} has none").into());
            }
            let saved = store.saved_as_of(time)?.map_err(|why| {
                let why = match why {
                    Uncovered::TooEarly(None) => "it has no write with a time".into(),
                    Uncovered::TooEarly(Some(first)) => format!("the earliest is {}", date(first)),
                    Uncovered::Gap(end, None) => format!("it was switched off after {}", date(end)),
                    Uncovered::Gap(end, Some(start)) => {
                        format!("it has nothing between {} and {}", date(end), date(start))
                    }
                };
                format!("the AOF does not cover the time {}: {why}", date(time))
            })?;
            Ok(Self { lost, ..Self::of(instance, Data::Own(saved), "the AOF") })
        })
    }

    fn of(instance: &Instance, mut data: Data, name: &'static str) -> Self {
        let modified = |name: &str| {
            let time = instance.dir.join(name).metadata().and_then(|file| file.modified()).ok()?;
            Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs() as i64)
        };
        let time = match &mut data {
            Data::Own(saved) => saved.snapshot.first_mut().and_then(|input| input.rdb_time()),
            Data::Import(files) if files.is_aof => {
                let inputs = files.snapshot.iter().chain(&files.aofs);
                inputs.filter_map(|input| modified(input.name())).max()
            }
            Data::Import(files) => files.snapshot.as_mut().and_then(|input| input.rdb_time()),
            Data::Nothing => None,
        };
        Self { data, name, time, lost: Vec::new() }
    }
}
