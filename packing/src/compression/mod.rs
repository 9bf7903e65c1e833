//! Compresses values with zstd, and a dictionary for each family of key names.
//!
//! ```text
//! sampling ──▶ training ──▶ compressing ──drift──▶ sampling
//!                  └──────▶ hopeless ────a while─▶ sampling
//! ```
//!
//! A family that has too few values for a dictionary joins a common one. Nothing here starts a
//! thread or reads a clock.

mod dictionary;
mod families;
mod names;
#[cfg(test)]
mod tests;
mod training;

pub(crate) use dictionary::Dictionary;
pub use families::{Attempt, Compressor, Families};
pub use training::{Method, Training};
