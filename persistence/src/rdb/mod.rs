//! Redis's RDB format, and the DUMP payloads that share its encoding of values.
//!
//! Invariant: whatever is written, stock Redis of the stated version loads. What Redis has no
//! place for travels in auxiliary fields, which it skips.
//!
//! Every encoding of Redis 2 to 8.8 and Valkey 7 to 9.1 is read. Only the plain ones are written:
//! they are the quickest to make, and every version turns them into its own packed forms.

mod codec;
mod decoder;
mod format;
mod lzf;
pub mod module;
mod packed;
mod payload;
mod pieces;
mod primitives;
mod reader;
mod target;
mod types;
mod writer;

pub use format::{FUNCTIONS_VERSION, NEWEST_VERSION, OLDEST_VERSION};
pub use ostraca_storage::ValueRef;
pub use ostraca_storage::sketch::Needs;
pub use payload::{
    PayloadError, convert, convert_functions, dump, dump_for, dump_functions, encoded_length,
    restore, restore_functions,
};
pub use pieces::buffer_bytes;
pub use reader::{Reader, Record};
pub use target::{Feature, Modules, Release, Target, announcement};
pub use types::sketches::sketch_needs;
pub use writer::{Chunk, Writer};

use ostraca_storage::Extension;

/// What a file says of a key beside its value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub database: usize,
    /// Unix milliseconds.
    pub deadline: Option<i64>,
    pub extension: Option<Extension>,
    pub usage: Option<Usage>,
}

/// What eviction knows of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    IdleSeconds(u64),
    Frequency(u8),
}
