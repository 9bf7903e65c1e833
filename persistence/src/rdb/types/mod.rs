//! The [`Codec`](super::codec::Codec) of each type of value.

pub mod bloom;
mod hash;
mod json;
mod list;
mod set;
mod sorted_set;
mod stream;
