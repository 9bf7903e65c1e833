//! The ostraca server: every thread, socket and file around the engine. `docs/architecture.md` is
//! the map.
//!
//! Each module uses only those in the rows below it:
//!
//! ```text
//! startup  tools                    the command line
//! listener  metrics  assembly       the main thread, scrapes, and putting a server together
//! admin  memcached                  the commands that need more than keys
//! host                              the services below, as the engine and those commands see them
//! waits  repl  shutdown  service
//! durability  net  users
//! scripts  pubsub  logging
//! ```

mod admin;
mod assembly;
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
mod repl;
mod scripts;
mod service;
mod shutdown;
#[cfg(test)]
mod simulation;
mod startup;
mod tools;
mod users;
mod version;
mod waits;

pub use startup::main;
