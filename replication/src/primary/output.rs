//! What a primary needs from its owner, and what it asks of it.

use ostraca_buffers::{Chain, Part};

/// The owner's view of one replica's connection.
pub trait Connection {
    /// What output is addressed to.
    type Handle: Copy;

    fn handle(&self) -> Self::Handle;

    /// Unique among all connections.
    fn id(&self) -> u64;

    /// The peer's `host:port`.
    fn address(&self) -> &str;

    /// How many bytes the replica has sent. Any byte shows that it is alive.
    fn bytes_received(&self) -> u64;
}

/// Takes the stream for online replicas. Nearly all of its bytes come by reference.
pub trait Transmit<H> {
    fn transmit(&mut self, to: H, bytes: Part<'_>);
}

/// Work for the owner, who must do it in order, and before sending any later part of the stream.
#[derive(Debug, PartialEq, Eq)]
pub enum Action<H> {
    /// Send these bytes. None of the stream is on its way to that replica yet.
    Send(H, Chain),
    Disconnect(H),
    /// Call `choose_full_sync` once a snapshot can begin.
    StartFullSync,
    /// Call `ping`, unless writes are paused.
    Ping,
    /// Stop passing writes on, and call `drop_backlog`.
    DropBacklog,
    /// `healthy_replicas` has a new value.
    HealthChanged,
}
