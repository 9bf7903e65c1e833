//! Which lane a key belongs to: its Redis Cluster slot, modulo the number of shards.

use ostraca_order::{Lane, LaneSet};

const SLOTS: usize = 16_384;
const CHUNK: usize = 8;

/// After eight tables of zeroes, the CRC-16/XMODEM of each byte followed by 0 to 7 zero bytes. With
/// these, the look-ups for a word do not wait for each other, as those of the usual one table do.
static CRC: [[u16; 256]; 2 * CHUNK] = {
    let mut tables = [[0; 256]; 2 * CHUNK];
    let mut byte = 0;
    while byte < 256 {
        let (mut crc, mut bit) = ((byte as u16) << 8, 0);
        while bit < 8 * CHUNK {
            crc = crc << 1 ^ if crc >> 15 == 1 { 0x1021 } else { 0 };
            tables[CHUNK + bit / 8][byte] = crc;
            bit += 1;
        }
        byte += 1;
    }
    tables
};

/// The checksum of the first `length` bytes of `word`, after bytes whose checksum is `carry`. The
/// others meet the tables of zeroes.
#[inline(always)]
fn word_crc(carry: u16, word: &[u8; CHUNK], length: usize) -> u16 {
    let (tables, carry) = (&CRC[length..length + CHUNK], carry.to_be_bytes());
    (0..CHUNK).fold(0, |crc, index| {
        let byte = word[index] ^ carry.get(index).unwrap_or(&0);
        crc ^ tables[CHUNK - 1 - index][usize::from(byte)]
    })
}

/// The checksum, and whether the bytes hold a `{`.
#[inline(always)]
fn crc16(bytes: &[u8]) -> (u16, bool) {
    const ONES: u64 = u64::MAX / 0xff;
    let braces = |word: &[u8; CHUNK]| {
        let others = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'{'));
        others.wrapping_sub(ONES) & !others & ONES << 7
    };
    let Some(first) = bytes.first_chunk() else {
        let add = |crc: u16, byte: &u8| crc << 8 ^ CRC[CHUNK][usize::from((crc >> 8) as u8 ^ byte)];
        return (bytes.iter().fold(0, add), bytes.contains(&b'{'));
    };
    let (_, words) = bytes.as_rchunks();
    let head = (word_crc(0, first, bytes.len() % CHUNK), braces(first));
    let add = |(crc, found), word| (word_crc(crc, word, CHUNK), found | braces(word));
    let (crc, found) = words.iter().fold(head, add);
    (crc, found != 0)
}

#[inline(always)]
fn slot(key: &[u8]) -> usize {
    let (whole, has_brace) = crc16(key);
    usize::from(if has_brace { tag_crc(key).unwrap_or(whole) } else { whole }) % SLOTS
}

#[inline(never)]
fn tag_crc(key: &[u8]) -> Option<u16> {
    tag(key).map(|tag| crc16(tag).0)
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

    #[inline(always)]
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
