//! A replica's end of the link: the handshake, then the stream and its acknowledgements.

mod acks;
mod handshake;
mod splitter;

pub use acks::Acks;
pub use handshake::{Handshake, PrimaryKind, PsyncReply};
pub use splitter::{Batch, Splitter, StreamCommand};
