use super::limit;
use super::model::replay;
use super::record::{Round, Run, median_write, parse};

fn run(shards: &[usize], time: u64) -> Run {
    Run { shards: shards.to_vec(), time }
}

/// `each` rounds for each worker, all from one connection. A round has an empty batch on its
/// worker's shard, until `change` says otherwise.
fn rounds(workers: usize, each: usize, change: impl Fn(&mut Round)) -> Vec<Round> {
    let round = |index: usize| {
        let (worker, after) = (index % workers, index.checked_sub(workers).into_iter().collect());
        let mut round = Round { worker, after, runs: vec![run(&[worker], 0)], ..Round::default() };
        change(&mut round);
        round
    };
    (0..workers * each).map(round).collect()
}

#[test]
fn one_core_takes_the_sum_of_the_pieces() {
    let rounds = rounds(1, 10, |round| {
        let (after, runs) = (round.after.clone(), vec![run(&[0], 4), run(&[0, 1], 8)]);
        let times = Round { plan: 1, ticket: 2, encode: 16, commit: 32, ..Round::default() };
        *round = Round { after, runs, write: 64, deliver: 128, ..times };
    });
    let replay = replay(&rounds, 1);
    assert_eq!([replay.elapsed, replay.work], [2550, 2550]);
    assert_eq!([replay.ticket_lock, replay.commit, replay.busiest_worker], [20, 640, 1290]);
}

#[test]
fn independent_workers_scale_linearly() {
    let change = |round: &mut Round| {
        round.plan = 30;
        round.runs[0].time = 50;
        round.deliver = 20;
    };
    let replay = replay(&rounds(64, 10, change), 64);
    assert_eq!([replay.elapsed, replay.work], [1000, 64_000]);
    assert_eq!(limit(&replay, 64), "the cores");
}

#[test]
fn the_ticket_lock_admits_one_round_at_a_time() {
    let change = |round: &mut Round| {
        round.plan = 90;
        round.ticket = 10;
    };
    assert_eq!(replay(&rounds(4, 10, change), 4).elapsed, 10 * 100 + 3 * 10);
    let replay = replay(&rounds(64, 10, change), 64);
    assert_eq!(replay.elapsed, 90 + 640 * 10);
    assert_eq!(limit(&replay, 64), "the ticket lock");
}

#[test]
fn a_hot_shard_runs_one_batch_at_a_time() {
    let replay = replay(&rounds(16, 10, |round| round.runs = vec![run(&[0], 10)]), 16);
    assert_eq!([replay.elapsed, replay.busiest_shard], [1600, 1600]);
    assert_eq!(limit(&replay, 16), "a shard");
}

#[test]
fn idle_cores_share_one_round_and_a_barrier_waits_for_all_its_shards() {
    let runs = vec![run(&[0], 10), run(&[1], 30), run(&[0, 1], 5), run(&[0], 7), run(&[2], 40)];
    let replay = replay(&[Round { runs, ..Round::default() }], 4);
    assert_eq!([replay.elapsed, replay.busiest_shard, replay.work], [42, 42, 92]);
}

#[test]
fn rounds_that_wait_for_commit_share_a_write() {
    let change = |round: &mut Round| {
        round.plan = 1 + round.worker as u64;
        round.commit = 10;
        round.write = 100;
        round.awaits_commit = true;
    };
    // Seven rounds commit while the first is being written, and then share a write.
    let replay = replay(&rounds(8, 1, change), 8);
    assert_eq!([replay.elapsed, replay.commit], [1 + 10 + 2 * 100, 2 * 100]);
    assert_eq!(limit(&replay, 8), "commit");
}

#[test]
fn only_replies_that_await_commit_wait_for_an_earlier_slow_round() {
    for (awaits_commit, elapsed) in [(false, 100), (true, 150)] {
        let slow = Round { runs: vec![run(&[0], 100)], ..Round::default() };
        let quick = Round { worker: 1, plan: 1, runs: vec![run(&[1], 1)], ..Round::default() };
        let quick = Round { deliver: 50, awaits_commit, ..quick };
        assert_eq!(replay(&[slow, quick], 2).elapsed, elapsed);
    }
}

#[test]
fn a_round_waits_for_the_earlier_replies_of_its_connections() {
    for (after, elapsed) in [(vec![], 100), (vec![0], 200)] {
        let first = Round { runs: vec![run(&[0], 100)], ..Round::default() };
        let second = Round { worker: 1, after, runs: vec![run(&[1], 100)], ..Round::default() };
        assert_eq!(replay(&[first, second], 2).elapsed, elapsed);
    }
}

#[test]
fn a_record_gives_its_whole_rounds() {
    let text = "deliver 9 4 0\nserve 5 1\nrun 3 5 0\nplan 10 5 1 70 71\nticket 2 5\nrun 4 5 0 1\n\
        encode 6 5\nfinish 1 5\ncommit 7 5\nplan 20 6 1 71\nticket 2 6\nrun 8 6 1\ncommit 3 6\n\
        release 2\nwrite 50\ndeliver 11 5 1\ndeliver 12 6 0\nplan 9 7 0 72\nplan 1 8 0\ndeliver 1 8 0\n";
    let shared = Round { worker: 1, ticket: 2, write: 30, own_write: 10, ..Round::default() };
    let runs = vec![run(&[0], 3), run(&[0, 1], 4)];
    let first = Round { plan: 15, runs, encode: 6, commit: 8, deliver: 11, ..shared.clone() };
    let runs = vec![run(&[1], 8)];
    let second = Round { after: vec![0], plan: 20, runs, commit: 5, deliver: 12, ..shared };
    assert_eq!(parse(text, 30).unwrap(), [Round { awaits_commit: true, ..first }, second]);
    assert_eq!(median_write("write 9\nserve 1 0\nwrite 2\nwrite 4\n").unwrap(), 4);
    assert!(parse("nap 1 2\n", 0).is_err());
}
