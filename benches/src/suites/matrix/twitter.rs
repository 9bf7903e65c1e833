//! A mix of key sizes, value sizes, TTLs, writes and skew, after Twitter's cache clusters.
//!
//! The figures are from the statistics for March 2020 in <https://github.com/twitter/cache-trace>
//! (CC BY 4.0), by Juncheng Yang, Yao Yue and K. V. Rashmi: "A large scale analysis of hundreds of
//! in-memory cache clusters at Twitter", OSDI 2020. Every kind of write becomes a SET.

use fastrand::Rng;

use crate::load::Sequence;

/// Each cluster that has a published skew and at least 4,000 requests a second: thousands of
/// requests a second, mean bytes of a key and of a value, the commonest TTL in seconds, the
/// percentage of writes, and Zipf's alpha.
const CLUSTERS: &[(f64, usize, usize, u32, u32, f64)] = &[
    (11.4, 80, 267, 240, 0, 2.68),
    (12.2, 21, 68, 345_600, 0, 1.49),
    (5.3, 67, 2439, 60, 7, 1.10),
    (12.6, 44, 252, 520, 2, 1.88),
    (18.8, 32, 39, 7_200, 0, 1.68),
    (4.2, 24, 170, 432_000, 3, 1.49),
    (4.4, 44, 1030, 300, 80, 0.30),
    (5.8, 96, 414, 86_400, 35, 1.30),
    (9.0, 18, 102, 30, 100, 0.02),
    (17.5, 18, 115, 3_600, 5, 1.79),
    (26.4, 18, 37, 43_200, 2, 2.10),
    (5.6, 26, 55, 432_000, 3, 1.37),
    (8.7, 35, 224, 120, 64, 0.27),
    (5.3, 32, 699, 1_209_600, 0, 1.37),
    (19.0, 49, 28, 2_592_000, 4, 0.99),
    (24.6, 66, 8, 8_000_640, 15, 1.06),
    (9.1, 45, 85, 10_800, 6, 1.50),
    (10.7, 36, 799, 3_600, 13, 1.23),
    (7.3, 41, 138, 60, 98, 0.00),
    (10.5, 24, 1118, 38_520, 1, 1.35),
    (9.1, 23, 78, 2_592_000, 5, 1.22),
    (4.2, 72, 20134, 20, 37, 0.43),
    (6.3, 44, 155, 28_800, 50, 0.86),
    (5.2, 44, 171, 28_800, 50, 0.85),
    (6.8, 40, 4703, 600, 4, 1.60),
    (9.4, 25, 22, 2_592_000, 1, 1.41),
    (9.5, 44, 267, 172_800, 0, 2.06),
    (10.4, 44, 221, 172_800, 10, 1.97),
    (24.2, 20, 273, 86_400, 6, 1.21),
];
/// A cluster gets this many keys for each thousand requests a second.
const KEYS_PER_RATE: f64 = 500.0;
const REQUESTS: usize = 1 << 21;

/// A sequence that writes every key once, and one of the clusters' requests.
pub fn sequences() -> [Sequence; 2] {
    let (mut templates, mut filling, mut ranks) = (Vec::new(), Vec::new(), Vec::new());
    for (index, &(rate, key_bytes, value_bytes, ttl, _, alpha)) in CLUSTERS.iter().enumerate() {
        let key = format!("c{index:02}:{}######", "k".repeat(key_bytes - 10));
        templates.extend([format!("GET {key}"), format!("SET {key} @{value_bytes} EX {ttl}")]);
        let keys = 0..(rate * KEYS_PER_RATE) as u32;
        filling.extend(keys.clone().map(|key| (2 * index as u32 + 1, key)));
        ranks.push(running_sums(keys.map(|rank| f64::from(rank + 1).powf(-alpha))));
    }
    let (rates, mut rng) = (running_sums(CLUSTERS.iter().map(|it| it.0)), Rng::with_seed(1));
    let request = |_| {
        let cluster = pick(&rates, &mut rng);
        let is_write = rng.u32(..100) < CLUSTERS[cluster].4;
        (2 * cluster as u32 + u32::from(is_write), pick(&ranks[cluster], &mut rng) as u32)
    };
    [filling, (0..REQUESTS).map(request).collect()]
        .map(|steps| Sequence { templates: templates.clone(), steps })
}

fn running_sums(weights: impl Iterator<Item = f64>) -> Vec<f64> {
    let add = |sum: &mut f64, weight| {
        *sum += weight;
        Some(*sum)
    };
    weights.scan(0.0, add).collect()
}

fn pick(sums: &[f64], rng: &mut Rng) -> usize {
    let point = rng.f64() * sums[sums.len() - 1];
    sums.partition_point(|below| *below < point)
}

#[test]
fn every_requested_key_is_filled_and_clusters_come_at_their_rates() {
    let [filling, requests] = sequences();
    let filled: std::collections::HashSet<_> = filling.steps.into_iter().collect();
    assert!(
        requests.steps.iter().step_by(64).all(|&(kind, key)| filled.contains(&(kind | 1, key)))
    );
    let first = requests.steps.iter().filter(|(kind, _)| *kind < 2).count() as f64;
    let share = CLUSTERS[0].0 / CLUSTERS.iter().map(|it| it.0).sum::<f64>();
    assert!((first / REQUESTS as f64 / share - 1.0).abs() < 0.02);
}
