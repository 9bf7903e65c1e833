//! Model checks of the hand-offs to and from the pool: `RUSTFLAGS="--cfg loom" cargo test`.
//!
//! No wait times out under loom, so a lost wake-up shows as a deadlock.
#![cfg(loom)]

use loom::sync::mpsc::channel;
use loom::thread;
use ostraca_order::{JobQueue, Pipe};
use std::sync::Arc;
use std::time::Duration;

const FOR_EVER: Option<Duration> = Some(Duration::MAX);

#[test]
fn every_job_runs_once_while_threads_start_and_end() {
    for most_threads in [1, 2] {
        loom::model(move || {
            let (queue, mut threads) = (Arc::new(JobQueue::new(most_threads)), Vec::new());
            for job in 0..3 {
                if queue.push(job) {
                    let queue = Arc::clone(&queue);
                    threads.push(thread::spawn(move || {
                        Vec::from_iter(std::iter::from_fn(|| queue.pop(|| None)))
                    }));
                }
            }
            let mut done: Vec<_> = threads.into_iter().flat_map(|it| it.join().unwrap()).collect();
            done.sort();
            assert_eq!(done, [0, 1, 2]);
        });
    }
}

#[test]
fn an_idle_thread_is_woken_for_a_job() {
    loom::model(|| {
        let queue = Arc::new(JobQueue::new(1));
        assert!(queue.push(1));
        let own = Arc::clone(&queue);
        let thread = thread::spawn(move || [(); 3].map(|()| own.pop(|| FOR_EVER)));
        assert!(!queue.push(2) && !queue.push(3));
        assert_eq!(thread.join().unwrap(), [Some(1), Some(2), Some(3)]);
        assert!(!queue.is_backed_up());
    });
}

#[test]
fn a_consumer_gets_every_item_and_then_the_end() {
    loom::model(|| {
        let (pipe, (wake, woken)) = (Arc::new(Pipe::default()), channel());
        let own = Arc::clone(&pipe);
        let producer = thread::spawn(move || {
            for item in 0..2 {
                own.push(item);
                wake.send(()).unwrap();
                own.wait_for_room(1, || FOR_EVER);
            }
            own.finish("end");
            wake.send(()).unwrap();
        });
        let (mut items, mut wakes) = (Vec::new(), 0);
        loop {
            match pipe.pop() {
                Ok(item) => items.push(item),
                Err(Some(_)) => break,
                Err(None) => {
                    woken.recv().unwrap();
                    wakes += 1;
                }
            }
        }
        assert_eq!(items, [0, 1]);
        producer.join().unwrap();
        for _ in wakes..3 {
            woken.recv().unwrap();
        }
    });
}

#[test]
fn a_consumer_that_leaves_releases_the_producer() {
    loom::model(|| {
        let pipe = Arc::new(Pipe::<_, ()>::default());
        let own = Arc::clone(&pipe);
        let producer = thread::spawn(move || {
            own.push(1);
            own.wait_for_room(1, || FOR_EVER);
            own.is_cancelled()
        });
        pipe.cancel();
        assert!(producer.join().unwrap());
        assert_eq!(pipe.pop(), Err(None));
    });
}
