//! Seeded inputs for the tests that compare each collection with a simple model.

use super::Limits;
use crate::Random;

/// Runs `test` with default and tiny limits, over few and many distinct elements.
pub fn for_each_case(mut test: impl FnMut(&mut Case)) {
    for seed in 0..12 {
        let tiny = Limits {
            hash_max_listpack_entries: 6,
            set_max_intset_entries: 8,
            set_max_listpack_entries: 6,
            zset_max_listpack_entries: 6,
            list_max_listpack_size: 4,
            ..Limits::default()
        };
        let limits = if seed % 2 == 0 { Limits::default() } else { tiny };
        let universe = [5, 100, 8000][seed % 3];
        let random = Random::with_seed(seed as u64);
        test(&mut Case { random, limits, universe, steps: 1000 + universe * 2, text: seed >= 6 });
    }
}

pub struct Case {
    pub random: Random,
    pub limits: Limits,
    pub steps: usize,
    universe: usize,
    text: bool,
}

impl Case {
    pub fn element(&mut self) -> Vec<u8> {
        let n = self.random.usize(..self.universe);
        match n % 50 {
            _ if !self.text => ((n as i64 - 3) << (n % 7 * 8)).to_string().into_bytes(),
            0 => Vec::new(),
            49 if self.universe > 100 => format!("{n:>0$}", n * 2).into_bytes(),
            1..10 => n.to_string().into_bytes(),
            _ => format!("member:{n}").into_bytes(),
        }
    }

    /// Mostly true in the first half of a run, and mostly false in the second.
    pub fn grows(&mut self, step: usize) -> bool {
        self.random.u8(..10) < if step < self.steps / 2 { 8 } else { 1 }
    }

    /// Whether to take a clone at this step, to be checked at the end.
    pub fn is_checkpoint(&self, step: usize) -> bool {
        step < 20 || step.is_multiple_of(self.steps / 10)
    }
}

/// Follows a cursor until it comes back to 0.
pub fn follow(mut step: impl FnMut(u64) -> u64) {
    let mut cursor = step(0);
    while cursor != 0 {
        cursor = step(cursor);
    }
}
