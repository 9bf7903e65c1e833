//! Writes the keys of a snapshot whose values are in the disk tier, reading several at once.
//!
//! A bad value fails the snapshot only at its end, so that one attempt finds all such values.

use ostraca_keyspace::{Shared, packing};
use ostraca_persistence::rdb::{Attributes, ValueRef, Writer};
use ostraca_runtime::redact::user_data;
use ostraca_runtime::threads::in_parallel;
use ostraca_storage::{Packed, PackedRef, Unreadable, memory};
use ostraca_text::quote;
use std::error::Error;
use std::io::{self, Write};
use std::{fmt, mem};

/// A group is read once it has so many keys or bytes.
const GROUP_KEYS: usize = 256;
const GROUP_BYTES: usize = 1 << 20;
/// Each thread reads at least so many keys, which is worth starting it.
const KEYS_PER_THREAD: usize = 16;

#[derive(Debug)]
struct BadValue(String, Unreadable);

impl fmt::Display for BadValue {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "at the key {}, {}", self.0, self.1)
    }
}

impl Error for BadValue {}

/// Whether a snapshot failed because a value could not be read.
pub fn is_cause_of(error: &(dyn Error + 'static)) -> bool {
    let inner = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    inner.is_some_and(|inner| inner.is::<BadValue>())
}

struct Key {
    name: Box<[u8]>,
    attributes: Attributes,
    value: Packed,
    plain: Result<Vec<u8>, Unreadable>,
}

pub struct ColdKeys<'a> {
    shared: &'a Shared,
    keys: Vec<Key>,
    bytes: usize,
    failure: Option<BadValue>,
}

impl<'a> ColdKeys<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self { shared, keys: Vec::new(), bytes: 0, failure: None }
    }

    pub fn add<W: Write>(
        &mut self,
        file: &mut Writer<W>,
        name: &[u8],
        value: PackedRef<'_>,
        attributes: Attributes,
    ) -> io::Result<()> {
        self.bytes += value.len();
        self.keys.push(Key {
            name: name.into(),
            attributes,
            value: value.share(),
            plain: Ok(Vec::new()),
        });
        if self.keys.len() >= GROUP_KEYS || self.bytes >= GROUP_BYTES {
            self.flush(file)
        } else {
            Ok(())
        }
    }

    /// Writes the keys that wait. It must come before the file's end.
    pub fn finish<W: Write>(mut self, file: &mut Writer<W>) -> io::Result<()> {
        self.flush(file)?;
        self.failure.map_or(Ok(()), |failure| Err(io::Error::other(failure)))
    }

    fn flush<W: Write>(&mut self, file: &mut Writer<W>) -> io::Result<()> {
        let mut keys = mem::take(&mut self.keys);
        self.bytes = 0;
        let _scratch = memory::Scratch::begin();
        let read = |keys: &mut [Key]| {
            for key in keys {
                key.plain = PackedRef::Object(&key.value).unpack();
            }
            Ok::<_, io::Error>(())
        };
        let mut parts = keys.chunks_mut(KEYS_PER_THREAD);
        // A long value ends its group, and what this thread reads is scratch memory.
        let last = parts.next_back().unwrap_or_default();
        let read_elsewhere = |keys| {
            let outcome = read(keys);
            memory::publish();
            outcome
        };
        in_parallel(parts, read_elsewhere, || read(last))?;

        for Key { name, attributes, value, plain } in keys {
            match plain {
                Ok(bytes) => file.key(&name, ValueRef::String(&bytes), &attributes)?,
                Err(error) => {
                    let shown = user_data(quote(&name[..name.len().min(200)]));
                    self.failure.get_or_insert(BadValue(shown, error));
                    packing::report_unreadable(
                        self.shared,
                        attributes.database as u32,
                        &name,
                        value,
                    );
                }
            }
        }
        Ok(())
    }
}
