//! Clean restarts of simulated servers, through the shutdown and the start that ship.

use super::disk::{Fuse, SlowDisk};
use super::memory_disk::MemoryDisk;
use super::scheduler;
use crate::host::Server;
use crate::{assembly, durability, repl, shutdown};
use ostraca_config::ShutdownOptions;
use ostraca_engine::cron;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// One run of a server's process.
pub struct Process {
    pub server: Arc<Server>,
    pub disk: MemoryDisk,
    pub has_exited: AtomicBool,
}

/// A server's present process.
pub struct Slot(RefCell<Arc<Process>>);

pub fn wait_until(mut is_reached: impl FnMut() -> bool) {
    while !is_reached() {
        scheduler::sleep(Duration::from_millis(20));
    }
}

impl Process {
    fn new(server: Arc<Server>, disk: MemoryDisk) -> Arc<Self> {
        Arc::new(Self { server, disk, has_exited: false.into() })
    }

    /// Loads the disk, and starts the cron.
    pub fn boot(self: &Arc<Self>) {
        SlowDisk::mount(self.disk.clone(), Fuse::None);
        durability::start(&self.server.durability).unwrap();
        wait_until(|| !self.server.engine.state().loading);
        let process = Arc::clone(self);
        scheduler::spawn(move || {
            while !process.has_exited.load(Relaxed) {
                assembly::tick(&process.server);
                scheduler::sleep(cron::PERIOD);
            }
        });
    }

    /// The replid and the offset.
    pub fn position(&self) -> (String, u64) {
        let primary = self.server.replication.primary();
        (primary.backlog().replid().into(), primary.backlog().offset())
    }
}

impl Slot {
    pub fn new(server: Arc<Server>) -> Self {
        Self(Process::new(server, MemoryDisk::default()).into())
    }

    pub fn get(&self) -> Arc<Process> {
        Arc::clone(&self.0.borrow())
    }

    /// Shuts down as on a signal, cuts the power, and boots `next` from what is left. Returns the
    /// old process. An emptied replica would go back to older data, so it is left running.
    pub fn restart(&self, saves: bool, next: impl FnOnce() -> Arc<Server>) -> Option<Arc<Process>> {
        let (old, exits) = (self.get(), scheduler::exits());
        let (server, (sender, decided)) = (Arc::clone(&old.server), std::sync::mpsc::channel());
        old.server.engine.run_global(move |db| {
            let is_emptied = db.state().role.is_emptied;
            _ = sender.send(is_emptied);
            let options = ShutdownOptions { save: saves.then_some(true), ..Default::default() };
            if !is_emptied
                && !repl::delay_shutdown(&server.replication, db, options, false, |_| None)
            {
                let listeners = &server.acceptor.listeners;
                shutdown::shut_down(&server.durability, listeners, db, options, None);
            }
        });
        if ostraca_runtime::threads::receive(&decided).unwrap() {
            return None;
        }
        wait_until(|| scheduler::exits() > exits);
        old.has_exited.store(true, Relaxed);
        let new = Process::new(next(), old.disk.after_power_cut(&mut scheduler::random()));
        new.boot();
        repl::start(&new.server.replication);
        self.0.replace(new);
        Some(old)
    }
}
