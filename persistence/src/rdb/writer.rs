//! Writes whole files, and the chunks from which shards let others assemble them.

use super::format::{BLOOM_FIELD, EXTENSION_FIELD, VALKEY_VERSION, kind, opcode};
use super::pieces::PIECE_BYTES;
use super::primitives::Output;
use super::types::sketches::write_legacy;
use super::{Attributes, Target, Usage, codec};
use crc_fast::{CrcAlgorithm, Digest};
use ostraca_storage::ValueRef;
use std::io::{self, BufWriter, Write};
use std::ops::Range;

const BUFFER_SIZE: usize = 32 * 1024;

/// Writes keys, naming their database whenever it changes.
struct Keys<W> {
    output: Output<W>,
    database: Option<usize>,
}

impl<W: Write> Keys<W> {
    fn new(sink: W, compress: bool, target: Target) -> Self {
        Self { output: Output::new(sink, compress, target), database: None }
    }

    fn auxiliary(&mut self, name: &[u8], value: &[u8]) -> io::Result<()> {
        self.output.bytes(&[opcode::AUXILIARY])?;
        self.output.string(name)?;
        self.output.string(value)
    }

    #[inline]
    fn select(&mut self, database: usize) -> io::Result<()> {
        if self.database.replace(database) != Some(database) {
            self.output.bytes(&[opcode::DATABASE])?;
            self.output.count(database)?;
        }
        Ok(())
    }

    fn compressor_bytes(&self) -> usize {
        self.output.compressor.as_ref().map_or(0, |compressor| compressor.heap_bytes())
    }

    #[inline]
    fn key(&mut self, key: &[u8], value: ValueRef<'_>, attributes: &Attributes) -> io::Result<()> {
        self.select(attributes.database)?;
        if let ValueRef::Bloom(bloom) = value
            && bloom.is_legacy()
        {
            let numbers =
                [attributes.deadline.unwrap_or(0), key.len() as i64].map(i64::to_le_bytes);
            self.output.bytes(&[opcode::AUXILIARY])?;
            self.output.string(BLOOM_FIELD)?;
            let prefix = [numbers.as_flattened(), key].concat();
            return write_legacy(bloom, &prefix, &mut self.output);
        }
        self.head(key, codec::rdb_type(value, self.output.target), attributes)?;
        codec::encode(value, &mut self.output)
    }

    /// Writes all of a key but its database and its value.
    #[inline]
    fn head(&mut self, key: &[u8], rdb_type: u8, attributes: &Attributes) -> io::Result<()> {
        if let Some(extension) = attributes.extension {
            self.auxiliary(EXTENSION_FIELD, &extension.to_bytes())?;
        }
        let output = &mut self.output;
        if let Some(deadline) = attributes.deadline {
            output.bytes(&[opcode::DEADLINE_MILLISECONDS])?;
            output.time(deadline)?;
        }
        match attributes.usage {
            None => {}
            Some(Usage::Frequency(frequency)) => output.bytes(&[opcode::FREQUENCY, frequency])?,
            Some(Usage::IdleSeconds(seconds)) => {
                output.bytes(&[opcode::IDLE])?;
                output.length(seconds)?;
            }
        }
        output.bytes(&[rdb_type])?;
        output.string(key)
    }
}

/// Whole keys in memory. Chunks stand alone, so those of any shards, in any order, make a file.
pub struct Chunk(Keys<Vec<u8>>);

impl Chunk {
    pub fn new(compress: bool) -> Self {
        Self::for_target(Target::NEWEST, compress)
    }

    /// Its values must be in memory, and ones that `target` does not [lack](Target::lacks).
    pub fn for_target(target: Target, compress: bool) -> Self {
        Self(Keys::new(Vec::new(), compress, target))
    }

    #[inline]
    pub fn key(&mut self, key: &[u8], value: ValueRef<'_>, attributes: &Attributes) {
        self.0.key(key, value, attributes).expect("memory takes every byte");
    }

    pub fn size(&self) -> usize {
        self.0.output.sink.len()
    }

    /// Makes room for `capacity` bytes in all.
    pub fn grow_to(&mut self, capacity: usize) {
        self.0.output.sink.reserve_exact(capacity.saturating_sub(self.size()));
    }

    /// The memory that it keeps from one chunk to the next.
    pub fn compressor_bytes(&self) -> usize {
        self.0.compressor_bytes()
    }

    /// The bytes so far, for [`Writer::chunk`]. The next chunk starts with room for `capacity`.
    pub fn take(&mut self, capacity: usize) -> Vec<u8> {
        self.0.database = None;
        std::mem::replace(&mut self.0.output.sink, Vec::with_capacity(capacity))
    }
}

struct Summed<W> {
    sink: W,
    digest: Digest,
}

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.sink.write(bytes)?;
        self.digest.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

/// One file. A value passes through a small buffer, however large it is.
pub struct Writer<W: Write>(Keys<BufWriter<Summed<W>>>);

impl<W: Write> Writer<W> {
    /// `version` must be at least that of every value, and of functions if there are any.
    pub fn new(sink: W, version: u16, compress: bool) -> io::Result<Self> {
        Self::for_target(Target::NEWEST, sink, version, compress)
    }

    /// Its values must be ones that `target` does not [lack](Target::lacks).
    pub fn for_target(target: Target, sink: W, version: u16, compress: bool) -> io::Result<Self> {
        let summed = Summed { sink, digest: Digest::new(CrcAlgorithm::Crc64Redis) };
        let mut buffered = BufWriter::with_capacity(BUFFER_SIZE, summed);
        match version {
            VALKEY_VERSION => write!(buffered, "VALKEY{version:03}")?,
            _ => write!(buffered, "REDIS{version:04}")?,
        }
        let mut keys = Keys::new(buffered, compress, target);
        keys.output.longest_whole = PIECE_BYTES;
        Ok(Self(keys))
    }

    pub fn auxiliary(&mut self, name: &str, value: &[u8]) -> io::Result<()> {
        self.0.auxiliary(name.as_bytes(), value)
    }

    pub fn function_library(&mut self, source: &[u8]) -> io::Result<()> {
        self.0.output.bytes(&[opcode::FUNCTION])?;
        self.0.output.string(source)
    }

    pub fn key(
        &mut self,
        key: &[u8],
        value: ValueRef<'_>,
        attributes: &Attributes,
    ) -> io::Result<()> {
        self.0.key(key, value, attributes)
    }

    /// Writes a key whose value is a long string. `read(range, written, out)` appends a range of it
    /// to `out`, and may then forget the bytes before the offset `written`.
    pub fn key_in_pieces(
        &mut self,
        key: &[u8],
        length: usize,
        attributes: &Attributes,
        read: impl FnMut(Range<usize>, usize, &mut Vec<u8>),
    ) -> io::Result<()> {
        self.0.select(attributes.database)?;
        self.0.head(key, kind::STRING, attributes)?;
        self.0.output.string_in_pieces(length, read)
    }

    /// The memory that it keeps from one key to the next.
    pub fn heap_bytes(&self) -> usize {
        BUFFER_SIZE + self.0.compressor_bytes()
    }

    pub fn chunk(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.database = None;
        self.0.output.bytes(bytes)
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.0.output.bytes(&[opcode::END])?;
        let Summed { mut sink, digest } = self.0.output.sink.into_inner()?;
        sink.write_all(&digest.finalize().to_le_bytes())?;
        Ok(sink)
    }
}
