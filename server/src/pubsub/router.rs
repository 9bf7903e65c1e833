//! Turns the effects of a committing round into pushes.

use super::events::Notification;
use super::matching::Filters;
use super::{Kind, Matches, PubSub, PubSubOp, Subscriptions, tracking};
use ostraca_buffers::Slice;
use ostraca_engine::{Engine, Outbox};
use ostraca_keyspace::Effect;
use ostraca_protocol::{Protocol, Reply};
use std::sync::Arc;

/// Where the pushes of one effect go.
pub struct PushContext<'a> {
    pub engine: &'a Engine,
    pub pubsub: &'a PubSub,
    pub outbox: &'a mut Outbox,
    /// The pushes follow the reply of this op.
    pub op: u32,
}

impl<'a> PushContext<'a> {
    #[inline]
    pub fn new(engine: &'a Engine, pubsub: &'a PubSub, outbox: &'a mut Outbox, op: u32) -> Self {
        Self { engine, pubsub, outbox, op }
    }

    /// The most bytes that a subscriber may have waiting.
    fn subscriber_limit(&self) -> usize {
        match self.engine.peek_state().config.client_output_buffer_limit.pubsub.hard {
            0 => usize::MAX,
            limit => limit as usize,
        }
    }
}

#[derive(Default)]
pub struct PushRouter {
    channels: Channels,
    trackers: tracking::Trackers,
    /// Counts the changes of the patterns and prefixes, and says which count was last published.
    version: u64,
    published: u64,
}

impl PushRouter {
    #[inline]
    pub fn begin_round(&mut self, matches: Option<Matches>) {
        self.channels.matches = matches.filter(|it| it.filters.version == self.version);
    }

    /// Ignores the effects that push nothing.
    pub fn apply(&mut self, effect: Effect, bytes: &[u8], context: &mut PushContext<'_>) {
        match effect {
            Effect::Publish { is_sharded, channel, message } => {
                let kind = if is_sharded { Kind::ShardChannel } else { Kind::Channel };
                self.channels.publish(kind, &bytes[channel], &bytes[message], context);
            }
            Effect::Event { db, event, channels, key, fields } => {
                let (event, key, fields) = (event.name, &bytes[key], fields.as_deref());
                self.notify(&Notification { channels, db, event, key, fields }, context);
            }
            Effect::Invalidate { by, key, readers } => {
                let subscriptions = &self.channels.subscriptions;
                self.trackers.invalidate(&bytes[key], &readers, by, subscriptions, context);
            }
            Effect::Changed { by, key: Some(key) } => {
                self.trackers.note_change(&bytes[key], by, self.channels.matching());
            }
            Effect::Changed { key: None, .. } => {
                self.trackers.invalidate_all(&self.channels.subscriptions, context);
            }
            Effect::Monitor { monitors, line } => {
                let line = context.outbox.keep(bytes[line].into());
                for monitor in monitors.iter() {
                    context.outbox.push(*monitor, context.op, &line);
                }
            }
            Effect::Control(control) => {
                if let Ok(change) = control.downcast() {
                    self.change(*change, bytes, context);
                }
            }
            Effect::Read { .. }
            | Effect::Write { .. }
            | Effect::Relay { .. }
            | Effect::Answer { .. } => {}
        }
    }

    #[inline]
    pub fn end_round(&mut self, context: &mut PushContext<'_>) {
        self.trackers.end_round(&self.channels.subscriptions, context);
        self.channels.matches = None;
        // A copy costs about as much as one match, so subscribing alone never makes one.
        if std::mem::take(&mut self.channels.has_matched) && self.published != self.version {
            self.publish_filters(context.pubsub);
        }
    }

    #[cold]
    fn publish_filters(&mut self, pubsub: &PubSub) {
        self.published = self.version;
        pubsub.filters.store(Arc::new(Filters {
            version: self.version,
            patterns: self.channels.subscriptions.patterns().cloned().collect(),
            prefixes: self.trackers.prefixes().cloned().collect(),
        }));
    }

