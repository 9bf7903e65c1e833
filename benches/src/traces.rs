//! Seeded sequences of reads, for a cache that holds about a sixth of `keys`.

use fastrand::Rng;

/// The usual number of keys.
pub const KEYS: u32 = 1_000_000;
/// The size of a value, or the mean where they differ.
pub const VALUE_BYTES: u32 = 256;
/// Reads for each key. Those of the first quarter only warm the cache.
const READS: u32 = 8;

pub struct Trace {
    pub name: &'static str,
    generate: fn(u32, &mut Rng) -> Vec<u32>,
    has_mixed_sizes: bool,
}

pub const TRACES: [Trace; 4] = [
    Trace { name: "Zipf 0.9, scans, moving", generate: skewed, has_mixed_sizes: false },
    Trace { name: "The same, mixed sizes", generate: skewed, has_mixed_sizes: true },
    Trace { name: "Loop", generate: looping, has_mixed_sizes: false },
    Trace { name: "Recent", generate: recent, has_mixed_sizes: false },
];

impl Trace {
    /// The reads that warm the cache, and those that count.
    pub fn reads(&self, keys: u32) -> [Vec<u32>; 2] {
        let mut warming = (self.generate)(keys, &mut Rng::with_seed(1));
        let counted = warming.split_off(warming.len() / 4);
        [warming, counted]
    }

    pub fn value_bytes(&self, key: u32) -> u32 {
        const MIXED: [u32; 8] = [16, 32, 32, 64, 112, 256, 512, 1024];
        const _: () = assert!(16 + 32 + 32 + 64 + 112 + 256 + 512 + 1024 == 8 * VALUE_BYTES);
        if self.has_mixed_sizes { MIXED[(hash(key) >> 24) as usize % 8] } else { VALUE_BYTES }
    }
}

pub fn hash(key: u32) -> u64 {
    Rng::with_seed(key.into()).u64(..)
}

/// Zipf 0.9. After each `keys` reads, a quarter of the keys are replaced by new ones of the same
/// popularity, and a scan reads enough one-time keys to fill half the cache.
fn skewed(keys: u32, rng: &mut Rng) -> Vec<u32> {
    let mut sum = 0.0;
    let add = |rank| {
        sum += f64::from(rank).powf(-0.9);
        sum
    };
    let cumulative: Vec<f64> = (1..=keys).map(add).collect();
    let (mut reads, scan) = (Vec::new(), keys / 12);
    for phase in 0..READS {
        reads.extend((0..keys).map(|_| {
            let point = rng.f64() * sum;
            let rank = cumulative.partition_point(|below| *below < point) as u32;
            rank + keys * ((phase + rank % 4) / 4)
        }));
        reads.extend((0..scan).map(|step| READS * keys + phase * scan + step));
    }
    reads
}

/// The same keys in the same order, half as many again as the cache holds.
fn looping(keys: u32, _: &mut Rng) -> Vec<u32> {
    (0..READS * keys).map(|read| read % (keys / 4)).collect()
}

/// One read in five is of a new key. The others pick an earlier key, with exponentially
/// distributed age (on average a third of the cache), so frequency does not predict reads.
fn recent(keys: u32, rng: &mut Rng) -> Vec<u32> {
    let read = |read: u32| {
        let distance = -(1.0 - rng.f64()).ln() * f64::from(keys / 18);
        (read / 5).saturating_sub(if read.is_multiple_of(5) { 0 } else { distance as u32 })
    };
    (0..READS * keys).map(read).collect()
}
