//! Makes a busy worker a batch thread, which does not preempt others when it wakes.
//!
//! Where clients share the machine, an ordinary worker takes the core of the very client that woke
//! it, for a request or two at a time. A batch thread finds a whole round waiting instead. It has
//! the same share of the processor, and starts at once on a free core. A worker with little to do
//! stays ordinary, so that its few clients never wait behind another program.
#![allow(unsafe_code)]

/// Milliseconds over which a worker's load is judged.
const PERIOD: i64 = 20;
/// The turns of connections in a period that make a worker busy: 10,000 a second.
const BUSY_TURNS: usize = 200;

#[derive(Default)]
pub struct Scheduling {
    since: i64,
    turns: usize,
    is_busy: bool,
    is_switched: bool,
}

impl Scheduling {
    #[inline]
    pub fn note_turns(&mut self, turns: usize, now: i64) {
        self.turns += turns;
        let periods = now.abs_diff(self.since) as usize / PERIOD as usize;
        if let Some(rate) = self.turns.checked_div(periods) {
            // Half the rate keeps it busy, so that it does not flap. A long silence ends that.
            self.set_busy(periods < 4 && rate >= BUSY_TURNS >> u8::from(self.is_busy));
            (self.since, self.turns) = (now, 0);
        }
    }

    fn set_busy(&mut self, is_busy: bool) {
        if std::mem::replace(&mut self.is_busy, is_busy) == is_busy {
            return;
        }
        match is_busy {
            true => self.is_switched = switch(libc::SCHED_OTHER, libc::SCHED_BATCH),
            false if self.is_switched => _ = switch(libc::SCHED_BATCH, libc::SCHED_OTHER),
            false => {}
        }
    }
}

/// Changes this thread's policy, unless the operator has chosen another. Returns whether it did.
fn switch(from: libc::c_int, to: libc::c_int) -> bool {
    // SAFETY: a `sched_param` is plain integers, so zeroes are a valid one, which the call only
    // reads. Neither call touches any other memory.
    unsafe {
        libc::sched_getscheduler(0) == from
            && libc::sched_setscheduler(0, to, &std::mem::zeroed()) == 0
    }
}

#[test]
fn a_worker_is_a_batch_thread_only_while_it_is_busy() {
    let policy = || {
        let status = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
        status.rsplit_once(") ").unwrap().1.split(' ').nth(38).unwrap().parse::<i32>().unwrap()
    };
    let (mut scheduling, mut now) = (Scheduling::default(), 0);
    for (turns, expected) in [
        (BUSY_TURNS - 1, libc::SCHED_OTHER),
        (BUSY_TURNS, libc::SCHED_BATCH),
        (BUSY_TURNS / 2, libc::SCHED_BATCH),
        (BUSY_TURNS / 2 - 1, libc::SCHED_OTHER),
    ] {
        now += PERIOD;
        scheduling.note_turns(turns, now);
        assert_eq!(policy(), expected, "{turns} turns");
    }
    scheduling.note_turns(100 * BUSY_TURNS, now + 5 * PERIOD);
    assert_eq!(policy(), libc::SCHED_OTHER, "after a burst and a silence");
}
