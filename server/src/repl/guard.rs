//! Joins the primary's state machine to the engine: its connections, its output and its actions.
//!
//! Invariant: actions are carried out before the lock is released. So the stream that waited behind
//! a replica's snapshot reaches its connection before any later commit's part of the stream.

use super::{Primary, Replication, StreamContext, cron, full_sync};
use ostraca_buffers::Part;
use ostraca_keyspace::client::{Client, ClientRef};
use ostraca_replication::{Action, Connection, Transmit};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, MutexGuard};

pub struct ReplicaConnection {
    pub(super) client: Arc<Client>,
}

impl ReplicaConnection {
    pub(super) fn new(client: Arc<Client>) -> Self {
        Self { client }
    }
}

impl Connection for ReplicaConnection {
    type Handle = ClientRef;

    fn handle(&self) -> ClientRef {
        self.client.reference
    }

    fn id(&self) -> u64 {
        self.client.reference.id
    }

    fn address(&self) -> &str {
        &self.client.peer.address
    }

    fn bytes_received(&self) -> u64 {
        self.client.activity.bytes_in.get()
    }
}

impl Transmit<ClientRef> for StreamContext<'_> {
    fn transmit(&mut self, to: ClientRef, bytes: Part<'_>) {
        let message = self.outbox.keep(bytes);
        self.outbox.push(to, self.op, &message);
    }
}

/// The locked [`Primary`]. Dropping it carries out the actions that have come up.
pub struct PrimaryGuard<'a> {
    pub(super) replication: &'a Replication,
    pub(super) primary: MutexGuard<'a, Primary>,
}

impl Drop for PrimaryGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        while let Some(action) = self.primary.poll_action() {
            perform(self.replication, action);
        }
    }
}

/// Only sends mail, since the lock is still held.
#[cold]
fn perform(replication: &Replication, action: Action<ClientRef>) {
    match action {
        Action::Send(to, bytes) => replication.send(to, bytes),
        Action::Disconnect(client) => replication.engine.mail.disconnect(client),
        Action::StartFullSync => replication.run_alone(full_sync::run),
        Action::Ping => cron::ping(replication),
        Action::DropBacklog => cron::drop_backlog(replication),
        Action::HealthChanged => cron::publish_health(replication),
    }
}

impl Deref for PrimaryGuard<'_> {
    type Target = Primary;

    fn deref(&self) -> &Primary {
        &self.primary
    }
}

impl DerefMut for PrimaryGuard<'_> {
    fn deref_mut(&mut self) -> &mut Primary {
        &mut self.primary
    }
}
