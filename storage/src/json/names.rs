//! The names of members. Most documents repeat a few, so the process keeps those once.
//!
//! ```text
//! 1xxxxxxx xxxxxxxx     the number of a shared name
//! 0xxxxxxx bytes        a name of up to 126 bytes
//! 01111111 length bytes a longer one, with eight bytes of length
//! ```
//!
//! Invariant: a shared name is never changed or removed, so any thread reads it without a lock. The
//! table has a fixed size. A name that finds no room is stored in each place, and only costs memory.

use super::packed::{is_plain, push_start};
use rustc_hash::FxHasher;
use std::hash::Hasher;
use std::sync::{LazyLock, OnceLock};

const SLOTS: usize = 4096;
const PROBES: usize = 8;
const LONGEST_SHARED: usize = 45;
/// An object with more members than this is probably keyed by data, which would fill the table.
const FIELDS: usize = 64;
const LONG: u8 = 0x7f;
const SHARED: u8 = 0x80;

struct Shared {
    length: u8,
    /// `"name":`, ready to be printed.
    quoted: [u8; LONGEST_SHARED + 3],
}

impl Shared {
    fn new(name: &[u8]) -> Self {
        let mut quoted = [b'"'; LONGEST_SHARED + 3];
        quoted[1..=name.len()].copy_from_slice(name);
        quoted[name.len() + 2] = b':';
        Self { length: name.len() as u8, quoted }
    }

    #[inline]
    fn name(&self) -> &[u8] {
        &self.quoted[1..=self.length.into()]
    }
}

static TABLE: LazyLock<Box<[OnceLock<Shared>]>> =
    LazyLock::new(|| (0..SLOTS).map(|_| OnceLock::new()).collect());

#[inline]
pub(super) fn hash(name: &[u8]) -> u64 {
    let mut hasher = FxHasher::default();
    hasher.write(name);
    hasher.finish()
}

/// Whether a name looks like that of a field, and not like an ID or a date.
fn is_field(name: &[u8], position: usize) -> bool {
    position < FIELDS
        && is_plain(name)
        && name.iter().filter(|byte| byte.is_ascii_digit()).count() <= 2
}

#[inline]
fn share(name: &[u8], hash: u64, position: usize) -> Option<usize> {
    for slot in (0..PROBES).map(|probe| (hash as usize).wrapping_add(probe) % SLOTS) {
        let shared = match TABLE[slot].get() {
            Some(shared) => shared,
            None if is_field(name, position) => TABLE[slot].get_or_init(|| Shared::new(name)),
            None => return None,
        };
        if shared.name() == name {
            return Some(slot);
        }
    }
    None
}

/// Appends the name of the member at `position` of its object.
#[inline]
pub(super) fn push(out: &mut Vec<u8>, name: &[u8], hash: u64, position: usize) {
    if (2..=LONGEST_SHARED).contains(&name.len())
        && let Some(slot) = share(name, hash, position)
    {
        return out.extend_from_slice(&[SHARED | (slot >> 8) as u8, slot as u8]);
    }
    if name.len() < LONG.into() {
        out.push(name.len() as u8);
    } else {
        out.push(LONG);
        out.extend_from_slice(&(name.len() as u64).to_le_bytes());
    }
    out.extend_from_slice(name);
}

pub(super) fn encode(name: &[u8], position: usize) -> Vec<u8> {
    let mut encoded = Vec::new();
    push(&mut encoded, name, hash(name), position);
    encoded
}

/// The size of the name at the start of `bytes`.
#[inline]
pub(super) fn size(bytes: &[u8]) -> usize {
    match bytes[0] {
        SHARED.. => 2,
        LONG => 9 + u64::from_le_bytes(*bytes[1..].first_chunk().expect("a length")) as usize,
        length => 1 + usize::from(length),
    }
}

/// The name of a member, as it is stored. That of an array's element is empty.
#[derive(Clone, Copy)]
pub struct Name<'a>(pub(super) &'a [u8]);

impl<'a> Name<'a> {
    #[inline]
    fn shared(self) -> Option<&'static Shared> {
        let [high @ SHARED..=u8::MAX, low] = *self.0 else { return None };
        TABLE[usize::from(high - SHARED) << 8 | usize::from(low)].get()
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match (self.shared(), self.0) {
            (Some(shared), _) => shared.name(),
            (None, [LONG, rest @ ..]) => &rest[8..],
            (None, [_, rest @ ..] | rest @ []) => rest,
        }
    }

    /// Appends `"name":` if that takes no escaping.
    #[inline]
    pub(super) fn print_if_shared(self, out: &mut Vec<u8>) -> bool {
        let Some(shared) = self.shared() else { return false };
        push_start(out, &shared.quoted, usize::from(shared.length) + 3);
        true
    }
}