    fn change(&mut self, change: PubSubOp, bytes: &[u8], context: &mut PushContext<'_>) {
        let Self { channels, trackers, version, .. } = self;
        if let PubSubOp::Subscribe { kind: Kind::Pattern, .. }
        | PubSubOp::Unsubscribe { kind: Kind::Pattern, .. }
        | PubSubOp::Track { .. }
        | PubSubOp::Untrack { .. } = change
        {
            *version += 1;
            channels.matches = None;
        }
        let subscriptions = &mut channels.subscriptions;
        match change {
            PubSubOp::Subscribe { subscriber, kind, name } => {
                _ = subscriptions.add(subscriber, kind, &bytes[name])
            }
            PubSubOp::Unsubscribe { client, kind, name } => {
                _ = subscriptions.remove(client, kind, &bytes[name])
            }
            PubSubOp::Direct { client, push } => {
                context.outbox.push_bytes(client, context.op, &bytes[push])
            }
            PubSubOp::Protocol { client, protocol } => {
                subscriptions.set_protocol(client, protocol);
                trackers.set_protocol(client, protocol);
            }
            PubSubOp::Track { tracker, tracking } => trackers.track(tracker, tracking),
            PubSubOp::Untrack { client } => trackers.untrack(client),
        }
    }

    fn notify(&mut self, notification: &Notification<'_>, context: &mut PushContext<'_>) {
        self.channels.has_matched = true;
        if !self.channels.subscriptions.is_empty() {
            notification.for_each_message(|channel, message| {
                self.channels.publish(Kind::Channel, channel, message, context);
            });
        }
    }
}

struct Channels {
    subscriptions: Subscriptions,
    encoded: Reply,
    /// Those of the committing round, for as long as they are right.
    matches: Option<Matches>,
    /// The round had something to match.
    has_matched: bool,
}

impl Default for Channels {
    fn default() -> Self {
        Self {
            subscriptions: Subscriptions::default(),
            encoded: Reply::sharing(),
            matches: None,
            has_matched: false,
        }
    }
}

impl Channels {
    fn matching(&mut self) -> Option<&mut Matches> {
        self.has_matched = true;
        self.matches.as_mut()
    }

    fn publish(
        &mut self,
        kind: Kind,
        channel: &[u8],
        message: &[u8],
        context: &mut PushContext<'_>,
    ) {
        self.has_matched = true;
        let Self { subscriptions, encoded, matches, .. } = self;
        let matches = matches.as_mut().filter(|_| kind == Kind::Channel);
        let unmatched = matches.is_none().then(|| subscriptions.subscribers_of(kind, channel));
        let matched = matches.map(|matches| {
            let patterns = matches.next_patterns().map(|index| subscriptions.pattern_at(index));
            let own = subscriptions.named(kind, channel).map(|subscribers| (None, subscribers));
            own.into_iter()
                .chain(patterns.map(|(pattern, subscribers)| (Some(pattern), subscribers)))
        });
        let mut shared = None;
        for (pattern, subscribers) in
            matched.into_iter().flatten().chain(unmatched.into_iter().flatten())
        {
            let head: &[&[u8]] = match (pattern, kind) {
                (Some(pattern), _) => &[b"pmessage", pattern],
                (None, Kind::ShardChannel) => &[b"smessage"],
                (None, _) => &[b"message"],
            };
            for protocol in [Protocol::Resp2, Protocol::Resp3] {
                let mut audiences = subscribers.audiences(protocol).peekable();
                if audiences.peek().is_none() {
                    continue;
                }
                encoded.set_protocol(protocol);
                encoded.push(head.len() + 2);
                for word in head.iter().chain([&channel]) {
                    encoded.bulk(word);
                }
                encoded.shared_bulk(message, || {
                    Some(shared.get_or_insert_with(|| Slice::from(message.to_vec())).clone())
                });
                let (kept, limit) =
                    (context.outbox.keep(encoded.chain().whole()), context.subscriber_limit());
                encoded.recycle();
                for audience in audiences {
                    context.outbox.publish(audience, context.op, &kept, limit);
                }
            }
        }
    }
}
