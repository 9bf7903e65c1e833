//! The simulated server's folder: in memory, slow to sync, and able to stop at any change.

use super::memory_disk::MemoryDisk;
use super::scheduler;
use ostraca_persistence::{Disk, DiskFile, Lock};
use std::cell::RefCell;
use std::io::{self, Read};
use std::sync::{Arc, Mutex};
use std::time::Duration;

thread_local! {
    static MOUNTED: RefCell<Option<SlowDisk>> = const { RefCell::new(None) };
}

/// The disk that stands for every folder, in a simulation.
pub fn mounted_disk() -> Option<Arc<dyn Disk>> {
    let disk = MOUNTED.with_borrow(Clone::clone)?;
    Some(Arc::new(disk))
}

/// When the server crashes. Each count is of the occasions that pass first.
#[derive(Clone, Copy)]
pub enum Fuse {
    None,
    /// A change is a sync, a cut, a rename or a removal.
    BeforeChanges(u8),
    AfterRenames(u8),
    Blown,
}

#[derive(Clone)]
pub struct SlowDisk {
    memory: MemoryDisk,
    fuse: Arc<Mutex<Fuse>>,
}

impl SlowDisk {
    pub fn mount(memory: MemoryDisk, fuse: Fuse) -> Self {
        let disk = Self { memory, fuse: Arc::new(fuse.into()) };
        MOUNTED.set(Some(disk.clone()));
        disk
    }

    pub fn has_blown(&self) -> bool {
        matches!(*self.fuse.lock().unwrap(), Fuse::Blown)
    }

    fn burn(&self, shorten: impl FnOnce(Fuse) -> Option<Fuse>) {
        let mut fuse = self.fuse.lock().unwrap();
        *fuse = shorten(*fuse).unwrap_or(Fuse::Blown);
    }

    /// Other threads run before and after the change.
    fn slowly<T>(&self, change: impl FnOnce() -> T) -> T {
        let take_time = || {
            let mut random = scheduler::random();
            let most = if random.u8(..8) == 0 { 10_000 } else { 200 };
            scheduler::stall(Duration::from_micros(random.u64(..most)));
        };
        self.burn(|fuse| match fuse {
            Fuse::BeforeChanges(left) => left.checked_sub(1).map(Fuse::BeforeChanges),
            _ => Some(fuse),
        });
        take_time();
        let outcome = change();
        take_time();
        outcome
    }
}

impl Disk for SlowDisk {
    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.memory.list(folder)
    }

    fn open(&self, name: &str, offset: u64) -> io::Result<(Box<dyn Read + Send>, u64)> {
        self.memory.open(name, offset)
    }

    fn create_folder(&self, folder: &str) -> io::Result<()> {
        self.memory.create_folder(folder)
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        self.slowly(|| self.memory.link(from, to))
    }

    fn lock(&self, name: &str) -> io::Result<Lock> {
        self.memory.lock(name)
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        scheduler::pause();
        Ok(Box::new(SlowFile(self.clone(), self.memory.create(name)?)))
    }

    fn cut(&self, name: &str, length: u64) -> io::Result<()> {
        self.slowly(|| self.memory.cut(name, length))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.slowly(|| {
            self.burn(|fuse| match fuse {
                Fuse::AfterRenames(left) => left.checked_sub(1).map(Fuse::AfterRenames),
                _ => Some(fuse),
            });
            self.memory.rename(from, to)
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.slowly(|| self.memory.remove(name))
    }

    fn sync(&self, folder: &str) -> io::Result<()> {
        self.slowly(|| self.memory.sync(folder))
    }
}

struct SlowFile(SlowDisk, Box<dyn DiskFile>);

impl DiskFile for SlowFile {
    fn append(&self, bytes: &[u8]) -> io::Result<usize> {
        scheduler::pause();
        self.1.append(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.slowly(|| self.1.sync())
    }
}
