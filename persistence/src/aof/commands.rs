//! The commands that reading an AOF yields.

/// A command of this size gets a buffer of its own, which can then become the stored value.
pub(super) const LARGE_COMMAND: usize = 256 * 1024;

/// Whole commands in RESP, in order: those of each buffer in `closed`, then those of `open`.
#[derive(Default)]
pub struct Commands {
    pub closed: Vec<Vec<u8>>,
    pub open: Vec<u8>,
}

impl Commands {
    pub(super) fn push_large(&mut self, command: Vec<u8>) {
        if !self.open.is_empty() {
            self.closed.push(std::mem::take(&mut self.open));
        }
        self.closed.push(command);
    }

    pub fn clear(&mut self) {
        self.closed.clear();
        self.open.clear();
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.closed.iter().chain([&self.open]).flatten().copied().collect()
    }
}
