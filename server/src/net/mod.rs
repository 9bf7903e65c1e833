//! Sockets: the listener thread, and each worker's event loop and connections.

mod bulk;
mod connection;

mod front;
mod input;
mod listener;
mod outbound;
mod output;

mod ring;

mod sockets;
mod stream;
mod tls;
mod worker;

pub use listener::{Arrival, listen};
pub use outbound::Outbound;

pub use sockets::Listeners;
pub use stream::Stream;
pub use tls::Contexts;
pub use worker::work;

/// The token of a worker's waker. A connection's token is its slot.
pub const WAKER: mio::Token = mio::Token(usize::MAX);
