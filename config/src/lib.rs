//! The settings, and the files that hold them.
//!
//! Invariant: each setting is declared once, under `settings/`. The fields of [`Config`], the file
//! reader, the flags, CONFIG GET, SET and REWRITE and the manual all come from that declaration.
//!
//! This crate only holds values. Acting on them, and on a change to them, is the server's job.

mod access;
mod arguments;
mod kinds;
mod manual;
mod modules;
mod reader;
mod rewrite;
mod setting;
mod settings;
mod system;

pub use access::{SetError, is_secret};
pub use arguments::{load, load_command_line, without_secrets};
pub use kinds::choices::*;
pub use kinds::events::KeyspaceEvents;
pub use kinds::lists::{
    BindAddress, CoalesceRule, JitterRule, OutputLimit, OutputLimits, Primary, SaveRule,
    ShutdownOptions, SlotStats, TlsProtocols,
};
pub use kinds::policies::{CpuList, OomScores};
pub use kinds::scalars::ClientMemory;
pub use manual::{flags_summary, reference};
pub use reader::{Error, Loaded, Origin, Rename, UserDirective};
pub use settings::Config;
pub use system::available_memory;
