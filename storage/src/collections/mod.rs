//! Hashes, lists, sets and sorted sets.
