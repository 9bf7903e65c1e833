//! Scripts that have run past `busy-reply-threshold`, and killing them.
//!
//! Invariant: planners answer BUSY exactly while such a script is running and has not been killed.
//! A script is either killed or has written, never both.

use ostraca_engine::{Context, Engine, refuse_waiting_batches};
use ostraca_keyspace::CommandError;
use ostraca_protocol::ArgBuffer;
use ostraca_runtime::lock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Eval,
    Function,
}

impl Language {
    pub fn busy_error(self) -> &'static str {
        match self {
            Self::Eval => {
                "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN \
                NOSAVE."
            }
            Self::Function => {
                "BUSY Redis is busy running a script. You can only call FUNCTION KILL or SHUTDOWN \
                NOSAVE."
            }
        }
    }
}

#[derive(PartialEq, Eq)]
enum Fate {
    Wrote,
    Killed,
}

pub struct SlowScript {
    pub language: Language,
    pub request: ArgBuffer,
    pub started: Instant,
    fate: OnceLock<Fate>,
}

impl SlowScript {
    pub(super) fn new(language: Language, request: ArgBuffer, started: Instant) -> Self {
        Self { language, request, started, fate: OnceLock::new() }
    }

    /// Makes the script unkillable. Returns false if it is too late for that.
    pub(super) fn begin_writing(&self) -> bool {
        *self.fate.get_or_init(|| Fate::Wrote) == Fate::Wrote
    }

    fn is_killed(&self) -> bool {
        self.fate.get() == Some(&Fate::Killed)
    }
}

/// The running scripts that have passed `busy-reply-threshold`. Scripts on different shards run
/// side by side, so there may be several.
#[derive(Default)]
pub struct TimedOutScripts(Mutex<Vec<Arc<SlowScript>>>);

impl TimedOutScripts {
    pub fn first(&self) -> Option<Arc<SlowScript>> {
        lock(&self.0).first().cloned()
    }

    pub(super) fn add(&self, engine: &Engine, script: &Arc<SlowScript>) {
        self.change(engine, |scripts| scripts.push(Arc::clone(script)));
    }

    pub(super) fn remove(&self, engine: &Engine, script: &Arc<SlowScript>) {
        self.change(engine, |scripts| scripts.retain(|other| !Arc::ptr_eq(other, script)));
    }

    /// Kills every timed-out script that has not written.
    pub fn kill(&self, engine: &Engine, language: Language) -> Result<(), CommandError> {
        self.change(engine, |scripts| {
            let first = scripts.first().ok_or("NOTBUSY No scripts in execution right now.")?;
            if scripts.iter().all(|script| script.fate.get() == Some(&Fate::Wrote)) {
                return Err(UNKILLABLE.into());
            }
            if first.language != language {
                return Err(first.language.busy_error().into());
            }
            for script in scripts.iter() {
                _ = script.fate.set(Fate::Killed);
            }
            scripts.retain(|script| !script.is_killed());
            if scripts.is_empty() { Ok(()) } else { Err(UNKILLABLE.into()) }
        })
    }

    fn change<T>(&self, engine: &Engine, change: impl FnOnce(&mut Vec<Arc<SlowScript>>) -> T) -> T {
        let mut scripts = lock(&self.0);
        let was_busy = !scripts.is_empty();
        let result = change(&mut scripts);
        if was_busy || !scripts.is_empty() {
            engine.set_busy(scripts.first().map(|script| script.language.busy_error()));
        }
        result
    }

    /// Keeps the server answering while `script` runs. Returns whether it has been killed.
    pub(super) fn keep_serving(&self, db: &mut Context<'_>, script: &SlowScript) -> bool {
        // The lock is held while refusing, so that a command that follows the kill is never
        // refused.
        let scripts = lock(&self.0);
        if !script.is_killed() {
            refuse_waiting_batches(db, script.language.busy_error());
        }
        drop(scripts);
        if let Some(idle) = &mut db.idle {
            idle.serve_connections();
        }
        script.is_killed()
    }
}

/// A counter that goes up whenever a command starts to wait for the running scripts, which tells
/// the scripts that began before it from later ones. A script only reads it, so running one writes
/// to no memory that threads share.
#[derive(Default)]
pub(super) struct Epoch(AtomicU64);

impl Epoch {
    /// Never 0.
    pub fn current(&self) -> u64 {
        self.0.load(Relaxed) + 1
    }

    /// Returns the epoch that it ends.
    pub(super) fn advance(&self) -> u64 {
        self.0.fetch_add(1, Relaxed) + 1
    }
}

const UNKILLABLE: &str = "UNKILLABLE Sorry the script already executed write commands against the \
    dataset. You can either wait the script termination or kill the server in a hard way using \
    the SHUTDOWN NOSAVE command.";
