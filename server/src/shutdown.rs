//! The end of the process.

use crate::durability::Durability;
use crate::net::Listeners;
use crate::{durability, service};
use ostraca_config::{Config, ShutdownOptions};
use ostraca_engine::GlobalContext;

/// Ends the process, unless saving fails. Every shard is held, so no command is half done.
pub fn shut_down(
    durability: &Durability,
    listeners: &Listeners,
    db: &mut GlobalContext<'_, '_>,
    options: ShutdownOptions,
) {
    let state = db.engine.state();
    if service::during_final_save(&state.config, || {
        durability::before_exit(durability, db, options)
    }) {
        exit(listeners, &state.config);
    }
}

/// Ends the process, and saves nothing.
pub fn exit(listeners: &Listeners, config: &Config) -> ! {
    listeners.close();
    service::leave(config);
    log::warn!("ostraca is now ready to exit");
    std::process::exit(0)
}
