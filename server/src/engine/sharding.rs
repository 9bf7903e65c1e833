//! Which lane a key belongs to: its Redis Cluster slot, modulo the number of shards.

use ostraca_order::{Lane, LaneSet};

const SLOTS: usize = 16_384;
const CHUNK: usize = 16;

/// The CRC-16/XMODEM of each byte followed by 0 to 15 zeroes. With these, the look-ups for a
/// short key do not wait for each other, as those of the usual one table do.
static CRC: [[u16; 256]; CHUNK] = {
    let mut tables = [[0; 256]; CHUNK];
    let mut byte = 0;
    while byte < 256 {
        let (mut crc, mut bit) = ((byte as u16) << 8, 0);
        while bit < 8 * CHUNK {
            crc = crc << 1 ^ if crc >> 15 == 1 { 0x1021 } else { 0 };
            tables[bit / 8][byte] = crc;
            bit += 1;
        }
        byte += 1;
    }
    tables
};

/// The checksum, and whether the bytes hold a `{`.
#[inline]
fn crc16(bytes: &[u8]) -> (u16, bool) {
    let (mut crc, mut has_brace) = (0u16, false);
    // Only the first chunk is short, so the others have the two bytes that the carry needs.
    for chunk in bytes.rchunks(CHUNK).rev() {
        let [high, low] = crc.to_be_bytes();
        crc = CRC[CHUNK - 1][usize::from(high)] ^ CRC[CHUNK - 2][usize::from(low)];
        for (table, byte) in CRC.iter().zip(chunk.iter().rev()) {
            crc ^= table[usize::from(*byte)];
            has_brace |= *byte == b'{';
        }
    }
    (crc, has_brace)
}

#[inline]
fn slot(key: &[u8]) -> usize {
    let (whole, has_brace) = crc16(key);
    let crc = if has_brace { tag(key).map_or(whole, |tag| crc16(tag).0) } else { whole };
    usize::from(crc) % SLOTS
}

fn tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
}

/// Lanes `0..shards` hold keys. One more holds the control shard.
pub struct Sharding {
    shards: usize,
    /// Turns the modulo into two multiplications.
    reciprocal: u32,
    data: LaneSet,
}

impl Sharding {
    pub fn new(shards: usize) -> Self {
        let reciprocal = (u32::MAX / shards as u32).wrapping_add(1);
        Self { shards, reciprocal, data: (0..shards).collect() }
    }

    pub fn shards(&self) -> usize {
        self.shards
    }

    #[inline]
    pub fn lane(&self, key: &[u8]) -> Lane {
        if self.shards == 1 {
            return 0;
        }
        let fraction = self.reciprocal.wrapping_mul(slot(key) as u32);
        ((u64::from(fraction) * self.shards as u64) >> 32) as Lane
    }

    pub fn control(&self) -> Lane {
        self.shards
    }

    /// The worker that drains a lane when nobody borrows it.
    pub fn owner(&self, lane: Lane) -> usize {
        lane % self.shards
    }

    pub fn data(&self) -> LaneSet {
        self.data
    }

    pub fn everything(&self) -> LaneSet {
        let mut lanes = self.data;
        lanes.insert(self.control());
        lanes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_those_of_redis_cluster() {
        assert_eq!(slot(b"123456789"), 0x31c3);
        assert_eq!(slot(b"a{123456789}b{c}"), 0x31c3);
        assert_ne!(slot(b"{}{123456789}"), 0x31c3);
        let bitwise = |bytes: &[u8]| {
            let shift = |crc: u16, _| crc << 1 ^ ((crc >> 15) * 0x1021);
            bytes.iter().fold(0, |crc, byte| (0..8).fold(crc ^ u16::from(*byte) << 8, shift))
        };
        let bytes: Vec<u8> = (0..70u8).map(|byte| byte.wrapping_mul(37)).collect();
        (0..70).for_each(|end| assert_eq!(crc16(&bytes[..end]).0, bitwise(&bytes[..end])));
    }

    #[test]
    fn a_lane_is_the_slot_modulo_the_shards() {
        for shards in 1..=256 {
            let sharding = Sharding::new(shards);
            for key in (0..300u16).map(u16::to_be_bytes) {
                assert_eq!(sharding.lane(&key), slot(&key) % shards);
            }
        }
    }
}
