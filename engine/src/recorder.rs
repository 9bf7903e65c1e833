//! Records the CPU time of each piece of the workers' work, for `DEBUG RECORD`. The benchmarks
//! replay the record on more cores than the machine has.
//!
//! Invariant: a hook ends a piece, and charges it with the thread's CPU time since its last hook.
//! While the recorder is off, a hook is one load and one branch, and none runs per command.
//!
//! A record has a line for each piece: its kind, its nanoseconds, and the numbers below. The pieces
//! of one shard are in the order in which they ran, and so are those of commit.
//!
//! | Kind | Numbers | The work |
//! | --- | --- | --- |
//! | `plan` | ticket, worker, client ids | Reading and planning a round |
//! | `ticket` | ticket | Holding the ticket lock |
//! | `run` | ticket, shards | A shard batch, or a barrier |
//! | `encode` | ticket | Sorting and encoding the round's effects |
//! | `finish` | ticket | Queueing the round for commit |
//! | `commit` | ticket | Applying its effects |
//! | `release` | | Mailing the rounds that waited for the AOF, in a turn to commit |
//! | `write` | | Writing the AOF for the commits since the last `write`, between turns |
//! | `deliver` | ticket, 1 if it waited for commit | Merging and sending the replies |
//! | `serve` | worker | Anything else, such as writing to a replica |

use crate::Round;
use ostraca_keyspace::Shard;
use ostraca_runtime::{clock, lock};
use std::cell::Cell;
use std::fmt::Write;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// The recorder gives up, and frees the record, past this size.
const MOST_BYTES: usize = 64 << 20;

static IS_ON: AtomicBool = AtomicBool::new(false);
/// How many recordings have started.
static RECORDINGS: AtomicU64 = AtomicU64::new(0);
/// The nanoseconds that reading the clock adds to an interval.
static CLOCK_COST: AtomicU64 = AtomicU64::new(0);
static RECORD: Mutex<Option<String>> = Mutex::new(None);

thread_local! {
    /// The recording in which this thread last resumed its stopwatch, and its CPU time then.
    static RESUMED: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
    /// The time of the current piece, up to the last pause.
    static SPENT: Cell<u64> = const { Cell::new(0) };
    /// The time of a `plan` piece whose ticket is not known yet.
    static PLANNED: Cell<u64> = const { Cell::new(0) };
}

/// Starts a new record.
pub fn start() {
    let mut costs = [0; 101].map(|_| {
        let before = clock::thread_cpu_nanoseconds();
        clock::thread_cpu_nanoseconds() - before
    });
    costs.sort_unstable();
    CLOCK_COST.store(costs[costs.len() / 2], Relaxed);
    RECORDINGS.fetch_add(1, Relaxed);
    *lock(&RECORD) = Some(String::new());
    IS_ON.store(true, Relaxed);
}

/// Returns the record, or `None` if none was started or it grew too large.
pub fn stop() -> Option<String> {
    IS_ON.store(false, Relaxed);
    lock(&RECORD).take()
}

/// Leaves `work` out of the record. Sleeping and waking depend on the cores that the machine has.
#[inline(always)]
pub fn omit(work: impl FnOnce()) {
    if_on(pause);
    work();
    if_on(resume);
}

/// The thread has just taken the ticket lock.
#[inline(always)]
pub(crate) fn planned() {
    if_on(|| {
        pause();
        PLANNED.set(PLANNED.get() + SPENT.take());
        resume();
    });
}

#[inline(always)]
pub(crate) fn ticketed(round: &Round) {
    if_on(|| {
        pause();
        let clients = round.batches.iter().map(|batch| batch.client.reference.id);
        let numbers = [round.ticket(), round.worker as u64].into_iter().chain(clients);
        append("plan", PLANNED.take(), numbers);
        append("ticket", SPENT.take(), [round.ticket()]);
        resume();
    });
}

/// The thread must still hold the shards.
#[inline(always)]
pub(crate) fn ran(round: &Round, shards: &[Box<Shard>]) {
    if_on(|| end("run", [round.ticket()].into_iter().chain(shards.iter().map(|it| it.id as u64))));
}

/// Ends an `encode`, `finish` or `commit` piece.
#[inline(always)]
pub(crate) fn step(kind: &str, ticket: u64) {
    if_on(|| end(kind, [ticket]));
}

#[inline(always)]
pub(crate) fn released() {
    if_on(|| end("release", []));
}

#[inline(always)]
pub(crate) fn wrote() {
    if_on(|| end("write", []));
}

#[inline(always)]
pub fn delivered(round: &Round) {
    if_on(|| {
        // A round without shards has no ticket, so its time goes to the worker's next piece.
        if !ostraca_order::Plan::shard_ids(&round.plan).is_empty() {
            end("deliver", [round.ticket(), round.awaits_commit().into()]);
        }
    });
}

#[inline(always)]
pub fn served(worker: usize) {
    if_on(|| end("serve", [worker as u64]));
}

#[inline(always)]
fn if_on(hook: impl FnOnce()) {
    #[cold]
    #[inline(never)]
    fn call(hook: impl FnOnce()) {
        hook();
    }
    if IS_ON.load(Relaxed) {
        call(hook);
    }
}

fn end(kind: &str, numbers: impl IntoIterator<Item = u64>) {
    pause();
    append(kind, SPENT.take(), numbers);
    resume();
}

fn pause() {
    let (now, (recording, since)) = (clock::thread_cpu_nanoseconds(), RESUMED.get());
    if recording == RECORDINGS.load(Relaxed) {
        SPENT.set(SPENT.get() + (now - since).saturating_sub(CLOCK_COST.load(Relaxed)));
    }
}

fn resume() {
    let recording = RECORDINGS.load(Relaxed);
    if RESUMED.get().0 != recording {
        SPENT.set(0);
        PLANNED.set(0);
    }
    RESUMED.set((recording, clock::thread_cpu_nanoseconds()));
}

fn append(kind: &str, nanoseconds: u64, numbers: impl IntoIterator<Item = u64>) {
    let mut record = lock(&RECORD);
    let Some(text) = &mut *record else { return };
    text.push_str(kind);
    for number in [nanoseconds].into_iter().chain(numbers) {
        write!(text, " {number}").expect("a string takes any text");
    }
    text.push('\n');
    if text.len() > MOST_BYTES {
        IS_ON.store(false, Relaxed);
        *record = None;
    }
}
