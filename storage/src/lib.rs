//! One shard's data. Knows nothing of threads, clocks, protocols or files.

pub mod bitmap;
pub mod collections;
mod compare;
pub mod digest;
pub mod eviction;
pub mod geo;
mod hashing;
pub mod hyperloglog;
pub mod json;
pub mod memory;
mod prefetch;
mod random;
pub mod sketch;
pub mod stream;
mod string;
mod table;
mod value;
mod value_type;

pub use hashing::{HASH_BATCH, hash, hash_batch};
pub use ostraca_packing::{Packed, PackedRef, Unreadable};
pub use random::Random;
pub use string::{LongString, string_in_place};
pub use table::{
    CURSOR_BITS, Content, DefragCursor, Entry, Extension, Histogram, LEAST_COMPRESSED, LEAST_MOVED,
    Meta, PackedTotals, PrefetchHint, SizeClass, SlotId, Table, prefetch_members,
};
pub use value::{Kind, Object, Value, ValueRef};
pub use value_type::ValueType;
