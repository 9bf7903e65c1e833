//! The one hash of keys and members.

use siphasher::sip::SipHasher13;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

/// SCAN order shows bits of the hash, so a weak one would leak its seed and invite flooding.
static HASHER: LazyLock<SipHasher13> = LazyLock::new(|| {
    let entropy = RandomState::new();
    SipHasher13::new_with_keys(entropy.hash_one(0), entropy.hash_one(1))
});

/// Hashes with a secret that the whole process shares, so a hash serves every table.
#[inline]
pub fn hash(bytes: &[u8]) -> u64 {
    HASHER.hash(bytes)
}
