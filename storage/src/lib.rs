//! One shard's data. Knows nothing of threads, clocks, protocols or files.

pub mod collections;
mod hashing;
mod random;

pub use hashing::hash;
pub use random::Random;
