//! The files that outlive a process. Knows nothing of sockets, threads or what commands mean.
//!
//! ```text
//! dump.rdb                                 one RDB, merged from the snapshot's files
//! dump.rdb.ostraca.manifest ─────────────▶ dump.rdb.ostraca-7-0.rdb  -7-1.rdb  ...
//! appendonlydir/
//!   appendonly.aof.ostraca.manifest ──┬──▶ base: appendonly.aof.ostraca-3-0.rdb  -3-1.rdb  ...
//!                                     └──▶ AOFs: appendonly.aof.ostraca-3-0.aof  -3-1.aof  ...
//! ```
//!
//! A [`Store`] is one manifest with its files. A [`DataDir`] holds an instance's stores, and
//! chooses between them and Redis's files at start.
//!
//! Each module uses only those in the rows below it:
//!
//! ```text
//! discover                          for the command-line tools
//! data_dir                          one instance's files, and which of them a start loads
//! history  salvage                  an AOF as of an earlier time, or with files missing
//! check                             verifies files without loading them
//! import                            Redis's files
//! store  merge                      one manifest with its files
//! aof  rdb                          the two formats
//! manifest
//! fingerprint  input
//! error  names
//! ```
//!
//! Invariant: no bytes, however damaged, make a reader panic, reserve memory for data that has not
//! arrived, or yield a value that breaks its type's rules.

pub mod aof;
mod check;

mod data_dir;
mod discover;
mod error;
mod fingerprint;
mod history;
mod import;
mod input;
mod manifest;
mod merge;
mod names;
pub mod rdb;
mod salvage;
mod store;

pub use check::{Report, check, check_rdb};
pub use data_dir::{AofState, Choice, Data, DataDir, Origin, Published};
pub use discover::{Selection, discover};
pub use error::{Error, Fault};
pub use history::{History, Replaced, Uncovered};
pub use import::Import;
pub use input::Input;
pub use manifest::{FileSet, ResumePoint};
pub use merge::{Merge, Merged};
pub use names::Names;
pub use ostraca_runtime::disk::{Disk, DiskFile, LocalDisk, Lock};
pub use salvage::Salvage;
pub use store::{Saved, Store, is_store_file};
