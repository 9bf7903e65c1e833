//! The [`Codec`](super::codec::Codec) of each type of value.

mod array;
mod hash;
mod json;
mod list;
mod set;
pub mod sketches;
mod sorted_set;
mod stream;
