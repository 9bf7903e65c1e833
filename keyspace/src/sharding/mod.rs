//! Which shard a key belongs to: its Redis Cluster slot, modulo the number of shards.

#[cfg(target_arch = "x86_64")]
mod carryless;
mod checksum;

use checksum::Checksum;
use ostraca_order::{ShardId, ShardSet};

pub(crate) const SLOTS: usize = 16_384;

/// A key's Redis Cluster slot.
#[inline]
pub fn slot_of(key: &[u8]) -> u16 {
    slot(Checksum::detect(), key) as u16
}

pub fn has_hash_tag(key: &[u8]) -> bool {
    tag(key).is_some()
}

#[inline(always)]
fn slot(checksum: Checksum, key: &[u8]) -> usize {
    let (whole, has_brace) = checksum.of(key);
    usize::from(if has_brace { tag_crc(checksum, key).unwrap_or(whole) } else { whole }) % SLOTS
}

#[inline(never)]
fn tag_crc(checksum: Checksum, key: &[u8]) -> Option<u16> {
    tag(key).map(|tag| checksum.of(tag).0)
}

fn tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
}

/// Shards `0..shards` hold keys. The next id is the control shard's.
#[derive(Clone, Copy)]
pub struct Sharding {
    shards: usize,
    /// Turns the modulo into two multiplications.
    reciprocal: u32,
    data: ShardSet,
    checksum: Checksum,
}

impl Sharding {
    pub fn new(shards: usize) -> Self {
        let reciprocal = (u32::MAX / shards as u32).wrapping_add(1);
        Self { shards, reciprocal, data: (0..shards).collect(), checksum: Checksum::detect() }
    }

    pub fn shards(&self) -> usize {
        self.shards
    }

    #[inline(always)]
    pub fn shard_of(&self, key: &[u8]) -> ShardId {
        if self.shards == 1 {
            return 0;
        }
        let fraction = self.reciprocal.wrapping_mul(slot(self.checksum, key) as u32);
        ((u64::from(fraction) * self.shards as u64) >> 32) as ShardId
    }

    #[inline(always)]
    pub fn slot_of(&self, key: &[u8]) -> u16 {
        slot(self.checksum, key) as u16
    }

    /// Runs `work`, which asks for many shards, with the instructions that suit that.
    #[inline(always)]
    pub fn in_bulk(&self, work: impl FnOnce(&Self)) {
        let local = *self;
        self.checksum.run(
            #[inline(always)]
            move || work(&local),
        );
    }

    pub fn control(&self) -> ShardId {
        self.shards
    }

    /// The worker that is woken for a shard's work when no other thread runs it.
    pub fn owner(&self, shard_id: ShardId) -> usize {
        shard_id % self.shards
    }

    pub fn data(&self) -> ShardSet {
        self.data
    }

    pub fn everything(&self) -> ShardSet {
        let mut shards = self.data;
        shards.insert(self.control());
        shards
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slot(key: &[u8]) -> usize {
        super::slot(Checksum::detect(), key)
    }

    #[test]
    fn slots_are_those_of_redis_cluster() {
        assert_eq!(slot(b"123456789"), 0x31c3);
        assert_eq!(slot(b"a{123456789}b{c}"), 0x31c3);
        assert_ne!(slot(b"{}{123456789}"), 0x31c3);
    }

    #[test]
    fn a_shard_is_the_slot_modulo_the_shards() {
        for shards in 1..=256 {
            let sharding = Sharding::new(shards);
            for key in (0..300u16).map(u16::to_be_bytes) {
                assert_eq!(sharding.shard_of(&key), slot(&key) % shards);
            }
        }
    }
}
