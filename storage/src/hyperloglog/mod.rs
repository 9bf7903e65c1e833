//! HyperLogLogs, in the strings that Redis uses for them, byte for byte.
//!
//! Invariant: any bytes are safe. Users can write these strings, so a bad one is an error.
//!
//! ```text
//! "HYLL" | 0 dense, 1 sparse | 3 unused | cached count, little-endian, top bit: stale | registers
//! ```
//!
//! Dense registers take six bits each, lowest bit first. Sparse ones are runs.

mod estimate;
mod sparse;
#[cfg(test)]
mod tests;

pub use sparse::Run;

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const HEADER: usize = 16;
const DENSE_LENGTH: usize = HEADER + REGISTERS * 6 / 8;
const ENCODING: usize = 4;
const STALE: u8 = 0x80;

/// The runs of a sparse string do not cover the registers exactly.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupt;

/// Whether a string has the header and length of a HyperLogLog. Everything else here requires it.
pub fn is_valid(bytes: &[u8]) -> bool {
    bytes.len() >= HEADER
        && bytes.starts_with(b"HYLL")
        && (bytes[ENCODING] == 1 || (is_dense(bytes) && bytes.len() == DENSE_LENGTH))
}

pub fn is_dense(bytes: &[u8]) -> bool {
    bytes[ENCODING] == 0
}

pub fn empty() -> Vec<u8> {
    let mut bytes = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\0".to_vec();
    Run { value: 0, length: REGISTERS }.encode(&mut bytes);
    bytes
}

pub fn cached_count(bytes: &[u8]) -> Option<u64> {
    let count = u64::from_le_bytes(*bytes[8..].first_chunk()?);
    (bytes[HEADER - 1] & STALE == 0).then_some(count)
}

pub fn cache_count(bytes: &mut [u8], count: u64) {
    bytes[8..HEADER].copy_from_slice(&count.to_le_bytes());
}

pub fn forget_count(bytes: &mut [u8]) {
    bytes[HEADER - 1] |= STALE;
}

/// The runs of a sparse string.
pub fn runs(bytes: &[u8]) -> impl Iterator<Item = Run> {
    sparse::runs(bytes).map(|(_, run)| run)
}

/// The effect of adding one element: it raises one register to at least some value.
#[derive(Clone, Copy)]
pub struct Observation {
    index: usize,
    value: u8,
}

impl Observation {
    pub fn of(element: &[u8]) -> Self {
        let hash = murmur2::murmur64a(element, 0xadc8_3b19);
        let rest = hash >> INDEX_BITS | 1 << (64 - INDEX_BITS);
        Self { index: hash as usize % REGISTERS, value: rest.trailing_zeros() as u8 + 1 }
    }

    /// Whether [`Observation::apply`] would change the string.
    pub fn is_news(self, bytes: &[u8]) -> Result<bool, Corrupt> {
        let known = if is_dense(bytes) {
            dense_register(bytes, self.index)
        } else {
            sparse::find(bytes, self.index)?.run.value
        };
        Ok(self.value > known)
    }

    /// A sparse string that would outgrow `sparse_limit` bytes becomes dense.
    pub fn apply(self, bytes: &mut Vec<u8>, sparse_limit: usize) -> Result<(), Corrupt> {
        if !is_dense(bytes) && !sparse::raise(bytes, self, sparse_limit)? {
            make_dense(bytes)?;
        }
        if is_dense(bytes) {
            self.raise_dense(bytes);
        }
        forget_count(bytes);
        Ok(())
    }

    /// Applies it to a dense string, whose cached count the caller must invalidate.
    pub fn raise_dense(self, bytes: &mut [u8]) {
        let change = u16::from(self.value.saturating_sub(dense_register(bytes, self.index)));
        let (at, shift) = (HEADER + self.index * 6 / 8, self.index * 6 % 8);
        let pair = (dense_pair(bytes, at) + (change << shift)).to_le_bytes();
        for (byte, new) in bytes[at..].iter_mut().zip(pair) {
            *byte = new;
        }
    }
}

fn dense_pair(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes.get(at + 1).copied().unwrap_or(0)])
}

fn dense_register(bytes: &[u8], index: usize) -> u8 {
    (dense_pair(bytes, HEADER + index * 6 / 8) >> (index * 6 % 8)) as u8 & 63
}

pub fn make_dense(bytes: &mut Vec<u8>) -> Result<(), Corrupt> {
    if !is_dense(bytes) {
        Registers::of(bytes)?.write_dense(bytes);
    }
    Ok(())
}

/// The union of some HyperLogLogs, a byte to a register.
pub struct Registers(pub [u8; REGISTERS]);

impl Default for Registers {
    fn default() -> Self {
        Self([0; REGISTERS])
    }
}

impl Registers {
    pub fn of(bytes: &[u8]) -> Result<Self, Corrupt> {
        let mut registers = Self::default();
        registers.merge(bytes)?;
        Ok(registers)
    }

    pub fn merge(&mut self, bytes: &[u8]) -> Result<(), Corrupt> {
        if is_dense(bytes) {
            merge_dense(&mut self.0, &bytes[HEADER..]);
            return Ok(());
        }
        let mut rest = &mut self.0[..];
        for run in runs(bytes) {
            let covered = rest.split_off_mut(..run.length).ok_or(Corrupt)?;
            if run.value > 0 {
                for register in covered.iter_mut() {
                    *register = run.value.max(*register);
                }
            }
        }
        if rest.is_empty() { Ok(()) } else { Err(Corrupt) }
    }

    pub fn count(&self) -> u64 {
        estimate::cardinality(&self.0)
    }

    fn write_dense(&self, bytes: &mut Vec<u8>) {
        bytes.truncate(HEADER);
        bytes.reserve_exact(DENSE_LENGTH - HEADER);
        bytes[ENCODING] = 0;
        for four in self.0.as_chunks::<4>().0 {
            let packed =
                four.iter().rfold(0, |packed, &register| packed << 6 | u32::from(register));
            bytes.extend_from_slice(&packed.to_le_bytes()[..3]);
        }
    }

    /// Stores the union in one of the strings that it covers.
    pub fn store(&self, bytes: &mut Vec<u8>, dense: bool, limit: usize) -> Result<(), Corrupt> {
        forget_count(bytes);
        for (index, &value) in self.0.iter().enumerate().filter(|register| *register.1 > 0) {
            if dense || is_dense(bytes) {
                break;
            }
            Observation { index, value }.apply(bytes, limit)?;
        }
        if dense || is_dense(bytes) {
            self.write_dense(bytes);
        }
        Ok(())
    }
}

/// Raises each register to the one in `packed`, which has six bits for each. It goes by blocks that
/// fill a vector, which makes it five times as fast.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn merge_dense(registers: &mut [u8], packed: &[u8]) {
    let blocks = registers.as_chunks_mut::<32>().0.iter_mut();
    for (block, packed) in blocks.zip(packed.as_chunks::<24>().0) {
        let padded: [u8; 32] = std::array::from_fn(|at| packed[at / 4 * 3 + (at % 4).min(2)]);
        let spread: [[u8; 4]; 8] = std::array::from_fn(|at| {
            let four = u32::from_le_bytes(padded.as_chunks().0[at]);
            (four & 0x3f | four << 2 & 0x3f00 | four << 4 & 0x3f_0000 | four << 6 & 0x3f00_0000)
                .to_le_bytes()
        });
        for (register, other) in block.iter_mut().zip(spread.as_flattened()) {
            *register = (*register).max(*other);
        }
    }
}
