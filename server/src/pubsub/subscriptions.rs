//! The subscriptions, indexed both by channel or pattern and by connection.
//!
//! Invariant: a name is listed only while it has a subscriber, and a connection only while it has
//! a subscription.

use indexmap::{IndexMap, IndexSet};
use ostraca_keyspace::client::ClientRef;
use ostraca_protocol::Protocol;
use ostraca_text::glob_match;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Channel,
    Pattern,
    ShardChannel,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::ShardChannel];
}

#[derive(Clone, Copy)]
pub struct Subscriber {
    pub client: ClientRef,
    pub protocol: Protocol,
}

/// By connection id.
pub type Subscribers = IndexMap<u64, Subscriber>;

#[derive(Default)]
pub struct Subscriptions {
    /// Each is indexed by [`Kind`].
    by_name: [IndexMap<Arc<[u8]>, Subscribers>; 3],
    by_client: HashMap<u64, [IndexSet<Arc<[u8]>>; 3]>,
}

impl Subscriptions {
    pub fn is_empty(&self) -> bool {
        self.by_client.is_empty()
    }

    /// Returns whether the subscription is new.
    pub fn add(&mut self, subscriber: Subscriber, kind: Kind, name: &[u8]) -> bool {
        let id = subscriber.client.id;
        let entry = self.by_name[kind as usize].entry(name.into());
        self.by_client.entry(id).or_default()[kind as usize].insert(Arc::clone(entry.key()));
        entry.or_default().insert(id, subscriber).is_none()
    }

    /// Returns whether there was such a subscription.
    pub fn remove(&mut self, client: u64, kind: Kind, name: &[u8]) -> bool {
        let Some(own) = self.by_client.get_mut(&client) else { return false };
        if !own[kind as usize].swap_remove(name) {
            return false;
        }
        if own.iter().all(IndexSet::is_empty) {
            self.by_client.remove(&client);
        }
        let names = &mut self.by_name[kind as usize];
        names[name].swap_remove(&client);
        if names[name].is_empty() {
            names.swap_remove(name);
        }
        true
    }

    pub fn set_protocol(&mut self, client: u64, protocol: Protocol) {
        let Some(own) = self.by_client.get(&client) else { return };
        for (own, names) in own.iter().zip(&mut self.by_name) {
            for name in own {
                names[name][&client].protocol = protocol;
            }
        }
    }

    /// The connection, if it has any subscription.
    pub fn subscriber(&self, client: u64) -> Option<Subscriber> {
        let mut kinds = self.by_client.get(&client)?.iter().zip(&self.by_name);
        kinds.find_map(|(own, names)| Some(names[own.first()?][&client]))
    }

    /// How many subscriptions of each kind the connection has.
    pub fn counts_of(&self, client: u64) -> [usize; 3] {
        self.by_client.get(&client).map_or([0; 3], |own| own.each_ref().map(IndexSet::len))
    }

    pub fn names_of(&self, client: u64, kind: Kind) -> Vec<Arc<[u8]>> {
        self.by_client
            .get(&client)
            .into_iter()
            .flat_map(|own| &own[kind as usize])
            .cloned()
            .collect()
    }

    pub fn names(&self, kind: Kind) -> impl ExactSizeIterator<Item = &[u8]> {
        self.by_name[kind as usize].keys().map(|name| &**name)
    }

    pub fn subscriber_count(&self, kind: Kind, name: &[u8]) -> usize {
        self.by_name[kind as usize].get(name).map_or(0, IndexMap::len)
    }

    /// Those who get a channel's messages: its own subscribers, then those of each pattern.
    pub fn subscribers_of<'a>(
        &'a self,
        kind: Kind,
        channel: &'a [u8],
    ) -> impl Iterator<Item = (Option<&'a [u8]>, &'a Subscribers)> {
        let patterns = (kind == Kind::Channel).then(|| &self.by_name[Kind::Pattern as usize]);
        let matching =
            patterns.into_iter().flatten().filter(|(pattern, _)| glob_match(pattern, channel));
        let own = self.by_name[kind as usize].get(channel).map(|subscribers| (None, subscribers));
        own.into_iter()
            .chain(matching.map(|(pattern, subscribers)| (Some(&**pattern), subscribers)))
    }
}
