//! Judges whether one thread would serve a pair's connections better than two do.
//!
//! Where clients leave two busy workers about one core between them, each keeps losing it, and its
//! connections then wait for a scheduler tick. One thread does the same work without those waits,
//! and with less traffic between caches. Workers that have cores of their own never wait for one,
//! so nothing changes for them.

use ostraca_config::Lending;
use std::time::Duration;

/// Milliseconds over which the pair is watched.
const PERIOD: u64 = 20;
pub const NAP: Duration = Duration::from_millis(PERIOD);
/// A loan lasts this many naps. Then both threads work, to see whether there is more room now.
const NAPS: u32 = 50;
/// A front is busy from this many reads a millisecond.
const BUSY_READS: u64 = 5;
/// Two threads that get more cores than this are worth having.
const MOST_CORES: f32 = 1.25;
/// The share of the time for which a crowded thread is waiting for a core.
const CROWDED: f32 = 0.25;
/// If the first is crowded alone for this many naps, the pair was not its own rival, and two
/// threads get a larger share. They then keep it for this many periods.
const CROWDED_NAPS: u32 = 3;
const RESPITE: u32 = 50;

/// A thread's nanoseconds on a core, and in the queue for one.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub running: u64,
    pub waiting: u64,
}

pub struct Reading<T> {
    /// Unix milliseconds.
    pub now: i64,
    /// The counts of the two fronts.
    pub reads: [u64; 2],
    pub is_first_asleep: bool,
    /// Asks the kernel, which only a busy pair does.
    pub times: T,
}

/// Shares of a period.
struct Load {
    running: f32,
    waiting: [f32; 2],
}

#[derive(Default)]
pub struct Crowding {
    since: i64,
    reads: [u64; 2],
    /// Known only if both fronts were busy in the last period.
    times: Option<[Times; 2]>,
    /// The cores that the two threads have lately had. One poor period must not start a loan.
    usual_cores: f32,
    naps: u32,
    crowded_naps: u32,
    respite: u32,
}

impl Crowding {
    #[inline]
    pub fn is_due(&self, now: i64) -> bool {
        now.abs_diff(self.since) >= PERIOD
    }

    pub fn should_lend(
        &mut self,
        setting: Lending,
        reading: Reading<impl FnOnce() -> Option<[Times; 2]>>,
    ) -> bool {
        (self.naps, self.crowded_naps) = (0, 0);
        self.respite = self.respite.saturating_sub(1);
        let is_crowded = self.measure(reading).is_some_and(|Load { running, waiting }| {
            self.usual_cores += (running - self.usual_cores) / 4.0;
            running.max(self.usual_cores) <= MOST_CORES && waiting[0] + waiting[1] >= CROWDED
        });
        match setting {
            Lending::Auto => is_crowded && self.respite == 0,
            Lending::Always => true,
            Lending::Never => false,
        }
    }

    pub fn should_take_back(
        &mut self,
        setting: Lending,
        reading: Reading<impl FnOnce() -> Option<[Times; 2]>>,
    ) -> bool {
        // Slow commands are better shared, and one very slow one must not hold up both fronts.
        let is_held_up = !reading.is_first_asleep && !self.is_busy(1, &reading);
        let is_crowded = self.measure(reading).is_some_and(|load| load.waiting[0] >= CROWDED);
        self.naps += 1;
        self.crowded_naps = if is_crowded { self.crowded_naps + 1 } else { 0 };
        if self.crowded_naps == CROWDED_NAPS {
            self.respite = RESPITE;
            return true;
        }
        is_held_up || self.naps == NAPS || setting == Lending::Never
    }

    fn is_busy<T>(&self, front: usize, reading: &Reading<T>) -> bool {
        let reads = reading.reads[front].saturating_sub(self.reads[front]);
        reads / reading.now.abs_diff(self.since).max(1) >= BUSY_READS
    }

