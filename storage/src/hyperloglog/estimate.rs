//! Otmar Ertl's improved estimator (arXiv:1702.01284), which needs no table of corrections.

use super::{INDEX_BITS, REGISTERS};
use std::f64::consts::LN_2;

/// The most zeros that a hash can show.
const ZEROS: usize = 64 - INDEX_BITS as usize;

pub fn cardinality(registers: &[u8; REGISTERS]) -> u64 {
    // Neighbours are often equal, and would wait for each other on a single counter.
    let mut tallies = [[0u16; 4]; 64];
    for four in registers.as_chunks::<4>().0 {
        for (lane, register) in four.iter().enumerate() {
            tallies[usize::from(register & 63)][lane] += 1;
        }
    }
    let histogram = tallies.map(|lanes| f64::from(lanes.iter().sum::<u16>()));
    let all = REGISTERS as f64;
    let saturated = all * tau((all - histogram[ZEROS + 1]) / all);
    let sum = histogram[1..=ZEROS].iter().rfold(saturated, |sum, count| (sum + count) * 0.5);
    let estimate = (0.5 / LN_2 * all * all / (sum + all * sigma(histogram[0] / all))).round();
    // C converts what is out of range to the least integer.
    estimate.min(2f64.powi(63)) as u64
}

/// Adds terms until they no longer change the sum.
fn converge(mut sum: f64, mut term: impl FnMut() -> f64) -> f64 {
    loop {
        let next = sum + term();
        if next == sum {
            return sum;
        }
        sum = next;
    }
}

fn sigma(share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let (mut power, mut weight) = (share, 0.5);
    converge(share, || {
        (power, weight) = (power * power, weight * 2.0);
        power * weight
    })
}

fn tau(share: f64) -> f64 {
    if share == 0.0 || share == 1.0 {
        return 0.0;
    }
    let (mut root, mut weight) = (share, 1.0);
    converge(1.0 - share, || {
        (root, weight) = (root.sqrt(), weight * 0.5);
        -(1.0 - root).powi(2) * weight
    }) / 3.0
}
