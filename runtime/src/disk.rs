//! The file operations that persistence uses, as traits, so that tests can fill, fail or crash a
//! disk.

use crate::simulator::simulator;
use std::any::Any;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, IoSlice, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// A lock is tried for a second, because its holder may be about to exit.
const LOCK_ATTEMPTS: usize = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

/// Keeps other processes out until it is dropped.
pub type Lock = Box<dyn Any + Send>;

/// The folder `dir`. Names are relative to it, and `""` is the folder itself. Changes to the names
/// in a folder are durable only after [`Disk::sync`].
pub trait Disk: Send + Sync {
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// The file's bytes from `offset` on, and its whole size for now.
    fn open(&self, name: &str, offset: u64) -> io::Result<(Box<dyn Read + Send>, u64)>;
    /// An empty file, in place of any other of that name.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Succeeds if the folder exists already.
    fn create_folder(&self, folder: &str) -> io::Result<()>;
    /// Truncates a file to `length`, and syncs it.
    fn cut(&self, name: &str, length: u64) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Gives a file a second name.
    fn link(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self, folder: &str) -> io::Result<()>;
    /// Creates the file if need be. Fails with `WouldBlock` if another process holds the lock.
    fn lock(&self, name: &str) -> io::Result<Lock>;
}

/// A file that only grows. One thread may sync it while another appends.
pub trait DiskFile: Send + Sync {
    /// Returns how many of the bytes it took.
    fn append(&self, bytes: &[u8]) -> io::Result<usize>;
    /// Like [`Self::append`], for one or more segments that are not empty.
    fn append_vectored(&self, segments: &[IoSlice<'_>]) -> io::Result<usize> {
        self.append(&segments[0])
    }
    fn sync(&self) -> io::Result<()>;
}

impl Write for &dyn DiskFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The folder `dir`, or the simulator's disk.
pub fn open(dir: &Path) -> io::Result<Arc<dyn Disk>> {
    match simulator().and_then(|simulator| simulator.disk()) {
        Some(disk) => Ok(disk),
        None => Ok(Arc::new(LocalDisk::new(dir)?)),
    }
}

pub struct LocalDisk {
    path: PathBuf,
}

impl LocalDisk {
    pub fn new(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.canonicalize()? })
    }
}

impl Disk for LocalDisk {
    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.path.join(folder))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open(&self, name: &str, offset: u64) -> io::Result<(Box<dyn Read + Send>, u64)> {
        let mut file = File::open(self.path.join(name))?;
        let length = file.metadata()?.len();
        if offset > 0 {
            file.seek(SeekFrom::Start(offset))?;
        }
        Ok((Box::new(file), length))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::create(self.path.join(name))?))
    }

    fn create_folder(&self, folder: &str) -> io::Result<()> {
        fs::create_dir_all(self.path.join(folder))
    }

    fn cut(&self, name: &str, length: u64) -> io::Result<()> {
        let file = OpenOptions::new().write(true).open(self.path.join(name))?;
        file.set_len(length)?;
        file.sync_all()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        fs::hard_link(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self, folder: &str) -> io::Result<()> {
        match File::open(self.path.join(folder))?.sync_all() {
            // Some network and shared file systems cannot sync a directory, and say EINVAL.
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
            outcome => outcome,
        }
    }

    fn lock(&self, name: &str) -> io::Result<Lock> {
        let path = self.path.join(name);
        // NFS locks only a file that is open for writing. A folder, or another user's file, is not.
        let writable = OpenOptions::new().append(true).create(true).open(&path);
        let file = writable.or_else(|error| File::open(&path).or(Err(error)))?;
        for _ in 0..LOCK_ATTEMPTS {
            match file.try_lock() {
                Ok(()) => return Ok(Box::new(file)),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(ErrorKind::WouldBlock.into())
    }
}

impl DiskFile for File {
    fn append(&self, bytes: &[u8]) -> io::Result<usize> {
        (&mut &*self).write(bytes)
    }

    fn append_vectored(&self, segments: &[IoSlice<'_>]) -> io::Result<usize> {
        match segments {
            [bytes] => self.append(bytes),
            _ => (&mut &*self).write_vectored(segments),
        }
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
