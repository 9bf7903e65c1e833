//! Both ends of Redis's replication protocol, as state machines.
//!
//! ```text
//!            primary                                          replica
//! writes ─▶ Framer ─▶ Backlog       ◀── REPLCONF, PSYNC ───  Handshake
//!              │                    ─── RDB ──────────────▶  SnapshotHeader, SnapshotBody
//!              └─▶ StockFilter      ─── stream ───────────▶  Splitter ─▶ whole transactions
//!           Primary                 ◀── REPLCONF ACK ──────  Acks
//! ```
//!
//! Invariant: this crate owns no socket, thread, lock or clock, and runs no command. Bytes and the
//! time go in; bytes and [`Action`]s come out. `server/src/repl` does the I/O.

mod backlog;
mod error;
mod framer;
mod primary;
mod replica;
mod resp;
mod snapshot;
mod stock_filter;
mod stream;
#[cfg(test)]
mod tests;

pub use backlog::Backlog;
pub use error::LinkError;
pub use primary::{
    Action, Connection, Counts, Filtered, Missed, Phase, Primary, Psync, Replica, ReplicaConf,
    Transmit, probe,
};
pub use replica::{Acks, Batch, Handshake, PrimaryKind, PsyncReply, Splitter, StreamCommand};
pub use resp::KEEPALIVE;
pub use snapshot::{SnapshotBody, SnapshotEnd, SnapshotHeader};
