//! The parts of `allkeys-adaptive` that need no server: what it learns, and whom it remembers.

mod ghosts;
mod model;

pub use ghosts::Ghosts;
pub use model::{Model, Tally, uses, with_uses};
