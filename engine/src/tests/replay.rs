//! Replayed writes hold only the shards that they need, and give the result of their order.

use super::harness::Harness;
use crate::{Mail, ReplayBatch};
use ostraca_order::ShardSet;
use ostraca_protocol::{Args, Limits, encode_command, parse};
use std::sync::Arc;

/// Replays `writes` as one batch. `&` joins those of a transaction. Returns the tasks' shards.
fn replay(harness: &Harness, writes: &[String]) -> Vec<ShardSet> {
    const LIMITS: Limits = Limits { max_bulk: 100, authenticated: true };
    let engine = harness.engine;
    let (mut bytes, mut spans, mut commands) = (Vec::new(), Vec::new(), Vec::new());
    for (index, write) in writes.iter().flat_map(|unit| unit.split(" & ").enumerate()) {
        let (start, first) = (bytes.len(), spans.len());
        encode_command(&mut bytes, write.split(' ').collect::<Vec<_>>().iter());
        parse(&bytes, start, LIMITS, &mut spans).unwrap();
        let command = engine.commands.resolve(Args::new(&bytes, &spans[first..])).ok().unwrap();
        commands.push((command, first..spans.len(), index > 0));
    }
    let mut batch = ReplayBatch::new(bytes, spans);
    for (command, spans, continues) in commands {
        batch.add(engine, command, 0, spans);
        if continues {
            batch.continue_transaction();
        }
    }
    let tasks = Arc::new(batch).tasks(engine, &engine.internal_client, |_| true, |_, _| ());
    let shards = tasks.iter().map(|task| task.shards).collect();
    engine.mail.send(0, Mail::Tasks(tasks));
    harness.connect().receive();
    shards
}

fn widths(tasks: &[ShardSet]) -> Vec<usize> {
    tasks.iter().map(ShardSet::len).collect()
}

#[test]
fn only_cross_shard_writes_and_what_lies_between_them_run_in_the_barrier() {
    let harness = Harness::new(4, &[]);
    harness.enable_aof();
    let others = |from| (from..from + 100).map(|number| format!("SET key{number} 1"));
    let mut writes = vec!["SET a 1".to_owned(), "RENAME a b".into()];
    writes.extend(others(0).chain(["INCR b".into(), "RENAME b c".into()]));
    writes.extend(others(100).chain(["INCR c".into()]));
    assert_eq!(widths(&replay(&harness, &writes)), [1, 1, 1, 1, 2, 1, 2, 1]);
    assert_eq!(harness.writes()[201..], ["RENAME a b", "INCR b", "RENAME b c", "INCR c"]);
    assert_eq!(harness.connect().send("GET c; DBSIZE"), "$1 3 :201");
}

#[test]
fn a_transaction_holds_several_shards_only_if_one_of_its_commands_does() {
    let harness = Harness::new(4, &[]);
    assert_eq!(widths(&replay(&harness, &["SET a 1 & SET b 1 & SET c 1".into()])), [1, 1, 1]);
    assert_eq!(widths(&replay(&harness, &["INCR c & RENAME a b & INCR c".into()])), [3]);
}

#[test]
fn a_batch_leaves_what_its_writes_would_one_by_one() {
    const FORMS: [&str; 10] = [
        "RPUSH $ #",
        "RPUSH $ #",
        "RPUSH $ #",
        "LPOP $",
        "LMOVE $ $ LEFT RIGHT",
        "COPY $ $ REPLACE",
        "DEL $ $",
        "RPUSH $ # & RPUSH $ #",
        "RPUSH $ # & RENAME $ $ & LPUSH $ #",
        "SET w1 # & SET w2 #",
    ];
    const RARE: [&str; 2] = ["SWAPDB 0 1", "SORT $ BY nosort GET w* STORE $"];
    let keys: Vec<_> = (0..24).map(|number| format!("k{number}")).collect();
    let read: Vec<_> = keys.iter().map(|key| format!("LRANGE {key} 0 -1")).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for workers in [1, 2, 4, 64] {
        let (parallel, serial) = (Harness::new(workers, &[]), Harness::new(1, &[]));
        for _ in 0..100 {
            let mut writes = Vec::new();
            for _ in 0..30 {
                let forms = if random.u8(..40) == 0 { &RARE[..] } else { &FORMS };
                let words = random.choice(forms).unwrap().split(' ').map(|word| match word {
                    "$" => random.choice(&keys).unwrap().clone(),
                    "#" => random.u8(1..10).to_string(),
                    _ => word.into(),
                });
                writes.push(words.collect::<Vec<_>>().join(" "));
            }
            replay(&parallel, &writes);
            for write in writes.iter().flat_map(|unit| unit.split(" & ")) {
                serial.connect().send(write);
            }
            let [found, expected] =
                [&parallel, &serial].map(|it| it.connect().send(&read.join("; ")));
            assert_eq!(found, expected, "{workers} workers: {writes:?}");
        }
    }
}
