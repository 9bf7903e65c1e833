//! The one hash of keys and members.

#[cfg(target_arch = "x86_64")]
mod vectors;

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

/// The keys that [`hash_batch`] takes.
pub const HASH_BATCH: usize = 8;

/// The [`hash`] of each key. Keys of about one length share vector instructions.
#[inline]
pub fn hash_batch(keys: &[&[u8]; HASH_BATCH]) -> [u64; HASH_BATCH] {
    #[cfg(target_arch = "x86_64")]
    if let Some(hashes) = vectors::hash(HASHER.keys(), keys) {
        return hashes;
    }
    keys.map(hash)
}

#[test]
fn keys_hash_together_as_they_do_alone() {
    let mut random = crate::Random::with_seed(1);
    let bytes: Vec<u8> = (0..600).map(|_| random.u8(..)).collect();
    for (shortest, spread) in (0..300).flat_map(|length| [(length, 1), (length, 8), (length, 20)]) {
        let key = |_| &bytes[random.usize(..200)..][..shortest + random.usize(..spread)];
        let keys = std::array::from_fn(key);
        assert_eq!(hash_batch(&keys), keys.map(hash), "{keys:?}");
    }
}
