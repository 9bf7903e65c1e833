//! TLS, by the system's OpenSSL: the settings, handshakes, and established connections.
//!
//! Invariant: a worker only ever sees a connection whose handshake is over.

mod contexts;
mod errors;
mod ffi;
mod handshakes;
mod stream;

pub use contexts::Contexts;
pub use errors::describe_failure;
pub use handshakes::Handshakes;
pub use stream::TlsStream;
