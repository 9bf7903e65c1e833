//! TLS, by rustls: what the settings make of it, handshakes, and established connections.
//!
//! Invariant: a worker only ever sees a connection whose handshake is over.

mod contexts;
mod handshakes;
mod stream;
mod subject;

pub use contexts::Contexts;
pub use handshakes::Handshakes;
pub use stream::TlsStream;
