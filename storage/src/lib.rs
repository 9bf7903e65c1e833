//! One shard's data. Knows nothing of threads, clocks, protocols or files.

pub mod bitmap;
pub mod bloom;
pub mod collections;
pub mod eviction;
pub mod geo;
mod hashing;
pub mod hyperloglog;
pub mod memory;
mod random;
pub mod stream;
mod table;
mod value;

pub use hashing::{TOGETHER, hash, hash_together};
pub use random::Random;
pub use table::{
    CURSOR_BITS, Content, DefragCursor, Entry, Extension, Guess, Meta, Position, Table,
};
pub use value::{Kind, LongString, Object, Value};
