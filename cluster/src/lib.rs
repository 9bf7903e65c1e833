//! One node's part in Redis Cluster, as a state machine.
//!
//! ```text
//! packets, link events ─┐                       ┌─▶ the text of nodes.conf, to save first
//! a tick every 100 ms ──┼─▶ Cluster ─▶ Output ──┤
//! CLUSTER commands ─────┘      │                └─▶ then: connect, send, close, deliver
//!                              └─▶ Topology: the nodes, their slots and the epochs
//! ```
//!
//! Invariant: this crate owns no socket, thread, file or clock, and knows no key. Whoever drives it
//! must save an [`Output`]'s file durably before acting on the rest. That is what keeps a node from
//! voting twice in one epoch. `server/src/cluster` does the I/O.

mod bus;
mod message;
mod node;
mod nodes_file;
#[cfg(test)]
mod simulation;
mod slots;
mod topology;

pub use bus::{
    Action, Cluster, FailoverMode, Link, LinkId, Output, Progress, Refusal, SetSlot, Settings,
    TICK_MILLISECONDS, Time, Traffic,
};
pub use message::{BadPacket, Body, Kind, Message, Publication};
pub use node::{Address, Flags, Node, NodeId};
pub use nodes_file::{BadFile, Listing};
pub use slots::{SLOTS, Slot, SlotSet};
pub use topology::{Health, Topology};
