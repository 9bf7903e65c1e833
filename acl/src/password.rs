//! Passwords, kept only as their SHA-256 hashes.
//!
//! Invariant: a login compares hashes in constant time.

use std::collections::HashMap;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::RuleError;

#[derive(Clone, Copy, PartialEq, Eq, std::hash::Hash)]
pub(crate) struct Hash([u8; 32]);

impl Hash {
    pub fn of(password: &[u8]) -> Self {
        Self(Sha256::digest(password).into())
    }

    pub fn from_hex(text: &[u8]) -> Result<Self, RuleError> {
        let mut hash = [0; 32];
        let is_valid = !text.iter().any(u8::is_ascii_uppercase)
            && hex::decode_to_slice(text, &mut hash).is_ok();
        is_valid.then_some(Self(hash)).ok_or(RuleError::BadHash)
    }
}

/// A user's passwords.
#[derive(Clone, Default)]
pub(crate) struct Passwords {
    /// Each with the value of `added` when it came, since ACL LIST shows the oldest first.
    hashes: HashMap<Hash, u64>,
    added: u64,
}

impl Passwords {
    pub fn add(&mut self, hash: Hash) {
        self.hashes.entry(hash).or_insert(self.added);
        self.added += 1;
    }

    pub fn remove(&mut self, hash: Hash) -> Result<(), RuleError> {
        self.hashes.remove(&hash).map(drop).ok_or(RuleError::NoSuchPassword)
    }

    /// The map's own lookup would not compare in constant time.
    pub fn contains(&self, hash: Hash) -> bool {
        self.hashes.keys().any(|known| known.0.ct_eq(&hash.0).into())
    }

    pub fn to_hex(&self) -> Vec<String> {
        let mut hashes: Vec<_> = self.hashes.iter().collect();
        hashes.sort_unstable_by_key(|(_, order)| **order);
        hashes.into_iter().map(|(hash, _)| hex::encode(hash.0)).collect()
    }
}

/// ACL GENPASS: `bits` from the system's generator, rounded up to whole hex digits. `None` unless
/// there are 1 to 4096 of them.
pub fn generate_password(bits: i64) -> Option<String> {
    let digits = (1..=4096).contains(&bits).then(|| (bits as usize).div_ceil(4))?;
    let mut bytes = vec![0; digits.div_ceil(2)];
    getrandom::fill(&mut bytes).expect("the system has a random number generator");
    Some(hex::encode(bytes)[..digits].into())
}

#[cfg(test)]
mod tests {
    use super::generate_password;

    #[test]
    fn generated_passwords_have_the_length_asked_for() {
        let lengths = [0, 5, 4096, 4097].map(|bits| generate_password(bits).map(|it| it.len()));
        assert_eq!(lengths, [None, Some(2), Some(1024), None]);
        assert_ne!(generate_password(256), generate_password(256));
    }
}
