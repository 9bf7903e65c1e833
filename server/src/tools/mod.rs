//! `ostraca export` and `ostraca check`, which read a data folder without serving it.

mod check;
mod export;
mod instance;
mod rdb_file;
mod source;

pub use check::check;
pub use export::export;

use crate::assembly;
use crate::durability::Outcome;
use crate::host::Server;
use crate::net::Listeners;
use crate::users::load_users;
use crate::{crash, logging, tier};
use instance::Instance;
use ostraca_commands::Registry;
use ostraca_config::PropagationErrors;
use ostraca_keyspace::RuntimeState;
use std::io::{self, Write};
use std::sync::Arc;

pub fn print(text: &str) -> Result<(), String> {
    io::stdout().write_all(text.as_bytes()).map_err(|error| error.to_string())
}

/// Removes its disk tier's file when it is dropped.
struct Offline {
    server: Arc<Server>,
}

impl Drop for Offline {
    fn drop(&mut self) {
        tier::remove(&self.server.engine.state().config);
    }
}

/// A server without listeners or cron, which any folder fits. If it `is_strict`, a write that fails
/// on replay ends the load.
fn offline_server(instance: &Instance, is_strict: bool) -> Outcome<Offline> {
    let mut config = ostraca_config::load(None, &instance.tier_flags)?.config;
    if config.tier_dir.is_some() != (config.maxmemory > 0) {
        return Err("--maxmemory and --tier-dir need each other".into());
    }
    config.databases = ostraca_keyspace::MAX_DATABASES;
    config.proto_max_bulk_len = u32::MAX as usize;
    if is_strict {
        config.propagation_error_behavior = PropagationErrors::Panic;
    }
    logging::start(&config)?;
    crash::abort_on_panic();
    let commands = Registry::new(assembly::table(), &[])?;
    let users = load_users(assembly::table().catalogue(), &config, &[])?;
    let (server, polls) =
        assembly::assemble(RuntimeState::new(config, users), None, commands, Listeners::none()?)?;
    tier::start(&server.engine)?;
    let offline = Offline { server };
    assembly::start_workers(&offline.server, polls)?;
    Ok(offline)
}
