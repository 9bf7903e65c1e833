//! Bytes on their way to a socket or a file: replies, pushes and propagated writes.
//!
//! A [`Chain`] is copied bytes with [`Slice`]s of large values between them, and a [`Queue`] is a
//! chain that is being written out. A large value is a [`Blob`], which a table, a request and any
//! number of slices can share. A [`Block`] is appended to while slices share its earlier bytes.
//!
//! Invariant: [`in_transit`] covers every [`Buffer`], and every blob that only slices keep alive.
//! That memory is not data, so `maxmemory` leaves it out.

mod blob;
mod block;
mod buffer;
mod chain;
mod queue;

pub use blob::{Blob, Slice};
pub use block::Block;
pub use buffer::{Buffer, in_transit};
pub use chain::{Chain, Part};
pub use queue::Queue;

/// A value of this size is passed by reference. A smaller one is cheaper to copy, since it can then
/// share one system call with other connections' replies.
pub const LARGE_VALUE: usize = 16 * 1024;
