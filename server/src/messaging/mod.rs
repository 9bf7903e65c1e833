//! What connections are sent unasked: messages, keyspace events and invalidations.
//!
//! Invariant: every push is made at retirement, by the [`Courier`], from state that only effects
//! change. So a push has a place in the order, although a write holds no lane but its key's.
//!
//! The control shard has its own copy of the subscriptions, from which commands are answered.

mod events;
mod subscriptions;
mod tracking;

pub use events::Notification;
pub use subscriptions::{Kind, Subscriber, Subscriptions};
pub use tracking::{Figures, Mode, Tracking};

use crate::client::{CallerFlags, ClientRef};
use crate::engine::{Dialogue, Effect, Keyspace, Outbox, Task};
use crate::server::Server;
use ostraca_order::LaneSet;
use ostraca_protocol::{Protocol, Reply};
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

/// Who listens, as the control shard knows it.
#[derive(Default)]
pub struct Audience {
    pub subscriptions: Subscriptions,
    /// The connections that have tracking on.
    pub trackers: HashSet<u64>,
}

/// What a step tells the courier. A range is of its effects' bytes.
pub enum Notice {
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
    Publish {
        kind: Kind,
        channel: Range<usize>,
        message: Range<usize>,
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
    /// The connection may now cache the key.
    Read {
        client: u64,
        key: Range<usize>,
    },
    TableLimit(usize),
}

impl Keyspace<'_> {
    pub fn tell(&mut self, notice: Notice) {
        self.emit(|_| Effect::Notice(notice));
    }

    /// The connection's pushes take this protocol from here on.
    pub fn tell_protocol(&mut self, protocol: Protocol) {
        if self.caller.flags.intersects(CallerFlags::LISTENING) {
            self.tell(Notice::Protocol { client: self.client().reference.id, protocol });
        }
    }
}

/// Ends one subscription, if the connection has it.
pub fn unsubscribe(db: &mut Keyspace<'_>, client: u64, kind: Kind, name: &[u8]) {
    if db.control().audience.subscriptions.remove(client, kind, name) {
        db.emit(|effects| {
            Effect::Notice(Notice::Unsubscribe { client, kind, name: effects.keep(name) })
        });
    }
}

/// The step must hold everything, if the connection has tracking on.
pub fn stop_tracking(db: &mut Keyspace<'_>, client: u64) {
    let trackers = &mut db.control().audience.trackers;
    if trackers.remove(&client) {
        if trackers.is_empty() {
            db.change_regime(|regime| regime.tracking = false);
        }
        db.tell(Notice::Untrack { client });
    }
}

/// Ends all that a connection listens to. Its session is the caller's business.
pub fn forget(db: &mut Keyspace<'_>, client: u64) {
    for kind in Kind::ALL {
        for name in db.control().audience.subscriptions.names_of(client, kind) {
            unsubscribe(db, client, kind, &name);
        }
    }
    stop_tracking(db, client);
}

/// The task that cleans up after a connection that has closed, if it listened.
pub fn farewell(server: &Server, dialogue: &Dialogue) -> Option<Task> {
    let (flags, client) = (dialogue.caller.flags, dialogue.client.reference.id);
    let lanes = match flags {
        _ if flags.contains(CallerFlags::TRACKING) => server.sharding.everything(),
        _ if flags.contains(CallerFlags::SUBSCRIBED) => LaneSet::of(server.sharding.control()),
        _ => return None,
    };
    Some(Task::new(lanes, move |db| forget(db, client)))
}

/// Where the pushes of one effect go.
pub struct Post<'a> {
    pub server: &'a Server,
    pub outbox: &'a mut Outbox,
    /// They follow this step's reply.
    pub step: u32,
}

#[derive(Default)]
pub struct Courier {
    channels: Channels,
    table: tracking::Table,
}

impl Courier {
    pub fn obey(&mut self, notice: Notice, bytes: &[u8], post: &mut Post<'_>) {
        let Self { channels, table } = self;
        let subscriptions = &mut channels.subscriptions;
        match notice {
            Notice::Subscribe { subscriber, kind, name } => {
                _ = subscriptions.add(subscriber, kind, &bytes[name])
            }
            Notice::Unsubscribe { client, kind, name } => {
                _ = subscriptions.remove(client, kind, &bytes[name])
            }
            Notice::Publish { kind, channel, message } => {
                channels.publish(kind, &bytes[channel], &bytes[message], post)
            }
            Notice::Direct { client, push } => post.outbox.push(client, post.step, &bytes[push]),
            Notice::Protocol { client, protocol } => {
                subscriptions.set_protocol(client, protocol);
                table.set_protocol(client, protocol);
            }
            Notice::Track { tracker, tracking } => table.track(tracker, tracking),
            Notice::Untrack { client } => table.untrack(client, post.server),
            Notice::Read { client, key } => {
                table.remember(client, &bytes[key], subscriptions, post)
            }
            Notice::TableLimit(limit) => table.set_limit(limit, subscriptions, post),
        }
    }

    pub fn notify(&mut self, notification: &Notification<'_>, post: &mut Post<'_>) {
        if !self.channels.subscriptions.is_empty() {
            notification.for_each_message(|channel, message| {
                self.channels.publish(Kind::Channel, channel, message, post);
            });
        }
    }

    /// A key has changed, or all have.
    pub fn invalidate(&mut self, key: Option<&[u8]>, by: Option<ClientRef>, post: &mut Post<'_>) {
        let subscriptions = &self.channels.subscriptions;
        match key {
            Some(key) => {
                self.table.invalidate(key, by.map(|client| client.id), subscriptions, post)
            }
            None => self.table.invalidate_all(subscriptions, post),
        }
    }

    #[inline]
    pub fn end_round(&mut self, server: &Server, outbox: &mut Outbox) {
        let post = &mut Post { server, outbox, step: u32::MAX };
        self.table.end_round(&self.channels.subscriptions, post);
    }
}

#[derive(Default)]
struct Channels {
    subscriptions: Subscriptions,
    encoded: Reply,
}

impl Channels {
    fn publish(&mut self, kind: Kind, channel: &[u8], message: &[u8], post: &mut Post<'_>) {
        let Self { subscriptions, encoded } = self;
        for (pattern, subscribers) in subscriptions.audience(kind, channel) {
            let head: &[&[u8]] = match (pattern, kind) {
                (Some(pattern), _) => &[b"pmessage", pattern],
                (None, Kind::ShardChannel) => &[b"smessage"],
                (None, _) => &[b"message"],
            };
            for protocol in [Protocol::Resp2, Protocol::Resp3] {
                for subscriber in subscribers.values().filter(|it| it.protocol == protocol) {
                    if encoded.bytes().is_empty() {
                        encoded.set_protocol(protocol);
                        encoded.push(head.len() + 2);
                        head.iter().chain(&[channel, message]).for_each(|word| encoded.bulk(word));
                    }
                    post.outbox.push(subscriber.client, post.step, encoded.bytes());
                }
                crate::engine::recycle(encoded.bytes_mut());
            }
        }
    }
}
