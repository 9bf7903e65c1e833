//! Hashes, lists, sets and sorted sets.
//!
//! Invariant: a clone never sees a later write. A small collection is one packed allocation,
//! copied whole. A large one is reference-counted chunks, so cloning it is O(1) and a write
//! copies only the chunks it touches and, once, the list of them.
//!
//! Nothing here reads a clock, or removes a key: an emptied collection is its owner's to drop.
//!
//! Every collection has `len`, `encoding` (in Redis's words), `heap_bytes` (an estimate from a
//! few chunks) and `defragment`, which moves a few unshared chunks to fresh allocations. Start
//! that with cursor 0 and pass back what it returns, until it returns 0.

mod arena;
mod chunks;
mod gather;
mod hash;
mod index;
mod limits;
mod list;
mod member;
mod packed;
mod sample;
mod set;
mod sorted_set;
mod table;
#[cfg(test)]
mod testing;
mod warming;

pub(crate) use chunks::estimate;
pub use hash::{Deadline, Field, Hash};
pub use limits::Limits;
pub use list::{End, List};
pub use member::Member;
pub use set::{Members, Set};
pub use sorted_set::{Aggregate, Ranking, SortedSet, Source};
pub use warming::warm;

const fn fits_an_entry<T: Default + Clone + Send + Sync>() -> bool {
    size_of::<T>() <= 16 && align_of::<T>() <= 8
}

const _: () = assert!(fits_an_entry::<List>() && fits_an_entry::<Set>());
const _: () = assert!(fits_an_entry::<Hash>() && fits_an_entry::<SortedSet>());
