//! The policies that keep keys in order, and so need a pointer or two for each.

use std::collections::VecDeque;

use super::{Policy, Shape};

/// New keys wait in a small queue. A key joins the main queue if it is read there, or if it returns
/// while it is a ghost: a key that was evicted recently.
pub struct S3Fifo {
    small: VecDeque<(u32, u32)>,
    small_bytes: usize,
    main: VecDeque<u32>,
    reads: Vec<u8>,
    /// For each key, its serial number among the ghosts, which tells how long ago it was evicted.
    ghost_numbers: Vec<usize>,
    ghosts: usize,
    budget: usize,
}

impl S3Fifo {
    pub fn new(shape: Shape) -> Self {
        Self {
            small: VecDeque::new(),
            small_bytes: 0,
            main: VecDeque::new(),
            reads: vec![0; shape.universe],
            ghost_numbers: vec![0; shape.universe],
            ghosts: 0,
            budget: shape.budget,
        }
    }
}

impl Policy for S3Fifo {
    /// An address in a ring, and a ghost's fingerprint.
    fn metadata_bytes(&self) -> u32 {
        6 + 4
    }

    fn hit(&mut self, key: u32) {
        self.reads[key as usize] = (self.reads[key as usize] + 1).min(3);
    }

    fn insert(&mut self, key: u32, bytes: u32) {
        let number = std::mem::take(&mut self.ghost_numbers[key as usize]);
        if number > 0 && self.ghosts - number < self.main.len() + self.small.len() {
            self.main.push_back(key);
        } else {
            self.small.push_back((key, bytes));
            self.small_bytes += bytes as usize;
        }
    }

    fn evict(&mut self) -> u32 {
        while self.small_bytes > self.budget / 10 {
            let (key, bytes) = self.small.pop_front().unwrap();
            self.small_bytes -= bytes as usize;
            if std::mem::take(&mut self.reads[key as usize]) == 0 {
                self.ghosts += 1;
                self.ghost_numbers[key as usize] = self.ghosts;
                return key;
            }
            self.main.push_back(key);
        }
        loop {
            let key = self.main.pop_front().unwrap();
            let Some(fewer) = self.reads[key as usize].checked_sub(1) else { return key };
            self.reads[key as usize] = fewer;
            self.main.push_back(key);
        }
    }
}

/// A clock hand moves from the oldest key to the newest, and evicts those unread since its last pass.
pub struct Sieve {
    behind: VecDeque<u32>,
    ahead: VecDeque<u32>,
    is_read: Vec<bool>,
}

impl Sieve {
    pub fn new(shape: Shape) -> Self {
        let is_read = vec![false; shape.universe];
        Self { behind: VecDeque::new(), ahead: VecDeque::new(), is_read }
    }
}

impl Policy for Sieve {
    /// Two addresses, since DEL and expiry unlink from the middle.
    fn metadata_bytes(&self) -> u32 {
        12
    }

    fn hit(&mut self, key: u32) {
        self.is_read[key as usize] = true;
    }

    fn insert(&mut self, key: u32, _: u32) {
        self.ahead.push_back(key);
    }

    fn evict(&mut self) -> u32 {
        loop {
            let key = self.ahead.pop_front().unwrap();
            let is_read = std::mem::take(&mut self.is_read[key as usize]);
            self.behind.extend(is_read.then_some(key));
            if self.ahead.is_empty() {
                std::mem::swap(&mut self.ahead, &mut self.behind);
            }
            if !is_read {
                return key;
            }
        }
    }
}
