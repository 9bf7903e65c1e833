//! Which processors the threads may use, and how long each thread has used them. No simulator
//! stands in here, since nothing that the server does depends on it.

use nix::sched::{CpuSet, sched_setaffinity};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{Pid, getpid, gettid};
use std::io;
use std::time::Duration;

/// Confines this thread, and those that it starts later, to these processors.
pub fn confine_to(processors: impl IntoIterator<Item = usize>) -> io::Result<()> {
    let mut set = CpuSet::new();
    for processor in processors {
        set.set(processor)?;
    }
    Ok(sched_setaffinity(Pid::from_raw(0), &set)?)
}

/// The CPU time of one thread, which any other can read. The thread itself pays nothing for it.
#[derive(Clone, Copy)]
pub struct ThreadClock(Pid);

/// Linux's kinds of CPU clock. The first two advance in ticks.
#[derive(Clone, Copy)]
enum Kind {
    UserAndSystem = 0,
    User = 1,
    Exact = 2,
}

impl ThreadClock {
    pub fn of_this_thread() -> Self {
        Self(gettid())
    }

    pub fn of_main_thread() -> Self {
        Self(getpid())
    }

    pub fn total(self) -> Duration {
        self.read(Kind::Exact)
    }

    pub fn user_and_system(self) -> [Duration; 2] {
        let user = self.read(Kind::User);
        [user, self.read(Kind::UserAndSystem).saturating_sub(user)]
    }

    fn read(self, kind: Kind) -> Duration {
        // This is the id that `pthread_getcpuclockid` makes, which offers only the exact kind.
        const PER_THREAD: i32 = 4;
        let id = ClockId::from_raw(!self.0.as_raw() << 3 | PER_THREAD | kind as i32);
        clock_gettime(id).map_or(Duration::ZERO, Duration::from)
    }
}
