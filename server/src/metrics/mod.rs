//! `metrics-port`: Prometheus metrics and readiness, over HTTP.
//!
//! Invariant: no worker reads, formats or writes any of it. A scrape costs the shards one op, as
//! INFO does.

mod catalogue;
mod families;
mod http;

pub use http::serve;
