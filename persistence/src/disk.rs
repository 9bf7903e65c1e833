//! The few things that are done to a folder, so that tests can cut, fill and fail a disk.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

/// One folder. Changes to its names are durable only after [`Disk::sync`].
pub trait Disk: Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;
    /// The file's bytes, and how many there are for now.
    fn open(&self, name: &str) -> io::Result<(Box<dyn Read + Send>, u64)>;
    /// An empty file, in place of any other of that name.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Shortens a file, durably.
    fn cut(&self, name: &str, length: u64) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// A file that only grows. One thread may sync it while another appends.
pub trait DiskFile: Send + Sync {
    /// Returns how many of the bytes it took.
    fn append(&self, bytes: &[u8]) -> io::Result<usize>;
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

pub struct LocalDisk {
    path: PathBuf,
    folder: File,
}

impl LocalDisk {
    pub fn new(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.canonicalize()?, folder: File::open(path)? })
    }

    /// Keeps every other writer out of the folder for as long as this value lives.
    pub fn lock(&self) -> io::Result<()> {
        self.folder.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another ostraca is using this folder"),
            TryLockError::Error(error) => error,
        })
    }
}

impl Disk for LocalDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.path)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open(&self, name: &str) -> io::Result<(Box<dyn Read + Send>, u64)> {
        let file = File::open(self.path.join(name))?;
        let length = file.metadata()?.len();
        Ok((Box::new(file), length))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::create(self.path.join(name))?))
    }

    fn cut(&self, name: &str, length: u64) -> io::Result<()> {
        let file = OpenOptions::new().write(true).open(self.path.join(name))?;
        file.set_len(length)?;
        file.sync_all()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.folder.sync_all()
    }
}

impl DiskFile for File {
    fn append(&self, bytes: &[u8]) -> io::Result<usize> {
        (&mut &*self).write(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
