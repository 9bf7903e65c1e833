//! The loops of two workers, of which the second can lend the first its connections and nap.
//! [`super::crowding`] says when.
//!
//! Invariant: a front is served by one thread at a time, and cannot tell which. The first lets go
//! of the borrowed one before any command runs, so the second can have it back however long that
//! takes.

use super::crowding::{Crowding, NAP, Reading, Times};
use super::front::Front;
use super::worker::Worker;
use crate::engine::Mail;
use crate::server::Server;
use crate::{clock, lock};
use crossbeam_utils::CachePadded;
use mio::{Poll, Registry};
use rustix::event::{PollFd, PollFlags, Timespec};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

pub struct Pair<'s> {
    server: &'s Server,
    workers: [usize; 2],
    /// The second's front. That thread keeps it locked, unless it is lent.
    front: CachePadded<Mutex<Front<'s>>>,
    /// Is readable when that front has events.
    events: Registry,
    is_lent: AtomicBool,
    /// The first has nothing to do for either front.
    is_first_asleep: AtomicBool,
    /// For each thread, where the kernel tells its [`Times`].
    time_files: [OnceLock<PathBuf>; 2],
}

impl<'s> Pair<'s> {
    /// `poll` is the second's.
    pub fn new(server: &'s Server, workers: [usize; 2], poll: Poll) -> io::Result<Self> {
        let events = poll.registry().try_clone()?;
        let front = Mutex::new(Front::new(server, workers[1], poll)).into();
        let (is_lent, is_first_asleep, time_files) = Default::default();
        Ok(Self { server, workers, front, events, is_lent, is_first_asleep, time_files })
    }

    pub fn work_as_first(&self, poll: Poll) {
        let mut worker = self.begin(0);
        let mut own = Front::new(self.server, self.workers[0], poll);
        loop {
            if !self.is_lent.load(Relaxed) {
                own.wait();
                worker.serve(&mut own);
                continue;
            }
            own.look();
            if !(worker.serve(&mut own) | self.serve_borrowed(&mut worker, &mut own)) {
                self.wait_for_both(&mut own);
            }
        }
    }

    pub fn work_as_second(&self) {
        let (mut worker, mut crowding) = (self.begin(1), Crowding::default());
        let setting = || self.server.regime.get().config.lend_connections;
        loop {
            let mut front = lock(&self.front);
            loop {
                front.wait();
                worker.serve(&mut front);
                if crowding.is_due(front.now()) && crowding.should_lend(setting(), self.read()) {
                    break;
                }
            }
            self.server.workers[self.workers[1]].stats.counters.ostraca_lendings.add(1);
            drop(front);
            self.is_lent.store(true, Relaxed);
            // Any mail makes the first look up.
            self.server.send(self.workers[0], Mail::Drain(self.workers[0]));
            loop {
                std::thread::sleep(NAP);
                if crowding.should_take_back(setting(), self.read()) {
                    break;
                }
            }
            self.is_lent.store(false, Relaxed);
        }
    }

    fn begin(&self, member: usize) -> Worker<'s> {
        let file = || std::fs::canonicalize("/proc/thread-self/schedstat").unwrap_or_default();
        self.time_files[member].get_or_init(file);
        Worker::new(self.server, self.workers[member])
    }

    fn borrow(&self) -> Option<MutexGuard<'_, Front<'s>>> {
        self.is_lent.load(Relaxed).then(|| self.front.try_lock().ok())?
    }

    /// Returns whether there was anything to do.
    fn serve_borrowed(&self, worker: &mut Worker<'s>, own: &mut Front<'s>) -> bool {
        let has_work = self.borrow().is_some_and(|mut front| {
            front.look();
            worker.gather(&mut front)
        });
        if worker.execute(own)
            && let Some(mut front) = self.borrow()
        {
            front.read_mail();
        }
        has_work
    }

    fn wait_for_both(&self, own: &mut Front<'s>) {
        let Some(theirs) = self.borrow().map(|mut front| front.park()) else { return };
        let patience = [own.park(), theirs].into_iter().flatten().min();
        if patience != Some(Duration::ZERO) {
            let timeout = patience.and_then(|patience| Timespec::try_from(patience).ok());
            let mut fronts = [own.events(), &self.events].map(|it| PollFd::new(it, PollFlags::IN));
            self.is_first_asleep.store(true, Relaxed);
            // An interruption only brings the next look forward.
            _ = rustix::event::poll(&mut fronts, timeout.as_ref());
            self.is_first_asleep.store(false, Relaxed);
        }
    }

    fn read(&self) -> Reading<impl FnOnce() -> Option<[Times; 2]>> {
        let counters = |worker: usize| &self.server.workers[worker].stats.counters;
        let times = |member: usize| {
            let text = std::fs::read_to_string(self.time_files[member].get()?).ok()?;
            let mut numbers = text.split(' ').map(|number| number.parse().ok());
            Some(Times { running: numbers.next()??, waiting: numbers.next()?? })
        };
        Reading {
            now: clock::now(),
            reads: self.workers.map(|worker| counters(worker).total_reads_processed.get()),
            is_first_asleep: self.is_first_asleep.load(Relaxed),
            times: move || Some([times(0)?, times(1)?]),
        }
    }
}
