//! The parts of `allkeys-adaptive` that need no server: its model of reuse, and its record of
//! recently evicted keys.

mod ghosts;
mod model;

pub use ghosts::Ghosts;
pub use model::{Model, Tally, uses, with_uses};
