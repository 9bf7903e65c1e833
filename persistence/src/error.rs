//! What can be wrong with a file, and where.

use std::io;

/// What is wrong with some bytes.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("the data ends too soon")]
    Truncated,
    #[error("{0}")]
    Corrupt(&'static str),
    /// Sound, but not something that ostraca can hold.
    #[error("{0}")]
    Unsupported(String),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{file}: {source}")]
    Io { file: String, source: io::Error },
    #[error("{file}, at byte {offset}: {fault}")]
    At { file: String, offset: u64, fault: Fault },
    #[error("{0}")]
    Refused(String),
    #[error("another ostraca is using {0}")]
    Locked(String),
}

/// Adds a file's name to a failure of the disk.
pub(crate) trait InFile<T> {
    fn in_file(self, file: &str) -> Result<T, Error>;
}

impl<T> InFile<T> for io::Result<T> {
    fn in_file(self, file: &str) -> Result<T, Error> {
        self.map_err(|source| Error::Io { file: file.to_owned(), source })
    }
}

/// Turns the absence of a file into `None`.
pub(crate) fn if_present<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Io { source, .. }) if source.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

#[inline]
pub(crate) fn ensure(holds: bool, otherwise: &'static str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::Corrupt(otherwise)) }
}
