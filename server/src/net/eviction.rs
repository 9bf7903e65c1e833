//! `maxmemory-clients`: closes the connections with the largest buffers, until all together fit.

use ostraca_engine::{Context, Engine};
use ostraca_keyspace::client::{CallerFlags, Client};
use std::sync::Arc;

/// A lower limit is raised to this, as in Redis, so that a typo cannot evict every client.
const LOWEST_LIMIT: u64 = 128 * 1024;
const SPARED: CallerFlags =
    CallerFlags::REPLAY.union(CallerFlags::NO_EVICT).union(CallerFlags::REPLICA);

/// The requests and replies that the server holds for a connection.
pub fn buffered_bytes(client: &Client) -> u64 {
    let activity = &client.activity;
    activity.unparsed_bytes.get() + activity.unsent_bytes.get() + activity.transaction_bytes.get()
}

pub fn evict_clients(engine: &Engine) {
    if engine.state().config.maxmemory_clients.limit(engine.state().config.maxmemory).is_some() {
        engine.run_on(0, |db| enforce_limit(db));
    }
}

fn enforce_limit(db: &Context<'_>) {
    let Some(limit) = db.config().maxmemory_clients.limit(db.config().maxmemory) else { return };
    let holder = |client: &Arc<Client>| {
        let bytes = buffered_bytes(client);
        (bytes > 0 && client.activity.is_evicted.get() == 0).then(|| (bytes, Arc::clone(client)))
    };
    let mut holders: Vec<_> = db.engine.clients.iter().filter_map(|it| holder(&it)).collect();
    let mut total: u64 = holders.iter().map(|(bytes, _)| bytes).sum();
    holders.sort_unstable_by_key(|(bytes, _)| *bytes);
    while total > limit.max(LOWEST_LIMIT)
        && let Some((bytes, client)) = holders.pop()
    {
        if !client.session().flags.intersects(SPARED) {
            log::info!("Evicting client {}, which holds {bytes} bytes", client.peer.address);
            client.activity.is_evicted.set(1);
            db.engine.mail.disconnect(client.reference);
            db.stats.counters.evicted_clients.add(1);
            total -= bytes;
        }
    }
}
