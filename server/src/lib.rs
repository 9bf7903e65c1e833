//! The ostraca server: every thread, socket and file around the engine. `docs/architecture.md` is
//! the map.
//!
//! Each module uses only those in the rows below it:
//!
//! ```text
//! startup                      the command line
//! listener  tools  fuzzing     the main thread; `export` and `check`; the fuzz targets' entry
//! assembly  metrics            putting a server together; the HTTP port
//! memcached                    memcached's commands
//! admin                        the commands that need more than keys
//! host                         the services below, as the engine and those commands see them
//! waits  cluster               WAIT and WAITAOF; the cluster bus and nodes.conf
//! repl                         replication
//! shutdown                     the final save and the exit
//! service                      systemd, daemonizing and the pidfile
//! durability  net  users       the AOF and snapshots; sockets; changes to ACL users
//! scripts  pubsub  logging     Lua; pushes; the server log
//! crash  file_limit            the report at a fatal signal; the limit on open files
//! version
//! ```
//!
//! `simulation` and `manual` are tests, and stand above them all.

mod admin;
mod assembly;
mod cluster;
mod crash;
mod durability;
mod file_limit;

#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod host;
mod listener;
mod logging;
#[cfg(test)]
mod manual;
mod memcached;
mod metrics;
mod net;
mod pubsub;
mod purge;
mod repl;
mod scripts;
mod service;
mod shutdown;
#[cfg(test)]
mod simulation;
mod startup;
mod tier;
mod tools;
mod users;
mod version;
mod waits;

pub use startup::main;
