//! The end of the process.

use crate::durability::Durability;
use crate::net::Listeners;
use crate::{durability, service, tier};
use ostraca_config::{Config, ShutdownOptions};
use ostraca_engine::GlobalContext;
use ostraca_persistence::ResumePoint;
use ostraca_runtime::threads;

/// Ends the process, unless saving fails. Every shard is held, so no command is half done.
/// `point` is where in the replication stream the data stands.
pub fn shut_down(
    durability: &Durability,
    listeners: &Listeners,
    db: &mut GlobalContext<'_, '_>,
    options: ShutdownOptions,
    point: Option<ResumePoint>,
) {
    let state = db.engine.state();
    listeners.leave_queued(true);
    if service::during_final_save(&state.config, || {
        durability::before_exit(durability, db, options, point)
    }) {
        exit(listeners, &state.config);
    }
    listeners.leave_queued(state.loading);
}

/// Ends the process, and saves nothing.
pub fn exit(listeners: &Listeners, config: &Config) -> ! {
    listeners.close();
    tier::remove(config);
    service::leave(config);
    log::warn!("ostraca is now ready to exit");
    threads::exit()
}
