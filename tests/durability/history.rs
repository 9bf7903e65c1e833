//! One client's endless writes, whose data shows exactly which of them took effect.

use std::ops::Range;

use ostraca_test_support::{Client, encode, keys_on_distinct_shards};

const PIPELINE: u64 = 20;

pub struct History {
    /// Four that are set in turn, four that MSET sets, and four that a transaction increments.
    keys: [String; 12],
    pub acknowledged: u64,
}

impl History {
    pub fn new(client: usize) -> Self {
        Self { keys: keys_on_distinct_shards(&format!("client{client}:")), acknowledged: 0 }
    }

    fn commands(&self, step: u64) -> Vec<String> {
        let keys = &self.keys;
        match step % 3 {
            0 => vec![format!("SET {} {}", keys[step as usize % 4], step + 1)],
            1 => vec![
                keys[4..8]
                    .iter()
                    .fold("MSET".into(), |text, key| format!("{text} {key} {}", step + 1)),
            ],
            _ => {
                let increments = keys[8..].iter().map(|key| format!("INCRBY {key} 3"));
                ["MULTI".into()].into_iter().chain(increments).chain(["EXEC".into()]).collect()
            }
        }
    }

    fn values_after(steps: u64) -> [u64; 12] {
        let mut values = [0; 12];
        for step in steps.saturating_sub(12)..steps {
            let keys: Range<usize> =
                [step as usize % 4..step as usize % 4 + 1, 4..8, 8..12][step as usize % 3].clone();
            values[keys].fill(step + 1);
        }
        values
    }

    /// Writes one pipeline. Returns false if a step went unanswered or was refused.
    pub fn advance(&mut self, client: &mut Client) -> bool {
        let steps =
            (self.acknowledged..self.acknowledged + PIPELINE).map(|step| self.commands(step));
        let steps: Vec<_> = steps.collect();
        let bytes: Vec<u8> = steps.iter().flatten().flat_map(encode).collect();
        client.try_write(&bytes).is_ok()
            && steps.iter().all(|commands| {
                let is_done = commands
                    .iter()
                    .all(|_| client.try_read().is_ok_and(|(reply, _)| !reply.is_error()));
                self.acknowledged += u64::from(is_done);
                is_done
            })
    }

    /// Checks that the server holds a prefix of at least `promised` steps, and goes on from there.
    #[track_caller]
    pub fn resume(&mut self, client: &mut Client, promised: u64) {
        let reply = client.call(format!("MGET {}", self.keys.join(" ")));
        let values = reply
            .items()
            .iter()
            .map(|value| if value.is_null() { 0 } else { value.integer() as u64 });
        let values: Vec<_> = values.collect();
        let steps = *values.iter().max().unwrap();
        assert_eq!(values, Self::values_after(steps), "not a prefix of the writes");
        assert!(steps >= promised, "{steps} writes survived of {promised}");
        self.acknowledged = steps;
    }
}
