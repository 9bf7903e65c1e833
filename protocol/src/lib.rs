//! Bytes to requests, replies to bytes. Knows nothing of sockets or keys.

mod args;
pub mod memcached;
mod names;
mod reply;
mod request;

pub use args::{ArgBuffer, Args, Span};
pub use names::Names;
pub use reply::{Protocol, Reply, encode_command};
pub use request::{
    Limits, Parsed, Progress, ProtocolError, parse, parse_plain_argument, parse_plain_arguments,
};
