//! Sockets: listening, accepting, and each worker's event loop and connections.

mod acceptor;
mod activation;
mod backpressure;
mod batched_io;
mod connection;

mod idle;
mod input;
mod outbound;
mod output;
mod reactor;
mod ring;
mod sockets;
mod stream;
mod tls;
mod worker;

pub use acceptor::{Acceptor, is_kept_out};
pub use connection::replica_output_limit;

pub use idle::{Destination, IdleConnections};
pub use outbound::Outbound;
pub use sockets::{Incoming, Listeners, Service, bind_port};
pub use stream::Stream;
pub use tls::{Contexts, Handshakes, TlsStream};
pub use worker::work;

/// The token of a worker's waker. A connection's token is its slot.
pub const WAKER: mio::Token = mio::Token(usize::MAX);
