//! Pushes: Pub/Sub messages, keyspace events and the invalidations of client-side caching.
//!
//! Invariant: every push is made at commit, by the [`PushRouter`], from state that only effects
//! change. So pushes follow the order of the commands, although a write holds only its key's shard.
//!
//! The control shard has its own copy of the subscriptions, from which commands are answered.

mod channels;
mod events;
mod matching;
mod router;
mod subscriptions;
mod tracking;

pub use channels::{end_shard_channels, publish};
pub use matching::Matches;
pub use router::{PushContext, PushRouter};
pub use subscriptions::{Kind, Subscriber, Subscriptions};

use arc_swap::ArcSwap;
use matching::Filters;
use ostraca_buffers::Chain;
use ostraca_engine::{ConnectionState, ControlContext, Engine, GlobalContext, Task};
use ostraca_keyspace::client::{CallerFlags, ClientRef, Tracking, TrackingMode};
use ostraca_keyspace::stats::Counter;
use ostraca_keyspace::{Call, Effect};
use ostraca_protocol::Protocol;
use ostraca_runtime::lock;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

/// The control shard's copy of who is subscribed and who is tracking.
#[derive(Default)]
pub struct PubSubState {
    pub subscriptions: Subscriptions,
    /// The connections that have tracking on.
    pub trackers: HashSet<u64>,
    /// Those among them that follow prefixes.
    broadcast_trackers: HashSet<u64>,
}

/// An instruction from a command to the [`PushRouter`], applied at commit. Each range indexes the
/// bytes kept with the command's effects.
pub enum PubSubOp {
    Subscribe {
        subscriber: Subscriber,
        kind: Kind,
        name: Range<usize>,
    },
    Unsubscribe {
        client: u64,
        kind: Kind,
        name: Range<usize>,
    },
    /// A push for a connection whose replies are thrown away.
    Direct {
        client: ClientRef,
        push: Range<usize>,
    },
    Protocol {
        client: u64,
        protocol: Protocol,
    },
    Track {
        tracker: Subscriber,
        tracking: Arc<Tracking>,
    },
    Untrack {
        client: u64,
    },
}

pub fn tell(db: &mut Call<'_>, change: PubSubOp) {
    db.emit(|_| Effect::Control(Box::new(change)));
}

/// Makes the connection's later pushes use this protocol.
pub fn tell_protocol(db: &mut Call<'_>, protocol: Protocol) {
    if db.caller.flags.intersects(CallerFlags::LISTENING) {
        tell(db, PubSubOp::Protocol { client: db.client().reference.id, protocol });
    }
}

/// Ends one subscription, if the connection has it.
pub fn unsubscribe(db: &mut ControlContext<'_, '_>, client: u64, kind: Kind, name: &[u8]) {
    if db.control::<PubSubState>().subscriptions.remove(client, kind, name) {
        db.emit(|effects| {
            Effect::Control(Box::new(PubSubOp::Unsubscribe {
                client,
                kind,
                name: effects.keep(name),
            }))
        });
    }
}

pub fn start_tracking(
    db: &mut GlobalContext<'_, '_>,
    tracker: Subscriber,
    tracking: Arc<Tracking>,
) {
    let state = db.control::<PubSubState>();
    state.trackers.insert(tracker.client.id);
    if tracking.mode == TrackingMode::Broadcast {
        state.broadcast_trackers.insert(tracker.client.id);
    }
    tell_shards_of_trackers(db);
    tell(db, PubSubOp::Track { tracker, tracking });
}

/// Turns a connection's tracking off, if it is on.
pub fn stop_tracking(db: &mut GlobalContext<'_, '_>, client: u64) {
    let state = db.control::<PubSubState>();
    if state.trackers.remove(&client) {
        state.broadcast_trackers.remove(&client);
        tell_shards_of_trackers(db);
        tell(db, PubSubOp::Untrack { client });
    }
}

fn tell_shards_of_trackers(db: &mut GlobalContext<'_, '_>) {
    let state = db.control::<PubSubState>();
    let tracking = !state.trackers.is_empty();
    let tracks_prefixes = !state.broadcast_trackers.is_empty();
    if tracking != db.state().tracking || tracks_prefixes != db.state().tracks_prefixes {
        db.change_state(|state| {
            state.tracking = tracking;
            state.tracks_prefixes = tracks_prefixes;
        });
    }
    if !tracking {
        db.update_tracked(|_| true);
        db.forget_tracked();
    }
}

/// Ends a connection's subscriptions and tracking. The caller must update its session.
pub fn forget(db: &mut GlobalContext<'_, '_>, client: u64) {
    unsubscribe_all(db, client);
    stop_tracking(db, client);
}

fn unsubscribe_all(db: &mut ControlContext<'_, '_>, client: u64) {
    for kind in Kind::ALL {
        for name in db.control::<PubSubState>().subscriptions.names_of(client, kind) {
            unsubscribe(db, client, kind, &name);
        }
    }
}

/// The task that cleans up after a connection that has closed, if it listened.
pub fn on_close(engine: &Engine, connection: &ConnectionState) -> Option<Task> {
    let (flags, client) = (connection.caller.flags, connection.client.reference.id);
    if flags.contains(CallerFlags::TRACKING) {
        return Some(Task::global(engine.sharding(), move |db| forget(db, client)));
    }
    flags
        .contains(CallerFlags::SUBSCRIBED)
        .then(|| Task::control(engine.sharding(), move |db| unsubscribe_all(db, client)))
}

#[derive(Default)]
pub struct PubSub {
    router: Mutex<PushRouter>,
    /// As of some round that has committed.
    filters: ArcSwap<Filters>,
    /// How many prefixes were tracked after the last round that committed.
    pub prefixes: Counter,
}

impl PubSub {
    /// Matches a round's effects on any thread, for [`PushRouter::begin_round`].
    pub fn match_ahead(&self, effects: &[(&Effect, &Chain)]) -> Option<Matches> {
        Matches::of(&self.filters.load(), effects)
    }

    /// Locks the router. Only commit does, so the lock is never contended.
    pub fn router(&self) -> MutexGuard<'_, PushRouter> {
        lock(&self.router)
    }
}
