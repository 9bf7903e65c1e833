//! `loadmodule` lines, and the settings of the modules that Redis 8's packages load.
//!
//! Invariant: no file is opened. A module is known by the name of its file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Module {
    Bloom,
    Json,
    /// ostraca does not have it. Its name is for the warning.
    Skipped(&'static str),
}

pub(crate) const UNKNOWN: &str = "only JSON and Bloom are built in, and only search and time series \
    can be skipped";
const SEARCH: &str = "search";
const TIME_SERIES: &str = "time series";

impl Module {
    pub fn of_file(path: &[u8]) -> Option<Self> {
        let name = Path::new(OsStr::from_bytes(path)).file_name()?.to_str()?.to_ascii_lowercase();
        // A release's file has its platform and version after the name.
        match name.strip_prefix("lib").unwrap_or(&name).split(['.', '-']).next()? {
            "redisbloom" | "rebloom" => Some(Self::Bloom),
            "rejson" | "redisjson" => Some(Self::Json),
            "redisearch" => Some(Self::Skipped(SEARCH)),
            "redistimeseries" => Some(Self::Skipped(TIME_SERIES)),
            _ => None,
        }
    }
}

/// The skipped module that a directive is a setting of.
pub(crate) fn skipped_owner(directive: &str) -> Option<&'static str> {
    match directive.split_once('-')?.0 {
        "search" => Some(SEARCH),
        "ts" => Some(TIME_SERIES),
        _ => None,
    }
}

/// The setting that an argument of the Bloom module stands for.
pub(crate) fn bloom_setting(argument: &[u8]) -> Option<&'static str> {
    match &*argument.to_ascii_lowercase() {
        b"initial_size" | b"bf-initial-size" => Some("bf-initial-size"),
        b"error_rate" | b"bf-error-rate" => Some("bf-error-rate"),
        b"cf_max_expansions" | b"cf-max-expansions" => Some("cf-max-expansions"),
        _ => None,
    }
}
