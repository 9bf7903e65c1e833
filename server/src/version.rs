//! The versions that the server reports.

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The Redis whose behaviour this is. Libraries choose their features by it.
pub const REDIS_VERSION: &str = "8.8.0";
