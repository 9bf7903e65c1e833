//! `maxmemory-clients`: closes the connections with the largest buffers, until all together fit.
//!
//! The total is checked at every tick, and also while replies and pushes are being built, whenever
//! they have grown by a share of the limit.

use crate::Engine;
use ostraca_config::Config;
use ostraca_keyspace::client::{CallerFlags, Client};
use ostraca_keyspace::offload::pinned_total;
use ostraca_keyspace::stats::Counters;
use ostraca_runtime::lock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

/// A lower limit is raised to this, as in Redis, so that a typo cannot evict every client.
const LOWEST_LIMIT: u64 = 128 * 1024;
/// A check visits every client, so it waits until buffers have grown by the limit divided by this.
const CHECKS_PER_LIMIT: u64 = 8;
const SPARED: CallerFlags =
    CallerFlags::REPLAY.union(CallerFlags::NO_EVICT).union(CallerFlags::REPLICA);

#[derive(Default)]
pub(crate) struct State {
    /// How much buffers have grown since the last check.
    growth: AtomicU64,
    /// Two checks at once would each evict for the same bytes.
    checking: Mutex<()>,
}

/// The requests and replies that the server holds for a connection.
pub fn buffered_bytes(client: &Client) -> u64 {
    let activity = &client.activity;
    let input = activity.unparsed_bytes.get() + activity.transaction_bytes.get();
    input
        + activity.unsent_bytes.get()
        + activity.built_bytes.load(Relaxed)
        + activity.pinned_by_stall()
}

/// The limit, if there is one and a connection with these flags can be evicted.
#[inline]
pub fn limit_for(config: &Config, flags: CallerFlags) -> Option<u64> {
    let limit = config.maxmemory_clients.limit(config.maxmemory)?;
    (!flags.intersects(SPARED)).then_some(limit.max(LOWEST_LIMIT))
}

fn limit(engine: &Engine) -> Option<u64> {
    limit_for(&engine.peek_state().config, CallerFlags::empty())
}

pub fn tick(engine: &Engine) {
    if let Some(limit) = limit(engine) {
        engine.run_on(0, move |db| enforce(db.engine, &db.stats.counters, limit));
    }
    let limit = engine.peek_state().config.pinned_memory_limit;
    if limit > 0 && pinned_total() > limit {
        engine.run_on(0, move |db| enforce_pinned(db.engine, &db.stats.counters, limit));
    }
}

/// `pinned-memory-limit`. One client alone is left to its own limits, as it would be in Redis.
fn enforce_pinned(engine: &Engine, counters: &Counters, limit: u64) {
    let _checking = lock(&engine.client_eviction.checking);
    let mut holders = holders(engine, |client| client.activity.pinned_by_stall());
    let mut total: u64 = holders.iter().map(|(bytes, _)| bytes).sum();
    while total > limit
        && holders.len() > 1
        && let Some((bytes, client)) = holders.pop()
    {
        evict(engine, &client, counters);
        total -= bytes;
    }
}

/// The clients that hold something and have not been evicted, the largest last.
fn holders(engine: &Engine, held: impl Fn(&Client) -> u64) -> Vec<(u64, Arc<Client>)> {
    let holder = |client: Arc<Client>| {
        let bytes = held(&client);
        (bytes > 0 && client.activity.is_evicted.get() == 0).then_some((bytes, client))
    };
    let mut holders: Vec<_> = engine.clients.iter().filter_map(holder).collect();
    holders.sort_unstable_by_key(|(bytes, _)| *bytes);
    holders
}

fn evict(engine: &Engine, client: &Client, counters: &Counters) {
    count(client, counters);
    engine.mail.disconnect(client.reference);
}

/// Says that some connection's output has grown. `counters` are those of this thread.
pub fn note_growth(engine: &Engine, counters: &Counters, bytes: usize) {
    let growth = &engine.client_eviction.growth;
    if bytes > 0
        && let Some(limit) = limit(engine)
        && growth.fetch_add(bytes as u64, Relaxed) + bytes as u64 >= limit / CHECKS_PER_LIMIT
    {
        growth.store(0, Relaxed);
        enforce(engine, counters, limit);
    }
}

/// Marks a connection as evicted, and counts it unless it was marked already.
pub fn count(client: &Client, counters: &Counters) {
    if client.activity.is_evicted.get() == 0 {
        log::info!("Evicting client {client}, for the memory that it holds");
        client.activity.is_evicted.set(1);
        counters.evicted_clients.add(1);
    }
}

fn enforce(engine: &Engine, counters: &Counters, limit: u64) {
    let _checking = lock(&engine.client_eviction.checking);
    let mut holders = holders(engine, buffered_bytes);
    let mut total: u64 = holders.iter().map(|(bytes, _)| bytes).sum();
    while total > limit
        && let Some((bytes, client)) = holders.pop()
    {
        if !client.session().flags.intersects(SPARED) {
            evict(engine, &client, counters);
            total -= bytes;
        }
    }
}
