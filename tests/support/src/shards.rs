//! Where keys live: a key's shard is its Redis Cluster slot modulo the number of workers.

pub fn shard_of(key: impl AsRef<[u8]>, workers: usize) -> usize {
    let key = key.as_ref();
    let crc = hash_tag(key).unwrap_or(key).iter().fold(0u16, |crc, &byte| {
        (0..8).fold(crc ^ (u16::from(byte) << 8), |crc, _| (crc << 1) ^ ((crc >> 15) * 0x1021))
    });
    usize::from(crc % 16384) % workers
}

fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
    let tag = &rest[..rest.iter().position(|&byte| byte == b'}')?];
    (!tag.is_empty()).then_some(tag)
}

/// Names that start with `prefix`. With 4 workers, the one at index `i` is on shard `i % 4`.
pub fn keys_on_distinct_shards<const N: usize>(prefix: &str) -> [String; N] {
    let mut names = (0..100_000).map(|number| format!("{prefix}{number}"));
    std::array::from_fn(|index| {
        names.find(|name| shard_of(name, 4) == index % 4).expect("a prefix without a hash tag")
    })
}

#[test]
fn slots_are_those_of_redis_cluster() {
    assert_eq!(shard_of("123456789", 16384), 0x31c3);
    assert_eq!(shard_of("a{123456789}b", 16384), 0x31c3);
}
