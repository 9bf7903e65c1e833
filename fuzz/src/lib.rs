//! What the fuzz targets share. README.md says what each checks.

pub mod folder;
pub mod grammar;
pub mod json;
pub mod server;

use cap::Cap;
use std::alloc::System;
use std::fs;
use std::path::{Path, PathBuf};

/// No input of a few kilobytes needs more. libFuzzer's own limit on allocations works only under a
/// sanitizer, and its limit on resident memory misses what is reserved but never touched.
#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, 512 << 20);

/// Fills the corpus that the command line names, if it is empty.
pub fn seed<S: AsRef<[u8]>>(seeds: impl FnOnce() -> Vec<S>) {
    let is_empty = |path: &PathBuf| fs::read_dir(path).is_ok_and(|mut it| it.next().is_none());
    let Some(corpus) = std::env::args_os().map(PathBuf::from).find(is_empty) else { return };
    for (number, seed) in seeds().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

/// A file or folder of the repository.
pub fn project_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Cuts `bytes` at the first `separator`. Without one, the second half is empty.
pub fn split_once(bytes: &[u8], separator: u8) -> (&[u8], &[u8]) {
    let mut halves = bytes.splitn(2, |byte| *byte == separator);
    (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
}
