//! Bytes to requests, replies to bytes. Knows nothing of sockets or keys.

mod args;
mod encode;
pub mod memcached;
mod names;
mod pending;
mod reply;
mod request;

pub use args::{ArgBuffer, Args, Span};
pub use encode::{Out, encode_command, encode_shared_command};
pub use names::Names;
pub use pending::{Count, Pending, Readiness};
pub use reply::{Protocol, Reply};
pub use request::{
    Limits, Parsed, Progress, ProtocolError, parse, parse_plain_argument, parse_plain_arguments,
};
