//! The files that outlive a process. Knows nothing of sockets, threads or what commands mean.
//!
//! ```text
//! ostraca.manifest ──▶ one snapshot:   ostraca-7-0.rdb  ostraca-7-1.rdb  ...
//!                  └─▶ logs, in order: ostraca-7-0.aof  ostraca-7-1.aof  ...
//!                                      ostraca-8-0.aof  ...
//! ```
//!
//! Invariant: no bytes, however damaged, make a reader panic, reserve memory for data that has not
//! arrived, or yield a value that breaks its type's rules.

mod check;
mod disk;
mod error;
mod folder;
mod import;
mod input;
pub mod log;
mod manifest;
pub mod rdb;

pub use check::{Report, check, repair};
pub use disk::{Disk, DiskFile, LocalDisk};
pub use error::{Error, Fault};
pub use folder::{Folder, Saved};
pub use import::{Import, RedisNames};
pub use input::Input;
pub use manifest::{FileSet, MANIFEST};
