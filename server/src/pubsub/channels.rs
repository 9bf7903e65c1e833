//! What a client's command and the cluster bus both do to channels.

use super::{Kind, PubSubOp, PubSubState, unsubscribe};
use ostraca_engine::ControlContext;
use ostraca_keyspace::Effect;
use ostraca_keyspace::client::CallerFlags;
use ostraca_protocol::{Protocol, Reply};

/// Sends a message to this server's subscribers, and returns how many there are.
pub fn publish(
    db: &mut ControlContext<'_, '_>,
    kind: Kind,
    channel: &[u8],
    message: &[u8],
) -> usize {
    let listeners = db.control::<PubSubState>().subscriptions.subscribers_of(kind, channel);
    let count = listeners.map(|(_, subscribers)| subscribers.len()).sum();
    if count > 0 {
        db.emit(|effects| {
            let (channel, message) = (effects.keep(channel), effects.keep(message));
            Effect::Publish { is_sharded: kind == Kind::ShardChannel, channel, message }
        });
    }
    count
}

/// Ends every subscription to the shard channels that have left, as if its client had asked.
pub fn end_shard_channels(db: &mut ControlContext<'_, '_>, has_left: impl Fn(&[u8]) -> bool) {
    let (kind, mut ended) = (Kind::ShardChannel, Vec::new());
    let subscriptions = &db.control::<PubSubState>().subscriptions;
    for name in subscriptions.names(kind).filter(|name| has_left(name)) {
        for (_, subscribers) in subscriptions.subscribers_of(kind, name) {
            for protocol in [Protocol::Resp2, Protocol::Resp3] {
                let clients = subscribers.audiences(protocol).flat_map(|audience| audience.iter());
                ended.extend(clients.map(|client| (*client, protocol, name.to_vec())));
            }
        }
    }
    for (client, protocol, name) in ended {
        unsubscribe(db, client.id, kind, &name);
        let counts = db.control::<PubSubState>().subscriptions.counts_of(client.id);
        if let Some(client) = db.engine.clients.get(client.id) {
            let mut session = client.session();
            session.subscriptions = counts;
            session.flags.set(CallerFlags::SUBSCRIBED, counts != [0; 3]);
        }
        let mut push = Reply::new(protocol);
        push.push(3);
        push.bulk("sunsubscribe");
        push.bulk(name);
        push.count(counts[kind as usize]);
        db.emit(|effects| {
            Effect::Control(Box::new(PubSubOp::Direct { client, push: effects.keep(push.bytes()) }))
        });
    }
}
