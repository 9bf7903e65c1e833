//! What the operator asks of the kernel for this process: `server-cpulist`, `disable-thp` and
//! `oom-score-adj`.

use ostraca_config::{Config, OomScoreAdj};
use ostraca_runtime::{lock, processors};
use ostraca_storage::memory;
use std::sync::Mutex;
use std::{fs, io};

const OOM_SCORE_FILE: &str = "/proc/self/oom_score_adj";

/// The score that the process had before `oom-score-adj` changed it, for as long as that is on.
static INHERITED_SCORE: Mutex<Option<i64>> = Mutex::new(None);

/// Applies them all. No other thread may exist yet. As in Redis, a failure is only logged.
pub fn apply_policy(config: &Config) {
    let allowed = &config.server_cpulist.processors;
    if !allowed.is_empty()
        && let Err(error) = processors::confine_to(allowed.iter().copied())
    {
        log::warn!("Cannot keep to the processors of server-cpulist: {error}");
    }
    if config.disable_thp {
        memory::always_forbid_huge_pages();
    }
    _ = adjust_oom_score(config);
}

/// Sets the score for the role that `config` has, or restores the inherited one. Logs a failure.
pub fn adjust_oom_score(config: &Config) -> io::Result<()> {
    write_oom_score(config, &mut lock(&INHERITED_SCORE))
        .inspect_err(|error| log::warn!("Cannot apply oom-score-adj to {OOM_SCORE_FILE}: {error}"))
}

fn write_oom_score(config: &Config, inherited: &mut Option<i64>) -> io::Result<()> {
    let is_on = config.oom_score_adj != OomScoreAdj::No;
    let base = match *inherited {
        Some(base) => base,
        None if is_on => {
            fs::read_to_string(OOM_SCORE_FILE)?.trim().parse().map_err(io::Error::other)?
        }
        None => return Ok(()),
    };
    let value = config.oom_score_adj_values.0[usize::from(config.replicaof.is_some())];
    let score = match config.oom_score_adj {
        OomScoreAdj::No => base,
        OomScoreAdj::Yes | OomScoreAdj::Relative => base + value,
        OomScoreAdj::Absolute => value,
    };
    fs::write(OOM_SCORE_FILE, score.clamp(-1000, 1000).to_string())?;
    *inherited = is_on.then_some(base);
    Ok(())
}