    /// Ends a period. Returns its load, if both fronts were busy in it and in the one before.
    fn measure(&mut self, reading: Reading<impl FnOnce() -> Option<[Times; 2]>>) -> Option<Load> {
        let is_busy = self.is_busy(0, &reading) && self.is_busy(1, &reading);
        let nanoseconds = reading.now.abs_diff(self.since).max(1) as f32 * 1e6;
        (self.since, self.reads) = (reading.now, reading.reads);
        let before = std::mem::replace(&mut self.times, is_busy.then(reading.times).flatten())?;
        let after = self.times?;
        let share = |at: usize, of: fn(Times) -> u64| {
            of(after[at]).saturating_sub(of(before[at])) as f32 / nanoseconds
        };
        Some(Load {
            running: share(0, |it| it.running) + share(1, |it| it.running),
            waiting: [0, 1].map(|at| share(at, |it| it.waiting)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a period brings: each front's reads, then each thread's percent running and waiting.
    type Period = ([u64; 2], [(u64, u64); 2]);

    const BUSY: [u64; 2] = [1000, 1000];
    const SHARING_A_CORE: Period = (BUSY, [(55, 40), (55, 40)]);
    const ALONE: Period = (BUSY, [(100, 0), (0, 15)]);
    const IDLE: Period = ([0, 0], [(0, 0), (0, 0)]);

    #[derive(Default)]
    struct Pair {
        crowding: Crowding,
        is_lent: bool,
        now: i64,
        reads: [u64; 2],
        times: [Times; 2],
    }

    impl Pair {
        /// Repeats the period until the front changes hands, and returns how many that took.
        fn changes_after(&mut self, setting: Lending, (reads, shares): Period) -> Option<u32> {
            (1..=200).find(|_| {
                self.now += PERIOD as i64;
                for at in 0..2 {
                    self.reads[at] += reads[at];
                    self.times[at].running += shares[at].0 * PERIOD * 10_000;
                    self.times[at].waiting += shares[at].1 * PERIOD * 10_000;
                }
                let Self { now, reads, times, .. } = *self;
                let is_first_asleep = shares[0].0 == 0;
                let reading = Reading { now, reads, is_first_asleep, times: || Some(times) };
                let changes = match self.is_lent {
                    true => self.crowding.should_take_back(setting, reading),
                    false => self.crowding.should_lend(setting, reading),
                };
                self.is_lent ^= changes;
                changes
            })
        }

        fn lent() -> Self {
            let mut pair = Self::default();
            assert_eq!(pair.changes_after(Lending::Auto, SHARING_A_CORE), Some(2));
            pair
        }
    }

    #[test]
    fn only_a_busy_pair_that_shares_about_one_core_lends() {
        for (period, why) in [
            ((BUSY, [(50, 2), (50, 2)]), "each has a core"),
            ((BUSY, [(100, 0), (60, 40)]), "two threads get much more than one core"),
            (([1000, 10], SHARING_A_CORE.1), "one front is quiet"),
            (IDLE, "nothing happens"),
        ] {
            assert_eq!(Pair::default().changes_after(Lending::Auto, period), None, "{why}");
        }
        assert_eq!(Pair::default().changes_after(Lending::Never, SHARING_A_CORE), None);
        assert_eq!(Pair::default().changes_after(Lending::Always, IDLE), Some(1));
    }

    #[test]
    fn one_poor_period_does_not_start_a_loan() {
        let mut pair = Pair::default();
        assert_eq!(pair.changes_after(Lending::Auto, (BUSY, [(100, 0), (80, 20)])), None);
        assert_eq!(pair.changes_after(Lending::Auto, SHARING_A_CORE), Some(6));
    }

    #[test]
    fn a_loan_ends_by_itself_and_is_renewed_after_one_period() {
        for period in [ALONE, IDLE] {
            assert_eq!(Pair::lent().changes_after(Lending::Auto, period), Some(NAPS));
        }
        let mut pair = Pair::lent();
        pair.changes_after(Lending::Auto, ALONE);
        assert_eq!(pair.changes_after(Lending::Auto, SHARING_A_CORE), Some(1));
        assert_eq!(pair.changes_after(Lending::Never, ALONE), Some(1));
    }

    #[test]
    fn slow_commands_end_a_loan_at_once() {
        for setting in [Lending::Auto, Lending::Always] {
            assert_eq!(Pair::lent().changes_after(setting, ([30, 30], ALONE.1)), Some(1));
        }
    }

    #[test]
    fn two_threads_keep_their_share_against_other_programs() {
        let mut pair = Pair::lent();
        let crowded_alone = (BUSY, [(50, 50), (0, 15)]);
        assert_eq!(pair.changes_after(Lending::Auto, crowded_alone), Some(CROWDED_NAPS));
        assert_eq!(pair.changes_after(Lending::Auto, SHARING_A_CORE), Some(RESPITE));
    }
}
