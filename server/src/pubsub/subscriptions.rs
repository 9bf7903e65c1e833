//! The subscriptions, indexed both by channel or pattern and by connection.
//!
//! Invariant: a name is listed only while it has a subscriber, and a connection only while it has
//! a subscription.

use indexmap::{IndexMap, IndexSet};
use ostraca_engine::Audience;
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

/// The subscribers of one name: an audience for each worker and protocol that has any.
#[derive(Default)]
pub struct Subscribers(Vec<(u32, Protocol, Audience)>);

impl Subscribers {
    pub fn len(&self) -> usize {
        self.0.iter().map(|(.., audience)| audience.len()).sum()
    }

    pub fn audiences(&self, protocol: Protocol) -> impl Iterator<Item = &Audience> {
        self.0.iter().filter(move |(_, own, _)| *own == protocol).map(|(.., audience)| audience)
    }

    fn index_of(&self, Subscriber { client, protocol }: Subscriber) -> Option<usize> {
        self.0.iter().position(|(worker, own, _)| *worker == client.worker && *own == protocol)
    }

    fn insert(&mut self, subscriber: Subscriber) {
        let index = self.index_of(subscriber).unwrap_or_else(|| {
            // Most channels have one subscriber.
            self.0.reserve_exact(1);
            self.0.push((subscriber.client.worker, subscriber.protocol, Audience::default()));
            self.0.len() - 1
        });
        Arc::make_mut(&mut self.0[index].2).insert(subscriber.client);
    }

    fn remove(&mut self, subscriber: Subscriber) {
        let index = self.index_of(subscriber).expect("it is subscribed");
        let audience = Arc::make_mut(&mut self.0[index].2);
        audience.swap_remove(&subscriber.client);
        if audience.is_empty() {
            self.0.swap_remove(index);
        }
    }
}

#[derive(Default)]
pub struct Subscriptions {
    /// Each is indexed by [`Kind`].
    by_name: [IndexMap<Arc<[u8]>, Subscribers>; 3],
    by_client: HashMap<u64, (Subscriber, Names)>,
}

type Names = [IndexSet<Arc<[u8]>>; 3];

impl Subscriptions {
    pub fn is_empty(&self) -> bool {
        self.by_client.is_empty()
    }

    /// Returns whether the subscription is new.
    pub fn add(&mut self, subscriber: Subscriber, kind: Kind, name: &[u8]) -> bool {
        let id = subscriber.client.id;
        self.set_protocol(id, subscriber.protocol);
        let entry = self.by_name[kind as usize].entry(name.into());
        let (_, own) = self.by_client.entry(id).or_insert_with(|| (subscriber, Names::default()));
        let is_new = own[kind as usize].insert(Arc::clone(entry.key()));
        entry.or_default().insert(subscriber);
        is_new
    }

    /// Returns whether there was such a subscription.
    pub fn remove(&mut self, client: u64, kind: Kind, name: &[u8]) -> bool {
        let Some(&mut (subscriber, ref mut own)) = self.by_client.get_mut(&client) else {
            return false;
        };
        if !own[kind as usize].swap_remove(name) {
            return false;
        }
        if own.iter().all(IndexSet::is_empty) {
            self.by_client.remove(&client);
        }
        let names = &mut self.by_name[kind as usize];
        names[name].remove(subscriber);
        if names[name].0.is_empty() {
            names.swap_remove(name);
        }
        true
    }

    pub fn set_protocol(&mut self, client: u64, protocol: Protocol) {
        let found = self.by_client.get_mut(&client).filter(|(it, _)| it.protocol != protocol);
        let Some((subscriber, own)) = found else { return };
        let before = std::mem::replace(subscriber, Subscriber { protocol, ..*subscriber });
        for (own, names) in own.iter().zip(&mut self.by_name) {
            for name in own {
                names[name].remove(before);
                names[name].insert(*subscriber);
            }
        }
    }

    /// The connection, if it has any subscription.
    pub fn subscriber(&self, client: u64) -> Option<Subscriber> {
        Some(self.by_client.get(&client)?.0)
    }

    /// How many subscriptions of each kind the connection has.
    pub fn counts_of(&self, client: u64) -> [usize; 3] {
        self.by_client.get(&client).map_or([0; 3], |(_, own)| own.each_ref().map(IndexSet::len))
    }

    pub fn names_of(&self, client: u64, kind: Kind) -> Vec<Arc<[u8]>> {
        self.by_client
            .get(&client)
            .into_iter()
            .flat_map(|(_, own)| &own[kind as usize])
            .cloned()
            .collect()
    }

    pub fn names(&self, kind: Kind) -> impl ExactSizeIterator<Item = &[u8]> {
        self.by_name[kind as usize].keys().map(|name| &**name)
    }

    pub fn subscriber_count(&self, kind: Kind, name: &[u8]) -> usize {
        self.by_name[kind as usize].get(name).map_or(0, Subscribers::len)
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = &Arc<[u8]>> {
        self.by_name[Kind::Pattern as usize].keys()
    }

    /// The pattern at this index of [`Self::patterns`], with its subscribers.
    pub(super) fn pattern_at(&self, index: usize) -> (&[u8], &Subscribers) {
        let found = self.by_name[Kind::Pattern as usize].get_index(index);
        found.map(|(pattern, subscribers)| (&**pattern, subscribers)).expect("it is in range")
    }

    pub(super) fn named(&self, kind: Kind, name: &[u8]) -> Option<&Subscribers> {
        self.by_name[kind as usize].get(name)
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
